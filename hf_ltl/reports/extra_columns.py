"""The log attributes that the `show` option adds to the worklist as columns."""

import math
from collections.abc import Iterable
from datetime import date

import numpy as np
import pyarrow as pa

from hf_ltl.errors import InputError, suggest_names
from hf_ltl.logs.arrays import decode_dictionary, to_numpy
from hf_ltl.logs.event_log import NO_TIME, EventLog, get_latest_times, shift_times, to_microseconds
from hf_ltl.logs.local_time import DAY, find_utc_offsets
from hf_ltl.logs.readers.names import find_column_index
from hf_ltl.options import format_option

type CellValue = str | float | date | None


def get_extra_columns(log: EventLog, show: Iterable[str], option: str = "show") -> dict[str, list[CellValue]]:
    """Look up attributes for each case.

    Args:
        log: The cases.
        show: The attribute names. The case, activity and timestamp columns are skipped, as the worklist has them.
        option: The option that gave the names, for the error message.

    Returns:
        For each attribute and case, the last non-null event value, or otherwise the case attribute's value.

    Raises:
        InputError: If the log has no column with one of the names.
    """
    attribute_names = list({**log.attributes, **log.case_attributes})
    requested_names = [show] if isinstance(show, str) else show
    columns = {}
    for requested_name in requested_names:
        name = _find_attribute(attribute_names, requested_name)
        if name is not None:
            columns[name] = _get_case_values(log, name)
        elif find_column_index(list(log.metadata.columns.values()), requested_name) is None:
            if attribute_names:
                hint = f"The nearest are {suggest_names(requested_name, attribute_names)}"
            else:
                hint = "It has only cases, activities and times"
            raise InputError(
                f"{format_option(option)} {requested_name!r}: the log has no such column, or no value in it. {hint}"
            )
    return columns


def _find_attribute(attribute_names: list[str], requested_name: str) -> str | None:
    for candidate in (requested_name, requested_name.removeprefix("case:").removeprefix("(case) ")):
        index = find_column_index(attribute_names, candidate)
        if index is not None:
            return attribute_names[index]
    return None


def _get_case_values(log: EventLog, name: str) -> list[CellValue]:
    case_values = _to_cell_values(log.case_attributes.get(name, pa.nulls(len(log))), log)
    column = log.attributes.get(name)
    if column is None:
        return case_values
    valid_indices = np.where(to_numpy(column.is_valid()), np.arange(len(column)), NO_TIME)
    last_valid_indices = get_latest_times(valid_indices, log.case_offsets)  # the maximum within each case
    event_values = _to_cell_values(decode_dictionary(column, last_valid_indices), log)
    return [
        case_value if event_value is None else event_value
        for event_value, case_value in zip(event_values, case_values, strict=True)
    ]


def _to_cell_values(column: pa.Array, log: EventLog) -> list[CellValue]:
    if pa.types.is_timestamp(column.type):
        return _to_local_times(to_microseconds(column), log)
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.string())
    values = column.to_pylist()
    return [str(value) if isinstance(value, float) and not math.isfinite(value) else value for value in values]


def _to_local_times(utc_times: np.ndarray, log: EventLog) -> list[CellValue]:
    """Return local datetimes, or dates if all are midnight, locally or in UTC (as a date without a zone is parsed)."""
    has_time = utc_times != NO_TIME
    local_times = shift_times(utc_times, find_utc_offsets(log, utc_times))
    for times in (utc_times, local_times):
        if not (times[has_time] % DAY).any():
            return times.view("M8[us]").astype("M8[D]").tolist()
    return local_times.view("M8[us]").astype("M8[s]").tolist()
