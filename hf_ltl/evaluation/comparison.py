"""The verdict on a forecast against its baseline, from a paired bootstrap over cases."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

MIN_CASES = 30  # With fewer, the bootstrap underestimates the standard error.
_FAMILYWISE_ERROR_RATE = 0.01  # in each direction
_MIN_RELATIVE_DIFFERENCE = 0.02  # A table's sampling error alone can cost it this fraction of its loss.
_NUM_RESAMPLES = 400
_NUM_CLUSTERS = 1024


def compare_losses(
    case_indices: NDArray, losses: NDArray, baseline_losses: NDArray, comparison_count: int = 1, tolerance: float = 0
) -> str:
    """Test whether the mean loss differs from the baseline's.

    Args:
        case_indices: The case of each prediction, of shape (num_predictions,).
        losses: The model's losses, of shape (num_predictions,).
        baseline_losses: The baseline's losses on the same predictions.
        comparison_count: The number of verdicts that are reported together, for the Bonferroni correction.
        tolerance: A difference in mean loss that is too small to matter.

    Returns:
        `better` or `worse` if the confidence interval of the difference excludes every negligible value, and otherwise
        `unclear`.
    """
    differences = losses - baseline_losses
    cases, case_ranks = np.unique(case_indices, return_inverse=True)
    if len(cases) < MIN_CASES:
        return "unclear"
    mean_difference = differences.mean()
    excess = abs(mean_difference) - max(_MIN_RELATIVE_DIFFERENCE * baseline_losses.mean(), tolerance)
    if excess <= 0:
        return "unclear"
    # Many cases are resampled in disjoint clusters, which estimates the same variance at a bounded cost.
    clusters = case_ranks % _NUM_CLUSTERS
    totals = np.stack([np.bincount(clusters, differences), np.bincount(clusters)], axis=1)
    resampled_totals = _get_resampling_weights()[:, : len(totals)] @ totals
    standard_error = (resampled_totals[:, 0] / resampled_totals[:, 1]).std()
    # The tail that the correction needs is beyond any affordable percentile, so it comes from Student's t, by the
    # first term of its expansion around the normal quantile.
    quantile = NormalDist().inv_cdf(1 - _FAMILYWISE_ERROR_RATE / comparison_count)
    quantile += (quantile**3 + quantile) / (4 * (len(totals) - 1))
    if excess <= quantile * standard_error:
        return "unclear"
    return "better" if mean_difference < 0 else "worse"


@lru_cache(maxsize=1)
def _get_resampling_weights() -> NDArray:
    """Return the counts of a Poisson bootstrap, of shape (num_resamples, num_clusters)."""
    return np.random.default_rng(0).poisson(1, (_NUM_RESAMPLES, _NUM_CLUSTERS)).astype(float)
