"""Chronological splits of a loaded log."""

from itertools import pairwise

import numpy as np
lazy from datasets import Dataset, DatasetDict

from hf_ltl.errors import InputError, LogError
from hf_ltl.logs.dataset import from_dataset, is_dataset
from hf_ltl.logs.event_log import NO_TIME, get_earliest_times, get_latest_times


def split_log(log: Dataset, test_size: float = 0.2, validation_size: float = 0, strict: bool = False) -> DatasetDict:
    """Split a log chronologically, by the start times of its cases.

    Args:
        log: A `Dataset` from `load_log`.
        test_size: The fraction of the cases for `"test"`, which start last. It is at least 0 and below 1.
        validation_size: The fraction of all cases for `"validation"`, which start just before those.
        strict: Whether to drop each case that is still going on when the next part starts, so that no event of a part
            is later than any of the next.

    Returns:
        `"train"`, `"validation"` if it was asked for, and `"test"`, each sorted by start time.

    Raises:
        LogError: If `log` is not a `Dataset` with a row per case.
        InputError: If a size is out of range, a part is left empty, or `strict` is set for a log without times.
    """
    if not is_dataset(log):
        raise LogError(f"split_log takes a Dataset from load_log, not a {type(log).__name__}")
    events = from_dataset(log, attributes=False)
    train_rows, test_rows = events.split(test_size)
    parts = {"train": train_rows, "test": test_rows}
    if validation_size:
        if not (isinstance(validation_size, int | float) and 0 < validation_size < 1 - test_size):
            raise InputError(f"validation_size must be a fraction below 1 - test_size, not {validation_size!r}")
        train_count = len(events.split(test_size + validation_size)[0])
        parts = {"train": train_rows[:train_count], "validation": train_rows[train_count:], "test": test_rows}
    if strict:
        if events.times is None:
            raise InputError("strict=True needs a log with times, and this has none")
        start_times = get_earliest_times(events.times, events.case_offsets)
        end_times = get_latest_times(events.times, events.case_offsets)
        for name, next_name in pairwise([name for name, rows in parts.items() if len(rows)]):
            next_starts = start_times[parts[next_name]]
            boundary = next_starts[next_starts != NO_TIME].min(initial=np.iinfo(np.int64).max)
            parts[name] = parts[name][end_times[parts[name]] < boundary]
            if not len(parts[name]):
                raise InputError(f"strict=True leaves {name!r} empty, as all its cases last into {next_name!r}")
    return DatasetDict({name: log.select(rows, keep_in_memory=True) for name, rows in parts.items()})
