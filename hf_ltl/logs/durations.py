"""Human-readable formatting of durations."""

_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60}


def format_duration(seconds: float, reference_seconds: float | None = None) -> str:
    """Format a duration in the largest unit of which it has at least two.

    Args:
        seconds: The duration.
        reference_seconds: Another duration that selects the unit instead, so that the two can be compared.

    Returns:
        Text such as `"2.50 days"`.
    """
    magnitude = reference_seconds or seconds
    unit = next((name for name, unit_seconds in _SECONDS_PER_UNIT.items() if magnitude >= 2 * unit_seconds), "seconds")
    amount = seconds / _SECONDS_PER_UNIT.get(unit, 1)
    decimal_count = 1 if amount >= 10 else 2
    return f"{amount:,.{decimal_count}f} {unit}"
