"""Incremental decoding of the LSTM."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from hf_ltl.models.decode_state import DecodeState, FeatureEmbeds, TokenSequences
from hf_ltl.models.modeling_lstm import LSTMLayer, RecurrentState
from hf_ltl.tensors import to_device

_BLOCK_SIZE = 512  # rows per matrix product; the gates of a larger block would not fit in the CPU cache


class LSTMDecodeState(DecodeState):
    """After the prefix, an LSTM needs no attention mask or position ids. On few rows, that saves 1/6 of the time."""

    def __init__(
        self, model: Any, prefixes: TokenSequences, output_token_ids: Sequence[int], feature_embeds: FeatureEmbeds
    ) -> None:
        super().__init__(model, prefixes, output_token_ids, feature_embeds)
        self._head_weight = model.lm_head.weight[self.output_token_ids]
        self._head_bias = model.lm_head.bias[self.output_token_ids]

    def reorder_cache(self, row_indices: NDArray) -> None:
        self.cache.reorder_cache(to_device(row_indices, self.device))

    def decode_one_token(self, inputs_embeds: Tensor) -> None:
        self.last_hidden_state = self._step_layers(inputs_embeds)
        self.logits = linear(self.last_hidden_state, self._head_weight, self._head_bias)

    def _step_layers(self, inputs_embeds: Tensor) -> Tensor:
        outputs, self.cache.state = self.model.run_layers(inputs_embeds[None], self.cache.state)
        return outputs[0]


class LSTMCpuDecodeState(LSTMDecodeState):
    """A fused step for the CPU. With torch's cell, a prediction takes 1.4 times as long (`benchmark_devices.py`)."""

    def __init__(
        self, model: Any, prefixes: TokenSequences, output_token_ids: Sequence[int], feature_embeds: FeatureEmbeds
    ) -> None:
        super().__init__(model, prefixes, output_token_ids, feature_embeds)
        self.cache = FusedLSTMCache(model.layers, self.cache.state)

    @classmethod
    def supports(cls, model: Any) -> bool:
        is_float32 = model.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return is_float32 and model.device.type == "cpu" and not torch.is_grad_enabled()

    def _step_layers(self, inputs_embeds: Tensor) -> Tensor:
        return self.cache.step(inputs_embeds)


class FusedLSTMCache:
    """One buffer whose rows hold the input, then every layer's hidden state, then every layer's cell state.

    A layer's input and hidden state are therefore one contiguous slice of a row. tanh(x) is computed as
    2 sigmoid(2x) − 1, since torch's tanh takes three times as long as its sigmoid.

    Args:
        layers: The model's single-layer LSTMs.
        state: The initial state of each layer.
    """

    def __init__(self, layers: Sequence[LSTMLayer], state: RecurrentState) -> None:
        hidden_states = [hidden_state[0] for hidden_state, _ in state]
        cell_states = [cell_state[0] for _, cell_state in state]
        self._sizes = [layers[0].input_size, *(layer.hidden_size for layer in layers)]
        inputs = hidden_states[0].new_zeros(len(hidden_states[0]), self._sizes[0])
        self._buffer = torch.cat([inputs, *hidden_states, *cell_states], dim=1)
        self._layers = []
        for layer, offset in zip(layers, accumulate([0, *self._sizes]), strict=False):
            input_weight, hidden_weight, *biases = layer.all_weights[0]
            gate_scale = torch.tensor([1, 1, 2, 1]).repeat_interleave(layer.hidden_size)  # 2x for the cell gate's tanh
            weight = (torch.cat([input_weight, hidden_weight], dim=1).T * gate_scale).contiguous()
            self._layers.append((offset, weight, sum(biases) * gate_scale))

    def reorder_cache(self, row_indices: Tensor) -> None:
        """Keep the rows at `row_indices`, which may drop, repeat or reorder rows."""
        self._buffer = self._buffer.index_select(0, row_indices)

    def step(self, inputs_embeds: Tensor) -> Tensor:
        """Advance every row by one token.

        Args:
            inputs_embeds: (num_rows, embedding_size).

        Returns:
            The last layer's hidden state, (num_rows, hidden_size). It is a view that the next step may overwrite.
        """
        self._buffer.narrow(1, 0, self._sizes[0]).copy_(inputs_embeds)
        layer_count = len(self._layers)
        for block in self._buffer.split(_BLOCK_SIZE) if self._buffer.shape[0] > _BLOCK_SIZE else [self._buffer]:
            _, *states = block.split_with_sizes(self._sizes + self._sizes[1:], 1)
            layer_states = zip(self._layers, states[:layer_count], states[layer_count:], strict=True)
            for (offset, weight, bias), hidden_state, cell_state in layer_states:
                gates = torch.addmm(bias, block.narrow(1, offset, weight.shape[0]), weight).sigmoid_()
                input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, 1)
                cell_state.mul_(forget_gate).addcmul_(input_gate, cell_gate, value=2).sub_(input_gate)
                cell_sigmoid = (cell_state + cell_state).sigmoid_()
                torch.addcmul(-output_gate, output_gate, cell_sigmoid, value=2, out=hidden_state)
        return self._buffer.narrow(1, sum(self._sizes[:-1]), self._sizes[-1])
