"""The examples of the hazard head: running cases at past cutoff times, and what followed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.events import DAY_SECONDS, WEEK_SECONDS, EventBatch
from hf_ltl.forecast.hazard_inputs import CaseFeatures, add_intercase_features, describe_cases
from hf_ltl.forecast.intercase import QueueHistory

_NUM_CUTOFF_TIMES = 400


class HazardExamples(NamedTuple):
    """Each array has one row for each example.

    Attributes:
        features: The case at the cutoff time.
        case_indices: Examples of one case are correlated.
        cutoff_times: In seconds since 1970.
        durations: `(num_examples, num_targets)` the seconds from the cutoff time to each target, or infinity if the log
            does not show it.
        follow_up_times: The seconds from the cutoff time to the end of the observation, at which targets are censored.
    """

    features: CaseFeatures
    case_indices: NDArray
    cutoff_times: NDArray
    durations: NDArray
    follow_up_times: NDArray


def sample_examples(
    events: EventBatch,
    completion_probabilities: NDArray,
    history: QueueHistory,
    tracked_symbols: Sequence[int],
    num_examples: int,
    is_date_only: bool,
    rng: np.random.Generator,
) -> HazardExamples:
    """Sample running cases, both at arbitrary times as in an export and right after an event as in a prefix.

    Args:
        events: The training cases. Each has an event, and its times are known and in ascending order.
        completion_probabilities: `(num_cases,)` the posterior that each case has completed by its cutoff time.
        history: The queues of the whole log.
        tracked_symbols: The activities whose next events are targets.
        num_examples: The approximate maximum. Two thirds are at arbitrary times.
        is_date_only: Whether cutoff times are whole days.
        rng: The source of randomness.

    Returns:
        The examples. Only those at arbitrary times have inter-case features.
    """
    last_indices = events.case_offsets[1:] - 1
    is_complete = rng.random(len(events)) < completion_probabilities
    # Every case is censored at the same time, also a completed one. Otherwise censoring would depend on the outcome.
    observation_ends = np.where(np.isinf(events.censoring_times), np.inf, events.cutoff_times)
    departure_times = np.append(events.times[1:], 0)
    departure_times[last_indices] = np.where(is_complete, events.times[last_indices], events.cutoff_times)

    timed_indices, timed_cutoffs = _sample_waiting_cases(
        events.times, departure_times, 2 * num_examples // 3, is_date_only, rng
    )
    is_followed = np.ones(len(events.times), bool)
    is_followed[last_indices[is_complete]] = False
    prefix_indices = rng.permutation(np.flatnonzero(is_followed))[: num_examples // 3]
    event_indices = np.r_[timed_indices, prefix_indices]
    cutoff_times = np.r_[timed_cutoffs, events.times[prefix_indices]]
    case_indices = events.cases[event_indices]

    target_times = [np.where(is_complete, events.times[last_indices], np.inf)[case_indices]]
    for symbol in tracked_symbols:
        occurrences = np.append(np.flatnonzero(events.symbols == symbol), len(events.symbols))
        next_indices = occurrences[occurrences.searchsorted(event_indices, "right")]
        is_in_case = next_indices <= last_indices[case_indices]
        target_times.append(np.where(is_in_case, events.times.take(next_indices, mode="clip"), np.inf))

    features = describe_cases(events, event_indices, cutoff_times, tracked_symbols)
    add_intercase_features(features, np.arange(len(timed_indices)), history, events, event_indices, cutoff_times)
    durations = np.column_stack(target_times) - cutoff_times[:, None]
    return HazardExamples(
        features, case_indices, cutoff_times, durations, observation_ends[case_indices] - cutoff_times
    )


def _sample_waiting_cases(
    arrival_times: NDArray, departure_times: NDArray, num_examples: int, is_date_only: bool, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return the last event and the cutoff time of cases that are between two events at a random time."""
    # Times near random events follow the log's activity, and skip the empty years before a mistyped one.
    max_offset = min(WEEK_SECONDS, np.ptp(np.quantile(arrival_times, [0.1, 0.9])) / 20)
    times = rng.choice(arrival_times, _NUM_CUTOFF_TIMES) + rng.uniform(0, max_offset, _NUM_CUTOFF_TIMES)
    times = np.sort(times // DAY_SECONDS * DAY_SECONDS if is_date_only else times)
    first_ranks = times.searchsorted(arrival_times)
    time_counts = (times.searchsorted(departure_times) - first_ranks).clip(0)
    pair_offsets = np.r_[0, time_counts.cumsum()]
    pair_indices = rng.choice(pair_offsets[-1], min(num_examples, pair_offsets[-1]), replace=False)
    event_indices = pair_offsets.searchsorted(pair_indices, "right") - 1
    return event_indices, times[first_ranks[event_indices] + pair_indices - pair_offsets[event_indices]]
