"""Right censoring: which cases an export may have truncated, or omitted because of their long duration."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.event_log import NO_TIME, EventLog, get_earliest_times
from hf_ltl.logs.snapshot import get_last_observation_times


def estimate_completion_probability(log: EventLog, cutoff_time: int | None = None) -> NDArray[np.float64]:
    """Estimate the probability that each case completes within its follow-up time, from its start to the cutoff.

    This is the empirical CDF of the durations of the earlier half of the cases. It depends only on a case's start
    time, so selecting cases by it introduces no bias towards short ones.

    Args:
        log: The log.
        cutoff_time: In microseconds. The default is the log's last observation time.

    Returns:
        Probabilities of shape (num_cases,), with 1 for a case without times.
    """
    probabilities = np.ones(len(log))
    if log.times is None:
        return probabilities
    start_times = get_earliest_times(log.times, log.case_offsets)
    has_time = start_times != NO_TIME
    if not has_time.any():
        return probabilities
    start_times = start_times[has_time]
    end_times = get_last_observation_times(log)[has_time]
    durations = np.sort((end_times - start_times)[start_times <= np.median(start_times)])
    follow_up_times = (cutoff_time or end_times.max()) - start_times
    probabilities[has_time] = durations.searchsorted(follow_up_times, "right") / len(durations)
    return probabilities


def has_sufficient_follow_up(completion_probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Find the cases that started early enough to be almost certainly complete.

    Args:
        completion_probabilities: The result of `estimate_completion_probability`, of shape (num_cases,).

    Returns:
        A mask of shape (num_cases,). It always includes the earlier half of the cases.
    """
    return completion_probabilities >= min(0.99, np.median(completion_probabilities))
