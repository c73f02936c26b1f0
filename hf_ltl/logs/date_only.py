"""Times for the rows that have only a date, in a column whose other rows have a time of day."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY
from hf_ltl.logs.ordering import argsort_by_keys
from hf_ltl.logs.times import ParsedTimes


def impute_times_of_day(order: NDArray, case_indices: NDArray, times: ParsedTimes) -> ParsedTimes:
    """Give each date-only row the latest time that precedes it in its case on that day, if there is one.

    A stable sort by time then keeps the row's position within its day.

    Args:
        order: The row indices sorted by case and then in file order, of shape (num_rows,).
        case_indices: Each row's case index, of shape (num_rows,).
        times: Each row's time.

    Returns:
        `times` with the imputed values.
    """
    if times.is_date_only is None:
        return times
    days = times.local_times // DAY
    rows = order[times.instants[order] != NO_TIME]
    rows = rows[argsort_by_keys(case_indices[rows], days[rows])]
    # Ranks increase from one case and day to the next, so a running maximum never crosses from one to the other.
    time_order = argsort_by_keys(case_indices[rows], days[rows], times.instants[rows], times.nanoseconds[rows])
    ranks = np.argsort(time_order)
    latest_rows = rows[time_order[np.maximum.accumulate(ranks)]]
    source_rows = np.arange(len(case_indices))
    source_rows[rows] = np.where(times.is_date_only[rows], latest_rows, rows)
    return times.take(source_rows)
