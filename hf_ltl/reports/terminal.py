"""The worklist for a terminal: one table row per case, each followed by indented detail lines."""

from collections.abc import Iterator

from hf_ltl.columns import COLUMN_SEPARATOR, ELLIPSIS, align_cells, measure_width, truncate_text
from hf_ltl.reports.cases import LOST, MIN_AT_RISK, Case, RuleStatus
from hf_ltl.reports.extra_columns import CellValue
from hf_ltl.reports.formatting import (
    RISK_FACTOR_CAVEAT,
    STALLED_CAVEAT,
    WHAT_IF_CAVEAT,
    format_alternatives,
    format_percent,
    format_risk_factors,
    format_short_duration,
    format_time,
    format_what_if_outcome,
)
from hf_ltl.reports.worklist_data import WorklistData
from hf_ltl.writing import escape_unprintable

_MIN_FLEXIBLE_WIDTH = 8
_MAX_OBLIGATION_LINES = 3


def render_lines(worklist: WorklistData, width: int, limit: int | None) -> Iterator[str]:
    """Yield a table of the first `limit` cases that is at most `width` terminal columns wide, and its footer."""
    cases = worklist.cases[:limit]
    if cases:
        header, *rows = _render_table(worklist, cases, width)
        yield header
        for row, case in zip(rows, cases, strict=True):
            yield row
            for label, text in _iter_details(worklist, case):
                yield truncate_text(f"    {label + ':':<10}{escape_unprintable(text)}", width)
    omitted_count = len(worklist.cases) - len(cases)
    if omitted_count:
        yield f"... and {omitted_count:,} more, which --output writes."
    if any(case.what_if_outcomes for case in cases):
        yield f'"What if" is {WHAT_IF_CAVEAT}.'
    if any(case.is_stalled for case in cases):
        yield f"For a stalled case, {STALLED_CAVEAT}."
    if any(case.risk_factors for case in cases):
        yield f'"Why" gives {RISK_FACTOR_CAVEAT}.'


def _render_table(worklist: WorklistData, cases: list[Case], width: int) -> Iterator[str]:
    """Yield the header and one row per case, without the columns that are empty."""
    columns = []
    for cells in zip(*(_format_cells(worklist, case) for case in cases), strict=True):
        headers, texts = zip(*cells, strict=True)
        if any(texts):
            columns.append(list(map(escape_unprintable, (headers[0], *texts))))
    flexible_headers = {"Last activity", "Likely next", *map(escape_unprintable, worklist.extra_columns)}
    column_widths = _fit_column_widths(columns, width, flexible_headers)
    for row in zip(*columns, strict=True):
        yield truncate_text(align_cells(map(truncate_text, row, column_widths, strict=True), column_widths), width)


def _format_cells(worklist: WorklistData, case: Case) -> list[tuple[str, str]]:
    """Return the header and the text of each of the case's cells."""
    is_date_only = worklist.time_formatter.is_date_only
    remaining_time = ""
    if case.remaining_seconds and case.remaining_seconds[2]:
        low, median, high = (format_short_duration(seconds, is_date_only) for seconds in case.remaining_seconds)
        remaining_time = f"{median} ({low}-{high})"
    return [
        ("Case", case.id),
        *((name, _format_value(values[case.index])) for name, values in worklist.extra_columns.items()),
        ("Status", case.status),
        ("Change", case.change or ""),
        (worklist.horizon_risk_title or "", _format_risk(case.horizon_risk) if worklist.horizon_risk_title else ""),
        ("Overall risk", _format_risk(case.overall_risk) if worklist.rules else ""),
        ("Last activity", case.last_activity or ""),
        (
            "Silent",
            ""
            if case.time_since_last_event is None
            else format_short_duration(case.time_since_last_event, is_date_only),
        ),
        ("Likely next", case.next_activity or ""),
        ("Ends in", remaining_time),
    ]


def _iter_details(worklist: WorklistData, case: Case) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each detail line. Numbers precede rule names, so that truncation keeps them."""
    obligations = [status for status in case.obligations if not status.is_lost][:_MAX_OBLIGATION_LINES]
    for status in obligations:
        yield "owed", _format_rule_status(status)
    top_status = case.highest_risk_rule
    if top_status and top_status not in obligations and (top_status.due or (top_status.risk or 0) >= MIN_AT_RISK):
        yield "at risk" if (top_status.risk or 0) >= MIN_AT_RISK else "open", _format_rule_status(top_status)
    for status in case.overdue_rules:
        yield "overdue", _format_rule_status(status)
    lost_rules = [status.rule for status in case.rule_statuses if status.state == LOST]
    if lost_rules:
        yield "lost", "; ".join(lost_rules)
    if case.risk_factors:
        yield "why", format_risk_factors(case.risk_factors, worklist.time_formatter.is_date_only)
    if case.has_ending:
        yield "end well" if worklist.rules else "expected", case.suffix_text
    for outcome in case.what_if_outcomes:
        displayed_outcome = outcome if worklist.rules else outcome._replace(overall_risk=None)
        yield "what if", format_what_if_outcome(*displayed_outcome, worklist.time_formatter.is_date_only)
    for warning in case.prediction["warnings"]:
        yield "warning", warning


def _format_rule_status(status: RuleStatus) -> str:
    deadline = "paused" if status.is_paused else ""
    if status.due:
        deadline = f"{'since' if status.is_lost else 'due'} {format_time(status.due)}"
    risk = "" if status.is_lost or status.risk is None else f"{format_percent(status.risk)} risk"
    return ", ".join(filter(None, [format_alternatives(status.owed_activities), deadline, risk, status.rule]))


def _format_risk(risk: float | None) -> str:
    return "" if risk is None else format_percent(risk)


def _format_value(value: CellValue) -> str:
    if value is None:
        return ""
    if isinstance(value, str | int | float):
        return str(value)
    return format_time(value)


def _fit_column_widths(columns: list[list[str]], max_width: int, flexible_headers: set[str]) -> list[int]:
    """Shrink the flexible columns first, because a truncated number or id is unusable, and then the widest column."""
    widths = [min(max(map(measure_width, column)), max_width) for column in columns]
    separator_width = len(COLUMN_SEPARATOR) * (len(widths) - 1)
    while sum(widths) + separator_width > max_width and max(widths) > len(ELLIPSIS):
        flexible_indices = [
            index
            for index, column in enumerate(columns)
            if column[0] in flexible_headers and widths[index] > _MIN_FLEXIBLE_WIDTH
        ]
        widest_index = max(flexible_indices or range(len(widths)), key=widths.__getitem__)
        widths[widest_index] -= 1
    return widths
