"""Minimum Bayes risk (MBR) decoding over weighted samples, with edit similarity as the utility."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import OSA, Levenshtein
from rapidfuzz.process import cdist

_MIN_TOKENS_FOR_THREADS = 5000
_MAX_ROUNDS = 6
_MATES_PER_ROUND = 4
_MAX_CROSSOVERS_PER_MATE = 24
_MAX_LENGTH_FOR_ALL_ROUNDS = 120  # In events. Edit distance is quadratic in length, so longer samples get fewer rounds.
# Thresholds of the association rules between activities, as fractions of the samples' weight.
_MIN_SUPPORT = 0.2
_MIN_CONFIDENCE = 0.95


def select_mbr_hypothesis(samples: list[str], weights: NDArray, is_allowed: Callable[[str], bool]) -> str:
    """Select the sample with the highest expected utility, and improve it by crossover with the next best samples.

    No single sample need be typical over its entire length, so a crossover can have a higher expected utility. EOS
    counts in the lengths, because a few very short samples would otherwise outweigh many that nearly agree.

    Args:
        samples: The suffixes, with one non-zero character per event.
        weights: `(num_samples,)` their importance weights.
        is_allowed: Whether a crossover may be returned. It is not called for the first selection among `samples`.

    Returns:
        A sample, or an allowed crossover of samples.
    """
    lengths = _count_tokens(samples)
    total_weight = weights.sum()
    # Starting threads takes longer than comparing a few short samples.
    worker_count = torch.get_num_threads() if lengths.sum() > _MIN_TOKENS_FOR_THREADS else 1

    def compute_expected_utility(candidates: list[str]) -> NDArray:
        distances = cdist(candidates, samples, scorer=OSA.distance, dtype=np.float32, workers=worker_count)
        distances /= np.maximum(_count_tokens(candidates)[:, None], lengths)
        return total_weight - distances @ weights

    utilities = compute_expected_utility(samples)
    ranking = np.argsort(-utilities, kind="stable").tolist()
    is_consistent = _build_cooccurrence_filter(samples, weights)
    best_index = next((index for index in ranking if is_consistent(samples[index])), ranking[0])
    best_suffix = samples[best_index]
    best_utility = utilities[best_index]

    num_rounds = min(_MAX_ROUNDS, int(_MAX_ROUNDS * (_MAX_LENGTH_FOR_ALL_ROUNDS / lengths.mean()) ** 2))
    mate_indices = [index for index in ranking if index != best_index][: num_rounds * _MATES_PER_ROUND]
    for start in range(0, len(mate_indices), _MATES_PER_ROUND):
        crossovers = (
            islice(_iter_crossovers(best_suffix, samples[index]), _MAX_CROSSOVERS_PER_MATE)
            for index in mate_indices[start : start + _MATES_PER_ROUND]
        )
        candidates = list(dict.fromkeys(chain.from_iterable(crossovers)))
        utilities = compute_expected_utility(candidates)
        improvement_count = np.count_nonzero(utilities > best_utility + 1e-6)
        for index in np.argsort(-utilities, kind="stable")[:improvement_count]:
            if is_consistent(candidates[index]) and is_allowed(candidates[index]):
                best_suffix = candidates[index]
                best_utility = utilities[index]
                break
    return best_suffix


def _count_tokens(suffixes: list[str]) -> NDArray[np.float32]:
    """Return each suffix's length with EOS."""
    return np.fromiter(map(len, suffixes), np.float32, len(suffixes)) + 1


def _build_cooccurrence_filter(samples: list[str], weights: NDArray) -> Callable[[str], bool]:
    """Return a test of whether a suffix has the activities that nearly always co-occur with its frequent activities.

    Without it, the MBR suffix between "Approve, Pay, Close" and "Reject, Close" would have Approve without Pay.
    """
    code_points = np.array(samples)[:, None].view(np.uint32)  # `(num_samples, max_length)`, padded with 0.
    alphabet = np.flatnonzero(np.bincount(code_points.ravel()))
    occurrences = np.zeros((len(samples), len(alphabet)))
    occurrences[np.arange(len(samples))[:, None], alphabet.searchsorted(code_points)] = code_points > 0
    joint_support = (occurrences.T * weights) @ occurrences / weights.sum()
    support = joint_support.diagonal()[:, None]
    implies = (joint_support >= _MIN_CONFIDENCE * support) & (support >= _MIN_SUPPORT)

    def is_consistent(suffix: str) -> bool:
        is_present = np.zeros(len(alphabet), bool)
        is_present[alphabet.searchsorted(list(map(ord, suffix)))] = True
        return not (is_present @ implies > is_present).any()

    return is_consistent


def _iter_crossovers(suffix: str, mate: str) -> Iterator[str]:
    """Yield `suffix` with one of the segments in which the two differ replaced by that of `mate`.

    The crossover points are at matching events, so every pair of adjacent events occurs in some sample.
    """
    start = 0
    mate_start = 0
    for stop, mate_stop, match_length in Levenshtein.opcodes(suffix, mate).as_matching_blocks():
        yield suffix[:start] + mate[mate_start:mate_stop] + suffix[stop:]
        start = stop + match_length
        mate_start = mate_stop + match_length
