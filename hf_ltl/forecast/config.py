"""The hyperparameters that define a forecaster. They are saved with its weights."""

from typing import Annotated

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class ForecasterConfig:
    """The sizes of the feature encoders and the forecasting heads.

    Attributes:
        head_size: The width of the hidden layer that the time and attribute heads share.
        max_categories: The number of an attribute's most frequent values that get their own code.
        min_category_count: A rarer value gets the code `OTHER`, which trains the model for unseen values.
        num_attribute_bins: The number of quantile bins of a numeric attribute.
        num_inter_event_time_bins: The number of quantile bins in the encoding of the time since the previous event.
        num_case_age_bins: The same for the time since the case started.
        cycles_per_week: The frequencies of the periodic time features. By default: a day, a week and half a week.
        duration_bins_per_doubling: The resolution of the predicted distribution of inter-event times.
        num_duration_segments: Quantiles divide each of its bins into this many segments of equal probability.
        duration_smoothing_std: In bins. The logits of neighbouring bins are coupled by a Gaussian kernel, so that few
            cases are enough to shift a distribution.
        neighbour_bin_weight: In the baseline distribution, the fraction of a bin's count that each neighbour gets.
        max_tracked_activities: The number of activities whose next time the hazard head predicts.
        num_hazard_bins: The maximum number of bins of those times.
        num_hazard_basis_functions: The hazard head's logits are piecewise linear over the bins, with this many knots.
        num_hazard_input_bins: The number of quantile bins of each of its times and inter-case features.
        hazard_hidden_size: The width of its layers.
        sample_mixture_weight: In a forecast of times, the weight of the samples' own distribution beside that head's.

    Raises:
        ValueError: If a value is out of range.
    """

    head_size: PositiveInt = 64
    max_categories: Annotated[int, Field(ge=1, le=30_000)] = 254  # codes are int16
    min_category_count: PositiveInt = 5
    num_attribute_bins: Annotated[int, Field(ge=2, le=30_000)] = 32
    num_inter_event_time_bins: PositiveInt = 6
    num_case_age_bins: PositiveInt = 10
    cycles_per_week: tuple[PositiveInt, ...] = (7, 1, 2)
    duration_bins_per_doubling: PositiveInt = 2
    num_duration_segments: PositiveInt = 8
    duration_smoothing_std: PositiveFloat = 1.5
    neighbour_bin_weight: Annotated[float, Field(ge=0)] = 0.05
    max_tracked_activities: PositiveInt = 32
    num_hazard_bins: Annotated[int, Field(ge=2)] = 40
    num_hazard_basis_functions: Annotated[int, Field(ge=2)] = 20
    num_hazard_input_bins: Annotated[int, Field(ge=3)] = 32
    hazard_hidden_size: PositiveInt = 64
    sample_mixture_weight: Annotated[float, Field(ge=0, le=1)] = 0.25
