"""The predictor as a transformers pipeline, for the task "suffix-prediction"."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any, cast

from torch.utils.data import Dataset as TorchDataset
from transformers import AutoModelForCausalLM, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY, get_task
lazy from datasets import Dataset

from hf_ltl.decoding.annotations import add_changes, add_risk_factors, create_earlier_snapshot
from hf_ltl.decoding.cutoff_warnings import iter_cutoff_warnings
from hf_ltl.decoding.options import DecodingOptions, parse_horizon
from hf_ltl.decoding.predictor import Prediction, Predictor
from hf_ltl.decoding.scoring import compute_surprisal
from hf_ltl.decoding.simulation import simulate_log
from hf_ltl.decoding.validation import check_log
from hf_ltl.errors import InputError, suggest_names
from hf_ltl.hub.commits import PUSH_OPTIONS, check_keywords, get_push_options
from hf_ltl.locking import Lock
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog, get_traces
from hf_ltl.logs.dataset import as_log, has_row_per_case, is_dataset
from hf_ltl.logs.local_time import get_zone_name
from hf_ltl.logs.localization import localize_log
from hf_ltl.logs.snapshot import LAST_EVENT, AsOf, create_snapshot
from hf_ltl.manifest import Manifest, ModelFiles
from hf_ltl.modeling import LTLModel
from hf_ltl.models.adapters import get_base_model
from hf_ltl.storage.hub import PushToHubMixin, push_model_directory
from hf_ltl.storage.model_directory import save_model_directory
from hf_ltl.storage.reading import read_log_for_model
from hf_ltl.tensors import select_device

logger = logging.getLogger(__name__)

TASK = "suffix-prediction"

_CALL_OPTIONS = [
    *(field.name for field in fields(DecodingOptions)),
    "as_of",
    "running",
    "what_if",
    "horizon",
    "explain",
    "since",
]
_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download", "subfolder")
_HUB_OPTIONS_ATTRIBUTE = "_hf_ltl_hub_options"  # Set on a model by `_PipelineModelLoader`, for the constructor.


class SuffixPipeline(PushToHubMixin, Pipeline):
    """Predicts the suffix, the risk of rule violations and the remaining time of running cases.

    Args:
        model: A causal LM over activity tokens, a peft model or an `LTLModel`.
        tokenizer: Its activity tokenizer.
        rules: A replacement for the rules that the model was trained with, in any form that `Rules.coerce` accepts.
        task: The task name, which `transformers.pipeline` passes.
        allow_unseen_activities: Whether `rules` may name an activity that the model does not know. By default, such a
            name is treated as a typo.
        **options: Defaults for the keywords of `__call__`, and the keywords of `transformers.Pipeline`, such as
            `device` or a `device_map` of one device. The default is this process's accelerator, if there is one.

    Attributes:
        model: The causal LM.
        ltl_model: The `LTLModel` that owns it.

    Raises:
        InputError: If `tokenizer` is None, if an option is unknown, or if the rules are invalid for this model.
    """

    # With None, `transformers.pipeline` leaves a load failure to the constructor, which can report its cause.
    _load_tokenizer = None
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        rules: Any = None,
        task: str = TASK,
        allow_unseen_activities: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(model, InputError):  # From `_PipelineModelLoader`.
            raise model
        hub_options = vars(get_base_model(model)).pop(_HUB_OPTIONS_ATTRIBUTE, {})
        self.ltl_model = LTLModel.wrap(model, tokenizer, search_hub=rules is None, **hub_options)
        tokenizer = self.ltl_model.tokenizer
        if tokenizer is None:
            raise InputError("the pipeline needs the model's tokenizer, and none was given or could be loaded")
        if getattr(self.ltl_model.language_model, "hf_device_map", None) is None:
            options["device"] = select_device(_get_device(options.pop("device_map", None), options.get("device")))
        language_model = model.language_model if isinstance(model, LTLModel) else model
        super().__init__(language_model, tokenizer, task=task, **options)
        self.ltl_model.load_forecaster(**hub_options)
        self._manifest = self.ltl_model.manifest
        self._lock = Lock()
        self._allow_unseen_activities = allow_unseen_activities
        self.rules = self._manifest.rules if rules is None else rules

    @property
    def rules(self) -> Rules:
        """The rules that are enforced and saved. They can be replaced."""
        return self.predictor.rules

    @rules.setter
    def rules(self, rules: Any) -> None:
        predictor = Predictor(self.ltl_model, Rules.coerce(rules))
        if not set(predictor.rules) <= set(self._manifest.rules):  # The manifest's were validated in training.
            predictor.rules.validate(predictor.vocabulary.activities, self._allow_unseen_activities)
        self.predictor = predictor

    @property
    def manifest(self) -> Manifest:
        """The model's manifest, with the pipeline's rules."""
        return self._manifest.with_rules(list(self.rules))

    @property
    def decoding(self) -> dict[str, Any]:
        """The fields of `DecodingOptions` that were passed to the constructor."""
        return {name: value for name, value in self._forward_params.items() if hasattr(DecodingOptions, name)}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("model", "tokenizer") and hasattr(self, "predictor") and value is not getattr(self, name):
            raise InputError(f"a pipeline's {name} cannot be replaced. Make a new SuffixPipeline for another")
        super().__setattr__(name, value)

    @classmethod
    def from_pretrained(cls, folder_or_repo: str | os.PathLike[str], **options: Any) -> SuffixPipeline:
        """Load a model with its tokenizer and rules.

        Args:
            folder_or_repo: A model directory, or the id of a Hub repository.
            **options: `revision`, `token`, `cache_dir`, `local_files_only`, `force_download` and `subfolder`, and the
                keywords of the constructor.

        Returns:
            The pipeline.

        Raises:
            InputError: If the model cannot be loaded, or if `dtype` or `torch_dtype` is passed.
        """
        unsupported_names = sorted(options.keys() & {"dtype", "torch_dtype"})
        if unsupported_names:
            raise InputError(
                f"from_pretrained does not support {unsupported_names[0]}: "
                "a model is loaded in the dtype that it was saved in"
            )
        hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
        model = LTLModel.from_pretrained(folder_or_repo, **hub_options)
        return cls(model, model.tokenizer, **options)

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **options: Any
    ) -> None:
        """Write a model directory with the pipeline's rules.

        Args:
            save_directory: The directory. Files in it that are no part of a model stay.
            push_to_hub: Whether to push the model too, by default to a private repository.
            **options: With `push_to_hub`, `repo_id` (by default the directory's name) and the keywords of the method
                `push_to_hub`.

        Raises:
            InputError: If a keyword is not supported, or if saving or pushing is refused.
        """
        check_keywords("save_pretrained", options, ("repo_id", *PUSH_OPTIONS))
        push_options = get_push_options(save_directory, push_to_hub, options)
        save_model_directory(save_directory, self.ltl_model, self.manifest)
        if push_to_hub:
            push_model_directory(save_directory, push_options.pop("repo_id"), **push_options)

    def __call__(self, inputs: Any, batch_size: int | None = None, **options: Any) -> Any:
        """Predict one prefix or many.

        Args:
            inputs: One prefix as a list of activity names, a list of prefixes, a log, one or several rows of a
                log's `Dataset`, or events as a data frame or a list of dictionaries.
            batch_size: Ignored. The batch size is derived from the model.
            **options: The fields of `DecodingOptions`; `as_of`, the cutoff time, or None for the log's latest time
                (by default, each case's last event); `running`, to state that no case has completed; `what_if`, to
                add a forecast for each likely next activity; `horizon`, for `horizon_risk`; `explain`, to add
                `risk_factors`; `since`, an earlier cutoff time to compare with; and `progress`, to show a progress bar.

        Returns:
            One prediction for one prefix or one row, and otherwise a list with one for each prefix or case.

        Raises:
            InputError: If an option is unknown or invalid, or if `inputs` does not match the model or the rules.
        """
        if isinstance(inputs, TorchDataset | Iterator | tuple):  # such as a `KeyDataset`
            inputs = list(cast(Iterable, inputs))
        is_sequence = isinstance(inputs, list) or getattr(inputs, "ndim", None) == 1
        if _is_case_row(inputs) or (is_sequence and len(inputs) and all(isinstance(name, str) for name in inputs)):
            return self([inputs], **options)[0]
        forward_options = self._forward_params | self._sanitize_parameters(**options)[1]
        return self.run_single(inputs, {}, forward_options, {})

    def score(self, inputs: Any) -> list[dict[str, Any]]:
        """Score each case as a completed case under the forecast.

        Args:
            inputs: A list of traces, a log, or a data frame of events.

        Returns:
            For each case, its `log_probability`, the `surprise` of each event in nats, and the `end_surprise` of EOS.

        Raises:
            InputError: If the model has no forecast.
        """
        log, has_ids = self.preprocess(inputs).values()
        with self._lock:
            scores = compute_surprisal(self.predictor, log)
        return _add_case_ids(scores, log) if has_ids else scores

    def simulate(self, cases: int, enforce: bool = False, seed: int = 0, progress: bool = False) -> EventLog:
        """Sample new cases.

        Args:
            cases: The number of cases.
            enforce: Whether to sample from the constraint-trained LM head under the rules, and not from the forecast.
            seed: The random seed.
            progress: Whether to show a progress bar.

        Returns:
            The cases, with the times and attributes that the model forecasts.

        Raises:
            InputError: If `cases` is out of range, or if the model has no forecast and `enforce` is False.
        """
        with self._lock:
            return simulate_log(self.predictor, cases, enforce, seed, progress)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        unknown_names = sorted(options.keys() - {*_CALL_OPTIONS, "progress"})
        if unknown_names:
            name = unknown_names[0]
            raise InputError(f"unknown option {name!r}; the nearest are {suggest_names(name, _CALL_OPTIONS)}")
        return {}, options, {}

    def preprocess(self, inputs: Any) -> Mapping[str, Any]:
        """Return `inputs` as an `EventLog` under `log`, and under `has_ids` whether it came with case ids."""
        if isinstance(inputs, list) and inputs and all(map(_is_case_row, inputs)):
            inputs = Dataset.from_list(inputs)
        elif isinstance(inputs, dict) and isinstance(inputs.get("activities"), list):  # a slice of a `Dataset`
            inputs = Dataset.from_dict(inputs)
        is_event_list = isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], Mapping)
        has_row_per_event = (
            is_event_list or hasattr(inputs, "columns") or (is_dataset(inputs) and not has_row_per_case(inputs))
        )
        if has_row_per_event:
            inputs = read_log_for_model(inputs, None, self._manifest, self.predictor.reads_attributes)
        if isinstance(inputs, EventLog) or is_dataset(inputs):
            log = as_log(inputs)
            zone_name = self._manifest.log_options.get("timezone")
            if zone_name and not has_row_per_event and not get_zone_name(log):
                log = localize_log(log, zone_name)
            return {"log": log, "has_ids": isinstance(inputs, EventLog) or "case_id" in inputs.column_names}
        # Equal prefixes are numbered, so that they get independent samples.
        prefixes = get_traces(inputs)
        prefix_counts: Counter[tuple[str, ...]] = Counter()
        case_ids = []
        for prefix in map(tuple, prefixes):
            case_ids.append(str(prefix_counts[prefix] or ""))
            prefix_counts[prefix] += 1
        return {"log": EventLog.from_traces(case_ids, prefixes), "has_ids": False}

    def forward(self, model_inputs: Mapping[str, Any], **options: Any) -> list[Prediction]:
        """Skip the base class's recursive search for tensors to move, which would take longer than the prediction."""
        with self.device_placement():
            return self._forward(model_inputs, **options)

    def _forward(
        self,
        inputs: Mapping[str, Any],
        progress: bool = False,
        as_of: AsOf = LAST_EVENT,
        running: bool = False,
        what_if: bool = False,
        horizon: str | timedelta | None = None,
        explain: bool = False,
        since: AsOf = None,
        **decoding_options: Any,
    ) -> list[Prediction]:
        options = replace(self.predictor.default_options, **decoding_options)
        snapshot = create_snapshot(inputs["log"], as_of)
        context = self.predictor.create_context(snapshot.log, snapshot.cutoff_time, running, parse_horizon(horizon))
        earlier_snapshot = None if since is None else create_earlier_snapshot(snapshot, since)
        with self._lock:  # The automata build their states lazily.
            warnings = check_log(context) if inputs["has_ids"] else []
            warnings += iter_cutoff_warnings(snapshot, self._manifest, self.predictor.feature_extractor)
            for warning in warnings:
                logger.warning(warning)
            predictions = self.predictor.predict(context, options, what_if, progress)
            if explain:
                add_risk_factors(self.predictor, context, range(len(predictions)), predictions, options)
            if earlier_snapshot:
                add_changes(self.predictor, earlier_snapshot, running, predictions, options)
        return _add_case_ids(predictions, snapshot.log) if inputs["has_ids"] else predictions

    def postprocess(self, predictions: list[Prediction]) -> list[Prediction]:
        return predictions


def _get_device(device_map: Any, device: Any) -> Any:
    """The model is small, so it stays on one device. A strategy such as "auto" selects the default one."""
    devices = set(device_map.values()) if isinstance(device_map, Mapping) else {device_map}
    if len(devices) != 1:
        raise InputError(f"device_map must name one device, not {device_map!r}")
    [mapped_device] = devices
    return device if mapped_device in (None, "auto", "balanced", "balanced_low_0", "sequential") else mapped_device


def _is_case_row(value: Any) -> bool:
    activities = value.get("activities") if isinstance(value, dict) else None
    return isinstance(activities, list) and all(isinstance(name, str) for name in activities)


def _add_case_ids(results: list[dict[str, Any]], log: EventLog) -> list[dict[str, Any]]:
    return [{"case_id": case_id, **result} for case_id, result in zip(log.case_ids, results, strict=True)]


class _PipelineModelLoader(AutoModelForCausalLM):
    """Loads the model for `transformers.pipeline`, which passes its token and its revision nowhere else."""

    @classmethod
    def from_pretrained(cls, source: str, **options: Any) -> Any:
        """Return the model with the Hub options on it, or the `InputError` for `SuffixPipeline` to raise.

        If the error were raised here, transformers would catch it and load the model through another class.
        """
        try:
            files = ModelFiles(source, **{name: options[name] for name in _HUB_OPTIONS if name in options})
            files.download_model()
        except InputError as error:
            return error
        options.pop("subfolder", None)
        model = AutoModelForCausalLM.from_pretrained(files.name, **options | files.hub_options)
        setattr(model, _HUB_OPTIONS_ATTRIBUTE, files.hub_options)
        return model


def _infer_task(model: str, token: str | None = None, **options: Any) -> str:
    """Replaces `get_task` of transformers, which reads a card's `pipeline_tag`. The Hub has no tag for this task."""
    with suppress(InputError):
        if Manifest.is_stored_in(ModelFiles(model, token=token)):
            return TASK
    return get_task(model, token, **options)


PIPELINE_REGISTRY.register_pipeline(TASK, SuffixPipeline, _PipelineModelLoader, type="text")
sys.modules["transformers.pipelines"].get_task = _infer_task  # type: ignore[attr-defined]
