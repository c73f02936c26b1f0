"""Sorting of rows by case and time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import to_arrow, to_numpy
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY
from hf_ltl.logs.times import ParsedTimes, RowLocator
from hf_ltl.options import format_option


def argsort_by_keys(*keys: NDArray) -> NDArray[np.intp]:
    """Return the indices of a stable sort by `keys`, the primary key first. Arrow sorts much faster than numpy."""
    table = pa.table({str(index): to_arrow(key) for index, key in enumerate(keys)})
    return to_numpy(pc.sort_indices(table, [(name, "ascending") for name in table.column_names])).view(np.intp)


def sort_oldest_first(case_indices: NDArray, times: ParsedTimes) -> NDArray[np.intp]:
    """Sort rows by case and then in file order, which is reversed if the file lists its newest rows first.

    Args:
        case_indices: Each row's case index, of shape (num_rows,).
        times: Each row's time.

    Returns:
        Row indices of shape (num_rows,).
    """
    order = argsort_by_keys(case_indices)
    steps = _compute_time_steps(times, order, case_indices)
    if not steps.any():  # no case has two different times, so compare rows across cases
        steps = _compute_time_steps(times, np.arange(len(case_indices)), np.zeros_like(case_indices))
    if (steps < 0).sum() > 10 * (steps > 0).sum():
        return len(case_indices) - 1 - argsort_by_keys(case_indices[::-1])
    return order


def _compute_time_steps(times: ParsedTimes, rows: NDArray, groups: NDArray) -> NDArray[np.int64]:
    """Return the differences in time between consecutive `rows` of one group, for their signs."""

    def compute_differences(values: NDArray, selected_rows: NDArray) -> NDArray:
        return np.diff(values[selected_rows])[np.diff(groups[selected_rows]) == 0]

    rows = rows[times.instants[rows] != NO_TIME]
    if times.is_date_only is None:
        return compute_differences(times.instants, rows)
    # A date says nothing about the order within its day.
    timestamp_steps = compute_differences(times.instants, rows[~times.is_date_only[rows]])
    return np.r_[timestamp_steps, compute_differences(times.local_times // DAY, rows)]


def sort_rows_by_time(
    order: NDArray, case_indices: NDArray, times: ParsedTimes, locate_row: RowLocator | None
) -> NDArray[np.intp]:
    """Stably sort each case's rows by time. A row without a time stays directly after its predecessor.

    Args:
        order: The row indices sorted by case, of shape (num_rows,). It breaks ties.
        case_indices: Each row's case index, of shape (num_rows,).
        times: Each row's time.
        locate_row: Formats a row's location for the error. None disables the error.

    Returns:
        Row indices of shape (num_rows,).

    Raises:
        LogError: If a row has no time and its case's rows are unsorted, since its position is then meaningless.
    """
    case_indices = case_indices[order]
    instants = times.instants[order]
    nanoseconds = times.nanoseconds[order]
    is_missing = instants == NO_TIME
    if is_missing.any():  # forward-fill within each case
        is_fill_source = ~is_missing | np.r_[True, np.diff(case_indices) != 0]
        source_indices = np.maximum.accumulate(np.where(is_fill_source, np.arange(len(order)), 0))
        instants = instants[source_indices]
        nanoseconds = nanoseconds[source_indices]
    is_decreasing = (instants[1:] < instants[:-1]) | ((instants[1:] == instants[:-1]) & (np.diff(nanoseconds) < 0))
    is_case_unsorted = np.zeros(case_indices[-1] + 1, bool)
    is_case_unsorted[case_indices[1:][is_decreasing & (np.diff(case_indices) == 0)]] = True
    needs_sorting = is_case_unsorted[case_indices]
    has_unknown_position = is_missing & needs_sorting
    if locate_row and has_unknown_position.any():
        raise LogError(
            f"{locate_row(int(order[has_unknown_position].min()))} has no time, and its case's rows are not in time "
            "order, so its position in the case is unknown. Fill in the time, or keep the order of the rows with "
            f"{format_option('timestamp', 'none')}"
        )
    indices = np.flatnonzero(needs_sorting)
    order = order.copy()
    order[indices] = order[indices][argsort_by_keys(case_indices[indices], instants[indices], nanoseconds[indices])]
    return order
