"""The semantics of conditions and windows (Multi-Perspective Declare), vectorized over the events of a log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.due_times import DueTimes
from hf_ltl.logic.monitor.log_index import NO_EVENT, LogIndex
from hf_ltl.logic.syntax.conditions import MPDeclareConstraint
from hf_ltl.logic.syntax.declare import COUNTING_TEMPLATES, RELATIONS, RelationSemantics
from hf_ltl.logs.event_log import NO_TIME
lazy from hf_ltl.logic.monitor.targets import TargetThreshold, find_nearest_targets

_INT64_MAX = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Violations:
    """The violations of one rule, as arrays of shape (num_violations,). A case can have several."""

    case_indices: NDArray[np.int64]
    """The index of the case."""
    event_indices: NDArray[np.int64]
    """The index of the violating event, such as a late target, or else of the pending activation, or `NO_EVENT`."""
    is_permanent: NDArray[np.bool_]
    """Whether no continuation of the case can satisfy the rule."""
    is_pending: NDArray[np.bool_]
    """Whether the activation is pending: its target can still occur, before or after the deadline."""
    deadlines: NDArray[np.int64]
    """The deadline on the time scale of `LogIndex`, `NEVER` while its clock is stopped, or `NO_TIME`."""
    lateness: NDArray[np.int64]
    """Microseconds past the deadline, or 0."""

    @classmethod
    def from_mask(
        cls,
        is_violated: NDArray[np.bool_],
        case_indices: NDArray,
        event_indices: NDArray,
        is_pending: Any = False,
        deadlines: Any = NO_TIME,
        lateness: Any = 0,
    ) -> Violations:
        """Select the candidates where `is_violated` is true. Each argument has shape (num_candidates,), or is a scalar.

        A violation is permanent if its target is late or can no longer occur.
        """
        is_permanent = np.logical_not(is_pending) | (lateness > 0)
        columns = np.broadcast_arrays(case_indices, event_indices, is_permanent, is_pending, deadlines, lateness)
        return cls(*columns)[np.flatnonzero(is_violated)]

    def __getitem__(self, rows: NDArray) -> Violations:
        return Violations(*(column[rows] for column in vars(self).values()))

    def select_one_per_case(self) -> Violations:
        """Select the violation to report for each case: a permanent one if there is any, and then the earliest."""
        order = np.lexsort((self.event_indices, ~self.is_permanent, self.case_indices))
        _, first_indices = np.unique(self.case_indices[order], return_index=True)
        return self[order[first_indices]]


def find_violations(rule: MPDeclareConstraint, log_index: LogIndex) -> Violations:
    """Check a rule on every case.

    Args:
        rule: The rule.
        log_index: The indexed log, which must be valid for `rule`.

    Returns:
        All permanent and temporary violations.

    Raises:
        LimitError: If the correlation has to compare too many pairs of events.
    """
    template = rule.constraint.template
    groups: list[Violations] = []
    if template in RELATIONS:
        for semantics in RELATIONS[template]:
            if semantics.is_forbidden:
                groups.append(_find_forbidden_targets(rule, semantics, log_index))
            else:
                groups.append(find_missing_targets(rule, semantics, log_index))
    elif template in COUNTING_TEMPLATES:
        groups.extend(_iter_count_violations(rule, log_index))
    else:
        groups.append(_find_boundary_violations(rule, log_index))
    columns = zip(*(vars(group).values() for group in groups), strict=True)
    return Violations(*map(np.concatenate, columns))


def find_activations(rule: MPDeclareConstraint, log_index: LogIndex, argument_index: int = 0) -> NDArray:
    """Find the events that match one of a rule's arguments and satisfy its `if` condition.

    Args:
        rule: The rule.
        log_index: The indexed log.
        argument_index: The index of the template argument that activates the rule.

    Returns:
        Shape (num_activations,). The event indices, in ascending order.
    """
    candidates = log_index.find_events(rule.constraint.activity_sets[argument_index])
    return (
        candidates[log_index.attributes.evaluate_condition(rule.activation, candidates)]
        if rule.activation
        else candidates
    )


def find_missing_targets(rule: MPDeclareConstraint, semantics: RelationSemantics, log_index: LogIndex) -> Violations:
    """Check one direction of a relation that requires a target.

    Args:
        rule: The rule.
        semantics: The direction to check.
        log_index: The indexed log.

    Returns:
        One violation for each unfulfilled activation. If the activation is pending, it is the violation's event.
    """
    activations = find_activations(rule, log_index, semantics.activation_argument)
    case_indices = log_index.cases[activations]
    is_fulfilled = np.zeros(len(activations), bool)
    due_times = DueTimes(rule.window, log_index) if rule.window else None
    for direction in semantics.directions:
        limits = _compute_search_limits(log_index, activations, direction, semantics.template_variant)
        targets, lateness, is_unmeasurable = _search_targets(
            rule, semantics, log_index, due_times, activations, limits, direction
        )
        is_fulfilled |= is_unmeasurable | ((targets != NO_EVENT) & (lateness == 0))
    if semantics.directions[-1] < 0:
        return Violations.from_mask(~is_fulfilled, case_indices, activations, lateness=lateness)

    # The last direction was forward, so `limits`, `targets` and `lateness` are those of the forward search.
    if semantics.template_variant == "Alternate":
        accepts_future_target = np.append(case_indices[1:] != case_indices[:-1], True)[: len(case_indices)]
    elif semantics.template_variant == "Chain":
        accepts_future_target = limits == activations
    else:
        accepts_future_target = np.True_
    can_correlate = log_index.attributes.evaluate_condition(rule.correlation, activations, unknown_side="T")
    is_pending = (targets == NO_EVENT) & accepts_future_target & can_correlate
    violating_events = np.where(targets != NO_EVENT, targets, np.where(accepts_future_target, activations, limits))
    return _create_timed_violations(
        due_times, log_index, ~is_fulfilled, case_indices, violating_events, is_pending, activations, lateness
    )


def _find_forbidden_targets(rule: MPDeclareConstraint, semantics: RelationSemantics, log_index: LogIndex) -> Violations:
    """Return a violation for each activation that has a target, at the later of the two events."""
    activations = find_activations(rule, log_index, semantics.activation_argument)
    violating_events = np.full(len(activations), _INT64_MAX)
    due_times = DueTimes(rule.window, log_index) if rule.window else None
    for direction in semantics.directions:
        limits = _compute_search_limits(log_index, activations, direction, semantics.template_variant)
        targets, lateness, _ = _search_targets(rule, semantics, log_index, due_times, activations, limits, direction)
        has_target = (targets != NO_EVENT) & (lateness == 0)
        later_events = np.where(has_target, np.maximum(targets, activations), _INT64_MAX)
        violating_events = np.minimum(violating_events, later_events)
    return Violations.from_mask(violating_events != _INT64_MAX, log_index.cases[activations], violating_events)


def _compute_search_limits(log_index: LogIndex, activations: NDArray, direction: int, template_variant: str) -> NDArray:
    """Return, for each activation, the index of the furthest event in `direction` that can be its target."""
    case_indices = log_index.cases[activations]
    case_offsets = log_index.log.case_offsets
    if direction > 0:
        case_limits = case_offsets[case_indices + 1] - 1
        select_nearer = np.minimum
    else:
        case_limits = case_offsets[case_indices]
        select_nearer = np.maximum
    if template_variant == "Alternate":
        padded_activations = np.r_[-1, activations, _INT64_MAX]
        return select_nearer(case_limits, padded_activations[2:] if direction > 0 else padded_activations[:-2])
    if template_variant == "Chain":
        return select_nearer(case_limits, activations + direction)
    return case_limits


def _search_targets(
    rule: MPDeclareConstraint,
    semantics: RelationSemantics,
    log_index: LogIndex,
    due_times: DueTimes | None,
    activations: NDArray,
    limits: NDArray,
    direction: int,
) -> tuple[NDArray, NDArray, NDArray]:
    """Search each activation's target in one direction.

    Returns:
        Three arrays of shape (num_activations,): the nearest target that is not before the window, or `NO_EVENT`; its
        lateness in microseconds; and whether there is a target for which the window cannot be measured.
    """

    def find_nearest(candidates: NDArray, threshold: TargetThreshold | None = None) -> NDArray:
        return find_nearest_targets(log_index, activations, candidates, limits, direction, rule.correlation, threshold)

    candidates = log_index.find_events(rule.constraint.activity_sets[1 - semantics.activation_argument])
    lateness = np.zeros(len(activations), np.int64)
    is_unmeasurable = np.zeros(len(activations), bool)
    if due_times is None:
        return find_nearest(candidates), lateness, is_unmeasurable

    times = log_index.timestamps
    has_lower_bound = due_times.window.lower > 0
    if direction > 0:
        is_activation_timed = due_times.is_measurable(activations)
        is_candidate_timed = log_index.has_timestamp[candidates]
        threshold = TargetThreshold(times.take, due_times.compute_lower(activations)) if has_lower_bound else None
        targets = np.where(is_activation_timed, find_nearest(candidates[is_candidate_timed], threshold), NO_EVENT)
        lateness = _compute_lateness(due_times, activations, times[targets], targets != NO_EVENT)
    else:
        is_activation_timed = log_index.has_timestamp[activations]
        is_candidate_timed = due_times.is_measurable(candidates)
        threshold = None
        if has_lower_bound:
            threshold = TargetThreshold(lambda origins: -due_times.compute_lower(origins), -times[activations])
        targets = np.full(len(activations), NO_EVENT)
        for origins in due_times.split_monotonic(candidates[is_candidate_timed]):
            nearest = np.where(is_activation_timed, find_nearest(origins, threshold), NO_EVENT)
            nearest_lateness = _compute_lateness(due_times, nearest, times[activations], nearest != NO_EVENT)
            is_better = (nearest != NO_EVENT) & ((targets == NO_EVENT) | (nearest_lateness < lateness))
            targets = np.where(is_better, nearest, targets)
            lateness = np.where(is_better, nearest_lateness, lateness)
    if not (is_activation_timed.all() and is_candidate_timed.all()):
        untimed_targets = find_nearest(candidates[~is_candidate_timed])
        is_unmeasurable = np.where(is_activation_timed, untimed_targets, find_nearest(candidates)) != NO_EVENT
    return targets, lateness, is_unmeasurable


def _compute_lateness(due_times: DueTimes, origins: NDArray, times: NDArray, is_pair: NDArray) -> NDArray[np.int64]:
    """Return the microseconds by which each of `times` is past its origin's window, or 0 unless `is_pair`."""
    lateness = np.zeros(len(origins), np.int64)
    rows = np.flatnonzero(is_pair & due_times.may_be_late(origins, times))
    lateness[rows] = (times[rows] - due_times.compute_upper(origins[rows])).clip(0)
    return lateness


def classify_activations(
    rule: MPDeclareConstraint, log_index: LogIndex, activations: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Compare the activations of a counting template with its window, which starts at the case's first event.

    Args:
        rule: An Existence, Absence or Exactly rule.
        log_index: The indexed log.
        activations: Shape (num_activations,). Event indices.

    Returns:
        Three arrays of shape (num_activations,): whether each is before the window, the microseconds by which it is
        after it, and whether it cannot be measured. All are zero if `rule` has no window.
    """
    if rule.window is None:
        all_false = np.zeros(len(activations), bool)
        return all_false, np.zeros(len(activations), np.int64), all_false
    due_times = DueTimes(rule.window, log_index)
    origins = activations if rule.window.due_attribute else log_index.log.case_offsets[log_index.cases[activations]]
    times = log_index.timestamps[activations]
    is_timed = log_index.has_timestamp[activations] & due_times.is_measurable(origins)
    is_early = is_timed & (times < due_times.compute_lower(origins))
    return is_early, _compute_lateness(due_times, origins, times, is_timed), ~is_timed


def get_count_origins(rule: MPDeclareConstraint, log_index: LogIndex) -> NDArray[np.int64]:
    """Return each case's origin for the activations still to come: its first event, or for `by` its latest values."""
    log = log_index.log
    if rule.window and rule.window.due_attribute:
        return log_index.latest_value_rows
    return np.where(log.lengths, log.case_offsets[:-1], NO_EVENT)


def _iter_count_violations(rule: MPDeclareConstraint, log_index: LogIndex) -> Iterator[Violations]:
    """Check Existence, Absence or Exactly. An untimed activation counts toward a minimum, but not toward a maximum."""
    template = rule.constraint.template
    count = rule.constraint.count
    case_offsets = log_index.log.case_offsets
    case_indices = np.arange(len(log_index.log))
    activations = find_activations(rule, log_index)
    is_early, activation_lateness, is_untimed = classify_activations(rule, log_index, activations)
    is_late = activation_lateness > 0

    def find_nth_activation(is_counted: NDArray, ordinal: int) -> NDArray:
        """Return each case's counted activation with the one-based `ordinal`, or `NO_EVENT`."""
        counted_activations = activations[is_counted]
        starts = counted_activations.searchsorted(case_offsets)
        event_indices = np.append(counted_activations, NO_EVENT).take(starts[:-1] + ordinal - 1, mode="clip")
        return np.where(np.diff(starts) >= ordinal, event_indices, NO_EVENT)

    if template != "Existence":
        first_excess_ordinal = count + 1 if template == "Exactly" else count
        excess_events = find_nth_activation(~(is_early | is_late | is_untimed), first_excess_ordinal)
        yield Violations.from_mask(excess_events != NO_EVENT, case_indices, excess_events)
    if template != "Absence":
        is_below_minimum = (find_nth_activation(~(is_early | is_late), count) == NO_EVENT) & (count > 0)
        violating_events = find_nth_activation(~is_early, count)
        is_pending = (violating_events == NO_EVENT) & _can_be_activated(rule, log_index)
        origins = get_count_origins(rule, log_index)
        if rule.window and rule.window.due_attribute:  # Each activation has its own date, so any may be the late one.
            violating_events = np.where(violating_events == NO_EVENT, NO_EVENT, find_nth_activation(is_late, 1))
            origins = np.where(violating_events == NO_EVENT, origins, violating_events)
        ranks = np.where(violating_events == NO_EVENT, -1, activations.searchsorted(violating_events))
        lateness = np.append(activation_lateness, 0)[ranks]
        due_times = DueTimes(rule.window, log_index) if rule.window else None
        yield _create_timed_violations(
            due_times, log_index, is_below_minimum, case_indices, violating_events, is_pending, origins, lateness
        )


def _find_boundary_violations(rule: MPDeclareConstraint, log_index: LogIndex) -> Violations:
    """Check Init or End, which require the first or the last event to be an activation."""
    log = log_index.log
    if rule.constraint.template == "Init":
        boundary_events = np.where(log.lengths, log.case_offsets[:-1], NO_EVENT)
        violating_events = boundary_events
    else:
        boundary_events = np.where(log.lengths, log.case_offsets[1:] - 1, NO_EVENT)
        violating_events = np.full(len(log), NO_EVENT)
    is_pending = (violating_events == NO_EVENT) & _can_be_activated(rule, log_index)
    is_violated = ~np.isin(boundary_events, find_activations(rule, log_index))
    return Violations.from_mask(is_violated, np.arange(len(log)), violating_events, is_pending)


def _can_be_activated(rule: MPDeclareConstraint, log_index: LogIndex) -> NDArray[np.bool_]:
    """Return, for each case, whether its case attributes allow a future event to satisfy the `if` condition."""
    case_rows = len(log_index.cases) + np.arange(len(log_index.log))
    return log_index.attributes.evaluate_condition(rule.activation, case_rows, unknown_side="A")


def _create_timed_violations(
    due_times: DueTimes | None,
    log_index: LogIndex,
    is_violated: NDArray,
    case_indices: NDArray,
    violating_events: NDArray,
    is_pending: NDArray,
    origins: NDArray,
    lateness: NDArray,
) -> Violations:
    """Build violations with their deadlines. A pending one is permanent once the cutoff time is past its deadline."""
    if due_times is None or due_times.window.upper is None:
        return Violations.from_mask(is_violated, case_indices, violating_events, is_pending)
    rows = np.flatnonzero(is_violated & (is_pending | (lateness > 0)))
    rows = rows[due_times.is_measurable(origins[rows])]
    deadlines = np.full(len(origins), NO_TIME)
    deadlines[rows] = due_times.compute_upper(origins[rows])
    rows = rows[is_pending[rows]]
    lateness[rows] = np.maximum(log_index.cutoff_times[case_indices[rows]], deadlines[rows]) - deadlines[rows]
    return Violations.from_mask(is_violated, case_indices, violating_events, is_pending, deadlines, lateness)
