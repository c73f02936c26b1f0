import numpy as np
import pytest

from hf_ltl import Rules
from hf_ltl.evaluation.outcomes import find_openable_rules, observe_rule_outcomes, select_test_cases
from tests.evaluation.timed_logs import make_timed_log, observe_until, to_time

HISTORY = [[("a", day), ("b", day + (1 if day % 2 else 30))] for day in range(60)]  # complete by day 90


def observe_outcomes(rule, recent_cases, end_day):
    """Predict `recent_cases` at day 100, and return their outcomes at `end_day`."""
    rules = Rules([rule])
    prefixes = make_timed_log(recent_cases, 100)
    verdicts = rules.compute_verdicts(prefixes, to_time(100))
    cases = observe_until(recent_cases + HISTORY, end_day)
    outcomes = observe_rule_outcomes(rules, prefixes, verdicts, cases, np.arange(len(prefixes)))
    return type(outcomes)(*(mask[:, 0].tolist() for mask in outcomes))


def test_the_running_probability_is_the_posterior_given_the_idle_time():
    # After `a`, half of the cases end, and a quarter each continue after 1 day and after 3 days.
    cases = [[("a", 0)], [("a", 0)], [("a", 0), ("b", 1)], [("a", 0), ("b", 3)]] * 500
    probabilities = observe_until([*cases, [("a", 99.5)], [("a", 98)], [("a", 90)]], 100).running_probabilities
    assert probabilities[-3:] == pytest.approx([1 / 2, 1 / 3, 0], abs=0.002)
    assert not probabilities[:-3].any()


def test_which_rules_can_be_open():
    expected = {
        "Response[a, b]": True,
        "Existence[a]": True,
        "End[a]": True,
        "Response[a, b] within 1d": True,
        "Existence[a] within 1d": True,
        "Absence[a]": False,
        "Init[a]": False,
        "Precedence[a, b]": False,
        "Precedence[a, b] within 1d": False,
        "Not Response[a, b] within 1d": False,
    }
    assert dict(zip(expected, find_openable_rules(Rules(list(expected))), strict=True)) == expected


def test_a_deadline_is_scored_only_where_it_is_open():
    met, lost = [("a", 98), ("b", 99)], [("a", 80), ("b", 110)]
    will_meet, will_miss = [("a", 99), ("b", 101)], [("a", 99), ("b", 129)]
    outcomes = observe_outcomes("Response[a, b] within 5d", [met, lost, will_meet, will_miss], end_day=110)
    assert outcomes.is_scored == [False, False, True, True]
    assert outcomes.is_violated[2:] == [False, True]  # The last case still runs, but its due time has passed.
    assert not any(outcomes.is_censored)


def test_a_prohibition_is_scored_where_it_holds_whether_or_not_the_case_goes_on():
    cases = [[("a", 1), ("c", 2)], [("a", 1), ("b", 2)], [("a", 99), ("c", 101)]]
    outcomes = observe_outcomes("Absence[c]", cases, end_day=200)
    assert (outcomes.is_scored, outcomes.is_violated) == ([False, True, True], [True, False, True])


@pytest.mark.parametrize(("rule", "quick_activity"), [("Response[a, b] within 20d", "b"), ("Absence[c]", "c")])
def test_an_outcome_that_is_visible_only_because_it_came_early_is_censored_too(rule, quick_activity):
    cases = [[("a", 99.5), (quick_activity, 100.5)], [("a", 99.5), ("b", 129.5)]] * 15
    assert all(observe_outcomes(rule, cases, end_day=105).is_censored)
    assert all(observe_outcomes(rule, cases, end_day=140).is_scored)


def test_held_out_cases_are_selected_by_their_start_time_alone():
    cases = observe_until([[("a", day), ("b", day + (1 if day % 2 else 30))] for day in range(200)], 200)
    selected, counts = select_test_cases(cases, np.arange(140, 200))
    assert selected.log.case_ids == [f"case {day}" for day in range(140, 171)]
    assert counts == {"running": 14, "recent": 15}
