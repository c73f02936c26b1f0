"""The violations of a single case, and for a running case its pending rules and a compliant suffix."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
lazy from datasets import Dataset

from hf_ltl.errors import LogError
from hf_ltl.logic.monitor.mp_declare import find_violations
from hf_ltl.logic.rule_set import RuleSet


@dataclass(frozen=True)
class RuleViolation:
    """A rule that a case violates.

    Args:
        rule: The rule's name.
        event: The zero-based index of the event at which the violation became permanent. None if the rule was still
            satisfiable when the case ended.
        activity: The activity of that event, or None.
    """

    rule: str
    event: int | None
    activity: str | None

    def __str__(self) -> str:
        return f"{self.rule} is broken {_format_location(self.event, self.activity, 'at the end')}"


@dataclass(frozen=True)
class Conflict:
    """Rules that are each still satisfiable, but not jointly.

    Args:
        rules: The names of a minimal such set of rules.
        event: The zero-based index of the event after which they are jointly unsatisfiable. None if they always were.
        activity: The activity of that event, or None.
    """

    rules: list[str]
    event: int | None
    activity: str | None

    def __str__(self) -> str:
        location = _format_location(self.event, self.activity, "from the start")
        return "\n  ".join([f"These rules are lost {location}, as they cannot all hold:", *self.rules])


@dataclass(frozen=True)
class Explanation:
    """The result of `Rules.explain`. All fields except `broken` are empty or None for a completed case.

    Args:
        broken: The violations, in event order. For a running case, only the permanent ones.
        owed: The names of the temporarily violated rules, which would be violated if the case ended now.
        conflict: Rules that the case can no longer satisfy jointly, if any.
        ending: A suffix that satisfies every rule that is not in `broken`. None if there is a conflict, or if a rule
            in scope has a window or a condition.
    """

    broken: list[RuleViolation]
    owed: list[str]
    conflict: Conflict | None
    ending: list[str] | None

    def __str__(self) -> str:
        lines = [*map(str, self.broken), *(f"{rule} is still owed" for rule in self.owed)]
        if self.conflict:
            lines.append(str(self.conflict))
        if self.owed and self.ending:
            lines.append(f"One way to finish: {', '.join(self.ending)}")
        return "\n".join(lines) or "Every rule holds"


def explain_case(rules: RuleSet, case: Any, running: bool) -> Explanation:
    """Implement `Rules.explain`. The caller must hold the lock of `rules.automaton`."""
    if isinstance(case, str):
        raise LogError(f"trace must be a list of activities, such as [{case!r:.60}], not a string")
    log_index = rules.index_log(Dataset.from_list([dict(case)]) if isinstance(case, Mapping) else [case])
    [trace] = log_index.log.traces
    if not trace and not running:
        raise LogError(
            "trace is empty, but a finished trace has at least one event. "
            "For a case that has not started, pass running=True"
        )
    [is_applicable] = rules.find_applicable(log_index)
    if rules.scopes:
        rules = RuleSet(compress(rules.unscoped.members, is_applicable))
    transitions = rules.transitions
    [is_lost], [is_open] = transitions.compute_verdicts(log_index.log)
    lost_indices = np.flatnonzero(is_lost)
    violating_events = np.full(len(is_lost), -1)
    _, violating_events[lost_indices] = transitions.run_pairs(log_index.log, np.zeros_like(lost_indices), lost_indices)
    is_projection_satisfiable = ~is_lost
    for rule_index, rule in rules.mp_declare_constraints.items():
        violations = find_violations(rule, log_index).select_one_per_case()
        is_lost[rule_index] = violations.is_permanent.any()
        is_open[rule_index] = (~violations.is_permanent).any()
        violating_events[rule_index] = violations.event_indices[violations.is_permanent].max(initial=-1)

    violated_indices = np.flatnonzero(is_lost if running else is_lost | is_open).tolist()
    # The sort is stable, so ties stay in rule order. Violations without an event come last.
    violated_indices.sort(key=lambda index: (violating_events[index] < 0, violating_events[index]))
    rule_violations = [
        RuleViolation(rules.names[index], *_locate_event(trace, int(violating_events[index])))
        for index in violated_indices
    ]
    if not running:
        return Explanation(rule_violations, [], None, None)

    pending_names = [rules.names[index] for index in np.flatnonzero(is_open)]
    is_enforced = is_projection_satisfiable & ~is_lost
    automaton = rules.automaton
    prefix = automaton.encode(trace)
    suffix = automaton.find_completion(prefix, is_enforced)
    if suffix is not None:
        return Explanation(rule_violations, pending_names, None, suffix if rules.is_control_flow else None)

    def is_bad_prefix(length: int) -> bool:
        return automaton.find_completion(prefix[:length], is_enforced) is None

    bad_prefix_length = bisect_left(range(len(trace)), True, key=is_bad_prefix)
    conflict_indices = automaton.find_minimal_conflict(prefix[:bad_prefix_length], is_enforced)
    conflicting_names = [rules.names[index] for index in conflict_indices]
    conflict = Conflict(conflicting_names, *_locate_event(trace, bad_prefix_length - 1))
    return Explanation(rule_violations, pending_names, conflict, None)


def _locate_event(trace: Sequence[str], event_index: int) -> tuple[int | None, str | None]:
    """Return `event_index` and its activity, or None twice if `event_index` is negative."""
    if event_index < 0:
        return None, None
    return event_index, trace[event_index]


def _format_location(event_index: int | None, activity: str | None, default: str) -> str:
    return default if event_index is None else f"at event {event_index + 1} ({activity})"
