"""How an attribute's values vary within the cases of a log."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.attributes import PERFORMER
from hf_ltl.logs.event_log import EventLog

MAX_EXCEPTION_FRACTION = 0.05
"""The maximum fraction of exceptions to a property that is required of nearly all cases."""

MAX_LATE_FRACTION = 0.1
"""If more cases than this get their first value after their first event, a rule needs a forecast of the value."""


class CaseValues(NamedTuple):
    """Statistics of one attribute. Each field is `(num_cases,)`. A blank cell is neither a value nor a change."""

    value_counts: NDArray[np.int64]
    is_late: NDArray[np.bool_]  # The first value comes after the first event.
    has_change: NDArray[np.bool_]


def summarize_values(log: EventLog, name: str) -> CaseValues:
    """Summarize the attribute `name` by case. A case attribute counts once for each event, and at least once."""
    case_value_counts = np.zeros(len(log), np.int64)
    if name in log.case_attributes:
        case_value_counts = np.maximum(log.lengths, 1) * (encode_dictionary(log.case_attributes[name])[1] >= 0)
    if name not in log.attributes:
        return CaseValues(case_value_counts, np.zeros(len(log), bool), np.zeros(len(log), bool))
    codes = encode_dictionary(log.attributes[name])[1]
    event_indices = np.flatnonzero(codes >= 0)
    case_indices = np.repeat(np.arange(len(log)), log.lengths)[event_indices]
    is_first = np.diff(case_indices, prepend=-1) != 0
    is_late = np.zeros(len(log), bool)
    is_late[case_indices[is_first & (event_indices > log.case_offsets[case_indices])]] = True
    has_change = np.zeros(len(log), bool)
    has_change[case_indices[~is_first & (np.diff(codes[event_indices], prepend=-1) != 0)]] = True
    value_counts = np.maximum(np.bincount(case_indices, minlength=len(log)), case_value_counts)
    return CaseValues(value_counts, is_late, has_change)


def is_static(log: EventLog, name: str) -> bool:
    """Detect an attribute that may have been written after its case completed, and so may leak the outcome.

    Args:
        log: The training log.
        name: The attribute.

    Returns:
        Whether nearly every case has a single value. False if most cases record the value on only one event after
        their first, such as the result of a check: it then belongs to that event.
    """
    values = summarize_values(log, name)
    can_vary = (values.value_counts > 0) & (log.lengths > 1)
    if not can_vary.any():
        return True
    is_on_one_later_event = values.is_late & (values.value_counts == 1)
    is_constant = values.has_change[can_vary].mean() <= MAX_EXCEPTION_FRACTION
    return bool(is_constant and is_on_one_later_event[can_vary].mean() <= 0.5)


def needs_forecast(log: EventLog, name: str) -> bool:
    """Return whether future events can have new values of `name`: it changes within a case, or is often late."""
    if name not in log.attributes:
        return False
    if PERFORMER.fullmatch(name):
        return True
    values = summarize_values(log, name)
    return bool(
        values.has_change.any() or values.is_late.sum() > MAX_LATE_FRACTION * np.count_nonzero(values.value_counts)
    )


def is_sparse(log: EventLog, name: str) -> bool:
    """Return whether the cases that have `name` leave it blank on over `MAX_EXCEPTION_FRACTION` of their events."""
    value_counts = summarize_values(log, name).value_counts
    return bool(value_counts.sum() < (1 - MAX_EXCEPTION_FRACTION) * log.lengths[value_counts > 0].sum())


def is_optional(log: EventLog, name: str) -> bool:
    """Return whether the log shows that `name` stays missing in a case whose first event lacks it.

    Only the earlier half of the cases counts, because the value of a later case may be right-censored.
    """
    values = summarize_values(log, name)
    earlier_cases = log.sort_by_start()[: (len(log) + 1) // 2]
    missing_count = np.count_nonzero(values.value_counts[earlier_cases] == 0)
    is_often_missing = missing_count >= MAX_EXCEPTION_FRACTION * len(earlier_cases)
    return bool(is_often_missing and values.is_late[earlier_cases].sum() <= MAX_EXCEPTION_FRACTION * missing_count)
