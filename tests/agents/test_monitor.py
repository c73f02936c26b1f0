import random
from datetime import UTC, datetime, timedelta

import pytest

from hf_ltl import InputError, Rules, load_log
from tests.agents.transcripts import create_call_message
from tests.logic.oracle import evaluate_formula, list_words, sample_formula

START_TIME = datetime(2024, 3, 1, 9, tzinfo=UTC)


def test_a_monitor_follows_a_conversation():
    rules = Rules(["Precedence[verify, refund]", "Absence2[refund]", "Response[open, close]"])
    monitor = rules.create_monitor([{"role": "user", "content": "Hello"}, create_call_message("open")])
    tools = ["verify", {"type": "function", "function": {"name": "refund"}}, {"name": "close"}]
    assert monitor.check_event("refund") == ["Precedence[verify, refund]"]
    assert monitor.filter_tools(tools) == [tools[0], tools[2]]
    monitor.add_event("verify")
    assert monitor.filter_tools(tools) == tools
    monitor.add_event("refund")
    assert monitor.get_allowed_activities(["refund", "close", "search"]) == ["close", "search"]
    assert not monitor.can_terminate() and monitor.get_open_rules() == ["Response[open, close]"]
    monitor.add_event("refund")
    monitor.add_event("close")
    assert monitor.can_terminate() and monitor.get_lost_rules() == ["Absence2[refund]"]


def test_an_empty_history_violates_only_the_rules_that_require_an_event():
    rules = Rules(["Response[a, b]", "Precedence[a, b]", "Absence[c]", "G !d", "Existence[a]", "Init[a]"])
    assert rules.create_monitor().get_open_rules() == ["Existence[a]", "Init[a]"]
    assert Rules("Response[a, b]").create_monitor().can_terminate()


def test_an_event_that_makes_two_rules_conflict_is_refused():
    monitor = Rules(["Absence[d]", "Response[a, b]", "Absence[b]"]).create_monitor()
    assert monitor.check_event("a") == ["Response[a, b]", "Absence[b]"]


@pytest.mark.parametrize("seed", range(30))
def test_the_verdicts_are_those_of_the_semantics(seed):
    rng = random.Random(seed)
    formula = sample_formula(rng, ["a", "b"], depth=2)
    rules = Rules([formula])
    endings = list_words(["a", "b", "other"], 4, min_length=0)

    def is_lost(trace):
        return not any(evaluate_formula(formula, [*trace, *ending]) for ending in endings if trace or ending)

    for *history, activity in list_words(["a", "b", "other"], 3, min_length=2):
        monitor = rules.create_monitor(history)
        assert bool(monitor.get_lost_rules()) == is_lost(history)
        assert monitor.can_terminate() == (evaluate_formula(formula, history) or is_lost(history))
        compliant_events = []
        for event in history:
            compliant_events += [] if is_lost([*compliant_events, event]) else [event]
        is_violation = is_lost([*compliant_events, activity]) and not is_lost(compliant_events)
        assert bool(monitor.check_event(activity)) == is_violation


def test_conditions_are_judged_as_in_a_loaded_transcript():
    rules = Rules(["Not Response[edit, edit] where same order", "Absence[refund] if A.amount > 100"])
    rng = random.Random(0)
    for _ in range(25):
        calls = [
            (rng.choice(["edit", "refund"]), {"order": rng.choice("xyz"), "amount": rng.choice([5, 5, 500])})
            for _ in range(3)
        ]
        monitor = rules.create_monitor()
        refused_rules = set()
        for name, arguments in calls:
            refused_rules.update(monitor.check_event(name, arguments))
            monitor.add_event(name, arguments)
        log = load_log([{"messages": [create_call_message(name, **arguments) for name, arguments in calls]}])
        expected = {name for name, holds in zip(rules.names, rules.verdicts(log)[0], strict=True) if not holds}
        assert refused_rules == set(monitor.get_lost_rules()) == expected


@pytest.mark.parametrize("amount", [250, "250", "$250", "250 dollars", [250], True, 10**30, 10**400, float("nan")])
def test_a_limit_refuses_a_large_amount_and_one_that_is_no_number(amount):
    rules = Rules('"Limit": Absence[refund] if A.amount > 100')
    monitor = rules.create_monitor([("look up", {"amount": "all"}), ("refund", {"amount": 5})])
    assert monitor.check_event("refund", {"amount": "20"}) == [] and monitor.can_terminate()
    assert monitor.check_event("refund", {"amount": amount}) == ["Limit"]


def test_a_history_without_the_time_that_a_window_needs_is_refused():
    rules = Rules("Precedence[verify, refund] within 5min")
    assert rules.create_monitor(["greet"]).check_event("refund")
    with pytest.raises(InputError, match="no time"):
        rules.create_monitor([create_call_message("verify")])


def test_deadlines_and_waits_follow_the_given_times():
    rules = Rules(['"Prompt": Response[open, reply] within 2h', '"Pause": Not Response[reply, reply] within 10min'])
    monitor = rules.create_monitor([("open", None, START_TIME)])
    assert monitor.get_open_rules(START_TIME + timedelta(hours=1)) == ["Prompt"]
    assert monitor.get_lost_rules(START_TIME + timedelta(hours=3)) == ["Prompt"]
    monitor.add_event("reply", time="2024-03-01T10:00:00Z")
    assert monitor.get_allowed_activities(["reply", "open"], time="2024-03-01T10:05:00Z") == ["open"]
    assert monitor.check_event("reply", time="2024-03-01T10:15:00Z") == []
    with pytest.raises(InputError, match="must not precede"):
        monitor.add_event("reply", time=START_TIME)


@pytest.mark.parametrize("history", ["verify", [3], [{"content": "no role"}]])
def test_a_history_of_another_form_is_refused(history):
    with pytest.raises(InputError, match="history"):
        Rules("Absence[a]").create_monitor(history)


def test_a_lost_rule_still_forbids_a_further_violation():
    rules = Rules(["Precedence[verify, refund]", '"Limit": Absence[refund] if A.amount > 100'])
    monitor = rules.create_monitor([("refund", {"amount": 500}, None)])
    assert monitor.get_lost_rules() == monitor.check_event("refund", {"amount": 200}) == rules.names
    monitor.add_event("verify")
    assert monitor.check_event("refund", {"amount": 200}) == ["Limit"]
    assert monitor.check_event("refund", {"amount": 20}) == []
    assert monitor.get_lost_rules() == rules.names and monitor.can_terminate()
