"""The `timezone` option, applied to a log that has been read."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.logs.event_log import EVENT_TIMES, NO_TIME, EventLog, to_microseconds, to_timestamp_array
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.time_zones import load_time_zone


def localize_log(log: EventLog, zone_name: str) -> EventLog:
    """Read the times that had no UTC offset as local times of a zone, and give every event that zone's offset.

    Args:
        log: The log, in which such times stand as if they were in UTC.
        zone_name: An IANA time zone.

    Returns:
        The log in that zone.
    """
    metadata = log.metadata
    zone = load_time_zone(zone_name)

    def to_utc(local_times: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.where(local_times == NO_TIME, NO_TIME, zone.to_utc(local_times))

    def localize_columns(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        return {
            name: to_timestamp_array(to_utc(to_microseconds(column)))
            if name in metadata.naive_columns and pa.types.is_temporal(column.type)
            else column
            for name, column in columns.items()
        }

    options = replace(metadata.options or LogOptions(), timezone=zone_name)
    log = replace(
        log,
        attributes=localize_columns(log.attributes),
        case_attributes=localize_columns(log.case_attributes),
        metadata=replace(metadata, options=options, naive_columns=frozenset()),
    )
    if log.times is None:
        return log
    if EVENT_TIMES not in metadata.naive_columns:
        return replace(log, utc_offset_minutes=zone.find_offsets(log.times).astype(np.int16))
    return replace(
        log,
        times=to_utc(log.times),
        utc_offset_minutes=zone.find_local_offsets(log.times).astype(np.int16),
        last_started=None if log.last_started is None else to_utc(log.last_started),
    )
