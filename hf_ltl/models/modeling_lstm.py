"""An LSTM language model for transformers.

This file is copied into model directories for `trust_remote_code`, so it imports nothing from its own package, and
uses only syntax that older versions of Python support.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import transformers
from packaging.version import Version
from torch import Tensor, nn
from torch._higher_order_ops import scan
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.generation import GenerationMode
from transformers.utils import ModelOutput

RecurrentState = list[tuple[Tensor, Tensor]]  # per layer: the hidden and cell states, each (1, batch_size, hidden_size)


def _select_rows(state: RecurrentState, row_indices: Tensor | slice) -> RecurrentState:
    return [(hidden_state[:, row_indices], cell_state[:, row_indices]) for hidden_state, cell_state in state]


def _concatenate_states(states: list[RecurrentState]) -> RecurrentState:
    """Concatenate `states` along the batch dimension."""
    if len(states) == 1:
        return states[0]
    result = []
    for layer_states in zip(*states, strict=True):
        hidden_states, cell_states = zip(*layer_states, strict=True)
        result.append((torch.cat(hidden_states, 1), torch.cat(cell_states, 1)))
    return result


class LSTMConfig(PreTrainedConfig):
    """The configuration of `LSTMForCausalLM`.

    Args:
        vocab_size: The number of tokens, including the special tokens.
        embedding_size: The dimension of the token embeddings.
        hidden_size: The dimension of each layer's hidden state.
        num_hidden_layers: The number of LSTM layers.
        dropout: The dropout probability on each layer's output.
        **kwargs: Passed to `PreTrainedConfig`.
    """

    model_type = "hf_ltl_lstm"

    def __init__(
        self,
        vocab_size: int = 8,
        embedding_size: int = 32,
        hidden_size: int = 100,
        num_hidden_layers: int = 2,
        dropout: float = 0.25,
        **kwargs: Any,
    ) -> None:
        self.vocab_size = vocab_size
        self.embedding_size = embedding_size
        self.hidden_size = hidden_size
        self.num_hidden_layers = num_hidden_layers
        self.dropout = dropout
        super().__init__(**kwargs)


class LSTMLayer(nn.RNNBase):
    """One layer with the weights and the kernels of `nn.LSTM`, a class that `torch.compile` refuses to trace."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__("LSTM", input_size, hidden_size)

    def forward(self, inputs: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Run a batch of sequences.

        Args:
            inputs: (sequence_length, batch_size, input_size).
            state: The hidden and cell states before the first position, each (1, batch_size, hidden_size).

        Returns:
            The outputs, (sequence_length, batch_size, hidden_size), and the final state.
        """
        weights: list[Any] = [self.weight_ih_l0, self.weight_hh_l0, self.bias_ih_l0, self.bias_hh_l0]
        if len(inputs) == 1:  # the kernel for sequences is initialized again for each batch size
            hidden_state, cell_state = torch.lstm_cell(inputs[0], (state[0][0], state[1][0]), *weights)
            return hidden_state[None], (hidden_state[None], cell_state[None])
        outputs, hidden_state, cell_state = torch.lstm(
            inputs,
            state,
            weights,
            True,
            num_layers=1,
            dropout=0,
            train=self.training,
            bidirectional=False,
            batch_first=False,
        )
        return outputs, (hidden_state, cell_state)


class LSTMCache:
    """The recurrent state after `length` tokens, with the methods of transformers' `Cache` that `generate` calls."""

    is_compileable = False

    def __init__(self, state: RecurrentState, length: int) -> None:
        self.state = state
        self.length = length

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.state = [
            (hidden_state.index_select(1, beam_idx), cell_state.index_select(1, beam_idx))
            for hidden_state, cell_state in self.state
        ]


@dataclass
class LSTMOutput(ModelOutput):
    """The output of `LSTMForCausalLM`.

    Attributes:
        loss: The next-token cross-entropy, if `labels` was given.
        logits: (batch_size, sequence_length, vocab_size).
        cache: The state after the last token, if `use_cache` is true.
        hidden_states: The input embeddings and the last layer's output, if `output_hidden_states` is true.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: LSTMCache | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class LSTMForCausalLM(PreTrainedModel, GenerationMixin):
    """A stack of LSTM layers with a language modeling head.

    Args:
        config: The model's sizes and dropout probability.

    Raises:
        ValueError: If transformers is older than 5.27, whose `generate` would discard the state at each step.
    """

    config_class = LSTMConfig
    _is_stateful = True
    _supported_generation_modes = (
        GenerationMode.GREEDY_SEARCH,
        GenerationMode.SAMPLE,
        GenerationMode.BEAM_SEARCH,
        GenerationMode.BEAM_SAMPLE,
    )

    def __init__(self, config: LSTMConfig) -> None:
        if Version(transformers.__version__).release < (5, 27):
            raise ValueError(f"this model needs transformers 5.27 or later, not {transformers.__version__}")
        super().__init__(config)
        input_sizes = [config.embedding_size] + [config.hidden_size] * (config.num_hidden_layers - 1)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.embedding_size)
        self.layers: Any = nn.ModuleList(LSTMLayer(input_size, config.hidden_size) for input_size in input_sizes)
        self.dropout = nn.Dropout(config.dropout)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    @staticmethod
    def generate_batch(*args: Any, **kwargs: Any) -> NoReturn:
        """Raise `ValueError`, since paged generation ignores logits processors."""
        raise ValueError(
            'cache_implementation="paged" and generate_batch call no logits processor, and so would enforce no rule. '
            "Use generate with its default cache"
        )

    def _init_weights(self, module: nn.Module) -> None:
        """Use PyTorch's default scales. With the 0.02 of transformers, an LSTM learns slowly at first."""
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight)
        elif isinstance(module, LSTMLayer | nn.Linear):
            bound = self.config.hidden_size**-0.5
            for parameter in module.parameters():
                init.uniform_(parameter, -bound, bound)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: LSTMCache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> LSTMOutput:
        """Compute the next-token logits at every position.

        Args:
            input_ids: (batch_size, sequence_length). Ignored if `inputs_embeds` is given.
            attention_mask: (batch_size, total_length), whose last `sequence_length` columns apply. Padding, on either
                side, does not change the state.
            inputs_embeds: (batch_size, sequence_length, embedding_size).
            cache: The state to continue from. By default it is zero.
            labels: (batch_size, sequence_length), unshifted, with -100 at the positions to ignore.
            use_cache: Whether to return the final state. By default it is returned unless `labels` is given.
            output_hidden_states: Whether to return `hidden_states`.
            **kwargs: Passed to the loss function.

        Returns:
            An `LSTMOutput`.

        Raises:
            ValueError: If `past_key_values` is passed instead of `cache`.
        """
        if kwargs.get("past_key_values") is not None:
            raise ValueError("the state is passed as `cache`, not as `past_key_values`")
        if inputs_embeds is None:
            inputs_embeds = self.embed_tokens(input_ids)
        batch_size, sequence_length, _ = inputs_embeds.shape
        if use_cache is None:
            use_cache = labels is None
        zeros = self.lm_head.weight.new_zeros(1, batch_size, self.config.hidden_size)
        state = cache.state if cache else [(zeros, zeros)] * len(self.layers)
        if torch.compiler.is_compiling():
            last_hidden_state, state = self._run_scan(inputs_embeds, attention_mask, state)
        elif attention_mask is None or attention_mask[:, -sequence_length:].all():
            last_hidden_state, state = self.run_layers(inputs_embeds.transpose(0, 1), state)
            last_hidden_state = last_hidden_state.transpose(0, 1)
        else:
            attention_mask = attention_mask[:, -sequence_length:].bool()
            last_hidden_state, state = self._run_padded(inputs_embeds, attention_mask, state, use_cache)
        logits = self.lm_head(last_hidden_state)
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        past_length = cache.length if cache else 0
        cache = LSTMCache(state, past_length + sequence_length) if use_cache else None
        hidden_states = (inputs_embeds, last_hidden_state) if output_hidden_states else None
        return LSTMOutput(loss=loss, logits=logits, cache=cache, hidden_states=hidden_states)

    def run_layers(self, inputs: Tensor, state: RecurrentState) -> tuple[Tensor, RecurrentState]:
        """Run the recurrent layers in the dtype of their weights.

        Autocast is disabled, since it would round the state at every step, and on CUDA always to fp16.

        Args:
            inputs: (sequence_length, batch_size, embedding_size), without padding.
            state: The state before the first position.

        Returns:
            The last layer's output, (sequence_length, batch_size, hidden_size), and the final state.
        """
        device_type = inputs.device.type
        if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):
                return self.run_layers(inputs.to(self.dtype), state)
        next_state = []
        for layer, layer_state in zip(self.layers, state, strict=True):
            inputs, layer_state = layer(inputs, layer_state)
            next_state.append(layer_state)
            if self.training:
                inputs = self.dropout(inputs)
        return inputs, next_state

    def _run_scan(
        self, inputs_embeds: Tensor, attention_mask: Tensor | None, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        """Run one position at a time, with no data-dependent shape. One compiled graph then serves every length."""
        if attention_mask is None:
            attention_mask = inputs_embeds.new_ones(inputs_embeds.shape[:2])
        is_token = attention_mask[:, -inputs_embeds.shape[1] :, None].bool()

        def run_position(states: list[Tensor], inputs: tuple[Tensor, Tensor]) -> tuple[list[Tensor], Tensor]:
            embeds, mask = inputs
            outputs, next_state = self.run_layers(embeds[None], list(zip(states[::2], states[1::2], strict=True)))
            next_states = [tensor for layer_state in next_state for tensor in layer_state]
            return [new.where(mask, old) for new, old in zip(next_states, states, strict=True)], outputs[0] * mask

        states = [tensor.clone() for layer_state in state for tensor in layer_state]
        states, outputs = scan(run_position, states, (inputs_embeds.transpose(0, 1), is_token.transpose(0, 1)))
        return outputs.transpose(0, 1), list(zip(states[::2], states[1::2], strict=True))

    def _run_padded(
        self, inputs_embeds: Tensor, attention_mask: Tensor, state: RecurrentState, needs_final_state: bool
    ) -> tuple[Tensor, RecurrentState]:
        """Run the unmasked tokens in segments of time steps, each with only the rows that extend into it.

        With `needs_final_state`, a segment ends wherever a row does. Otherwise a few segments of doubling length skip
        most of the padding, and the returned state is not valid.
        """
        batch_size, sequence_length, embedding_size = inputs_embeds.shape
        sorted_lengths, row_order = attention_mask.sum(1).sort(descending=True, stable=True)
        positions = (~attention_mask).byte().argsort(dim=1, stable=True)  # each row's unmasked positions come first
        # (sequence_length, batch_size): each token's index in the flattened batch.
        flat_indices = (row_order[:, None] * sequence_length + positions[row_order]).T
        lengths = sorted_lengths.tolist()
        segment_ends: Iterable[int] = lengths
        if not needs_final_state:
            segment_ends = (min(8 << exponent, lengths[0]) for exponent in range(16))
        flat_inputs = inputs_embeds.reshape(-1, embedding_size)
        state = _select_rows(state, row_order)
        segment_start = 0
        outputs = []
        output_indices = []
        final_states = []
        for segment_end in sorted(set(segment_ends) - {0}):
            active_count = sum(length > segment_start for length in lengths)
            final_states.append(_select_rows(state, slice(active_count, None)))
            segment_indices = flat_indices[segment_start:segment_end, :active_count]
            segment_inputs = nn.functional.embedding(segment_indices, flat_inputs)
            output, state = self.run_layers(segment_inputs, _select_rows(state, slice(active_count)))
            outputs.append(output.flatten(0, 1))
            output_indices.append(segment_indices.flatten())
            segment_start = segment_end
        result = flat_inputs.new_zeros(batch_size * sequence_length, self.config.hidden_size)
        if outputs:
            result = result.index_copy(0, torch.cat(output_indices), torch.cat(outputs).to(result.dtype))
        if needs_final_state:
            state = _select_rows(_concatenate_states([state, *reversed(final_states)]), row_order.argsort())
        return result.view(batch_size, sequence_length, -1), state
