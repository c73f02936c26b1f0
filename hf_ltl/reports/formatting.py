"""Human-readable formatting of activities, probabilities, durations and times."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

STALLED_CAVEAT = "the risks assume that nobody resumes it, and the next step and the finish that somebody does"
WHAT_IF_CAVEAT = "how similar cases went, and no proof of cause"
RISK_FACTOR_CAVEAT = "associations, and not causes"

_MAX_NAMED_ACTIVITIES = 3


def format_activity(activity: str | None) -> str:
    """Return the activity's name, or the label for the end of the case if `activity` is None."""
    return "(ends here)" if activity is None else activity


def format_alternatives(activities: Sequence[str]) -> str:
    """Join the first few of `activities` with "or"."""
    text = " or ".join(activities[:_MAX_NAMED_ACTIVITIES])
    omitted_count = len(activities) - _MAX_NAMED_ACTIVITIES
    return f"{text} or {omitted_count:,} more" if omitted_count > 0 else text


def format_horizon(seconds: int) -> str:
    """Return the duration in the largest unit that divides it."""
    units = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
    return next(f"{seconds // size:,} {unit}" for unit, size in units.items() if seconds % size == 0)


def format_expected_count(entry: Mapping[str, float]) -> str:
    """Return an entry of the workload as its expected count and its interval."""
    return f"{entry['expected']:,.{int(entry['expected'] < 10)}f} ({entry['low']:,} to {entry['high']:,})"


def format_factor_value(factor: Mapping[str, Any], is_date_only: bool) -> str:
    """Return the `value` of a risk factor with its unit."""
    value = factor["value"]
    if factor["kind"] == "waiting time":
        return format_short_duration(value, is_date_only)
    if unit := {"history": "event", "queue": "case"}.get(factor["kind"]):
        return f"{value:,} {unit}{'' if value == 1 else 's'}"
    if isinstance(value, float):
        return f"{value:.15g}"
    return "missing" if value is None else str(value)


def format_risk_factors(factors: Sequence[Mapping[str, Any]], is_date_only: bool) -> str:
    """Return the risk factors as one line, with each effect in percentage points."""
    return "; ".join(
        f"{factor['name']} {format_factor_value(factor, is_date_only)} ({100 * factor['effect']:+.0f} points)"
        for factor in factors
    )


def format_percent(probability: float) -> str:
    """Return a whole percentage, which is 0% or 100% only for exactly 0 or 1."""
    if 0 < probability < 0.01:
        return "<1%"
    if 0.99 < probability < 1:
        return ">99%"
    return f"{probability:.0%}"


def format_short_duration(seconds: float, is_date_only: bool = False) -> str:
    """Return a whole number of days, hours or minutes. For a date-only log, the unit is always days."""
    if is_date_only or seconds >= 48 * 3600:
        return f"{seconds / 86_400:,.0f} d"
    if seconds >= 120 * 60:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 60:.0f} min"


def format_time(local_time: date) -> str:
    """Return a date, or a datetime to the minute, in ISO 8601 with a space as the separator."""
    return local_time.isoformat(" ", "minutes") if isinstance(local_time, datetime) else local_time.isoformat()


def format_what_if_outcome(
    activity: str,
    probability: float,
    risk: float | None,
    remaining_seconds: list[float],
    rank: int | None,
    is_date_only: bool,
) -> str:
    """Return the fields of a `WhatIfOutcome` as one line."""
    details = []
    if risk is not None:
        details.append(f"{format_percent(risk)} risk" + (f" (rank {rank})" if rank else ""))
    if remaining_seconds:
        _, median, _ = remaining_seconds
        details.append(f"{format_short_duration(median, is_date_only)} left")
    text = f"{activity} ({format_percent(probability)} likely)"
    return f"{text}: {', '.join(details)}" if details else text
