"""The weighted Kaplan-Meier estimator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SurvivalCurve:
    """A step function: the probability that a duration exceeds a time.

    Attributes:
        times: The distinct durations in ascending order, of shape (num_times,).
        survival: The function's value from each of them on, of shape (num_times,).
    """

    times: NDArray
    survival: NDArray

    @classmethod
    def fit(cls, durations: NDArray, is_observed: NDArray, weights: NDArray | None = None) -> Self:
        """Fit the Kaplan-Meier estimator.

        Args:
            durations: Shape (num_samples,), with at least one sample.
            is_observed: Shape (num_samples,). False if the duration is right-censored.
            weights: Positive weights of shape (num_samples,). By default they are equal.

        Returns:
            The curve.
        """
        weights = np.ones(len(durations)) if weights is None else weights
        times, time_indices = np.unique(durations, return_inverse=True)
        at_risk = np.bincount(time_indices, weights)[::-1].cumsum()[::-1]
        return cls(times, np.cumprod(1 - np.bincount(time_indices, weights * is_observed) / at_risk))

    def evaluate(self, times: NDArray) -> NDArray:
        """Return the probability that a duration exceeds each of `times`."""
        return np.r_[1, self.survival][self.times.searchsorted(times, "right")]

    def compute_quantiles(self, levels: Sequence[float]) -> NDArray:
        """Return the quantile at each of `levels`, or the longest duration where censoring leaves it undefined."""
        indices = (1 - self.survival).searchsorted(np.array(levels) - 1e-9)
        return self.times[indices.clip(max=len(self.times) - 1)]


def compute_kaplan_meier_masses(durations: NDArray, is_observed: NDArray, weights: NDArray) -> NDArray:
    """Redistribute the weight of each censored sample to the longer observed ones.

    Args:
        durations: Shape (num_samples,).
        is_observed: Shape (num_samples,). False if the duration is right-censored.
        weights: Positive weights of shape (num_samples,).

    Returns:
        Shape (num_samples,). Each sample's part of the curve's step at its duration, times the total weight.
    """
    curve = SurvivalCurve.fit(durations, is_observed, weights)
    time_indices = curve.times.searchsorted(durations)
    at_risk = np.bincount(time_indices, weights)[::-1].cumsum()[::-1]
    return weights * is_observed * (np.r_[1, curve.survival[:-1]] * weights.sum() / at_risk)[time_indices]


def iter_groups(group_ids: NDArray) -> Iterator[tuple[int, NDArray]]:
    """Yield each distinct value of the integer array `group_ids`, with the indices at which it occurs."""
    order = np.argsort(group_ids, kind="stable")
    values, starts = np.unique(group_ids[order], return_index=True)
    yield from zip(values.tolist(), np.split(order, starts[1:]), strict=False)
