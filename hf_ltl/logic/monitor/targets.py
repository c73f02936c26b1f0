"""The search for each activation's nearest target, vectorized over the activations of a log."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import LimitError
from hf_ltl.logic.monitor.bisection import bisect_ranges
from hf_ltl.logic.monitor.log_index import NO_EVENT, LogIndex
from hf_ltl.logic.syntax.conditions import Condition, Criterion, Junction, get_attribute_references, split_condition

MAX_PAIRS = 50_000_000
PAIRS_PER_ACTIVATION = 100
"""A correlation may compare `MAX_PAIRS + PAIRS_PER_ACTIVATION * num_activations` pairs of events individually."""

_MAX_BATCH_PAIRS = 1 << 20  # pairs in memory at once


class TargetThreshold(NamedTuple):
    """A target counts if its key is at least the activation's minimum. Keys ascend in the direction of the search."""

    compute_keys: Callable[[NDArray], NDArray]
    min_keys: NDArray


def find_nearest_targets(
    log_index: LogIndex,
    activations: NDArray,
    targets: NDArray,
    limits: NDArray,
    direction: int,
    correlation: Condition | None,
    threshold: TargetThreshold | None,
) -> NDArray:
    """Find, for each activation, the nearest target that satisfies a correlation.

    Args:
        log_index: The indexed log.
        activations: Shape (num_activations,). Event indices.
        targets: Shape (num_targets,). The event indices of the candidates, in ascending order.
        limits: Shape (num_activations,). The last event that each search includes.
        direction: 1 to search forward from the activation, or -1 to search backward.
        correlation: The `where` condition, or None.
        threshold: If given, the targets that are too near in time are skipped.

    Returns:
        Shape (num_activations,). The event index of the target, or `NO_EVENT`.

    Raises:
        LimitError: If `correlation` has to compare too many pairs of events.
    """
    disjuncts = split_condition(correlation, "or")
    if len(disjuncts) > 1:
        targets_by_disjunct = np.array(
            [
                find_nearest_targets(log_index, activations, targets, limits, direction, disjunct, threshold)
                for disjunct in disjuncts
            ]
        )
        ranks = np.where(targets_by_disjunct == NO_EVENT, len(log_index.cases), direction * targets_by_disjunct)
        return targets_by_disjunct[ranks.argmin(axis=0), np.arange(len(activations))]

    # This is a join. A conjunct that reads one side filters that side, equalities form the join key, and the residual
    # conjuncts are evaluated pair by pair.
    attributes = log_index.attributes
    targets = targets[attributes.evaluate_condition(correlation, targets, unknown_side="A")][::direction]
    if not len(targets):
        return np.full(len(activations), NO_EVENT)
    join_conditions = [conjunct for conjunct in split_condition(correlation, "and") if _reads_both_sides(conjunct)]
    equalities = [conjunct for conjunct in join_conditions if isinstance(conjunct, Criterion) and conjunct.op == "="]
    join_keys = _compute_join_keys(log_index, equalities, activations, targets)
    activation_keys, target_keys = np.split(join_keys, [len(activations)])
    sort_keys = target_keys + direction * targets
    order = np.argsort(sort_keys, kind="stable")
    sort_keys = sort_keys[order]
    targets = targets[order]

    # The candidates of activation i are targets[starts[i]:ends[i]].
    starts = sort_keys.searchsorted(activation_keys + direction * activations, "right")
    ends = sort_keys.searchsorted(activation_keys + direction * limits, "right")
    ends = np.where(attributes.evaluate_condition(correlation, activations, unknown_side="T"), ends, starts)
    if threshold:
        starts = bisect_ranges(threshold.compute_keys(targets), threshold.min_keys, starts, ends)
    residual_conditions = tuple(conjunct for conjunct in join_conditions if conjunct not in equalities)
    if residual_conditions:
        starts = _scan_ranges(log_index, Junction("and", residual_conditions), activations, targets, starts, ends)
    return np.where(starts < ends, targets.take(starts, mode="clip"), NO_EVENT)


def _reads_both_sides(condition: Condition) -> bool:
    return len({attribute.side for attribute in get_attribute_references(condition)}) > 1


def _compute_join_keys(
    log_index: LogIndex, equalities: list[Criterion], activations: NDArray, targets: NDArray
) -> NDArray:
    """Return a key for each activation and then each target, which is equal where all `equalities` hold.

    Keys are multiples of the number of events, so adding an event index preserves their order.
    """
    keys = np.zeros(len(activations) + len(targets), np.int64)
    for equality in equalities:
        activation_attribute, target_attribute = sorted(equality.attributes, key=lambda attribute: attribute.side)
        activation_values = log_index.attributes[activation_attribute.name][activations]
        target_values = log_index.attributes[target_attribute.name][targets]
        codes = (activation_values + target_values).compute_codes()
        if keys.any():
            _, keys = np.unique(keys * (codes.max() + 1) + codes, return_inverse=True)
        else:
            keys = codes
    return keys * len(log_index.cases)


def _scan_ranges(
    log_index: LogIndex, condition: Condition, activations: NDArray, targets: NDArray, starts: NDArray, ends: NDArray
) -> NDArray:
    """Return the first index in each range of `targets` that satisfies `condition`, or the range's end.

    A run of targets with equal values is evaluated once, so `different` needs at most two comparisons.
    """
    is_run_start = np.arange(len(targets)) == 0
    for name in {attribute.name for attribute in get_attribute_references(condition) if attribute.side == "T"}:
        values = log_index.attributes[name][targets]
        is_run_start[1:] |= (values.numbers[1:] != values.numbers[:-1]) | (values.is_text[1:] != values.is_text[:-1])
    run_starts = np.append(np.flatnonzero(is_run_start), len(targets))
    run_indices = is_run_start.cumsum() - 1
    first_matches = ends.copy()
    active_rows = np.flatnonzero(starts < ends)
    scanned_run_count = 0
    pair_budget = MAX_PAIRS + PAIRS_PER_ACTIVATION * len(activations)
    while len(active_rows):
        batch_width = max(1, min(scanned_run_count, _MAX_BATCH_PAIRS // len(active_rows)))
        pair_budget -= batch_width * len(active_rows)
        if pair_budget < 0:
            raise _create_limit_error(log_index, activations[active_rows], ends[active_rows] - starts[active_rows])
        active_starts = starts[active_rows, None]
        active_ends = ends[active_rows, None]
        batch_runs = run_indices[active_starts] + scanned_run_count + np.arange(batch_width)
        indices = np.maximum(active_starts, run_starts.take(batch_runs, mode="clip"))
        pairs = np.broadcast_arrays(activations[active_rows, None], targets.take(indices, mode="clip"))
        is_match = log_index.attributes.evaluate_condition(condition, *pairs)
        first_matches[active_rows] = np.where(is_match, np.minimum(indices, active_ends), active_ends).min(axis=1)
        is_unmatched = first_matches[active_rows] == ends[active_rows]
        active_rows = active_rows[is_unmatched & (indices[:, -1] < ends[active_rows])]
        scanned_run_count += batch_width
    return first_matches


def _create_limit_error(log_index: LogIndex, activations: NDArray, target_counts: NDArray) -> LimitError:
    """Build the error for `MAX_PAIRS`, naming the case whose unresolved `activations` have the most pairs."""
    case_index = int(np.bincount(log_index.cases[activations], weights=target_counts).argmax())
    return LimitError(
        f"the correlation has to compare more than {MAX_PAIRS:,} pairs of events, which is the limit. "
        f"Case {log_index.log.case_ids[case_index]!r} needs the most, "
        f"with {log_index.log.lengths[case_index]:,} events. "
        "Remove that case, or narrow the correlation with `same` or with a condition on one side"
    )
