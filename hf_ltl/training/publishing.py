"""The trainer's methods that save a model directory and push it to the Hub."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from hf_ltl.errors import InputError
from hf_ltl.hub.commits import ensure_repo
from hf_ltl.manifest import Manifest
from hf_ltl.storage.hub import push_model_directory
from hf_ltl.storage.model_directory import save_model_directory, write_model_files
from hf_ltl.training.resuming import ResumableTrainer

# The parameters of `Trainer.create_model_card` that are supported, and their keys in the card's metadata.
_CARD_KEYS = {"language": "language", "license": "license", "finetuned_from": "base_model", "dataset_tags": "datasets"}


class PublishingTrainer(ResumableTrainer, ABC):
    """Unlike `Trainer`, it does not pickle its arguments, which hold the Hub token, or upload all of `output_dir`."""

    @property
    @abstractmethod
    def manifest(self) -> Manifest:
        """The manifest to save with the model."""

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False, **metadata: Any) -> None:
        """Save the model, the tokenizer and the manifest.

        Args:
            output_dir: The model directory. The default is `args.output_dir`.
            _internal_call: If true, do not push even if `args.push_to_hub` is set.
            **metadata: Fields for the model card's metadata.
        """
        if self.args.should_save:
            self.model.config.use_cache = True  # `Trainer` disables it, and `generate` needs it
            directory = Path(output_dir or self.args.output_dir)
            manifest = self.manifest
            if self.is_saving_checkpoint:
                write_model_files(directory, self.model, manifest)
                self.write_training_weights(directory)
            else:
                save_model_directory(directory, self.model, manifest, **metadata)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def create_model_card(self, *, tags: str | list[str] | None = None, **options: Any) -> None:
        """Save the model with additional metadata in its model card.

        Args:
            tags: Tags to add to the model.
            **options: Any of `language`, `license`, `finetuned_from` and `dataset_tags`.

        Raises:
            InputError: If `options` has another key.
        """
        if unsupported_names := [name for name in options if name not in _CARD_KEYS]:
            raise InputError(
                f"the model card takes tags, {', '.join(_CARD_KEYS)}, but no {unsupported_names[0]}. "
                "Write that into README.md"
            )
        self.model.language_model.add_model_tags(tags or [])
        self.save_model(_internal_call=True, **{_CARD_KEYS[name]: value for name, value in options.items()})

    @property
    def _repo_id(self) -> str:
        return self.hub_model_id or self.args.hub_model_id or Path(self.args.output_dir).resolve().name

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """Create the Hub repository if it does not exist. See `push_to_hub` for the arguments."""
        if self.is_world_process_zero():
            self.hub_model_id: str | None = ensure_repo(self._repo_id, **self._resolve_access_options(token, private))

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_options: Any,
    ) -> CommitInfo | None:
        """Save the model, and upload it to the Hub.

        Args:
            commit_message: The message of the commit.
            blocking: Must be true.
            token: The Hub token. The default is `args.hub_token`.
            revision: The branch. The default is `args.hub_revision`.
            private: The repository's visibility. The default is `args.hub_private_repo`, or else private.
            **card_options: Passed to `create_model_card`.

        Returns:
            The commit, or None on a process other than the main one.

        Raises:
            InputError: If `blocking` is false, `card_options` has an unsupported key, or the repository is public and
                `private` is not false.
        """
        if not blocking:
            raise InputError("push_to_hub does not support blocking=False: it returns when the commit is made")
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self.create_model_card(**card_options)
        if not self.is_world_process_zero():
            return None
        options: dict[str, Any] = {"commit_message": commit_message, "revision": revision or self.args.hub_revision}
        options |= self._resolve_access_options(token, private)
        return push_model_directory(self.args.output_dir, self._repo_id, **options)

    def _resolve_access_options(self, token: str | None, private: bool | None) -> dict[str, Any]:
        private = self.args.hub_private_repo if private is None else private
        return {"token": token or self.args.hub_token, "private": private}
