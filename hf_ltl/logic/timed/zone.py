"""Zones: conjunctions of difference constraints on event times, stored as difference bound matrices.

A zone has one variable for each event that a monitor still refers to, in chronological order. Its last variable is
always the latest event, or the cutoff time before the first one.
"""

from collections.abc import Hashable, Iterable, Sequence
from math import inf
from typing import NamedTuple

type Zone = tuple[tuple[float, ...], ...]
"""`zone[i][j]` is the tightest upper bound on `time[i] - time[j]`."""

INITIAL_ZONE: Zone = ((0,),)
NO_VARIABLE = -1


class Window(NamedTuple):
    """The inclusive interval from `time[lower_variable] + lower` to `time[upper_variable] + upper`.

    A `lower` of 0 and an `upper` of infinity are no bounds, and have `NO_VARIABLE`.
    """

    lower_variable: int = NO_VARIABLE
    lower: int = 0
    upper_variable: int = NO_VARIABLE
    upper: float = inf
    symbol: Hashable = None
    """The event that opened the window, if a correlation condition needs it."""

    @property
    def is_unbounded(self) -> bool:
        return self.lower == 0 and self.upper == inf


UNBOUNDED = Window()


def create_window(variable: int, lower: int, upper: float, symbol: Hashable = None) -> Window:
    """The window from `lower` to `upper` after the time of `variable`."""
    return Window(
        variable if lower > 0 else NO_VARIABLE, lower, variable if upper < inf else NO_VARIABLE, upper, symbol
    )


def span_windows(start: Window, end: Window) -> Window:
    """The window from the lower bound of `start` to the upper bound of `end`."""
    return Window(start.lower_variable, start.lower, end.upper_variable, end.upper, end.symbol)


def extend_zone(zone: Zone, guards: Iterable[Window]) -> Zone | None:
    """Add a variable for a new event that is not before the latest one and lies in every window of `guards`.

    Returns:
        The zone in canonical form, or None if no such time exists.
    """
    new_variable = len(zone)
    new_row = [inf] * new_variable
    new_column = [row[-1] for row in zone]
    for lower_variable, lower, upper_variable, upper, _ in guards:
        if lower_variable == new_variable:
            return None
        if lower > 0:
            new_column = [min(bound, row[lower_variable] - lower) for bound, row in zip(new_column, zone, strict=True)]
        if upper < inf and upper_variable != new_variable:
            new_row = [min(bound, upper + step) for bound, step in zip(new_row, zone[upper_variable], strict=True)]
    if any(forward + backward < 0 for forward, backward in zip(new_row, new_column, strict=True)):
        return None
    rows = [
        (*[min(bound, to_new + from_new) for bound, from_new in zip(row, new_row, strict=True)], to_new)
        for row, to_new in zip(zone, new_column, strict=True)
    ]
    return (*rows, (*new_row, 0))


def project_zone(zone: Zone, variables: Sequence[int]) -> Zone:
    """Keep only `variables`. The canonical form makes this exact."""
    return tuple([tuple([zone[row][column] for column in variables]) for row in variables])


def is_subzone(inner: Zone, outer: Zone) -> bool:
    """Whether every solution of `inner` solves `outer`. Both have the same variables."""
    return all(
        inner_bound <= outer_bound
        for inner_row, outer_row in zip(inner, outer, strict=True)
        for inner_bound, outer_bound in zip(inner_row, outer_row, strict=True)
    )


def is_subwindow(inner: Window, outer: Window, zone: Zone) -> bool:
    """Whether `zone` entails that every future time in `inner` is also in `outer`."""
    opens_later = outer.lower == 0 or (
        inner.lower > 0 and zone[outer.lower_variable][inner.lower_variable] + outer.lower <= inner.lower
    )
    closes_earlier = outer.upper == inf or (
        inner.upper < inf and zone[inner.upper_variable][outer.upper_variable] + inner.upper <= outer.upper
    )
    return opens_later and closes_earlier


def simplify_windows(windows: Iterable[Window], zone: Zone, keep_narrowest: bool) -> tuple[Window, ...]:
    """Drop what `zone` makes redundant, so that equivalent monitors become equal.

    That is a lower bound that has passed, a window that has closed, and one of two nested neighbours.

    Args:
        windows: In chronological order.
        zone: The zone whose variables they refer to.
        keep_narrowest: Keep the inner of two nested windows, as when each needs an event. Otherwise the windows stand
            for their union, and the outer one is kept.
    """
    kept: list[Window] = []

    def is_redundant(window: Window, other: Window) -> bool:
        if window.symbol != other.symbol:
            return False
        return is_subwindow(other, window, zone) if keep_narrowest else is_subwindow(window, other, zone)

    for window in windows:
        if window.upper < inf and -zone[window.upper_variable][-1] > window.upper:
            continue
        if window.lower > 0 and -zone[window.lower_variable][-1] >= window.lower:
            window = span_windows(UNBOUNDED, window)
        if kept and is_redundant(window, kept[-1]):
            continue
        while kept and is_redundant(kept[-1], window):
            kept.pop()
        kept.append(window)
    return tuple(kept)
