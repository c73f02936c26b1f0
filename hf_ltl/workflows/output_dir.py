"""Checks on the output directory of `train`."""

from pathlib import Path

from hf_ltl.errors import InputError
from hf_ltl.manifest import (
    MANIFEST_NAME,
    MODEL_FILE_PATTERNS,
    PENDING_DIRECTORY,
    list_model_files,
    resolve_model_directory,
)
from hf_ltl.options import format_option
from hf_ltl.storage.checkpoints import list_checkpoints
from hf_ltl.storage.model_directory import check_card_replaceable


def list_replaced_paths(output_directory: Path) -> list[Path]:
    """Return `output_directory`, and every path in it that training may write or delete."""
    paths = [output_directory, *list_model_files(output_directory)]
    paths += [output_directory / name for name in MODEL_FILE_PATTERNS]
    for directory in (output_directory / PENDING_DIRECTORY, *list_checkpoints(output_directory)):
        paths += [directory, *directory.rglob("*")]
    return paths


def check_no_foreign_files(output_directory: Path) -> None:
    """Raise `InputError` if saving a model would replace a file that hf-ltl did not write."""
    check_card_replaceable(output_directory)
    if has_manifest(output_directory):
        return
    if foreign_files := list_model_files(output_directory):
        raise InputError(
            f"{output_directory} has an unrelated {foreign_files[0].name}. "
            f"Move it, or choose another {format_option('output_dir')}"
        )


def check_no_existing_model(output_directory: Path) -> None:
    """Raise `InputError` if training would replace a model or the checkpoints of an unfinished run."""
    if has_manifest(output_directory):
        raise InputError(
            f"{output_directory} already holds a model. "
            f"Choose another {format_option('output_dir')}, or pass {format_option('overwrite', True)}"
        )
    if list_checkpoints(output_directory):
        raise InputError(
            f"{output_directory} holds an unfinished run. "
            f"Pass {format_option('resume', True)} to continue, or {format_option('overwrite', True)} to start again"
        )


def has_manifest(output_directory: Path) -> bool:
    """Return whether hf-ltl has saved a model in `output_directory`."""
    return (resolve_model_directory(output_directory) / MANIFEST_NAME).exists()
