"""Times as the reports show them: local, and as dates if the log is date-only."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from hf_ltl.logs.event_log import NO_TIME, EventLog
from hf_ltl.logs.local_time import (
    SECOND,
    find_utc_offsets,
    format_iso_time,
    get_local_times,
    get_zone_name,
    is_date_only,
)
from hf_ltl.logs.snapshot import get_last_observation_times


class LocalTimeFormatter:
    """Converts times to the UTC offsets and the time resolution of `log`."""

    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.is_date_only = is_date_only(log)
        self.zone_name = get_zone_name(log)

    def to_local(self, time: datetime | None) -> date | None:
        """Return a naive datetime, because spreadsheets have no time zones, or a date if the log is date-only."""
        if time is None:
            return None
        if self.is_date_only:
            return time.date()
        return time.astimezone(ZoneInfo(self.zone_name) if self.zone_name else time.tzinfo).replace(
            microsecond=0, tzinfo=None
        )

    def compute_elapsed_seconds(self, start: datetime | None, end: datetime | None) -> float | None:
        """Return `end` − `start` in seconds. For a date-only log, it is a whole number of calendar days."""
        if start is None or end is None:
            return None
        elapsed = end.date() - start.date() if self.is_date_only else end - start
        return elapsed.total_seconds()

    def iter_last_observation_times(self, case_indices: list[int]) -> Iterator[datetime | None]:
        """Yield the last observation time of each case, with the UTC offset of that case's last event."""
        log = self.log
        times = get_last_observation_times(log)
        offsets = find_utc_offsets(log, times)
        if log.times is not None and log.utc_offset_minutes is not None and len(log.times):
            last_event_indices = log.case_offsets[1:] - 1
            offsets = np.where(
                log.times[last_event_indices] == times, log.utc_offset_minutes[last_event_indices], offsets
            )
        for time, offset in zip(times[case_indices].tolist(), offsets[case_indices].tolist(), strict=True):
            yield None if time == NO_TIME else datetime.fromisoformat(format_iso_time(time, offset))

    def compute_local_event_seconds(self) -> list[int | None]:
        """Return the time of each event of the log, on the scale of `to_local_epoch_seconds`."""
        local_times = get_local_times(self.log)
        return np.where(local_times == NO_TIME, np.array(None), local_times // SECOND).tolist()


def parse_iso_time(text: str | None) -> datetime | None:
    """Parse an ISO 8601 time. Without an offset, it is read as UTC."""
    if text is None:
        return None
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def to_local_epoch_seconds(local_time: date) -> int:
    """Return the seconds from 1970-01-01 00:00 in local time to a date or a naive datetime."""
    epoch = datetime(1970, 1, 1) if isinstance(local_time, datetime) else date(1970, 1, 1)
    return (local_time - epoch) // timedelta(seconds=1)
