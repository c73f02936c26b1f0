"""Detection of late outliers: planned or mistyped times, which must not become the cutoff time of an export."""

import numpy as np

from hf_ltl.logs.event_log import NO_TIME, EventLog, get_earliest_times

GAP_RATIO = 9
"""The minimum ratio of a gap to the longest earlier span of k events. A closure of three weeks is 8.9 weekends."""

DRAIN_RATIO = 3
"""The minimum ratio of a gap to the time since the latest case start."""

MIN_REFERENCE_EVENTS = 12
"""Fewer events than this give no estimate of the event rate."""


def find_time_before_outliers(log: EventLog) -> int | None:
    """Find the first gap in the last quarter of a log's events that its own event rate cannot explain.

    Let k events fall within `gap / GAP_RATIO` after a gap. The gap is abnormal if the log never needed that long for k
    events before it, so a log that resumes at its usual rate passes. The rate decays once no new cases start,
    so the gap must also be long against the time for which no case had started. Only ratios of durations are compared,
    and the unit of time is irrelevant. The first quarter of the events is no reference: logs often begin sparsely.
    Nor is the longest earlier gap, or a single closure would hide every outlier.

    Args:
        log: The log. A start after a case's last event counts as an event.

    Returns:
        The last time before that gap in microseconds, or None if there is no such gap.
    """
    if log.times is None:
        return None
    times = log.times if log.last_started is None else np.r_[log.times, log.last_started]
    times = np.sort(times[times != NO_TIME])
    quarter = len(times) // 4
    times = times[quarter:]
    gaps = np.diff(times)
    indices = np.arange(max(len(gaps) - quarter, MIN_REFERENCE_EVENTS), len(gaps))
    # This is the test for k = 1. It follows from the test for any k, and few gaps pass it.
    second_longest_gaps = np.maximum.accumulate(np.minimum(gaps[1:], np.maximum.accumulate(gaps)[:-1]))
    reference_gaps = second_longest_gaps[indices - 2]
    for index in indices[(reference_gaps > 0) & (gaps[indices] / GAP_RATIO > reference_gaps)].tolist():
        window = gaps[index] / GAP_RATIO
        earlier_times = times[: index + 1]
        later_times = times[index + 1 :]
        event_count = np.count_nonzero(later_times - later_times[0] <= window)
        elapsed = np.r_[0, np.minimum(gaps[:index], second_longest_gaps[index - 2]).cumsum()]
        longest_span = (elapsed[event_count:] - elapsed[:-event_count]).max()
        case_starts = get_earliest_times(log.times, log.case_offsets)
        drain_time = earlier_times[-1] - case_starts[case_starts <= earlier_times[-1]].max(initial=earlier_times[0])
        if longest_span < window and drain_time < gaps[index] / DRAIN_RATIO:
            return int(earlier_times[-1])
    return None
