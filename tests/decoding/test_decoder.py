import math
import random

import numpy as np
import pytest
import torch
from rapidfuzz.distance import OSA

from hf_ltl import Rules
from hf_ltl.decoding import mbr
from hf_ltl.decoding.decoder import Decoder, DecodeRequest, DecodeTask
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.logic.automata import product
from tests.logic.oracle import sample_formulas, select_satisfiable_rules_and_suffixes

MAX_EVENTS = 4
CHOICES = [*"abc", None]
RULES = ["Response[a, b]", "Not Chain Succession[b, c]", "Existence[c]"]


def get_next_probs(history):
    """Return an arbitrary distribution over `CHOICES` that differs for every `history`."""
    rng = random.Random("".join(history))
    weights = np.array([rng.uniform(0.2, 1) ** 2 for _ in CHOICES])
    return weights / weights.sum()


class ToyModel:
    """Both a `StepModel` and its `DecodeBatch`."""

    device = torch.device("cpu")

    def __init__(self, histories=(), max_rows=4096):
        self.activities = list("abc")
        self.histories = histories
        self.max_rows = max_rows

    def prefill(self, requests):
        return ToyModel([request.prefix for request in requests])

    def get_log_probs(self, use_forecast_head):
        return torch.from_numpy(np.log([get_next_probs(history) for history in self.histories]))

    def advance(self, parent_rows, symbols):
        self.histories = [
            (*self.histories[row], "abc"[symbol]) for row, symbol in zip(parent_rows, symbols, strict=True)
        ]


def compute_probability(prefix, suffix, temperature=1):
    steps = [get_next_probs((*prefix, *suffix[:index])) ** (1 / temperature) for index in range(len(suffix) + 1)]
    return math.prod(step[CHOICES.index(name)] / step.sum() for step, name in zip(steps, [*suffix, None], strict=True))


def compute_conditional_distribution(rules, prefix, temperature=1):
    """Return P(suffix | it has at most `MAX_EVENTS` events and satisfies the satisfiable rules)."""
    compliant_suffixes = select_satisfiable_rules_and_suffixes(
        [rule.formula for rule in rules.members], prefix, "abc", MAX_EVENTS
    )[1]
    weights = {suffix: compute_probability(prefix, suffix, temperature) for suffix in compliant_suffixes}
    total = sum(weights.values())
    return {suffix: probability / total for suffix, probability in weights.items()}


def iter_problems(count):
    for seed in range(count):
        rng = random.Random(seed)
        yield Rules(sample_formulas(rng, "abc", 3)), tuple(rng.choices("abc", k=rng.randint(0, 2)))


def generate_candidates(rules, prefix, **options):
    """Return the importance weight and the log-probability of each generated suffix."""
    decoder = Decoder(ToyModel(), rules, MAX_EVENTS)
    [[hypotheses]] = decoder.generate_hypotheses([DecodeTask((DecodeRequest(prefix),), DecodingOptions(**options))])
    suffixes = [decoder.decode_suffix(encoded_suffix) for encoded_suffix in hypotheses.encoded_suffixes]
    assert len(set(suffixes)) == len(suffixes)
    return dict(zip(suffixes, hypotheses.weights, strict=True)), dict(zip(suffixes, hypotheses.log_probs, strict=True))


def decode_prefix(rules, prefix, **options):
    return Decoder(ToyModel(), rules, MAX_EVENTS).decode([DecodeRequest(prefix)], DecodingOptions(**options))[0]


def compute_total_variation(first, second):
    return sum(abs(first.get(suffix, 0) - second.get(suffix, 0)) for suffix in {*first, *second}) / 2


def compute_expected_utility(suffix, distribution):
    """The end counts as an event."""
    return sum(
        probability * OSA.normalized_similarity([*suffix, ""], [*other, ""])
        for other, probability in distribution.items()
    )


@pytest.mark.parametrize("temperature", [1, 0.6, 2])
@pytest.mark.parametrize("max_exact_states", [256, 0], ids=["one group", "relaxed"])
def test_weighted_samples_estimate_the_distribution_given_the_rules(temperature, max_exact_states, monkeypatch):
    monkeypatch.setattr(product, "MAX_SINGLE_GROUP_STATES", max_exact_states)
    for rules, prefix in iter_problems(15):
        weights, _ = generate_candidates(rules, prefix, num_samples=20_000, temperature=temperature)
        assert sum(weights.values()) == pytest.approx(1)
        assert compute_total_variation(weights, compute_conditional_distribution(rules, prefix, temperature)) < 0.01, (
            rules,
            prefix,
        )


def test_single_samples_follow_the_masks_step_by_step_which_is_another_distribution():
    rules = Rules(RULES)
    prefix = ("a",)
    exact = compute_conditional_distribution(rules, prefix)
    allowed_paths = {(*suffix, None)[:length] for suffix in exact for length in range(1, len(suffix) + 2)}

    def compute_masked_probability(path, index):
        weights = get_next_probs((*prefix, *path[:index])) * [
            (*path[:index], name) in allowed_paths for name in CHOICES
        ]
        return weights[CHOICES.index(path[index])] / weights.sum()

    stepwise = {
        suffix: math.prod(compute_masked_probability((*suffix, None), index) for index in range(len(suffix) + 1))
        for suffix in exact
    }
    requests = [DecodeRequest(prefix, str(case_index)) for case_index in range(12_000)]
    suffixes = [
        result.suffix for result in Decoder(ToyModel(), rules, MAX_EVENTS).decode(requests, DecodingOptions("sample"))
    ]
    assert (
        compute_total_variation({suffix: suffixes.count(suffix) / len(suffixes) for suffix in set(suffixes)}, stepwise)
        < 0.04
    )
    assert compute_total_variation(stepwise, exact) > 0.2


@pytest.mark.parametrize("decoding", ["consensus", "greedy", "sample", "beam"])
def test_candidates_are_sorted_by_probability_with_the_model_s_own_probabilities(decoding):
    _, log_probs = generate_candidates(Rules(RULES), ("a",), decoding=decoding, temperature=0.5)
    assert log_probs == pytest.approx({suffix: math.log(compute_probability(("a",), suffix)) for suffix in log_probs})
    assert list(log_probs.values()) == sorted(log_probs.values(), reverse=True)


def test_beams_do_not_defer_an_unlikely_activity_until_max_events():
    class RareActivityModel(ToyModel):
        def prefill(self, requests):
            return RareActivityModel([request.prefix for request in requests])

        def get_log_probs(self, use_forecast_head):
            return torch.tensor([[0.4, 0.399, 0.001, 0.2]] * len(self.histories)).log()

    decoder = Decoder(RareActivityModel(), Rules(["Existence2[c]"]), longest_trace=50)
    assert decoder.decode([DecodeRequest(("a",))], DecodingOptions("beam"))[0].suffix == ("c", "c")


def test_a_wide_beam_finds_the_most_probable_suffix_and_a_low_temperature_sample_the_greedy_one():
    for rules, prefix in iter_problems(30):
        exact = compute_conditional_distribution(rules, prefix)
        assert decode_prefix(rules, prefix, decoding="beam", num_beams=200).suffix == max(exact, key=exact.get)
        greedy = decode_prefix(rules, prefix, decoding="greedy")
        assert decode_prefix(rules, prefix, decoding="sample", temperature=1e-5) == greedy
        assert greedy.top_next_activity == (*greedy.suffix, None)[0]


def test_the_consensus_is_allowed_and_no_worse_than_any_sample(monkeypatch):
    monkeypatch.setattr(mbr, "_MIN_SUPPORT", 2)  # The co-occurrence filter may pass over the best sample.
    for rules, prefix in iter_problems(60):
        samples, _ = generate_candidates(rules, prefix, num_samples=12)
        suffix = decode_prefix(rules, prefix, num_samples=12).suffix
        assert suffix in compute_conditional_distribution(rules, prefix)
        assert (
            compute_expected_utility(suffix, samples)
            >= max(compute_expected_utility(sample, samples) for sample in samples) - 1e-6
        )


def test_with_many_samples_the_consensus_maximizes_the_expected_utility():
    for rules, prefix in iter_problems(10):
        exact = compute_conditional_distribution(rules, prefix)
        suffix = decode_prefix(rules, prefix, num_samples=5000).suffix
        assert (
            compute_expected_utility(suffix, exact)
            >= max(compute_expected_utility(other, exact) for other in exact) - 0.005
        )


@pytest.mark.parametrize("decoding", ["consensus", "greedy", "sample", "beam"])
def test_results_do_not_depend_on_how_the_requests_are_batched(decoding):
    rng = random.Random(0)
    options = DecodingOptions(decoding, num_samples=8)
    requests = [DecodeRequest(tuple(rng.choices("abc", k=rng.randint(0, 3))), rng.choice("xy")) for _ in range(40)]
    expected = [Decoder(ToyModel(), Rules(RULES), MAX_EVENTS).decode([request], options)[0] for request in requests]
    for max_rows in (1, 24, 4096):
        assert Decoder(ToyModel(max_rows=max_rows), Rules(RULES), MAX_EVENTS).decode(requests, options) == expected


def test_one_decoder_serves_changing_options():
    decoder = Decoder(ToyModel(), Rules(RULES), MAX_EVENTS)
    requests = [DecodeRequest(()), DecodeRequest(("a",)), DecodeRequest(("a", "b", "c"))]
    for overrides in [{}, {"max_events": 1}, {"enforce": False}, {"max_events": 6}, {"seed": 1}, {"max_events": 2}, {}]:
        options = DecodingOptions(**overrides)
        assert decoder.decode(requests, options) == Decoder(ToyModel(), Rules(RULES), MAX_EVENTS).decode(
            requests, options
        )


def test_tasks_give_the_same_hypotheses_jointly_and_separately():
    configurations = [{}, {"enforce": False}, {"decoding": "beam"}, {"decoding": "sample", "max_events": 2}, {}]
    for rules, prefix in iter_problems(20):
        decoder = Decoder(ToyModel(), rules, MAX_EVENTS)
        requests = (DecodeRequest(prefix), DecodeRequest(prefix, "another case"), DecodeRequest(("b", *prefix)))
        tasks = [
            DecodeTask(requests[index % 2 :], DecodingOptions(**overrides))
            for index, overrides in enumerate(configurations)
        ]
        for task, joint_hypotheses in zip(tasks, decoder.generate_hypotheses(tasks), strict=True):
            for actual, expected in zip(joint_hypotheses, decoder.generate_hypotheses([task])[0], strict=True):
                assert actual.encoded_suffixes == expected.encoded_suffixes
                np.testing.assert_allclose(actual.weights, expected.weights)


def test_a_history_that_two_tasks_share_is_run_once(monkeypatch):
    computed_histories = []
    original_advance = ToyModel.advance

    def record_advance(batch, parent_rows, symbols):
        original_advance(batch, parent_rows, symbols)
        computed_histories.extend(batch.histories)

    monkeypatch.setattr(ToyModel, "advance", record_advance)
    tasks = [DecodeTask((DecodeRequest(("a",)),), DecodingOptions(enforce=enforce)) for enforce in (True, False)]
    Decoder(ToyModel(), Rules(RULES), MAX_EVENTS).generate_hypotheses(tasks)
    assert len(computed_histories) == len(set(computed_histories)) > 20


@pytest.mark.parametrize("num_samples", [1, 8, 200])
def test_samples_that_meet_a_dead_end_are_dropped_or_resampled(num_samples, monkeypatch):
    monkeypatch.setattr(product, "MAX_SINGLE_GROUP_STATES", 0)
    # Each rule alone needs fewer than `MAX_EVENTS` events, and together they need exactly that many.
    rules = Rules(["Exactly2[a]", "Existence[b]", "End[c]"])
    for seed in range(10):
        weights, _ = generate_candidates(rules, (), num_samples=num_samples, seed=seed)
        assert weights and set(weights) <= {tuple("aabc"), tuple("abac"), tuple("baac")}
        assert sum(weights.values()) == pytest.approx(1)


def test_a_sample_is_pruned_once_its_weight_is_negligible():
    rules = Rules(["G !c", "F a -> (G(a -> G a) & " + "X " * 30 + "a)"])  # After an a, only a is allowed.
    decoder = Decoder(ToyModel(), rules, 40)
    [[hypotheses]] = decoder.generate_hypotheses([DecodeTask((DecodeRequest(("b",)),), DecodingOptions())])
    assert hypotheses.next_probs[0] > 0.05
    assert not any("a" in decoder.decode_suffix(encoded_suffix) for encoded_suffix in hypotheses.encoded_suffixes)
