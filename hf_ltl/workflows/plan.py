"""The preparation of a training run: data splits, rules, training arguments and the initial model."""

import logging
import math
import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers import set_seed

from hf_ltl.errors import InputError
from hf_ltl.evaluation.budget import choose_num_samples, count_distinct_events
from hf_ltl.evaluation.protocols import Traces
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.logic.discovery import discover_rules
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog, LogOptions
from hf_ltl.logs.case_hashes import add_case_hashes
from hf_ltl.logs.censoring import estimate_completion_probability, has_sufficient_follow_up
from hf_ltl.logs.snapshot import LAST_EVENT, create_snapshot
from hf_ltl.options import format_option
from hf_ltl.training.arguments import LTLTrainingArguments
from hf_ltl.training.forecasting import check_activities_only
from hf_ltl.training.hazard_config import HazardTrainingConfig
from hf_ltl.workflows.base_model import InitialModel
from hf_ltl.workflows.held_out import get_trained_case_mask
from hf_ltl.workflows.plan_config import DEFAULT_PLAN_CONFIG, PlanConfig
from hf_ltl.workflows.recency import compute_recency_weights, count_finished_cases, repeat_by_weight
from hf_ltl.workflows.resume import describe_run
from hf_ltl.writing import expand_path

logger = logging.getLogger(__name__)

type RuleSource = Rules | str | os.PathLike[str] | None


class Plan:
    """The cases, rules, training arguments and initial model of one run.

    Args:
        source: A path, a table with a row per event, or a loaded log.
        output_directory: The model directory to write.
        rules: The rules, a rule file, "discover", or None for those of `model`.
        model: "lstm", "gpt", or a directory or repository id with any causal LM's config or weights.
        test_size: The fraction of cases to hold out, latest first. By default 0.2, and 0 in a backtest.
        coverage: The fraction of cases that must satisfy all discovered rules.
        favour_recent: Whether to oversample recent cases if the log shows concept drift.
        log_options: How to read `source`.
        plan_config: The splits, the case weights and early stopping.
        forecaster_config: As for `LTLTrainer`.
        hazard_config: As for `LTLTrainer`.
        model_config: New values for fields of the config of `model`.
        **overrides: Fields of `LTLTrainingArguments`. The others are chosen to suit the log.

    Attributes:
        full_log: The log as it was read, with any events after the cutoff time.
        log: The cases as of the cutoff time.
        test: The indices in `log` of the test cases.
        train: The training cases, validation cases included.
        weighted_traces: The traces of `train`, repeated by recency weight, for the baseline.
        fit_log: The cases for gradient steps, repeated by recency weight.
        validation_log: The cases for the validation loss, repeated by recency weight.
        mature_validation_log: The validation cases with enough follow-up for their suffixes to be known.

    Raises:
        InputError: If the log, the rules or the model cannot be read, or an argument is invalid.
    """

    def __init__(
        self,
        source: Any,
        output_directory: Path,
        rules: RuleSource,
        model: str | os.PathLike[str],
        test_size: float | None = None,
        coverage: float = 0.99,
        favour_recent: bool = True,
        log_options: LogOptions | None = None,
        plan_config: PlanConfig = DEFAULT_PLAN_CONFIG,
        forecaster_config: ForecasterConfig | None = None,
        hazard_config: HazardTrainingConfig | None = None,
        model_config: Mapping[str, Any] | None = None,
        **overrides: Any,
    ) -> None:
        self.config = plan_config
        self.forecaster_config = forecaster_config
        self.hazard_config = hazard_config
        initial_model = InitialModel(model, overrides.get("hub_token"), model_config)
        activities_only = overrides.get("activities_only")
        self.full_log = initial_model.read_log(source, log_options or LogOptions(), attributes=not activities_only)
        default_as_of = LAST_EVENT if activities_only else None
        self.snapshot = create_snapshot(self.full_log, overrides.get("as_of") or default_as_of)
        end_activities = (self.full_log.metadata.options or LogOptions()).end_activities
        self.finished = bool(overrides.get("finished") or end_activities)
        # A backtest tests on the later events, and at its cutoff time it was unknown which cases had ended.
        is_backtest = self.snapshot.has_later_events
        if test_size is None:
            test_size = 0 if is_backtest else 0.2
        overrides["as_of"] = overrides.get("as_of") or self.snapshot.as_of
        overrides["finished"] = self.finished and not is_backtest
        self.log = self.snapshot.log.drop_empty_cases()
        train_indices, self.test = _split_test_cases(self.log, test_size, initial_model)
        self.train = self.log.select(train_indices)
        traces = self.train.traces
        completion_probabilities = estimate_completion_probability(self.log, self.snapshot.cutoff_time)[train_indices]

        has_times = self.log.times is not None
        weighted_count = (
            count_finished_cases(completion_probabilities, plan_config) if favour_recent and has_times else 0
        )
        weights = compute_recency_weights(traces, weighted_count, plan_config).tolist()
        favours_recent = max(weights) > 1
        if favours_recent:
            logger.info("The process has changed over time, so recent cases get more weight")
        self.weighted_traces = repeat_by_weight(traces, weights)
        fit_indices, validation_indices = split_validation_cases(weights, overrides.get("seed", 42), plan_config)
        self.fit_log = self.train.select(fit_indices)
        self.validation_log = self.train.select(validation_indices)
        is_mature = has_sufficient_follow_up(completion_probabilities)
        self.mature_validation_log = self.train.select([case for case in validation_indices if is_mature[case]])
        fit_traces = [traces[case] for case in fit_indices]
        settings = choose_training_settings(fit_traces, bool(validation_indices), overrides, has_times, plan_config)
        self.args = LTLTrainingArguments(str(output_directory), **settings)

        mature_log = self.train.select(np.flatnonzero(is_mature))
        rule_source = Rules(initial_model.manifest.rules) if rules is None else rules
        self.rules = _resolve_rules(rule_source, mature_log, coverage)
        # An activity that only the test cases have is no typo, and a model's stored rules were validated before.
        activities = sorted(set(initial_model.activities).union(*self.full_log.traces))
        self.rules.validate(activities, self.args.allow_unseen_activities or rules is None)
        self.args.allow_unseen_activities = True
        check_activities_only(self.rules, self.args)
        self.summary: dict[str, Any] = {
            "world_size": self.args.world_size,
            "train_cases": len(traces),
            "rules": len(self.rules),
            "favours_recent": favours_recent,
        }
        if len(self.rules):
            compliant_count = sum(self.rules.holds(self.train))
            self.summary["compliant_train_cases"] = compliant_count
            logger.info(f"Training under rules that {compliant_count / len(traces):.1%} of the cases obey")

        set_seed(self.args.seed)
        self.model = initial_model.create_model(traces)
        for name, learning_rate in initial_model.choose_learning_rates(self.model).items():
            setattr(self.args, name, overrides.get(name, learning_rate))
        run = describe_run(initial_model.get_run_identity(self.model), self.args, settings, self.train)
        run["favours_recent"] = favours_recent
        if plan_config != DEFAULT_PLAN_CONFIG or forecaster_config or hazard_config:
            run["configs"] = repr([plan_config, forecaster_config, hazard_config])
        self.manifest = initial_model.manifest.for_training(
            list(self.rules),
            max(map(len, traces)),
            add_case_hashes(initial_model.manifest.seen_cases, self.train),
            self.log.metadata.options,
            log_fingerprint=self.log.compute_fingerprint(),
            test_size=test_size,
            decoding=initial_model.manifest.decoding or {"num_samples": choose_num_samples(traces, self.model)},
            training={**self.summary, **initial_model.describe_origin(), "run": run},
        )


def split_validation_cases(
    weights: Sequence[int], seed: int, config: PlanConfig = DEFAULT_PLAN_CONFIG
) -> tuple[list[int], list[int]]:
    """Hold out random cases. They are not the latest, which are the most useful for fitting.

    Args:
        weights: How often each case is repeated. All repeats of a case are in the same split.
        seed: The random seed.
        config: The size of the split.

    Returns:
        The case indices to fit, and those to validate on, with repeats.
    """
    rng = random.Random(seed)
    cases = range(len(weights))
    held_out_count = min(int(len(cases) * config.validation_fraction), config.max_validation_cases)
    if len(cases) < config.min_cases_for_validation:
        held_out_count = 0
    held_out = set(rng.sample(cases, held_out_count))
    repeated_cases = repeat_by_weight(cases, weights)
    fit_indices = [case for case in repeated_cases if case not in held_out]
    validation_indices = [case for case in repeated_cases if case in held_out]
    return fit_indices, rng.sample(validation_indices, min(len(validation_indices), config.max_validation_cases))


def choose_training_settings(
    traces: Traces,
    has_validation_cases: bool,
    overrides: dict[str, Any],
    has_times: bool = False,
    config: PlanConfig = DEFAULT_PLAN_CONFIG,
) -> dict[str, Any]:
    """Choose the batch size, the number of steps, and the evaluation and checkpoint intervals.

    Args:
        traces: The traces to fit.
        has_validation_cases: Whether the run can evaluate, and so keep its best checkpoint.
        overrides: The user's settings, which take precedence.
        has_times: Whether the log has timestamps.
        config: The target size of a batch.

    Returns:
        Keywords of `LTLTrainingArguments`.
    """
    interval = overrides.get("eval_steps") or overrides.get("save_steps") or 0.1
    batch_size = min(max(config.target_events_per_batch * len(traces) // sum(map(len, traces)), 1), 64)
    settings: dict[str, Any] = {"save_strategy": "steps", "save_steps": 0.1, "disable_tqdm": True}
    if "num_train_epochs" not in overrides:
        step_multiplier = min(max(round(math.sqrt(count_distinct_events(traces)) / 35), 3), 10)
        learns_times = has_times and not overrides.get("activities_only")
        base_steps = 160 if learns_times else 100  # inter-event times take more steps to learn
        settings["max_steps"] = step_multiplier * base_steps
    settings |= {"per_device_train_batch_size": batch_size, "per_device_eval_batch_size": 4 * batch_size}
    if has_validation_cases and not overrides.keys() & {"eval_strategy", "save_strategy"}:
        settings |= {"eval_strategy": "steps", "eval_steps": interval, "save_steps": interval}
        settings["load_best_model_at_end"] = True
    return settings | overrides


def _split_test_cases(log: EventLog, test_size: float, initial_model: InitialModel) -> tuple[NDArray, NDArray]:
    """Return the indices of the training and test cases. The test omits cases that `initial_model` was trained on."""
    train_indices, test_indices = log.split(test_size)
    if not initial_model.is_trained:
        return train_indices, test_indices
    manifest = initial_model.manifest
    is_trained = get_trained_case_mask(manifest, log)[test_indices]
    if is_trained.any():
        if test_size > manifest.test_size and log.compute_fingerprint() == manifest.log_fingerprint:
            raise InputError(
                "the model has already been trained on cases that this run would test on. "
                f"Pass {format_option('test_size', manifest.test_size)}"
            )
        logger.warning(
            f"{is_trained.sum():,} of the latest cases are not tested on: the model has been trained on them before"
        )
        test_indices = test_indices[~is_trained]
    return train_indices, test_indices


def _resolve_rules(source: Rules | str | os.PathLike[str], log: EventLog, coverage: float) -> Rules:
    if isinstance(source, Rules):
        return source
    return discover_rules(log.traces, coverage) if source == "discover" else Rules.load(expand_path(source))
