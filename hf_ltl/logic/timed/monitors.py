"""Nondeterministic monitors for the events that are still to come.

Every Declare template decomposes into the first three constraints below. An event is a symbol: an activity name when
suffixes are searched, and an event index when the times of one suffix are scheduled. A step returns each way in which
the event can be accepted, with the windows that its time must then lie in. The preferred way comes first.
"""

from collections.abc import Callable, Hashable, Iterator
from itertools import product, takewhile
from math import inf
from typing import Any, NamedTuple

from hf_ltl.logic.timed.zone import UNBOUNDED, Window, create_window

type Symbols = frozenset[Hashable]
type Windows = tuple[Window, ...]
type Alternative = tuple[Monitor, Windows]  # the next state, and the guards on the event's time
type Correlation = Callable[[Any, Any], bool] | None

_UNTIMED_WINDOWS: tuple[Windows, ...] = ((), (UNBOUNDED,))


class Monitor(NamedTuple):
    """The state of one constraint. It accepts when nothing is pending. Windows are in chronological order."""

    constraint: RequiredTarget | ForbiddenTarget | CountBound | ImmediateResume
    pending: Windows = ()
    """Each needs a target."""
    available: Windows = ()
    """An activation inside one of these has an earlier target. With a due date: its window, until that closes."""
    forbidden: Windows = ()
    """The constraint's forbidden events must stay outside all of these."""
    remaining_count: int = 0
    """For a `CountBound`: how many more activations are required, or allowed."""
    is_started: bool = True
    """False for a `CountBound` whose window starts at the next event, because the case has none yet."""


class RequiredTarget(NamedTuple):
    """Each activation needs a target: Response, Precedence and Responded Existence, also Alternate and Chain."""

    activations: Symbols
    targets: Symbols
    lower: int
    upper: float
    variant: str  # "Chain", "Alternate" or ""
    accepts_earlier_target: bool
    accepts_later_target: bool
    correlation: Correlation = None  # of an activation and a target
    has_due_date: bool = False  # whether every activation's window is the one in `Monitor.available`

    def step(self, monitor: Monitor, symbol: Hashable, variable: int) -> Iterator[Alternative]:
        is_activation = symbol in self.activations
        is_target = symbol in self.targets
        closes_scope = self.variant == "Chain" or (self.variant == "Alternate" and is_activation)
        if not (is_activation or is_target or closes_scope):
            yield monitor, ()
            return

        opened = create_window(variable, self.lower, self.upper, symbol if self.correlation else None)
        available = () if closes_scope and not self.has_due_date else monitor.available
        if is_target and self.accepts_earlier_target:
            available += (opened,)
        for fulfilled in self._iter_fulfilled(monitor, symbol) if is_target else [()]:
            pending = tuple(window for window in monitor.pending if window not in fulfilled)
            if pending and closes_scope:
                continue
            if not is_activation:
                yield Monitor(self, pending, available), fulfilled
                continue
            if self.has_due_date:
                for window in available:
                    yield (
                        Monitor(self, (*pending, window._replace(symbol=opened.symbol)), available),
                        (*fulfilled, window),
                    )
                continue
            for window in reversed(monitor.available):
                if not self.correlation or self.correlation(symbol, window.symbol):
                    yield Monitor(self, pending, available), (*fulfilled, window)
            if self.accepts_later_target:
                yield Monitor(self, (*pending, opened), available), fulfilled

    def _iter_fulfilled(self, monitor: Monitor, target: Hashable) -> Iterator[Windows]:
        """The sets of pending windows that `target` can fulfil. Older windows open first, so each set is a prefix."""
        windows = tuple(
            window for window in monitor.pending if not self.correlation or self.correlation(window.symbol, target)
        )
        open_count = len(list(takewhile(lambda window: window.lower == 0, windows)))
        for count in range(len(windows), open_count - 1, -1):
            yield windows[:count]

    def remove_time(self, monitor: Monitor) -> Monitor:
        untimed = self._replace(lower=0, upper=inf)
        return Monitor(untimed, _UNTIMED_WINDOWS[bool(monitor.pending)], _UNTIMED_WINDOWS[bool(monitor.available)])

    def list_untimed_monitors(self) -> list[Monitor]:
        states = product(_UNTIMED_WINDOWS, repeat=2)
        return [self.remove_time(Monitor(self, pending, available)) for pending, available in states]


class ForbiddenTarget(NamedTuple):
    """No event of `later` may lie in the window that an event of `earlier` opens: the Not templates."""

    earlier: Symbols
    later: Symbols
    lower: int
    upper: float
    is_chain: bool
    correlation: Correlation = None  # of the earlier and the later event
    has_due_date: bool = False  # as for `RequiredTarget`

    def step(self, monitor: Monitor, symbol: Hashable, variable: int) -> Iterator[Alternative]:
        forbidden = () if self.is_chain else monitor.forbidden
        if symbol in self.earlier:
            opened = monitor.available if self.has_due_date else (create_window(variable, self.lower, self.upper),)
            forbidden += tuple(window._replace(symbol=symbol) for window in opened) if self.correlation else opened
        windows: Windows = ()
        if symbol in self.later:
            windows = tuple(
                window
                for window in monitor.forbidden
                if not self.correlation or self.correlation(window.symbol, symbol)
            )
        for guards in _iter_gaps(windows):
            yield Monitor(self, (), monitor.available, forbidden), guards

    def remove_time(self, monitor: Monitor) -> Monitor:
        """A window that has a bound can be avoided, so only unbounded ones remain."""
        earlier = self.earlier if (self.lower, self.upper) == (0, inf) else frozenset()
        untimed = self._replace(earlier=earlier, lower=0, upper=inf)
        return Monitor(untimed, forbidden=_UNTIMED_WINDOWS[any(window.is_unbounded for window in monitor.forbidden)])

    def list_untimed_monitors(self) -> list[Monitor]:
        states = product((self, self._replace(earlier=frozenset())), _UNTIMED_WINDOWS)
        return [constraint.remove_time(Monitor(constraint, forbidden=forbidden)) for constraint, forbidden in states]


class CountBound(NamedTuple):
    """At least or at most `bound` activations lie in the window from the case's first event: Existence and Absence."""

    activations: Symbols
    lower: int
    upper: float
    bound: int
    is_minimum: bool

    def create_monitor(self, window: Window | None, remaining_count: int) -> Monitor:
        """Without a `window`, or once a minimum is reached, the monitor accepts everything."""
        if window is None or (self.is_minimum and remaining_count <= 0):
            return Monitor(self)
        if self.is_minimum:
            return Monitor(self, pending=(window,), remaining_count=remaining_count)
        return Monitor(self, forbidden=(window,), remaining_count=remaining_count)

    def step(self, monitor: Monitor, symbol: Hashable, variable: int) -> Iterator[Alternative]:
        monitor = self._start(monitor, variable)
        windows = monitor.pending or monitor.forbidden
        if symbol not in self.activations or not windows:
            yield monitor, ()
            return

        counted = self.create_monitor(windows[0], monitor.remaining_count - 1)
        if self.is_minimum:
            yield counted, windows
            if windows[0].lower > 0:
                yield monitor, ()
        else:
            for guards in _iter_gaps(windows):
                yield monitor, guards
            if monitor.remaining_count > 0:
                yield counted, ()

    def _start(self, monitor: Monitor, variable: int) -> Monitor:
        if monitor.is_started:
            return monitor
        return self.create_monitor(create_window(variable, self.lower, self.upper), self.bound)

    def remove_time(self, monitor: Monitor) -> Monitor:
        monitor = self._start(monitor, 0)
        is_binding = bool(monitor.pending) or any(window.is_unbounded for window in monitor.forbidden)
        untimed = self._replace(lower=0, upper=inf)
        return untimed.create_monitor(UNBOUNDED if is_binding else None, monitor.remaining_count)

    def list_untimed_monitors(self) -> list[Monitor]:
        monitors = [Monitor(self), *(self.create_monitor(UNBOUNDED, count) for count in range(self.bound + 1))]
        return list(map(self.remove_time, monitors))


class ImmediateResume(NamedTuple):
    """A pause to come lasts no time, so that it cannot extend a window that an event has to wait for.

    While the clock is stopped, `Monitor.available` holds the only time at which the next event may occur.
    """

    pausing: Symbols
    resuming: Symbols | None  # None if any other event resumes the clock

    def create_monitor(self, is_paused: bool, variable: int) -> Monitor:
        return Monitor(self, available=(create_window(variable, 0, 0),) if is_paused else ())

    def step(self, monitor: Monitor, symbol: Hashable, variable: int) -> Iterator[Alternative]:
        stays_paused = bool(monitor.available) and self.resuming is not None and symbol not in self.resuming
        yield self.create_monitor(stays_paused or symbol in self.pausing, variable), monitor.available

    def remove_time(self, monitor: Monitor) -> Monitor:
        return Monitor(self)


def remove_time(monitor: Monitor) -> Monitor:
    """A finite-state relaxation: it accepts every sequence of symbols that `monitor` accepts at some times.

    It is exact if no constraint can force a delay, because all events may then happen at time 0.
    """
    return monitor.constraint.remove_time(monitor)


def _iter_gaps(windows: Windows) -> Iterator[Windows]:
    """The guards for each interval before, between or after chronologically ordered `windows`."""
    for index in range(len(windows), -1, -1):
        guards = []
        if index > 0:
            if (previous := windows[index - 1]).upper == inf:
                continue
            guards.append(create_window(previous.upper_variable, int(previous.upper) + 1, inf))
        if index < len(windows):
            if (following := windows[index]).lower == 0:
                continue
            guards.append(create_window(following.lower_variable, 0, following.lower - 1))
        yield tuple(guards)
