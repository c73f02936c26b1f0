"""The state of one monitor after each prefix of a log."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.due_times import DueTimes
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.mp_declare import (
    classify_activations,
    find_activations,
    find_missing_targets,
    get_count_origins,
)
from hf_ltl.logic.timed.monitors import CountBound, ForbiddenTarget, Monitor, Windows
from hf_ltl.logic.timed.templates import Bounds, Component, Constraint
from hf_ltl.logic.timed.zone import UNBOUNDED, Window, create_window
from hf_ltl.logs.calendars import NEVER
from hf_ltl.logs.event_log import NO_TIME


class PrefixHistory:
    """What the events so far mean for one component of a rule. The vectorized monitor judges them.

    A stopped clock is taken to resume at the cutoff time, and no later pause to extend a window.

    Args:
        component: The part of a rule.
        events: The prefixes.
        cutoff_times: `(num_cases,)` time 0 of each case on the clock of `events`, or `NO_TIME`.
        time_unit: The microseconds in one unit of time.
    """

    def __init__(self, component: Component, events: LogIndex, cutoff_times: NDArray[np.int64], time_unit: int) -> None:
        self.component = component
        self._events = events
        self._cutoff_times = cutoff_times
        self._time_unit = time_unit
        self.due_times = DueTimes(component.rule.window, events, cutoff_times) if component.rule.window else None

    def create_monitor(self, case: int, constraint: Constraint) -> Monitor:
        """The state of `constraint` after the prefix of `case`. An overdue target stays pending, with no deadline."""
        if isinstance(constraint, CountBound):
            return self._create_count_monitor(case, constraint)
        has_symbols = constraint.correlation is not None
        if isinstance(constraint, ForbiddenTarget):
            if self._is_untimed(case):
                return Monitor(constraint._replace(earlier=frozenset()))
            forbidden = self._get_live_windows(case, has_symbols)
            if not constraint.has_due_date:
                return Monitor(constraint, forbidden=forbidden)
            forbidden = tuple(sorted(forbidden, key=lambda window: window.upper))
            return Monitor(constraint, available=self._get_due_date_windows(case, ()), forbidden=forbidden)
        if self._is_untimed(case):
            constraint = constraint._replace(lower=0, upper=inf)
        pending = tuple(
            window if window.upper >= 0 else UNBOUNDED._replace(symbol=window.symbol)
            for window in self._iter_windows(case, self._pending_activations, has_symbols)
        )
        available = self._get_live_windows(case, has_symbols) if constraint.accepts_earlier_target else ()
        if constraint.has_due_date:
            available = self._get_due_date_windows(case, (UNBOUNDED,))
        return Monitor(constraint, pending, available)

    @cached_property
    def safe_bounds(self) -> Bounds:
        """Constant bounds with which an event to come satisfies the window, at whatever time it opens."""
        return self.select_bounds(self._duration_ranges) if self._duration_ranges else self.component.nominal_bounds

    @cached_property
    def shortest_bounds(self) -> Bounds:
        """The least duration of each bound. A deadline is then safe, and no wait is longer than it may have to be."""
        ranges = [(minimum, minimum) for minimum, _ in self._duration_ranges]
        return self.select_bounds(ranges) if ranges else self.component.nominal_bounds

    @cached_property
    def _duration_ranges(self) -> list[tuple[int, int]]:
        start_times = self._cutoff_times[self._cutoff_times != NO_TIME]
        if self.due_times is None or not len(start_times):
            return []
        bounds = self.due_times.window.bounds
        return [self.due_times.compute_duration_range(count, unit, start_times) for count, unit in bounds]

    def select_bounds(self, duration_ranges: Sequence[tuple[int, int]]) -> Bounds:
        """Choose the strictest bounds, from the least and the greatest microseconds that each bound can take.

        If no time is safe for both bounds of a required target, the upper one prevails.
        """
        (min_lower, max_lower), *upper_ranges = duration_ranges
        is_prohibition = self.component.is_prohibition
        lower = -(-(min_lower if is_prohibition else max_lower) // self._time_unit)
        if not upper_ranges:
            return lower, inf
        [(min_upper, max_upper)] = upper_ranges
        upper = (max_upper if is_prohibition else min_upper) // self._time_unit
        return lower if min_lower == max_lower else max(min(lower, upper), 1), upper

    @cached_property
    def has_pending_target(self) -> NDArray[np.bool_]:
        """`(num_cases,)` whether a target is still to come, in time or not."""
        if self.component.is_prohibition:
            return np.zeros(len(self._events.log), bool)
        if self.component.semantics is None:
            return self._remaining_counts > 0
        return np.diff(self._pending_activations.searchsorted(self._events.log.case_offsets)) > 0

    def _is_untimed(self, case: int) -> bool:
        """Whether the events to come will have no times, so that no window is held against them."""
        return self.component.rule.window is not None and self._cutoff_times[case] == NO_TIME

    def _create_count_monitor(self, case: int, constraint: CountBound) -> Monitor:
        first_event = self._events.log.case_offsets[case]
        is_empty = first_event == self._events.log.case_offsets[case + 1]
        has_origin = not is_empty or self.component.has_due_date
        if not has_origin and not self._is_untimed(case):
            return Monitor(constraint, is_started=False)
        window = self._get_window(case, int(self._count_origins[case])) if has_origin else None
        if window is None or window.upper < 0:
            window = UNBOUNDED if constraint.is_minimum else None
        return constraint.create_monitor(window, max(int(self._remaining_counts[case]), 0))

    def _get_due_date_windows(self, case: int, default: Windows) -> Windows:
        """The window of the case's latest due date while it is open, or `default` if there is no date."""
        window = self._get_window(case, int(self._events.latest_value_rows[case]))
        if window is None:
            return default
        return (window,) if window.upper >= 0 else ()

    @cached_property
    def _count_origins(self) -> NDArray[np.int64]:
        return get_count_origins(self.component.rule, self._events)

    @cached_property
    def _remaining_counts(self) -> NDArray[np.int64]:
        """`(num_cases,)` how many more activations a count requires, or allows."""
        rule = self.component.rule
        activations = find_activations(rule, self._events)
        is_early, lateness, is_untimed = classify_activations(rule, self._events, activations)
        is_counted = ~is_early & (lateness == 0) & (self.component.is_minimum | ~is_untimed)
        counts = np.diff(activations[is_counted].searchsorted(self._events.log.case_offsets))
        return self.component.count_bound - counts

    @cached_property
    def _pending_activations(self) -> NDArray[np.int64]:
        assert self.component.semantics
        faults = find_missing_targets(self.component.rule, self.component.semantics, self._events)
        return faults.event_indices[faults.is_pending]

    @cached_property
    def _window_sources(self) -> NDArray[np.int64]:
        """The events that a later event can still be paired with: earlier targets, or a prohibition's activations."""
        rule, semantics, events = self.component.rule, self.component.semantics, self._events
        assert semantics
        activations = find_activations(rule, events, semantics.activation_argument)
        sources = activations if semantics.directions == (1,) else events.find_events(self.component.target_activities)
        ends = events.log.case_offsets[events.cases[sources] + 1]
        if semantics.template_variant == "Chain":
            return sources[sources == ends - 1]
        if semantics.template_variant == "Alternate":
            return sources[activations.searchsorted(sources, "right") == activations.searchsorted(ends)]
        return sources

    def _get_live_windows(self, case: int, has_symbols: bool) -> Windows:
        windows = self._iter_windows(case, self._window_sources, has_symbols)
        return tuple(window for window in windows if window.upper >= 0)

    def _iter_windows(self, case: int, sources: NDArray[np.int64], has_symbols: bool) -> Iterator[Window]:
        """The windows that the case's events among `sources` opened. A symbol is the event's index in its case."""
        bounds = self._events.log.case_offsets[case : case + 2]
        start, stop = sources.searchsorted(bounds)
        for event in sources[start:stop].tolist():
            window = self._get_window(case, event)
            if window is None and self.component.is_prohibition:
                continue
            yield (window or UNBOUNDED)._replace(symbol=event - int(bounds[0]) if has_symbols else None)

    def _get_window(self, case: int, origin: int) -> Window | None:
        """The window that `origin` opened, relative to the cutoff time. None if it cannot be measured."""
        if self.due_times is None:
            return UNBOUNDED
        is_measurable, start_times, end_times = self._window_times
        if not is_measurable[origin] or self._is_untimed(case):
            return None
        cutoff_time = int(self._cutoff_times[case])
        lower = max(-((cutoff_time - int(start_times[origin])) // self._time_unit), 0)
        end_time = int(end_times[origin])
        return create_window(0, lower, inf if end_time == NEVER else (end_time - cutoff_time) // self._time_unit)

    @cached_property
    def _window_times(self) -> tuple[NDArray[np.bool_], NDArray[np.int64], NDArray[np.int64]]:
        """For every possible origin: whether its window can be measured, its start, and its end."""
        assert self.due_times
        origins = np.arange(len(self._events.cases) + len(self._events.log) * self.component.has_due_date)
        due_times = self.due_times
        return due_times.is_measurable(origins), due_times.compute_lower(origins), due_times.compute_upper(origins)
