"""Which cases of a log a model has been trained on."""

import math

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logs import EventLog
from hf_ltl.logs.case_hashes import find_hashed_cases
from hf_ltl.manifest import Manifest


def get_trained_case_mask(manifest: Manifest, log: EventLog) -> NDArray[np.bool_]:
    """Find the model's training cases in a log.

    If the manifest's case hashes do not find them all, the log's earliest cases are compared with `log_fingerprint`.

    Args:
        manifest: The model's manifest.
        log: The log to search.

    Returns:
        Whether the model was trained on each case, with shape (num_cases,).
    """
    is_trained = find_hashed_cases(manifest.seen_cases, log)
    train_count = manifest.training.get("train_cases", 0)
    if train_count <= is_trained.sum():
        return is_trained
    order = log.sort_by_start()
    if end_activities := manifest.log_options.get("end_activities"):
        order = order[[log.traces[case][-1] in end_activities for case in order]]
    train_fraction = 1 - manifest.test_size
    min_size = math.floor(train_count / train_fraction)
    max_size = min(math.ceil((train_count + 1) / train_fraction), len(order))
    for size in range(min_size, max_size + 1):
        earliest_cases = log.select(order[:size])
        if earliest_cases.compute_fingerprint() == manifest.log_fingerprint:
            train_indices, _ = earliest_cases.split(manifest.test_size)
            is_trained[order[train_indices]] = True
    return is_trained
