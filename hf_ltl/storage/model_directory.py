"""Saving a model directory: the files of an `LTLModel`, its tokenizer, its manifest and its card."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_ltl.errors import InputError
from hf_ltl.hub.card_edits import has_line_hashes, merge_card_edits, read_card
from hf_ltl.manifest import (
    CARD_NAME,
    MANIFEST_NAME,
    PENDING_DIRECTORY,
    HubUnavailableError,
    Manifest,
    ModelFiles,
    list_model_files,
    resolve_model_directory,
)
from hf_ltl.modeling import LTLModel
from hf_ltl.models.loading import disable_progress_bars
from hf_ltl.models.presets import create_generation_config
from hf_ltl.storage.card import INSTALLATION, REPO_PLACEHOLDER, render_card
from hf_ltl.storage.lock import lock_directory
from hf_ltl.storage.staging import (
    STAGING_DIRECTORY,
    discard_directory,
    open_staging_directory,
    publish_directory,
    sync_files,
)
from hf_ltl.writing import expand_path


def save_model_directory(
    model_directory: str | os.PathLike[str], model: LTLModel, manifest: Manifest, **metadata: Any
) -> None:
    """Replace the model in a directory, and keep its other files. An interruption leaves one complete model.

    A directory with other files cannot be replaced atomically. The new model is therefore first moved to
    `PENDING_DIRECTORY`, which readers prefer until its files have been copied to `model_directory`.

    Args:
        model_directory: It is created if it does not exist.
        model: Any adapters are merged.
        manifest: The manifest to store.
        **metadata: Keywords of `render_card`.

    Raises:
        InputError: If a weight is not finite, the directory is locked, or it has an unrelated README.md.
        OSError: If a file cannot be written.
    """
    model = model.merge_adapters()
    if name := model.find_non_finite_weight():
        raise InputError(f"training diverged: {name} is not finite, and no model was saved. Lower the learning rate")
    model_directory = expand_path(model_directory)
    with lock_directory(model_directory):
        check_card_replaceable(model_directory)
        previous_card = read_previous_card(ModelFiles(model_directory))
        with open_staging_directory(model_directory) as staging_directory:
            _copy_pending_model(model_directory)
            discard_directory(model_directory / STAGING_DIRECTORY)
            saved_manifest = write_model_files(staging_directory, model, manifest)
            card = render_card(model, saved_manifest, **metadata)
            (staging_directory / CARD_NAME).write_text(merge_card_edits(card, *previous_card), "utf-8")
            publish_directory(staging_directory, model_directory / PENDING_DIRECTORY)
            _copy_pending_model(model_directory)


def check_card_replaceable(model_directory: Path) -> None:
    """Raise `InputError` if `model_directory` has a README.md that is not a model's card, or is not UTF-8."""
    if not (model_directory / CARD_NAME).exists():
        return
    if not (resolve_model_directory(model_directory) / MANIFEST_NAME).exists():
        raise InputError(
            f"{model_directory} has an unrelated {CARD_NAME}, which the model card would replace. "
            "Choose another directory"
        )
    read_card(model_directory / CARD_NAME)


def read_previous_card(files: ModelFiles) -> Sequence[str]:
    """Read the existing card, for `merge_card_edits`.

    Args:
        files: The model that is about to be replaced.

    Returns:
        Nothing if there is no card. Otherwise the card and, if it has no line hashes as in format 1, the card that
        its model generates.

    Raises:
        InputError: If the card is not UTF-8, or the Hub is unavailable.
    """
    path = files.find(CARD_NAME)
    if path is None:
        return []
    card = read_card(path)
    if has_line_hashes(card):
        return [card]
    try:
        previous_model = LTLModel.from_pretrained(files.name, **files.hub_options)
    except HubUnavailableError:
        raise
    except InputError:  # there is no model beside the card, so every line counts as an edit
        return [card]
    base_card = render_card(previous_model, previous_model.manifest)
    base_card = base_card.replace(f"{INSTALLATION}\n\n", "")  # Format 1 had no such paragraph for a user to delete.
    if REPO_PLACEHOLDER not in card:
        base_card = base_card.replace(REPO_PLACEHOLDER, files.name)
    return [card, base_card]


def write_model_files(model_directory: Path, model: LTLModel, manifest: Manifest) -> Manifest:
    """Write every model file except the card. This is not atomic.

    Args:
        model_directory: A staging directory, which has no readers yet.
        model: Any adapters are merged.
        manifest: The manifest to store.

    Returns:
        The manifest as it was saved, with the files' checksums.
    """
    model = model.merge_adapters()
    if model.generation_config.suppress_tokens is None:  # a model that did not come from `new_model`
        model.language_model.generation_config = create_generation_config(model.tokenizer)
    # Saving a pipeline that has other rules must not change those of the model object.
    original_manifest = model.manifest
    model.manifest = manifest
    try:
        with disable_progress_bars():
            model.save_pretrained(model_directory)
    finally:
        model.manifest = original_manifest
    model.tokenizer.save_pretrained(model_directory)
    return manifest.save(model_directory)


def _copy_pending_model(model_directory: Path) -> None:
    """The weights are deleted first and copied last, so that transformers never loads a mixture of two models."""
    pending_directory = model_directory / PENDING_DIRECTORY
    if not pending_directory.exists():
        return
    for path in sorted(list_model_files(model_directory), key=lambda path: ".safetensors" not in path.name):
        path.unlink()
    for path in sorted(pending_directory.iterdir(), key=lambda path: ".safetensors" in path.name):
        sync_files(shutil.copyfile(path, model_directory / path.name))
    discard_directory(pending_directory)
