"""`LTLModel`: a causal LM with its tokenizer, its forecaster and its manifest."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import CommitInfo
from torch import nn

from hf_ltl.errors import InputError
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.network import Forecaster
from hf_ltl.forecast.serialization import read_forecaster, serialize_forecaster
from hf_ltl.hub.commits import PUSH_OPTIONS, check_keywords, get_push_options
from hf_ltl.hub.upload import upload_files
from hf_ltl.manifest import HubUnavailableError, Manifest, ModelFiles
from hf_ltl.manifest.files import FORECAST_FILE, compute_checksum
from hf_ltl.models.adapters import check_no_virtual_tokens, get_base_model, has_adapters, merge_adapters
from hf_ltl.models.loading import load_language_model
from hf_ltl.models.tokenizer import Vocabulary

logger = logging.getLogger(__name__)

_OWNER_ATTRIBUTE = "_hf_ltl_owner"  # Of a causal LM.
_CHECKSUM_KEY = "hf_ltl_forecast"  # In its config: the checksum of the forecaster's file that belongs to it.
_SAVE_OPTIONS = ("max_shard_size", "variant", "save_original_format")


class LTLModel(nn.Module):
    """Owns a stock causal LM and what this package adds to it, and saves and loads them together.

    Calling it, or `generate`, runs the LM. The LM's own files stay those of a stock model.

    Args:
        language_model: A transformers causal LM over activity tokens, with or without adapter layers.
        tokenizer: Its activity tokenizer.

    Attributes:
        forecaster: The feature encoders and the forecasting heads, or None for a model that has only the LM.
    """

    def __init__(self, language_model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.language_model = language_model
        self.tokenizer = tokenizer
        self.forecaster: Forecaster | None = None
        self._manifest: Manifest | None = None
        self.training = language_model.training

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **hub_options: Any) -> Self:
        """Load and verify a saved model of any format. No code or pickle from it is executed.

        Args:
            pretrained_model_name_or_path: A model directory or a repository id.
            **hub_options: Keywords of `hf_hub_download`, such as `token` and `revision`.

        Returns:
            The model, on the CPU and in evaluation mode.

        Raises:
            InputError: If the model does not exist, is incomplete or corrupt, or the Hub is unavailable.
        """
        files = ModelFiles(pretrained_model_name_or_path, **hub_options)
        manifest = Manifest.load(files.name, verify=True, **files.hub_options)
        files.download_model()
        try:
            model = cls(*load_language_model(files))
            model.manifest = manifest
            model.load_forecaster(**files.hub_options)
            if name := model.find_non_finite_weight():
                raise ValueError(f"the weights {name} are not finite")
        except HubUnavailableError:
            raise
        except Exception as error:  # a damaged file can raise any type; tokenizers raises a bare Exception
            raise InputError(f"{pretrained_model_name_or_path} is not a complete model directory: {error}") from None
        return model

    @classmethod
    def wrap(cls, model: Any, tokenizer: Any, search_hub: bool = False, **hub_options: Any) -> Self:
        """Return the `LTLModel` of a model that a user has passed.

        Args:
            model: An `LTLModel`, a causal LM or a peft model. An LM that this package has trained or opened gives its
                owner. Any other gets a new one, with the manifest that it was saved with, but no forecaster yet.
            tokenizer: The activity tokenizer.
            search_hub: As for `Manifest.from_model`.
            **hub_options: Those that `model` was loaded with.

        Raises:
            InputError: If the stored manifest is damaged, the Hub is unavailable, or an adapter adds virtual tokens.
        """
        check_no_virtual_tokens(model)
        language_model = get_base_model(model)
        owner = vars(language_model).get(_OWNER_ATTRIBUTE)
        if owner is None:
            owner = model if isinstance(model, cls) else cls(language_model, tokenizer)
            if manifest := Manifest.from_model(language_model, search_hub, **hub_options):
                owner.manifest = manifest
        owner.tokenizer = tokenizer or owner.tokenizer
        return owner

    @property
    def manifest(self) -> Manifest:
        """The rules, settings and results. It is empty for a model that this package has never trained or saved."""
        return self._manifest or Manifest()

    @manifest.setter
    def manifest(self, manifest: Manifest) -> None:
        self._manifest = manifest
        manifest.copy_to_config(self.config)
        self.adopt(self.language_model)

    def adopt(self, model: Any) -> None:
        """Make the LM, or a peft wrapper around it, lead to this object.

        A user who passes an LM to the trainer keeps that reference. Its stock methods would save no forecaster.
        """
        vars(model).update(
            {_OWNER_ATTRIBUTE: self, "save_pretrained": self.save_pretrained, "push_to_hub": self.push_to_hub}
        )

    @property
    def feature_extractor(self) -> EventFeatureExtractor:
        """The forecaster's extractor, or one that reads only activities."""
        if self.forecaster:
            return self.forecaster.feature_extractor
        return EventFeatureExtractor(Vocabulary(self.tokenizer).activities)

    def set_forecaster(self, forecaster: Forecaster | None) -> None:
        """Replace the forecaster, which is moved to the LM's device, and forget the one that is stored."""
        self.forecaster = forecaster and forecaster.to(self.device)
        vars(self.config).pop(_CHECKSUM_KEY, None)

    def load_forecaster(self, **hub_options: Any) -> None:
        """Load the forecaster that the LM was saved with, unless it has none or one is loaded already.

        Args:
            **hub_options: Those that the LM was loaded with.

        Raises:
            InputError: If the LM's source is unavailable, or is a repository whose forecaster belongs to another model.
        """
        expected_checksum = getattr(self.config, _CHECKSUM_KEY, None)
        if self.forecaster or not expected_checksum:
            return
        files = ModelFiles(self.name_or_path, **hub_options)
        path = files.find(FORECAST_FILE)
        if path and compute_checksum(path) == expected_checksum:
            forecaster = read_forecaster(path, self.language_model, Vocabulary(self.tokenizer).activities)
            # An earlier format is saved as other bytes, which must not count as changed weights.
            checksum = hashlib.sha256(serialize_forecaster(forecaster)).hexdigest()
            self.manifest = self.manifest.with_checksum(FORECAST_FILE, checksum)
            self.forecaster = forecaster.to(self.device)
        elif path and files.is_remote:
            raise InputError(
                f"the {FORECAST_FILE} of {files.name} belongs to another model. If this one is from another revision, "
                "load it with SuffixPipeline.from_pretrained(repo, revision=...)"
            )
        else:  # a program without this package has saved the LM
            logger.warning("%s lacks this model's %s, so it predicts activities only", files.name, FORECAST_FILE)

    def merge_adapters(self) -> Self:
        """Return this model if it has no adapters, or else a copy with them merged in, as `merge_adapters` does."""
        if not has_adapters(self.language_model):
            return self
        merged_model = type(self)(merge_adapters(self.language_model), self.tokenizer)
        merged_model.forecaster = self.forecaster
        merged_model.manifest = self.manifest
        return merged_model

    def prepare_for_inference(self) -> Self:
        """Return the model to predict with: with merged adapters, in evaluation mode, and on the LM's device."""
        self.align_devices()
        model = self.merge_adapters()
        return model.eval() if model.language_model.training else model

    @torch.inference_mode(False)
    def align_devices(self) -> None:
        """Move the forecaster to the LM's device, in case a user has moved only the LM."""
        if self.forecaster and self.forecaster.device != self.device:
            self.forecaster.to(self.device)

    def find_non_finite_weight(self) -> str | None:
        """Return the name of a parameter that has an infinite or NaN value, if there is one."""
        return next((name for name, weight in self.named_parameters() if not weight.isfinite().all()), None)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: dict[str, Any] | None = None,
        push_to_hub: bool = False,
        **options: Any,
    ) -> None:
        """Write the LM with any adapters merged in, its configs with the rules, the forecaster and the tokenizer.

        Args:
            save_directory: It is created if it does not exist.
            is_main_process: If false, nothing is written.
            state_dict: The LM's weights to write instead of its own.
            push_to_hub: Whether to call `push_to_hub` too.
            **options: `max_shard_size`, `variant` and `save_original_format` as in transformers. With `push_to_hub`,
                `repo_id` and the keywords of that method.

        Raises:
            InputError: If a keyword is not supported, the adapters cannot be merged, or the push fails.
        """
        check_keywords("save_pretrained", options, (*_SAVE_OPTIONS, "repo_id", *PUSH_OPTIONS))
        push_options = get_push_options(save_directory, push_to_hub, options)
        save_options = _select_options(options, _SAVE_OPTIONS)
        if self.language_model.should_save_on_this_rank(is_main_process):
            self._write_files(Path(save_directory), state_dict, **save_options)
            if self.tokenizer is not None:
                self.tokenizer.save_pretrained(save_directory)
            if push_to_hub:
                self._upload_files(save_options | {"state_dict": state_dict}, **push_options)

    def push_to_hub(self, repo_id: str, **options: Any) -> CommitInfo:
        """Commit the model's files. As in transformers, the tokenizer stays out and a new repository is public.

        Args:
            repo_id: The repository, which is created if it does not exist.
            **options: The keywords of `save_pretrained` for writing, and `PUSH_OPTIONS`.

        Returns:
            The new commit.

        Raises:
            InputError: If a keyword is not supported, or the push fails.
        """
        check_keywords("push_to_hub", options, (*_SAVE_OPTIONS, *PUSH_OPTIONS))
        push_options = _select_options(options, PUSH_OPTIONS)
        return self._upload_files(_select_options(options, _SAVE_OPTIONS), repo_id, **push_options)

    def _write_files(self, directory: Path, state_dict: dict[str, Any] | None = None, **options: Any) -> None:
        if state_dict is not None and has_adapters(self.language_model):
            raise InputError("save_pretrained does not support state_dict for a model with adapters, which it merges")
        language_model = merge_adapters(self.language_model)
        directory.mkdir(parents=True, exist_ok=True)
        if self.forecaster:
            (directory / FORECAST_FILE).write_bytes(serialize_forecaster(self.forecaster))
            setattr(language_model.config, _CHECKSUM_KEY, compute_checksum(directory / FORECAST_FILE))
        state_dict = state_dict and dict(state_dict)  # transformers empties the dictionary that it saves
        type(language_model).save_pretrained(language_model, directory, state_dict=state_dict, **options)

    def _upload_files(self, save_options: dict[str, Any], repo_id: str, **push_options: Any) -> CommitInfo:
        with tempfile.TemporaryDirectory() as staging_directory:
            self._write_files(Path(staging_directory), **save_options)
            return upload_files(Path(staging_directory), repo_id, self.language_model.model_tags, **push_options)

    # The part of the LM's interface that `Trainer`, and the users of `trainer.model`, rely on.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.language_model(*args, **kwargs)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        return self.language_model.generate(*args, **kwargs)

    def get_base_model(self) -> Any:
        return self.language_model

    def get_input_embeddings(self) -> nn.Module:
        return self.language_model.get_input_embeddings()

    def activation_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None:
        self.language_model.activation_checkpointing_enable(*args, **kwargs)

    def num_parameters(self, **options: Any) -> int:
        forecaster_parameters = self.forecaster.parameters() if self.forecaster else ()
        return self.language_model.num_parameters(**options) + sum(map(torch.numel, forecaster_parameters))

    @property
    def config(self) -> Any:
        return self.language_model.config

    @property
    def generation_config(self) -> Any:
        return self.language_model.generation_config

    @property
    def name_or_path(self) -> str:
        return self.language_model.name_or_path

    @property
    def device(self) -> torch.device:
        return self.language_model.device

    @property
    def dtype(self) -> torch.dtype:
        return self.language_model.dtype


def _select_options(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}
