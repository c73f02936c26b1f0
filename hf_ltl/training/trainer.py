"""A `transformers.Trainer` that adds a logic loss to the cross-entropy."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hf_ltl.errors import InputError, LogError
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog
from hf_ltl.logs.case_hashes import add_case_hashes
from hf_ltl.logs.dataset import as_log
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import LAST_EVENT, Snapshot, create_snapshot, get_last_observation_times
from hf_ltl.manifest import Manifest, ModelNotFoundError, is_repo_id
from hf_ltl.modeling import LTLModel
from hf_ltl.models.adapters import has_adapters
from hf_ltl.models.batches import run_batch
from hf_ltl.models.prefill import check_cached_decoding
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.options import format_option
from hf_ltl.prng import Keys, fold_in, make_key
from hf_ltl.training.arguments import LTLTrainingArguments
from hf_ltl.training.dataset import IGNORE_INDEX, Batch, CaseDataset, collate_cases
from hf_ltl.training.forecasting import apply_feature_dropout, compute_forecast_loss, initialize_forecaster
from hf_ltl.training.group_lasso import GroupLassoCallback
from hf_ltl.training.hazard_config import HazardTrainingConfig
from hf_ltl.training.hazard_training import train_hazard_head
from hf_ltl.training.objectives import GumbelObjective, create_objective
from hf_ltl.training.publishing import PublishingTrainer
from hf_ltl.training.resuming import override_attribute

logger = logging.getLogger(__name__)

_UNSUPPORTED_OPTIONS = {  # parameters of `Trainer`, with the hint for the error message
    "data_collator": "the logic loss needs the batches that the trainer collates",
    "compute_loss_func": "to add a term, override compute_loss",
}
_RECORDED_LOG_SUFFIXES = ("step", "loss", "cross_entropy", "compliance", "similarity")
_RECORDED_SETTINGS = (
    "logic_loss",
    "alpha",
    "tau",
    "num_rollouts",
    "horizon",
    "prefix_lengths",
    "prefix_share",
    "straight_through",
    "learning_rate",
    "forecaster_learning_rate",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "seed",
)


class LTLTrainer(PublishingTrainer):
    """Minimizes α · cross-entropy + (1 − α) · logic loss + forecast loss, and logs all three terms.

    Args:
        model: A causal LM that accepts `inputs_embeds`, with or without peft adapters, or an `LTLModel`. It is trained
            in place, and `self.model` is its `LTLModel`.
        args: The training arguments. The default is `LTLTrainingArguments()`.
        train_dataset: A dataset with one row per case, as from `load_log`, or a list of traces. Evaluation datasets
            have the same forms.
        processing_class: The activity tokenizer.
        rules: A `Rules` object, or the texts of the rules.
        manifest: The manifest to save with the model. By default it is derived from the model, the rules and
            `train_dataset`.
        forecaster_config: The sizes of the feature encoders and the heads. By default, those of the model's
            forecaster if it has one. With other sizes, no weight of that forecaster is inherited.
        hazard_config: How the hazard head is fitted, at the end of `train`.
        context_dataset: The whole export that `train_dataset` is a part of, if it is. It gives the inter-case features,
            and shows which static attributes are known early. No label comes from it.
        **options: Other arguments of `Trainer`, such as `model_init`, except `data_collator` and `compute_loss_func`.

    Raises:
        InputError: If an argument is missing or unsupported, the rules are unsatisfiable or name an unknown activity,
            or the model does not support `args`.
        LogError: If `train_dataset` has no event, an activity that the tokenizer lacks, or a case that exceeds the
            model's `max_position_embeddings`.
    """

    def __init__(
        self,
        model: Any = None,
        args: LTLTrainingArguments | None = None,
        *,
        train_dataset: Any = None,
        processing_class: Any = None,
        rules: Any = (),
        manifest: Manifest | None = None,
        forecaster_config: ForecasterConfig | None = None,
        hazard_config: HazardTrainingConfig | None = None,
        context_dataset: Any = None,
        **options: Any,
    ) -> None:
        args = args or LTLTrainingArguments()
        if not isinstance(args, LTLTrainingArguments):
            raise InputError(f"args must be LTLTrainingArguments, not {type(args).__name__}")
        for name, hint in _UNSUPPORTED_OPTIONS.items():
            if options.pop(name, None) is not None:
                raise InputError(f"LTLTrainer takes no {name}: {hint}")
        if (model is None) == (options.get("model_init") is None) or processing_class is None:
            raise InputError("pass a model or a model_init, and the activity tokenizer as processing_class")
        self.vocabulary = Vocabulary(processing_class)
        self._rules = Rules.coerce(rules)
        self.rules.validate(self.vocabulary.activities, args.allow_unseen_activities)
        self.hazard_config = hazard_config or HazardTrainingConfig()
        self._context_log = None if context_dataset is None else as_log(context_dataset)
        self._prepare_model = partial(
            self._create_ltl_model,
            args=args,
            tokenizer=processing_class,
            train_dataset=train_dataset,
            manifest=manifest,
            forecaster_config=forecaster_config,
        )
        ltl_model = None if model is None else self._prepare_model(model)
        collator = partial(collate_cases, pad_token_id=self.vocabulary.pad_token_id)
        super().__init__(ltl_model, args, collator, train_dataset, processing_class=processing_class, **options)
        self.model.manifest = self._manifest
        if has_adapters(model):
            self.model.adopt(model)
        if train_dataset is not None:
            self.add_callback(GroupLassoCallback(self._case_count))
        self.label_names = ["labels"]  # `Trainer` looks for them in the signature of `forward`
        self.loss_is_scaled_for_ga = True  # `compute_loss` divides by the counts of all micro-batches of a step

    def _create_ltl_model(
        self,
        model: Any,
        args: LTLTrainingArguments,
        tokenizer: Any,
        train_dataset: Any,
        manifest: Manifest | None,
        forecaster_config: ForecasterConfig | None,
    ) -> LTLModel:
        """Validate `model`, give it a forecaster, and create the objective and the manifest of its run."""
        snapshot = None if train_dataset is None else _create_dataset_snapshot(train_dataset, args)
        log = None if snapshot is None else snapshot.log.drop_empty_cases()
        if log is None:
            longest_trace = tokenizer.model_max_length - 2  # without BOS and EOS
        else:
            traces = log.traces
            self._check_traces(traces)
            longest_trace = max(map(len, traces))
            _check_max_positions(model.config, longest_trace)

        ltl_model = LTLModel.wrap(model, tokenizer)
        base_model = ltl_model.language_model
        if args.activation_checkpointing and not base_model.supports_gradient_checkpointing:
            raise InputError(
                f"{type(base_model).__name__} does not support {format_option('activation_checkpointing')} "
                f"({format_option('gradient_checkpointing')}). To save memory, lower "
                f"{format_option('per_device_train_batch_size')} and raise "
                f"{format_option('gradient_accumulation_steps')}"
            )
        ltl_model.merge_adapters()  # raises before training if the adapters could not be saved after it
        _load_stored_forecaster(ltl_model)
        self.logic_objective = create_objective(args, self.rules, self.vocabulary, longest_trace, log)
        self._mean_case_length = 1.0 if log is None else float(log.lengths.mean())
        self._case_count = 0 if log is None else len(log.drop_repeated_cases())
        # By log prefix: the sums of the three losses, the token count and the count of logic loss terms.
        self._loss_sums: dict[str, Tensor] = {}
        if log is not None:
            if self._context_log is not None and self._context_log.times is None and log.times is not None:
                raise InputError("context_dataset must have times, as train_dataset has")
            export = self._get_context_log(train_dataset)
            config = forecaster_config or (ltl_model.forecaster.config if ltl_model.forecaster else ForecasterConfig())
            initialize_forecaster(ltl_model, log, export, self.rules, args, config, self.logic_objective.has_logic_loss)
        if isinstance(self.logic_objective, GumbelObjective):
            check_cached_decoding(base_model, self.vocabulary.output_token_ids)

        has_case_ids = isinstance(train_dataset, EventLog) or "case_id" in getattr(train_dataset, "column_names", ())
        self._manifest = manifest or self._derive_manifest(
            ltl_model.manifest, log if has_case_ids else None, longest_trace
        )
        if snapshot is not None:
            self._manifest = _record_training_times(self._manifest, snapshot)
        if manifest is None and (base_model_id := _find_base_model_id(base_model, ltl_model.manifest)):
            self._manifest = self._manifest.with_training(base_model=base_model_id)
        return ltl_model

    def call_model_init(self, trial: Any = None) -> LTLModel:
        """Create a model with `model_init`, and prepare it under the trial's arguments."""
        if trial is not None:
            self._hp_search_setup(trial)  # `Trainer` does this later, but the loss is built from the trial's values.
            self.args.check_field_values()
        model = self._prepare_model(super().call_model_init(trial), args=self.args)
        model.manifest = self._manifest
        if model.forecaster:
            model.forecaster.hazard_head = None
        return model

    def hyperparameter_search(
        self, hp_space: Any = None, compute_objective: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Search as `Trainer` does. By default, Optuna varies `learning_rate` and `alpha` for the least cross-entropy.

        The stock defaults would try learning rates for fine-tuning, and minimize the sum of all metrics.
        """
        if self.eval_dataset is None:
            raise InputError("hyperparameter_search needs an eval_dataset")
        learning_rate = self.args.learning_rate

        def suggest_settings(trial: Any) -> dict[str, float]:
            return {
                "learning_rate": trial.suggest_float("learning_rate", learning_rate / 10, learning_rate * 3, log=True),
                "alpha": trial.suggest_float("alpha", 0.3, 0.9),
            }

        if hp_space is None and kwargs.setdefault("backend", "optuna") == "optuna":
            hp_space = suggest_settings
        return super().hyperparameter_search(
            hp_space, compute_objective or itemgetter("eval_cross_entropy"), *args, **kwargs
        )

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        """Create the optimizer. With `forecaster_learning_rate`, the forecaster's parameters get their own groups."""
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new and self.args.forecaster_learning_rate is not None and self.model.forecaster:
            forecaster_parameters = set(self.model.forecaster.parameters())
            for group in list(optimizer.param_groups):
                moved_parameters = [parameter for parameter in group["params"] if parameter in forecaster_parameters]
                group["params"] = [parameter for parameter in group["params"] if parameter not in forecaster_parameters]
                optimizer.add_param_group(
                    group | {"params": moved_parameters, "lr": self.args.forecaster_learning_rate}
                )
        return optimizer

    @property
    def rules(self) -> Rules:
        """The training rules. They are read-only, since the objective is compiled from them."""
        return self._rules

    @property
    def has_time_features(self) -> bool:
        """Whether the model has time features."""
        return self.model.feature_extractor.time_encoder is not None

    @property
    def manifest(self) -> Manifest:
        """The manifest with the training settings and the log history so far, for the model card and the report."""
        history = [
            {name: value for name, value in entry.items() if name.endswith(_RECORDED_LOG_SUFFIXES)}
            for entry in self.state.log_history
        ]
        return self._manifest.with_training(
            settings={name: getattr(self.args, name) for name in _RECORDED_SETTINGS},
            steps=self.state.global_step,
            mean_length=round(self._mean_case_length, 1),
            best_step=self.state.best_global_step,
            logic_start=self.logic_start_step if self.logic_objective.has_logic_loss else None,
            history=history[:: len(history) // 500 + 1],
        )

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Train as `ResumableTrainer.train` does, fit the hazard head, and update the model's manifest."""
        if self.model_init is None and self.model.forecaster:
            self.model.forecaster.hazard_head = None
        output = super().train(*args, **kwargs)
        if self.has_time_features and self.hazard_config.max_steps:
            self.model.forecaster.hazard_head = train_hazard_head(
                self.model,
                _create_dataset_snapshot(self.train_dataset, self.args),
                self._get_context_log(self.train_dataset),
                self.rules,
                self.args,
                self.hazard_config,
                min(self.hazard_config.max_steps, self.state.max_steps),
            )
        self.model.manifest = self.manifest
        return output

    def _get_context_log(self, train_dataset: Any) -> EventLog:
        return self._context_log or as_log(train_dataset).drop_repeated_cases()

    def _derive_manifest(self, manifest: Manifest, log: EventLog | None, longest_trace: int) -> Manifest:
        """Update the model's `manifest` for this run. `log` is None if the training cases have no ids."""
        if log is None:
            return manifest.for_training(list(self.rules), longest_trace, manifest.seen_cases, None)
        case_hashes = add_case_hashes(manifest.seen_cases, log)
        return manifest.for_training(
            list(self.rules),
            longest_trace,
            case_hashes,
            log.metadata.options,
            # `model.save_pretrained` keeps no case hashes, and these two then identify the training cases.
            log_fingerprint=log.compute_fingerprint(),
            training={"train_cases": len(log)},
        )

    def _check_traces(self, traces: list[list[str]]) -> None:
        if not traces:
            raise LogError("training needs at least one case with an event")
        if unknown_activities := self.vocabulary.find_unknown_activities(set().union(*traces)):
            raise LogError(f"the tokenizer lacks activities of the training cases: {sorted(unknown_activities)[:10]}")

    def get_train_dataloader(self) -> Any:
        """Return a loader of the encoded cases of `train_dataset`."""
        with override_attribute(self, "train_dataset", self._encode_dataset(self.train_dataset)):
            return super().get_train_dataloader()

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """Create the scheduler. A run of one step gets no warm-up, whose first learning rate is 0."""
        with override_attribute(self.args, "warmup_steps", self.args.warmup_steps if num_training_steps > 1 else 0):
            return super().create_scheduler(num_training_steps, optimizer)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """Return a loader of every evaluation case: `dataloader_drop_last` applies only to training."""
        with override_attribute(self.args, "dataloader_drop_last", False):
            if isinstance(eval_dataset, str):
                datasets = {eval_dataset: self._encode_dataset(self.eval_dataset[eval_dataset])}
                with override_attribute(self, "eval_dataset", datasets):
                    return super().get_eval_dataloader(eval_dataset)
            if eval_dataset is None or eval_dataset is self.eval_dataset:
                return super().get_eval_dataloader(self._encode_dataset(self.eval_dataset))
        # With persistent workers, `Trainer` would return the loader that it cached for `self.eval_dataset`.
        return self.get_test_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Return a loader of every case of `test_dataset`."""
        with override_attribute(self.args, "dataloader_drop_last", False):
            return super().get_test_dataloader(self._encode_dataset(test_dataset))

    def _encode_dataset(self, dataset: Any) -> CaseDataset | None:
        if dataset is None:
            return None
        snapshot = _create_dataset_snapshot(dataset, self.args)
        forecaster = self.model.forecaster
        log = snapshot.log.drop_empty_cases()
        cutoff_time = None if self.args.finished else snapshot.cutoff_time
        events = forecaster.feature_extractor.encode_for_training(log, cutoff_time) if forecaster else None
        return CaseDataset(log, self.vocabulary, events)

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: Any) -> tuple[list[Batch], Tensor]:
        """Return the micro-batches of one optimizer step, and the `num_items_in_batch` for `compute_loss`."""
        self.model.train()  # the counts depend on the mode, which a preceding evaluation may have changed
        batches = list(islice(epoch_iterator, num_batches))
        return batches, self._count_loss_terms(batches)

    def _count_loss_terms(self, batches: list[Batch]) -> Tensor:
        """Count the unmasked LM labels, the logic loss terms and all predicted tokens, over `batches` and all ranks."""
        num_labels = sum(int((self._get_lm_labels(batch) != IGNORE_INDEX).sum()) for batch in batches)
        num_logic_terms = 0
        if self._uses_logic_loss():
            num_logic_terms = sum(self.logic_objective.count_terms(batch, self._make_step_key()) for batch in batches)
        num_tokens = sum(int(batch["attention_mask"][:, 1:].sum()) for batch in batches)
        counts = torch.tensor([num_labels, num_logic_terms, num_tokens], device=self.args.device)
        return self.accelerator.reduce(counts, "sum")

    def compute_loss(
        self, model: Any, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Any:
        """Compute one micro-batch's contribution to the loss of its optimizer step.

        Args:
            model: The model, optionally wrapped in DDP.
            inputs: The output of `collate_cases`.
            return_outputs: Whether to return the logits too.
            num_items_in_batch: (3,), the denominators of the cross-entropy, the logic loss and the forecast loss. If it
                is None, and in evaluation, they are counted from `inputs`.

        Returns:
            The scalar loss. With `return_outputs`, a pair of it and a dict whose `logits` is (batch_size,
            sequence_length, vocab_size).
        """
        has_step_counts = self.model.training and num_items_in_batch is not None
        counts: Any = num_items_in_batch if has_step_counts else self._count_loss_terms([inputs])
        logits, feature_embeds, forecast_loss, eos_weights = self._run_forward_pass(model, inputs)
        labels = inputs["labels"][:, 1:]
        label_mask = labels != IGNORE_INDEX
        token_nll = cross_entropy(
            logits[:, :-1][label_mask],
            labels[label_mask],
            reduction="none",
            label_smoothing=self.args.label_smoothing_factor,
        )
        token_weights = (self._get_lm_labels(inputs) != IGNORE_INDEX)[label_mask].to(token_nll.dtype)
        if eos_weights is not None:  # the constraint-trained LM head must not learn EOS from a case that is running
            token_weights[label_mask.sum(1).cumsum(0) - 1] *= eos_weights
        lm_loss = (token_nll * token_weights).sum()

        logic_loss = torch.zeros_like(lm_loss)
        num_logic_terms = 0
        alpha = 1.0
        if self._uses_logic_loss():
            key = self._make_step_key()
            with self.accelerator.autocast():
                logic_loss = self.logic_objective.compute_loss_sum(
                    self.model.language_model, inputs, logits, key, feature_embeds
                )
            num_logic_terms = self.logic_objective.count_terms(inputs, key)
            alpha = self.args.alpha

        log_prefix = "" if self.model.training else "eval_"
        batch_sums = torch.stack(
            [token_nll.sum(), logic_loss, forecast_loss, label_mask.sum(), torch.full_like(lm_loss, num_logic_terms)]
        )
        self._loss_sums[log_prefix] = self._loss_sums.get(log_prefix, 0) + batch_sums.detach()
        losses = torch.stack([alpha * lm_loss, (1 - alpha) * logic_loss, forecast_loss]) / counts.clamp(min=1)
        loss = losses.sum() * self.args.world_size  # DDP divides the gradients by world_size
        return (loss, {"logits": logits}) if return_outputs else loss

    def _run_forward_pass(self, model: Any, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:
        """Return the LM's logits, the feature embeddings, the forecast loss and the weight of each case's EOS label."""
        forecaster = self.model.forecaster
        events = batch["cases"].events
        features = None
        if forecaster and self.model.training:
            keys = fold_in(fold_in(self._make_step_key(), -2), batch["cases"].case_indices)
            features = apply_feature_dropout(forecaster, events, keys, self._mean_case_length, self.args)
        elif forecaster:
            features = forecaster.embed(events)
        feature_embeds = features.inputs if features else None
        # Under DDP this must be the step's only call of the wrapper, so rollouts use the unwrapped model.
        logits, hidden_states = run_batch(model, batch["input_ids"], batch["attention_mask"], feature_embeds)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if not forecaster:
            return logits, None, logits.new_zeros(()), None
        output_token_ids = torch.tensor(self.vocabulary.output_token_ids, device=logits.device)
        choice_logits = forecaster.compute_choice_logits(
            events,
            logits.index_select(2, output_token_ids),
            hidden_states,
            features,
            self.args.forecast_head_gradient_scale,
        )
        if features:
            token_indices = forecaster.to_tensor(events.find_padded_indices(logits.shape[1]))
            flat_logits = logits.flatten(0, 1).index_put((token_indices[:, None], output_token_ids), choice_logits.lm)
            logits = flat_logits.view_as(logits)
        progress = self.state.global_step / max(self.state.max_steps, 1) if self.model.training else 1
        loss, completion_posterior = compute_forecast_loss(forecaster, events, choice_logits, progress, self.args)
        return logits, feature_embeds, loss, None if forecaster.activity_head is None else completion_posterior

    def _get_lm_labels(self, batch: Batch) -> Tensor:
        return self.logic_objective.get_labels(batch) if self._uses_logic_loss() else batch["labels"][:, 1:]

    def _uses_logic_loss(self) -> bool:
        if not self.logic_objective.has_logic_loss:
            return False
        return self.state.global_step >= self.logic_start_step or not self.model.training

    @property
    def logic_start_step(self) -> int:
        """The number of steps before the logic loss is enabled."""
        warmup_steps = self.args.logic_warmup_steps if self.logic_objective.has_logic_loss else 0
        return int(warmup_steps * self.state.max_steps if warmup_steps < 1 else warmup_steps)

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """Record no best model, and so allow no early stop, until the logic loss and bias annealing take effect."""
        name = self.args.metric_for_best_model
        if name is not None and f"eval_{name.removeprefix('eval_')}" not in metrics:
            option = format_option("metric_for_best_model")
            raise InputError(f"{option} must be one of {', '.join(metrics)}, not {name!r}")
        burn_in_steps = min(3 * self.logic_start_step, (self.logic_start_step + self.state.max_steps) / 2)
        if self.has_time_features:
            burn_in_steps = max(burn_in_steps, self.args.bias_anneal_ratio * self.state.max_steps)
        return self.state.global_step > burn_in_steps and super()._determine_best_metric(metrics, trial)

    def _make_step_key(self) -> Keys:
        """Return the current step's PRNG key. Evaluation always uses the same key, so its losses are comparable."""
        return make_key(self.args.seed, self.state.global_step if self.model.training else -1)

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        """Evaluate as `Trainer` does, and add the mean of each loss term to the metrics."""
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        mean_losses = self._pop_mean_losses("eval_")
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in mean_losses.items()})
        return output

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log as `Trainer` does, and add the mean of each loss term to an entry with a training `loss`."""
        if "loss" in logs:
            logs = logs | self._pop_mean_losses("")
        super().log(logs, start_time)

    def _pop_mean_losses(self, log_prefix: str) -> dict[str, float]:
        """Return the means since the previous call. The cross-entropy covers every label, so runs are comparable."""
        if log_prefix not in self._loss_sums:
            return {}
        sums = self.accelerator.reduce(self._loss_sums.pop(log_prefix), "sum").tolist()
        total_nll, logic_loss, forecast_loss, num_tokens, num_logic_terms = sums
        means = {"cross_entropy": total_nll / max(num_tokens, 1)}
        if num_logic_terms:
            means["logic_loss"] = logic_loss / num_logic_terms
            if not log_prefix:
                means["logic_weight"] = (1 - self.args.alpha) * self.logic_objective.scale
        if self.model.forecaster:
            means["forecast_loss"] = forecast_loss / max(num_tokens, 1)
        return means


def _find_base_model_id(language_model: Any, manifest: Manifest) -> str | None:
    """Return the repository that the weights came from, for the model card. A local path is never published."""
    source = language_model.name_or_path
    return source if source and is_repo_id(source) else manifest.training.get("base_model")


def _check_max_positions(config: Any, longest_trace: int) -> None:
    token_count = longest_trace + 2  # with BOS and EOS
    max_positions = getattr(config, "max_position_embeddings", token_count)
    if token_count > max_positions:
        raise LogError(
            f"a training case has {longest_trace:,} events, but the model's max_position_embeddings={max_positions} "
            f"allows at most {max_positions - 2:,}"
        )


def _load_stored_forecaster(model: LTLModel) -> None:
    """Load the forecaster that `model` was saved with, to initialize the new one from."""
    try:
        model.load_forecaster()
    except (ModelNotFoundError, RuntimeError) as error:  # the latter if the vocabulary has changed since
        logger.warning("The stored forecaster cannot be loaded, so a new one is trained: %s", error)


def _record_training_times(manifest: Manifest, snapshot: Snapshot) -> Manifest:
    """Return `manifest` with the end of the training data. A timestamp outlier counts as the cutoff time."""
    last_event_time = int(get_last_observation_times(snapshot.log).max(initial=NO_TIME))
    if last_event_time == NO_TIME:
        return manifest
    cutoff_time = last_event_time if snapshot.cutoff_time is None else int(snapshot.cutoff_time)
    return manifest.with_training_times(min(last_event_time, cutoff_time) // SECOND, cutoff_time // SECOND)


def _create_dataset_snapshot(dataset: Any, args: LTLTrainingArguments) -> Snapshot:
    default_as_of = LAST_EVENT if args.activities_only else None
    return create_snapshot(as_log(dataset), args.as_of or default_as_of)
