"""The hyperparameters with which the hazard head is fitted."""

from typing import Annotated

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

type _Probability = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class HazardTrainingConfig:
    """How `fit_hazard_head` samples, trains and validates.

    Args:
        max_steps: The limit on the optimizer steps of each model, which take no more than the trainer has. With 0, no
            hazard head is fitted.
        batch_size: Examples per step.
        learning_rate: AdamW's constant learning rate.
        weight_decay: AdamW's weight decay.
        adam_beta2: The decay of AdamW's second moment. It is low because the gradients grow as the hazards sharpen.
        max_grad_norm: Gradients are clipped to this norm. One spike would otherwise spoil the averaged weights.
        group_lasso: The penalty that removes the codes, and the steps of a number, for which the evidence is weak.
        averaging_power: The weights are averaged over the steps, in proportion to the step to about this power.
        num_examples: The number of running cases to sample at past cutoff times.
        max_events: A larger log is represented by a random sample of its cases.
        min_cases: With fewer cases before or after the validation time, no hazard head is fitted.
        validation_fraction: The latest fraction of the examples, on which inputs, steps and shrinkage are chosen.
        min_intercase_gain: The fraction by which inter-case features must lower the validation score. All cases of one
            period share them, so the standard error over cases overstates the evidence.
        group_dropout: The probability that a group of inputs is masked, which teaches the head to do without it.
        table_probability: The probability that all inputs but the last activity and the time since it are masked.
        activity_loss_weight: The total weight of all activities' times, relative to that of the time to the end.
        rule_activity_weight: Within that total, the weight of an activity that a rule names, relative to another.

    Raises:
        ValueError: If a value is out of range.
    """

    max_steps: NonNegativeInt = 480
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 0.015
    weight_decay: NonNegativeFloat = 0.1
    adam_beta2: _Probability = 0.95
    max_grad_norm: PositiveFloat = 3.0
    group_lasso: NonNegativeFloat = 0.35
    averaging_power: PositiveFloat = 4.0
    num_examples: PositiveInt = 45_000
    max_events: PositiveInt = 300_000
    min_cases: PositiveInt = 30
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.3
    min_intercase_gain: _Probability = 0.1
    group_dropout: _Probability = 0.15
    table_probability: _Probability = 0.15
    activity_loss_weight: PositiveFloat = 3.0
    rule_activity_weight: PositiveFloat = 8.0
