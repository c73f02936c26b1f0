"""The training arguments of `LTLTrainer`."""

import math
from dataclasses import dataclass, field
from typing import Any

from transformers import TrainingArguments

from hf_ltl.errors import InputError
from hf_ltl.logs.snapshot import LAST_EVENT
from hf_ltl.options import format_option
from hf_ltl.training.launch import check_unsharded, check_world_size, is_cpu_only

LOGIC_LOSSES = ("gumbel", "local", "none")

_MINIMIZED_METRICS = ("cross_entropy", "distance")  # transformers maximizes any metric that is not named a loss


def _define_field(default: Any, description: str, **metadata: Any) -> Any:
    return field(default=default, metadata={"help": description, **metadata})


@dataclass
class LTLTrainingArguments(TrainingArguments):
    """`TrainingArguments` with the settings of the logic loss and the forecast, and with defaults for small models.

    The `help` metadata of each field describes it.

    Raises:
        InputError: If a value is out of range or unsupported, or if launched processes are not connected.
    """

    logic_loss: str = _define_field("gumbel", "The loss that trains the model on the rules.", choices=LOGIC_LOSSES)
    alpha: float = _define_field(0.6, "The weight of the cross-entropy. The logic loss gets 1 - alpha.")
    logic_warmup_steps: float = _define_field(
        0.1, "Steps before the logic loss starts; below 1, a fraction of all steps."
    )
    tau: float = _define_field(0.5, "The temperature of the Gumbel-Softmax samples.")
    num_rollouts: int = _define_field(8, "Rollouts per prefix. Their acceptance is averaged inside the logarithm.")
    horizon: int | None = _define_field(None, "Steps per rollout, including EOS. Default: the longest trace, plus one.")
    prefix_lengths: list[int] | None = field(default=None, metadata={"help": "Lengths to roll out from. Default: any."})
    prefix_share: float = _define_field(0.25, "The fraction of each batch's cases that give a prefix to roll out.")
    straight_through: bool = _define_field(True, "Roll out one-hot samples, with the gradient of the soft ones.")
    learn_violations: bool = _define_field(False, "Keep the targets that violate a rule in the cross-entropy.")
    allow_unseen_activities: bool = _define_field(
        False, "Accept rules that name an activity which the tokenizer lacks."
    )

    acceptance_epsilon: float = _define_field(
        0.1, "Added to a straight-through acceptance, which is often exactly 0 while its gradient is not."
    )
    rollout_tolerance: float = _define_field(
        1e-3, "A soft rollout stops once it can add less than this fraction to its prefix's acceptance."
    )
    clean_log_weight: float = _define_field(10.0, "The factor on the straight-through loss if no case violates a rule.")
    noisy_log_violation_rate: float = _define_field(
        0.25, "The fraction of violating cases at which that factor has fallen geometrically to 1."
    )

    activities_only: bool = _define_field(False, "Use no times and no attributes as model inputs.")
    attribute: list[str] | None = field(
        default=None, metadata={"help": "Additional attributes to use as model inputs.", "action": "extend"}
    )
    exclude_attribute: list[str] | None = field(
        default=None, metadata={"help": "Attributes not to use as model inputs.", "action": "extend"}
    )
    as_of: str | None = _define_field(None, "The cutoff time of the log. Default: its latest timestamp.")
    finished: bool = _define_field(False, "Every case is complete. Otherwise cases are treated as right-censored.")
    feature_dropout: float = _define_field(
        0.15, "The probability that a case has no times and no attributes, like an input of generate."
    )
    attribute_dropout: float = _define_field(0.15, "The probability that an attribute is missing throughout a case.")
    attribute_group_lasso: float = _define_field(
        0.5, "The penalty that removes the attribute values, and the steps of a number, for which the evidence is weak."
    )
    # That head also trains on violating targets, so its gradient opposes the logic loss.
    forecast_head_gradient_scale: float = _define_field(0.25, "Scales the forecasting head's gradient into the LM.")
    # No log distinguishes completion from an inter-event time that exceeds its observation window, and without this
    # bias a model drifts towards such times.
    completion_logit_bias: float = _define_field(0.5, "Added to the log-odds that a right-censored case is complete.")
    # A model that has not yet learned where cases end would attribute a long censoring time to an event that never
    # occurs, and would then get no gradient towards EOS.
    initial_completion_logit_bias: float = _define_field(8.0, "That bias at the first step.")
    bias_anneal_ratio: float = _define_field(0.25, "The fraction of all steps over which the initial bias decays.")

    learning_rate: float = _define_field(1e-2, "The peak learning rate.")
    forecaster_learning_rate: float | None = _define_field(
        None, "The peak learning rate of the feature encoders and the heads, if it differs, as for a pretrained LM."
    )
    lr_scheduler_type: str = _define_field("cosine", "The learning rate schedule.")
    warmup_steps: float = _define_field(0.05, "Steps of learning rate warm-up; below 1, a fraction of all steps.")
    weight_decay: float = _define_field(0.1, "AdamW's weight decay.")
    num_train_epochs: float = _define_field(30.0, "Passes over the training cases.")
    per_device_train_batch_size: int = _define_field(64, "Cases per device and training step.")
    per_device_eval_batch_size: int = _define_field(256, "Cases per device and evaluation step.")
    logging_steps: float = _define_field(0.05, "Steps between logs; below 1, a fraction of all steps.")
    logging_nan_inf_filter: bool = _define_field(False, "Hide losses that are not finite from the logs.")
    save_total_limit: int | None = _define_field(2, "The maximum number of checkpoints to keep.")
    dataloader_pin_memory: bool = _define_field(False, "Pin the batches in memory.")
    restore_callback_states_from_checkpoint: bool = _define_field(True, "Resume callbacks too, such as early stopping.")
    ddp_find_unused_parameters: bool | None = _define_field(False, "Have DDP search each step for unused parameters.")
    hub_strategy: str = _define_field(
        "end", "When to push. Checkpoints contain pickles, and are never pushed.", choices=["end"]
    )

    def __post_init__(self) -> None:
        self.check_field_values()
        check_unsharded()
        self.remove_unused_columns = False  # the trainer builds its own examples
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(_MINIMIZED_METRICS):
            self.greater_is_better: bool | None = False
        self.use_cpu: bool = self.use_cpu or is_cpu_only()
        try:
            super().__post_init__()
        except ValueError as error:
            raise InputError(str(error)) from error
        check_world_size(self.world_size)
        option = format_option("accelerator_config")
        if self.accelerator_config.dispatch_batches:
            raise InputError(f"dispatch_batches=True in {option} is not supported: each rank collates its own batches")
        if not self.accelerator_config.even_batches and self.world_size > 1:
            raise InputError(f"even_batches in {option} must be True: all ranks take part in every step")
        self._n_gpu = min(self.n_gpu, 1)  # rollouts do not support DataParallel, so each GPU needs a process

    def check_field_values(self) -> None:
        """Raise an `InputError` that names the first field whose value is invalid."""
        has_workers = self.dataloader_num_workers > 0
        worker_requirement = f"unset if {format_option('dataloader_num_workers')} is 0"
        requirements = {  # by field: whether its value is valid, and what is expected
            "logic_loss": (self.logic_loss in LOGIC_LOSSES, f"one of {', '.join(LOGIC_LOSSES)}"),
            "alpha": (0 <= self.alpha <= 1, "between 0 and 1"),
            "logic_warmup_steps": (self.logic_warmup_steps >= 0, "0 or more"),
            "tau": (self.tau > 0, "above 0"),
            "num_rollouts": (self.num_rollouts >= 1, "1 or more"),
            "horizon": (self.horizon is None or self.horizon >= 1, "1 or more"),
            "prefix_lengths": (min(self.prefix_lengths or [0]) >= 0, "0 or more"),
            "prefix_share": (0 < self.prefix_share <= 1, "above 0 and at most 1"),
            "acceptance_epsilon": (self.acceptance_epsilon > 0, "above 0"),
            "rollout_tolerance": (self.rollout_tolerance >= 0, "0 or more"),
            "clean_log_weight": (self.clean_log_weight >= 0, "0 or more"),
            "noisy_log_violation_rate": (0 < self.noisy_log_violation_rate <= 1, "above 0 and at most 1"),
            "feature_dropout": (0 <= self.feature_dropout <= 1, "between 0 and 1"),
            "attribute_dropout": (0 <= self.attribute_dropout <= 1, "between 0 and 1"),
            "attribute_group_lasso": (self.attribute_group_lasso >= 0, "0 or more"),
            "forecast_head_gradient_scale": (self.forecast_head_gradient_scale >= 0, "0 or more"),
            "completion_logit_bias": (math.isfinite(self.completion_logit_bias), "finite"),
            "initial_completion_logit_bias": (math.isfinite(self.initial_completion_logit_bias), "finite"),
            "bias_anneal_ratio": (0 < self.bias_anneal_ratio < 1, "above 0 and below 1"),
            "as_of": (self.as_of != LAST_EVENT, "a timestamp, so that the model can learn where cases end"),
            "attribute": (not isinstance(self.attribute, str), "a list of names"),
            "exclude_attribute": (not isinstance(self.exclude_attribute, str), "a list of names"),
            "learning_rate": (self.learning_rate >= 0, "0 or more"),
            "forecaster_learning_rate": ((self.forecaster_learning_rate or 0) >= 0, "0 or more"),
            "per_device_train_batch_size": (self.per_device_train_batch_size >= 1, "1 or more"),
            "gradient_accumulation_steps": (self.gradient_accumulation_steps >= 1, "1 or more"),
            "per_device_eval_batch_size": (self.per_device_eval_batch_size >= 1, "1 or more"),
            "max_steps": (self.max_steps != 0, "1 or more, or -1 to count epochs"),
            "num_train_epochs": (0 < self.num_train_epochs < math.inf, "above 0 and finite"),
            "weight_decay": (self.weight_decay >= 0, "0 or more"),
            "label_smoothing_factor": (0 <= self.label_smoothing_factor <= 1, "between 0 and 1"),
            "dataloader_num_workers": (self.dataloader_num_workers >= 0, "0 or more"),
            "dataloader_persistent_workers": (
                has_workers or not self.dataloader_persistent_workers,
                worker_requirement,
            ),
            "dataloader_multiprocessing_context": (
                has_workers or self.dataloader_multiprocessing_context is None,
                worker_requirement,
            ),
            "label_names": (self.label_names in (None, ["labels"]), "['labels'], as the trainer collates the batches"),
            "debug": (not self.debug, "empty, as its hooks fail on Boolean and empty tensors"),
            "seed": (0 <= self.seed < 2**32, "between 0 and 2**32 - 1"),
            "hub_strategy": (self.hub_strategy == "end", "'end'"),
            "fsdp": (not self.fsdp, "off, as rollouts need an unsharded model"),
            "parallelism_config": (self.parallelism_config is None, "unset, as rollouts need an unsharded model"),
            "deepspeed": (not self.deepspeed, "off, as rollouts need an unsharded model"),
        }
        for name, (is_valid, expected) in requirements.items():
            if not is_valid:
                raise InputError(f"{format_option(name)} must be {expected}, not {getattr(self, name)!r}")
