"""The scheduler, and the zone search at lengths that brute force cannot reach."""

import random
from itertools import accumulate, product

import numpy as np
import pytest

from hf_ltl import Rules
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.timed import runs
from hf_ltl.logic.timed.prefixes import PrefixMonitors
from hf_ltl.logic.timed.product import TimedProduct
from hf_ltl.logic.timed.schedule import schedule_events
from tests.logic.timed_oracle import (
    SECOND,
    START_TIME,
    create_timed_log,
    evaluate_mp_declare_rule,
    parse_timed_case,
    sample_mp_declare_rule,
    sample_timed_case,
)


def create_monitors(rules, prefix, cutoff):
    log = create_timed_log([prefix])
    cutoff_times = np.array([START_TIME + cutoff * SECOND])
    is_lost = rules.compute_verdicts(log, cutoff_times).lost
    return PrefixMonitors(rules, LogIndex(log), cutoff_times, SECOND, is_lost, sampled_attributes=())


def schedule_suffix(rules, case, prefix_length, cutoff):
    """The scheduled times of the events of `case` from `prefix_length` on."""
    attributes, trace = case
    monitors = create_monitors(rules, (attributes, trace[:prefix_length]), cutoff)
    samples = LogIndex(create_timed_log([case]))
    rule_monitors = [monitors.create_sample_monitors(0, index, samples, 0) for index in monitors.get_priorities(0)]
    durations = np.diff([cutoff, *(event["time"] for event in trace[prefix_length:])]).tolist()
    scheduled = schedule_events(range(prefix_length, len(trace)), durations, rule_monitors)
    return list(accumulate(scheduled, initial=cutoff))[1:]


def list_allowed_steps(rule_texts, prefix_text, cutoff, max_events):
    rules = Rules(rule_texts)
    prefix = parse_timed_case(prefix_text)
    timed_product = TimedProduct(rules, list("abcd"))
    activities = tuple(event["name"] for event in prefix[1])
    state = timed_product.get_start_state(activities, create_monitors(rules, prefix, cutoff), 0, max_events)
    [mask] = timed_product.automaton.compute_masks(np.array([state]), max_events)
    return [step for step, is_allowed in zip([*"abcd", "end"], mask, strict=True) if is_allowed]


@pytest.mark.parametrize(
    ("rule_texts", "trace", "expected"),
    [
        (["Response[a, b] within 100s"], "a0 c20 b80", [20, 80]),
        (["Response[a, b] within 40s"], "a0 c20 b80 d90", [10, 40, 50]),
        (["Response[a, b] within 160s..200s"], "a0 c20 b80 d90", [40, 160, 170]),
        (["Not Response[a, b] within 99s"], "a0 b80", [100]),
        (["Not Response[a, b] within 70s..99s"], "a0 b80", [69]),
        (["Not Response[a, b] within 70s..99s"], "a0 b90", [100]),
        (["Precedence[c, b] within 10s"], "a0 c20 b80", [20, 30]),
        (["Response[a, b] within 40s", "Response[c, b] within 30s.."], "a0 c20 b80", [10, 40]),
        (["Response[a, b] within 40s", "Response[a, b] within 50s.."], "a0 b80", [40]),
    ],
)
def test_times_move_in_proportion_and_no_further_than_needed(rule_texts, trace, expected):
    assert schedule_suffix(Rules(rule_texts), parse_timed_case(trace), prefix_length=1, cutoff=0) == expected


@pytest.mark.parametrize("template", [*declare.RELATIONS, *declare.COUNTING_TEMPLATES])
def test_times_are_found_whenever_some_satisfy_a_rule_with_conditions(template):
    rng = random.Random(template)
    checked_count = 0
    while checked_count < 25:
        rule = sample_mp_declare_rule(rng, template)
        attributes, trace = sample_timed_case(rng)
        prefix_length = max(len(trace) - rng.randint(1, 3), 0)
        if rule.window is None or any(event["time"] is None for event in trace):
            continue
        cutoff = trace[prefix_length]["time"] if prefix_length == 0 else trace[prefix_length - 1]["time"]

        def is_satisfied(times, rule=rule, attributes=attributes, trace=trace, prefix_length=prefix_length):
            suffix = [event | {"time": time} for event, time in zip(trace[prefix_length:], times, strict=True)]
            return evaluate_mp_declare_rule(rule, (attributes, trace[:prefix_length] + suffix))

        all_durations = product(range(7), repeat=len(trace) - prefix_length)
        if any(is_satisfied(list(accumulate(durations, initial=cutoff))[1:]) for durations in all_durations):
            times = schedule_suffix(Rules([Rule.from_source(rule)]), (attributes, trace), prefix_length, cutoff)
            assert is_satisfied(times) and times == sorted(times) and times[0] >= cutoff, (rule, trace)
            checked_count += 1


@pytest.mark.parametrize(
    "rule_text",
    ["Response[a, b] within 10s..500s", "Precedence[a, b] within 10s..20s", "Not Response[a, b] within 1s..500s"],
)
def test_a_zone_stays_small_on_a_long_suffix(rule_text, monkeypatch):
    monkeypatch.setattr(runs, "MAX_ZONE_VARIABLES", runs.MAX_MONITOR_VARIABLES + 1)
    rules = Rules([rule_text])
    attributes, trace = parse_timed_case(" ".join(["c0", *(f"a{time}" for time in range(1, 300)), "b300"]))
    times = schedule_suffix(rules, (attributes, trace), prefix_length=1, cutoff=0)
    scheduled = [trace[0], *(event | {"time": time} for event, time in zip(trace[1:], times, strict=True))]
    assert evaluate_mp_declare_rule(rules.members[0].mp_declare_constraint, (attributes, scheduled))


def test_an_activation_is_masked_when_its_windows_conflict_at_any_length(caplog):
    rule_texts = ["Response[a, b] within 2d..5d", "Absence2[b]", "Precedence[b, c]", "Response[a, c] within 1d"]
    assert list_allowed_steps(rule_texts, "d0", cutoff=0, max_events=500) == ["b", "d", "end"]
    assert not caplog.records


def test_a_window_that_has_closed_masks_nothing():
    rule_texts = ["Not Response[a, b] within 1h", "Absence[c] within 1h"]
    assert list_allowed_steps(rule_texts, "a0", cutoff=21 * 3600, max_events=5) == [*"abcd", "end"]


def test_an_expired_target_has_to_be_repeated():
    assert list_allowed_steps(["Precedence[a, b] within 1h"], "a0", cutoff=3601, max_events=5) == [*"acd", "end"]
    assert list_allowed_steps(["Precedence[a, b] within 1h"], "a0", cutoff=3600, max_events=5) == [*"abcd", "end"]


def test_a_no_break_space_in_a_models_activity_matches_a_plain_one():
    rules = Rules(["Precedence[a, b b] within 1s..2s"])
    timed_product = TimedProduct(rules, ["a", "b\N{NO-BREAK SPACE}b"])
    state = timed_product.get_start_state(("a",), create_monitors(rules, parse_timed_case("a0"), 3), 0, max_events=2)
    assert timed_product.automaton.compute_masks(np.array([state]), 2).tolist() == [[True, False, True]]
    assert timed_product.automaton.accepts(state, [0, 1])


def test_a_case_without_events_measures_from_its_first_one():
    assert list_allowed_steps(["Absence[a] within 1h", "Existence[b] within 0s"], "", 0, max_events=5) == [*"bcd"]
