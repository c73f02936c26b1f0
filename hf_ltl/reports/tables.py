"""The worklist as tables, for a CSV file and a workbook."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hf_ltl.reports.cases import HIGH_RISK, NO_RISK, NOT_LOST, OVERDUE, RuleStatus
from hf_ltl.reports.extra_columns import CellValue
from hf_ltl.reports.formatting import (
    RISK_FACTOR_CAVEAT,
    WHAT_IF_CAVEAT,
    format_alternatives,
    format_risk_factors,
    format_what_if_outcome,
)
from hf_ltl.reports.worklist_data import WorklistData
from hf_ltl.reports.xlsx import DECIMAL_FORMAT, PERCENT_FORMAT, Column, build_workbook
from hf_ltl.writing import format_csv

# Above this many (case, rule) pairs, the Rules sheet keeps only those that are lost, due or at risk. Otherwise
# hundreds of rules would exceed Excel's row limit.
_MAX_UNFILTERED_PAIRS = 100_000
_EMPTY_RULE_STATUS = RuleStatus("", "")
# Each header, with its index among the low, median and high quantiles.
_COMPLETION_TIME_HEADERS = {"Expected finish": 1, "Early finish (10%)": 0, "Late finish (90%)": 2}
_REMAINING_TIME_HEADERS = {"Days left": 1, "At least (10%)": 0, "At most (90%)": 2}


def render_csv(worklist: WorklistData) -> bytes:
    """Return the rows of `build_csv_rows` as a file."""
    return format_csv(build_csv_rows(worklist))


def build_csv_rows(worklist: WorklistData) -> Iterator[tuple[CellValue, ...]]:
    """Return the rows of the Worklist sheet, header first, with the cutoff time and any what-if outcomes."""
    columns = _build_case_columns(worklist)
    columns.append(Column("As of", [worklist.time_formatter.to_local(worklist.as_of)] * len(worklist.cases)))
    outcomes_by_case = [case.what_if_outcomes for case in worklist.cases]
    if any(outcomes_by_case):
        is_date_only = worklist.time_formatter.is_date_only
        texts = [
            "; ".join(format_what_if_outcome(*outcome, is_date_only) for outcome in outcomes)
            for outcomes in outcomes_by_case
        ]
        columns.append(Column(f"What if ({WHAT_IF_CAVEAT})", texts))
    cells_by_column = [(column.header, *column.values) for column in columns]
    return zip(*cells_by_column, strict=True)


def render_workbook(worklist: WorklistData) -> bytes:
    """Return an .xlsx file with the sheets Worklist and Summary, and the others where they have content."""
    sheets = {"Worklist": _build_case_columns(worklist)}
    if worklist.rules:
        sheets["Rules"] = _build_rule_columns(worklist)
    if any(case.what_if_outcomes for case in worklist.cases):
        sheets["What if"] = _build_what_if_columns(worklist)
    if worklist.workload:
        sheets["Workload"] = _build_workload_columns(worklist.workload, worklist.horizon)
    if worklist.factor_ranking:
        sheets["Risk factors"] = _build_factor_columns(worklist.factor_ranking)
    sheets["Summary"] = _build_summary_columns(worklist)
    return build_workbook(sheets)


def _build_case_columns(worklist: WorklistData) -> list[Column]:
    cases = worklist.cases
    has_times = worklist.log.times is not None
    columns = [Column("Status", [case.status for case in cases], highlight_prefixes=(OVERDUE, "Stalled"))]
    if worklist.has_changes:
        columns.append(Column("Change", [case.change for case in cases], highlight_prefixes=("Newly lost", "Risk up")))
    if worklist.rules:
        columns += _build_risk_columns(worklist)
    columns.append(Column("Last activity", [case.last_activity for case in cases]))
    if has_times:
        columns.append(Column("Last seen", [case.last_observation_time for case in cases]))
    if worklist.as_of:
        columns.append(_build_days_column("Days silent", [case.time_since_last_event for case in cases]))
    columns.append(_build_probability_column("Chance still running", [case.running_probability for case in cases]))
    columns.append(Column("Likely next step", [case.next_activity for case in cases]))
    if has_times:
        for header, quantile_index in _COMPLETION_TIME_HEADERS.items():
            times = [case.completion_times[quantile_index] if case.completion_times else None for case in cases]
            columns.append(Column(header, times))
    suffix_header = "Way to end well" if worklist.rules else "Expected steps"
    columns.append(Column(suffix_header, [case.suffix_text for case in cases]))
    columns.append(Column("Warnings", ["; ".join(case.prediction["warnings"]) for case in cases]))
    return _insert_case_columns(worklist, range(len(cases)), columns)


def _build_risk_columns(worklist: WorklistData) -> list[Column]:
    cases = worklist.cases
    has_times = worklist.log.times is not None
    columns = []
    if worklist.horizon_risk_title:
        columns.append(_build_probability_column(worklist.horizon_risk_title, [case.horizon_risk for case in cases]))
    columns.append(_build_probability_column("Overall risk", [case.overall_risk for case in cases]))
    if worklist.has_changes:
        previous_risks = [case.prediction["previous_overall_risk"] for case in cases]
        columns.append(_build_probability_column("Previous overall risk", previous_risks))
    obligations_by_case = [case.obligations for case in cases]
    columns.append(Column("Owed", list(map(_join_owed_activities, obligations_by_case))))
    if has_times:
        columns.append(Column("Owed by", [statuses[0].due if statuses else None for statuses in obligations_by_case]))
    top_statuses = [case.highest_risk_rule or _EMPTY_RULE_STATUS for case in cases]
    columns.append(Column("Rule most at risk", [status.rule for status in top_statuses]))
    columns.append(_build_probability_column("Chance of breaking it", [status.risk for status in top_statuses]))
    if has_times:
        overdue_by_case = [case.overdue_rules for case in cases]
        columns.append(Column("Due", [status.due for status in top_statuses]))
        columns.append(Column("Overdue", [_join_rule_names(statuses) for statuses in overdue_by_case]))
        columns.append(Column("Overdue since", [statuses[0].due if statuses else None for statuses in overdue_by_case]))
    columns.append(Column("Rules already lost", [_join_rule_names(case.lost_rules) for case in cases]))
    if any("risk_factors" in case.prediction for case in cases):
        texts = [format_risk_factors(case.risk_factors, worklist.time_formatter.is_date_only) for case in cases]
        columns.append(Column(f"Why ({RISK_FACTOR_CAVEAT})", texts))
    return columns


def _build_rule_columns(worklist: WorklistData) -> list[Column]:
    case_ranks = []
    statuses = []
    for case_rank, status in _iter_case_rule_pairs(worklist):
        case_ranks.append(case_rank)
        statuses.append(status)
    columns = [
        Column("Rule", [status.rule for status in statuses]),
        Column("State", [status.label for status in statuses], highlight_prefixes=(OVERDUE, HIGH_RISK)),
        _build_probability_column("Chance of breaking it", [status.risk for status in statuses]),
        Column("Owed", [format_alternatives(status.owed_activities) for status in statuses]),
    ]
    if worklist.log.times is not None:
        columns.append(Column("Due", [status.due for status in statuses]))
    if worklist.rule_texts:
        columns.append(Column("Rule text", [worklist.rule_texts.get(status.rule) for status in statuses]))
    return _insert_case_columns(worklist, case_ranks, columns)


def _iter_case_rule_pairs(worklist: WorklistData) -> Iterator[tuple[int, RuleStatus]]:
    """Yield an index into `worklist.cases` and a rule's status, for each row of the Rules sheet."""
    includes_all_pairs = len(worklist.cases) * len(worklist.rules) <= _MAX_UNFILTERED_PAIRS
    for case_rank, case in enumerate(worklist.cases):
        for status in case.rule_statuses:
            yield case_rank, status
        if not includes_all_pairs:
            continue
        listed_rules = {status.rule for status in case.rule_statuses}
        risks = case.prediction["risk"]
        for rule in worklist.rules:
            if rule in listed_rules:
                continue
            if risks is None or risks.get(rule, 0) is None:
                yield case_rank, RuleStatus(rule, NOT_LOST)
            else:
                yield case_rank, RuleStatus(rule, NO_RISK, 0)


def _build_what_if_columns(worklist: WorklistData) -> list[Column]:
    rows = [(rank, *outcome) for rank, case in enumerate(worklist.cases) for outcome in case.what_if_outcomes]
    case_ranks, activities, probabilities, risks, remaining_seconds, risk_ranks = zip(*rows, strict=True)
    columns = [
        Column(f"If this happened now ({WHAT_IF_CAVEAT})", activities),
        _build_probability_column("Likelihood", probabilities),
    ]
    if worklist.rules:
        columns.append(_build_probability_column("Overall risk", risks))
        columns.append(Column("Rank by risk", risk_ranks))
    if any(remaining_seconds):
        for header, quantile_index in _REMAINING_TIME_HEADERS.items():
            durations = [quantiles[quantile_index] if quantiles else None for quantiles in remaining_seconds]
            columns.append(_build_days_column(header, durations))
    return _insert_case_columns(worklist, case_ranks, columns)


def _build_workload_columns(workload: Mapping[str, Any], horizon: object) -> list[Column]:
    rows = [
        ("Completions", None, workload["completions"]),
        *(("Violations", rule, entry) for rule, entry in workload["violations"].items()),
        *(("Events", activity, entry) for activity, entry in workload["activities"].items()),
    ]
    kinds, names, entries = zip(*rows, strict=True)
    return [
        Column(f"Within {horizon}", kinds),
        Column("Rule or activity", names),
        Column("Expected", [entry["expected"] for entry in entries], DECIMAL_FORMAT),
        Column("At least (10%)", [entry["low"] for entry in entries]),
        Column("At most (90%)", [entry["high"] for entry in entries]),
    ]


def _build_factor_columns(ranking: Sequence[Mapping[str, Any]]) -> list[Column]:
    return [
        Column(f"Factor ({RISK_FACTOR_CAVEAT})", [entry["name"] for entry in ranking]),
        _build_probability_column("Mean effect on the risk", [entry["mean_effect"] for entry in ranking]),
        Column("Cases", [entry["cases"] for entry in ranking]),
    ]


def _build_summary_columns(worklist: WorklistData) -> list[Column]:
    values: dict[str, CellValue] = {}
    if worklist.as_of:
        values["As of"] = worklist.time_formatter.to_local(worklist.as_of)
    for name, count in worklist.counts.items():
        values[name.replace("_", " ").capitalize()] = count
    return [Column(header, [value]) for header, value in values.items()]


def _insert_case_columns(worklist: WorklistData, case_ranks: Sequence[int], columns: list[Column]) -> list[Column]:
    """Prepend the case id and the extra columns. `case_ranks` holds each row's index into `worklist.cases`."""
    cases = [worklist.cases[rank] for rank in case_ranks]
    reserved_headers = {"Case", "As of", *(column.header for column in columns)}
    extra_columns = [
        Column(f"{name} (log)" if name in reserved_headers else name, [values[case.index] for case in cases])
        for name, values in worklist.extra_columns.items()
    ]
    return [Column("Case", [case.id for case in cases]), *extra_columns, *columns]


def _join_rule_names(statuses: Sequence[RuleStatus]) -> str:
    return "; ".join(status.rule for status in statuses)


def _join_owed_activities(statuses: Sequence[RuleStatus]) -> str:
    return "; ".join(dict.fromkeys(format_alternatives(status.owed_activities) for status in statuses))


def _build_probability_column(header: str, probabilities: Sequence[float | None]) -> Column:
    return Column(header, [None if value is None else round(value, 4) for value in probabilities], PERCENT_FORMAT)


def _build_days_column(header: str, durations: Sequence[float | None]) -> Column:
    """Convert `durations` from seconds to days. None and 0 are unchanged."""
    days = [round(seconds / 86_400, 3) if seconds else seconds for seconds in durations]
    return Column(header, days, DECIMAL_FORMAT)
