"""The arrays that MP-Declare rules read from a log. Each is computed on first use and shared by all rules."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import InputError, RuleError
from hf_ltl.logic.syntax.conditions import Criterion
from hf_ltl.logic.syntax.durations import TimeWindow, Unit
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.event_log import NO_TIME, EventLog, shift_times
from hf_ltl.logs.local_time import (
    DAY,
    find_utc_offsets,
    floor_to_local_days,
    get_local_times,
    get_time_zone,
    get_zone_name,
    is_date_only,
)
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.logs.time_zones import TimeZone
from hf_ltl.options import format_option
lazy from hf_ltl.logic.monitor.values import AttributeTable

NO_EVENT = -1
"""The event index that means no event. An array that it may index has an extra sentinel entry at the end."""

type CutoffTimes = int | NDArray[np.int64] | None
"""Microseconds since the Unix epoch: a scalar, shape (num_cases,), or None for the time of each case's last event."""


class LogIndex:
    """Cached arrays over a log. An event index counts the events of all cases, in log order.

    Times are in microseconds. They are in UTC, except in a date-only log, where they are local times so that all days
    have equal length.

    Args:
        log: The event log.
        as_of: The cutoff times.

    Raises:
        InputError: If `as_of` has the wrong shape or dtype.
    """

    def __init__(self, log: EventLog, as_of: CutoffTimes = None) -> None:
        if as_of is not None:
            shape = np.shape(as_of)
            dtype = np.asarray(as_of).dtype
            if shape not in ((), (len(log),)) or dtype != np.int64:
                raise InputError(
                    "as_of must be int64 microseconds since the Unix epoch, as a scalar or with one entry for each "
                    f"of the {len(log):,} cases, but has dtype {dtype} and shape {shape}"
                )
        self.log = log
        self._as_of = None if as_of is None else np.broadcast_to(as_of, len(log))
        self._events_by_activities: dict[tuple[str, ...], NDArray] = {}

    def validate_clauses(self, criteria: Iterable[Criterion], window: TimeWindow | None) -> None:
        """Raise a `RuleError` if the log's attributes or timestamps are insufficient to evaluate a rule's clauses."""
        for criterion in criteria:
            self.attributes.validate_criterion(criterion)
        if not window or not len(self.cases):
            return
        if self.log.times is None:
            raise RuleError("a window needs times, and these cases have none. Pass a log with a timestamp column")
        self.log.check_durations()
        if window.due_attribute:
            self.attributes.validate_dates(window.due_attribute)
        durations = [count for count, unit in window.bounds if count and unit is Unit.MICROSECONDS]
        if self.is_date_only and any(duration < DAY or window.calendar for duration in durations):
            reason = (
                "counts open hours. Count business days, as in 2bd" if window.calendar else "has a bound under a day"
            )
            raise RuleError(
                f"the log has dates but no times of day, so it cannot evaluate the window {window}, which {reason}"
            )
        if window.needs_log_zone and not self.is_date_only and self.time_zone.is_ambiguous:
            raise RuleError(
                "the window needs a time zone, and the log's UTC offsets are those of several. "
                f"Name one, as in {format_option('timezone', 'Europe/Rome')}"
            )
        if len(self._unsorted_cases):
            case_id = self.log.ids[int(self._unsorted_cases[0])]
            raise RuleError(f"a window needs events in order of time, and those of case {case_id} are not")

    @cached_property
    def cases(self) -> NDArray[np.int64]:
        """Shape (num_events,). The case index of each event."""
        return np.repeat(np.arange(len(self.log)), self.log.lengths)

    @cached_property
    def attributes(self) -> AttributeTable:
        """The attribute values at each event."""
        return AttributeTable(self.log, self.cases)

    @cached_property
    def latest_value_rows(self) -> NDArray[np.int64]:
        """Shape (num_cases,). The row of `attributes` that has each case's latest values."""
        case_offsets = self.log.case_offsets
        return np.where(self.log.lengths, case_offsets[1:] - 1, case_offsets[-1] + np.arange(len(self.log)))

    def find_events(self, activities: tuple[str, ...]) -> NDArray[np.int64]:
        """Return the indices of the events whose activity is in `activities`, in ascending order."""
        if activities not in self._events_by_activities:
            names, codes = self._encoded_activities
            requested_names = set(map(normalize_spaces, activities))
            is_requested = np.array([name in requested_names for name in names], bool)
            self._events_by_activities[activities] = np.flatnonzero(is_requested[codes])
        return self._events_by_activities[activities]

    @cached_property
    def timestamps(self) -> NDArray[np.int64]:
        """Shape (num_events + 1,). The time of each event or `NO_TIME`, followed by `NO_TIME` for `NO_EVENT`."""
        if self.log.times is None or self.is_date_only:
            return np.append(get_local_times(self.log), NO_TIME)
        return np.append(self.log.times, NO_TIME)

    @cached_property
    def utc_offset_minutes(self) -> NDArray:
        """Shape (num_events + 1,). The UTC offset of each event, followed by 0 for `NO_EVENT`."""
        offsets = self.log.utc_offset_minutes
        return np.zeros(len(self.cases) + 1, np.int16) if offsets is None else np.append(offsets, np.int16(0))

    @cached_property
    def has_timestamp(self) -> NDArray[np.bool_]:
        """Shape (num_events + 1,). Whether each event has a timestamp."""
        return self.timestamps != NO_TIME

    @cached_property
    def has_missing_timestamps(self) -> bool:
        """Whether any event has no timestamp."""
        return not self.has_timestamp[:-1].all()

    @cached_property
    def cutoff_times(self) -> NDArray[np.int64]:
        """Shape (num_cases,). The cutoff time of each case. In a date-only log, it is the start of the local day."""
        if self._as_of is None:
            return self.timestamps[self.last_timed_events]
        if not self.is_date_only:
            return self._as_of
        return floor_to_local_days(self._as_of, find_utc_offsets(self.log, self._as_of))

    def to_utc(self, times: NDArray[np.int64], case_indices: NDArray) -> NDArray[np.int64]:
        """Convert `times` to UTC, by default with the offset of each case's last timed event. Both have shape (n,)."""
        if get_zone_name(self.log) and self.is_date_only:
            return np.where(times == NO_TIME, NO_TIME, self.time_zone.to_utc(times))
        if len(case_indices) and self.is_date_only and self.log.utc_offset_minutes is not None:
            return shift_times(times, -self.log.utc_offset_minutes[self.last_timed_events[case_indices]])
        return times

    @cached_property
    def last_timed_events(self) -> NDArray[np.int64]:
        """Shape (num_cases,). The index of each case's last event that has a timestamp, or `NO_EVENT`."""
        timed_events = np.r_[NO_EVENT, np.flatnonzero(self.has_timestamp)]
        case_offsets = self.log.case_offsets
        last_events = timed_events[timed_events.searchsorted(case_offsets[1:]) - 1]
        return np.where(last_events < case_offsets[:-1], NO_EVENT, last_events)

    @cached_property
    def _encoded_activities(self) -> tuple[list[str], NDArray]:
        names, codes = encode_dictionary(self.log.activities)
        return list(map(normalize_spaces, names.to_pylist())), codes

    @cached_property
    def is_date_only(self) -> bool:
        """Whether the log has dates without times of day."""
        return is_date_only(self.log)

    @cached_property
    def time_zone(self) -> TimeZone:
        """The log's named or inferred zone."""
        return get_time_zone(self.log)

    @cached_property
    def _unsorted_cases(self) -> NDArray[np.int64]:
        """The case index of each event whose time precedes that of the previous timed event in its case."""
        times = self.timestamps[self.has_timestamp]
        case_indices = self.cases[self.has_timestamp[:-1]]
        return case_indices[1:][(times[1:] < times[:-1]) & (case_indices[1:] == case_indices[:-1])]
