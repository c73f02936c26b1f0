"""A batch of cases as numeric arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import MISSING
from hf_ltl.logs.event_log import concatenate_ranges
from hf_ltl.logs.local_time import DAY, SECOND

DAY_SECONDS = DAY // SECOND
WEEK_SECONDS = 7 * DAY_SECONDS


@dataclass(frozen=True, eq=False)
class EventBatch:
    """The concatenated events of several cases, without those whose activity the model does not know.

    Times are seconds since 1970, and NaN if missing.

    Attributes:
        case_offsets: `(num_cases + 1,)` the index of each case's first event, and then `num_events`.
        symbols: `(num_events,)` each event's symbol.
        times: `(num_events,)` each event's time.
        utc_offset_seconds: `(num_events,)` each event's local time minus UTC.
        codes: `(num_events, num_attributes)` the codes from `AttributeEncoder`.
        values: `(num_events, num_forecast_attributes)` ids that are equal for equal values, and -1 if missing.
        start_times: `(num_cases,)` each case's earliest time.
        cutoff_times: `(num_cases,)` the time up to which each case is observed.
        censoring_times: `(num_cases,)` a lower bound on the next inter-event time. Infinite for a completed case.
    """

    case_offsets: NDArray[np.int64]
    symbols: NDArray[np.int32]
    times: NDArray[np.float64]
    utc_offset_seconds: NDArray[np.float32]
    codes: NDArray[np.int16]
    values: NDArray[np.int32]
    start_times: NDArray[np.float64]
    cutoff_times: NDArray[np.float64]
    censoring_times: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.start_times)

    def select(self, case_indices: NDArray) -> Self:
        """Return a batch of the cases at `case_indices`, in that order."""
        lengths = self.lengths[case_indices]
        event_indices = concatenate_ranges(self.case_offsets[case_indices], lengths)
        event_columns = (self.symbols, self.times, self.utc_offset_seconds, self.codes, self.values)
        case_columns = (self.start_times, self.cutoff_times, self.censoring_times)
        return type(self)(
            np.r_[0, lengths.cumsum()],
            *(column[event_indices] for column in event_columns),
            *(column[case_indices] for column in case_columns),
        )

    def append_at_cutoff(self, symbols: NDArray) -> Self:
        """Return a batch in which each case has one more event, of `symbols`, at its cutoff time and without values."""
        end_indices = self.case_offsets[1:]
        return replace(
            self,
            case_offsets=self.case_offsets + np.arange(len(self) + 1),
            symbols=np.insert(self.symbols, end_indices, symbols),
            times=np.insert(self.times, end_indices, self.cutoff_times),
            utc_offset_seconds=np.insert(
                self.utc_offset_seconds, end_indices, self._gather_last(self.utc_offset_seconds, 0)
            ),
            codes=np.insert(self.codes, end_indices, MISSING, axis=0),
            values=np.insert(self.values, end_indices, -1, axis=0),
            censoring_times=np.zeros(len(self)),
        )

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """`(num_cases,)` the number of events in each case."""
        return np.diff(self.case_offsets)

    @cached_property
    def cases(self) -> NDArray[np.intp]:
        """`(num_events,)` each event's case index."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> NDArray[np.intp]:
        """`(num_events,)` each event's index within its case."""
        return np.arange(len(self.symbols)) - self.case_offsets[self.cases]

    @property
    def preceding_tokens(self) -> NDArray[np.intp]:
        """`(num_events,)` the index of the token before each event, among each case's BOS and events end to end."""
        return np.arange(len(self.symbols)) + self.cases

    @property
    def final_tokens(self) -> NDArray[np.intp]:
        """`(num_cases,)` the index of each case's last token, counted likewise."""
        return self.case_offsets[1:] + np.arange(len(self))

    def find_padded_indices(self, sequence_length: int) -> NDArray[np.intp]:
        """Return `(num_tokens,)` each token's index in a flattened batch whose rows are padded to that length."""
        return concatenate_ranges(sequence_length * np.arange(len(self)), self.lengths + 1)

    @cached_property
    def inter_event_times(self) -> NDArray[np.float64]:
        """`(num_events,)` the inter-event times, clipped at 0. NaN for a case's first event."""
        return np.where(self.positions, np.diff(self.times, prepend=np.nan).clip(0), np.nan)

    @cached_property
    def latest_codes(self) -> NDArray[np.int16]:
        """`(num_events, num_attributes)` each attribute's latest code in the case, up to and including each event."""
        is_source = (self.codes != MISSING) | (self.positions == 0)[:, None]
        source_events = np.maximum.accumulate(is_source * np.arange(len(self.codes), dtype=np.int32)[:, None])
        return np.take_along_axis(self.codes, source_events, axis=0)

    @cached_property
    def clocks(self) -> NDArray[np.float32]:
        """`(num_events, 3)` each event's inter-event time, case age and local time of week, in seconds."""
        case_ages = self.times - self.start_times[self.cases]
        return _stack_clocks(self.inter_event_times, case_ages, self.times + self.utc_offset_seconds)

    @property
    def previous_clocks(self) -> NDArray[np.float32]:
        """`(num_events, 3)` the `clocks` of each event's predecessor, or NaN for a case's first event."""
        return np.where(self.positions[:, None], np.roll(self.clocks, 1, axis=0), np.nan)

    @property
    def last_clocks(self) -> NDArray[np.float32]:
        """`(num_cases, 3)` the `clocks` of each case's last event, or NaN for an empty case."""
        return self._gather_last(self.clocks, np.nan)

    @property
    def cutoff_clocks(self) -> NDArray[np.float32]:
        """`(num_cases, 3)` the `clocks` that an event at each case's cutoff time would have."""
        return _stack_clocks(
            self.cutoff_times - self._gather_last(self.times, np.nan),
            self.cutoff_times - self.start_times,
            self.cutoff_times + self._gather_last(self.utc_offset_seconds, 0),
        )

    def _gather_last(self, column: NDArray, default: float) -> NDArray:
        """Return the entry of `column`, `(num_events, ...)`, at each case's last event, or else `default`."""
        entries = np.full((len(self), *column.shape[1:]), default, column.dtype)
        entries[self.lengths > 0] = column[self.case_offsets[1:][self.lengths > 0] - 1]
        return entries

    def find_copy_sources(self, attribute_index: int, num_activities: int) -> tuple[NDArray, NDArray]:
        """Find, for each activity, the latest event in the same case from which a value can be copied.

        Args:
            attribute_index: A column of `values`.
            num_activities: The number of activities that the model knows.

        Returns:
            Event indices, or -1 if no event of that activity has a value: `(num_events, num_activities)` before each
            event, and `(num_cases, num_activities)` after each case's last event.
        """
        sources = np.full((len(self.symbols) + 1, num_activities), -1)
        events_with_value = np.flatnonzero(self.values[:, attribute_index] >= 0)
        sources[events_with_value + 1, self.symbols[events_with_value]] = events_with_value
        sources = np.maximum.accumulate(sources)
        before_event = sources[:-1]
        after_case = sources[self.case_offsets[1:]]
        first_events = self.case_offsets[:-1, None]
        return (
            np.where(before_event < first_events[self.cases], -1, before_event),
            np.where(after_case < first_events, -1, after_case),
        )


def _stack_clocks(inter_event_times: NDArray, case_ages: NDArray, local_times: NDArray) -> NDArray[np.float32]:
    """Unlike the time since 1970, these three are precise enough in float32, and MPS has no float64."""
    return np.stack([inter_event_times, case_ages, local_times % WEEK_SECONDS], axis=1, dtype=np.float32)
