"""Add a round upper time bound to discovered Response rules."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.mp_declare import find_violations
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.syntax.conditions import MPDeclareConstraint
from hf_ltl.logic.syntax.declare import RELATIONS
from hf_ltl.logic.syntax.durations import MAX_DAYS, MICROSECONDS_PER_UNIT, TimeWindow
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.local_time import DAY, is_date_only

MAX_VIOLATION_RATE = 1 / 3
"""No rule is violated by a larger fraction of the cases that it applies to, however low `coverage` is."""

_ROUND_COUNTS_BY_UNIT = {
    "s": (1, 2, 5, 10, 15, 30),
    "m": (1, 2, 5, 10, 15, 30, 45),
    "h": (1, 2, 3, 4, 6, 8, 12),
    "d": (1, 2, 3, 5, 7, 10, 14, 21, 30, 45, 60, 90, 120, 180, 270, *range(365, MAX_DAYS + 1, 365)),
}
_ROUND_DURATIONS = np.array(
    [count * MICROSECONDS_PER_UNIT[unit] for unit, counts in _ROUND_COUNTS_BY_UNIT.items() for count in counts]
)


def add_deadlines(rules: Rules, log: EventLog, max_violating_cases: int, max_rules: int) -> Rules:
    """Give each Response rule the tightest round deadline that the violation budget allows.

    A Response rule is replaced by its timed version. A Succession rule is kept, and the timed version of its Response
    part is inserted after it, as long as `max_rules` allows.

    Args:
        rules: Discovered Declare rules without time windows.
        log: A log with timestamps.
        max_violating_cases: How many cases may violate any rule. What `rules` leave of this budget is divided evenly
            among the deadlines.
        max_rules: The maximum number of rules in the result.

    Returns:
        The rules with deadlines. A rule for which no round duration is long enough is unchanged.
    """
    response_by_rule_index = _select_responses(rules, max_rules)
    events = LogIndex(log)
    is_compliant = np.array(rules.holds(log))
    durations = _ROUND_DURATIONS[_ROUND_DURATIONS >= DAY] if is_date_only(log) else _ROUND_DURATIONS
    timed_rule_by_index = {}
    for processed_count, (rule_index, response) in enumerate(response_by_rule_index.items()):
        response_times = _compute_max_response_times(response, events)
        compliant_times = response_times[is_compliant]
        remaining_budget = max_violating_cases - int((~is_compliant).sum())
        max_late_cases = min(
            remaining_budget // (len(response_by_rule_index) - processed_count),
            int(np.count_nonzero(compliant_times) * MAX_VIOLATION_RATE),
        )
        feasible_durations = durations[durations >= np.sort(compliant_times)[-1 - max_late_cases]]
        if len(feasible_durations):
            deadline = int(feasible_durations[0])
            timed_response = MPDeclareConstraint(response, window=TimeWindow(0, deadline))
            timed_rule_by_index[rule_index] = Rule.from_source(timed_response)
            is_compliant &= response_times <= deadline

    members = list(rules.members)
    for rule_index, timed_rule in reversed(timed_rule_by_index.items()):
        if response_by_rule_index[rule_index] == members[rule_index].formula:
            members[rule_index] = timed_rule
        else:
            members.insert(rule_index + 1, timed_rule)
    return Rules(members)


def _select_responses(rules: Rules, max_rules: int) -> dict[int, Constraint]:
    """Return the Response constraints to bound, by rule index. Each part of a Succession counts towards `max_rules`."""
    response_by_rule_index = {}
    remaining_rule_count = max_rules - len(rules)
    for rule_index, rule in enumerate(rules.members):
        response = _extract_response(rule)
        if response is None:
            continue
        if response != rule.formula:
            if remaining_rule_count <= 0:
                continue
            remaining_rule_count -= 1
        response_by_rule_index[rule_index] = response
    return response_by_rule_index


def _extract_response(rule: Rule) -> Constraint | None:
    """Return the Response constraint that `rule` is or contains, or None."""
    constraint = rule.formula
    assert isinstance(constraint, Constraint)
    for semantics in RELATIONS.get(constraint.template, ()):
        if semantics.directions == (1,) and not semantics.is_forbidden:
            return Constraint(f"{semantics.template_variant} Response".strip(), constraint.activities)
    return None


def _compute_max_response_times(response: Constraint, events: LogIndex) -> NDArray[np.int64]:
    """Return the `(num_cases,)` longest times from an activation to its target, as the lateness for a deadline of 0."""
    zero_deadline_rule = MPDeclareConstraint(response, window=TimeWindow(0, 0))
    events.validate_clauses((), zero_deadline_rule.window)
    violations = find_violations(zero_deadline_rule, events)
    response_times = np.zeros(len(events.log), np.int64)
    np.maximum.at(response_times, violations.case_indices, violations.lateness)
    return response_times
