"""Conversions from the other representations of a log: a `Dataset` with a row per case, and lists of traces."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
lazy from datasets import Dataset

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import decode_dictionary, to_numpy, to_string_array
from hf_ltl.logs.event_log import (
    DESCRIPTION_PREFIX,
    EventLog,
    ParseMetadata,
    to_microseconds,
)
from hf_ltl.logs.options import LEGACY_READER, LogOptions, merge_options

_EXPECTED_INPUT = 'a Dataset from load_log, or a list of traces such as [["Register", "Pay"]]'


def get_traces(log: Dataset | EventLog | Iterable[Sequence[str]]) -> list[list[str]]:
    """Return each case's activities.

    Args:
        log: A `Dataset` from `load_log`, an `EventLog`, or an iterable of traces.

    Returns:
        A list of activity names for each case.

    Raises:
        LogError: If `log` has another type, or an activity is not a string.
    """
    if isinstance(log, EventLog):
        return log.traces
    if is_dataset(log):
        return from_dataset(log, attributes=False).traces
    if isinstance(log, Mapping):
        raise LogError(f'expected {_EXPECTED_INPUT}, not a {type(log).__name__}. Pick one part, as in splits["train"]')
    if isinstance(log, str | bytes | os.PathLike) or not isinstance(log, Iterable):
        raise LogError(f"expected {_EXPECTED_INPUT}, not {log!r:.60}")
    traces = []
    for trace in log:
        if type(trace) not in (list, tuple) and (isinstance(trace, str | Mapping) or not isinstance(trace, Iterable)):
            raise LogError(f"expected {_EXPECTED_INPUT}, but {trace!r:.60} is not a list of activities")
        traces.append(list(trace))
    activity_types = set(map(type, chain.from_iterable(traces)))
    if activity_types <= {str}:
        return traces
    if not all(issubclass(activity_type, str) for activity_type in activity_types):
        trace = next(trace for trace in traces if not all(isinstance(name, str) for name in trace))
        raise LogError(f"activities are text, but this trace holds another type: {trace!r:.60}")
    return [list(map(str.__str__, trace)) for trace in traces]  # numpy's strings and enums become plain ones


def as_log(log: Any) -> EventLog:
    """Convert a log in any supported representation to an `EventLog`.

    Args:
        log: Any value that `get_traces` accepts.

    Returns:
        The log. Cases without ids are numbered from 1.

    Raises:
        LogError: If `log` is not a supported representation.
    """
    if isinstance(log, EventLog):
        return log
    if is_dataset(log):
        return from_dataset(log)
    traces = get_traces(log)
    return EventLog.from_traces(_generate_case_ids(len(traces)), traces)


def is_dataset(source: Any) -> bool:
    """Return whether `source` is a `datasets.Dataset`."""
    return hasattr(source, "features") and hasattr(source, "data")  # `isinstance` would import datasets


def has_row_per_case(source: Any) -> bool:
    """Return whether `source` is a `Dataset` whose `activities` column holds lists."""
    return is_dataset(source) and hasattr(source.features.get("activities"), "feature")


def from_dataset(log: Dataset, attributes: bool = True) -> EventLog:
    """Convert a `Dataset` to an `EventLog`. This is the inverse of `EventLog.to_dataset`.

    Args:
        log: A `Dataset` with a row per case. Only the column `activities` is required.
        attributes: Whether to convert the event and case attributes too.

    Returns:
        The log, with the options that are stored in the description of `log`.

    Raises:
        LogError: If a column has the wrong type or length, or the stored options are corrupt.
    """
    if not has_row_per_case(log):
        raise LogError(
            "the Dataset needs a list of 'activities' for each case. load_log makes that from a row per event"
        )

    def get_column(name: str) -> Any:
        """Apply the indices of a select or shuffle in one take. Dataset's row-by-row indexing is far slower."""
        if name not in log.column_names:
            return None
        values = log.data.column(name)
        if log._indices is not None:
            values = values.take(log._indices.column(0))
        return values.combine_chunks()

    def flatten_lists(lists: Any, name: str) -> Any:
        """A null list gives a null per event. Concatenation produces one where a part lacks the column."""
        has_list = to_numpy(lists.is_valid())
        if not hasattr(lists, "value_lengths") or (to_numpy(lists.value_lengths()) != lengths)[has_list].any():
            raise LogError(f"{name!r} must hold a list for each case, as long as its 'activities'")
        if has_list.all():
            return lists.flatten()
        has_value = np.repeat(has_list, lengths)
        return decode_dictionary(lists.flatten(), np.where(has_value, has_value.cumsum() - 1, -1))

    def get_struct_fields(name: str) -> dict[str, Any]:
        struct = get_column(name) if attributes and isinstance(log.features.get(name), Mapping) else None
        return {} if struct is None else dict(zip(struct.type.names, struct.flatten(), strict=True))

    activity_lists = get_column("activities")
    lengths = to_numpy(activity_lists.value_lengths())
    activities = activity_lists.flatten()
    if activities.null_count or (len(activities) and "string" not in str(activities.type)):
        raise LogError("the column 'activities' must hold lists of names, with none missing")
    case_ids = get_column("case_id")
    times = get_column("timestamps")
    utc_offsets = get_column("utc_offsets")
    last_started = get_column("last_started")
    is_transcript = get_column("is_transcript")
    naive_columns = get_column("naive_columns")
    has_naive_columns = naive_columns is not None and not naive_columns.null_count
    try:
        times = times and to_microseconds(flatten_lists(times, "timestamps"))
    except pa.ArrowException:
        raise LogError(f"the column 'timestamps' must hold lists of datetimes, not {times.type}") from None
    return EventLog(
        to_string_array(_generate_case_ids(len(log))) if case_ids is None else case_ids.cast(pa.string()).fill_null(""),
        np.r_[0, lengths.cumsum(dtype=np.int64)],
        activities.cast(pa.string()).dictionary_encode(),
        times if len(log) else None,
        to_numpy(flatten_lists(utc_offsets, "utc_offsets")) if utc_offsets else None,
        {name: flatten_lists(lists, name) for name, lists in get_struct_fields("attributes").items()},
        get_struct_fields("case_attributes"),
        to_microseconds(last_started) if last_started else None,
        ParseMetadata(
            options=_read_options(log.info.description),
            naive_columns=frozenset(naive_columns.flatten().unique().to_pylist() if has_naive_columns else ()),
            is_transcript=is_transcript is not None and is_transcript.true_count > 0,
        ),
    )


def _read_options(description: str) -> LogOptions | None:
    """Parse a Dataset's description. A concatenated Dataset has a record for each of its parts."""
    try:
        records = [json.JSONDecoder().raw_decode(text)[0] for text in description.split(DESCRIPTION_PREFIX)[1:]]
        # A Dataset that the legacy reader saved to disk has no such key.
        parts = [LogOptions(**{"reader_version": LEGACY_READER, **record}) for record in records]
    except ValueError, TypeError:
        raise LogError("the log options in the Dataset's info.description are corrupt. Load the log again") from None
    return merge_options(parts) if parts else None


def _generate_case_ids(case_count: int) -> list[str]:
    return list(map(str, range(1, case_count + 1)))
