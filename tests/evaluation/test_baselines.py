import numpy as np
import pytest

from hf_ltl import Rules
from hf_ltl.evaluation.baselines import KaplanMeierTable
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.evaluation.survival import SurvivalCurve, compute_kaplan_meier_masses
from hf_ltl.logs.local_time import SECOND
from tests.evaluation.timed_logs import make_timed_log, observe_until, to_time

DAY_SECONDS = 86_400
DURATIONS = np.array([1, 2, 3, 4])
IS_OBSERVED = np.array([True, False, True, True])


def sample_cases(sample_suffix, count=4000, days=100):
    """Return cases that start with `a` at uniform times. `sample_suffix` gives (activity, days after the start)."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, days, count)
    return [[("a", start), *((name, start + delay) for name, delay in sample_suffix(rng))] for start in starts]


def create_table(cases, idle_days, end_day=100):
    """Return the table and the prefixes `a` with `idle_days` at `end_day`."""
    prefixes = make_timed_log([[("a", end_day - days)] for days in idle_days])
    times = np.full(len(prefixes), to_time(end_day))
    return KaplanMeierTable(observe_until(cases, end_day), prefixes, times, SECOND), prefixes


def test_the_kaplan_meier_curve_of_four_durations():
    curve = SurvivalCurve.fit(DURATIONS, IS_OBSERVED)
    assert curve.evaluate(np.array([0, 1, 2.5, 3, 4])) == pytest.approx([1, 3 / 4, 3 / 4, 3 / 8, 0])
    assert curve.compute_quantiles([0.25, 0.5, 0.9]).tolist() == [1, 3, 4]
    assert compute_kaplan_meier_masses(DURATIONS, IS_OBSERVED, np.ones(4)) == pytest.approx([1, 0, 1.5, 1.5])


def test_a_weight_equals_a_repetition():
    weights = np.array([2, 1, 3, 1])
    repeated = SurvivalCurve.fit(DURATIONS.repeat(weights), IS_OBSERVED.repeat(weights))
    assert SurvivalCurve.fit(DURATIONS, IS_OBSERVED, weights).survival == pytest.approx(repeated.survival)


def test_censoring_does_not_bias_the_remaining_time():
    table, _ = create_table(sample_cases(lambda rng: [("b", rng.exponential(20))]), [1, 15])
    assert table.predict_remaining_time()[:, 1] / DAY_SECONDS == pytest.approx([20 * np.log(2)] * 2, rel=0.1)


def test_the_remaining_time_falls_with_the_time_since_the_last_event():
    table, _ = create_table(sample_cases(lambda rng: [("b", 10)]), [1, 5, 9])
    assert table.predict_remaining_time()[:, 1] / DAY_SECONDS == pytest.approx([9, 5, 1], abs=0.3)


def test_the_risk_of_a_deadline_depends_on_the_time_until_it_is_due():
    rules = Rules(["Response[a, b] within 30d"])
    table, prefixes = create_table(sample_cases(lambda rng: [("b", rng.exponential(20))]), [2, 15, 28])
    risks, _ = table.predict_risks(rules, rules.compute_verdicts(prefixes, to_time(100)).due)
    assert risks[:, 0] == pytest.approx(np.exp(-np.array([28, 15, 2]) / 20), abs=0.05)


def test_a_slow_violation_is_not_underestimated():
    rules = Rules(["Absence[c]"])
    cases = sample_cases(lambda rng: [("c", rng.uniform(30, 50)) if rng.random() < 0.5 else ("b", 1)])
    prefixes = make_timed_log([[("a", 100)]])
    table = KaplanMeierTable(observe_until(cases, 100), prefixes, prefixes.times)
    risks, _ = table.predict_risks(rules, rules.compute_verdicts(prefixes).due)
    assert risks[0, 0] == pytest.approx(0.5, abs=0.04)  # The complete cases alone have a rate of 0.38.


def test_an_unknown_activity_gets_the_whole_table():
    prefixes = make_timed_log([[("new", 0)]])
    train_cases = ObservedCases.from_log(make_timed_log([[("a", 0), ("b", days)] for days in (1, 2, 3)]))
    quantiles = KaplanMeierTable(train_cases, prefixes, prefixes.times).predict_remaining_time()
    assert (quantiles / DAY_SECONDS).tolist() == [[1, 2, 3]]
