"""`push`: publish a model directory on the Hub."""

import os
from typing import Any

from hf_ltl.storage.hub import push_model_directory


def push(model: str | os.PathLike[str], repo: str, private: bool | None = None, **options: Any) -> dict[str, Any]:
    """Upload a model in one commit.

    Args:
        model: The model directory.
        repo: The repository id. The repository is created if it does not exist.
        private: The repository must be private unless this is False.
        **options: Keywords of `push_model_directory`.

    Returns:
        The full id of the `repo`, its `url`, and the `commit` hash.

    Raises:
        InputError: If the model is corrupt, or the push fails.
    """
    commit = push_model_directory(model, repo, private=private, **options)
    return {"repo": commit.repo_url.repo_id, "url": str(commit.repo_url), "commit": commit.oid}
