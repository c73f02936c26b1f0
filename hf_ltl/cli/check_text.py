"""Text output of `check`. Each string is one line."""

from collections.abc import Iterator
from datetime import timedelta
from math import ceil
from typing import Any

from hf_ltl.cli.formatting import format_all_rules, format_count, format_percent, format_proportion, format_table

type Result = dict[str, Any]
type Lines = Iterator[str]

_MAX_LISTED_GROUPS = 10  # for each rule


def format_check(result: Result, flags: Result) -> Lines:
    yield ", ".join(format_count(result[name], name) for name in ("cases", "events", "activities", "variants"))
    if "rules" not in result:
        return
    rules = sorted(result["rules"], key=lambda rule: -rule["broken"])
    header = ["Applies to", "Satisfied", "Lost", "Open", "Not applicable", "Rule", "First lost or open in"]
    yield ""
    yield from format_table(header, list(map(_build_rule_row, rules)))
    if "by" in result:
        yield from _format_groups(result["by"], rules)
    if violations := result["first_offences"]:
        header = ["Case", "Rule", "Status", "Event", "Time", "Due", "Late by"]
        extra_names = list(violations[0])[list(violations[0]).index("late_seconds") + 1 :]
        yield ""
        yield from format_table([*header, *extra_names], [_build_violation_row(row, extra_names) for row in violations])
    violation_count = sum(rule["broken"] for rule in rules)
    if "output" in flags:
        yield ""
        yield f"Wrote {format_count(violation_count, 'violations')} to {flags['output']}"
    elif violation_count > len(violations):
        yield f"and {violation_count - len(violations):,} more. --output FILE lists them all."
    yield ""
    for name, suggestions in result["nearest_names"].items():
        yield f"The log has no activity {name!r}; the nearest are {suggestions}."
    compliant_proportion = format_proportion(result["compliant_cases"], result["judged_cases"])
    yield f"{compliant_proportion} cases satisfy {format_all_rules(len(rules))}."
    if len(rules) == 1 and rules[0]["not_applicable"] and rules[0]["activated"]:
        satisfied_proportion = format_proportion(rules[0]["activated"] - rules[0]["broken"], rules[0]["activated"])
        yield f"Of those that it applies to, {satisfied_proportion} do."
    if result["as_of"]:
        yield f"Judged as of {result['as_of']}."
    if untimed_count := result["cases_missing_times"]:
        yield f"A missing time is not held against a rule. That concerns {format_count(untimed_count, 'cases')}."
    if unjudged_count := result["cases"] - result["judged_cases"]:
        yield f"Not judged, as they have no completed event: {format_count(unjudged_count, 'cases')}."
    yield from result["hints"]
    if result["conflict"] is None:
        yield "The search for a contradiction among the rules ran out of its budget."
    elif result["conflict"]:
        yield "No trace can satisfy these rules together:"
        yield from (f"  {rule}" for rule in result["conflict"])


def _build_rule_row(rule: Result) -> list[str]:
    satisfied = format_percent(rule["satisfaction_rate"])
    counts = (f"{rule[name]:,}" for name in ("lost", "open", "not_applicable"))
    return [f"{rule['activated']:,}", satisfied, *counts, rule["name"], _format_example(rule)]


def _format_example(rule: Result) -> str:
    example = rule["example"]
    if not example:
        return ""
    location = "at its end" if example["event"] is None else f"at event {example['event'] + 1} ({example['activity']})"
    return f"case {example['case_id']}, {location}"


def _build_violation_row(violation: Result, extra_names: list[str]) -> list[str]:
    event = "" if violation["event"] is None else f"{violation['event']} ({violation['activity']})"
    times = [(violation[key] or "")[:19].replace("T", " ") for key in ("time", "due")]
    lateness = str(timedelta(seconds=ceil(violation["late_seconds"]))) if violation["late_seconds"] else ""
    extra_values = ("" if violation[name] is None else str(violation[name]) for name in extra_names)
    return [violation["case_id"], violation["rule"], violation["status"], event, *times, lateness, *extra_values]


def _format_groups(column: str, rules: list[Result]) -> Lines:
    for rule in rules:
        if not rule["broken"]:
            continue
        rows = [
            [
                "(none)" if group["value"] is None else str(group["value"]),
                *(f"{group[name]:,}" for name in ("applicable", "lost", "open")),
                format_percent(group["violation_rate"]),
                " to ".join(map(format_percent, group["interval"])),
            ]
            for group in rule["groups"][:_MAX_LISTED_GROUPS]
        ]
        yield ""
        yield f"{rule['name']}, by {column}:"
        yield from format_table([column, "Applies to", "Lost", "Open", "Lost or open", "95% interval"], rows)
        if unlisted_count := len(rule["groups"]) - len(rows):
            yield f"and {unlisted_count:,} more. --json lists them all."
