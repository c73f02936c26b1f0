"""The prefixes of held-out cases on which a forecast is scored."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.event_log import NO_TIME, EventLog
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import get_last_observation_times


def sample_prefixes(log: EventLog, max_prefixes: int) -> tuple[NDArray, NDArray]:
    """Select the prefixes of a log, from the first event to the complete case.

    Args:
        log: The cases.
        max_prefixes: If there are more prefixes, this many are sampled with a fixed seed.

    Returns:
        The case indices and the prefix lengths, each of shape (num_prefixes,).
    """
    event_count = len(log.activities)
    event_indices = np.arange(event_count)
    if max_prefixes < event_count:
        event_indices = np.sort(np.random.default_rng(0).choice(event_count, max_prefixes, replace=False))
    case_indices = log.case_offsets.searchsorted(event_indices, "right") - 1
    return case_indices, event_indices - log.case_offsets[case_indices] + 1


def compute_remaining_seconds(log: EventLog, case_indices: NDArray, prefix_lengths: NDArray) -> NDArray:
    """Compute the true remaining time after each prefix.

    Args:
        log: The completed cases, with timestamps.
        case_indices: Shape (num_prefixes,).
        prefix_lengths: Shape (num_prefixes,).

    Returns:
        Seconds, of shape (num_prefixes,). NaN marks a prefix that is not scored: its last event has no timestamp, it is
        the complete case, or it has one event and the log has cases of more than two.
    """
    assert log.times is not None
    last_event_times = log.times[log.case_offsets[case_indices] + prefix_lengths - 1]
    min_length = min(2, log.lengths.max() - 1)
    is_scored = (last_event_times != NO_TIME) & (prefix_lengths < log.lengths[case_indices])
    is_scored &= prefix_lengths >= min_length
    return np.where(is_scored, (get_last_observation_times(log)[case_indices] - last_event_times) / SECOND, np.nan)
