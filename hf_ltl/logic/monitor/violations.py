"""The violation report: each case that violates a rule, with the violating event and the deadline."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

import numpy as np

from hf_ltl.logic.automata.table import TransitionTable, get_variants
from hf_ltl.logic.monitor.log_index import NO_EVENT, LogIndex
from hf_ltl.logic.monitor.mp_declare import Violations, find_violations
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logs.calendars import NEVER
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import SECOND, format_iso_time, select_utc_offsets

VIOLATION_COLUMNS = ("case_id", "rule", "status", "event", "activity", "time", "due", "late_seconds")

_MAX_BATCH_ELEMENTS = 1 << 22  # variants × rules in memory at once


def iter_violations_by_rule(
    rules: RuleSet, log_index: LogIndex, rule_indices: Sequence[int]
) -> Iterator[tuple[int, Violations]]:
    """Find the violations of selected rules.

    Args:
        rules: All rules.
        log_index: The indexed log.
        rule_indices: The indices of the rules to check.

    Yields:
        Each of `rule_indices` in order, with one violation for each case that violates the rule.
    """
    batch_size = _MAX_BATCH_ELEMENTS // max(len(log_index.log), 1) + 1
    if not rules.mp_declare_constraints.keys() >= set(rule_indices):
        variants, variant_indices = get_variants(log_index.log)
        batch_size = _MAX_BATCH_ELEMENTS // max(len(variants), 1) + 1
    for batch in batched(rule_indices, batch_size, strict=False):
        control_flow_indices = [rule_index for rule_index in batch if rule_index not in rules.mp_declare_constraints]
        if control_flow_indices:
            table = TransitionTable([rules.members[rule_index].unscoped.dfa for rule_index in control_flow_indices])
            is_violated = ~table.compute_acceptance(variants)
            violating_events = np.full(is_violated.shape, NO_EVENT)
            _, violating_events[is_violated] = table.run_pairs(variants, *np.nonzero(is_violated))
        for rule_index in batch:
            if rule := rules.mp_declare_constraints.get(rule_index):
                violations = find_violations(rule, log_index).select_one_per_case()
            else:
                column = control_flow_indices.index(rule_index)
                indices_in_case = violating_events[variant_indices, column]
                is_pending = indices_in_case == NO_EVENT
                event_indices = np.where(is_pending, NO_EVENT, log_index.log.case_offsets[:-1] + indices_in_case)
                case_indices = np.arange(len(variant_indices))
                violations = Violations.from_mask(
                    is_violated[variant_indices, column], case_indices, event_indices, is_pending
                )
            if scope := rules.scopes.get(rule_index):
                violations = violations[log_index.attributes.evaluate_scope(scope)[violations.case_indices]]
            yield rule_index, violations


def iter_violation_rows(
    rule_name: str,
    violations: Violations,
    log_index: LogIndex,
    finished: bool = False,
    extra_columns: Mapping[str, Sequence[Any]] | None = None,
) -> Iterator[dict[str, Any]]:
    """Format the violations of one rule as report rows.

    Args:
        rule_name: The value of the `rule` column.
        violations: The rule's violations.
        log_index: The indexed log.
        finished: Whether all cases are complete. Every violation is then permanent, and a target that never occurred
            has no lateness.
        extra_columns: Further columns by name, with a value for each case.

    Yields:
        One dictionary per violation, keyed by column name, with the permanent violations first.
    """
    log = log_index.log
    violations = violations[np.argsort(~(violations.is_permanent | finished), kind="stable")]
    has_no_deadline = np.isin(violations.deadlines, (NO_TIME, NEVER))
    deadlines = np.where(has_no_deadline, NO_TIME, log_index.to_utc(violations.deadlines, violations.case_indices))
    lateness = np.where(violations.is_pending & finished, 0, violations.lateness)
    event_offsets = log_index.utc_offset_minutes
    due_offsets = select_utc_offsets(
        log, deadlines, event_offsets[log_index.last_timed_events[violations.case_indices]]
    )

    def format_time(time: int, utc_offset: int) -> str | None:
        return None if time == NO_TIME else format_iso_time(time, utc_offset)

    columns = (
        violations.case_indices,
        violations.event_indices,
        violations.is_permanent,
        deadlines,
        lateness,
        due_offsets,
    )
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for case_index, event_index, is_permanent, deadline, late_microseconds, due_offset in rows:
        event_number = None
        activity = None
        event_time = None
        if event_index != NO_EVENT:
            index_in_case = event_index - int(log.case_offsets[case_index])
            event_number = index_in_case + 1
            activity = log.traces[case_index][index_in_case]
            if log.times is not None:
                event_time = format_time(log.times[event_index], event_offsets[event_index])
        values = (
            log.case_ids[case_index],
            rule_name,
            "lost" if is_permanent or finished else "open",
            event_number,
            activity,
            event_time,
            format_time(deadline, due_offset),
            late_microseconds / SECOND or None,
        )
        extra_values = {name: column[case_index] for name, column in (extra_columns or {}).items()}
        yield dict(zip(VIOLATION_COLUMNS, values, strict=True)) | extra_values
