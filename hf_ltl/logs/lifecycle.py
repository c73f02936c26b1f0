"""One event for an activity's start and completion."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.logs.arrays import drop_unused_values, to_arrow
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.transitions import STANDARD_TRANSITIONS, Transition, parse_transition
from hf_ltl.logs.values import encode_labels

START_TIME = "start_timestamp"  # the attribute, by pm4py's name


class ActivityInstances(NamedTuple):
    """How the rows of a log merge into events."""

    is_event: NDArray[np.bool_]  # (num_rows,)
    start_rows: NDArray[np.intp]  # (num_rows,): the row at which this completion started, or -1
    running_rows: NDArray[np.intp]  # the starts that are no event, and that nothing has ended
    completed_activities: list[str]  # those whose event is their completion
    warnings: list[str]


def is_lifecycle_column(column: Any, case_indices: NDArray, activities: NDArray, options: LogOptions) -> bool:
    """Return whether a column's values show it to be the lifecycle, whatever its name.

    A status such as `Assigned` or `Done` has the same words, but a lifecycle has several rows for one activity.

    Args:
        column: A value for each row.
        case_indices: Each row's case index.
        activities: Each row's activity index.
        options: `folded` says that the column of running cases may lack completions.

    Returns:
        True if the column holds lifecycle transitions.
    """
    words, word_codes = encode_labels(column)
    spellings = set(map(str.lower, words.to_pylist()))
    required = {"start"} if options.folded else {"start", "complete"}
    if required <= spellings <= {*STANDARD_TRANSITIONS, ""}:
        return True
    if options.is_legacy:
        return False
    transitions = _parse_transitions(words, word_codes, allow_synonyms=True)
    if (transitions[word_codes >= 0] == Transition.UNKNOWN).any():
        return False
    is_complete = transitions == Transition.COMPLETE
    if options.folded and not is_complete.any():
        return bool((transitions == Transition.START).any())
    groups = _combine_keys(case_indices, activities)
    # An abort is no evidence: a column of results, such as Failed and Succeeded, has several rows for a retried step.
    is_opening = (transitions == Transition.START) | (transitions == Transition.INTERMEDIATE)
    is_completed_later = np.isin(groups[is_opening], groups[is_complete])
    return bool(len(is_completed_later) and is_completed_later.mean() >= 0.5)


def merge_lifecycle_rows(
    case_indices: NDArray, activity: tuple[pa.Array, NDArray], lifecycle: Any, instance_ids: Any, options: LogOptions
) -> ActivityInstances:
    """Decide which rows are events, and pair each completion with its start.

    An activity's event is its completion. If it has no completion anywhere, it is a start that was not aborted.

    Args:
        case_indices: Each row's case index. The rows are in order within each case.
        activity: The distinct activity names, and each row's index among them.
        lifecycle: Each row's transition, as text.
        instance_ids: Each row's `concept:instance`, or None.
        options: `folded` names activities that complete, even if this log does not show it.

    Returns:
        The rows that are events, with their start rows and any warnings.
    """
    names, activities = activity
    words, word_codes = drop_unused_values(*encode_labels(lifecycle))
    transitions = _parse_transitions(words, word_codes, allow_synonyms=not options.is_legacy)
    is_complete = transitions == Transition.COMPLETE
    has_completion = np.array([name in (options.folded or ()) for name in names.to_pylist()], bool)
    has_completion[activities[is_complete]] = True
    is_unknown = (transitions == Transition.UNKNOWN) & (word_codes >= 0)
    if options.is_legacy or (is_unknown.any() and not has_completion.any()):
        # Without any completion, a column with unknown words is a status of its own, such as Assigned or Wait.
        transitions[~has_completion[activities]] = Transition.UNKNOWN

    use_instance_ids = instance_ids is not None and not options.is_legacy
    start_rows = _match_starts(case_indices, activities, transitions, instance_ids if use_instance_ids else None)
    is_unended = transitions == Transition.START
    is_unended[start_rows[start_rows >= 0]] = False
    is_start_event = is_unended & ~has_completion[activities]
    is_event = is_complete | is_start_event | (transitions == Transition.UNKNOWN)

    warnings = []
    if is_unknown.any():
        unknown_words = _format_values(words, word_codes[is_unknown])
        warnings.append(f"rows are kept as events where the lifecycle is no known transition: {unknown_words}")
    if is_start_event.any() and has_completion.any():
        started_names = _format_values(names, activities[is_start_event])
        warnings.append(f"an activity that never completes in this log counts from its start: {started_names}")
    completed_activities = names.filter(to_arrow(has_completion)).to_pylist()
    running_rows = np.flatnonzero(is_unended & ~is_start_event)
    return ActivityInstances(is_event, start_rows, running_rows, completed_activities, warnings)


def _parse_transitions(words: pa.Array, word_codes: NDArray, allow_synonyms: bool) -> NDArray[np.int8]:
    transitions = [parse_transition(word, allow_synonyms) for word in words.to_pylist()]
    return np.array([*transitions, Transition.UNKNOWN], np.int8)[word_codes]


def _combine_keys(first: NDArray, second: NDArray) -> NDArray[np.int64]:
    """Return one integer for each pair of non-negative integers."""
    return first.astype(np.int64) * (int(second.max()) + 1) + second


def _format_values(texts: pa.Array, codes: NDArray) -> str:
    return ", ".join(repr(text[:60]) for text in texts.take(to_arrow(np.unique(codes)[:10])).to_pylist())


def _match_starts(
    case_indices: NDArray, activities: NDArray, transitions: NDArray, instance_ids: Any
) -> NDArray[np.intp]:
    """Return for each row that ends an instance the row of its start, and otherwise -1."""
    start_rows = np.full(len(case_indices), -1)
    if not (transitions == Transition.START).any():
        return start_rows
    rows = np.flatnonzero((transitions >= Transition.COMPLETE) & (transitions <= Transition.ABORT))
    groups = _combine_keys(case_indices[rows], activities[rows])
    if instance_ids is not None:
        instances = encode_labels(instance_ids)[1][rows]
        # If one of a case's rows of an activity lacks the id, the ids cannot pair that activity's rows.
        instances = np.where(np.isin(groups, groups[instances < 0]), 0, instances)
        groups = _combine_keys(np.unique(groups, return_inverse=True)[1], instances)
    order = np.argsort(groups, kind="stable")
    rows = rows[order]
    end_indices, start_indices = _match_first_in_first_out(groups[order], transitions[rows] == Transition.START)
    start_rows[rows[end_indices]] = rows[start_indices]
    return start_rows


def _match_first_in_first_out(groups: NDArray, is_start: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """Within each run of equal `groups`, pair every end with the earliest open start. Return the indices of both."""
    is_first = np.r_[True, np.diff(groups) != 0]
    group_indices = is_first.cumsum() - 1
    first_indices = np.flatnonzero(is_first)

    def sum_within_group(steps: NDArray) -> NDArray:
        cumulative_sums = steps.cumsum()
        return cumulative_sums - (cumulative_sums - steps)[first_indices][group_indices]

    # An end without an open start takes the balance to a new minimum. The shift restarts the minimum in each group.
    shift = group_indices * (2 * len(groups))
    min_balance = np.minimum(np.minimum.accumulate(sum_within_group(2 * is_start - 1) - shift) + shift, 0)
    is_matched_end = ~is_start & (min_balance == np.where(is_first, 0, np.roll(min_balance, 1)))
    starts_before_group = (is_start.cumsum() - is_start)[first_indices][group_indices]
    start_ranks = (starts_before_group + sum_within_group(is_matched_end.astype(np.intp)) - 1)[is_matched_end]
    return np.flatnonzero(is_matched_end), np.flatnonzero(is_start)[start_ranks]
