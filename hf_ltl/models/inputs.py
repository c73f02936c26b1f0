"""The padded input tensors of a causal LM."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


def pad_sequences(sequences: Sequence[Sequence[int]], pad_token_id: int) -> tuple[Tensor, Tensor]:
    """Pad token sequences on the right to the length of the longest.

    Args:
        sequences: The token ids of each sequence.
        pad_token_id: The id to pad with.

    Returns:
        `input_ids` and a Boolean `attention_mask`, both (batch_size, sequence_length) and on the CPU.
    """
    lengths = np.array([len(sequence) for sequence in sequences])
    attention_mask = np.arange(lengths.max()) < lengths[:, None]
    input_ids = np.full(attention_mask.shape, pad_token_id)
    input_ids[attention_mask] = list(chain.from_iterable(sequences))
    return torch.from_numpy(input_ids), torch.from_numpy(attention_mask)


def clamp_position_ids(position_ids: Tensor, config: Any) -> Tensor:
    """Clamp `position_ids` below `config.max_position_embeddings`, so that a longer sequence raises no error."""
    max_positions = getattr(config, "max_position_embeddings", None)
    return position_ids.clamp(0, max_positions and max_positions - 1)


def build_unmasked_inputs(input_ids: Tensor, config: Any) -> dict[str, Tensor]:
    """Build model inputs that treat right padding as ordinary tokens, to which no earlier token attends.

    Attention then needs no square mask, and its causal kernel skips the upper triangle.

    Args:
        input_ids: (batch_size, sequence_length), padded on the right.
        config: The model's config.

    Returns:
        An `attention_mask` of ones and `position_ids`, both with the shape of `input_ids`.
    """
    position_ids = clamp_position_ids(torch.arange(input_ids.shape[1], device=input_ids.device), config)
    return {
        "attention_mask": torch.ones_like(input_ids, dtype=torch.bool),
        "position_ids": position_ids.expand_as(input_ids),
    }


def compute_inputs_embeds(model: Any, input_ids: Tensor, feature_embeds: Tensor | None) -> Tensor:
    """Embed the tokens, and add the embeddings of their times and attributes.

    Args:
        model: A causal LM.
        input_ids: (batch_size, sequence_length).
        feature_embeds: (batch_size, any_length, embedding_size), or None. It is aligned with the first token, and
            truncated or padded with zeros to `sequence_length`.

    Returns:
        (batch_size, sequence_length, embedding_size).
    """
    token_embeds = model.get_input_embeddings()(input_ids)
    if feature_embeds is None:
        return token_embeds
    length_difference = input_ids.shape[1] - feature_embeds.shape[1]
    return token_embeds + pad(feature_embeds, (0, 0, 0, length_difference)).to(token_embeds.dtype)
