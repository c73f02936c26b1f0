"""Atomic creation and removal of directories, so that a killed process never leaves a partial one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_ltl.errors import InputError

STAGING_DIRECTORY = ".hf-ltl-draft"
_DELETION_DIRECTORY = ".hf-ltl-trash"


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Provide a temporary path inside `directory`, and remove it when the block exits.

    Args:
        directory: The final destination, so that a rename stays within one file system.

    Yields:
        The staging directory's path. The caller creates it.

    Raises:
        OSError: If the block raises anything but `InputError`.
    """
    try:
        yield directory / STAGING_DIRECTORY
    except InputError:
        raise
    except Exception as error:  # for a full disk, torch, safetensors and tokenizers each raise their own exception type
        raise OSError(f"cannot save in {directory}: {error}") from error
    finally:
        shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)


def publish_directory(staging_directory: Path, target: Path) -> None:
    """Sync the files of `staging_directory` to disk, and rename it to `target`, which is replaced if it exists."""
    sync_files(*(path for path in staging_directory.iterdir() if path.is_file()))
    discard_directory(target)
    staging_directory.rename(target)


def discard_directory(directory: Path) -> None:
    """Delete `directory` if it exists. It is renamed first, so that it disappears atomically."""
    deletion_directory = directory.with_name(_DELETION_DIRECTORY)
    shutil.rmtree(deletion_directory, ignore_errors=True)
    if directory.exists():
        shutil.rmtree(directory.rename(deletion_directory))


def sync_files(*paths: Path) -> None:
    """Sync files before those that they replace are deleted. A network disk may report being full only on fsync."""
    for path in paths:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
