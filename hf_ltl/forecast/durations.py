"""The distribution of inter-event times, as a probability mass function (PMF) over bins of seconds."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.generation.selection import sample_inverse_cdf

_MIN_LOG2_SECONDS = -1
_MAX_LOG2_SECONDS = 31  # 68 years


class BaselineDurationPMF(nn.Module):
    """The empirical distribution of the inter-event time before each activity. The network learns a residual to it.

    Args:
        num_activities: The number of activities that the model knows.
        config: The resolution of the bins.

    Attributes:
        bin_edges: `(num_bins,)` the lower edges in seconds. The first bin is for a duration of 0.
        log_pmf: `(num_activities, num_bins)`.
        quantiles: `(num_activities, num_bins, num_segments + 1)` the quantiles within each bin. They keep a constant
            duration, such as exactly 60 days, exact in a bin of any width.
    """

    def __init__(self, num_activities: int, config: ForecasterConfig) -> None:
        super().__init__()
        self.config = config
        exponents = np.arange(_MIN_LOG2_SECONDS, _MAX_LOG2_SECONDS, 1 / config.duration_bins_per_doubling)
        self.bin_edges = nn.Buffer(torch.from_numpy(np.r_[0, 2**exponents]).float(), persistent=False)
        self.num_bins = len(self.bin_edges)
        self.log_pmf = nn.Buffer(torch.zeros(num_activities, self.num_bins))
        self.quantiles = nn.Buffer(torch.zeros(num_activities, self.num_bins, config.num_duration_segments + 1))

    def fit(self, symbols: NDArray, durations: NDArray) -> Self:
        """Estimate the PMF and the quantiles, on the CPU.

        Args:
            symbols: `(num_events,)` each event's activity.
            durations: `(num_events,)` the seconds since the previous event.

        Returns:
            This module.
        """
        num_activities, num_bins, num_quantiles = self.quantiles.shape
        bins = self.discretize(torch.from_numpy(durations).float()).numpy()
        lower_edges = self.bin_edges.double().numpy()
        upper_edges = np.r_[0, lower_edges[2:], 2 * lower_edges[-1]]
        uniform_quantiles = np.linspace(lower_edges, upper_edges, num_quantiles, axis=1)
        pooled_quantiles, pooled_counts = _compute_group_quantiles(bins, durations, uniform_quantiles)
        quantiles, counts = _compute_group_quantiles(
            symbols * num_bins + bins, durations, np.tile(pooled_quantiles, (num_activities, 1))
        )
        counts = counts.reshape(num_activities, -1).astype(float)

        # Smooth each bin with its neighbours and with the other activities.
        padded_counts = np.pad(counts, [(0, 0), (1, 1)])
        neighbour_counts = self.config.neighbour_bin_weight * (padded_counts[:, :-2] + padded_counts[:, 2:])
        smoothed_counts = counts + neighbour_counts + pooled_counts / pooled_counts.sum() + 1e-3
        # A censoring time beyond the longest observed duration implies that the case has completed.
        smoothed_counts[:, bins.max() + 2 :] = 1e-12
        self.log_pmf.copy_(torch.from_numpy(np.log(smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True))))
        self.quantiles.copy_(torch.from_numpy(quantiles).view_as(self.quantiles))
        return self

    def discretize(self, seconds: Tensor) -> Tensor:
        """Return the index of each duration's bin, in the shape of `seconds`."""
        return torch.bucketize(seconds, self.bin_edges, right=True) - 1

    def compute_bin_survival(self, symbols: Tensor, censoring_times: Tensor) -> Tensor:
        """Compute P(duration >= censoring time | activity, bin).

        Args:
            symbols: Activities, broadcastable with `censoring_times`.
            censoring_times: Seconds since the last event.

        Returns:
            `(..., num_bins)` the survival probability within each bin.
        """
        bins = self.discretize(censoring_times)
        quantiles = self.quantiles[symbols, bins]
        segment_survival = (quantiles[..., 1:] - censoring_times[..., None] + 1e-3) / (quantiles.diff() + 1e-3)
        partial_survival = segment_survival.clamp(0, 1).mean(-1, keepdim=True)
        bin_offsets = torch.arange(self.num_bins, device=bins.device) - bins[..., None]
        return partial_survival.where(bin_offsets == 0, bin_offsets > 0)

    def sample_durations(
        self, pmf: Tensor, symbols: Tensor, uniforms: Tensor, bin_survival: Tensor | None = None
    ) -> Tensor:
        """Sample inter-event times by inverse CDF.

        Args:
            pmf: `(batch_size, num_bins)` the probability of each bin.
            symbols: `(batch_size,)` the next activity, whose quantiles give the distribution within a bin.
            uniforms: `(batch_size, 1)` random numbers in (0, 1).
            bin_survival: `(batch_size, num_bins)` from `compute_bin_survival`, to condition on the time exceeding the
                censoring time.

        Returns:
            `(batch_size, 1)` durations in seconds.
        """
        if bin_survival is None:
            bins, tail_fractions = sample_inverse_cdf(pmf, uniforms)
        else:
            bins, tail_fractions = sample_inverse_cdf(pmf * bin_survival, uniforms)
            tail_fractions = tail_fractions * bin_survival.gather(1, bins)
        num_segments = self.config.num_duration_segments
        positions = torch.rsub(tail_fractions, num_segments, alpha=num_segments)
        segments = positions.long().clamp_(0, num_segments - 1)
        indices = segments.add(bins.add(symbols.unsqueeze(1), alpha=self.num_bins), alpha=num_segments + 1)
        quantiles = self.quantiles
        return quantiles.take(indices).lerp_(quantiles.take(indices.add_(1)), positions.sub_(segments))


def _compute_group_quantiles(groups: NDArray, durations: NDArray, fallback: NDArray) -> tuple[NDArray, NDArray]:
    """Return quantiles in the shape of `fallback`, and the group sizes. A small group gets its `fallback` row."""
    num_segments = fallback.shape[1] - 1
    counts = np.bincount(groups, minlength=len(fallback))
    large_groups = np.flatnonzero(counts >= num_segments)
    group_starts = (counts.cumsum() - counts)[large_groups, None]
    ranks = (counts[large_groups, None] - 1) * np.arange(num_segments + 1) // num_segments
    quantiles = fallback.copy()
    quantiles[large_groups] = durations[np.lexsort((durations, groups))[group_starts + ranks]]
    return quantiles, counts
