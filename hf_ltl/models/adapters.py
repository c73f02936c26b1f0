"""Models with peft adapters. peft is optional, so its classes are recognised by their attributes."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from hf_ltl.errors import InputError


def has_adapters(model: Any) -> bool:
    """Return whether `model` is a peft wrapper, or a model into which adapters were injected."""
    return hasattr(model, "peft_config")


def get_base_model(model: Any) -> Any:
    """Return the transformers model inside a peft wrapper, with its adapter layers, or else `model` itself."""
    return next((module for module in model.modules() if isinstance(module, PreTrainedModel)), model)


def check_no_virtual_tokens(model: Any) -> None:
    """Raise `InputError` if `model` is a peft wrapper for prompt learning, which leaves the base model unchanged."""
    if any(config.is_prompt_learning for config in getattr(model, "peft_config", {}).values()):
        raise _create_merge_error(model, "it adds virtual tokens")


def merge_adapters(model: Any) -> Any:
    """Return a model without adapter layers that computes what `model` does.

    Args:
        model: A transformers causal LM. It is not changed.

    Returns:
        `model` itself if it has no adapters, or else a copy with the active adapters merged in.

    Raises:
        InputError: If the adapters cannot be merged into the weights.
    """
    if not has_adapters(model):
        return model
    try:
        merged_model = deepcopy(model)
        _untie_adapted_embeddings(merged_model)
        _merge_adapter_layers(merged_model)
    except (NotImplementedError, ValueError) as error:
        raise _create_merge_error(model, str(error)) from None
    vars(merged_model).pop("peft_config", None)
    merged_model._hf_peft_config_loaded = False
    return merged_model


def _create_merge_error(model: Any, reason: str) -> InputError:
    names = ", ".join(type(config).__name__ for config in model.peft_config.values())
    return InputError(f"the adapter of {names} cannot be merged into the model: {reason}. Use LoraConfig")


@torch.no_grad()
def _merge_adapter_layers(module: nn.Module) -> None:
    """Replace each adapter layer below `module` with its merged base layer, in place.

    Raises:
        NotImplementedError: If a layer cannot be merged.
    """
    child: Any
    for name, child in list(module.named_children()):
        if not _is_adapter_layer(child):
            _merge_adapter_layers(child)
            continue
        is_enabled = not getattr(child, "disable_adapters", False)
        if hasattr(child, "unload_and_optionally_merge_module"):
            layer = child.unload_and_optionally_merge_module(merge=is_enabled, safe_merge=False, adapter_names=None)
        elif hasattr(child, "merge"):
            if is_enabled and not child.merged:
                child.merge()
            layer = child.get_base_layer()
        else:
            raise NotImplementedError(f"{type(child).__name__} has no merge method")
        setattr(module, name, layer)


def _is_adapter_layer(module: nn.Module) -> bool:
    return any(cls.__module__.startswith("peft.") for cls in type(module).__mro__)


def _untie_adapted_embeddings(model: Any) -> None:
    """Give the output layer its own weights, or an adapter on one tied layer would be merged into both."""
    output_layer = model.get_output_embeddings()
    is_adapted = _is_adapter_layer(output_layer) or _is_adapter_layer(model.get_input_embeddings())
    if is_adapted and getattr(model.config, "tie_word_embeddings", False):
        for module in output_layer.modules():
            if "weight" in dict(module.named_parameters(recurse=False)):
                module.weight = nn.Parameter(module.weight.detach().clone())
        model.config.tie_word_embeddings = False
