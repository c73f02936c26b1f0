"""The data that every worklist format renders: the cases, sorted by urgency, and their counts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hf_ltl.errors import InputError
from hf_ltl.logs.event_log import EventLog
from hf_ltl.reports.cases import Prediction, iter_cases
from hf_ltl.reports.extra_columns import get_extra_columns
from hf_ltl.reports.formatting import format_expected_count, format_horizon, format_time
from hf_ltl.reports.ordering import DEFAULT_ORDER, FILTERS, check_view, sort_cases
from hf_ltl.reports.time_formatting import LocalTimeFormatter, parse_iso_time


class WorklistData:
    """The running cases of a log, the most urgent first.

    Args:
        log: The log, truncated at `as_of`.
        predictions: One prediction for each case of `log`.
        rules: The names of the rules.
        as_of: The cutoff time in ISO 8601, or None if each case is known only up to its last event.
        show: The log attributes to add as columns.
        include_ended: Whether to list the cases that have probably ended too.
        sort: The order, one of `ORDERS`.
        only: One of `FILTERS`, to list only the cases that pass it.
        rule_texts: The text of each labelled rule, by its label.
        horizon_seconds: The horizon of `horizon_risk`, or None if it equals `overall_risk`.
        workload: The prediction key of that name.
        factor_ranking: The risk factors, ranked over all cases.

    Attributes:
        cases: The listed cases.
        counts: The numbers of cases, whatever `only` is. `overdue` and `stalled` are subsets of `running`.

    Raises:
        InputError: If `predictions` and `log` differ in length, if `log` lacks a column in `show`, or if `sort` or
            `only` is unknown.
    """

    def __init__(
        self,
        log: EventLog,
        predictions: Sequence[Prediction],
        rules: Sequence[str],
        as_of: str | None,
        show: Iterable[str] = (),
        include_ended: bool = False,
        *,
        sort: str = DEFAULT_ORDER,
        only: str | None = None,
        rule_texts: Mapping[str, str] | None = None,
        horizon_seconds: int | None = None,
        workload: Mapping[str, Any] | None = None,
        factor_ranking: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        check_view(sort, only)
        if len(predictions) != len(log):
            raise InputError(f"the log has {len(log):,} cases, and there are {len(predictions):,} predictions")
        self.log = log
        self.rules = list(dict.fromkeys(rules))
        self.as_of = parse_iso_time(as_of)
        self.time_formatter = LocalTimeFormatter(log)
        self.extra_columns = get_extra_columns(log, show)
        self.sort = sort
        self.only = only
        self.rule_texts = rule_texts or {}
        self.horizon = horizon_seconds and format_horizon(horizon_seconds)
        self.workload = workload
        self.factor_ranking = factor_ranking
        self.has_changes = any("change" in prediction for prediction in predictions)
        cases = list(iter_cases(self.time_formatter, predictions, self.as_of, include_ended))
        self.cases = sort_cases(list(filter(FILTERS[only], cases)) if only else cases, sort)
        self.counts = {
            "cases": len(log),
            "running": sum(case.is_running for case in cases),
            **{name: sum(map(FILTERS[name], cases)) for name in FILTERS if name != "changed" or self.has_changes},
            "left_out": len(log) - len(cases),
        }

    @property
    def horizon_risk_title(self) -> str | None:
        """The header of the column for `horizon_risk`, or None if there is no such column."""
        return f"Risk in {self.horizon}" if self.horizon and self.rules else None

    @property
    def summary(self) -> str:
        """The `counts` as one line of command-line output."""
        counts = self.counts
        noun = "case" if counts["cases"] == 1 else "cases"
        verb = "is" if 1 in (counts["running"], counts["cases"]) else "are"
        text = f"{counts['running']:,} of {counts['cases']:,} {noun} {verb} running"
        cutoff_time = self.time_formatter.to_local(self.as_of)
        if cutoff_time:
            text += f" as of {format_time(cutoff_time)}"
        if filter_names := [name for name in FILTERS if counts.get(name)]:
            text += ": " + ", ".join(f"{counts[name]:,} {name}" for name in filter_names)
            text += "" if self.only else f" (--only {filter_names[0]} lists those)"
        if self.only:
            text += f". Only the {self.only} are listed"
        if counts["left_out"]:
            text += f". Left out as probably ended: {counts['left_out']:,} (--all adds them)"
        return f"{text}."

    @property
    def workload_summary(self) -> str | None:
        """The expected completions and the most often violated rule as one line, or None without a workload."""
        if not (self.workload and self.counts["running"]):
            return None
        text = f"Expected within {self.horizon}: {format_expected_count(self.workload['completions'])} completions"
        if violations := self.workload["violations"]:
            rule = max(violations, key=lambda name: violations[name]["expected"])
            text += f", and {format_expected_count(violations[rule])} violations of {rule}"
        return f"{text}."
