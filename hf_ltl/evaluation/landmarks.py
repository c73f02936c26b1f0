"""Landmarks: the past states of training cases at which a prediction could have been made."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.logs.event_log import NO_TIME


class Landmarks(NamedTuple):
    """A weighted sample of states. Each array has shape (num_landmarks,), and times are in microseconds."""

    case_indices: NDArray
    event_indices: NDArray  # the latest event, counted over the whole log
    times: NDArray  # `NO_TIME` if that event has none
    idle_times: NDArray  # the time since that event
    weights: NDArray
    is_censored: NDArray  # whether the case runs at the end of the log: a draw from its running probability

    def select(self, indices: NDArray) -> Self:
        """Return the landmarks at `indices`, which may be a mask."""
        return type(self)(*(column[indices] for column in self))


def sample_landmarks(cases: ObservedCases, max_count: int, time_step: int | None) -> Landmarks:
    """Sample landmarks with a fixed seed, in the way that the scored predictions are made.

    Args:
        cases: The training cases.
        max_count: The maximum number of landmarks.
        time_step: None for landmarks at events. Otherwise they are uniform over the time from each case's start to
            the end of the log, at multiples of this many microseconds after an event.

    Returns:
        The landmarks, in the order of the log's events.
    """
    log = cases.log
    rng = np.random.default_rng(0)
    event_count = len(log.activities)
    event_times = np.full(event_count, NO_TIME) if log.times is None else log.times
    if time_step is None:
        events = np.arange(event_count)
        if max_count < event_count:
            events = np.sort(rng.choice(event_count, max_count, replace=False))
        idle_times = np.zeros(len(events), np.int64)
        weights = np.ones(len(events))
    else:
        next_times = np.roll(event_times, -1)
        next_times[log.case_offsets[1:][log.lengths > 0] - 1] = cases.end_time
        gaps = np.where((event_times == NO_TIME) | (next_times == NO_TIME), 0, next_times - event_times).clip(0)
        # Importance sampling favours short gaps, and the start of a gap. A uniform sample would consist mostly of
        # cases that ended long ago.
        cumulative_rates = np.r_[0, np.sqrt(gaps).cumsum()]
        count = min(max_count, 50 * np.count_nonzero(gaps))
        events = (
            cumulative_rates.searchsorted((np.arange(count) + rng.random(count)) / count * cumulative_rates[-1]) - 1
        )
        fractions = rng.uniform(1e-6, 1, count)
        idle_times = (gaps[events] * fractions**2).astype(np.int64) // time_step * time_step
        weights = np.sqrt(gaps[events]) * fractions
    case_indices = log.case_offsets.searchsorted(events, "right") - 1
    is_censored = rng.random(len(events)) < cases.running_probabilities[case_indices]
    return Landmarks(case_indices, events, event_times[events] + idle_times, idle_times, weights, is_censored)
