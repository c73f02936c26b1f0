"""Recognition of a model's training cases from their hashes.

A case's hash covers its id and all its events, with times truncated to minutes, so membership can be tested only by
someone who has the case. A case may have more events in a later export, so every prefix of it is looked up.
"""

from base64 import b64decode, b64encode

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.event_log import EventLog
from hf_ltl.prng import fold_in, hash_texts

type CaseHashes = dict[str, str]
"""Base64-encoded hashes, under the key "timed" or "untimed" for logs with or without times."""

_MINUTE = 60_000_000  # in microseconds. Exports differ in how they truncate seconds


def add_case_hashes(case_hashes: CaseHashes, log: EventLog) -> CaseHashes:
    """Add the hash of each case of a log.

    Args:
        case_hashes: The existing hashes, which are not modified.
        log: A log in which every case has an event.

    Returns:
        The union of the existing and the new hashes.
    """
    log_kind, prefix_hashes = _hash_prefixes(log)
    hashes = np.union1d(_decode_hashes(case_hashes, log_kind), prefix_hashes[log.case_offsets[1:] - 1])
    return case_hashes | {log_kind: b64encode(hashes.astype("<u8").tobytes()).decode()}


def find_hashed_cases(case_hashes: CaseHashes, log: EventLog) -> NDArray[np.bool_]:
    """Find the cases that equal or extend a hashed case.

    Args:
        case_hashes: The result of `add_case_hashes`.
        log: A log in which every case has an event.

    Returns:
        A mask of shape (num_cases,).
    """
    log_kind, prefix_hashes = _hash_prefixes(log)
    stored_hashes = _decode_hashes(case_hashes, log_kind)
    is_match = np.logical_or.reduceat(np.isin(prefix_hashes, stored_hashes), log.case_offsets[:-1])
    # Without times, an unrelated log with the same case numbering gives sporadic false positives. Matches then count
    # only if they cover nearly all stored hashes, or form a long and nearly contiguous run.
    is_run = is_match.sum() >= 16 and np.trim_zeros(is_match).mean() >= 0.9
    return is_match & (log_kind == "timed" or is_run or is_match.sum() >= 0.9 * len(stored_hashes))


def _decode_hashes(case_hashes: CaseHashes, log_kind: str) -> NDArray[np.uint64]:
    return np.frombuffer(b64decode(case_hashes.get(log_kind, "")), "<u8")


def _hash_prefixes(log: EventLog) -> tuple[str, NDArray[np.uint64]]:
    """Return the log's key in `CaseHashes`, and for each event the hash of the case prefix that ends with it."""
    names, codes = encode_dictionary(log.activities)
    event_hashes = hash_texts(names.to_pylist()).view(np.int64)[codes]
    if log.times is not None:
        event_hashes = fold_in(event_hashes, log.times // _MINUTE)
    # A sum does not depend on the order of events with equal times.
    cumulative_sums = np.insert(event_hashes.cumsum(), 0, 0)
    prefix_sums = cumulative_sums[1:] - np.repeat(cumulative_sums[log.case_offsets[:-1]], log.lengths)
    prefix_hashes = fold_in(np.repeat(hash_texts(log.case_ids).view(np.int64), log.lengths), prefix_sums)
    return "untimed" if log.times is None else "timed", prefix_hashes.view(np.uint64)
