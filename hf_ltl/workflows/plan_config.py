"""The hyperparameters of `train` that lie outside the trainer: data splits, case weights and early stopping."""

from typing import Annotated

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

type _Fraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class PlanConfig:
    """How a `Plan` splits and weights a log, and when its run stops.

    Args:
        validation_fraction: The fraction of the training cases that is held out for the validation loss.
        min_cases_for_validation: With fewer training cases, none is held out.
        max_validation_cases: The limit on held-out cases, repeats included.
        early_stopping_patience: The number of evaluations without a lower validation loss after which a run stops.
        early_stopping_tolerance: For a model with times, a loss within this fraction of the lowest is equally good.
        target_events_per_batch: Long cases get a smaller batch, so that it has about this many events.
        recency_half_life: Under concept drift, the age at which a case's weight halves, as a fraction of the cases.
        recency_max_weight: The weight of the latest completed case. That of the oldest is 1.
        recency_min_cases: With fewer completed cases, all weights are 1.
        recency_min_gain: The relative gain in a bigram model's cross-entropy that counts as concept drift.
        recency_min_completion_probability: A case that is less likely to have ended keeps a weight of 1.

    Raises:
        ValueError: If a value is out of range.
    """

    validation_fraction: _Fraction = 0.1
    min_cases_for_validation: PositiveInt = 30
    max_validation_cases: PositiveInt = 500
    early_stopping_patience: PositiveInt = 4
    early_stopping_tolerance: NonNegativeFloat = 0.01
    target_events_per_batch: PositiveInt = 4096
    recency_half_life: PositiveFloat = 0.1
    recency_max_weight: PositiveInt = 20
    recency_min_cases: Annotated[int, Field(ge=2)] = 100
    recency_min_gain: _Fraction = 0.01
    recency_min_completion_probability: _Fraction = 0.9


DEFAULT_PLAN_CONFIG = PlanConfig()
