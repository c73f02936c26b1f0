"""Incremental decoding of a transformer without gradients, in which rows share their keys and values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from hf_ltl.models.decode_state import DecodeState, FeatureEmbeds, TokenSequences
from hf_ltl.models.inputs import build_unmasked_inputs, compute_inputs_embeds, pad_sequences
from hf_ltl.models.slot_cache import SlotCache
from hf_ltl.models.tree_cache import TreeCache
from hf_ltl.tensors import to_device

_SLOT_CACHE_MIN_LENGTH = 512  # mean tokens per row from which dense attention gains more than shared storage does

type Layer = Callable[[Tensor], Tensor]


class Block(NamedTuple):
    """A pre-norm transformer block as plain functions. On few rows, a module's overhead equals its arithmetic."""

    attention_norm: Layer
    qkv_proj: Layer
    attention_scale: float
    o_proj: Layer
    mlp_norm: Layer
    mlp: Layer


class TransformerDecodeState(DecodeState, ABC):
    """Uses a `SlotCache`, or on a CPU a `TreeCache` while the rows are short. `benchmark_devices.py` compares them."""

    model_class_name: ClassVar[str]  # A subclass of that class may have another forward pass.

    _lengths: NDArray  # (num_rows,), in tokens

    def __init__(
        self, model: Any, prefixes: TokenSequences, output_token_ids: Sequence[int], feature_embeds: FeatureEmbeds
    ) -> None:
        self._blocks, self._final_norm = self._convert_layers(model.base_model)
        self._head_weight = model.lm_head.weight[output_token_ids]
        self._num_heads = model.config.num_attention_heads
        self._max_position = model.config.max_position_embeddings - 1
        super().__init__(model, prefixes, output_token_ids, feature_embeds)

    @classmethod
    def supports(cls, model: Any) -> bool:
        is_stock_class = type(model).__name__ == cls.model_class_name
        return is_stock_class and not torch.is_grad_enabled() and not torch.is_autocast_enabled(model.device.type)

    @abstractmethod
    def _convert_layers(self, backbone: Any) -> tuple[list[Block], Layer]:
        """Return the blocks and the final normalization."""

    @abstractmethod
    def _encode_positions(self, inputs_embeds: Tensor, position_ids: Tensor) -> tuple[Tensor, Layer]:
        """Return the first block's input as a new tensor, and a function to apply to each output of `qkv_proj`."""

    def reorder_cache(self, row_indices: NDArray) -> None:
        if isinstance(self.cache, TreeCache) and self._lengths.sum() >= _SLOT_CACHE_MIN_LENGTH * len(self._lengths):
            self.cache = SlotCache(*self.cache.to_dense(), self._num_heads)
        self.cache.reorder_cache(row_indices)
        self._lengths = self._lengths[row_indices]

    def decode_one_token(self, inputs_embeds: Tensor) -> None:
        position_ids = to_device(np.minimum(self._lengths, self._max_position), self.device)
        hidden_states, add_positions = self._encode_positions(inputs_embeds, position_ids)
        self._lengths += 1
        self.cache.allocate_token()
        for layer_index, block in enumerate(self._blocks):
            qkv_states = add_positions(block.qkv_proj(block.attention_norm(hidden_states)))
            hidden_states += block.o_proj(self.cache.compute_attention(layer_index, qkv_states, block.attention_scale))
            hidden_states += block.mlp(block.mlp_norm(hidden_states))
        self.last_hidden_state = self._final_norm(hidden_states)
        self.logits = linear(self.last_hidden_state, self._head_weight)

    def _encode_prefixes(self, prefixes: TokenSequences, feature_embeds: FeatureEmbeds) -> None:
        input_ids, attention_mask = pad_sequences(prefixes, 0)
        input_ids = input_ids.to(self.device)
        inputs = build_unmasked_inputs(input_ids, self.model.config)
        inputs["inputs_embeds"] = compute_inputs_embeds(self.model, input_ids, feature_embeds)
        output = self.model.base_model(**inputs, use_cache=True)
        key_values = torch.stack([torch.stack([layer.keys, layer.values]) for layer in output.cache.layers])
        cache_class = TreeCache if key_values.is_cpu and key_values.dtype == torch.float32 else SlotCache
        self.cache = cache_class(key_values, attention_mask.numpy(), self._num_heads)
        self._lengths = attention_mask.sum(1).numpy()
        self.last_hidden_state = output.last_hidden_state[
            torch.arange(len(input_ids), device=self.device), to_device(self._lengths - 1, self.device)
        ]
        self.logits = linear(self.last_hidden_state, self._head_weight)


class Phi3DecodeState(TransformerDecodeState):
    """The architecture of the `gpt` preset: rotary positions, RMS normalization and a gated MLP."""

    model_class_name = "Phi3ForCausalLM"

    @classmethod
    def supports(cls, model: Any) -> bool:
        rope_parameters = model.config.rope_parameters
        is_plain_rope = rope_parameters["rope_type"] == "default" and rope_parameters["partial_rotary_factor"] == 1
        return is_plain_rope and model.config.sliding_window is None and super().supports(model)

    def _convert_layers(self, backbone: Any) -> tuple[list[Block], Layer]:
        frequencies = backbone.rotary_emb.inv_freq.float()
        self._signed_frequencies = torch.stack([-frequencies, frequencies])  # The sine carries the rotation's sign.
        self._num_rotated_heads = backbone.config.num_attention_heads + backbone.config.num_key_value_heads
        blocks = [
            Block(
                _convert_rms_norm(layer.input_layernorm),
                partial(linear, weight=layer.self_attn.qkv_proj.weight),
                layer.self_attn.scaling,
                partial(linear, weight=layer.self_attn.o_proj.weight),
                _convert_rms_norm(layer.post_attention_layernorm),
                _convert_gated_mlp(layer.mlp),
            )
            for layer in backbone.layers
        ]
        return blocks, _convert_rms_norm(backbone.norm)

    def _encode_positions(self, inputs_embeds: Tensor, position_ids: Tensor) -> tuple[Tensor, Layer]:
        angles = position_ids.view(-1, 1, 1, 1) * self._signed_frequencies
        cosines = angles.cos()
        sines = angles.sin_()

        def rotate_queries_and_keys(qkv_states: Tensor) -> Tensor:
            heads = qkv_states.view(len(qkv_states), -1, *angles.shape[2:]).narrow(1, 0, self._num_rotated_heads)
            swapped_halves = heads.flip(2)
            heads.mul_(cosines).addcmul_(swapped_halves, sines)
            return qkv_states

        return inputs_embeds.clone(), rotate_queries_and_keys


class GPT2DecodeState(TransformerDecodeState):
    """Learned positions, layer normalization and a plain MLP."""

    model_class_name = "GPT2LMHeadModel"

    def _convert_layers(self, backbone: Any) -> tuple[list[Block], Layer]:
        self._position_embeds = backbone.wpe.weight
        blocks = [
            Block(
                _convert_layer_norm(layer.ln_1),
                _convert_conv1d(layer.attn.c_attn),
                layer.attn.scaling,
                _convert_conv1d(layer.attn.c_proj),
                _convert_layer_norm(layer.ln_2),
                _convert_plain_mlp(layer.mlp),
            )
            for layer in backbone.h
        ]
        return blocks, _convert_layer_norm(backbone.ln_f)

    def _encode_positions(self, inputs_embeds: Tensor, position_ids: Tensor) -> tuple[Tensor, Layer]:
        return inputs_embeds + self._position_embeds.index_select(0, position_ids), lambda qkv_states: qkv_states


def _convert_rms_norm(norm: Any) -> Layer:
    """On a CPU, `torch.rms_norm` makes twice as many passes over the states."""
    size = len(norm.weight)
    weight = norm.weight * size**0.5
    epsilon = weight.new_full((), (size * norm.variance_epsilon) ** 0.5)
    return lambda states: (states / torch.linalg.vector_norm(states, dim=1, keepdim=True).hypot_(epsilon)).mul_(weight)


def _convert_layer_norm(norm: Any) -> Layer:
    shape = norm.normalized_shape
    return partial(torch.layer_norm, normalized_shape=shape, weight=norm.weight, bias=norm.bias, eps=norm.eps)


def _convert_conv1d(layer: Any) -> Layer:
    return partial(torch.addmm, layer.bias, mat2=layer.weight)


def _convert_gated_mlp(mlp: Any) -> Layer:
    gate_weight, up_weight = mlp.gate_up_proj.weight.chunk(2)
    down_weight = mlp.down_proj.weight
    activation = mlp.activation_fn.forward
    return lambda states: linear(activation(linear(states, gate_weight)).mul_(linear(states, up_weight)), down_weight)


def _convert_plain_mlp(mlp: Any) -> Layer:
    up_proj = _convert_conv1d(mlp.c_fc)
    down_proj = _convert_conv1d(mlp.c_proj)
    activation = mlp.act.forward
    return lambda states: down_proj(activation(up_proj(states)))
