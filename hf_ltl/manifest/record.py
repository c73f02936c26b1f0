"""The manifest: its fields, its updates and its serialization."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidateAs, ValidationError, field_validator, with_config

from hf_ltl.errors import InputError
from hf_ltl.manifest.files import (
    CARD_NAME,
    MANIFEST_NAME,
    ModelFiles,
    ModelNotFoundError,
    compute_checksums,
    compute_content_checksum,
    is_repo_id,
)
from hf_ltl.manifest.migrations import FORMAT_VERSION, migrate_manifest

logger = logging.getLogger(__name__)

_CONFIG_KEY = "hf_ltl_manifest"  # in a model's config, so that transformers saves a copy
_RULE_DEPENDENT_KEYS = ("rules", "compliant_train_cases", "validation", "run")  # keys of `training`
_TRAINING_TIME_KEYS = ("last_event_seconds", "cutoff_seconds")  # keys of `training`, in Unix time

type _Count = Annotated[int, Field(ge=0)]
type _Interval = Annotated[list[float], Field(min_length=2, max_length=2)]


@with_config(extra="forbid")
class _LogOptions(TypedDict, total=False):
    case: str | None
    activity: list[str] | None
    timestamp: str | None
    encoding: str | None
    date_format: str | None
    end_activities: list[str] | None
    lifecycle: str | None
    order: str | None
    folded: list[str] | None
    decimal: str | None
    reader_version: int | None
    timezone: str | None


@with_config(extra="forbid")
class _Decoding(TypedDict, total=False):
    decoding: str
    enforce: bool
    max_events: int | None
    num_samples: int
    num_beams: int
    num_alternatives: int
    temperature: float
    seed: int


@with_config(extra="ignore")
class _Training(TypedDict, total=False):
    train_cases: _Count
    compliant_train_cases: _Count
    favours_recent: bool
    base_model: str
    run: dict[str, Any]
    settings: dict[str, Any]
    steps: _Count
    last_event_seconds: int
    cutoff_seconds: int
    mean_length: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    best_step: _Count | None
    logic_start: _Count | None
    history: list[dict[str, float | None]]
    validation: dict[str, Any]


@with_config(extra="ignore")
class _Results(TypedDict, total=False):
    cases: _Count
    prefixes: _Count
    protocol: str
    options: _Decoding
    similarity: float | None
    similarity_interval: _Interval | None
    compliance: float | None
    next_activity_accuracy: float | None
    baseline_similarity: float | None
    baseline_similarity_interval: _Interval | None
    baseline_compliance: float | None
    baseline_next_activity_accuracy: float | None
    backtest: dict[str, Any]


class Manifest(BaseModel):
    """The content of `hf_ltl.json`. It is published with the model, so no field may reveal a case, path or token.

    Attributes:
        rules: The model's rules, as text.
        longest_trace: The length of the longest training case, in events.
        log_options: How the training log was read.
        log_fingerprint: The fingerprint of that log.
        test_size: The fraction of its cases that was held out.
        decoding: This model's defaults for the pipeline.
        training: Settings, sizes and logged losses. Keys that no code reads may have any value.
        results: Metrics on the held-out cases, and those of a `backtest`. Keys that no code reads may have any value.
        seen_cases: Hashes of the training cases; see `hf_ltl.logs.case_hashes`.
        checksums: Those of the files that the manifest was saved with. Equality ignores them.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    rules: list[str] = []
    longest_trace: Annotated[int, Field(ge=1)] | None = None
    log_options: Annotated[dict[str, Any], ValidateAs(_LogOptions, dict)] = {}
    log_fingerprint: str | None = None
    test_size: Annotated[float, Field(ge=0, lt=1)] = 0.0
    decoding: Annotated[dict[str, Any], ValidateAs(_Decoding, dict)] = {}
    training: Annotated[dict[str, Any], ValidateAs(_Training, dict)] = {}
    results: Annotated[dict[str, Any], ValidateAs(_Results, dict)] = {}
    seen_cases: dict[str, str] = Field(default={}, repr=False)
    checksums: dict[str, str] = {}

    @field_validator("*", mode="wrap")
    @classmethod
    def _validate_without_conversion(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """The converted value has floats for integers and other keys, which would change the stored JSON."""
        validate(value)
        return value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Manifest):
            return NotImplemented
        return dict(self, checksums=None) == dict(other, checksums=None)

    @classmethod
    def load(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], verify: bool = False, **hub_options: Any
    ) -> Self:
        """Read a stored manifest, and migrate it to the current format.

        Args:
            pretrained_model_name_or_path: A model directory or, if no such directory exists, a repository id.
            verify: Whether to compare the model's other files with `checksums`.
            **hub_options: Keywords of `hf_hub_download`.

        Returns:
            The manifest in `hf_ltl.json` or, if transformers saved the model, the copy in `config.json`.

        Raises:
            InputError: If there is no manifest, a file is corrupt, the format is newer, or the Hub is unavailable.
        """
        files = ModelFiles(pretrained_model_name_or_path, **hub_options)
        if path := files.find(MANIFEST_NAME, optional=True):
            manifest = cls._parse(path.read_bytes(), f"{files.name}: {MANIFEST_NAME}")
        else:
            manifest = cls._parse(_read_config_copy(files), f"{files.name}: config.json")
        if verify:
            files.verify(manifest.checksums)
        return manifest

    @staticmethod
    def is_stored_in(files: ModelFiles) -> bool:
        """Return whether this package has saved the model, even if its manifest is damaged or lost."""
        if files.find(MANIFEST_NAME, optional=True) or _has_generated_card(files):
            return True
        config = files.find("config.json", optional=True)
        return config is not None and _CONFIG_KEY.encode() in config.read_bytes()

    @classmethod
    def from_model(cls, model: Any, search_hub: bool = False, **hub_options: Any) -> Self | None:
        """Return the manifest that a model was saved with, if transformers has loaded it.

        Args:
            model: Any transformers model.
            search_hub: Whether to look in the model's repository even if its config has no copy of a manifest.
            **hub_options: Those that the model was loaded with. transformers keeps neither token nor revision.

        Returns:
            The manifest, or None for a model that this package never saved.

        Raises:
            InputError: If the stored model is damaged, or the Hub is unavailable.
        """
        source = model.name_or_path
        config_copy = getattr(model.config, _CONFIG_KEY, None)
        manifest = None if config_copy is None else cls._parse(config_copy, f"{source}: config.json")
        if not source or (manifest is None and is_repo_id(source) and not search_hub):
            return manifest
        try:
            files = ModelFiles(source, **hub_options)
            if files.find(MANIFEST_NAME, optional=True) is None and not (
                manifest is None and _has_generated_card(files)
            ):
                return manifest
        except ModelNotFoundError as error:
            if manifest is None and is_repo_id(source):
                logger.warning("Any rules that are stored with the model are not loaded: %s", error)
            return manifest
        saved = cls.load(source, **files.hub_options)
        if manifest not in (None, saved._to_portable()):  # another model has been saved there since
            return manifest
        files.verify(saved.checksums)
        return saved

    def copy_to_config(self, config: Any) -> None:
        """Store the portable fields in a model's transformers config, for `from_model`."""
        setattr(config, _CONFIG_KEY, json.dumps(self._to_portable()._to_json_object(), ensure_ascii=False))

    def with_rules(self, rules: list[str]) -> Self:
        """Return a copy with `rules`. If they differ, the metrics that depend on the rules are dropped."""
        if rules == self.rules:
            return self
        training = {name: value for name, value in self.training.items() if name not in _RULE_DEPENDENT_KEYS}
        if "history" in training:
            training["history"] = [
                {name: value for name, value in entry.items() if not name.startswith("sampled_")}
                for entry in training["history"]
            ]
        return self._replace(rules=rules, training=training, results={})

    def for_training(
        self, rules: list[str], longest_trace: int, seen_cases: dict[str, str], log_options: Any, **overrides: Any
    ) -> Self:
        """Return the manifest of a run that starts from this model.

        Args:
            rules: The run's rules.
            longest_trace: The longest training trace, in events. A larger stored value is kept.
            seen_cases: The hashes of the training cases, of this run and all earlier ones.
            log_options: The `LogOptions` of the training log, or None to keep the stored ones.
            **overrides: Other fields. By default only `decoding` and the training times are inherited.
        """
        fields: dict[str, Any] = {
            "log_options": asdict(log_options) if log_options else self.log_options,
            "decoding": self.decoding,
        } | overrides
        times = {name: self.training[name] for name in _TRAINING_TIME_KEYS if name in self.training}
        fields["training"] = times | fields.get("training", {})
        longest_trace = max(longest_trace, self.longest_trace or 0)
        return type(self)()._replace(rules=rules, longest_trace=longest_trace, seen_cases=seen_cases, **fields)

    def with_training(self, **entries: Any) -> Self:
        """Return a copy with `entries` added to `training`."""
        return self._replace(training=self.training | entries)

    def with_training_times(self, last_event_seconds: int, cutoff_seconds: int) -> Self:
        """Return a copy that records where the training data ends. Later times from an earlier run are kept.

        The times are rounded down to the hour, since the manifest is published and must not identify an event.

        Args:
            last_event_seconds: The Unix time of the latest event that the model is trained on.
            cutoff_seconds: The Unix time up to which the training cases were observed.
        """
        hour_starts = (seconds - seconds % 3600 for seconds in (last_event_seconds, cutoff_seconds))
        times = zip(_TRAINING_TIME_KEYS, hour_starts, strict=True)
        return self.with_training(**{name: max(seconds, self.training.get(name, seconds)) for name, seconds in times})

    def with_checksum(self, file_name: str, checksum: str) -> Self:
        """Return a copy in which `file_name` has `checksum`, if the file is among `checksums`."""
        if file_name not in self.checksums:
            return self
        return self._replace(checksums=self.checksums | {file_name: checksum})

    def with_results(self, results: dict[str, Any]) -> Self:
        """Return a copy with `results` as its test metrics."""
        return self._replace(results=results)

    def get_forecast_results(self) -> dict[str, Any]:
        """Return the metrics with the forecast's verdicts: those of the backtest, or else of the held-out cases."""
        return self.results.get("backtest") or self.results

    def save(self, model_directory: Path) -> Self:
        """Write `hf_ltl.json`.

        Args:
            model_directory: The directory, which already has the model's other files.

        Returns:
            The manifest as it was saved: with new `checksums`, and without `results` if the weights have changed.
        """
        checksums = compute_checksums(model_directory)
        has_same_weights = all(
            checksums.get(file) == old_checksum
            for file, old_checksum in self.checksums.items()
            if "safetensors" in file
        )
        saved = self._replace(checksums=checksums, results=self.results if has_same_weights else {})
        text = json.dumps(saved._to_json_object(), indent=2, ensure_ascii=False) + "\n"
        (model_directory / MANIFEST_NAME).write_bytes(text.encode())
        return saved

    def for_the_hub(self) -> Self:
        """Return a copy without the hashes of untimed cases: an id and a few activities can be brute-forced."""
        return self._replace(seen_cases={kind: hashes for kind, hashes in self.seen_cases.items() if kind == "timed"})

    def _replace(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def _to_portable(self) -> Self:
        """Keep only the fields that are small, and that stay valid if other code trains the weights further."""
        training = {name: value for name, value in self.training.items() if name not in ("history", "validation")}
        return self._replace(training=training, results={}, seen_cases={}, checksums={})

    def _to_json_object(self) -> dict[str, Any]:
        content = {"format_version": FORMAT_VERSION, **dict(self)}
        return content | {"checksum": compute_content_checksum(content)}

    @classmethod
    def _from_stored_fields(cls, fields: dict[str, Any]) -> Self:
        """Validate `fields` strictly. Unlike the constructor, a stored manifest must have every field."""
        for name in cls.model_fields:
            if name not in fields:
                raise ValueError(f"{name}: field required")
        try:
            return cls.model_validate(fields, strict=True)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg'].lower()}") from None

    @classmethod
    def _parse(cls, text: str | bytes, location: str) -> Self:
        try:
            content = json.loads(text)
            version = content["format_version"]
            if type(version) is not int or version < 1:
                raise ValueError("format_version is not a positive integer")
            if version <= FORMAT_VERSION:
                content = migrate_manifest(content if version == 1 else _verify_checksum(content))
                del content["format_version"]
                return cls._from_stored_fields(content)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(
                f"{location} is damaged ({error}). Restore it from a copy. To change a model's rules, load it with "
                "SuffixPipeline.from_pretrained(directory, rules=...) and call save_pretrained"
            ) from None
        raise InputError(
            f"{location} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hf-ltl to open it."
        )


def _verify_checksum(content: dict[str, Any]) -> dict[str, Any]:
    if content.pop("checksum") != compute_content_checksum(content):
        raise ValueError("it was changed after the model was saved")
    return content


def _has_generated_card(files: ModelFiles) -> bool:
    card = files.find(CARD_NAME, optional=True)
    return card is not None and b"hf-ltl predict" in card.read_bytes()


def _read_config_copy(files: ModelFiles) -> str:
    """If transformers saved the model, only the config has the manifest. With a generated card, the file was lost."""
    config = files.find("config.json")
    if config and not _has_generated_card(files):
        with suppress(ValueError, TypeError, KeyError):
            return json.loads(config.read_bytes())[_CONFIG_KEY]
    raise InputError(f"{files.name} is not a model directory: it has no {MANIFEST_NAME}")
