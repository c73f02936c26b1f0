import numpy as np
import pytest

from hf_ltl.evaluation.comparison import MIN_CASES, compare_losses
from hf_ltl.evaluation.forecast_metrics import TimeOutcomes, compute_risk_metrics, compute_time_metrics
from hf_ltl.evaluation.outcomes import RuleOutcomes
from hf_ltl.manifest.verdicts import describe_unlisted_rules, list_verdicts


def score_risks(labels, risks, baseline_risks, is_scored=True):
    """Each array has shape (num_cases, num_rules)."""
    case_count, rule_count = labels.shape
    outcomes = RuleOutcomes(np.broadcast_to(is_scored, labels.shape), np.zeros(labels.shape, bool), labels)
    names = [f"rule {index}" for index in range(rule_count)]
    baseline = (baseline_risks, labels.mean(axis=0))
    return compute_risk_metrics(names, np.arange(case_count), outcomes, risks, baseline, rule_count)


@pytest.mark.parametrize("case_count", [200, 5000])
def test_a_clear_difference_gets_a_verdict(case_count):
    losses, baseline_losses = np.random.default_rng(0).exponential([[1], [2]], (2, case_count))
    assert compare_losses(np.arange(case_count), losses, baseline_losses) == "better"
    assert compare_losses(np.arange(case_count), baseline_losses, losses) == "worse"


def test_few_cases_are_unclear_however_many_prefixes_they_have():
    case_indices = np.arange(MIN_CASES - 1).repeat(100)
    assert compare_losses(case_indices, np.zeros(len(case_indices)), np.ones(len(case_indices))) == "unclear"


def test_the_prefixes_of_a_case_count_as_one_observation():
    losses = np.tile([0, 1.8], 20).repeat(100)
    assert compare_losses(np.arange(4000), losses, np.ones(4000)) == "better"
    assert compare_losses(np.arange(40).repeat(100), losses, np.ones(4000)) == "unclear"


def test_a_negligible_difference_is_unclear():
    assert compare_losses(np.arange(1000), np.full(1000, 0.99), np.ones(1000)) == "unclear"


@pytest.mark.parametrize("case_count", [30, 300])
def test_none_of_many_rules_without_a_signal_is_better(case_count):
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.02, 0.5, 1000)
    risks, baseline_risks = rates * rng.uniform(0.5, 1.5, (2, case_count, 1000))
    metrics = score_risks(rng.random((case_count, 1000)) < rates, risks, baseline_risks)
    assert metrics["verdicts"]["better"] == 0
    assert "Of all 1,000: 0 better" in describe_unlisted_rules({"risk": metrics})


def test_a_rule_is_better_only_if_both_outcomes_occur():
    labels = np.stack([np.arange(100) < 50, np.arange(100) < 2], axis=1)
    metrics = score_risks(labels, labels * 1.0, np.full(labels.shape, 0.5))
    assert [entry["verdict"] for entry in metrics["by_rule"]] == ["better", "unclear"]


def test_a_rule_without_a_scored_case_has_no_score():
    labels = np.array([[True, True], [False, True]])
    metrics = score_risks(labels, np.full((2, 2), 0.5), np.ones((2, 2)), is_scored=[True, False])
    assert (metrics["rules"], metrics["brier"], metrics["table_brier"]) == (1, 0.25, 0.5)
    assert [(entry["count"], entry["brier"]) for entry in metrics["by_rule"]] == [(2, 0.25), (0, None)]
    assert [row.verdict for row in list_verdicts({"risk": metrics})] == ["unclear", "not scored"]


def test_with_censored_cases_every_time_is_capped_at_the_end_of_the_log():
    outcomes = TimeOutcomes(np.array([40, 20, 20, np.nan]), np.array([False, True, True, False]), np.full(4, 100))
    medians = np.array([[500], [70], [500], [5]])
    metrics = compute_time_metrics(np.arange(4), outcomes, medians * [0.5, 1, 2], None)
    assert (metrics["count"], metrics["censored"]) == (3, 2)
    assert (metrics["error_seconds"], metrics["coverage"]) == pytest.approx(((60 + 30 + 0) / 3, 2 / 3))
    assert list_verdicts({"remaining_time": metrics})[0].verdict == "no baseline"
