"""Everything that depends on a causal LM's `model_type`."""

from dataclasses import dataclass
from typing import Any

from hf_ltl.models.decode_state import DecodeState
from hf_ltl.models.lstm_state import LSTMCpuDecodeState, LSTMDecodeState
from hf_ltl.models.modeling_lstm import LSTMConfig
from hf_ltl.models.transformer_state import GPT2DecodeState, Phi3DecodeState


@dataclass(frozen=True)
class Architecture:
    """The properties of one `model_type`. The defaults suit any transformer.

    Attributes:
        name: The name in a model card.
        embedding_scale: Approximately the scale of the token embeddings, which the feature embeddings should match.
        learning_rate: What `train` uses for a model of the preset's size.
        is_recurrent: Whether the cache and the cost of a step are independent of the sequence length.
        packs_sequences: Whether the forward pass separates the sequences in one row by their `position_ids`.
        decode_state_classes: Faster alternatives to `DecodeState`, in order of preference.
    """

    name: str
    embedding_scale: float = 0.2
    learning_rate: float = 1e-2
    is_recurrent: bool = False
    packs_sequences: bool = False
    decode_state_classes: tuple[type[DecodeState], ...] = ()


_ARCHITECTURES = {
    LSTMConfig.model_type: Architecture(
        "LSTM", embedding_scale=1.0, is_recurrent=True, decode_state_classes=(LSTMCpuDecodeState, LSTMDecodeState)
    ),
    "phi3": Architecture("GPT", learning_rate=5e-3, packs_sequences=True, decode_state_classes=(Phi3DecodeState,)),
    "gpt2": Architecture("GPT", packs_sequences=True, decode_state_classes=(GPT2DecodeState,)),
}


def get_architecture(config: Any) -> Architecture:
    """Return the properties of the causal LM whose transformers config is `config`."""
    return _ARCHITECTURES.get(config.model_type) or Architecture(config.model_type)
