"""Training checkpoints. A checksum manifest in each shows that hf-ltl wrote it, and whether it is intact."""

import json
from pathlib import Path

from hf_ltl.errors import InputError
from hf_ltl.manifest.files import compute_checksum
from hf_ltl.options import format_option
from hf_ltl.storage.staging import discard_directory, publish_directory

TRAINER_STATE_NAME = "trainer_state.json"


def get_checkpoint_path(output_directory: Path, step: int) -> Path:
    """Return the path of the checkpoint of `step`, which need not exist."""
    return output_directory / f"checkpoint-{step}"


def list_checkpoints(output_directory: Path) -> list[Path]:
    """Return the checkpoints in `output_directory` that have a checksum manifest, in order of step."""
    checkpoints = [path for path in output_directory.glob("checkpoint-*/") if _get_checksums_path(path).exists()]
    return sorted(checkpoints, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def publish_checkpoint(staged_checkpoint: Path, output_directory: Path, best_step: int | None) -> None:
    """Add the checksum manifest to a staged checkpoint, and move it into `output_directory`.

    Args:
        staged_checkpoint: A complete checkpoint, under its final name.
        output_directory: The run's output directory.
        best_step: The step of the best checkpoint so far, if the run loads that at its end. Resuming then needs both.

    Raises:
        InputError: If a directory of that name exists, and hf-ltl did not write it.
    """
    target = output_directory / staged_checkpoint.name
    if target.exists() and not _get_checksums_path(target).exists():
        raise InputError(
            f"cannot write checkpoint {target}: the directory exists and has no hf-ltl checksum manifest. "
            f"Move it, then rerun with {format_option('resume', True)}"
        )
    checksums = {path.name: compute_checksum(path) for path in staged_checkpoint.iterdir() if path.is_file()}
    _get_checksums_path(staged_checkpoint).write_text(json.dumps({"files": checksums, "relies_on": best_step}))
    publish_directory(staged_checkpoint, target)


def find_latest_checkpoint(output_directory: Path) -> Path | None:
    """Find the checkpoint to resume from.

    Args:
        output_directory: The run's output directory.

    Returns:
        The latest intact checkpoint, or None if there are no checkpoints.

    Raises:
        InputError: If every checkpoint is corrupt.
    """
    checkpoints = list_checkpoints(output_directory)
    for checkpoint in reversed(checkpoints):
        if not _find_corrupt_file(checkpoint):
            return checkpoint
    if checkpoints:
        verify_checkpoint(checkpoints[-1])
    return None


def verify_checkpoint(checkpoint: Path) -> None:
    """Check that training can resume from a checkpoint.

    Args:
        checkpoint: The checkpoint directory.

    Raises:
        InputError: If a file is corrupt or missing, or there is no checksum manifest or optimizer state.
    """
    has_checksums = _get_checksums_path(checkpoint).exists()
    corrupt_file = _find_corrupt_file(checkpoint) if has_checksums else None
    if corrupt_file:
        raise InputError(
            f"cannot resume from {checkpoint}: {corrupt_file} is damaged or missing. "
            f"Start again with {format_option('overwrite', True)} and without resuming"
        )
    if not (has_checksums and (checkpoint / "optimizer.pt").exists()):
        raise InputError(
            f"{checkpoint} is not a checkpoint to resume from. "
            f"To fine-tune a saved model, pass it as {format_option('model')}"
        )


def remove_checkpoints(output_directory: Path) -> None:
    """Delete the checkpoints, latest first, so that those which remain after an interruption are resumable."""
    for checkpoint in reversed(list_checkpoints(output_directory)):
        discard_directory(checkpoint)


def _get_checksums_path(checkpoint: Path) -> Path:
    """The file name contains the directory name, so that a user's renamed copy does not count as a checkpoint."""
    return checkpoint / f".hf-ltl-{checkpoint.resolve().name}"


def _find_corrupt_file(checkpoint: Path) -> Path | None:
    """Return a missing or changed file of `checkpoint`, or of the best checkpoint that it depends on."""
    checksums_path = _get_checksums_path(checkpoint)
    try:
        content = json.loads(checksums_path.read_bytes())
        for name, expected in content["files"].items():
            path = checkpoint / name
            if not path.is_file() or compute_checksum(path) != expected:
                return path
        best_step = content["relies_on"]
        best_checkpoint = get_checkpoint_path(checkpoint.parent, best_step) if best_step else checkpoint
    except OSError, ValueError, LookupError, TypeError:
        return checksums_path
    return None if best_checkpoint.name == checkpoint.name else _find_corrupt_file(best_checkpoint)
