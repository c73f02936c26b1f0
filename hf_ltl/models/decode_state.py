"""Incremental decoding with a cache, shared by training rollouts and prediction."""

from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache

from hf_ltl.models.inputs import clamp_position_ids, compute_inputs_embeds, pad_sequences
from hf_ltl.tensors import to_device

# (num_prefixes, sequence_length, embedding_size): the time and attribute embeddings that are added to the tokens'.
type FeatureEmbeds = Tensor | None
type TokenSequences = Sequence[Sequence[int]]


class DecodeState:
    """A batch of rows that a causal LM extends by one token per step. Create it with `prefill`.

    Each prefix is encoded once, regardless of how many rows continue it. This class works for any model, with its
    stock cache. The subclasses are faster for one architecture each.

    Attributes:
        output_token_ids: (num_outputs,), the tokens that can be generated.
        output_token_embeds: (num_outputs, embedding_size), their input embeddings.
        logits: (num_rows, num_outputs), for each row's next token.
        last_hidden_state: (num_rows, hidden_size), at each row's last token.
    """

    attention_mask: Tensor
    last_hidden_state: Tensor

    def __init__(
        self, model: Any, prefixes: TokenSequences, output_token_ids: Sequence[int], feature_embeds: FeatureEmbeds
    ) -> None:
        self.model = model
        self.device = model.device
        self.output_token_ids = torch.tensor(output_token_ids, device=self.device)
        self.output_token_embeds: Tensor = model.get_input_embeddings()(self.output_token_ids)
        self.cache: Any = None
        self._encode_prefixes(prefixes, feature_embeds)

    @classmethod
    def supports(cls, model: Any) -> bool:
        """Return whether this class can decode `model`, on its device and in the current gradient mode."""
        return True

    def fork(self) -> Self:
        """Return a copy that can be advanced independently. This state must not have been advanced yet."""
        state = copy(self)
        # This package's caches never write to the tensors of their prefixes.
        state.cache = deepcopy(self.cache) if isinstance(self.cache, Cache) else copy(self.cache)
        return state

    def reorder_cache(self, row_indices: NDArray) -> None:
        """Select the rows for the next `decode_one_token`.

        Args:
            row_indices: (num_new_rows,). Current rows may be dropped, repeated or reordered.
        """
        indices = to_device(row_indices, self.device)
        self.cache.reorder_cache(indices)
        self.attention_mask = self.attention_mask.index_select(0, indices)

    def decode_one_token(self, inputs_embeds: Tensor) -> None:
        """Append one token to every row, and update `logits` and `last_hidden_state`.

        Args:
            inputs_embeds: (num_rows, embedding_size). Each is a row of `output_token_embeds`, or a mixture of them.
        """
        self.attention_mask = pad(self.attention_mask, (0, 1), value=True)
        self._run_model(inputs_embeds[:, None])

    def advance(self, parent_indices: NDArray, output_indices: NDArray) -> None:
        """Replace the rows with new ones, each of which is a current row followed by one token.

        Args:
            parent_indices: (num_new_rows,), the current row that each new row continues.
            output_indices: (num_new_rows,), each new token as an index into `output_token_ids`.
        """
        self.reorder_cache(parent_indices)
        self.decode_one_token(self.output_token_embeds.index_select(0, to_device(output_indices, self.device)))

    def _encode_prefixes(self, prefixes: TokenSequences, feature_embeds: FeatureEmbeds) -> None:
        input_ids, right_padded_mask = (tensor.to(self.device) for tensor in pad_sequences(prefixes, 0))
        inputs_embeds = compute_inputs_embeds(self.model, input_ids, feature_embeds)
        self.attention_mask = right_padded_mask.flip(1)  # the cache is padded on the left
        length = input_ids.shape[1]
        positions = (torch.arange(length, device=self.device) + right_padded_mask.sum(1, keepdim=True)) % length
        self._run_model(inputs_embeds.gather(1, positions[..., None].expand_as(inputs_embeds)))

    def _run_model(self, inputs_embeds: Tensor) -> None:
        position_ids = self.attention_mask.cumsum(1)[:, -inputs_embeds.shape[1] :] - 1  # left padding is not counted
        output = self.model(
            inputs_embeds=inputs_embeds,
            attention_mask=self.attention_mask,
            position_ids=clamp_position_ids(position_ids, self.model.config),
            cache=self.cache,
            use_cache=True,
            output_hidden_states=True,
        )
        self.last_hidden_state = output.hidden_states[-1][:, -1]
        self.cache = output.cache
        self.logits: Tensor = output.logits[:, -1].index_select(1, self.output_token_ids)
