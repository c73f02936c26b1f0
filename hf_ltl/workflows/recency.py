"""Recency weighting: oversampling recent cases if the log shows concept drift."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from hf_ltl.workflows.plan_config import DEFAULT_PLAN_CONFIG, PlanConfig

_MIN_Z_SCORE = 2.0


def count_finished_cases(completion_probabilities: NDArray, config: PlanConfig = DEFAULT_PLAN_CONFIG) -> int:
    """Count the cases that have probably ended, given probabilities with shape (num_cases,)."""
    return np.count_nonzero(completion_probabilities >= config.recency_min_completion_probability)


def compute_recency_weights(
    traces: Sequence[Sequence[str]], finished_count: int, config: PlanConfig = DEFAULT_PLAN_CONFIG
) -> NDArray[np.intp]:
    """Compute how often each case is repeated in an epoch.

    Args:
        traces: The traces, from the oldest case to the latest.
        finished_count: Only this many of the oldest cases can get a weight above 1. Later ones may be right-censored,
            and would teach a model to end cases early.
        config: The decay, and the test for concept drift.

    Returns:
        The weights, with shape (num_cases,). Without concept drift, all are 1.
    """
    weights = np.ones(len(traces), np.intp)
    if _has_concept_drift(traces[:finished_count], config):
        weights[:finished_count] = _compute_decay_weights(finished_count, config)
    return weights


def repeat_by_weight[Case](cases: Sequence[Case], weights: Iterable[int]) -> list[Case]:
    """Return `cases` in order, each repeated as often as its weight."""
    return [case for case, weight in zip(cases, weights, strict=True) for _ in range(weight)]


def _compute_decay_weights(case_count: int, config: PlanConfig) -> NDArray[np.intp]:
    relative_ages = np.linspace(1, 0, case_count)
    return 1 + np.round((config.recency_max_weight - 1) * 0.5 ** (relative_ages / config.recency_half_life)).astype(
        np.intp
    )


def _has_concept_drift(traces: Sequence[Sequence[str]], config: PlanConfig) -> bool:
    """Return whether decay weights on the first 85% of cases significantly improve a bigram model on the rest."""
    if len(traces) < config.recency_min_cases:
        return False
    vocabulary: dict[str | None, int] = {}  # None separates one case from the next
    token_ids = np.array([vocabulary.setdefault(name, len(vocabulary)) for trace in traces for name in (*trace, None)])
    previous_ids = np.roll(token_ids, 1)
    bigram_ids = np.unique(previous_ids * len(vocabulary) + token_ids, return_inverse=True)[1]
    lengths = np.array([len(trace) + 1 for trace in traces])
    train_lengths = lengths[: len(traces) * 85 // 100]

    def compute_case_losses(case_weights: NDArray) -> NDArray:
        """Return the negative log-likelihood of each test case."""
        weights = np.repeat(case_weights, train_lengths)
        weights = weights * weights.sum() / (weights @ weights)  # they now sum to the effective sample size

        def count_in_training(ids: NDArray) -> NDArray:
            """Return for each test token the weighted count of its id among the training tokens."""
            return np.bincount(ids[: len(weights)], weights, ids.max() + 1)[ids[len(weights) :]]

        prior = (count_in_training(token_ids) + 1) / (weights.sum() + len(vocabulary))
        token_losses = -np.log((count_in_training(bigram_ids) + prior) / (count_in_training(previous_ids) + 1))
        test_lengths = lengths[len(train_lengths) :]
        return np.add.reduceat(token_losses, test_lengths.cumsum() - test_lengths)

    uniform_losses = compute_case_losses(np.ones(len(train_lengths)))
    gains = uniform_losses - compute_case_losses(_compute_decay_weights(len(train_lengths), config))
    standard_error = gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(config.recency_min_gain * uniform_losses.mean(), _MIN_Z_SCORE * standard_error))
