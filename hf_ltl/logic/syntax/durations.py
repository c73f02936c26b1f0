"""Parsing and formatting of durations and time windows."""

import re
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logs.calendars import WEEKDAYS, Calendar
from hf_ltl.logs.local_time import DAY, SECOND

MICROSECONDS_PER_UNIT = {"s": SECOND, "m": 60 * SECOND, "h": 3_600 * SECOND, "d": DAY, "w": 7 * DAY}
MAX_DAYS = 365_000
MAX_CALENDAR_YEARS = 100
"""The limit on a window in open hours, business days or months."""

_NUMBER_PATTERN = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_UNIT_PATTERN = r"(?:m|(?i:s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?))(?![^\W\d])"
_QUANTITY_PATTERN = re.compile(rf"\s*+({_NUMBER_PATTERN})\s*+({_UNIT_PATTERN})")
_DATE_COUNT_PATTERN = re.compile(r"\s*+([0-9]{1,20})\s*+(?i:(bd)|mo|months?)\b")
_BOUND_PATTERN = rf"(?:\s*+{_NUMBER_PATTERN}\s*+{_UNIT_PATTERN}){{1,5}}|{_DATE_COUNT_PATTERN.pattern}"
_WINDOW_PATTERN = re.compile(
    rf"(?:(?:(?P<lower>{_BOUND_PATTERN})|(?P<number>\s*+{_NUMBER_PATTERN}))\s*+\.\.)?(?P<upper>{_BOUND_PATTERN})?\s*+"
)
_HINTS_BY_PATTERN = {  # templates for `re.Match.expand`
    r"(?i:(\d+)\s*+(?:business|work(?:ing)?|week)[\s-]*+days?)": r"Write \1bd for business days",
    r"(?i:(\d+)\s*+(?:(?:business|work(?:ing)?|office|open)[\s-]*+hours?|bh))": (
        r"Write \1h on NAME, with a line such as `calendar NAME: Mon-Fri 09:00-17:00`"
    ),
    r"(\d+)\s*+M\b": r"Write \1m for minutes, or \1mo for months",
    r"\d\s*+(?i:y)": "A year is 12mo",
    r"\d\s*+(?i:bd|mo)": "bd and mo take a whole number, and no other unit in the same bound",
}


class Unit(StrEnum):
    """What a bound counts."""

    MICROSECONDS = "us"
    BUSINESS_DAYS = "bd"
    MONTHS = "mo"


@dataclass(frozen=True)
class Pause:
    """The clause `paused by X until Y`. Without `resume_activities`, any event that is not in X resumes the clock."""

    activities: tuple[str, ...]
    resume_activities: tuple[str, ...] = ()


@dataclass(frozen=True)
class TimeWindow:
    """A closed interval of times after an event. Each bound gives a due time.

    Args:
        lower: The minimum, in `lower_unit`.
        upper: The maximum, in `upper_unit`, or None for no maximum.
        lower_unit: What `lower` counts.
        upper_unit: What `upper` counts.
        calendar: The `on` clause.
        pause: The `paused by` clause.
        due_attribute: For `by`, the activation's attribute that replaces `upper`. Both bounds are then 0.

    Raises:
        RuleError: If `lower` exceeds `upper`, or a unit does not go with a clause.
        LimitError: If a bound exceeds `MAX_DAYS` or `MAX_CALENDAR_YEARS`.
    """

    lower: int
    upper: int | None
    lower_unit: Unit = Unit.MICROSECONDS
    upper_unit: Unit = Unit.MICROSECONDS
    calendar: Calendar | None = None
    pause: Pause | None = None
    due_attribute: str | None = None

    def __post_init__(self) -> None:
        for count, unit in self.bounds:
            self._check_bound(count, unit)
        if self.upper is not None and self.lower:
            lower, upper = (self._estimate_duration(*bound) for bound in self.bounds)
            if lower > upper:
                raise RuleError(f"the window {self} ends before it starts")

    @property
    def bounds(self) -> list[tuple[int, Unit]]:
        """The count and the unit of the lower bound, and of the upper bound if there is one."""
        return [(self.lower, self.lower_unit), *([] if self.upper is None else [(self.upper, self.upper_unit)])]

    @property
    def is_plain(self) -> bool:
        """Whether each bound is a constant elapsed time."""
        has_clause = self.calendar or self.pause or self.due_attribute
        return not has_clause and self.lower_unit is self.upper_unit is Unit.MICROSECONDS

    @property
    def needs_log_zone(self) -> bool:
        """Whether a due time is computed in the log's local time."""
        if self.calendar:
            return self.calendar.zone_name is None
        return any(unit is not Unit.MICROSECONDS for _, unit in self.bounds)

    def __str__(self) -> str:
        lower, *upper = (self._format_bound(*bound) for bound in self.bounds)
        return f"{lower}..{''.join(upper)}" if self.lower or not upper else upper[0]

    def _format_bound(self, count: int, unit: Unit) -> str:
        if unit is not Unit.MICROSECONDS:
            return f"{count}{unit}"
        symbol = find_largest_unit(count, units="hms" if self.calendar else "dhms")
        return f"{count // MICROSECONDS_PER_UNIT[symbol]}{symbol}"

    def _check_bound(self, count: int, unit: Unit) -> None:
        if unit is Unit.MICROSECONDS and not self.calendar:
            if count > MAX_DAYS * DAY:
                raise LimitError(f"the window is longer than {MAX_DAYS:,} days, which is the limit")
        elif self._estimate_duration(count, unit) > MAX_CALENDAR_YEARS * 366 * DAY:
            raise LimitError(
                f"the window {self} is longer than {MAX_CALENDAR_YEARS} years, "
                "which is the limit for open hours, business days and months"
            )
        if unit is not Unit.MICROSECONDS and not count:
            raise RuleError(f"a bound in {unit} must be at least 1{unit}")
        if unit is not Unit.MICROSECONDS and self.pause:
            raise RuleError(f"{count}{unit} takes no pause. Count hours instead, as in 40h on NAME paused by Wait")
        if unit is Unit.MONTHS and self.calendar:
            raise RuleError(f"{count}mo takes no calendar. Remove `on {self.calendar.name}`, or count h or bd")

    def _estimate_duration(self, count: int, unit: Unit) -> float:
        """Return the mean elapsed microseconds of a bound, without holidays and pauses."""
        if unit is Unit.MONTHS:
            return count * 30.44 * DAY
        if unit is Unit.BUSINESS_DAYS:
            return count * 7 * DAY / sum(map(bool, (self.calendar or WEEKDAYS).weekly_hours))
        return count * 7 * DAY / self.calendar.open_time_per_week if self.calendar else count


def parse_window(text: str, calendar: Calendar | None = None, pause: Pause | None = None) -> TimeWindow:
    """Parse a window such as `1h`, `1 hour`, `1h 30m`, `5bd`, `1mo`, `2d..5d`, `2..5d` or `2d..`.

    Args:
        text: The bounds.
        calendar: The `on` clause.
        pause: The `paused by` clause.

    Returns:
        The window.

    Raises:
        RuleError: If `text` is no window, or a unit does not go with a clause.
    """
    match = _WINDOW_PATTERN.fullmatch(text)
    lower, number, upper = match.group("lower", "number", "upper") if match else (None, None, None)
    if number and upper:
        lower = number + re.findall(r"[a-zA-Z]+", upper)[0]
    if not (lower or upper) or (lower and not re.fullmatch(_BOUND_PATTERN, lower)):
        message = "a window is written as in `within 1h`, `within 2d..5d` or `within 2d..`, in s, m, h, d, w, bd or mo"
        for pattern, hint in _HINTS_BY_PATTERN.items():
            if hint_match := re.search(pattern, text[:200]):
                raise RuleError(f"{message}. {hint_match.expand(hint)}")
        raise RuleError(message)
    if calendar and any(unit[0] in "dDwW" for _, unit in _QUANTITY_PATTERN.findall(f"{lower or ''} {upper or ''}")):
        raise RuleError(
            f"d and w are ambiguous on a calendar. Count open hours, as in 16h on {calendar.name}, "
            f"or business days, as in 2bd on {calendar.name}"
        )
    lower_count, lower_unit = _parse_bound(lower if lower and re.search("[1-9]", lower) else "")
    upper_count, upper_unit = _parse_bound(upper or "")
    return TimeWindow(lower_count, upper_count if upper else None, lower_unit, upper_unit, calendar, pause)


def _parse_bound(text: str) -> tuple[int, Unit]:
    if match := _DATE_COUNT_PATTERN.match(text):
        return int(match[1]), Unit.BUSINESS_DAYS if match[2] else Unit.MONTHS
    return _parse_duration(text), Unit.MICROSECONDS


def _parse_duration(text: str) -> int:
    duration = sum(
        Fraction(number) * MICROSECONDS_PER_UNIT[unit[0].lower()] for number, unit in _QUANTITY_PATTERN.findall(text)
    )
    if duration % SECOND:
        raise RuleError(f"a window's bound must be a whole number of seconds, not {text.strip()!r}")
    return int(duration)


def find_largest_unit(*durations: int, units: str = "dhms") -> str:
    """Return the first of `units` that divides all `durations`, which are in microseconds."""
    return next(unit for unit in units if not any(duration % MICROSECONDS_PER_UNIT[unit] for duration in durations))
