"""The times nearest to sampled ones at which a given sequence of events satisfies the rules."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import accumulate, chain, pairwise
from math import inf, isclose

from hf_ltl.errors import LimitError
from hf_ltl.logic.timed.monitors import Monitor
from hf_ltl.logic.timed.runs import RunStep, create_configuration, find_run
from hf_ltl.logic.timed.zone import INITIAL_ZONE

MAX_PROJECTION_ROUNDS = 50
MIN_DURATION = 1e-6  # in time units; a duration of exactly 0 could not be scaled up to a lower bound


def schedule_events(
    symbols: Sequence[Hashable], durations: Sequence[int], rule_monitors: Sequence[Sequence[Monitor]]
) -> list[int]:
    """Adjust the times of events so that they satisfy as many rules as they can.

    A run of the monitors turns the rules into difference constraints on the times. The run is the one that the sampled
    times violate least, and the durations are then scaled by the smallest factors that satisfy its constraints.

    Args:
        symbols: The events.
        durations: The sampled time from the previous event, or from the cutoff time, to each event.
        rule_monitors: Each rule's monitors, in order of priority. A rule is skipped if no times satisfy it together
            with the earlier ones.

    Returns:
        The adjusted `durations`. They are unchanged if they already satisfy every rule that is not skipped.
    """
    sampled_times = list(accumulate(durations, initial=0))

    def compute_violation(step: RunStep) -> float:
        gaps = ((sampled_times[end] - sampled_times[start], *bounds) for start, end, *bounds in _list_spans(step))
        return sum(max(lower - gap, gap - upper, 0) for gap, lower, upper in gaps)

    def find_nearest_run(monitors: Sequence[Monitor]) -> list[RunStep] | None:
        with suppress(LimitError):
            return find_run(create_configuration(INITIAL_ZONE, monitors), symbols, compute_cost=compute_violation)
        return None

    run = find_nearest_run(list(chain.from_iterable(rule_monitors)))
    if run is None:
        kept_monitors: list[Monitor] = []
        for monitors in rule_monitors:
            if extended_run := find_nearest_run([*kept_monitors, *monitors]):
                kept_monitors += monitors
                run = extended_run
    if not run or not any(map(compute_violation, run)):
        return list(durations)
    times = _round_to_zones(run, _project_times(run, durations))
    return [later - earlier for earlier, later in pairwise(times)]


def _list_spans(step: RunStep) -> list[tuple[int, int, int, float]]:
    """The step's guards as (first event number, last event number, lower bound, upper bound)."""
    spans: list[tuple[int, int, int, float]] = []
    for guard in step.transition.guards:
        if guard.lower > 0:
            spans.append((step.event_numbers[guard.lower_variable], step.event_numbers[-1], guard.lower, inf))
        if guard.upper < inf:
            spans.append((step.event_numbers[guard.upper_variable], step.event_numbers[-1], 0, guard.upper))
    return spans


def _project_times(run: Sequence[RunStep], durations: Sequence[int]) -> list[float]:
    """The projection of `durations` onto the guards of `run` in Kullback-Leibler divergence, as cumulative times.

    This is Bregman's method: each guard in turn undoes its own factor, and rescales its span to the nearest bound.
    """
    scaled = [max(duration, MIN_DURATION) for duration in durations]
    factors = {span: 1.0 for step in run for span in _list_spans(step) if span[0] < span[1]}
    for _ in range(MAX_PROJECTION_ROUNDS):
        has_converged = True
        for span, factor in factors.items():
            start, end, lower, upper = span
            unscaled_total = sum(scaled[start:end]) / factor
            new_factor = min(max(unscaled_total, lower), max(upper, MIN_DURATION)) / unscaled_total
            if not isclose(new_factor, factor):
                scaled[start:end] = [duration * new_factor / factor for duration in scaled[start:end]]
                factors[span] = new_factor
                has_converged = False
        if has_converged:
            break
    return list(accumulate(scaled, initial=0.0))


def _round_to_zones(run: Sequence[RunStep], target_times: Sequence[float]) -> list[int]:
    """Integer times near `target_times` that satisfy every zone of `run` exactly.

    Any solution of a zone extends to the zone before it, so the times are fixed from the last event backwards.
    """
    times: dict[int, int] = {}
    for step in reversed(run):
        zone = step.transition.extended_zone
        for variable, event_number in enumerate(step.event_numbers):
            if event_number in times:
                continue
            fixed = [(other, times[number]) for other, number in enumerate(step.event_numbers) if number in times]
            earliest = max((time - zone[other][variable] for other, time in fixed), default=-inf)
            latest = min((time + zone[variable][other] for other, time in fixed), default=inf)
            times[event_number] = int(min(max(round(target_times[event_number]), earliest), latest))
    return [times[event_number] for event_number in range(len(run) + 1)]
