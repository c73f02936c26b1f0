"""Binary search in many ranges of one array at once."""

import numpy as np
from numpy.typing import NDArray


def bisect_ranges(values: NDArray, thresholds: NDArray, starts: NDArray, ends: NDArray) -> NDArray:
    """Return the first index in each sorted range of `values` that reaches its threshold, or the range's end.

    It compares differences, so `values` and `thresholds` may share an offset that has overflowed.
    """
    low = starts.copy()
    high = ends.copy()
    active_rows = np.flatnonzero(low < high)
    while len(active_rows):
        middle = (low[active_rows] + high[active_rows]) // 2
        is_below = values[middle] - thresholds[active_rows] < 0
        low[active_rows[is_below]] = middle[is_below] + 1
        high[active_rows[~is_below]] = middle[~is_below]
        active_rows = active_rows[low[active_rows] < high[active_rows]]
    return low
