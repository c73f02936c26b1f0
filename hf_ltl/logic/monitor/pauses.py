"""The intervals of a log in which a `paused by` clause stops the clock."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.bisection import bisect_ranges
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.syntax.durations import Pause


class PauseTable:
    """The pauses of all cases, in event order.

    The clock's reading is the open time minus the length of every earlier pause, those of other cases included. That
    offset is constant within a case, and only differences are used, so it may overflow.

    Args:
        pause: The clause.
        log_index: The indexed log.
        to_open_time: Converts times to the scale on which the clock runs.
        resume_times: `(num_cases,)` the time at which to end each case's unfinished pause, or None.

    Attributes:
        is_case_timed: `(num_cases,)` whether every event that starts or ends a pause has a time.
        is_case_paused: `(num_cases,)` whether the case's last pause is unfinished.
    """

    def __init__(
        self,
        pause: Pause,
        log_index: LogIndex,
        to_open_time: Callable[[NDArray], NDArray],
        resume_times: NDArray | None,
    ) -> None:
        self._log_index = log_index
        self._to_open_time = to_open_time
        self._can_stop = resume_times is None
        self._starts, self._ends = _find_pause_events(pause, log_index)
        run_lengths = np.diff(self._starts, prepend=0, append=len(log_index.cases))
        self._pause_counts = np.arange(len(run_lengths)).repeat(run_lengths)  # those that start by each event
        case_indices = log_index.cases[self._starts]
        is_unfinished = self._ends == log_index.log.case_offsets[case_indices + 1]
        is_timed = log_index.has_timestamp[self._starts] & (is_unfinished | log_index.has_timestamp[self._ends])
        self.is_case_timed = np.ones(len(log_index.log), bool)
        self.is_case_timed[case_indices[~is_timed]] = False
        self.is_case_paused = np.zeros(len(log_index.log), bool)
        self.is_case_paused[case_indices[is_unfinished]] = True

        start_times = log_index.timestamps[self._starts]
        unfinished_ends = start_times if resume_times is None else np.maximum(resume_times[case_indices], start_times)
        end_times = np.where(is_unfinished, unfinished_ends, log_index.timestamps[self._ends])
        open_starts = to_open_time(start_times * is_timed)
        self._paused_totals = np.r_[0, (to_open_time(end_times * is_timed) - open_starts).cumsum()]
        # These have an entry for "no earlier pause" at index -1.
        self._start_readings = np.append(open_starts - self._paused_totals[:-1], 0)
        self._ends = np.append(self._ends, 0)

    def read_clock(self, events: NDArray, times: NDArray) -> NDArray[np.int64]:
        """Return the clock's reading at `times`, each of which lies between one of `events` and its successor."""
        pause_counts = self._pause_counts[events]
        running_readings = self._to_open_time(times) - self._paused_totals[pause_counts]
        return np.where(self._ends[pause_counts - 1] > events, self._start_readings[pause_counts - 1], running_readings)

    def find_open_times(self, origins: NDArray, readings: NDArray) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the open time at which each origin's case reaches its reading, and whether it stops short of it."""
        case_ends = self._log_index.log.case_offsets[self._log_index.cases[origins] + 1]
        first_pauses = self._pause_counts[origins]
        pause_counts = bisect_ranges(self._start_readings, readings, first_pauses, self._pause_counts[case_ends - 1])
        is_stopped = (self._ends[pause_counts - 1] == case_ends) & self._can_stop
        return readings + self._paused_totals[pause_counts], is_stopped


def _find_pause_events(pause: Pause, log_index: LogIndex) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the event that starts each pause, and the one that ends it or else its case's end offset."""
    pausing_events = log_index.find_events(pause.activities)
    case_ends = log_index.log.case_offsets[log_index.cases[pausing_events] + 1]
    if pause.resume_activities:
        resuming_events = log_index.find_events(pause.resume_activities)
        resuming_events = resuming_events[~np.isin(resuming_events, pausing_events, kind="table")]
        ends = np.append(resuming_events, len(log_index.cases))[resuming_events.searchsorted(pausing_events)]
    else:
        is_run_end = np.diff(pausing_events, append=-1) != 1
        ends = pausing_events[is_run_end][is_run_end.cumsum() - is_run_end] + 1
    ends = np.minimum(ends, case_ends)
    is_start = np.diff(ends, prepend=-1) != 0
    return pausing_events[is_start], ends[is_start]
