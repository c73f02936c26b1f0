"""The manifest of a model directory. Only this package reads, writes, validates and migrates it."""

from hf_ltl.manifest.files import (
    CARD_NAME,
    MANIFEST_NAME,
    MODEL_FILE_PATTERNS,
    PENDING_DIRECTORY,
    HubUnavailableError,
    ModelFiles,
    ModelNotFoundError,
    is_repo_id,
    list_model_files,
    resolve_model_directory,
)
from hf_ltl.manifest.migrations import FORMAT_VERSION
lazy from hf_ltl.manifest.record import Manifest  # imports pydantic, which `hf-ltl check` does not need

__all__ = [
    "CARD_NAME",
    "FORMAT_VERSION",
    "MANIFEST_NAME",
    "MODEL_FILE_PATTERNS",
    "PENDING_DIRECTORY",
    "HubUnavailableError",
    "Manifest",
    "ModelFiles",
    "ModelNotFoundError",
    "is_repo_id",
    "list_model_files",
    "resolve_model_directory",
]
