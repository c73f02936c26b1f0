"""Runs of several monitors in parallel, with one zone for the times of their events."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice, product
from typing import NamedTuple

from hf_ltl.errors import LimitError
from hf_ltl.logic.timed.monitors import Monitor, Windows
from hf_ltl.logic.timed.zone import (
    NO_VARIABLE,
    UNBOUNDED,
    Window,
    Zone,
    extend_zone,
    project_zone,
    simplify_windows,
    span_windows,
)

MAX_TRANSITIONS = 256
"""How many combinations of the monitors' alternatives are considered for one event."""

MAX_MONITOR_VARIABLES = 8
"""How many events to come one monitor tracks separately. Beyond that, the newest windows merge into a stricter one."""

MAX_ZONE_VARIABLES = 64
"""How many events a zone can hold. Windows with a correlation condition cannot merge, so they can reach this."""

MAX_BACKTRACKS = 2000
"""How many dead ends one search for a run may meet."""


class Configuration(NamedTuple):
    zone: Zone
    monitors: tuple[Monitor, ...]

    @property
    def is_accepting(self) -> bool:
        return not any(monitor.pending for monitor in self.monitors)


class Transition(NamedTuple):
    """One way to accept an event. The event is the last variable of `extended_zone`, to which `guards` refer."""

    target: Configuration
    guards: Windows
    extended_zone: Zone
    kept_variables: Sequence[int]
    """The variables of `extended_zone` that make up the zone of `target`."""


class RunStep(NamedTuple):
    transition: Transition
    event_numbers: Sequence[int]
    """For each variable of `transition.extended_zone`: its event, counted from 1, or 0 if the run started with it."""


def create_configuration(zone: Zone, monitors: Iterable[Monitor]) -> Configuration:
    """The normal form of `monitors` in `zone`."""
    return _normalize(zone, monitors, max_windows=None)[0]


def list_transitions(
    configuration: Configuration, symbol: Hashable, max_windows: int | None = None
) -> list[Transition]:
    """Every way to accept an event.

    Args:
        configuration: The state before the event.
        symbol: The event.
        max_windows: If given, each monitor is weakened so that it keeps at most this many windows of a kind. That
            over-approximates the runs, and bounds the size of a zone. At least 2.
    """
    zone, monitors = configuration
    if len(zone) > MAX_ZONE_VARIABLES:
        return []
    deadlines = [span_windows(UNBOUNDED, window) for monitor in monitors for window in monitor.pending]
    alternatives = [
        islice(monitor.constraint.step(monitor, symbol, len(zone)), MAX_TRANSITIONS) for monitor in monitors
    ]
    transitions = []
    for combination in islice(product(*alternatives), MAX_TRANSITIONS):
        guards = tuple(guard for _, monitor_guards in combination for guard in monitor_guards)
        if extended_zone := extend_zone(zone, chain(deadlines, guards)):
            target, kept_variables = _normalize(extended_zone, [monitor for monitor, _ in combination], max_windows)
            transitions.append(Transition(target, guards, extended_zone, kept_variables))
    return transitions


def find_run(
    start: Configuration,
    symbols: Sequence[Hashable],
    get_transitions: Callable[[Configuration, Hashable], Sequence[Transition]] = list_transitions,
    compute_cost: Callable[[RunStep], float] | None = None,
) -> list[RunStep] | None:
    """Search depth-first for an accepting run on `symbols`.

    Args:
        start: The state before the first event.
        symbols: The events.
        get_transitions: `list_transitions`, or a cached version of it.
        compute_cost: If given, each event's cheaper transitions are tried first.

    Returns:
        One step for each symbol, or None if no times satisfy the monitors.

    Raises:
        LimitError: If the search meets more than `MAX_BACKTRACKS` dead ends.
    """
    if not symbols:
        return [] if start.is_accepting else None

    def iter_steps(configuration: Configuration, event_numbers: Sequence[int], index: int) -> Iterator[RunStep]:
        extended_numbers = (*event_numbers, index + 1)
        steps = [RunStep(transition, extended_numbers) for transition in get_transitions(configuration, symbols[index])]
        return iter(sorted(steps, key=compute_cost) if compute_cost and len(steps) > 1 else steps)

    run: list[RunStep] = []
    stack = [iter_steps(start, (0,) * len(start.zone), 0)]
    dead_ends: set[tuple[int, Configuration]] = set()
    while stack:
        step = next(stack[-1], None)
        if step is None:
            stack.pop()
            if run:
                dead_ends.add((len(run), run.pop().transition.target))
            if len(dead_ends) > MAX_BACKTRACKS + len(symbols):
                raise LimitError(f"the search for times that satisfy the rules met over {MAX_BACKTRACKS:,} dead ends")
            continue
        target = step.transition.target
        if len(run) + 1 == len(symbols):
            if target.is_accepting:
                return [*run, step]
        elif not dead_ends or (len(run) + 1, target) not in dead_ends:
            run.append(step)
            event_numbers = [step.event_numbers[variable] for variable in step.transition.kept_variables]
            stack.append(iter_steps(target, event_numbers, len(run)))
    return None


def _normalize(zone: Zone, monitors: Iterable[Monitor], max_windows: int | None) -> tuple[Configuration, list[int]]:
    """Simplify the windows, and remove the variables that none refers to. Also returns the variables that remain."""
    simplified = [_simplify_monitor(monitor, zone, max_windows) for monitor in monitors]
    referenced = _collect_variables(
        window for monitor in simplified for window in (*monitor.pending, *monitor.available, *monitor.forbidden)
    )
    variables = sorted(referenced | {len(zone) - 1})
    if referenced and max(referenced) >= len(referenced):
        new_variables = {variable: index for index, variable in enumerate(variables)} | {NO_VARIABLE: NO_VARIABLE}
        simplified = [_rename_variables(monitor, new_variables) for monitor in simplified]
    return Configuration(project_zone(zone, variables), tuple(simplified)), variables


def _collect_variables(windows: Iterable[Window]) -> set[int]:
    return {variable for window in windows for variable in (window.lower_variable, window.upper_variable)} - {
        NO_VARIABLE
    }


def _is_over_capacity(windows: Windows) -> bool:
    """Whether the last two `windows` have to merge."""
    return (
        2 * len(windows) > MAX_MONITOR_VARIABLES
        and windows[-2].symbol == windows[-1].symbol
        and len(_collect_variables(windows)) > MAX_MONITOR_VARIABLES
    )


def _simplify_monitor(monitor: Monitor, zone: Zone, max_windows: int | None) -> Monitor:
    constraint, pending, available, forbidden, remaining_count, is_started = monitor
    if not (pending or available or forbidden):
        return monitor
    pending = pending and simplify_windows(pending, zone, keep_narrowest=True)
    available = available and simplify_windows(available, zone, keep_narrowest=False)
    forbidden = forbidden and simplify_windows(forbidden, zone, keep_narrowest=False)
    if _is_over_capacity(pending):
        pending = (*pending[:-2], span_windows(pending[-1], pending[-2]))
    if _is_over_capacity(forbidden):
        forbidden = (*forbidden[:-2], span_windows(forbidden[-2], forbidden[-1]))
    if _is_over_capacity(available):
        available = (*available[:-2], available[-1])
    if max_windows is not None:
        # Fewer obligations and wider opportunities both accept more. The oldest and the newest bind most.
        if len(pending) > max_windows:
            pending = (*pending[: max_windows - 1], pending[-1])
        if len(forbidden) > max_windows:
            forbidden = (*forbidden[: max_windows - 1], forbidden[-1])
        if len(available) > max_windows:
            available = (span_windows(available[0], available[-max_windows]), *available[1 - max_windows :])
    return Monitor(constraint, pending, available, forbidden, remaining_count, is_started)


def _rename_variables(monitor: Monitor, new_variables: dict[int, int]) -> Monitor:
    constraint, pending, available, forbidden, remaining_count, is_started = monitor
    if not (pending or available or forbidden):
        return monitor

    def rename_windows(windows: Windows) -> Windows:
        return tuple(
            [
                Window(new_variables[lower_variable], lower, new_variables[upper_variable], upper, symbol)
                for lower_variable, lower, upper_variable, upper, symbol in windows
            ]
        )

    renamed = rename_windows(pending), rename_windows(available), rename_windows(forbidden)
    return Monitor(constraint, *renamed, remaining_count, is_started)
