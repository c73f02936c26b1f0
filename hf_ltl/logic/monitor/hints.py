"""Hints about rules that are valid, but probably not what their author intended."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hf_ltl.errors import suggest_names
from hf_ltl.logic.monitor.activation import suggest_always_operator
from hf_ltl.logic.monitor.due_times import DueTimes
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.mp_declare import find_activations
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logs.calendars import MINUTES_PER_DAY
from hf_ltl.logs.event_log import EVENT_TIMES, EventLog
from hf_ltl.logs.local_time import is_date_only
from hf_ltl.logs.time_zones import load_time_zone
from hf_ltl.options import format_option
lazy from hf_ltl.logic.syntax.printer import unparse, unparse_condition


def iter_hints(
    rules: RuleSet, log_index: LogIndex, unseen_activities: list[str], activities: list[str]
) -> Iterator[str]:
    """Yield the hints for a log, which has `activities` and lacks the rules' `unseen_activities`."""
    yield from iter_zone_hints(rules, log_index.log)
    for rule in rules.members:
        if suggestion := suggest_always_operator(rule):
            yield f"{rule.name} is only about the first event of a case. For every event, write {suggestion}"
        yield from filter(None, (_suggest_scope(rule, log_index), _describe_missing_due_dates(rule, log_index)))
    for calendar in rules.calendars.values():
        if calendar not in rules.used_calendars:
            yield f"No rule uses the calendar {calendar.name!r}. To use it, write `on {calendar.name}` after a window"
        elif any(
            start < MINUTES_PER_DAY / 2 and end > MINUTES_PER_DAY
            for hours in calendar.weekly_hours
            for start, end in hours
        ):
            yield f"The calendar {calendar.name!r} is open from a morning past midnight. For 5 pm, write 17:00"
    for criterion in dict.fromkeys(criterion for rule in rules.members for criterion in rule.criteria):
        if isinstance(criterion.right, tuple):
            name = criterion.left.name
            for value in log_index.attributes.find_unseen(name, criterion.right)[:10]:
                suggestions = suggest_names(value, log_index.attributes.list_texts(name))
                yield f"The log has no {name!r} of {value!r}; the nearest are {suggestions}."
    for name in unseen_activities:
        parts = [part.strip() for part in re.split(r"\s(?i:or)\s|\|", name)]
        if len(parts) > 1 and set(parts) & set(activities):
            yield f"For any one of several activities, write {{{', '.join(parts)}}} in place of {name}"


def iter_zone_hints(rules: RuleSet, log: EventLog) -> Iterator[str]:
    """Yield a hint for each calendar in a zone other than UTC, if the log's times state no zone."""
    for calendar in rules.used_calendars if EVENT_TIMES in log.metadata.naive_columns else ():
        if calendar.zone_name and any(load_time_zone(calendar.zone_name).offsets) and not is_date_only(log):
            yield (
                f"The log's times have no UTC offset and are read as UTC, but the calendar {calendar.name!r} is in "
                f"{calendar.zone_name}. If they are local times, pass {format_option('timezone', calendar.zone_name)}"
            )


def _describe_missing_due_dates(rule: Rule, log_index: LogIndex) -> str | None:
    constraint = rule.mp_declare_constraint
    if not (constraint and rule.window and rule.window.due_attribute and len(constraint.constraint.activity_sets) > 1):
        return None
    activations = find_activations(constraint, log_index)
    undated_activations = activations[~DueTimes(rule.window, log_index).is_measurable(activations)]
    if not len(undated_activations):
        return None
    return (
        f"{rule.name} has no deadline where {rule.window.due_attribute!r} has no value yet at the activation. "
        f"Such cases: {len(np.unique(log_index.cases[undated_activations])):,}"
    )


def _suggest_scope(rule: Rule, log_index: LogIndex) -> str | None:
    """Point to `for` if a rule requires an event with an `if` condition that some cases never meet."""
    constraint = rule.mp_declare_constraint
    if not (constraint and constraint.activation) or rule.scope:
        return None
    if constraint.constraint.template not in ("Existence", "Exactly", "Init", "End") or not constraint.constraint.count:
        return None
    meets_condition = log_index.attributes.evaluate_condition(constraint.activation, np.arange(len(log_index.cases)))
    case_count = len(log_index.log) - len(np.unique(log_index.cases[meets_condition]))
    if not case_count:
        return None
    return (
        f"{rule.name} is violated by every case in which its `if` never holds: {case_count:,} of them. To exempt "
        f"those, write {unparse(replace(constraint, activation=None))} for {unparse_condition(constraint.activation)}"
    )
