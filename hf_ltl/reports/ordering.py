"""The orders and the filters of the worklist."""

from collections.abc import Callable
from math import inf
from typing import Any

from hf_ltl.errors import InputError
from hf_ltl.options import format_option
from hf_ltl.reports.cases import Case


def _get_risk_key(case: Case) -> tuple[float, float]:
    risk = case.overall_risk
    if risk is None:
        risk = max((status.risk or 0 for status in case.rule_statuses if not status.is_lost), default=0)
    return -risk, _get_due_key(case)


def _get_due_key(case: Case) -> float:
    durations = (status.seconds_until_due for status in case.rule_statuses if not status.is_lost)
    return min((seconds for seconds in durations if seconds is not None), default=inf)


DEFAULT_ORDER = "horizon-risk"
ORDERS: dict[str, Callable[[Case], Any]] = {
    DEFAULT_ORDER: lambda case: (-(case.horizon_risk or 0), _get_risk_key(case)),
    "risk": _get_risk_key,
    "due": lambda case: (_get_due_key(case), _get_risk_key(case)),
    "overdue": lambda case: (not case.overdue_rules, not case.is_stalled, _get_risk_key(case)),
    "silence": lambda case: -(case.time_since_last_event or 0),
    "finish": lambda case: case.remaining_seconds[1] if case.remaining_seconds else inf,
}
FILTERS: dict[str, Callable[[Case], bool]] = {
    "overdue": lambda case: case.is_running and bool(case.overdue_rules),
    "stalled": lambda case: case.is_running and case.is_stalled,
    "changed": lambda case: case.change is not None,
}


def check_view(sort: str, only: str | None) -> None:
    """Raise `InputError` unless `sort` is one of `ORDERS`, and `only` is None or one of `FILTERS`."""
    for option, value, choices in (("sort", sort, ORDERS), ("only", only or "overdue", FILTERS)):
        if value not in list(choices):
            raise InputError(f"{format_option(option)} must be one of {', '.join(choices)}, not {value!r:.60}")


def sort_cases(cases: list[Case], order: str) -> list[Case]:
    """Return the running cases in one of `ORDERS`, and then the ended ones. Ties go to the longest inactive."""
    get_key = ORDERS[order]
    return sorted(cases, key=lambda case: (not case.is_running, get_key(case), -(case.time_since_last_event or 0)))
