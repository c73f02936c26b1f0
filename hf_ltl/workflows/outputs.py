"""Validation of a command's output paths, before the command does any work."""

import os
from collections.abc import Hashable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hf_ltl.errors import InputError
from hf_ltl.manifest import MANIFEST_NAME, MODEL_FILE_PATTERNS, list_model_files, resolve_model_directory
from hf_ltl.options import format_option
from hf_ltl.writing import expand_path


def check_outputs(
    outputs: Mapping[str, Iterable[Path | None]],
    *,
    log: Any = None,
    train_log: Any = None,
    rules: Any = None,
    model: Any = None,
    checkpoint: Any = None,
) -> None:
    """Refuse an output that is the same file as an input or as another output, under any name or link.

    An input that is not a path, such as a loaded log or None, is skipped.

    Args:
        outputs: By Python keyword, the paths that the command writes or deletes. None is skipped.
        log: The event log.
        train_log: The event log for the baselines.
        rules: The rule file.
        model: The model directory.
        checkpoint: The checkpoint directory to resume from.

    Raises:
        InputError: If two of the paths are the same file.
    """
    inputs = {
        "the log itself": _list_paths(log),
        f"the same file as {format_option('train_source', flag='--train-log')}": _list_paths(train_log),
        "the rule file": _list_paths(rules),
        "part of a model that the command reads": _list_model_paths(model),
        "part of the checkpoint to resume from": _list_checkpoint_paths(checkpoint),
    }
    descriptions = {_get_file_id(path): description for description, paths in inputs.items() for path in paths}
    for keyword, paths in outputs.items():
        option = format_option(keyword)
        paths_by_id = {_get_file_id(path): path for path in paths if path is not None}
        for file_id, path in paths_by_id.items():
            if file_id in descriptions:
                raise InputError(f"{option} would overwrite {path}, which is {descriptions[file_id]}. Change {option}")
        descriptions |= dict.fromkeys(paths_by_id, f"also written as {option}")


def check_output_file(keyword: str, path: Path) -> None:
    """Refuse a path at which a regular output file cannot be written.

    Args:
        keyword: The Python keyword that gave the path, for the message.
        path: The output file.

    Raises:
        InputError: If the parent directory is missing, or if `path` is a directory or belongs to a stored model.
    """
    option = format_option(keyword)
    target = path.resolve()
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    if target.is_dir():
        raise InputError(f"{option} {path} is a directory. Name a file")
    if _is_model_file(path) or _is_model_file(target):
        raise InputError(f"{option} {path} is part of a model. Change {option}")


def is_same_path(first: Any, second: Any) -> bool:
    """Return whether both arguments are paths of one file or directory, which need not exist."""
    first_ids = set(map(_get_file_id, _list_paths(first)))
    return not first_ids.isdisjoint(map(_get_file_id, _list_paths(second)))


def _is_model_file(path: Path) -> bool:
    return (path.parent / MANIFEST_NAME).exists() and any(
        fnmatch(path.name, pattern) for pattern in MODEL_FILE_PATTERNS
    )


def _get_file_id(path: Path) -> Hashable:
    """Return the device and inode, which hard links share, or the resolved path of a file that does not exist."""
    target = path.resolve()
    try:
        status = target.stat()
    except OSError:
        return target
    return status.st_dev, status.st_ino


def _list_paths(source: Any) -> list[Path]:
    return [expand_path(source)] if isinstance(source, str | os.PathLike) else []


def _list_model_paths(model: Any) -> list[Path]:
    return [path for directory in _list_paths(model) for path in list_model_files(resolve_model_directory(directory))]


def _list_checkpoint_paths(checkpoint: Any) -> list[Path]:
    return [path for directory in _list_paths(checkpoint) for path in (directory, *directory.glob("*"))]
