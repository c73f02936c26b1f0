"""Publishing a model directory on the Hub."""

import os
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from hf_ltl.errors import InputError
from hf_ltl.hub.card_edits import add_card_tags, merge_card_edits, read_card
from hf_ltl.hub.commits import PUSH_OPTIONS, check_keywords, commit_files, ensure_repo
from hf_ltl.manifest import CARD_NAME, MODEL_FILE_PATTERNS, ModelFiles, list_model_files
from hf_ltl.modeling import LTLModel
from hf_ltl.storage.card import REPO_PLACEHOLDER
from hf_ltl.storage.model_directory import read_previous_card, save_model_directory
from hf_ltl.writing import expand_path


def push_model_directory(model_directory: str | os.PathLike[str], repo_id: str, **options: Any) -> CommitInfo:
    """Upload the model's files in one commit, which also deletes those that only a previous model had.

    Edits that were made to the card on the Hub are preserved.

    Args:
        model_directory: The saved model.
        repo_id: The repository, which is created if it does not exist.
        **options: `private` as for `ensure_repo`, `tags` for the card, and the keywords of `commit_files`.

    Returns:
        The new commit.

    Raises:
        InputError: If the model is damaged, a keyword is not among `PUSH_OPTIONS`, or the push fails.
    """
    check_keywords("push_to_hub", options, PUSH_OPTIONS)
    files = _read_upload_files(expand_path(model_directory))
    repo_id = ensure_repo(repo_id, options.get("private"), options.get("token"))
    card = add_card_tags(files.pop(CARD_NAME).decode().replace(REPO_PLACEHOLDER, repo_id), options.get("tags"))

    def build_card(parent_files: ModelFiles) -> str:
        return merge_card_edits(card, *read_previous_card(parent_files))

    commit_options = {name: options[name] for name in PUSH_OPTIONS if name in options.keys() - {"private", "tags"}}
    return commit_files(repo_id, files, build_card, stale_patterns=MODEL_FILE_PATTERNS, **commit_options)


def _read_upload_files(model_directory: Path) -> dict[str, bytes]:
    """Return the content by file name. The model is saved again, so that it is verified and in the current format."""
    if not model_directory.is_dir():
        raise InputError(f"there is no model directory {model_directory}")
    model = LTLModel.from_pretrained(model_directory)
    with tempfile.TemporaryDirectory() as staging_directory:
        save_model_directory(staging_directory, model, model.manifest.for_the_hub())
        files = {path.name: path.read_bytes() for path in list_model_files(Path(staging_directory))}
    card_path = ModelFiles(model_directory).find(CARD_NAME)
    if card_path:
        files[CARD_NAME] = read_card(card_path).encode()
    return files


class PushToHubMixin:
    """Gives a class with `save_pretrained` a `push_to_hub` that is private by default, unlike that of transformers."""

    save_pretrained: Any

    def push_to_hub(self, repo_id: str, **options: Any) -> CommitInfo:
        """Save to a temporary directory, and upload that in one commit.

        Args:
            repo_id: The repository, which is created if it does not exist.
            **options: Keywords of `push_model_directory`.

        Returns:
            The new commit.

        Raises:
            InputError: If a keyword is not supported, or the push fails.
        """
        with tempfile.TemporaryDirectory() as model_directory:
            self.save_pretrained(model_directory)
            return push_model_directory(model_directory, repo_id, **options)
