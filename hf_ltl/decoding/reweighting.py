"""Calibration of sampled futures to the hazard head's distributions of times."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.decoding.samples import Samples

_NUM_ITERATIONS = 40
_STEP_SIZE = 4.0
_MOMENTUM = 0.8


def find_target_seconds(samples: Samples, symbols: Sequence[int], skipped_event_count: int) -> NDArray:
    """Find the times that the hazard head predicts.

    Args:
        samples: The sampled futures.
        symbols: The activities whose first events are wanted.
        skipped_event_count: The number of leading events of each sample that count as part of the prefix.

    Returns:
        `(num_samples, 1 + len(symbols))` the seconds from the cutoff time to the end and to each activity, or infinity.
    """
    target_seconds = np.full((len(samples.lengths), 1 + len(symbols)), np.inf)
    target_seconds[:, 0] = samples.compute_total_seconds()
    sample_indices = samples.event_samples
    is_counted = np.arange(len(sample_indices)) - samples.start_indices[sample_indices] >= skipped_event_count
    columns = np.zeros(max(samples.symbols.max(initial=0), *symbols, 0) + 1, np.intp)
    columns[list(symbols)] = 1 + np.arange(len(symbols))
    event_indices = np.flatnonzero(is_counted & (columns[samples.symbols] > 0))
    cells = (sample_indices[event_indices], columns[samples.symbols[event_indices]])
    np.minimum.at(target_seconds, cells, samples.compute_elapsed_seconds()[event_indices])
    return target_seconds


def compute_sample_cdf(sample_bins: Tensor, weights: Tensor, num_bins: int) -> Tensor:
    """Compute the weighted distribution of each target.

    Args:
        sample_bins: `(num_requests, num_targets, num_samples)`, with `num_bins` for a time beyond the last edge.
        weights: `(num_requests, num_samples)`.
        num_bins: The number of bins.

    Returns:
        `(num_requests, num_targets, num_bins)` the weight of the samples up to each bin's edge.
    """
    masses = weights.new_zeros(*sample_bins.shape[:2], num_bins + 1)
    return masses.scatter_add_(2, sample_bins, weights[:, None].expand_as(sample_bins))[..., :-1].cumsum(2)


def shrink_occurrence_probabilities(activity_cdf: Tensor, sample_probabilities: Tensor) -> None:
    """Rescale `activity_cdf` in place, towards the fraction of the samples with each activity where they nearly agree.

    The LM knows better than the hazard head which activities must or cannot follow a prefix. Without this, the few
    samples that break such a regularity would get large weights, and with them the rules that state it.

    Args:
        activity_cdf: `(num_requests, num_activities, num_bins)` of the time to each activity's next event.
        sample_probabilities: `(num_requests, num_activities, 1)` the fraction of the samples that have that event.
    """
    head_probabilities = activity_cdf[..., -1:].clamp(min=1e-6)
    head_weights = (4 * sample_probabilities * (1 - sample_probabilities)).square()
    activity_cdf *= sample_probabilities.lerp(head_probabilities, head_weights) / head_probabilities


def fit_sample_weights(sample_bins: Tensor, target_cdf: Tensor) -> Tensor:
    """Weight the samples so that their distribution of each target approaches `target_cdf`.

    It is mirror descent on the Cramér distance, from equal weights. Unlike a ratio of bin masses, that distance lets a
    sample stand in for the empty bins around it. The fixed number of iterations keeps the weights from degenerating.

    Args:
        sample_bins: `(num_requests, num_targets, num_samples)` as for `compute_sample_cdf`.
        target_cdf: `(num_requests, num_targets, num_bins)`.

    Returns:
        `(num_requests, num_samples)` weights that sum to 1 in each row.
    """
    num_requests, _, num_bins = target_cdf.shape
    log_weights = target_cdf.new_zeros(num_requests, sample_bins.shape[2])
    velocity = torch.zeros_like(log_weights)
    # The step is scaled by a bound on each request's curvature, which is small if its samples differ in few bins.
    sample_cdf = compute_sample_cdf(sample_bins, log_weights.softmax(1), num_bins)
    variances = torch.maximum(sample_cdf * (1 - sample_cdf), (target_cdf * (1 - target_cdf)))
    step_sizes = _STEP_SIZE / 4 / (variances.sum((1, 2))[:, None] + 1)
    for _ in range(_NUM_ITERATIONS):
        errors = compute_sample_cdf(sample_bins, log_weights.softmax(1), num_bins).sub_(target_cdf)
        # A sample counts in every bin from its own on, so up to a constant its gradient is minus the earlier errors.
        earlier_errors = torch.nn.functional.pad(errors.cumsum(2), (1, 0))
        velocity.mul_(_MOMENTUM).addcmul_(earlier_errors.gather(2, sample_bins).sum(1), step_sizes)
        log_weights += velocity
    return log_weights.softmax(1)


def compute_quantiles(cdf: NDArray, bin_edges: NDArray, sample_seconds: NDArray, levels: Sequence[float]) -> NDArray:
    """Invert a binned distribution. Within a bin it follows the samples, so that a constant duration stays exact.

    Args:
        cdf: `(num_requests, num_bins)` at the upper edges of the bins.
        bin_edges: `(num_bins,)` in seconds.
        sample_seconds: `(num_requests, num_samples)`. A bin without a sample is interpolated.
        levels: The probabilities.

    Returns:
        `(num_requests, len(levels))` seconds.
    """
    rows = np.arange(len(cdf))[:, None]
    padded_cdf = np.pad(cdf, [(0, 0), (1, 1)], constant_values=(0, 1))
    bins = (cdf[:, None] < np.array(levels)[:, None]).sum(axis=2)
    lower_cdf = padded_cdf[rows, bins]
    fractions = (levels - lower_cdf) / np.maximum(padded_cdf[rows, bins + 1] - lower_cdf, 1e-9)
    padded_edges = np.r_[0, bin_edges, bin_edges[-1]]
    interpolated = padded_edges[bins] + fractions * np.diff(padded_edges)[bins]

    sorted_seconds = np.sort(sample_seconds, axis=1)
    sample_bins = bin_edges.searchsorted(sorted_seconds)[:, None]
    earlier_counts = (sample_bins < bins[..., None]).sum(axis=2)
    counts = (sample_bins == bins[..., None]).sum(axis=2)
    ranks = earlier_counts + np.minimum((fractions * counts).astype(int), counts - 1)
    return np.sort(np.where(counts > 0, sorted_seconds[rows, ranks], interpolated), axis=1)
