"""Adjusting the sampled times of suffixes to the rules' windows and calendars."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.samples import Samples, concatenate_samples
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.timed.schedule import schedule_events
from hf_ltl.logs.event_log import NO_TIME

# The scheduler gives a suffix no credit for its own pauses. These fractions of its changes are then undone on trial.
_UNDO_FRACTIONS = (0.75, 0.5, 0.25)


def schedule_samples(context: PredictionContext, samples: Samples) -> tuple[Samples, NDArray[np.bool_]]:
    """Move each sample's events to the nearest times that satisfy the rules and, where those allow, are open.

    The scheduler needs each window as a constant duration. It first takes the duration that the window has at the
    sampled times. If moving the events changes that, it takes one that is safe at any time.

    Args:
        context: The prefixes and the rules.
        samples: Suffixes with sampled times and attribute values.

    Returns:
        The samples with adjusted inter-event times, and `(num_samples, num_rules)` the remaining violations.
    """
    rules = context.rules
    is_violated = ~rules.verdicts(context.append_suffixes(samples))
    has_times = (context.cutoff_times[samples.case_indices] != NO_TIME) & (samples.lengths > 0)
    varying_indices = [index for index in rules.windowed_indices if rules.members[index].has_varying_window]
    sampled = samples
    samples = samples._replace(inter_event_times=samples.inter_event_times.copy())

    def adopt_best(indices: NDArray, candidates: Sequence[Samples]) -> None:
        best_samples, is_violated[indices] = _select_best(context, candidates)
        samples.inter_event_times[samples.find_events(indices)] = best_samples.inter_event_times

    indices = np.flatnonzero(is_violated[:, rules.windowed_indices].any(axis=1) & has_times)
    for uses_safe_bounds in (False, True):
        if len(indices):
            selected = sampled.select(indices)
            candidates = _iter_relaxations(context, selected, _schedule(context, selected, uses_safe_bounds))
            adopt_best(indices, [*([samples.select(indices)] if uses_safe_bounds else []), *candidates])
        is_newly_violated = is_violated & ~context.prefix_verdicts.lost[samples.case_indices]
        indices = np.flatnonzero(is_newly_violated[:, varying_indices].any(axis=1) & has_times)

    if hours := context.opening_hours:
        for is_exhaustive in (False, True):
            indices = np.flatnonzero(_count_closed_events(context, samples))
            if not len(indices):
                break
            selected = samples.select(indices)
            if is_exhaustive:  # Some events have to stay in closed time, or all have to be as early as possible.
                earliest = selected._replace(inter_event_times=np.zeros_like(selected.inter_event_times))
                moved = [
                    hours.move_later(start, position)
                    for position in range(1, selected.lengths.max())
                    for start in (selected, hours.move_earlier(selected, position))
                ]
                adopt_best(indices, [selected, *moved, hours.move_later(earliest)])
            else:
                adopt_best(indices, [selected, hours.move_later(selected), hours.move_earlier(selected)])
    return samples, is_violated


def _schedule(context: PredictionContext, samples: Samples, uses_safe_bounds: bool) -> Samples:
    """Run `schedule_events` on each sample."""
    monitors = context.monitors
    events = LogIndex(context.append_suffixes(samples))
    bounds_by_rule = {
        index: monitors.list_bounds(index, events, samples.lengths, uses_safe_bounds)
        for index in context.rules.windowed_indices
    }
    durations = samples.inter_event_times // context.time_resolution_seconds
    durations_by_sample = np.split(durations, samples.lengths.cumsum()[:-1])
    for row, (case_index, event_count) in enumerate(
        zip(samples.case_indices.tolist(), events.log.lengths, strict=True)
    ):
        rule_monitors = [
            monitors.create_sample_monitors(case_index, index, events, row, bounds_by_rule[index][row])
            for index in monitors.get_priorities(case_index)
            if index in bounds_by_rule
        ]
        symbols = range(event_count - samples.lengths[row], event_count)
        durations_by_sample[row][:] = schedule_events(symbols, durations_by_sample[row].tolist(), rule_monitors)
    return samples._replace(inter_event_times=durations * context.time_resolution_seconds)


def _iter_relaxations(context: PredictionContext, sampled: Samples, scheduled: Samples) -> Iterator[Samples]:
    """Yield times between `sampled` and `scheduled` if a rule has a pause, and then `scheduled`."""
    if any(rule.window and rule.window.pause for rule in context.rules.members):
        resolution = context.time_resolution_seconds
        changes = (sampled.inter_event_times - scheduled.inter_event_times) // resolution
        for fraction in _UNDO_FRACTIONS:
            undone_changes = (fraction * changes).astype(np.int64) * resolution
            yield scheduled._replace(inter_event_times=scheduled.inter_event_times + undone_changes)
    yield scheduled


def _select_best(context: PredictionContext, candidates: Sequence[Samples]) -> tuple[Samples, NDArray[np.bool_]]:
    """Choose among versions of each sample: by the rules that it satisfies, then by open time, and then the first.

    Returns:
        The chosen samples, and `(num_samples, num_rules)` their violations.
    """
    rules = context.rules
    sample_count = len(candidates[0].lengths)
    samples = concatenate_samples(candidates)
    is_violated = ~rules.verdicts(context.append_suffixes(samples))
    rule_order = sorted(rules.windowed_indices, key=lambda index: not context.monitors.is_guaranteed[index])
    sample_indices = np.tile(np.arange(sample_count), len(candidates))
    keys = (_count_closed_events(context, samples), *is_violated.T[rule_order[::-1]], sample_indices)
    best_indices = np.lexsort(keys)[:: len(candidates)]
    return samples.select(best_indices), is_violated[best_indices]


def _count_closed_events(context: PredictionContext, samples: Samples) -> NDArray:
    """Return `(num_samples,)` the number of events at which their calendar is closed."""
    if context.opening_hours is None:
        return np.zeros(len(samples.lengths))
    return np.bincount(samples.event_samples, context.opening_hours.find_closed_events(samples), len(samples.lengths))
