"""Inter-case features: what the other cases of a log show at a cutoff time, from past events only.

A case *waits at* its last activity. It arrived there with that event, and departs with its next one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import MISSING
from hf_ltl.forecast.events import EventBatch

INTERCASE_FEATURES = (
    "queue length",
    "queue position",
    "queue position behind the last departure",
    "time since the last departure",
    "time taken by the recent departures",
    "recent waiting time",
    "cases in progress",
    "time taken by the recent completions",
)

_RECENT_EVENT_COUNT = 10
_MIN_TERMINAL_END_RATE = 0.5  # An activity is terminal if this fraction of its events are the last of their case.
# How far a log may fall short of the training log before its counts are taken to be incomplete.
_MIN_RELATIVE_ARRIVAL_RATE = 0.7
_MIN_RELATIVE_COMPLETED_FRACTION = 0.5
_MAX_VARIED_MODE_FRACTION = 0.9  # An attribute varies if its most frequent value is rarer than this.


class QueueHistory:
    """The arrivals at and the departures from each activity.

    Args:
        events: All cases of a log. Events without a time are ignored.
        terminal_symbols: The activities with which cases usually end.
    """

    def __init__(self, events: EventBatch, terminal_symbols: list[int]) -> None:
        departure_times = np.append(events.times[1:], np.inf)
        departure_times[events.case_offsets[1:][events.lengths > 0] - 1] = np.inf
        indices = np.flatnonzero(departure_times >= events.times)
        indices = indices[np.lexsort((events.times[indices], events.symbols[indices]))]
        symbols, starts = np.unique(events.symbols[indices], return_index=True)
        self._queues = {
            symbol: _Queue(events.times[queue_indices], departure_times[queue_indices])
            for symbol, queue_indices in zip(symbols.tolist(), np.split(indices, starts[1:]), strict=False)
        }
        is_terminal = np.isin(events.symbols[indices], terminal_symbols)
        self._completion_times = np.sort(events.times[indices[is_terminal]])
        self._open_arrival_times = np.sort(events.times[indices[~is_terminal]])
        self._open_departure_times = np.sort(departure_times[indices[~is_terminal]])

    def compute_features(self, symbols: NDArray, arrival_times: NDArray, cutoff_times: NDArray) -> NDArray[np.float32]:
        """Describe the queues in which some cases wait. It takes one pass over a queue for each distinct cutoff time.

        Args:
            symbols: `(num_cases,)` each case's last activity.
            arrival_times: `(num_cases,)` the time of that event, in seconds since 1970.
            cutoff_times: `(num_cases,)` no later event is read.

        Returns:
            `(num_cases, len(INTERCASE_FEATURES))`, with NaN for a feature that has too few past events.
        """
        features = np.full((len(symbols), len(INTERCASE_FEATURES)), np.nan, np.float32)
        order = np.lexsort((cutoff_times, symbols))
        group_starts = np.flatnonzero((np.diff(symbols[order]) != 0) | (np.diff(cutoff_times[order]) != 0)) + 1
        for rows in np.split(order, group_starts) if len(order) else ():
            if queue := self._queues.get(int(symbols[rows[0]])):
                for column, values in enumerate(queue.describe(arrival_times[rows], cutoff_times[rows[0]])):
                    features[rows, column] = values
        arrival_counts = self._open_arrival_times.searchsorted(cutoff_times, "right")
        features[:, -2] = arrival_counts - self._open_departure_times.searchsorted(cutoff_times, "right")
        recent_indices = self._completion_times.searchsorted(cutoff_times, "right") - _RECENT_EVENT_COUNT
        features[:, -1] = cutoff_times - np.append(self._completion_times, np.nan)[recent_indices.clip(-1)]
        return features


class _Queue:
    """The waits at one activity, in order of arrival. A wait that has not ended has an infinite departure time."""

    def __init__(self, arrival_times: NDArray, departure_times: NDArray) -> None:
        self.arrival_times = arrival_times
        self.departure_times = departure_times
        self.departure_order = departure_times.argsort(kind="stable")
        self.sorted_departure_times = departure_times[self.departure_order]

    def describe(self, arrival_times: NDArray, cutoff_time: float) -> list[NDArray | float]:
        """Return the first six `INTERCASE_FEATURES`, or only the first two if no case has departed yet."""
        arrival_count = self.arrival_times.searchsorted(cutoff_time, "right")
        waiting_indices = np.flatnonzero(self.departure_times[:arrival_count] > cutoff_time)
        positions = waiting_indices.searchsorted(self.arrival_times.searchsorted(arrival_times))
        departure_count = self.sorted_departure_times.searchsorted(cutoff_time, "right")
        recent_indices = self.departure_order[max(departure_count - _RECENT_EVENT_COUNT, 0) : departure_count]
        if not len(recent_indices):
            return [len(waiting_indices), positions]
        recent_departure_times = self.departure_times[recent_indices]
        return [
            len(waiting_indices),
            positions,
            positions - waiting_indices.searchsorted(recent_indices[-1]),  # Abandoned cases hold nobody up.
            cutoff_time - recent_departure_times[-1],
            cutoff_time - recent_departure_times[0],
            np.log1p(recent_departure_times - self.arrival_times[recent_indices]).mean(),
        ]


@dataclass(frozen=True)
class IntercaseProfile:
    """What a complete export of the training process looks like.

    Attributes:
        terminal_symbols: The activities with which cases usually end.
        min_span_seconds: Nine in ten cases take less. A shorter log lacks cases that are still waiting.
        arrival_rate: The new cases per second.
        completed_fraction: The fraction of the cases whose last activity is terminal.
        varied_attributes: The indices of the attributes whose first value differs between cases.
    """

    terminal_symbols: list[int]
    min_span_seconds: float
    arrival_rate: float
    completed_fraction: float
    varied_attributes: list[int]

    @classmethod
    def fit(cls, events: EventBatch) -> Self:
        """Describe the training log, in which some case must have times."""
        events = _select_timed_cases(events)
        last_indices = events.case_offsets[1:] - 1
        event_counts = np.bincount(events.symbols)
        end_counts = np.bincount(events.symbols[last_indices], minlength=len(event_counts))
        terminal_symbols = np.flatnonzero(end_counts > _MIN_TERMINAL_END_RATE * event_counts).tolist()
        return cls(
            terminal_symbols,
            float(f"{np.nanquantile(np.r_[events.times[last_indices] - events.start_times, 0], 0.9):.2g}"),
            float(f"{_estimate_arrival_rate(events):.2g}"),
            round(_compute_completed_fraction(events, terminal_symbols), 2),
            np.flatnonzero(_compute_mode_fractions(events) < _MAX_VARIED_MODE_FRACTION).tolist(),
        )

    def find_obstacle(self, events: EventBatch) -> str | None:
        """Return why the counts in a log would be wrong, or None if it looks like a complete export."""
        events = _select_timed_cases(events)
        if not len(events) or np.ptp(events.start_times) < self.min_span_seconds:
            return "the log covers too short a time"
        completed_fraction = _compute_completed_fraction(events, self.terminal_symbols)
        if completed_fraction < _MIN_RELATIVE_COMPLETED_FRACTION * self.completed_fraction:
            return "the log lacks the completed cases"
        is_filtered = (_compute_mode_fractions(events)[self.varied_attributes] == 1).any()
        if is_filtered or _estimate_arrival_rate(events) < _MIN_RELATIVE_ARRIVAL_RATE * self.arrival_rate:
            return "the log has only a part of the cases"
        return None


def _select_timed_cases(events: EventBatch) -> EventBatch:
    return events.select(np.flatnonzero((events.lengths > 0) & np.isfinite(events.start_times)))


def _estimate_arrival_rate(events: EventBatch) -> float:
    """Use the middle 80% of the start times, so that a mistyped one has no effect."""
    low, high = np.quantile(events.start_times, [0.1, 0.9])
    return 0.8 * len(events) / max(high - low, 1)


def _compute_completed_fraction(events: EventBatch, terminal_symbols: list[int]) -> float:
    return float(np.isin(events.symbols[events.case_offsets[1:] - 1], terminal_symbols).mean())


def _compute_mode_fractions(events: EventBatch) -> NDArray:
    """Return for each attribute the fraction of the cases that start with its most frequent value, if it has values."""
    first_codes = events.codes[events.case_offsets[:-1]]
    value_counts = (np.bincount(codes, minlength=2)[MISSING + 1 :] for codes in first_codes.T)
    return np.array([counts.max() / counts.sum() if counts.any() else np.nan for counts in value_counts])
