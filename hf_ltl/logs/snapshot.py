"""The state of a log at a cutoff time."""

import logging
import time
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import InputError, LogError
from hf_ltl.logs.durations import format_duration
from hf_ltl.logs.event_log import NO_TIME, EventLog, get_latest_times, to_microseconds
from hf_ltl.logs.lifecycle import START_TIME
from hf_ltl.logs.local_time import (
    DAY,
    EPOCH,
    SECOND,
    format_iso_time,
    format_log_time,
    get_time_zone,
    get_utc_offset,
    get_zone_name,
)
from hf_ltl.logs.outliers import find_time_before_outliers
from hf_ltl.options import format_option

logger = logging.getLogger(__name__)

LAST_EVENT = "last-event"
NOW = "now"

type AsOf = str | date | None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A log truncated at a cutoff time."""

    log: EventLog
    """The cases that had started, with their events up to `cutoff_time`."""
    case_indices: NDArray[np.intp]
    """Their indices in the full log, of shape (num_cases,)."""
    cutoff_time: int | None = None
    """In microseconds. None without times, or if each case is observed only up to its last event."""
    utc_offset_minutes: int = 0
    """The minutes by which the log's time zone is ahead of UTC at `cutoff_time`."""
    has_later_events: bool = False
    """Whether events after `cutoff_time` were removed."""

    @property
    def as_of(self) -> str | None:
        """`cutoff_time` in ISO 8601, in the log's time zone."""
        return None if self.cutoff_time is None else format_iso_time(self.cutoff_time, self.utc_offset_minutes)


def create_snapshot(log: EventLog, as_of: AsOf = None, option: str = "as_of", may_be_empty: bool = False) -> Snapshot:
    """Truncate a log at a cutoff time.

    Args:
        log: The full log.
        as_of: The cutoff time. A date means the end of that day, and a time without a UTC offset is in the log's time
            zone. `"last-event"` observes each case up to its last event, and `"now"` is the current time.
            None selects the log's latest time that is not an outlier, and removes no events.
        option: The name of the option that gave `as_of`, for error messages.
        may_be_empty: Whether `as_of` may precede every event.

    Returns:
        The snapshot.

    Raises:
        InputError: If `as_of` is invalid, precedes every event, or is a time while `log` has no times.
        LogError: If `as_of` is None and `log` has an isolated time in the future, or if `as_of` is a time and the
            log's dates are ambiguous.
    """
    all_cases = np.arange(len(log))
    if as_of == LAST_EVENT:
        return Snapshot(log, all_cases)
    latest_time = get_last_observation_times(log).max(initial=NO_TIME)
    if log.times is None or latest_time == NO_TIME:
        if as_of is not None:
            raise InputError(f"{format_option(option, str(as_of))} needs a log with times, and this has none")
        return Snapshot(log, all_cases)
    if as_of is None:
        _check_future_outliers(log, log.times)
        cutoff_time = _choose_cutoff_time(log, int(latest_time))
        return Snapshot(log, all_cases, cutoff_time, get_utc_offset(log, cutoff_time))
    log.check_durations()
    cutoff_time = _parse_cutoff_time(log, as_of, option)
    if cutoff_time >= latest_time:
        return Snapshot(log, all_cases, cutoff_time, get_utc_offset(log, cutoff_time))

    event_cases = np.repeat(all_cases, log.lengths)
    is_later = log.times > cutoff_time
    end_offsets = log.case_offsets[1:].copy()  # an event without a time is kept if its predecessor is
    np.minimum.at(end_offsets, event_cases[is_later], np.flatnonzero(is_later))

    last_started = np.full(len(log), NO_TIME) if log.last_started is None else log.last_started
    last_started = np.where(last_started <= cutoff_time, last_started, NO_TIME)
    start_column = log.attributes.get(START_TIME)
    if start_column is not None and "timestamp" in str(start_column.type):
        start_times = to_microseconds(start_column)
        is_running = is_later & (start_times <= cutoff_time)
        np.maximum.at(last_started, event_cases[is_running], start_times[is_running])

    case_indices = np.flatnonzero((end_offsets > log.case_offsets[:-1]) | (last_started != NO_TIME))
    if not (len(case_indices) or may_be_empty):
        first_time = log.times[log.times != NO_TIME].min(initial=latest_time)
        raise InputError(
            f"{format_option(option, str(as_of))} is before the log's first event, at "
            f"{format_log_time(log, first_time)}"
        )
    truncated_log = log.select(case_indices, (end_offsets - log.case_offsets[:-1])[case_indices])
    last_started = last_started[case_indices]
    is_after_last_event = last_started > get_last_observation_times(truncated_log)
    if is_after_last_event.any():
        truncated_log = replace(truncated_log, last_started=np.where(is_after_last_event, last_started, NO_TIME))
    return Snapshot(truncated_log, case_indices, cutoff_time, get_utc_offset(log, cutoff_time), has_later_events=True)


def get_last_observation_times(log: EventLog) -> NDArray[np.int64]:
    """Return the time of each case's last event or activity start, or `NO_TIME`, with shape (num_cases,)."""
    latest_times = np.full(len(log), NO_TIME) if log.times is None else get_latest_times(log.times, log.case_offsets)
    return latest_times if log.last_started is None else np.maximum(latest_times, log.last_started)


def _parse_cutoff_time(log: EventLog, as_of: str | date, option: str) -> int:
    """Return `as_of` in microseconds. A date is the end of that day, and a naive time is in the log's time zone."""
    text = str(as_of).strip()
    if text.lower() == NOW:
        return int(time.time()) * SECOND
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{format_option(option)} takes {NOW}, {LAST_EVENT}, or a time such as 2024-03-31 or 2024-03-31T17:00, "
            f"not {text!r:.60}"
        ) from None
    if len(text) <= len("2024-03-31"):
        parsed += timedelta(microseconds=DAY - 1)
    if not 1 < parsed.year < 9000:  # predicted times must stay within the range of `datetime`
        raise InputError(f"{format_option(option, text)} is too far from any log. The year must be from 2 to 8999")
    cutoff_time = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
    if parsed.tzinfo:
        return cutoff_time
    if get_zone_name(log):
        return int(get_time_zone(log).to_utc(np.array(cutoff_time)))
    return cutoff_time - get_utc_offset(log, cutoff_time) * 60 * SECOND


def _check_future_outliers(log: EventLog, times: NDArray[np.int64]) -> None:
    """Reject isolated future times. As the cutoff time, one would inflate every case's time since its last event."""
    is_future = times > time.time() * SECOND + DAY
    if not is_future.any():
        return
    past_times = np.unique(times[~is_future & (times != NO_TIME)])
    if len(past_times) < 2:
        return
    event_index = np.flatnonzero(is_future)[times[is_future].argmin()]
    future_time = times[event_index]
    if future_time - past_times[-1] > np.diff(past_times).max():
        raise LogError(
            f"case {_get_case_id(log, event_index)!r} has an event in the future, at "
            f"{format_log_time(log, future_time)}. "
            f"Correct it, or set {format_option('as_of')} to the time of the export"
        )


def _choose_cutoff_time(log: EventLog, latest_time: int) -> int:
    """Return the last time before any late outliers, with a warning, or `latest_time` if there are none."""
    if (cutoff_time := find_time_before_outliers(log)) is None:
        return latest_time
    case_times = get_last_observation_times(log)
    case_index = int(case_times.argmax())
    latest_text = format_log_time(log, latest_time)
    other_count = np.count_nonzero(case_times > cutoff_time) - 1
    others = f" Other cases with a time after that: {other_count:,}." if other_count else ""
    logger.warning(
        f"Case {log.case_ids[case_index]!r} has a time of {latest_text}, "
        f"{format_duration((latest_time - cutoff_time) / SECOND)} after nearly all other events. "
        "It still counts, so correct it if it is mistyped. The export is taken to be of "
        f"{format_log_time(log, cutoff_time)}.{others} "
        f"If the export is later, give its time, as in {format_option('as_of', latest_text)}"
    )
    return cutoff_time


def _get_case_id(log: EventLog, event_index: int) -> str:
    return log.case_ids[log.case_offsets.searchsorted(event_index, "right") - 1]
