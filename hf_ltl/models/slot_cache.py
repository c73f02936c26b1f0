"""A key-value cache for long rows that rarely branch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.tensors import to_device


class SlotCache:
    """Stores each prefix once, and each row's later tokens in a slot that belongs to that row.

    All rows of a prefix attend to it in one matrix product. One child of each row inherits its slot, so only a branch
    copies data, and attention is dense.

    Args:
        prefix_key_values: (num_layers, 2, num_prefixes, num_kv_heads, prefix_length, head_dim), keys before values.
        attention_mask: (num_prefixes, prefix_length), false at padding positions.
        num_heads: The number of query heads, a multiple of `num_kv_heads`.
    """

    def __init__(self, prefix_key_values: Tensor, attention_mask: NDArray[np.bool_], num_heads: int) -> None:
        num_layers, _, num_prefixes, self._num_kv_heads, _, head_dim = prefix_key_values.shape
        self._group_size = num_heads // self._num_kv_heads
        self._device = prefix_key_values.device
        self._prefix_key_values = prefix_key_values.contiguous()
        padding_bias = to_device(attention_mask, self._device).to(prefix_key_values.dtype).log()
        self._padding_bias = padding_bias.repeat_interleave(self._num_kv_heads, 0)[:, None]
        # (num_layers, 2, slot_capacity, num_kv_heads, length_capacity, head_dim)
        self._slot_key_values = prefix_key_values.new_empty(num_layers, 2, 0, self._num_kv_heads, 0, head_dim)
        self._suffix_length = 0
        self._slot_to_prefix = np.arange(num_prefixes)
        self._row_to_slot = np.arange(num_prefixes)

    def reorder_cache(self, row_indices: NDArray) -> None:
        """Keep the rows at `row_indices`, which may drop, repeat or reorder rows."""
        self._row_to_slot = self._row_to_slot[row_indices]

    def allocate_token(self) -> None:
        """Assign every row a distinct slot, with storage for one more token. `compute_attention` writes that token."""
        parent_slots = self._row_to_slot.copy()
        row_count = len(parent_slots)
        indices = np.arange(row_count)
        slot_to_row = np.full(max(row_count, len(self._slot_to_prefix)), -1)
        slot_to_row[parent_slots] = indices
        moved_rows = indices[(slot_to_row[parent_slots] != indices) | (parent_slots >= row_count)]
        free_slots = indices[slot_to_row[:row_count] < 0]
        self._row_to_slot[moved_rows] = free_slots
        slot_to_row[free_slots] = moved_rows
        self._slot_to_row = to_device(slot_to_row[:row_count], self._device)
        self._output_slots = to_device(self._row_to_slot, self._device)
        self._reserve_capacity(row_count, self._suffix_length + 1)
        if len(moved_rows):
            key_values = self._slot_key_values[..., : self._suffix_length, :]
            moved_key_values = key_values.index_select(2, to_device(parent_slots[moved_rows], self._device))
            key_values.index_copy_(2, to_device(free_slots, self._device), moved_key_values)
        self._suffix_length += 1
        if len(moved_rows) or row_count != len(self._slot_to_prefix) or self._suffix_length == 1:
            self._group_by_prefix(self._slot_to_prefix[parent_slots[slot_to_row[:row_count]]])

    def compute_attention(self, layer_index: int, qkv_states: Tensor, scale: float) -> Tensor:
        """Store the key and value of each row's newest token, and compute its attention output.

        Args:
            layer_index: The transformer block.
            qkv_states: (num_rows, (num_heads + 2 * num_kv_heads) * head_dim), the queries, keys and values.
            scale: The factor on the attention scores.

        Returns:
            (num_rows, hidden_size).
        """
        row_count = len(qkv_states)
        head_dim = self._slot_key_values.shape[-1]
        qkv = qkv_states.index_select(0, self._slot_to_row).view(row_count, -1, self._num_kv_heads, head_dim)
        key_values = self._slot_key_values[layer_index, :, :row_count, :, : self._suffix_length]
        key_values[..., -1, :] = qkv[:, -2:].transpose(0, 1)
        queries = (qkv[:, :-2] * scale).reshape(-1, self._group_size, head_dim)
        keys, values = key_values.flatten(1, 2)
        prefix_keys, prefix_values = self._prefix_key_values[layer_index].flatten(1, 2)
        prefix_scores = torch.baddbmm(self._padding_bias, self._to_prefix_layout(queries), prefix_keys.mT)
        weights = torch.cat([self._to_slot_layout(prefix_scores), torch.bmm(queries, keys.mT)], 2).softmax(2)
        prefix_weights = self._to_prefix_layout(weights[..., : -self._suffix_length])
        output = self._to_slot_layout(torch.bmm(prefix_weights, prefix_values))
        output.baddbmm_(weights[..., -self._suffix_length :], values)
        return output.view(row_count, -1).index_select(0, self._output_slots)

    def _to_prefix_layout(self, vectors: Tensor) -> Tensor:
        """Gather (num_slots * num_kv_heads, group_size, n) into (num_prefixes * num_kv_heads, max_queries, n).

        A prefix with fewer slots is padded with entries that `_to_slot_layout` discards.
        """
        return vectors.index_select(0, self._prefix_layout_indices).view(len(self._padding_bias), -1, vectors.shape[2])

    def _to_slot_layout(self, vectors: Tensor) -> Tensor:
        """Invert `_to_prefix_layout`."""
        return vectors.view(-1, self._group_size, vectors.shape[2]).index_select(0, self._slot_layout_indices)

    def _group_by_prefix(self, slot_to_prefix: NDArray) -> None:
        """Compute the indices between the two layouts. Drop the prefixes without a slot once they exceed 25%."""
        slot_counts = np.bincount(slot_to_prefix, minlength=self._prefix_key_values.shape[2])
        active_prefixes = np.flatnonzero(slot_counts)
        if 4 * len(active_prefixes) < 3 * len(slot_counts):
            kept_indices = to_device(active_prefixes, self._device)
            self._padding_bias = self._padding_bias.unflatten(0, (-1, self._num_kv_heads))[kept_indices].flatten(0, 1)
            self._prefix_key_values = self._prefix_key_values.index_select(2, kept_indices)
            slot_to_prefix = active_prefixes.searchsorted(slot_to_prefix)
            slot_counts = slot_counts[active_prefixes]
        order = np.argsort(slot_to_prefix, kind="stable")
        ranks = np.empty_like(slot_to_prefix)  # each slot's index among the slots of its prefix
        ranks[order] = np.arange(len(slot_to_prefix)) - (slot_counts.cumsum() - slot_counts)[slot_to_prefix[order]]
        head_indices = slot_to_prefix[:, None] * self._num_kv_heads + np.arange(self._num_kv_heads)
        slot_layout_indices = (head_indices * slot_counts.max() + ranks[:, None]).ravel()
        prefix_layout_indices = np.zeros(len(self._padding_bias) * slot_counts.max(), np.int64)
        prefix_layout_indices[slot_layout_indices] = np.arange(len(slot_layout_indices))
        self._slot_to_prefix = slot_to_prefix
        self._slot_layout_indices = to_device(slot_layout_indices, self._device)
        self._prefix_layout_indices = to_device(prefix_layout_indices, self._device)

    def _reserve_capacity(self, slot_count: int, length: int) -> None:
        num_layers, _, slot_capacity, num_kv_heads, length_capacity, head_dim = self._slot_key_values.shape
        if slot_count <= slot_capacity and length <= length_capacity:
            return
        key_values = self._slot_key_values[:, :, : len(self._slot_to_prefix), :, : self._suffix_length]
        if length > length_capacity:
            length_capacity = 2 * length + 15  # odd, since power-of-two strides cause CPU cache conflicts
        slot_capacity = 2 * max(slot_count, len(self._slot_to_prefix))
        self._slot_key_values = key_values.new_empty(
            num_layers, 2, slot_capacity, num_kv_heads, length_capacity, head_dim
        )
        self._slot_key_values[:, :, : key_values.shape[2], :, : self._suffix_length] = key_values
