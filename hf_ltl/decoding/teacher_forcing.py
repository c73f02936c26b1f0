"""Sampling of times and attribute values for suffixes whose activities are already chosen."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.decoding.feature_sampler import EventFeatureSampler
from hf_ltl.decoding.samples import Samples
from hf_ltl.decoding.step_model import ModelDecodeBatch


class TeacherForcedSampler:
    """A `Sampler` with one row for each fixed suffix.

    Args:
        suffixes: One for each request of `feature_sampler`. Only their activities are read.
        feature_sampler: It is stepped through those activities.
    """

    def __init__(self, suffixes: Samples, feature_sampler: EventFeatureSampler) -> None:
        self._suffixes = suffixes
        self._start_indices = suffixes.start_indices
        self._feature_sampler = feature_sampler
        self._request_indices = np.arange(len(suffixes.lengths))
        self._step_index = 0

    def step(self, batch: ModelDecodeBatch, batch_rows: Tensor) -> Tensor:
        return batch_rows[:0]  # There is nothing to choose.

    def compact(self, output: NDArray) -> tuple[NDArray, NDArray]:
        parents = np.flatnonzero(self._suffixes.lengths[self._request_indices] > self._step_index)
        self._request_indices = self._request_indices[parents]
        symbols = self._suffixes.symbols[self._start_indices[self._request_indices] + self._step_index]
        self._step_index += 1
        return parents, symbols

    def advance(self, batch: ModelDecodeBatch, batch_rows: NDArray, parents: NDArray, symbols: NDArray) -> None:
        num_samples = self._feature_sampler.num_samples
        sample_indices = (self._request_indices[:, None] * num_samples + np.arange(num_samples)).ravel()
        sample_rows = batch_rows[parents].repeat(num_samples)
        self._feature_sampler.step(batch, sample_rows, sample_indices, symbols.repeat(num_samples))
