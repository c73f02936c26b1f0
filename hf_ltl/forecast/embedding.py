"""Embedding of several columns of codes, in which neighbouring bins of a number get similar vectors."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hf_ltl.forecast.attributes import FIRST_VALUE_CODE, MISSING, OTHER

_LARGE_ROW_RMS = 0.25  # Rows start at 0.1 or less.


class CodeEmbedding(nn.Module):
    """Sums one vector for each column's code. `MISSING` adds nothing.

    A category has its own row of `weight`. For a number, each bin's row is the step from the previous bin, and the row
    of `OTHER` is the mean over the bins. A threshold is then one parameter, which the cases of all bins inform.

    Args:
        sizes: The number of codes in each column.
        is_ordered: Whether each column's codes from `FIRST_VALUE_CODE` on are the bins of a number.
        embedding_size: The width of the vectors.
    """

    def __init__(self, sizes: Sequence[int], is_ordered: Sequence[bool], embedding_size: int) -> None:
        super().__init__()
        offsets = np.cumsum(sizes) - sizes
        columns = np.arange(len(sizes)).repeat(sizes)
        codes = np.arange(sum(sizes)) - offsets[columns]
        is_bin = np.array(is_ordered)[columns] & (codes >= FIRST_VALUE_CODE)
        bin_counts = np.array(sizes)[columns] - FIRST_VALUE_CODE
        self.weight = nn.Parameter(torch.zeros(sum(sizes), embedding_size))
        self._offsets = _create_buffer(offsets)
        self._columns = _create_buffer(columns)
        self._base_rows = _create_buffer(np.where(is_bin, offsets[columns] + OTHER, np.arange(len(codes))))
        self._is_bin = _create_buffer(is_bin[:, None])
        self._is_present = _create_buffer(codes[:, None] != MISSING)
        self._step_scales = _create_buffer(np.float32(is_bin * compute_step_scale(bin_counts))[:, None])
        self._mean_weights = _create_buffer(np.float32(is_bin / np.maximum(bin_counts, 1))[:, None])

    def forward(self, codes: Tensor) -> Tensor:
        """Convert `(batch_size, num_columns)` int64 codes to `(batch_size, embedding_size)`."""
        levels = (self.weight * self._step_scales).cumsum(0)
        mean_levels = levels.new_zeros(len(self._offsets), levels.shape[1])
        mean_levels = mean_levels.index_add(0, self._columns, levels * self._mean_weights)
        deviations = (levels - mean_levels.index_select(0, self._columns)) * self._is_bin
        table = (self.weight.index_select(0, self._base_rows) + deviations) * self._is_present
        return nn.functional.embedding_bag(codes + self._offsets, table, mode="sum")

    @torch.no_grad()
    def shrink_rows(self, amount: float) -> None:
        """Take a proximal step of a group lasso: lower each row's root mean square by up to `amount`, down to 0.

        The step fades for large rows, so that a strong effect is not biased towards 0.
        """
        mean_squares = self.weight.square().mean(1, keepdim=True).add_(1e-12)
        relative_steps = amount * mean_squares.rsqrt() / (1 + mean_squares / _LARGE_ROW_RMS**2)
        self.weight.mul_((1 - relative_steps).clamp_(min=0))


def compute_lasso_step(penalty: float, learning_rate: float, batch_size: int, case_count: int) -> float:
    """Return the `amount` for `CodeEmbedding.shrink_rows` after one step of Adam.

    A chance association in `case_count` cases moves a weight by about `learning_rate` × √(`batch_size` / `case_count`)
    per step. `penalty` is the fraction of that to remove.
    """
    return penalty * learning_rate * min(1, batch_size / case_count) ** 0.5


def compute_step_scale(bin_count: NDArray | int) -> NDArray:
    """Return the factor on a number's steps, with which their sum has about the variance of a category's vector."""
    return 2 / np.sqrt(np.maximum(bin_count, 1))


def _create_buffer(array: NDArray) -> Tensor:
    return nn.Buffer(torch.from_numpy(array), persistent=False)
