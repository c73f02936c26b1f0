"""A causal LM from another project, as a config or with pretrained weights, converted to activity tokens."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from hf_ltl.errors import InputError
from hf_ltl.manifest import ModelFiles
from hf_ltl.models.loading import disable_progress_bars
from hf_ltl.models.presets import (
    create_generation_config,
    disable_paged_generation,
    get_special_token_ids,
    override_config,
)
from hf_ltl.models.tokenizer import Vocabulary

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json")
_PICKLE_FILES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


def has_weights(files: ModelFiles) -> bool:
    """Return whether there are weights beside the config.

    Raises:
        InputError: If they are only pickles, which are never loaded.
    """
    if any(files.find(name, optional=True) for name in _WEIGHT_FILES):
        return True
    if any(files.find(name, optional=True) for name in _PICKLE_FILES):
        raise InputError(f"the weights of {files.name} are pickles. Convert them to safetensors with save_pretrained")
    return False


def load_foreign_model(files: ModelFiles, tokenizer: Any, config_overrides: Mapping[str, Any]) -> Any:
    """Load a model in float32, and give it the vocabulary of an activity tokenizer. No code from it is executed.

    Args:
        files: A directory or repository with `config.json`. Without weights, the model is initialized randomly.
        tokenizer: The activity tokenizer.
        config_overrides: New values for fields of the config.

    Returns:
        The model, in evaluation mode.

    Raises:
        InputError: If transformers has no such causal LM, or the overrides do not fit the config or the weights.
    """
    options = files.hub_options | {"trust_remote_code": False}
    vocabulary_fields = {"vocab_size": len(tokenizer), **get_special_token_ids(tokenizer)}
    try:
        config = override_config(AutoConfig.from_pretrained(files.name, **options), config_overrides)
        if has_weights(files):
            with disable_progress_bars():
                model = AutoModelForCausalLM.from_pretrained(
                    files.name, config=config, dtype=torch.float32, use_safetensors=True, **options
                )
            has_tokenizer = files.find("tokenizer.json", optional=True)
            _replace_embeddings(
                model, has_tokenizer and AutoTokenizer.from_pretrained(files.name, **options), tokenizer
            )
            model.config.update(vocabulary_fields)
        else:
            config.update(vocabulary_fields)
            model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=False)
        with torch.no_grad():  # Sizes that do not fit together fail only when the model runs.
            model.eval()(torch.zeros(1, 2, dtype=torch.long))
    except InputError:
        raise
    except Exception as error:  # transformers raises many types for a config that does not fit.
        cause = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
        overrides = f" with {dict(config_overrides)}" if config_overrides else ""
        raise InputError(f"cannot load {files.name} as a causal LM{overrides}: {cause}") from None
    model.generation_config = create_generation_config(tokenizer)
    return disable_paged_generation(model)


@torch.no_grad()
def _replace_embeddings(model: Any, old_tokenizer: Any, tokenizer: Any) -> None:
    """Start each activity from the mean embedding of its name's tokens, and any other token near the mean of all."""
    vocabulary = Vocabulary(tokenizer)
    texts_by_token = {token: name for name, token in vocabulary.activity_to_id.items()} if old_tokenizer else {}
    old_ids = {token: old_tokenizer.encode(text, add_special_tokens=False) for token, text in texts_by_token.items()}

    def get_parameters() -> list[torch.Tensor]:
        return [*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()]

    new_weights = []
    for parameter in get_parameters():
        weight = parameter.mean(0) + 0.1 * parameter.std(0) * torch.randn(len(tokenizer), *parameter.shape[1:])
        for token, ids in old_ids.items():
            if ids and getattr(old_tokenizer, "unk_token_id", None) not in ids:
                weight[token] = parameter[ids].mean(0)
        new_weights.append(weight)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.get_input_embeddings().padding_idx = None
    for parameter, weight in zip(get_parameters(), new_weights, strict=True):
        parameter.copy_(weight)
