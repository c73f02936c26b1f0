"""Business calendars: opening hours, holidays, and arithmetic in open time.

Times are in microseconds since 1970 in UTC. A date is the number of days since 1970-01-01.
"""

from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import holidays

from hf_ltl.logs.local_time import DAY, SECOND
from hf_ltl.logs.time_zones import MINUTE, TimeZone, load_time_zone

NEVER = 1 << 62
"""A time later than any event."""

MINUTES_PER_DAY = 1440

_YEAR = 365 * DAY
_MIN_TABLE_YEARS = 64
_MAX_TABLE_YEARS = 2048  # on each side of 1970. A calendar is closed beyond them.

type MinuteRange = tuple[int, int]
"""Half-open, in minutes from the midnight that starts its date. The end exceeds 1440 if it passes midnight."""


@dataclass(frozen=True)
class Calendar:
    """Opening hours in local time. Hours that pass midnight belong to the date on which they start.

    Attributes:
        name: The name by which rules refer to it.
        weekly_hours: For each weekday from Monday, its ranges in ascending order. No two overlap.
        zone_name: The IANA zone, or None for the log's.
        holiday_regions: Codes of the `holidays` library, such as `IT` or `DE-BY`.
        closed_dates: Further dates without hours.
        text: The line that defines it.
    """

    name: str
    weekly_hours: tuple[tuple[MinuteRange, ...], ...]
    zone_name: str | None = None
    holiday_regions: tuple[str, ...] = ()
    closed_dates: tuple[int, ...] = ()
    text: str = field(default="", compare=False)

    @property
    def open_time_per_week(self) -> int:
        """The microseconds of opening hours in a week without a holiday."""
        return sum(end - start for ranges in self.weekly_hours for start, end in ranges) * MINUTE

    def with_whole_days(self) -> Calendar:
        """Return the calendar for a log of dates: without a zone, and open all day on each date that has hours."""
        weekly_hours = tuple(((0, MINUTES_PER_DAY),) if ranges else () for ranges in self.weekly_hours)
        return replace(self, weekly_hours=weekly_hours, zone_name=None)

    def is_open_weekly(self, minutes_of_week: NDArray) -> NDArray[np.bool_]:
        """Return whether each local minute, counted from Monday 00:00, is open in a week without a holiday."""
        is_open = np.zeros(7 * MINUTES_PER_DAY, bool)
        for weekday, ranges in enumerate(self.weekly_hours):
            for start, end in ranges:
                is_open.put(weekday * MINUTES_PER_DAY + np.arange(start, end), True, "wrap")
        return is_open[minutes_of_week]


WEEKDAYS = Calendar("weekdays", (((0, MINUTES_PER_DAY),),) * 5 + ((),) * 2)
"""Whole days from Monday to Friday."""


class OpeningTable(NamedTuple):
    """A calendar's open intervals over a range of years. The first one is an empty sentinel.

    Attributes:
        starts: `(num_intervals,)` in ascending order.
        ends: `(num_intervals,)` exclusive.
        open_times: `(num_intervals,)` the open time from 1970 to each interval's end.
        open_dates: `(num_dates,)` the local dates that have hours.
        closing_times: `(num_dates,)` the end of each one's last range, in local time.
    """

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    open_times: NDArray[np.int64]
    open_dates: NDArray[np.int64]
    closing_times: NDArray[np.int64]


class CalendarClock:
    """A clock that runs while a calendar is open. Every method maps arrays elementwise.

    Args:
        calendar: The opening hours.
        zone: Their time zone.
    """

    def __init__(self, calendar: Calendar, zone: TimeZone) -> None:
        self.calendar = calendar
        self.zone = zone
        self._past_years = 1
        self._future_years = _MIN_TABLE_YEARS

    @classmethod
    def from_log_zone(cls, calendar: Calendar, log_zone: TimeZone) -> CalendarClock:
        """Create the clock in the calendar's own zone, or in `log_zone` if it names none."""
        return cls(calendar, load_time_zone(calendar.zone_name) if calendar.zone_name else log_zone)

    def to_open_time(self, times: NDArray) -> NDArray[np.int64]:
        """Return the open time from 1970 to each of `times`."""
        table = self.get_table(times)
        indices = _find_intervals(table, times)
        return table.open_times[indices] - (table.ends[indices] - times).clip(0)

    def from_open_time(self, open_times: NDArray) -> NDArray[np.int64]:
        """Return the first instant at which `to_open_time` reaches each of `open_times`, or `NEVER`."""
        while self._table.open_times[-1] < open_times.max(initial=0) and self.extend_table():
            pass
        table = self._table
        indices = table.open_times.searchsorted(open_times)
        times = table.ends.take(indices, mode="clip") - (table.open_times.take(indices, mode="clip") - open_times)
        return np.where(indices < len(table.ends), times, NEVER)

    def find_open_dates(self, times: NDArray, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the `count`th open date after the local date of each of `times`, and its local closing time."""
        indices = self.get_table(times).open_dates.searchsorted(self.zone.to_local(times) // DAY, "right") + count - 1
        while len(self._table.open_dates) <= indices.max(initial=0) and self.extend_table():
            pass
        return self._table.open_dates.take(indices, mode="clip"), self._table.closing_times.take(indices, mode="clip")

    def is_open(self, times: NDArray) -> NDArray[np.bool_]:
        """Return whether the calendar is open at each of `times`. It is closed at a closing time."""
        table = self.get_table(times)
        return times < table.ends[_find_intervals(table, times)]

    def round_up(self, times: NDArray) -> NDArray[np.int64]:
        """Return the first open instant at or after each of `times`. Without one, the time is unchanged."""
        open_instants = self.from_open_time(self.to_open_time(times) + 1)
        return np.where(open_instants == NEVER, times, open_instants - 1)

    def round_down(self, times: NDArray) -> NDArray[np.int64]:
        """Return each of `times` if it is open, and otherwise one second before the latest closing time."""
        table = self.get_table(times)
        ends = table.ends[_find_intervals(table, times)]
        return np.where(times < ends, times, ends - SECOND)

    def get_table(self, times: NDArray) -> OpeningTable:
        """Return a table that covers `times`, as far as its limit allows."""
        while self._past_years < _MAX_TABLE_YEARS and times.min(initial=0) < (1 - self._past_years) * _YEAR:
            self._past_years *= 2
        while times.max(initial=0) > (self._future_years - 1) * _YEAR and self.extend_table():
            pass
        return self._table

    def extend_table(self) -> bool:
        """Double the future years of the table, and return whether its limit allowed that."""
        if self._future_years >= _MAX_TABLE_YEARS:
            return False
        self._future_years *= 2
        return True

    @property
    def _table(self) -> OpeningTable:
        return _build_table(self.calendar, self.zone, self._past_years, self._future_years)


def _find_intervals(table: OpeningTable, times: NDArray) -> NDArray[np.intp]:
    """Return the index of the last interval that starts at or before each of `times`."""
    return table.starts.searchsorted(times, "right") - 1


@lru_cache(16)
def _build_table(calendar: Calendar, zone: TimeZone, past_years: int, future_years: int) -> OpeningTable:
    dates = np.arange(-365 * past_years, 365 * future_years)
    years = range(max(1970 - past_years, 1), 1970 + future_years)
    holiday_dates = [_list_holidays(region, years) for region in calendar.holiday_regions]
    dates = dates[~np.isin(dates, np.concatenate([calendar.closed_dates, *holiday_dates]))]
    weekdays = (dates + 3) % 7  # 1970-01-01 was a Thursday.
    local_intervals = np.concatenate(
        [
            dates[weekdays == weekday, None] * DAY + np.array(minute_range) * MINUTE
            for weekday, ranges in enumerate(calendar.weekly_hours)
            for minute_range in ranges
        ]
    )
    local_intervals.sort(axis=0)

    # An instant is open if its local time is, so a repeated hour counts twice and a skipped one not at all.
    parts = [np.full((1, 2), -NEVER)]
    local_starts, local_ends = np.ascontiguousarray(local_intervals.T)
    periods = zip((-NEVER, *zone.transitions), (*zone.transitions, NEVER), zone.offsets, strict=True)
    for period_start, period_end, offset in periods:
        first = local_ends.searchsorted(period_start + offset * MINUTE, "right")
        last = local_starts.searchsorted(period_end + offset * MINUTE)
        if first < last:
            parts.append((local_intervals[first:last] - offset * MINUTE).clip(period_start, period_end))
    starts, ends = np.ascontiguousarray(np.concatenate(parts).T)
    open_times = (ends - starts).cumsum() - (ends.clip(max=0) - starts.clip(max=0)).sum()

    closing_minutes = np.array([ranges[-1][1] if ranges else 0 for ranges in calendar.weekly_hours])[weekdays]
    closing_times = dates * DAY + closing_minutes * MINUTE
    return OpeningTable(starts, ends, open_times, dates[closing_minutes > 0], closing_times[closing_minutes > 0])


@cache
def _list_holidays(region: str, years: range) -> NDArray[np.int64]:
    country, _, subdivision = region.partition("-")
    dates = holidays.country_holidays(country, subdivision or None, years)
    return np.array(list(dates), "M8[D]").astype(np.int64)
