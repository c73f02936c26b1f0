"""Whether an export shows that a static attribute is known early, and so cannot leak a case's outcome.

The evidence is in the cases that are still running at the export's end. They are told without a model.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import get_first_values, is_quantity, parse_numbers
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.censoring import estimate_completion_probability, has_sufficient_follow_up
from hf_ltl.logs.event_log import NO_TIME, EventLog, get_earliest_times
from hf_ltl.logs.snapshot import get_last_observation_times

_MIN_RUNNING_CASES = 20
_MIN_RUNNING_FRACTION = 0.2  # Of the newest cases.
_MAX_RUNNING_END_RATE = 0.05  # A case runs only if its last activity ends fewer of the older cases than this.
_WAIT_QUANTILE = 0.99  # A case that has waited for longer than this quantile may have been abandoned.
_MIN_RELATIVE_PRESENCE = 0.8
_MAX_FOREIGN_FRACTION = 0.2  # Of the running cases' values, those that finished cases hardly have.
_FOREIGN_FREQUENCY_RATIO = 20
# How far a value's frequency among the running cases, or a number's CDF, may be from the expected one.
_MIN_DIFFERENCE = 0.22
_MIN_Z_SCORE = 2.5


class CaseGroups(NamedTuple):
    """Arrays of shape `(num_cases,)`. A case that may have been abandoned is neither running nor finished."""

    is_running: NDArray[np.bool_]
    is_finished: NDArray[np.bool_]
    durations: NDArray  # In microseconds, with outliers clipped.


def group_cases(log: EventLog) -> CaseGroups | None:
    """Find the cases that clearly run at the end of `log`, which has no empty case, or return None if they are few."""
    if log.times is None or not len(log):
        return None
    activities = encode_dictionary(log.activities)[1]
    last_indices = log.case_offsets[1:] - 1
    is_mature = has_sufficient_follow_up(estimate_completion_probability(log))
    end_counts = np.bincount(activities[last_indices], is_mature, activities.max() + 1)
    end_rates = end_counts / np.maximum(np.bincount(activities, is_mature.repeat(log.lengths)), 1)
    can_end = end_rates[activities[last_indices]] >= _MAX_RUNNING_END_RATE

    last_times = get_last_observation_times(log)
    has_time = last_times != NO_TIME
    elapsed_times = last_times.max() - np.where(has_time, last_times, 0)
    has_wait = np.append((log.times[:-1] != NO_TIME) & (log.times[1:] != NO_TIME), False)
    has_wait[last_indices] = False
    waits = np.diff(log.times, append=0)
    is_running = np.zeros(len(log), bool)
    for activity in np.unique(activities[last_indices[~can_end]]):
        activity_waits = waits[has_wait & (activities == activity)]
        max_wait = np.quantile(activity_waits, _WAIT_QUANTILE) if len(activity_waits) else 0
        is_running |= (activities[last_indices] == activity) & (elapsed_times <= max_wait) & has_time
    # Where an export cuts through a process, many of its newest cases are running. Other exports have only stragglers.
    newest_first = log.sort_by_start()[::-1]
    is_in_cohort = is_running[newest_first].cumsum() >= _MIN_RUNNING_FRACTION * np.arange(1, len(log) + 1)
    is_running[newest_first[len(np.trim_zeros(is_in_cohort, "b")) :]] = False
    if min(is_running.sum(), can_end.sum()) < _MIN_RUNNING_CASES:
        return None
    durations = np.where(has_time, last_times - get_earliest_times(log.times, log.case_offsets), 0)
    return CaseGroups(is_running, can_end, durations.clip(0, np.quantile(durations, _WAIT_QUANTILE)))


def find_leakage_risk(log: EventLog, name: str, groups: CaseGroups | None) -> str | None:
    """Compare a static attribute's values in the running and the finished cases.

    Args:
        log: The whole export, without empty cases.
        name: The attribute.
        groups: The result of `group_cases`.

    Returns:
        Why the attribute may be written late, or None if the export shows that it is known early.
    """
    if groups is None:
        return "too few cases are running to show that it is known early"
    values = get_first_values(log, name)
    value_ids = _encode_values(values, groups.is_finished)
    running_ids, finished_ids = (value_ids[mask & (value_ids >= 0)] for mask in (groups.is_running, groups.is_finished))
    presence = len(running_ids) / groups.is_running.sum()
    if not len(finished_ids) or presence < _MIN_RELATIVE_PRESENCE * len(finished_ids) / groups.is_finished.sum():
        return "running cases lack it"
    running_fractions, finished_fractions = (
        np.bincount(ids, minlength=value_ids.max() + 1) / len(ids) for ids in (running_ids, finished_ids)
    )
    # A value that only one running case has may just be rare.
    is_foreign = (finished_fractions * _FOREIGN_FREQUENCY_RATIO < running_fractions) & (
        running_fractions * len(running_ids) > 1.5
    )
    if running_fractions[is_foreign].sum() > _MAX_FOREIGN_FRACTION:
        return "running cases have other values than finished ones"
    # A case is found running in proportion to its duration, so the finished cases, weighted so, give what to expect.
    durations = groups.durations[groups.is_finished & (value_ids >= 0)] + 1
    expected_fractions = np.bincount(finished_ids, durations, len(running_fractions)) / durations.sum()
    if is_quantity(values):
        running_fractions = running_fractions.cumsum()
        expected_fractions = expected_fractions.cumsum().clip(max=1)
    standard_errors = np.sqrt(expected_fractions * (1 - expected_fractions) / len(running_ids))
    if (
        abs(running_fractions - expected_fractions) > np.maximum(_MIN_DIFFERENCE, _MIN_Z_SCORE * standard_errors)
    ).any():
        return "running cases seem to have provisional values"
    return None


def _encode_values(values: pa.Array, is_finished: NDArray[np.bool_]) -> NDArray:
    """Return an id for each case's value, or -1. Numbers are grouped by the finished cases' deciles and range."""
    value_ids = encode_dictionary(values)[1]
    if not (is_quantity(values) and (value_ids[is_finished] >= 0).any()):
        return value_ids
    numbers = parse_numbers(values)
    deciles = np.nanquantile(numbers[is_finished], np.linspace(0, 1, 11), method="nearest")
    return np.where(value_ids < 0, -1, deciles.searchsorted(numbers) + deciles.searchsorted(numbers, "right"))
