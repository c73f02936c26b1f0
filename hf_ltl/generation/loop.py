"""The autoregressive sampling loop.

Each step has three phases. `Sampler.step` runs on the device, with shapes that are known before it starts. Its output
is copied to the host, which is the step's only synchronization. `Sampler.compact` then drops the finished rows, and the
samplers and the model advance on the device.
"""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.tensors import copy_to_host, to_device

_SYMBOL_BITS = 32  # An edge is a parent row and a symbol in one integer.


class ModelBatch(Protocol):
    """A model's cache for a batch of unfinished sequences, one per row."""

    @property
    def device(self) -> torch.device:
        """The device of the model's outputs."""

    def advance(self, parent_rows: NDArray, symbols: NDArray, /) -> None:
        """Replace the rows: new row `i` is old row `parent_rows[i]` followed by `symbols[i]`."""


class Sampler[Batch](Protocol):
    """Chooses the continuations of its own rows, each of which refers to a row of the model's batch."""

    def step(self, batch: Batch, batch_rows: Tensor, /) -> Tensor:
        """Choose on the device, given `(num_rows,)` each row's index in `batch`. Return the input of `compact`."""

    def compact(self, output: NDArray, /) -> tuple[NDArray, NDArray]:
        """Record the output of `step`, and return the parent row and the symbol of each row that continues."""

    def advance(self, batch: Batch, batch_rows: NDArray, parents: NDArray, symbols: NDArray, /) -> None:
        """Update the state on the device with the result of `compact`. `batch` has not been advanced yet."""


def run_sampling_loop[Batch: ModelBatch](batch: Batch, root_rows: dict[Sampler[Batch], NDArray]) -> None:
    """Step several samplers until none has a row left. The model runs once for a sequence that several rows contain.

    Args:
        batch: The model's state after the prefixes.
        root_rows: For each sampler, `(num_rows,)` the row in `batch` that each of its rows starts from.
    """
    rows_by_sampler = root_rows
    while True:
        outputs = [sampler.step(batch, to_device(rows, batch.device)) for sampler, rows in rows_by_sampler.items()]
        edges_by_sampler = {}
        for (sampler, batch_rows), output in zip(rows_by_sampler.items(), copy_to_host(outputs), strict=True):
            parents, symbols = sampler.compact(output)
            if len(parents):
                sampler.advance(batch, batch_rows, parents, symbols)
                edges_by_sampler[sampler] = batch_rows[parents] << _SYMBOL_BITS | symbols
        if not edges_by_sampler:
            return
        sorted_edges = np.sort(np.concatenate(list(edges_by_sampler.values())))
        unique_edges = sorted_edges[find_run_starts(sorted_edges)]
        rows_by_sampler = {sampler: unique_edges.searchsorted(edges) for sampler, edges in edges_by_sampler.items()}
        batch.advance(unique_edges >> _SYMBOL_BITS, unique_edges & (1 << _SYMBOL_BITS) - 1)


def find_run_starts(values: NDArray) -> NDArray:
    """Return the index of the first element of each run of equal `values`, which must not be empty."""
    is_start = np.empty(len(values), bool)
    is_start[0] = True
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start.nonzero()[0]
