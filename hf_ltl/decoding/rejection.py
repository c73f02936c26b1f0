"""Rejection sampling for the rules that depend on sampled attribute values, which masks cannot guarantee."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.mbr import select_mbr_hypothesis
from hf_ltl.decoding.samples import Samples
from hf_ltl.decoding.scheduling import schedule_samples
from hf_ltl.decoding.suffixes import encode_symbols


def select_best_samples(
    context: PredictionContext,
    samples: Samples,
    request_indices: NDArray,
    result_violations: NDArray[np.bool_],
    is_guaranteed: NDArray[np.bool_],
) -> dict[int, tuple[Samples, NDArray[np.bool_]]]:
    """Find for each request a representative sample among those that violate the fewest rules after scheduling.

    Scheduling is the costly step, so a request's samples are tried in rounds of doubling size, most promising first,
    until none can improve on the best one.

    Args:
        context: The prefixes and the rules.
        samples: Suffixes with times and attribute values, grouped by request.
        request_indices: `(num_samples,)` the request of each sample.
        result_violations: `(num_requests, num_rules)` the rules that each request's current result violates.
        is_guaranteed: `(num_rules,)` the rules that a sample must not newly violate.

    Returns:
        By request index, for each result that can be improved: one scheduled sample, and the rules it violates.
    """
    is_violated = ~context.rules.verdicts(context.append_suffixes(samples))
    is_reschedulable = np.zeros_like(is_violated)
    is_reschedulable[:, context.rules.windowed_indices] = True
    is_reschedulable &= ~context.prefix_verdicts.lost[samples.case_indices]
    min_violation_counts = (is_violated & ~is_reschedulable).sum(axis=1)
    ranks = _rank_samples(samples, request_indices, min_violation_counts, is_violated.sum(axis=1))

    best_violation_counts = result_violations.sum(axis=1)
    best_samples = {}
    for round_index in range(int(ranks.max()).bit_length() + 1):
        is_in_round = (ranks >= 2**round_index // 2) & (ranks < 2**round_index)
        indices = np.flatnonzero(is_in_round & (min_violation_counts < best_violation_counts[request_indices]))
        if not len(indices):
            break
        indices = indices[ranks[indices].argsort(kind="stable")]
        scheduled, violations = schedule_samples(context, samples.select(indices))
        for row, request_index in enumerate(request_indices[indices].tolist()):
            keeps_guarantee = not (violations[row] & ~result_violations[request_index] & is_guaranteed).any()
            if keeps_guarantee and violations[row].sum() < best_violation_counts[request_index]:
                best_violation_counts[request_index] = violations[row].sum()
                best_samples[request_index] = scheduled.select(np.array([row])), violations[row]
    return best_samples


def _rank_samples(
    samples: Samples, request_indices: NDArray, min_violation_counts: NDArray, violation_counts: NDArray
) -> NDArray:
    """Rank each request's samples: by `min_violation_counts`, then the MBR suffix first, then by `violation_counts`."""
    text = encode_symbols(samples.symbols.tolist())
    suffixes = [text[end - length : end] for end, length in zip(samples.lengths.cumsum(), samples.lengths, strict=True)]
    ranks = np.empty(len(suffixes), np.int64)
    for indices in np.split(np.arange(len(suffixes)), np.flatnonzero(np.diff(request_indices)) + 1):
        best_suffixes = [
            suffixes[index] for index in indices[min_violation_counts[indices] == min_violation_counts[indices].min()]
        ]
        mbr_suffix = select_mbr_hypothesis(best_suffixes, np.ones(len(best_suffixes)), lambda _: False)
        differs_from_mbr = [suffixes[index] != mbr_suffix for index in indices]
        order = np.lexsort((violation_counts[indices], differs_from_mbr, min_violation_counts[indices]))
        ranks[indices[order]] = np.arange(len(indices))
    return ranks
