"""Untrained models for an activity tokenizer."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, Phi3Config, PreTrainedModel

from hf_ltl.errors import InputError, suggest_names
from hf_ltl.models.modeling_lstm import LSTMConfig, LSTMForCausalLM

AutoConfig.register(LSTMConfig.model_type, LSTMConfig, exist_ok=True)
AutoModelForCausalLM.register(LSTMConfig, LSTMForCausalLM, exist_ok=True)
LSTMConfig.register_for_auto_class()
LSTMForCausalLM.register_for_auto_class("AutoModelForCausalLM")

_GPT_DEFAULTS = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "resid_pdrop": 0.2,  # Dropout on the attention weights would disable the fused attention kernel.
    "initializer_range": 0.1,  # The default of 0.02 suits widths in the thousands.
}


def new_model(kind: str, tokenizer: Any, **settings: Any) -> PreTrainedModel:
    """Create a randomly initialized causal LM.

    Args:
        kind: "lstm", or "gpt" for a small transformer with the stock Phi-3 architecture.
        tokenizer: An activity tokenizer, which determines the vocabulary and the maximum length.
        **settings: Overrides for the fields of `LSTMConfig` or `Phi3Config`.

    Returns:
        The model, in evaluation mode.

    Raises:
        InputError: If `kind` is unknown, or a name in `settings` is not a field of the config.
    """
    special_token_ids = get_special_token_ids(tokenizer)
    if kind == "lstm":
        config = LSTMConfig(vocab_size=len(tokenizer), **special_token_ids)
    elif kind == "gpt":
        max_positions = max(512, tokenizer.model_max_length)
        config = Phi3Config(
            vocab_size=len(tokenizer),
            max_position_embeddings=max_positions,
            original_max_position_embeddings=max_positions,
            **_GPT_DEFAULTS,
            **special_token_ids,
        )
    else:
        raise InputError(f"unknown model kind {kind!r}; choose 'lstm' or 'gpt'")
    try:
        model = AutoModelForCausalLM.from_config(override_config(config, settings))
    except (ValueError, TypeError, RuntimeError, ArithmeticError) as error:
        raise InputError(str(error)) from None
    model.generation_config = create_generation_config(tokenizer)
    return disable_paged_generation(model).eval()


def override_config(config: Any, settings: Mapping[str, Any]) -> Any:
    """Return `config` with `settings` replaced. Its `layer_types` are repeated or cut to a new number of layers.

    Raises:
        InputError: If a name is not a field of `config`, or a value is invalid.
    """
    for name, value in settings.items():
        if not hasattr(config, name):
            nearest_names = suggest_names(name, config.to_dict())
            raise InputError(f"{type(config).__name__} has no setting {name!r}; the nearest are {nearest_names}")
        try:
            setattr(config, name, value)
        except Exception as error:  # The Hub's validation error is no ValueError.
            raise InputError(f"{name} cannot be {value!r}: {' '.join(str(error).split())}") from None
    if vars(config).get("layer_types") and "layer_types" not in settings:
        config.layer_types = list(islice(cycle(config.layer_types), config.num_hidden_layers))
    return config


def get_special_token_ids(tokenizer: Any) -> dict[str, Any]:
    """Return the config fields `pad_token_id`, `bos_token_id` and `eos_token_id` for `tokenizer`."""
    return {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}


def disable_paged_generation(model: Any) -> Any:
    """Make `model.generate_batch` raise, and return `model`. It is set on the instance: a GPT has a stock class."""
    model.generate_batch = LSTMForCausalLM.generate_batch
    return model


def create_generation_config(tokenizer: Any) -> GenerationConfig:
    """Create a config with which `generate` emits only activities and EOS, up to `tokenizer.model_max_length`."""
    return GenerationConfig(
        max_length=tokenizer.model_max_length,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        suppress_tokens=sorted(set(tokenizer.all_special_ids) - {tokenizer.eos_token_id}),
        use_cache=True,
    )
