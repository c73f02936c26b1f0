"""Uploading files beside a repository's existing model card."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from hf_ltl.hub.card_edits import add_card_tags, merge_card_edits, read_card
from hf_ltl.hub.commits import commit_files, ensure_repo
from hf_ltl.manifest import CARD_NAME, ModelFiles

_EMPTY_CARD = "---\nlibrary_name: transformers\n---\n"


def upload_files(
    directory: Path,
    repo_id: str,
    model_tags: Sequence[str] | None,
    private: bool | None = None,
    tags: str | Sequence[str] | None = None,
    **commit_options: Any,
) -> CommitInfo:
    """Commit the files of a directory. transformers would take a Hub outage for a missing card, and overwrite it.

    Args:
        directory: Its subdirectories are skipped.
        repo_id: The repository, which is created if it does not exist.
        model_tags: The model's own tags, for the card.
        private: Whether a new repository is private. By default it is not.
        tags: More tags for the card.
        **commit_options: Keywords of `commit_files`.

    Returns:
        The new commit.

    Raises:
        InputError: If the push fails.
    """

    def build_card(parent_files: ModelFiles) -> str:
        path = parent_files.find(CARD_NAME)
        card = merge_card_edits(_EMPTY_CARD) if path is None else read_card(path)
        return add_card_tags(add_card_tags(card, model_tags), tags)

    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    repo_id = ensure_repo(repo_id, bool(private), commit_options.get("token"))
    return commit_files(repo_id, files, build_card, **commit_options)
