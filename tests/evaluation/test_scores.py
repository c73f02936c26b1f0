import numpy as np
import pytest

from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import compute_bootstrap_interval, score_decoder
from tests.evaluation.ngram_predictor import GREEDY, make_decoder, make_log


def test_each_prefix_is_scored_and_counts_once():
    scores = score_decoder(make_decoder(["abc"]), make_log(["abc", "ac"]), Protocol(), GREEDY)
    assert scores.case_indices.tolist() == [0, 0, 1]
    assert scores.prefix_lengths.tolist() == [1, 2, 1]
    assert scores.predicted_traces == [tuple("abc")] * 3
    assert scores.compute_mean_by_length("similarity") == {1: 0.75, 2: 1}
    expected = {"prefixes": 3, "similarity": 5 / 6, "distance": 1 / 3, "next_activity_accuracy": 2 / 3, "compliance": 1}
    assert {name: scores.summarize()[name] for name in expected} == pytest.approx(expected)


def test_a_permanently_violating_prefix_counts_against_compliance():
    scores = score_decoder(make_decoder(["ab", "ba"], ["Init[a]"]), make_log(["ab", "ba"]), Protocol(), GREEDY)
    assert scores.compliance.tolist() == [True, False]
    assert scores.mean("similarity") == 1


def test_under_whole_trace_a_case_shorter_than_the_prefix_scores_one():
    scores = score_decoder(make_decoder(["abc"]), make_log(["a", "ab", "abcc"]), Protocol("whole-trace", [2]), GREEDY)
    assert scores.predicted_traces == [tuple("a"), tuple("abc"), tuple("abc")]
    assert scores.similarity == pytest.approx([1, 3 / 4, 4 / 5])


def test_an_out_of_vocabulary_activity_counts_as_an_error():
    assert score_decoder(make_decoder(["ab"]), make_log(["axb"]), Protocol(), GREEDY).similarity.tolist() == [0.5, 1]


def test_without_a_prefix_every_metric_is_none():
    summary = score_decoder(make_decoder(["ab"]), make_log(["a"]), Protocol(), GREEDY).summarize()
    assert summary.pop("prefixes") == 0
    assert set(summary.values()) == {None}


def test_the_interval_of_a_bernoulli_mean_matches_the_normal_approximation():
    low, high = compute_bootstrap_interval(np.arange(400), np.arange(400) % 2)
    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.008)


def test_more_prefixes_of_the_same_cases_do_not_narrow_the_interval():
    case_indices = np.arange(100)
    values = np.random.default_rng(0).random(100)
    assert compute_bootstrap_interval(case_indices.repeat(25), values.repeat(25)) == pytest.approx(
        compute_bootstrap_interval(case_indices, values), abs=0.01
    )


def test_cases_without_a_prefix_are_not_resampled():
    assert compute_bootstrap_interval(np.array([7, 7]), np.array([0.0, 1.0])) == [0.5, 0.5]


def test_the_interval_covers_the_true_mean_about_95_times_in_100():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(200):
        case_indices = np.arange(60).repeat(rng.integers(1, 9, 60))
        low, high = compute_bootstrap_interval(case_indices, rng.random(60)[case_indices])
        covered_count += low < 0.5 < high
    assert 178 <= covered_count <= 198
