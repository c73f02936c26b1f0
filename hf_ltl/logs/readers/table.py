"""Conversion of a table's columns to `RawEvents`. It is shared by every format but XES."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.errors import LogError, add_error_context
from hf_ltl.logs.arrays import combine_chunks, decode_dictionary, encode_dictionary, matches, to_arrow, to_numpy
from hf_ltl.logs.assembly import EncodedLabels, ParsedAttribute, RawEvents, assemble_log
from hf_ltl.logs.attributes import AttributeParser, RawColumn
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.lifecycle import is_lifecycle_column
from hf_ltl.logs.options import NAME_SEPARATOR, LogOptions
from hf_ltl.logs.readers.columns import ColumnRoles, is_lifecycle_name
from hf_ltl.logs.readers.object_centric import create_ocel_error, has_list_cells
from hf_ltl.logs.readers.time_selection import TimeColumnSelector
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.logs.times import ParsedTimes, RowLocator
from hf_ltl.logs.values import encode_labels

_CASE_ATTRIBUTE_PREFIX = re.compile(r"case:|\(case\) ", re.IGNORECASE)  # the conventions of pm4py and Disco


def build_log_from_table(
    data: Mapping[int, Any],
    columns: ColumnRoles,
    options: LogOptions,
    locate_row: RowLocator,
    blank_row_count: int = 0,
    float_cells: Mapping[int, NDArray[np.bool_]] | None = None,
) -> EventLog:
    """Build a log from a table with a row per event.

    Args:
        data: The used columns, by index.
        columns: The role of each column.
        options: How to read them.
        locate_row: Formats a row's location for error messages.
        blank_row_count: The number of blank rows that were already removed from `data`.
        float_cells: For text columns that were made from typed cells, which rows held a floating-point number.

    Returns:
        The log, which may be empty.

    Raises:
        LogError: If the cases, the activities or the times cannot be read.
    """
    names = columns.names
    if not options.is_legacy and has_list_cells(names[columns.case_index], data[columns.case_index]):
        raise create_ocel_error()

    def encode_column(index: int) -> EncodedLabels:
        with add_error_context(f"column {names[index]!r}"):
            return encode_labels(data[index])

    case_ids, case_indices = encode_column(columns.case_index)
    activity_parts = list(map(encode_column, columns.activity_indices))
    is_kept, skipped = _select_rows((case_ids, case_indices), activity_parts[0], columns, locate_row, blank_row_count)
    rows = np.flatnonzero(is_kept)
    if not len(rows):
        return EventLog.create_empty(skipped)
    if len(rows) < len(is_kept):
        data = {index: column.filter(to_arrow(is_kept)) for index, column in data.items()}
        activity_parts = [(texts, codes[rows]) for texts, codes in activity_parts]

    def locate_kept_row(row: int) -> str:
        return locate_row(int(rows[row]))

    used_codes, case_indices = encode_dictionary(to_arrow(case_indices[rows]))  # in order of appearance
    case_ids = case_ids.take(used_codes)
    _check_rounded_ids(case_ids, case_indices, locate_kept_row)

    time_name = None
    time_candidates: list[ParsedTimes] = []
    if not options.ignores_time:
        time_data = {index: data[index] for index in columns.time_indices}
        selector = TimeColumnSelector(columns, time_data, case_indices, options, locate_kept_row)
        time_name, time_candidates = selector.select()

    lifecycle_name = None
    lifecycle = None
    activity_codes = activity_parts[0][1]
    for index in columns.lifecycle_indices:
        if is_lifecycle_name(names[index]) or is_lifecycle_column(data[index], case_indices, activity_codes, options):
            lifecycle_name = names[index]
            lifecycle = data[index]
            break

    roles = {
        "case": names[columns.case_index],
        "activity": NAME_SEPARATOR.join(names[index] for index in columns.activity_indices),
        "timestamp": time_name,
        "lifecycle": lifecycle_name,
    }
    events = RawEvents(
        case_ids, case_indices, activity_parts, time_candidates, locate_kept_row, roles, skipped, lifecycle
    )
    if columns.instance_index is not None:
        events.instance_ids = data[columns.instance_index]
    if columns.tie_break_index is not None:
        events.tie_break_ranks = _parse_ranks(encode_column(columns.tie_break_index))
    if columns.with_attributes:
        time_names = (time_name, *time_name.split(NAME_SEPARATOR)) if time_name else ()
        time_indices = [index for index in columns.time_indices if names[index] in time_names]
        role_indices = (columns.case_index, *columns.activity_indices, *time_indices)
        attribute_data = {index: column for index, column in data.items() if index not in role_indices}
        kept_float_cells = {index: is_float[rows] for index, is_float in (float_cells or {}).items()}
        events.parse_attributes = partial(_parse_attributes, attribute_data, names, case_indices, kept_float_cells)
    return assemble_log(events, options)


def _select_rows(
    cases: EncodedLabels, activities: EncodedLabels, columns: ColumnRoles, locate_row: RowLocator, blank_row_count: int
) -> tuple[NDArray, dict[str, int]]:
    """Return a mask of the rows to keep, and the counts of the other rows by reason."""

    def matches_header(column: EncodedLabels, index: int) -> NDArray:
        texts, codes = column
        return np.append(matches(texts, f"\ufeff?{re.escape(columns.names[index].strip())}"), False)[codes]

    case_codes = cases[1]
    lacks_case = case_codes < 0
    lacks_activity = activities[1] < 0
    lacks_only_case = lacks_case & ~lacks_activity
    is_header = matches_header(activities, columns.activity_indices[0]) & matches_header(cases, columns.case_index)
    masks_by_reason = {
        "blank rows": lacks_case & lacks_activity,
        "rows without a case id": lacks_only_case,
        "rows without an activity": lacks_activity & ~lacks_case,
        "repeated headers": is_header,
    }
    if lacks_only_case.any():
        first_row = int(lacks_only_case.argmax())
        if not lacks_case[:first_row].all() and np.bincount(case_codes[~lacks_case]).max() == 1:
            raise LogError(
                f"{locate_row(first_row)} has no case id, and no id occurs twice, as when cells are merged or "
                "only a case's first row names it. Fill in the id on every row"
            )
    counts = Counter({reason: int(mask.sum()) for reason, mask in masks_by_reason.items()})
    is_kept = ~np.logical_or.reduce(list(masks_by_reason.values()))
    return is_kept, dict(Counter({"blank rows": blank_row_count}) + counts)


def _check_rounded_ids(case_ids: pa.Array, case_indices: NDArray, locate_row: RowLocator) -> None:
    is_rounded = matches(case_ids, r"\d(?:[.,]\d+)?(?-i:E)\+\d\d")
    if is_rounded.any():
        case_index = int(is_rounded.argmax())
        raise LogError(
            f"{locate_row(int((case_indices == case_index).argmax()))}: a spreadsheet has rounded the case id to "
            f"{case_ids[case_index].as_py()}, which merges cases. Export the log again with the ids formatted as text"
        )


def _parse_ranks(column: EncodedLabels) -> NDArray | None:
    values, codes = column
    is_numeric = codes.min() >= 0 and matches(values, r"-?\d+(?:\.\d+)?").all()
    return to_numpy(values.cast(pa.float64()))[codes] if is_numeric else None


def _parse_attributes(
    data: Mapping[int, Any],
    names: Sequence[str],
    case_indices: NDArray,
    float_cells: Mapping[int, NDArray[np.bool_]],
    parser: AttributeParser,
) -> Iterator[ParsedAttribute]:
    """Yield the attributes. A case attribute must have `_CASE_ATTRIBUTE_PREFIX`, and one value within each case."""
    raw_columns: dict[str, RawColumn] = {}
    for index, values in data.items():
        name = (names[index] if parser.options.is_legacy else normalize_spaces(names[index])).strip()
        if not name or name in raw_columns:
            name = f"{name} (column {index + 1})".strip()
        raw_columns[name] = RawColumn(name, values, is_typed_number=float_cells.get(index))
    case_attribute_names = set()
    for name, column in zip(raw_columns, parser.parse_columns(raw_columns.values()), strict=True):
        if column is None:
            continue
        prefix = _CASE_ATTRIBUTE_PREFIX.match(name)
        unprefixed_name = name[prefix.end() :] if prefix else name
        if prefix and unprefixed_name not in case_attribute_names:
            values, codes = encode_dictionary(column)
            has_value = codes >= 0
            case_codes = np.full(case_indices.max() + 1, -1)
            case_codes[case_indices[has_value]] = codes[has_value]
            if (case_codes[case_indices] == codes)[has_value].all():
                case_attribute_names.add(unprefixed_name)
                yield unprefixed_name, decode_dictionary(values, case_codes), True
                continue
        yield name, combine_chunks(column), False
