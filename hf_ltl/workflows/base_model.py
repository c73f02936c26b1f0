"""The model that training starts from: a preset, one of this package's to fine-tune, or any other causal LM."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_ltl.errors import InputError
from hf_ltl.evaluation.budget import count_distinct_events
from hf_ltl.logs import EventLog, LogOptions
from hf_ltl.manifest import Manifest, ModelFiles, is_repo_id
from hf_ltl.modeling import LTLModel
from hf_ltl.models.adapt import adapt_model
from hf_ltl.models.architectures import get_architecture
from hf_ltl.models.foreign import has_weights, load_foreign_model
from hf_ltl.models.presets import new_model
from hf_ltl.models.tokenizer import Vocabulary, activity_tokenizer
from hf_ltl.options import format_option
from hf_ltl.storage.reading import read_log_for_model

PRESETS = ("lstm", "gpt")

# On such a log, a wider model has the same validation loss, and each event costs it twice as much.
_MAX_SMALL_LOG_EVENTS = 20_000  # in the distinct traces
_SMALL_LOG_SIZES = {"hidden_size": 64}

_PRETRAINED_LEARNING_RATE = 1e-4
_NEW_LAYER_LEARNING_RATE = 1e-2
_REFERENCE_HIDDEN_SIZE = 64  # The default learning rate suits this width, and a wider model needs less in proportion.
_LEARNING_RATE_KEYS = ("learning_rate", "forecaster_learning_rate")


class InitialModel:
    """The source of a run's initial weights.

    Args:
        model: One of `PRESETS`, or a directory or repository id with any causal LM's config, with or without weights.
        token: The Hub token.
        config_overrides: New values for fields of the model's config.

    Attributes:
        is_trained: Whether it is a model of this package, with a manifest and an activity tokenizer.

    Raises:
        InputError: If `model` is none of these, or cannot be loaded.
    """

    def __init__(
        self, model: str | os.PathLike[str], token: str | None = None, config_overrides: Mapping[str, Any] | None = None
    ) -> None:
        self.name = os.fspath(model)
        self.is_trained = False
        self.manifest = Manifest()
        self.activities: list[str] = []
        self._config_overrides = config_overrides or {}
        self._files = None
        if model in PRESETS:
            return
        if Path(model).is_file() or not (Path(model).exists() or is_repo_id(self.name)):
            raise InputError(
                f"{format_option('model')} must be lstm, gpt, a model directory or a repository; "
                f"there is no directory {model}"
            )
        self._files = ModelFiles(model, token=token)
        self.is_trained = Manifest.is_stored_in(self._files) or not self._files.find("config.json")
        if self.is_trained:
            if config_overrides:
                raise InputError(f"{format_option('model_config')} cannot change a model that hf-ltl has trained")
            self._trained_model = LTLModel.from_pretrained(model, token=token)
            self.manifest = self._trained_model.manifest
            self.activities = Vocabulary(self._trained_model.tokenizer).activities

    def read_log(self, source: Any, log_options: LogOptions, attributes: bool) -> EventLog:
        """Read the log, without empty cases. A trained model's stored options are defaults for `log_options`."""
        end_activities = log_options.end_activities or self.manifest.log_options.get("end_activities")
        log_options = replace(log_options, end_activities=end_activities)
        return read_log_for_model(source, log_options, self.manifest, attributes).drop_empty_cases()

    def create_model(self, traces: Any) -> LTLModel:
        """Return a model whose vocabulary has every activity in `traces`."""
        if self.is_trained:
            model = self._trained_model
            model.tokenizer = adapt_model(model.language_model, model.tokenizer, traces)
            return model
        tokenizer = activity_tokenizer(traces)
        if self._files is None:
            sizes = _SMALL_LOG_SIZES if count_distinct_events(traces) <= _MAX_SMALL_LOG_EVENTS else {}
            return LTLModel(new_model(self.name, tokenizer, **{**sizes, **self._config_overrides}), tokenizer)
        language_model = load_foreign_model(self._files, tokenizer, self._config_overrides)
        return LTLModel(language_model, adapt_model(language_model, tokenizer, traces))

    def get_run_identity(self, model: LTLModel) -> Any:
        """Return what `describe_run` identifies the initial model by: a preset's name, or else its weights."""
        return self.name if self._files is None and not self._config_overrides else model

    def choose_learning_rates(self, model: LTLModel) -> dict[str, float]:
        """Return the default learning rates for `model`, as training arguments."""
        settings = self.manifest.training.get("settings", {})
        if settings.get("forecaster_learning_rate"):
            return {key: settings[key] for key in _LEARNING_RATE_KEYS}
        if self._files is None or self.is_trained:
            return {"learning_rate": get_architecture(model.config).learning_rate}
        learning_rate = _PRETRAINED_LEARNING_RATE
        if not has_weights(self._files):
            width_ratio = _REFERENCE_HIDDEN_SIZE / model.language_model.config.get_text_config().hidden_size
            learning_rate = _NEW_LAYER_LEARNING_RATE * min(width_ratio, 1)
        return dict(zip(_LEARNING_RATE_KEYS, (learning_rate, _NEW_LAYER_LEARNING_RATE), strict=True))

    def describe_origin(self) -> dict[str, Any]:
        """Return the entries of the manifest's `training`. It is published, so a local path is left out."""
        files = self._files
        is_fine_tuned = files is not None and (self.is_trained or has_weights(files))
        base_model = (
            self.name if files and files.is_remote and is_fine_tuned else self.manifest.training.get("base_model")
        )
        return {"fine_tuned": is_fine_tuned} | ({"base_model": base_model} if base_model else {})
