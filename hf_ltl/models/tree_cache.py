"""A key-value cache for rows that often branch and terminate."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class TreeCache:
    """Stores each token's keys and values once. A row is a list of indices into them, so a branch copies none.

    Args:
        key_values: (num_layers, 2, num_rows, num_kv_heads, sequence_length, head_dim), keys before values.
        attention_mask: (num_rows, sequence_length), false at padding positions.
        num_heads: The number of query heads, a multiple of `num_kv_heads`.
    """

    def __init__(self, key_values: Tensor, attention_mask: NDArray[np.bool_], num_heads: int) -> None:
        num_layers, _, row_count, self._num_kv_heads, length, head_dim = key_values.shape
        self._num_heads = num_heads
        self._group_size = num_heads // self._num_kv_heads
        # (num_layers, 2, capacity, head_dim), with one entry per token and key-value head.
        self._key_values = key_values.transpose(3, 4).reshape(num_layers, 2, -1, head_dim)
        self._entry_count = self._key_values.shape[2]
        entry_indices = np.arange(self._entry_count, dtype=np.int32).reshape(row_count, length, self._num_kv_heads)
        # (num_rows, num_heads, sequence_length)
        self._entry_indices = entry_indices.transpose(0, 2, 1).repeat(self._group_size, 1)
        self._padding_bias = np.where(attention_mask, 0, -np.inf).astype(np.float32)[:, None]
        self._parent_indices = np.arange(row_count)

    def reorder_cache(self, row_indices: NDArray) -> None:
        """Keep the rows at `row_indices`, which may drop, repeat or reorder rows."""
        self._parent_indices = self._parent_indices[row_indices]

    def allocate_token(self) -> None:
        """Allocate one more token for every row. `compute_attention` writes its keys and values."""
        row_count = len(self._parent_indices)
        length = self._entry_indices.shape[2] + 1
        self._new_entries = slice(self._entry_count, self._entry_count + row_count * self._num_kv_heads)
        # The row count is made odd, since power-of-two strides cause CPU cache conflicts.
        self._resize_storage(self._entry_count + (row_count | 1) * self._num_kv_heads)
        entry_indices = np.empty((row_count, self._num_heads, length), np.int32)
        entry_indices[:, :, :-1] = self._entry_indices[self._parent_indices]
        new_indices = np.arange(self._new_entries.start, self._new_entries.stop)
        entry_indices[:, :, -1] = new_indices.repeat(self._group_size).reshape(row_count, -1)
        self._entry_indices = entry_indices
        self._padding_bias = self._padding_bias[self._parent_indices]
        self._parent_indices = np.arange(row_count)

        bias = np.zeros(entry_indices.shape, np.float32)
        bias[:, :, : self._padding_bias.shape[2]] = self._padding_bias
        self._csr_offsets = torch.from_numpy(np.arange(0, entry_indices.size + 1, length, dtype=np.int32))
        self._csr_columns = torch.from_numpy(entry_indices.ravel())
        with warnings.catch_warnings(action="ignore"):  # torch warns that the CSR layout is in beta
            self._sparse_bias = torch.sparse_csr_tensor(
                self._csr_offsets,
                self._csr_columns,
                torch.from_numpy(bias.ravel()),
                (row_count * self._num_heads, self._entry_count),
                check_invariants=False,
            )

    def compute_attention(self, layer_index: int, qkv_states: Tensor, scale: float) -> Tensor:
        """Store the key and value of each row's newest token, and compute its attention output.

        Args:
            layer_index: The transformer block.
            qkv_states: (num_rows, (num_heads + 2 * num_kv_heads) * head_dim), the queries, keys and values.
            scale: The factor on the attention scores.

        Returns:
            (num_rows, hidden_size).
        """
        row_count = qkv_states.shape[0]
        head_dim = self._key_values.shape[3]
        queries, new_key_values = qkv_states.tensor_split([self._num_heads * head_dim], 1)
        new_entries = self._key_values[layer_index, :, self._new_entries].view(2, row_count, -1)
        new_entries.copy_(new_key_values.view(row_count, 2, -1).transpose(0, 1))
        keys, values = self._key_values[layer_index, :, : self._entry_count]
        scores = torch.sparse.sampled_addmm(
            self._sparse_bias, queries.reshape(-1, head_dim), keys.T, alpha=scale
        ).values()
        weights = scores.view(-1, self._entry_indices.shape[2]).softmax(1).view(-1)
        output, *_ = torch.embedding_bag(values, self._csr_columns, self._csr_offsets, False, 0, False, weights, True)
        return output.view(row_count, -1)

    def to_dense(self) -> tuple[Tensor, NDArray[np.bool_]]:
        """Return a separate copy of each row's keys and values, and the attention mask, in the constructor's shapes."""
        entry_indices = self._entry_indices[self._parent_indices, :: self._group_size]
        padding_bias = self._padding_bias[self._parent_indices, 0]
        suffix_length = entry_indices.shape[2] - padding_bias.shape[1]
        attention_mask = np.pad(padding_bias == 0, [(0, 0), (0, suffix_length)], constant_values=True)
        return self._key_values[:, :, torch.from_numpy(entry_indices)], attention_mask

    def _resize_storage(self, entry_count: int) -> None:
        num_layers, _, capacity, head_dim = self._key_values.shape
        if entry_count > capacity:
            key_values = self._key_values[:, :, : self._entry_count]
            self._key_values = self._key_values.new_empty(num_layers, 2, 4 * entry_count, head_dim)
            self._key_values[:, :, : self._entry_count] = key_values
        self._entry_count = entry_count
