"""The due time of each bound of a window. Every judgement of a deadline is a comparison with these times."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.syntax.durations import TimeWindow, Unit
from hf_ltl.logs.calendars import NEVER, WEEKDAYS, CalendarClock
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY
from hf_ltl.logs.time_zones import MINUTE, UTC_ZONE, TimeZone
lazy from hf_ltl.logic.monitor.pauses import PauseTable

_HOUR = 60 * MINUTE
_SHORTEST_MONTH_DAYS = 28
_RANGE_YEARS = 3
_MAX_RANGE_SAMPLES = 50_000


class DueTimes:
    """Computes due times on the time scale of a `LogIndex`.

    A window starts at an origin: the earlier event of a pair, or a case's first event. For `by`, it is the activation.
    A due time is `NEVER` if the window has no such bound, or if its clock is stopped short of it.

    Args:
        window: The bounds and their clauses.
        log_index: The indexed log, which must be valid for `window`.
        resume_times: `(num_cases,)` the time at which to end each case's unfinished pause. By default it never ends.
    """

    def __init__(self, window: TimeWindow, log_index: LogIndex, resume_times: NDArray | None = None) -> None:
        self.window = window
        self._log_index = log_index
        self._resume_times = resume_times

    def is_measurable(self, origins: NDArray) -> NDArray[np.bool_]:
        """Return whether the log has every time or date that the window of each of `origins` depends on."""
        if self.window.due_attribute:
            return self._attribute_due_times[origins] != NO_TIME
        has_time = self._log_index.has_timestamp[origins]
        if self.window.pause and self._log_index.has_missing_timestamps:
            return has_time & self._pauses.is_case_timed[self._log_index.cases.take(origins, mode="clip")]
        return has_time

    def compute_lower(self, origins: NDArray) -> NDArray[np.int64]:
        """Return the start of each origin's window, or `NO_TIME` if it has no lower bound or is not measurable."""
        if not self.window.lower:
            return np.full(len(origins), NO_TIME)
        return self._compute(origins, self.window.lower, self.window.lower_unit, NO_TIME)

    def compute_upper(self, origins: NDArray) -> NDArray[np.int64]:
        """Return the end of each origin's window, or `NEVER` if it is not measurable."""
        if self.window.due_attribute:
            due_times = self._attribute_due_times[origins]
            return np.where(due_times == NO_TIME, NEVER, due_times)
        if self.window.upper is None:
            return np.full(len(origins), NEVER)
        return self._compute(origins, self.window.upper, self.window.upper_unit, NEVER)

    def may_be_late(self, origins: NDArray, times: NDArray) -> NDArray[np.bool_]:
        """Return a quick necessary condition for each of `times` to be late: no clock runs faster than elapsed time."""
        window = self.window
        if window.upper is None or window.due_attribute or window.upper_unit is not Unit.MICROSECONDS:
            return np.full(len(origins), window.upper is not None)
        return times - self._log_index.timestamps[origins] > window.upper

    @property
    def is_case_paused(self) -> NDArray[np.bool_]:
        """`(num_cases,)` whether the clock is stopped after each case's last event. The window must have a pause."""
        return self._pauses.is_case_paused

    def read_clock(self, events: NDArray, times: NDArray) -> NDArray[np.int64]:
        """Return the counted time at `times`, each between one of `events` and the next. Its origin differs by case."""
        return self._pauses.read_clock(events, times) if self.window.pause else self.to_open_time(times)

    def to_open_time(self, times: NDArray) -> NDArray[np.int64]:
        """Return the time that the window's calendar has counted by `times`, without regard to pauses."""
        return self._clock.to_open_time(times) if self._counts_open_time else times

    def split_monotonic(self, origins: NDArray) -> list[NDArray]:
        """Partition measurable `origins`, so that within a part a later event never has an earlier due time.

        A month after 31 January 09:00 is earlier than a month after 30 January 15:00. A repeated hour does the same.
        """
        if all(unit is not Unit.MONTHS for _, unit in self.window.bounds) or not len(origins):
            return [origins]
        times = self._log_index.timestamps[origins]
        local_times = self._zone.to_local(times)
        day_indices = _split_months(local_times)[1]
        keys = 2 * np.maximum(day_indices, _SHORTEST_MONTH_DAYS - 1) + (self._zone.to_utc(local_times) != times)
        return [origins[keys == key] for key in np.unique(keys)]

    def compute_duration_range(self, count: int, unit: Unit, start_times: NDArray) -> tuple[int, int]:
        """Bound the elapsed time that a bound takes without a pause.

        Args:
            count: The bound.
            unit: What it counts.
            start_times: The bounds hold for origins from the earliest of these to three years after the latest.

        Returns:
            A lower and an upper bound, in microseconds.
        """
        if not count or (unit is Unit.MICROSECONDS and not self._counts_open_time):
            return count, count
        start = start_times.min() // DAY * DAY
        span = start_times.max() + _RANGE_YEARS * 365 * DAY - start
        step = DAY if self._log_index.is_date_only else _HOUR * -(-span // (_MAX_RANGE_SAMPLES * _HOUR))
        times = np.arange(start, start + span, step)
        durations = self._add_bound(times, count, unit) - times
        margin = 0 if self._log_index.is_date_only else step
        return max(int(durations.min() - margin), count if unit is Unit.MICROSECONDS else 1), int(
            durations.max() + margin
        )

    def _compute(self, origins: NDArray, count: int, unit: Unit, default: int) -> NDArray[np.int64]:
        is_measurable = self.is_measurable(origins)
        if not is_measurable.all():
            due_times = np.full(len(origins), default)
            due_times[is_measurable] = self._compute(origins[is_measurable], count, unit, default)
            return due_times
        times = self._log_index.timestamps[origins]
        if not (self.window.pause and count):
            return self._add_bound(times, count, unit)
        open_times, is_stopped = self._pauses.find_open_times(origins, self.read_clock(origins, times) + count)
        return np.where(is_stopped, NEVER, self._from_open_time(open_times))

    def _add_bound(self, times: NDArray, count: int, unit: Unit) -> NDArray[np.int64]:
        if not count:
            return times
        if unit is Unit.MICROSECONDS:
            return self._from_open_time(self.to_open_time(times) + count)
        if unit is Unit.MONTHS:
            return self._zone.to_utc(_add_months(self._zone.to_local(times), count))
        dates, closing_times = self._clock.find_open_dates(times, count)
        if self._log_index.is_date_only:
            return dates * DAY
        return self._clock.zone.to_utc(closing_times) - (0 if self.window.calendar else 1)

    def _from_open_time(self, open_times: NDArray) -> NDArray[np.int64]:
        return self._clock.from_open_time(open_times) if self._counts_open_time else open_times

    @property
    def _counts_open_time(self) -> bool:
        return self.window.calendar is not None and not self._log_index.is_date_only

    @property
    def _zone(self) -> TimeZone:
        """The zone of the index's time scale. That of a date-only log is already local."""
        return UTC_ZONE if self._log_index.is_date_only else self._log_index.time_zone

    @cached_property
    def _clock(self) -> CalendarClock:
        calendar = self.window.calendar or WEEKDAYS
        if self._log_index.is_date_only:
            return CalendarClock(calendar, UTC_ZONE)
        return CalendarClock.from_log_zone(calendar, UTC_ZONE if calendar.zone_name else self._zone)

    @cached_property
    def _pauses(self) -> PauseTable:
        assert self.window.pause
        return PauseTable(self.window.pause, self._log_index, self.to_open_time, self._resume_times)

    @cached_property
    def _attribute_due_times(self) -> NDArray[np.int64]:
        """`(num_events + num_cases,)` the due time in each row of the `AttributeTable`, or `NO_TIME`."""
        name = self.window.due_attribute
        assert name
        values = self._log_index.attributes[name]
        zone = self._log_index.time_zone
        times = values.numbers[values.is_present].astype(np.int64)
        is_local = name in self._log_index.log.metadata.naive_columns or not (times % DAY).any()
        local_times = times if is_local else zone.to_local(times)
        # An inferred zone does not know the clock changes beyond its events, so midnight can be off by an hour.
        tolerance = 0 if is_local or zone.name or zone == TimeZone() else _HOUR
        dates, times_of_day = np.divmod(local_times + tolerance, DAY)
        holds_dates = np.isin(times_of_day, (0, tolerance, 2 * tolerance)).all()
        if self._log_index.is_date_only:
            times = (dates if holds_dates else local_times // DAY) * DAY
        elif holds_dates:
            times = zone.to_utc((dates + 1) * DAY) - 1
        elif is_local:
            times = zone.to_utc(local_times)
        due_times = np.full(len(values.numbers), NO_TIME)
        due_times[values.is_present] = times
        return due_times


def _split_months(local_times: NDArray) -> tuple[NDArray[np.datetime64], NDArray[np.int64]]:
    """Return the month of each time, and the zero-based index of its day in that month."""
    dates = (local_times // DAY).astype("M8[D]")
    months = dates.astype("M8[M]")
    return months, (dates - months).astype(np.int64)


def _add_months(local_times: NDArray, count: int) -> NDArray[np.int64]:
    months, day_indices = _split_months(local_times)
    first_dates, next_first_dates = (
        (months + np.timedelta64(offset, "M")).astype("M8[D]").astype(np.int64) for offset in (count, count + 1)
    )
    return np.minimum(first_dates + day_indices, next_first_dates - 1) * DAY + local_times % DAY
