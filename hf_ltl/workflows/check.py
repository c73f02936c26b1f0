"""`check` and `discover`: the workflows that need no model."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from hf_ltl.errors import InputError, suggest_names
from hf_ltl.logic.monitor.hints import iter_hints
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.violations import VIOLATION_COLUMNS, iter_violation_rows, iter_violations_by_rule
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.syntax.declare import COUNTING_TEMPLATES
from hf_ltl.logs import EventLog, LogOptions, read_log
from hf_ltl.logs.censoring import estimate_completion_probability, has_sufficient_follow_up
from hf_ltl.logs.snapshot import AsOf, Snapshot, create_snapshot
from hf_ltl.options import format_option
from hf_ltl.workflows.outputs import check_output_file, check_outputs
from hf_ltl.writing import expand_path, format_csv, write_bytes, write_text
lazy from hf_ltl.logic.discovery import discover_rules
lazy from hf_ltl.logic.monitor.groups import iter_group_rates
lazy from hf_ltl.reports.extra_columns import get_extra_columns

_MAX_LISTED_VIOLATIONS = 10  # in "first_offences"; the output file has all
_MAX_GROUP_RATES = 1_000_000


def check(
    source: Any,
    rules: Rules | str | os.PathLike[str] | None = None,
    log_options: LogOptions | None = None,
    as_of: AsOf = None,
    finished: bool = False,
    output: str | os.PathLike[str] | None = None,
    violations: bool = True,
    by: str | None = None,
    show: Sequence[str] = (),
) -> dict[str, Any]:
    """Count a log's cases and events, and check it against rules.

    Args:
        source: A path, a table with a row per event, or a loaded log.
        rules: The rules, or a rule file. Without them, the result has only the counts.
        log_options: How to read `source`.
        as_of: The cutoff time, "now" or "last-event". By default, the log's latest time.
        finished: Whether every case has ended, so that a temporary violation is permanent.
        output: A .csv or .json file, which gets a row per violation.
        violations: Whether the result lists the violating case ids of each rule.
        by: An attribute. Each rule gets the violation rate of each of its values, under `groups`.
        show: Attributes to add to each listed violation.

    Returns:
        What `hf-ltl check --json` prints.

    Raises:
        InputError: If the log or the rules cannot be read, or `output` cannot be written.
    """
    if output is not None:
        output = expand_path(output)
        if rules is None or output.suffix.lower() not in (".csv", ".json"):
            raise InputError(
                f"{format_option('output', str(output))} lists the violations of {format_option('rules')}, "
                "so it needs rules and must end in .csv or .json"
            )
        check_outputs({"output": [output]}, log=source, rules=rules)
        check_output_file("output", output)
    if rules is None and (by or show):
        raise InputError(
            f"{format_option('by' if by else 'show')} describes violations, so it needs {format_option('rules')}"
        )
    if isinstance(rules, str | os.PathLike):
        rules = Rules.load(expand_path(rules))
    log = read_log(source, log_options, attributes=bool(by or show or (rules and rules.attributes)))
    needs_cutoff_time = as_of is not None or (rules and rules.uses_times)
    snapshot = create_snapshot(log, as_of) if needs_cutoff_time else Snapshot(log, np.arange(len(log)))
    result: dict[str, Any] = {**snapshot.log.counts(), "columns": log.metadata.columns, "skipped": log.metadata.skipped}
    if rules is None:
        return result

    finished = finished or bool(log_options and log_options.end_activities and not snapshot.has_later_events)
    log = snapshot.log.drop_empty_cases()
    extra_columns = {
        f"{name} (log)" if name in VIOLATION_COLUMNS else name: values
        for name, values in (_read_case_columns(log, show, "show") if show else {}).items()
    }
    audit = rules.audit(log, snapshot.cutoff_time)
    events = LogIndex(log, snapshot.cutoff_time)
    activities = sorted(set().union(*log.traces))
    result = asdict(audit) | result
    for rule in result["rules"]:
        rule["lost"] = rule["broken" if finished else "lost"]
        rule["open"] = rule["broken"] - rule["lost"]
        rule["not_applicable"] = len(log) - rule["activated"]
        rule["satisfaction_rate"] = 1 - rule["broken"] / rule["activated"] if rule["activated"] else None
        if example := rule["example"]:
            example["case_id"] = log.case_ids[example.pop("row")]
    result |= {
        "judged_cases": len(log),
        "as_of": snapshot.as_of,
        "cases_missing_times": _count_cases_missing_times(rules, events),
        "nearest_names": {name: suggest_names(name, activities) for name in audit.unseen_activities},
        "hints": list(iter_hints(rules, events, audit.unseen_activities, activities)),
    }
    if by:
        _add_groups(result, rules, events, by, finished)

    def iter_rows(rule_indices: list[int]) -> Iterator[dict[str, Any]]:
        for rule_index, rule_violations in iter_violations_by_rule(rules, events, rule_indices):
            yield from iter_violation_rows(rules.names[rule_index], rule_violations, events, finished, extra_columns)

    violated_indices = [index for index, rule in enumerate(audit.rules) if rule.broken]
    violated_indices.sort(key=lambda index: (-result["rules"][index]["lost"], -audit.rules[index].broken))
    result["first_offences"] = list(
        islice(iter_rows(violated_indices[:_MAX_LISTED_VIOLATIONS]), _MAX_LISTED_VIOLATIONS)
    )
    if violations:
        case_ids = np.array(log.case_ids, object)
        case_ids_by_rule = {
            rules.names[index]: case_ids[rule_violations.case_indices].tolist()
            for index, rule_violations in iter_violations_by_rule(rules, events, violated_indices)
        }
        result["violations"] = {name: case_ids_by_rule.get(name, []) for name in rules.names}
    if output is not None:
        _write_violations(Path(output), [*VIOLATION_COLUMNS, *extra_columns], iter_rows(violated_indices))
    return result


def _write_violations(path: Path, header: list[str], rows: Iterator[dict[str, Any]]) -> None:
    if path.suffix.lower() == ".csv":
        write_bytes(path, format_csv(chain([header], map(dict.values, rows))))
    else:
        write_text(path, json.dumps({"offences": list(rows)}, ensure_ascii=False) + "\n")


def _count_cases_missing_times(rules: Rules, events: LogIndex) -> int:
    """Count the cases in which an event that a time window measures has no timestamp."""
    constraints = [rule.constraint for rule in rules.mp_declare_constraints.values() if rule.window]
    if not constraints or not events.has_missing_timestamps:
        return 0
    activities = chain.from_iterable(names for constraint in constraints for names in constraint.activity_sets)
    event_indices = events.find_events(tuple(activities))
    if any(constraint.template in COUNTING_TEMPLATES for constraint in constraints):
        event_indices = np.r_[event_indices, events.log.case_offsets[:-1]]
    return len(np.unique(events.cases[event_indices[~events.has_timestamp[event_indices]]]))


def _read_case_columns(log: EventLog, names: Sequence[str], option: str) -> dict[str, list[Any]]:
    """Return the values of `get_extra_columns`, with dates as text."""
    return {
        name: [value.isoformat() if isinstance(value, date) else value for value in values]
        for name, values in get_extra_columns(log, names, option).items()
    }


def _add_groups(result: dict[str, Any], rules: Rules, events: LogIndex, column: str, finished: bool) -> None:
    columns = _read_case_columns(events.log, [column], "by")
    if not columns:
        raise InputError(f"{format_option('by', column)} must name an attribute, not the case, activity or time")
    [(result["by"], case_values)] = columns.items()
    if (group_count := len(set(case_values))) * len(rules) > _MAX_GROUP_RATES:
        raise InputError(
            f"{format_option('by', column)} has {group_count:,} values. For all rules, that is more than the limit of "
            f"{_MAX_GROUP_RATES:,} rates"
        )
    for rule, groups in zip(result["rules"], iter_group_rates(rules, events, case_values, finished), strict=True):
        rule["groups"] = groups


def discover(
    source: Any,
    output: str | os.PathLike[str],
    log_options: LogOptions | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Discover rules that a log satisfies, and write them to a file.

    Args:
        source: A path, a table with a row per event, or a loaded log.
        output: The rule file. Its suffix selects the format.
        log_options: How to read `source`.
        overwrite: Whether to replace an existing `output`.
        **settings: Keywords of `discover_rules`.

    Returns:
        The number of `rules`, their `texts`, and their `coverage`: the fraction of cases that satisfy all.

    Raises:
        InputError: If the log cannot be read, no rule has enough support, or `output` cannot be written.
    """
    output = expand_path(output)
    check_outputs({"output": [output]}, log=source)
    check_output_file("output", output)
    if output.exists() and not overwrite:
        raise InputError(
            f"{output} exists. Choose another {format_option('output')}, or pass {format_option('overwrite', True)}"
        )
    log = read_log(source, log_options, attributes=False).drop_empty_cases()
    # Cases that start late may be right-censored.
    log = log.select(np.flatnonzero(has_sufficient_follow_up(estimate_completion_probability(log))))
    rules = discover_rules(log, **settings)
    if not len(rules):
        raise InputError(
            f"no rule has enough support in these {len(log):,} cases. Try more, or a lower {format_option('coverage')}"
        )
    rules.save(output)
    return {"rules": len(rules), "coverage": sum(rules.holds(log)) / len(log), "texts": list(rules)}
