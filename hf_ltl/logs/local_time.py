"""Local time in a log: UTC offsets, local days and date-only logs.

Times are in microseconds since 1970, or `NO_TIME`. UTC offsets are in minutes.
"""

from datetime import UTC, datetime, timedelta, timezone
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.event_log import NO_TIME, EventLog, shift_times
from hf_ltl.logs.time_zones import TimeZone, infer_time_zone, load_time_zone

SECOND = 1_000_000
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def get_zone_name(log: EventLog) -> str | None:
    """Return the `timezone` option that `log` was read with."""
    return log.metadata.options.timezone if log.metadata.options else None


def get_time_zone(log: EventLog) -> TimeZone:
    """Return the zone that the `timezone` option names, or else the one that the events' UTC offsets suggest."""
    if zone_name := get_zone_name(log):
        return load_time_zone(zone_name)
    if log.metadata.time_zone or log.times is None or log.utc_offset_minutes is None:
        return log.metadata.time_zone or TimeZone()
    has_time = log.times != NO_TIME
    return infer_time_zone(log.times[has_time], log.utc_offset_minutes[has_time])


def select_utc_offsets(log: EventLog, times: NDArray[np.int64], default_offsets: NDArray) -> NDArray:
    """Return the offsets of the log's named zone at `times`, or `default_offsets` if it has no name."""
    zone_name = get_zone_name(log)
    return load_time_zone(zone_name).find_offsets(times) if zone_name else default_offsets


def get_local_times(log: EventLog) -> NDArray[np.int64]:
    """Return the local time of each event, with shape (num_events,)."""
    if log.times is None:
        return np.full(len(log.activities), NO_TIME)
    return log.times if log.utc_offset_minutes is None else shift_times(log.times, log.utc_offset_minutes)


def is_date_only(log: EventLog) -> bool:
    """Return whether every time is a local midnight. Durations then count calendar days, regardless of DST changes."""
    if log.metadata.has_times_of_day:
        return False
    local_times = get_local_times(log)
    if not len(local_times) and log.last_started is not None:  # No case has an event yet.
        local_times = log.last_started
    local_times = local_times[local_times != NO_TIME]
    return len(local_times) > 0 and not (local_times % DAY).any()


def floor_to_local_days(times: NDArray[np.int64], utc_offset_minutes: NDArray) -> NDArray[np.int64]:
    """Return the start of the local day of each of `times`, in local time. All three have shape (num_times,)."""
    return np.where(times == NO_TIME, NO_TIME, shift_times(times, utc_offset_minutes) // DAY * DAY)


def get_case_utc_offsets(log: EventLog) -> NDArray[np.int64]:
    """Return the UTC offset of each case's last event, with shape (num_cases,)."""
    if log.utc_offset_minutes is None:
        return np.zeros(len(log), np.int64)
    return np.append(log.utc_offset_minutes, [0])[log.case_offsets[1:] - 1].astype(np.int64)


def find_utc_offsets(log: EventLog, times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Find the log's UTC offset at arbitrary times. Without a named zone, it is that of the nearest event.

    Args:
        log: The event log.
        times: Times in UTC, with shape (num_times,).

    Returns:
        The offsets, with shape (num_times,). They are 0 if `log` has no offsets.
    """
    if get_zone_name(log):
        return get_time_zone(log).find_offsets(times)
    if log.times is None or log.utc_offset_minutes is None or not len(times) or (log.times == NO_TIME).all():
        return np.zeros(len(times), np.int64)
    # Only the events that enclose `times` are sorted, so a single time is found in linear time.
    lower_bound = log.times.max(where=log.times <= times.min(), initial=NO_TIME + 1)
    upper_bound = log.times.min(where=log.times >= max(times.max(), lower_bound), initial=np.iinfo(np.int64).max)
    event_indices = np.flatnonzero((log.times >= lower_bound) & (log.times <= upper_bound))
    event_times, first_indices = np.unique(log.times[event_indices], return_index=True)
    midpoints = event_times[:-1] + np.diff(event_times) // 2
    nearest_events = event_indices[first_indices[midpoints.searchsorted(times)]]
    return log.utc_offset_minutes[nearest_events].astype(np.int64)


def get_utc_offset(log: EventLog, timestamp: int) -> int:
    """Return the result of `find_utc_offsets` for one time."""
    return int(find_utc_offsets(log, np.array([timestamp]))[0])


def format_log_time(log: EventLog, timestamp: int) -> str:
    """Format `timestamp` in ISO 8601, with the UTC offset that `log` has at that time."""
    return format_iso_time(timestamp, get_utc_offset(log, timestamp))


def format_iso_time(timestamp: int, offset_minutes: int = 0) -> str:
    """Format a time in ISO 8601.

    Args:
        timestamp: Microseconds since 1970 in UTC.
        offset_minutes: The UTC offset of the time zone in which to show it.

    Returns:
        Text such as `"2024-03-31T17:00:00+02:00"`.
    """
    utc_time = EPOCH + timedelta(microseconds=int(timestamp))
    return utc_time.astimezone(_get_fixed_zone(int(offset_minutes))).isoformat()


@cache
def _get_fixed_zone(minutes: int) -> timezone:
    return timezone(timedelta(minutes=minutes))
