import pytest

from hf_ltl import InputError, LTLModel, activity_tokenizer
from hf_ltl.evaluation.budget import Budget
from hf_ltl.evaluation.protocols import Protocol
from tests.models.tiny import MODEL_KINDS, create_tiny_model

TOKENIZER = activity_tokenizer(["a"])
LSTM, GPT = (LTLModel(create_tiny_model(kind, TOKENIZER), TOKENIZER) for kind in MODEL_KINDS)


def test_suffix_scores_every_non_empty_proper_prefix():
    assert Protocol().select_prefixes(["abc", "a", "ab"]) == [(0, 1), (0, 2), (2, 1)]


def test_suffix_skips_the_given_lengths_that_a_case_does_not_exceed():
    assert Protocol("suffix", [0, 2]).select_prefixes(["abc", "ab"]) == [(0, 0), (0, 2), (1, 0)]


def test_whole_trace_prefix_lengths_start_at_half_the_median_length():
    prefix_keys = Protocol("whole-trace").select_prefixes(["a", "a" * 7, "a" * 40])
    assert prefix_keys == [(case_index, length) for case_index in range(3) for length in (3, 4, 5)]
    assert Protocol("whole-trace", [9]).select_prefixes(["a", "ab"]) == [(0, 9), (1, 9)]


@pytest.mark.parametrize(
    ("predicted", "reference", "expected_suffix", "expected_whole_trace"),
    [
        ("abc", "abc", (0, 1), (0, 1)),
        ("", "", (0, 1), (0, 1)),
        ("", "ab", (2, 0), (2, 3 / 5)),
        ("ab", "ba", (1, 1 / 2), (1, 4 / 5)),
        ("abcd", "ax", (3, 1 / 4), (3, 4 / 7)),
        ("ca", "abc", (3, 0), (2, 4 / 6)),  # only the unrestricted distance may insert into a transposed pair
    ],
)
def test_distance_and_similarity(predicted, reference, expected_suffix, expected_whole_trace):
    assert Protocol().compare_suffixes("pq", predicted, reference) == pytest.approx(expected_suffix)
    assert Protocol("whole-trace").compare_suffixes("pq", predicted, reference) == pytest.approx(expected_whole_trace)


def test_a_name_is_one_symbol():
    assert Protocol().compare_suffixes([], ["Release A", "CRP"], ["Release B", "CRP"]) == (1, 0.5)


@pytest.mark.parametrize(("settings", "message"), [(["whole"], "suffix, whole-trace"), (["suffix", [-1]], "negative")])
def test_invalid_settings_raise_descriptive_errors(settings, message):
    with pytest.raises(InputError, match=message):
        Protocol(*settings)


def test_the_sample_of_prefixes_is_deterministic():
    traces = ["abcdef", "ab", "abcab"]
    protocol = Protocol(max_prefixes=4)
    assert len(protocol.select_prefixes(traces)) == 4
    assert protocol.select_prefixes(traces) == protocol.select_prefixes(traces)
    assert set(protocol.select_prefixes(traces)) < set(Protocol().select_prefixes(traces))
    assert Protocol(max_prefixes=99).select_prefixes(traces) == Protocol().select_prefixes(traces)


def test_long_cases_are_sampled_but_repeated_ones_cost_nothing():
    assert Budget(10).limit_prefixes(Protocol(), ["abcde"] * 10_000, LSTM) == Protocol()
    traces = [activity * 1000 for activity in "abc"]
    for model, expected_events in ((LSTM, 50_000), (GPT, 5_000)):
        prefix_keys = Budget(50_000).limit_prefixes(Protocol(), traces, model).select_prefixes(traces)
        assert sum(1000 - length for _, length in prefix_keys) == pytest.approx(expected_events, rel=0.2)


def test_a_budget_also_applies_to_given_lengths_and_never_increases_a_limit():
    traces = [str(case_index) + "a" * 100 for case_index in range(10)]
    protocol = Protocol(prefix_lengths=[1, 51])
    assert Budget(1500).limit_prefixes(protocol, traces, LSTM) == protocol
    assert Budget(750).limit_prefixes(protocol, traces, LSTM).max_prefixes == 10
    assert Budget(1500, max_prefixes=7).limit_prefixes(protocol, traces, LSTM).max_prefixes == 7
    assert Budget(10**9, max_prefixes=7).limit_prefixes(Protocol(max_prefixes=3), traces, LSTM).max_prefixes == 3
    assert Budget(10).limit_prefixes(Protocol(), ["a"], LSTM).select_prefixes(["a"]) == []


def test_a_budget_limits_the_prefixes_per_case():
    budget = Budget(10**9, max_prefixes_per_case=50)
    assert budget.limit_prefixes(Protocol(), ["a" * 200] * 10, LSTM).max_prefixes == 500
    assert budget.limit_prefixes(Protocol(), ["a" * 200], LSTM) == Protocol()
