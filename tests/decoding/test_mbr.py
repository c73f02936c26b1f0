import random
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import OSA

from hf_ltl.decoding.mbr import select_mbr_hypothesis

REFERENCE = "abcdefgh"
SINGLE_SUBSTITUTIONS = ["aXcdefgh", "abcYefgh", "abcdeZgh"]


def compute_expected_utility(suffix, samples, weights):
    return sum(
        weight * OSA.normalized_similarity(suffix, other) for other, weight in zip(samples, weights, strict=True)
    )


def sample_noisy_copies(rng):
    def corrupt_reference():
        return "".join(
            symbol if rng.random() < 0.7 else rng.choice(["", "x", "yz", symbol * 2]) for symbol in REFERENCE
        )

    samples = list(dict.fromkeys(corrupt_reference() for _ in range(rng.randint(1, 40))))
    weights = np.array([rng.random() for _ in samples])
    return samples, weights / weights.sum()


def allow_all(suffix):
    return True


def test_it_does_not_take_half_of_a_branch():
    samples = ["xANPC", "xAPNC", "xRNC", "xANC"]  # Approve and pay, or reject.
    weights = np.array([0.28, 0.27, 0.44, 0.01])
    assert max(samples, key=lambda suffix: compute_expected_utility(suffix, samples, weights)) == "xANC"
    assert select_mbr_hypothesis(samples, weights, allow_all) in samples[:3]
    assert select_mbr_hypothesis(samples[:3], weights[:3], allow_all) in samples[:3]


def test_it_is_never_worse_than_the_best_sample_and_often_better():
    gains = []
    for seed in range(100):
        samples, weights = sample_noisy_copies(random.Random(seed))
        best_utility = max(compute_expected_utility(suffix, samples, weights) for suffix in samples)
        gains.append(
            compute_expected_utility(select_mbr_hypothesis(samples, weights, allow_all), samples, weights)
            - best_utility
        )
    assert min(gains) > -1e-6
    assert sum(gain > 1e-3 for gain in gains) >= 20


def test_it_is_never_a_suffix_that_is_not_allowed():
    for seed in range(100):
        samples, weights = sample_noisy_copies(random.Random(seed))

        def is_allowed(suffix, samples=samples):
            return suffix in samples or "x" in suffix

        assert is_allowed(select_mbr_hypothesis(samples, weights, is_allowed))


def test_no_event_follows_another_unless_it_does_in_a_sample():
    for seed in range(100):
        samples, weights = sample_noisy_copies(random.Random(seed))
        sampled_pairs = {pair for suffix in samples for pair in pairwise(f"^{suffix}$")}
        assert set(pairwise(f"^{select_mbr_hypothesis(samples, weights, allow_all)}$")) <= sampled_pairs


def test_it_joins_the_typical_parts_of_several_samples_if_the_crossover_is_allowed():
    weights = np.array([0.3, 0.4, 0.3])
    assert select_mbr_hypothesis(SINGLE_SUBSTITUTIONS, weights, allow_all) == REFERENCE
    assert (
        select_mbr_hypothesis(SINGLE_SUBSTITUTIONS, weights, SINGLE_SUBSTITUTIONS.__contains__)
        == SINGLE_SUBSTITUTIONS[1]
    )


def test_similar_samples_outweigh_the_most_probable_one():
    assert select_mbr_hypothesis(["z", "abcd", "abce"], np.array([0.4, 0.31, 0.29]), allow_all) == "abcd"


def test_the_empty_suffix_can_be_selected():
    assert select_mbr_hypothesis(["", "ab", "abc"], np.array([0.6, 0.2, 0.2]), allow_all) == ""
    assert select_mbr_hypothesis([""], np.ones(1), allow_all) == ""
