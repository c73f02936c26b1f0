"""Assembly of an `EventLog` from a row per event, which is the last stage of every reader."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import encode_dictionary, to_arrow, to_dictionary_array, to_numpy, to_string_array
from hf_ltl.logs.date_only import impute_times_of_day
from hf_ltl.logs.event_log import (
    EVENT_TIMES,
    NO_TIME,
    TIMESTAMP_TYPE,
    EventLog,
    ParseMetadata,
    get_earliest_times,
    to_timestamp_array,
)
from hf_ltl.logs.lifecycle import START_TIME, ActivityInstances, merge_lifecycle_rows
from hf_ltl.logs.options import NAME_SEPARATOR, LogOptions
from hf_ltl.logs.ordering import argsort_by_keys, sort_oldest_first, sort_rows_by_time
from hf_ltl.logs.spaces import normalize_labels
from hf_ltl.logs.times import ParsedTimes, RowLocator
from hf_ltl.logs.values import merge_equivalent_names
from hf_ltl.options import format_option
lazy from hf_ltl.logs.attributes import AttributeParser

type EncodedLabels = tuple[pa.Array, NDArray]  # the distinct texts, and each row's index among them or -1
type ParsedAttribute = tuple[str, pa.Array, bool]  # name, values, and whether there is one value per case

LIFECYCLE_SKIP_KEY = "lifecycle rows other than complete (--lifecycle all keeps them)"
"""A key of `ParseMetadata.skipped`. It is part of the output of `check`, so it does not depend on the caller."""


@dataclass
class RawEvents:
    """The rows that a reader extracted, in file order. Every row has a case and an activity."""

    case_ids: pa.Array  # (num_cases,)
    case_indices: NDArray  # (num_rows,)
    activity_parts: list[EncodedLabels]  # the columns that are joined into the activity name
    time_candidates: list[ParsedTimes]  # every valid parse of the time column. Empty without that column
    locate_row: RowLocator
    columns: dict[str, str | None]  # for each role, the name of its column or None
    skipped: dict[str, int]  # counts by reason
    lifecycle: Any = None  # (num_rows,)
    instance_ids: Any = None  # (num_rows,): distinguishes overlapping instances of an activity
    tie_break_ranks: NDArray | None = None  # (num_rows,): orders equal times, with priority over file order
    is_document: bool = False  # whether the order of a case's rows is significant by itself, as in XES
    parse_attributes: Callable[[AttributeParser], Iterable[ParsedAttribute]] | None = None


def assemble_log(rows: RawEvents, options: LogOptions) -> EventLog:
    """Sort the rows, merge their lifecycle transitions and parse their attributes.

    Args:
        rows: The output of a reader.
        options: How to read the log.

    Returns:
        The log. Its `metadata.options` include the detected date format and decimal mark.

    Raises:
        LogError: If the order of the events is ambiguous.
    """
    activity_parts = rows.activity_parts
    if not options.is_legacy:
        activity_parts = [normalize_labels(*part) for part in activity_parts]
    names, codes = _join_activity_parts(activity_parts)

    candidates = [times for times in rows.time_candidates if (times.instants != NO_TIME).any()]
    if options.is_legacy:
        candidates = [replace(times, is_date_only=None) for times in candidates]
    order, times = _sort_rows(rows, candidates[0] if candidates else None, options)
    ambiguity_message = _check_date_ambiguity(rows, candidates, order, options) if len(candidates) > 1 else None
    date_format = options.date_format or (times.date_format if times and len(candidates) == 1 else None)

    instances = None
    skipped = dict(rows.skipped)
    warnings: list[str] = []
    if times and (is_date_only := candidates[0].is_date_only) is not None:
        warnings.append(
            f"rows with a date but no time of day: {is_date_only.sum():,}, first at "
            f"{rows.locate_row(int(is_date_only.argmax()))}. Each takes the time of its case's previous row on that "
            "day, or else midnight, so a window can be off by up to a day"
        )
    if rows.lifecycle is not None:
        instances = _merge_lifecycle(rows, order, (names, codes), options)
        warnings += instances.warnings
        options = replace(options, folded=sorted({*(options.folded or ()), *instances.completed_activities}))
        if dropped_count := int((~instances.is_event).sum()):
            skipped[LIFECYCLE_SKIP_KEY] = dropped_count
    columns = {role: name for role, name in rows.columns.items() if name}
    options = replace(options, date_format=date_format)
    event_rows = order[instances.is_event] if instances else order
    start_rows = None if instances is None or options.is_legacy else _get_start_rows(order, instances)

    event_attributes = {}
    case_attributes = {}
    naive_columns = {EVENT_TIMES, START_TIME} if times and times.is_naive else set()
    if rows.parse_attributes:
        parser = AttributeParser(options, date_format)
        for name, column, is_case_attribute in rows.parse_attributes(parser):
            if column.type == pa.timestamp("us"):
                naive_columns.add(name)
                column = column.cast(TIMESTAMP_TYPE)
            if is_case_attribute:
                case_attributes[name] = column
            else:
                event_attributes[name] = _take_event_values(column, event_rows, start_rows)
        skipped |= parser.skipped
        warnings += parser.warnings
        options = replace(options, decimal=parser.decimal_mark)

    log = EventLog(
        rows.case_ids,
        np.r_[0, np.bincount(rows.case_indices[event_rows], minlength=len(rows.case_ids)).cumsum()],
        to_dictionary_array(names, codes[event_rows]),
        times.instants[event_rows] if times else None,
        times.offset_minutes[event_rows] if times and times.offset_minutes.any() else None,
        event_attributes,
        case_attributes,
        metadata=ParseMetadata(columns, skipped, options, ambiguity_message, tuple(warnings), frozenset(naive_columns)),
    )
    if times and times.is_ordinal:
        return replace(log.select(log.sort_by_start()), times=None)
    if times and instances:
        return _add_start_times(log, rows, order, times, instances)
    return log


def _join_activity_parts(parts: list[EncodedLabels]) -> EncodedLabels:
    """Join the columns in `parts` with `NAME_SEPARATOR`, omitting missing values."""
    names, codes = parts[0]
    for part_names, part_codes in parts[1:]:
        pair_keys = codes.astype(np.int64) * (len(part_names) + 1) + part_codes + 1
        pairs, codes = np.unique(pair_keys, return_inverse=True)
        prefixes = names.to_pylist()
        suffixes = ["", *(NAME_SEPARATOR + name for name in part_names.to_pylist())]
        names = to_string_array(
            [prefixes[pair // len(suffixes)] + suffixes[pair % len(suffixes)] for pair in pairs.tolist()]
        )
    names, merged_codes = encode_dictionary(merge_equivalent_names(names))
    return names, merged_codes[codes]


def _sort_rows(
    rows: RawEvents, times: ParsedTimes | None, options: LogOptions
) -> tuple[NDArray[np.intp], ParsedTimes | None]:
    """Return the row indices sorted by case and time, and `times` with imputed times for date-only rows."""
    case_indices = rows.case_indices
    keeps_file_order = options.order == "document"
    if times is None:
        return argsort_by_keys(case_indices), None
    order = argsort_by_keys(case_indices) if keeps_file_order else sort_oldest_first(case_indices, times)
    if rows.tie_break_ranks is not None:
        order = order[argsort_by_keys(case_indices[order], rows.tie_break_ranks[order])]
    times = impute_times_of_day(order, case_indices, times)
    if keeps_file_order and rows.is_document:
        return order, times
    return sort_rows_by_time(order, case_indices, times, None if rows.is_document else rows.locate_row), times


def _check_date_ambiguity(
    rows: RawEvents, candidates: list[ParsedTimes], order: NDArray, options: LogOptions
) -> str | None:
    """Return a message if `candidates` differ in their times. Raise it as `LogError` if they also differ in order."""
    first, *alternatives = candidates
    case_offsets = np.r_[0, np.bincount(rows.case_indices).cumsum()]

    def sort_cases_by_start(times: ParsedTimes) -> NDArray[np.intp]:
        return np.argsort(get_earliest_times(times.instants[order], case_offsets), kind="stable")

    message = None
    for alternative in alternatives:
        is_different = first.instants != alternative.instants
        if not is_different.any():
            continue
        row = int(is_different.argmax())
        dates = np.datetime_as_string(np.array([first.local_times[row], alternative.local_times[row]], "M8[us]"), "D")
        message = (
            f"{rows.locate_row(row)}: the date can be {dates[0]} or {dates[1]}, and no other row resolves the "
            f"ambiguity. Choose with {format_option('date_format', first.date_format)} or "
            f"{format_option('date_format', alternative.date_format)}"
        )
        changes_event_order = (order != _sort_rows(rows, alternative, options)[0]).any()
        if changes_event_order or (sort_cases_by_start(first) != sort_cases_by_start(alternative)).any():
            raise LogError(message)
    return message


def _merge_lifecycle(
    rows: RawEvents, order: NDArray, activity: EncodedLabels, options: LogOptions
) -> ActivityInstances:
    names, codes = activity
    lifecycle = rows.lifecycle.take(to_arrow(order))
    instance_ids = None if rows.instance_ids is None else rows.instance_ids.take(to_arrow(order))
    return merge_lifecycle_rows(rows.case_indices[order], (names, codes[order]), lifecycle, instance_ids, options)


def _get_start_rows(order: NDArray, instances: ActivityInstances) -> NDArray | None:
    """Return each event's start as a row of the file, or -1. Return None if no event has a start."""
    start_rows = instances.start_rows[instances.is_event]
    return np.where(start_rows >= 0, order[start_rows], -1) if (start_rows >= 0).any() else None


def _take_event_values(column: pa.Array, event_rows: NDArray, start_rows: NDArray | None) -> pa.Array:
    """Return the value on each event's row, or if that is null the value on its start row."""
    if start_rows is not None and column.null_count:
        uses_event_row = to_numpy(column.is_valid())[event_rows] | (start_rows < 0)
        event_rows = np.where(uses_event_row, event_rows, start_rows)
    return column.take(to_arrow(event_rows))


def _add_start_times(
    log: EventLog, rows: RawEvents, order: NDArray, times: ParsedTimes, instances: ActivityInstances
) -> EventLog:
    """Add the start times of completed instances as an attribute, and those of running ones as `last_started`."""
    start_rows = _get_start_rows(order, instances) if rows.parse_attributes else None
    if start_rows is not None:
        start_times = to_timestamp_array(times.take(start_rows).instants)
        log = replace(log, attributes={START_TIME: start_times, **log.attributes})

    def compute_latest_times(selected_rows: NDArray) -> NDArray[np.int64]:
        latest_times = np.full(len(log), NO_TIME)
        np.maximum.at(latest_times, rows.case_indices[selected_rows], times.instants[selected_rows])
        return latest_times

    latest_starts = compute_latest_times(order[instances.running_rows])
    is_after_last_event = latest_starts > compute_latest_times(order[instances.is_event])
    if not is_after_last_event.any():
        return log
    return replace(log, last_started=np.where(is_after_last_event, latest_starts, NO_TIME))
