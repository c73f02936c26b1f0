"""Operational time, in which a model that is trained with a calendar measures every duration.

An hour of work takes as long on a Friday afternoon as on a Monday morning, once closed time is left out. Closed time
still counts at the rate at which a typical activity occurs in it, so the map to elapsed time is invertible.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.calendars import Calendar, CalendarClock
from hf_ltl.logs.event_log import NO_TIME, EventLog
from hf_ltl.logs.local_time import SECOND, get_time_zone

_MIN_CLOSED_RATE = 1e-3
_MAX_CLOSED_RATE = 0.5  # Above it, the process does not follow the calendar.


@dataclass(frozen=True)
class OperationalTime:
    """A strictly increasing map of time.

    Attributes:
        calendar: While it is open, operational time passes as elapsed time does.
        closed_rate: The rate at which it passes otherwise.
    """

    calendar: Calendar
    closed_rate: float

    @classmethod
    def fit(cls, log: EventLog, calendar: Calendar) -> Self | None:
        """Compare each activity's rates in closed and in open time, and take the median over the events.

        A mean would let a few activities at any hour, such as customers' replies, blur the durations of all others.
        Only events that end a delay count.

        Args:
            log: The training log, with times of day.
            calendar: The opening hours.

        Returns:
            The map, or None if the events do not follow `calendar`.
        """
        assert log.times is not None
        previous_times = np.roll(log.times, 1)
        previous_times[log.case_offsets[:-1][log.lengths > 0]] = NO_TIME
        ends_delay = (previous_times != NO_TIME) & (log.times > previous_times)
        times = log.times[ends_delay]
        if not len(times):
            return None
        clock = CalendarClock.from_log_zone(calendar, get_time_zone(log))
        span = np.array([times.min(), times.max() + 1])
        open_fraction = np.ptp(clock.to_open_time(span)) / np.ptp(span)
        activity_ids = encode_dictionary(log.activities)[1][ends_delay]
        open_shares = np.bincount(activity_ids, clock.is_open(times)) / np.bincount(activity_ids).clip(1)
        open_share = np.median(open_shares[activity_ids])
        if not open_share or open_fraction == 1:
            return None
        closed_rate = (1 - open_share) / open_share * open_fraction / (1 - open_fraction)
        return cls(calendar, max(float(closed_rate), _MIN_CLOSED_RATE)) if closed_rate < _MAX_CLOSED_RATE else None

    def create_clock(self, log: EventLog) -> CalendarClock:
        """Return the clock that the other methods take, for the times of `log`."""
        return CalendarClock.from_log_zone(self.calendar, get_time_zone(log))

    def to_operational(self, clock: CalendarClock, times: NDArray[np.int64]) -> NDArray[np.float64]:
        """Convert microseconds since 1970 to operational seconds, with NaN for `NO_TIME`."""
        has_time = times != NO_TIME
        return np.where(has_time, self._combine(times, clock.to_open_time(times * has_time)), np.nan)

    def to_elapsed(self, clock: CalendarClock, start_times: NDArray[np.int64], seconds: NDArray) -> NDArray[np.float64]:
        """Return the elapsed seconds in which the operational `seconds` pass, from `start_times`. They broadcast."""
        end_times = self.from_operational(clock, self.to_operational(clock, start_times) + seconds)
        return np.where(start_times == NO_TIME, seconds, np.maximum(end_times - start_times / SECOND, 0))

    def from_operational(self, clock: CalendarClock, seconds: NDArray) -> NDArray[np.float64]:
        """Convert operational seconds to seconds since 1970."""
        max_seconds = np.nanmax(seconds, initial=0)
        no_times = np.zeros(0, np.int64)
        table = clock.get_table(no_times)
        while self._combine(table.ends[-1], table.open_times[-1]) < max_seconds and clock.extend_table():
            table = clock.get_table(no_times)
        knot_times = np.column_stack([table.starts, table.ends])[1:].ravel()
        open_times = np.column_stack([table.open_times[:-1], table.open_times[1:]]).ravel()
        return np.interp(seconds, self._combine(knot_times, open_times), knot_times / SECOND)

    def _combine(self, times: NDArray, open_times: NDArray) -> NDArray[np.float64]:
        return (self.closed_rate * times + (1 - self.closed_rate) * open_times) / SECOND
