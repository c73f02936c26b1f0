import json

import numpy as np
import pytest

from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.evaluation.enforcement import measure_enforcement_effect
from hf_ltl.evaluation.evaluator import evaluate_predictor
from hf_ltl.evaluation.forecast_metrics import compute_auc
from hf_ltl.evaluation.forecasts import evaluate_forecast
from hf_ltl.evaluation.protocols import Protocol
from tests.evaluation.ngram_predictor import GREEDY, make_cases, make_log, make_predictor, make_traces

TRAIN_TRACES = make_traces("ab", "ab", "ab", "ac")  # P(b | a) = 0.75


def measure_effect(rules, traces):
    return measure_enforcement_effect(make_predictor(TRAIN_TRACES, rules), make_log(traces), Protocol(), GREEDY)


def evaluate_risk(predictor, traces, train_traces):
    return evaluate_forecast(predictor, make_cases(traces), make_cases(train_traces), 1000, GREEDY, False)["risk"]


def test_the_prefix_sample_of_long_cases_covers_several_cases():
    effect = measure_effect(["Absence[b]"], make_traces(*("a" * length + "c" for length in range(3000, 3020))))
    low, high = effect["enforced"]["similarity_interval"]
    assert low < high  # The interval of a single case would have zero width.
    assert 10 < effect["enforced"]["prefixes"] < 1000


def test_enforcing_a_rule_that_the_cases_satisfy_raises_similarity():
    effect = measure_effect(["Absence[b]"], make_traces("ac") * 3)
    assert (effect["unenforced"]["compliance"], effect["enforced"]["compliance"]) == (0, 1)
    assert (effect["unenforced"]["similarity"], effect["enforced"]["similarity"]) == (0, 1)
    assert effect["gain_interval"] == [1, 1]
    assert effect["costliest_rules"] == {}


def test_the_cost_is_split_among_the_rules_that_the_cases_violate():
    effect = measure_effect(["Init[a]", "Absence[b]", "End[c]"], make_traces("ab") * 3)
    assert effect["gain_interval"] == [-1, -1]
    assert effect["costliest_rules"] == {"Absence[b]": 0.5, "End[c]": 0.5}


def test_unenforced_samples_follow_the_model_distribution():
    effect = measure_effect(["Absence[b]"], make_traces("ac") * 400)
    assert effect["unenforced_sample"]["compliance"] == pytest.approx(0.25, abs=0.07)


def test_brier_scores():
    predictor = make_predictor([*TRAIN_TRACES, "cc"], ["Absence[b]"])
    metrics = evaluate_risk(predictor, ["ab", "ac", "cc", "cc"], ["abc", "ac"] * 3)
    assert (metrics["rules"], metrics["prefixes"]) == (1, 7)  # Complete cases count, but `ab` has lost the rule.
    assert metrics["by_rule"][0]["count"] == 4
    assert metrics["brier"] == pytest.approx((0.25**2 + 0.75**2) / 7, abs=0.01)
    assert metrics["hindsight_rate_brier"] == pytest.approx(1 / 7 * 6 / 7)
    assert metrics["table_brier"] == pytest.approx(2 * 0.5**2 / 7)  # P(violation | a) is 0.5 in the training cases.


def test_the_auc_counts_a_tie_as_half():
    assert compute_auc(np.array([0.1, 0.5, 0.5, 0.9]), np.array([False, False, True, True])) == 3.5 / 4
    assert compute_auc(np.array([0.1]), np.array([True])) is None


def test_a_rule_that_is_never_open_has_no_score():
    metrics = evaluate_risk(make_predictor(TRAIN_TRACES, ["Existence[a]"]), TRAIN_TRACES, TRAIN_TRACES)
    assert (metrics["rules"], metrics["by_rule"][0]["count"]) == (0, 0)
    assert "brier" not in metrics


@pytest.mark.parametrize(("enforce", "similarity"), [(True, 1), (False, 0)])
def test_the_baseline_learns_from_the_training_cases_under_the_same_decoding(enforce, similarity):
    options = DecodingOptions("greedy", enforce=enforce)
    predictor = make_predictor(make_traces("ac", "ac", "ab"), ["Absence[b]"])
    metrics = evaluate_predictor(predictor, make_cases(["ac"]), make_cases(TRAIN_TRACES), Protocol(), options).metrics
    assert (metrics["similarity"], metrics["baseline_similarity"]) == (1, similarity)
    assert metrics["gain_over_baseline_interval"] == [1 - similarity] * 2
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


def test_without_training_cases_or_rules_their_metrics_are_omitted():
    metrics = evaluate_predictor(
        make_predictor(TRAIN_TRACES), make_cases(TRAIN_TRACES), None, Protocol(), GREEDY
    ).metrics
    assert metrics["similarity"] == 0.75
    assert not {"baseline_similarity", "enforcement", "risk"} & set(metrics)
