"""A batch of sampled suffixes as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.event_log import concatenate_ranges

_MAX_ELAPSED_SECONDS = 1 << 38  # 8,700 years


class Samples(NamedTuple):
    """Suffixes, with their events concatenated.

    Attributes:
        case_indices: `(num_samples,)` each suffix's case in the context.
        lengths: `(num_samples,)` each suffix's number of events.
        symbols: `(num_events,)` the activities.
        inter_event_times: `(num_events,)` in whole seconds. A suffix's first one counts from the cutoff time.
        value_ids: `(num_events, num_forecast_attributes)` ids in each attribute's `ValueVocabulary`.
    """

    case_indices: NDArray
    lengths: NDArray
    symbols: NDArray
    inter_event_times: NDArray
    value_ids: NDArray

    @property
    def start_indices(self) -> NDArray:
        """`(num_samples,)` the index of each suffix's first event."""
        return self.lengths.cumsum() - self.lengths

    @property
    def event_samples(self) -> NDArray:
        """`(num_events,)` the index of each event's suffix."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def find_events(self, sample_indices: NDArray) -> NDArray:
        """Return the indices of the events of the suffixes at `sample_indices`, in that order."""
        return concatenate_ranges(self.start_indices[sample_indices], self.lengths[sample_indices])

    def select(self, sample_indices: NDArray) -> Samples:
        """Return the suffixes at `sample_indices`, in that order."""
        event_indices = self.find_events(sample_indices)
        return Samples(
            self.case_indices[sample_indices],
            self.lengths[sample_indices],
            self.symbols[event_indices],
            self.inter_event_times[event_indices],
            self.value_ids[event_indices],
        )

    def compute_total_seconds(self) -> NDArray[np.int64]:
        """Return `(num_samples,)` the seconds from the case's cutoff time to each suffix's last event."""
        return np.diff(np.r_[0, self.inter_event_times.cumsum()][np.r_[0, self.lengths.cumsum()]])

    def compute_elapsed_seconds(self) -> NDArray[np.int64]:
        """Return `(num_events,)` the seconds from the case's cutoff time to each event."""
        cumulative_times = np.r_[0, self.inter_event_times.cumsum()]
        return cumulative_times[1:] - np.repeat(cumulative_times[self.start_indices], self.lengths)

    def with_elapsed_seconds(self, seconds: NDArray) -> Samples:
        """Invert `compute_elapsed_seconds`. An event that would precede an earlier one of its suffix gets its time."""
        offsets = self.event_samples * _MAX_ELAPSED_SECONDS
        seconds = np.maximum.accumulate(seconds.clip(0, _MAX_ELAPSED_SECONDS - 1) + offsets) - offsets
        inter_event_times = np.diff(seconds, prepend=0)
        start_indices = self.start_indices[self.lengths > 0]
        inter_event_times[start_indices] = seconds[start_indices]
        return self._replace(inter_event_times=inter_event_times)


def concatenate_samples(batches: Sequence[Samples]) -> Samples:
    """Return the suffixes of all `batches`, in order."""
    return Samples(*map(np.concatenate, zip(*batches, strict=True)))
