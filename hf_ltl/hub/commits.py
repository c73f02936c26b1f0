"""Creating a repository on the Hub, and committing to it without overwriting concurrent edits."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, HTTPError

from hf_ltl.errors import InputError
from hf_ltl.manifest import CARD_NAME, ModelFiles
from hf_ltl.options import format_option

type Token = str | bool | None

PUSH_OPTIONS = ("private", "token", "revision", "commit_message", "commit_description", "create_pr", "tags")

_MAX_COMMIT_ATTEMPTS = 3


def ensure_repo(repo_id: str, private: bool | None = None, token: Token = None) -> str:
    """Create a Hub repository if it does not exist, and check its visibility.

    Args:
        repo_id: The repository, with or without its namespace.
        private: The repository must be private unless this is False.
        token: The Hub token. By default, that of the logged-in user.

    Returns:
        The repository id with its namespace.

    Raises:
        InputError: If a request fails, or if the repository is public and `private` is not False.
    """
    api = HfApi(token=token)
    with _convert_hub_errors(repo_id):
        full_repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
        is_public = not api.model_info(full_repo_id).private  # create_repo keeps an existing one's visibility
    if is_public and private is not False:
        raise InputError(
            f"{full_repo_id} is public, and a model reveals its log's activities and likely traces. "
            f"Choose another repository, or pass {format_option('private', False, flag='--public')}"
        )
    return full_repo_id


def commit_files(
    repo_id: str,
    files: Mapping[str, bytes],
    build_card: Callable[[ModelFiles], str],
    *,
    stale_patterns: Sequence[str] = (),
    token: Token = None,
    revision: str | None = None,
    commit_message: str | None = None,
    commit_description: str | None = None,
    create_pr: bool = False,
) -> CommitInfo:
    """Upload `files` and the model card in one commit.

    The commit names the parent that the card was built from. If the head has changed, the Hub rejects it, and the
    card is built again from the new head.

    Args:
        repo_id: The full name of an existing repository.
        files: The content by file name.
        build_card: Returns the new card, given the files of the parent commit.
        stale_patterns: Files of the parent commit that match one of these, and are not uploaded, are deleted.
        token: The Hub token. By default, that of the logged-in user.
        revision: The branch, which is created if it does not exist. By default, main.
        commit_message: The commit's subject.
        commit_description: The commit's body.
        create_pr: Whether to open a pull request instead of moving the branch.

    Returns:
        The new commit.

    Raises:
        InputError: If a request fails, or if the head changes during every attempt.
    """
    api = HfApi(token=token)
    with _convert_hub_errors(repo_id):
        if revision is not None and not revision.startswith("refs/") and not api.revision_exists(repo_id, revision):
            api.create_branch(repo_id, branch=revision)
        for _ in range(_MAX_COMMIT_ATTEMPTS):
            parent = api.model_info(repo_id, revision=revision)
            card = build_card(ModelFiles(repo_id, is_remote=True, token=token, revision=parent.sha))
            uploads = {**files, CARD_NAME: card.encode()}
            other_names = [file.rfilename for file in parent.siblings or () if file.rfilename not in uploads]
            stale_names = [name for name in other_names if any(fnmatch(name, pattern) for pattern in stale_patterns)]
            additions = [CommitOperationAdd(name, content) for name, content in uploads.items()]
            try:
                return api.create_commit(
                    repo_id,
                    [*map(CommitOperationDelete, stale_names), *additions],
                    commit_message=commit_message or "Upload the model",
                    commit_description=commit_description,
                    revision=revision,
                    create_pr=create_pr,
                    parent_commit=parent.sha,
                )
            except HfHubHTTPError as error:
                if error.response.status_code != HTTPStatus.PRECONDITION_FAILED:
                    raise
    raise InputError(f"cannot push to {repo_id}: it changed during each of {_MAX_COMMIT_ATTEMPTS} attempts. Push again")


def check_keywords(method_name: str, options: Mapping[str, Any], supported: Sequence[str]) -> None:
    """Refuse a keyword that transformers would accept and ignore.

    Args:
        method_name: The method that received `options`, for the message.
        options: The keyword arguments.
        supported: The names that the method takes. `safe_serialization=True` is always accepted, as it always holds.

    Raises:
        InputError: If `options` has another keyword.
    """
    for name, value in options.items():
        if name not in supported and (name, value) != ("safe_serialization", True):
            raise InputError(f"{method_name} does not support {name}. It takes {', '.join(supported)}")


def get_push_options(
    save_directory: str | os.PathLike[str], push_to_hub: bool, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Select the arguments of `push_to_hub` among the keywords of a call to `save_pretrained`.

    Args:
        save_directory: Its name is the default `repo_id`.
        push_to_hub: Whether the call pushes.
        options: The call's other keywords.

    Returns:
        `repo_id`, and those of `PUSH_OPTIONS` that are not None.

    Raises:
        InputError: If one of them is given without `push_to_hub`.
    """
    push_options = {name: options[name] for name in ("repo_id", *PUSH_OPTIONS) if options.get(name) is not None}
    if push_options and not push_to_hub:
        raise InputError(f"save_pretrained takes {', '.join(push_options)} only with push_to_hub=True")
    return {"repo_id": Path(save_directory).resolve().name} | push_options


@contextmanager
def _convert_hub_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, HTTPError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = "log in with `hf auth login`, with a token that may write there" if status in (401, 403) else error
        raise InputError(f"cannot push to {repo_id}: {' '.join(str(cause).split())}") from None
