"""The files of a model: their names, their location and their checksums."""

import hashlib
import json
import logging
import os
import posixpath
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

lazy from huggingface_hub import (
    _CACHED_NO_EXIST,
    ResolvedRevision,
    hf_hub_download,
    is_offline_mode,
    resolve_revision,
    try_to_load_from_cache,
)
lazy from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RevisionResolutionError,
)

from hf_ltl.errors import InputError
from hf_ltl.writing import expand_path

logger = logging.getLogger(__name__)

MANIFEST_NAME = "hf_ltl.json"
CARD_NAME = "README.md"
FORECAST_FILE = "forecast.safetensors"
PENDING_DIRECTORY = ".hf-ltl-saved"  # a subdirectory with a complete model that is not yet copied to its parent

_SHARD_INDEX = "model.safetensors.index.json"
_WEIGHT_PATTERNS = (FORECAST_FILE, "model.safetensors", _SHARD_INDEX, "model-?????-of-?????.safetensors")
_CHECKSUM_PATTERNS = ("config.json", "tokenizer.json", *_WEIGHT_PATTERNS)  # the files that affect predictions
MODEL_FILE_PATTERNS = (
    MANIFEST_NAME,
    CARD_NAME,
    *_CHECKSUM_PATTERNS,
    "generation_config.json",
    "tokenizer_config.json",
    "modeling_lstm.py",
)
_VOLATILE_KEYS = {"transformers_version", "use_cache", "padding", "truncation"}  # inference alone changes these
_NO_ACCESS_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class ModelNotFoundError(InputError):
    """No such directory exists, and no such repository or revision that the user may read."""


class HubUnavailableError(InputError):
    """The Hub did not answer whether a file exists, because of an outage or offline mode."""


class ModelFiles:
    """The files of a model directory or, if no such directory exists, of one commit of a Hub repository."""

    def __init__(
        self, pretrained_model_name_or_path: str | os.PathLike[str], *, is_remote: bool = False, **hub_options: Any
    ) -> None:
        """Locate the files.

        Args:
            pretrained_model_name_or_path: A model directory or a repository id.
            is_remote: Whether it is a repository even if a directory has the same name.
            **hub_options: Keywords of `hf_hub_download`. The attribute `hub_options` has the revision resolved, so
                that all files come from one commit even during a concurrent push.

        Raises:
            ModelNotFoundError: If the path does not exist, and does not have the form of a repository id.
        """
        self.name = os.fspath(pretrained_model_name_or_path)
        self.is_remote = is_remote or is_repo_id(self.name)
        self.hub_options = hub_options
        if not self.is_remote and (subfolder := hub_options.pop("subfolder", None)):
            self.name = os.fspath(Path(self.name, subfolder).expanduser().absolute())
        if self.is_remote:
            with suppress(OSError, ValueError, HTTPError, RevisionResolutionError):  # `find` retries, and reports it
                self.hub_options = hub_options | {"revision": self._resolve_revision()}
        elif not expand_path(self.name).exists():
            raise ModelNotFoundError(f"there is no model directory {self.name}")

    def find(self, file: str, optional: bool = False) -> Path | None:
        """Return the local path of `file`, after downloading it if need be, or None if the model has no such file.

        Args:
            file: The file's name.
            optional: Whether a file that is not in the cache counts as absent in offline mode.

        Raises:
            ModelNotFoundError: If the repository or the revision does not exist, or the user may not read it.
            HubUnavailableError: If the file is not in the cache, and the Hub cannot be asked for it.
        """
        if not self.is_remote:
            path = resolve_model_directory(expand_path(self.name)) / file
            return path if path.is_file() else None
        try:
            if self._is_cached_as_absent(file):
                return None
            return Path(hf_hub_download(self.name, file, **self.hub_options))
        except RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError, HTTPError) as error:
            is_offline = self.hub_options.get("local_files_only") or is_offline_mode()
            if not (is_offline and isinstance(error, LocalEntryNotFoundError)):
                raise self._describe_failure(file, error) from None
            if optional:
                return None
            raise HubUnavailableError(
                f"{self.name} is not a directory, and its {file} is not in the local cache, while offline mode or "
                "local_files_only is set. Load the model once with a connection"
            ) from None

    def download_model(self) -> None:
        """Download the files that transformers reads, since it would treat an outage as a missing file.

        Raises:
            ModelNotFoundError: As `find` does.
            HubUnavailableError: As `find` does.
        """
        if not self.is_remote:
            return
        weight_files = {"model.safetensors"}
        if index_path := self.find(_SHARD_INDEX, optional=True):
            with suppress(ValueError, LookupError, TypeError):  # transformers reports a damaged index
                weight_files = set(json.loads(index_path.read_bytes())["weight_map"].values())
        for file in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", *weight_files):
            self.find(file, optional=True)

    def _resolve_revision(self) -> ResolvedRevision:
        """Return the revision's commit. Under a rate limit that is the cached one, as it is for other outages."""
        options = {
            name: value for name, value in self.hub_options.items() if name not in ("force_download", "subfolder")
        }
        try:
            return resolve_revision(self.name, **options)
        except HfHubHTTPError as error:
            if error.response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                raise
        options["local_files_only"] = True
        revision = resolve_revision(self.name, **options)
        logger.warning("The Hub answered with HTTP status 429, so the cached commit of %s is used", self.name)
        return revision

    def _is_cached_as_absent(self, file: str) -> bool:
        revision = self.hub_options.get("revision")
        if not isinstance(revision, ResolvedRevision):
            return False
        cache_directory = self.hub_options.get("cache_dir")
        file = posixpath.join(self.hub_options.get("subfolder") or "", file)
        return try_to_load_from_cache(self.name, file, cache_directory, revision.resolved) is _CACHED_NO_EXIST

    def _describe_failure(self, file: str, error: Exception) -> InputError:
        # The client wraps a failed request in an error about its cache, or about force_download.
        cause = error if hasattr(error, "response") else error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        if status in _NO_ACCESS_STATUSES or isinstance(error, HFValidationError):
            message = f"{self.name} is neither a directory nor an hf-ltl model on the Hub that you can read: {reason}"
            return ModelNotFoundError(message)
        reason = f"HTTP status {status}" if status else reason
        return HubUnavailableError(f"cannot download {file} of {self.name} from the Hub ({reason}). Try again later")

    def verify(self, checksums: dict[str, str]) -> None:
        """Compare the files with their stored checksums.

        Args:
            checksums: The expected checksum by file name.

        Raises:
            InputError: If a file is missing, or has another checksum.
        """
        for file, expected in checksums.items():
            path = self.find(file)
            if path is None:
                raise InputError(f"{self.name} is not a complete model directory: it has no {file}")
            if compute_checksum(path) != expected:
                raise InputError(
                    f"{self.name}: {file} is damaged, or was changed after it was saved. Restore it from a copy. "
                    "To keep a changed model, save it with SuffixPipeline(model, tokenizer).save_pretrained"
                )


def list_model_files(model_directory: Path) -> list[Path]:
    """Return the model's files in `model_directory`. No other file is ever replaced or uploaded."""
    return [path for pattern in MODEL_FILE_PATTERNS for path in sorted(model_directory.glob(pattern))]


def resolve_model_directory(model_directory: Path) -> Path:
    """Return the directory with the complete model: `model_directory`, unless a save was interrupted."""
    return model_directory / PENDING_DIRECTORY if (model_directory / PENDING_DIRECTORY).is_dir() else model_directory


def is_repo_id(source: str) -> bool:
    """Return whether `source` has the form `namespace/name`, and is not an existing path."""
    return not Path(source).exists() and source.count("/") == 1 and not source.startswith((".", "/", "~"))


def compute_checksums(model_directory: Path) -> dict[str, str]:
    """Return by file name the checksum of each file in `model_directory` that affects predictions."""
    return {
        path.name: compute_checksum(path)
        for pattern in _CHECKSUM_PATTERNS
        for path in sorted(model_directory.glob(pattern))
    }


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file. JSON is hashed by content, so that git or an editor may change its line endings."""
    if path.suffix != ".json":
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    try:
        return compute_content_checksum(json.loads(path.read_bytes()))
    except ValueError, AttributeError, RecursionError:
        return "unreadable"


def compute_content_checksum(content: dict[str, Any]) -> str:
    """Return the SHA-256 of parsed JSON, without its `_VOLATILE_KEYS`."""
    stable_content = {key: value for key, value in content.items() if key not in _VOLATILE_KEYS}
    return hashlib.sha256(json.dumps(stable_content, sort_keys=True).encode()).hexdigest()
