"""Adapt a trained model to the activities and case lengths of another log."""

from collections.abc import Sequence
from typing import Any

import torch

from hf_ltl.models.presets import create_generation_config, get_special_token_ids
from hf_ltl.models.tokenizer import Vocabulary, activity_tokenizer


def adapt_model(model: Any, tokenizer: Any, log: Any) -> Any:
    """Add newly initialized embeddings to `model` for the activities of `log` that `tokenizer` lacks.

    Args:
        model: A causal LM, which is modified in place. Every existing activity keeps its weights.
        tokenizer: The activity tokenizer of `model`.
        log: An event log, or a list of traces.

    Returns:
        The tokenizer for the adapted model. It is `tokenizer` itself if no activity is new. Its `model_max_length`
        covers `log`, up to the model's `max_position_embeddings`.

    Raises:
        InputError: If `log` has no activity, or an invalid activity name.
    """
    vocabulary = Vocabulary(tokenizer)
    log_tokenizer = activity_tokenizer(log)
    max_length = max(tokenizer.model_max_length, log_tokenizer.model_max_length)
    max_length = min(max_length, getattr(model.config, "max_position_embeddings", max_length))
    new_activities = vocabulary.find_unknown_activities(Vocabulary(log_tokenizer).activities)
    if new_activities:
        tokenizer = activity_tokenizer([*vocabulary.activities, *new_activities], max_length)
        old_ids = _get_trained_token_ids(vocabulary, vocabulary.activities)
        new_ids = _get_trained_token_ids(Vocabulary(tokenizer), vocabulary.activities)
        _remap_embeddings(model, old_ids, new_ids, tokenizer)
    else:
        tokenizer.model_max_length = max_length
    model.generation_config = create_generation_config(tokenizer)
    return tokenizer


def _get_trained_token_ids(vocabulary: Vocabulary, activities: Sequence[str]) -> list[int]:
    return [vocabulary.pad_token_id, vocabulary.eos_token_id, *vocabulary.encode(activities)]


def _get_embedding_parameters(model: Any) -> list[torch.Tensor]:
    return [*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()]


@torch.no_grad()
def _remap_embeddings(model: Any, old_ids: list[int], new_ids: list[int], tokenizer: Any) -> None:
    """Move the rows at `old_ids` to `new_ids`. Activity ids are alphabetical, so new activities shift the others."""
    trained_weights = [parameter[old_ids] for parameter in _get_embedding_parameters(model)]
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for parameter, trained_rows in zip(_get_embedding_parameters(model), trained_weights, strict=True):
        # A row near the mean gives a new activity about the mean logit, so the predictions change very little.
        parameter.copy_(trained_rows.mean(0) + 0.01 * trained_rows.std(0) * torch.randn_like(parameter))
        parameter[new_ids] = trained_rows
    model.config.update(get_special_token_ids(tokenizer))
