"""Moving sampled events into the hours of the rules' calendars."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.samples import Samples
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.weekly_profile import BIN_SECONDS, NUM_WEEKLY_BINS, find_active_bins, find_weekly_bins
from hf_ltl.logic.rules import Rules
from hf_ltl.logs.calendars import MINUTES_PER_DAY, CalendarClock
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY, SECOND
from hf_ltl.logs.time_zones import UTC_ZONE, TimeZone


class OpeningHours:
    """Each activity follows the calendar of the first rule that names it, or else the first calendar.

    Args:
        rules: Rules of which at least one has a calendar.
        feature_extractor: The activities and, in its time encoder, the hours in which they occur.
        zone: The log's time zone.
        cutoff_times: `(num_cases,)` the time from which each case's suffixes count, or `NO_TIME`.
        is_date_only: Whether times are local dates. A date is then open if it has any hours.
    """

    def __init__(
        self,
        rules: Rules,
        feature_extractor: EventFeatureExtractor,
        zone: TimeZone,
        cutoff_times: NDArray[np.int64],
        is_date_only: bool,
    ) -> None:
        assert feature_extractor.time_encoder
        calendars = rules.used_calendars
        counts = feature_extractor.time_encoder.weekly_counts.numpy(force=True)
        if is_date_only:
            zone = UTC_ZONE
            calendars = [calendar.with_whole_days() for calendar in calendars]
            counts = counts.reshape(len(counts), 7, -1).sum(axis=2).repeat(NUM_WEEKLY_BINS // 7, axis=1)
        self._zone = zone
        self._cutoff_times = cutoff_times
        self._resolution_seconds = DAY // SECOND if is_date_only else 1
        self._clocks = [CalendarClock.from_log_zone(calendar, zone) for calendar in calendars]
        self._clock_indices = np.zeros(len(feature_extractor.activities), np.intp)
        for rule in reversed(rules.members):
            if rule.window and rule.window.calendar:
                symbols = feature_extractor.find_symbols(rule.activities)
                self._clock_indices[symbols] = rules.used_calendars.index(rule.window.calendar)

        self._is_active = np.zeros(counts.shape, bool)
        bin_minutes = (np.arange(NUM_WEEKLY_BINS) * BIN_SECONDS + BIN_SECONDS // 2) // 60
        latest_time = cutoff_times.max(initial=0)
        for index, clock in enumerate(self._clocks):
            shift = clock.zone.find_offsets(latest_time) - zone.find_offsets(latest_time)
            is_closed = ~clock.calendar.is_open_weekly((bin_minutes + shift) % (7 * MINUTES_PER_DAY))
            self._is_active[self._clock_indices == index] = find_active_bins(counts, is_closed)[
                self._clock_indices == index
            ]

    def find_closed_events(self, samples: Samples) -> NDArray[np.bool_]:
        """Return `(num_events,)` whether each event's calendar is closed at its time."""
        seconds = samples.compute_elapsed_seconds()
        return self._round_up(samples.symbols, self._get_start_times(samples), seconds) > seconds

    def move_unlikely_events(self, samples: Samples) -> Samples:
        """Move an event to the next opening if its calendar is closed, and its activity is rare at that hour."""
        start_times = self._get_start_times(samples)
        seconds = samples.compute_elapsed_seconds()
        open_seconds = self._round_up(samples.symbols, start_times, seconds)
        closed_events = np.flatnonzero(open_seconds > seconds)
        local_times = self._zone.to_local(start_times[closed_events] + seconds[closed_events] * SECOND)
        is_active = self._is_active[samples.symbols[closed_events], find_weekly_bins(local_times // SECOND)]
        open_seconds[closed_events[is_active]] = seconds[closed_events[is_active]]
        return samples.with_elapsed_seconds(open_seconds)

    def move_earlier(self, samples: Samples, end_position: int | None = None) -> Samples:
        """Move each event in closed time to the last open time, or to the next opening if that time is past.

        The events from `end_position` in each suffix keep their times.
        """
        start_times = self._get_start_times(samples)
        seconds = samples.compute_elapsed_seconds()
        earlier_seconds = self._apply(CalendarClock.round_down, samples.symbols, start_times, seconds) // SECOND
        later_seconds = self._round_up(samples.symbols, start_times, seconds)
        earlier_seconds -= earlier_seconds % self._resolution_seconds
        moved_seconds = np.where(earlier_seconds < 0, later_seconds, earlier_seconds)
        if end_position is not None:
            positions = np.arange(len(seconds)) - samples.start_indices.repeat(samples.lengths)
            moved_seconds = np.where(positions < end_position, moved_seconds, seconds)
        return samples.with_elapsed_seconds(moved_seconds)

    def move_later(self, samples: Samples, first_position: int = 0) -> Samples:
        """From `first_position` in each suffix, delay events until an opening. No inter-event time gets shorter."""
        start_times = self._get_start_times(samples)
        seconds = samples.compute_elapsed_seconds()
        start_indices = samples.start_indices
        for position in range(first_position, samples.lengths.max(initial=0)):
            events = start_indices[samples.lengths > position] + position
            min_seconds = samples.inter_event_times[events] + (seconds[events - 1] if position else 0)
            seconds[events] = self._round_up(samples.symbols[events], start_times[events], min_seconds)
        return samples.with_elapsed_seconds(seconds)

    def _get_start_times(self, samples: Samples) -> NDArray[np.int64]:
        return self._cutoff_times[samples.case_indices].repeat(samples.lengths)

    def _round_up(self, symbols: NDArray, start_times: NDArray, seconds: NDArray) -> NDArray[np.int64]:
        return -(-self._apply(CalendarClock.round_up, symbols, start_times, seconds) // SECOND)

    def _apply(
        self,
        method: Callable[[CalendarClock, NDArray], NDArray],
        symbols: NDArray,
        start_times: NDArray,
        seconds: NDArray,
    ) -> NDArray[np.int64]:
        """Apply a method of each event's clock, and return the microseconds since `start_times`."""
        microseconds = seconds * SECOND
        clock_indices = np.where(start_times == NO_TIME, -1, self._clock_indices[symbols])
        for index, clock in enumerate(self._clocks):
            events = np.flatnonzero(clock_indices == index)
            microseconds[events] = method(clock, start_times[events] + microseconds[events]) - start_times[events]
        return microseconds
