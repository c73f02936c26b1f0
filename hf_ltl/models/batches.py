"""Batched forward passes of a causal LM over complete sequences, with little computation on padding."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from hf_ltl.models.architectures import get_architecture
from hf_ltl.models.inputs import build_unmasked_inputs, compute_inputs_embeds

_LONG_SEQUENCE_LENGTH = 512  # in tokens; above it, attention dominates the cost of a forward pass


def run_batch(
    model: Any, input_ids: Tensor, attention_mask: Tensor, feature_embeds: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Run exactly one forward pass of `model` over a batch.

    For a GPT, short sequences are packed into shared rows. transformers separates them by their `position_ids`.

    Args:
        model: A causal LM, optionally wrapped in DDP.
        input_ids: (batch_size, sequence_length), padded on the right.
        attention_mask: Boolean, (batch_size, sequence_length).
        feature_embeds: See `compute_inputs_embeds`.

    Returns:
        The logits, (batch_size, sequence_length, vocab_size), and the last layer's hidden states, (batch_size,
        sequence_length, hidden_size). Both are undefined at padding positions.
    """
    unwrapped_model = getattr(model, "module", model)
    config = unwrapped_model.config
    batch_size, row_length = input_ids.shape
    inputs = build_unmasked_inputs(input_ids, config)
    inputs["inputs_embeds"] = compute_inputs_embeds(unwrapped_model, input_ids, feature_embeds)
    packed_indices = None  # (batch_size, sequence_length): each token's index in the flattened packed rows
    if not get_architecture(config).packs_sequences:
        inputs["attention_mask"] = attention_mask
    else:
        offsets = _compute_packing_offsets(attention_mask.sum(1).tolist(), row_length)
        row_count = max(offsets) // row_length + 1
        is_packing_faster = row_length <= _LONG_SEQUENCE_LENGTH or 2 * row_count < batch_size
        if row_length <= config.max_position_embeddings and is_packing_faster:
            sequence_offsets = torch.tensor(offsets, device=input_ids.device)[:, None]
            packed_indices = sequence_offsets + inputs["position_ids"] * attention_mask
            del inputs["attention_mask"]  # transformers detects packed sequences only without it
            for name, values in inputs.items():
                packed_values = values.new_zeros(row_count * row_length, *values.shape[2:])
                packed_values = packed_values.index_copy(0, packed_indices[attention_mask], values[attention_mask])
                inputs[name] = packed_values.unflatten(0, (row_count, row_length))
    output = model(**inputs, use_cache=False, output_hidden_states=True)

    def unpack_rows(values: Tensor) -> Tensor:
        return values if packed_indices is None else embedding(packed_indices, values.flatten(0, 1))

    return unpack_rows(output.logits), unpack_rows(output.hidden_states[-1])


def _compute_packing_offsets(lengths: list[int], row_length: int) -> list[int]:
    """Return each sequence's offset in the flattened rows. A row gets the longest sequences, then the shortest."""
    offsets = [0] * len(lengths)
    pending_indices = sorted(range(len(lengths)), key=lengths.__getitem__)
    row_index = 0
    while pending_indices:
        used_length = 0
        pop_index = -1
        while pending_indices and used_length + lengths[pending_indices[0]] <= row_length:
            if used_length + lengths[pending_indices[-1]] > row_length:
                pop_index = 0
            sequence_index = pending_indices.pop(pop_index)
            offsets[sequence_index] = row_index * row_length + used_length
            used_length += lengths[sequence_index]
        row_index += 1
    return offsets
