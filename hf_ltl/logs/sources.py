"""Logs that are no local file: `save_to_disk` directories, and files and dataset repositories on the Hub."""

import logging
import os
import re
from pathlib import Path
from typing import Any

lazy import datasets
lazy from huggingface_hub import hf_hub_download, parse_hf_uri

from hf_ltl.errors import LogError
from hf_ltl.writing import expand_path

logger = logging.getLogger(__name__)

_REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".xes", ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls", ".xml", ".json", ".jsonl", ".gz", ".zip")


def resolve_source(source: str | os.PathLike[str]) -> Any:
    """Return the `Path` of a local or downloaded file, or a `Dataset` with the rows of all splits.

    Args:
        source: A path, an `hf://` URI, or a dataset's repository id. A name that looks like a mistyped local path is
            not sent to the Hub.

    Raises:
        LogError: If a directory holds no saved dataset, or the Hub does not deliver the source.
    """
    name = os.fspath(source)
    path = expand_path(source)
    if path.is_dir():
        if not any((path / marker).is_file() for marker in ("state.json", "dataset_dict.json")):
            raise LogError("this is a directory, and not one that `save_to_disk` wrote. Name the log's file")
        return _load(lambda: datasets.load_from_disk(str(path)), "the saved dataset")
    if name.startswith("hf://"):
        return _load(lambda: _download(name), "it from the Hub")
    is_repo_id = isinstance(source, str) and _REPO_ID.fullmatch(name) and not name.lower().endswith(_FILE_SUFFIXES)
    if is_repo_id and not path.parent.exists():
        return _load(lambda: datasets.load_dataset(name), "it as a file, nor as a dataset from the Hub")
    return path


def _download(uri: str) -> Any:
    location = parse_hf_uri(uri)
    if location.type == "dataset" and not location.path_in_repo:
        return datasets.load_dataset(location.id, revision=location.revision)
    return Path(
        hf_hub_download(location.id, location.path_in_repo, repo_type=location.type, revision=location.revision)
    )


def _load(load_source: Any, subject: str) -> Any:
    try:
        loaded = load_source()
        if not isinstance(loaded, dict):
            return loaded
        if len(loaded) > 1:
            logger.info("Reading the splits %s as one log", ", ".join(loaded))
        return datasets.concatenate_datasets(list(loaded.values()))
    except Exception as error:  # The two libraries raise many unrelated types.
        raise LogError(f"cannot load {subject}: {str(error).strip().partition('\n')[0]}") from None
