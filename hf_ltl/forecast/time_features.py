"""Encoding of an event's time as input features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.durations import BaselineDurationPMF
from hf_ltl.forecast.events import DAY_SECONDS, WEEK_SECONDS, EventBatch
from hf_ltl.forecast.weekly_profile import NUM_WEEKLY_BINS, count_weekly_events


class TimeFeatureEncoder(nn.Module):
    """Encodes the inter-event time, the case's age, the time of day and the time of week.

    Durations get a piecewise linear encoding over quantile bins, which trains quickly and is constant outside the
    training range. The date is no feature: a network that reads it overfits to the inter-event times of one season.

    Args:
        num_activities: The number of activities that the model knows.
        config: The number of bins, and the periods.
        training_span: The start of the training log's first and last day, in seconds since 1970.
        is_date_only: Whether the training log has dates without times of day.

    Attributes:
        num_features: The width of the encoding.
        origins: `(num_features, 1)` is subtracted from each feature's input, and `slopes` then scales it.
        baseline_pmf: The baseline distribution of inter-event times.
        weekly_counts: `(num_activities, NUM_WEEKLY_BINS)` the training events in each half-hour of the week.
    """

    def __init__(
        self, num_activities: int, config: ForecasterConfig, training_span: tuple[float, float], is_date_only: bool
    ) -> None:
        super().__init__()
        self.training_span = training_span
        self.is_date_only = is_date_only
        self._bin_counts = (config.num_inter_event_time_bins, config.num_case_age_bins)
        self._group_sizes = [1, sum(self._bin_counts), 2 * len(config.cycles_per_week)]
        self.num_features = sum(self._group_sizes)
        clock_indices = np.repeat([2, 0, 1, 2], [1, *self._bin_counts, 2 * len(config.cycles_per_week)])
        self._clock_indices = nn.Buffer(torch.from_numpy(clock_indices), persistent=False)
        self.origins = nn.Buffer(torch.zeros(self.num_features, 1))
        self.slopes = nn.Buffer(torch.zeros(self.num_features, 1))
        self.baseline_pmf = BaselineDurationPMF(num_activities, config)
        self.weekly_counts = nn.Buffer(torch.zeros(num_activities, NUM_WEEKLY_BINS, dtype=torch.int32))

    @classmethod
    def fit(
        cls,
        events: EventBatch,
        num_activities: int,
        config: ForecasterConfig,
        is_date_only: bool,
        operational_events: EventBatch | None = None,
    ) -> Self | None:
        """Fit the quantile bins and the baseline PMF.

        Args:
            events: The training cases.
            num_activities: The number of activities that the model knows.
            config: The number of bins, and the periods.
            is_date_only: Whether the training log has dates without times of day.
            operational_events: The same cases in operational time, if the model measures that. It has no weeks, so
                the periodic features are then constant.

        Returns:
            The encoder, or None if no inter-event time is known.
        """
        is_known = np.isfinite(events.inter_event_times)
        if not is_known.any():
            return None
        first_day, last_day = np.array([np.nanmin(events.times), np.nanmax(events.times)]) // DAY_SECONDS * DAY_SECONDS
        encoder = cls(num_activities, config, (float(first_day), float(last_day)), is_date_only)
        encoder.weekly_counts.copy_(torch.from_numpy(count_weekly_events(events, num_activities)))
        events = operational_events or events
        inter_event_times = events.inter_event_times[is_known]
        case_ages = events.times - events.start_times[events.cases]
        bin_edges = []
        for durations, bin_count in zip((inter_event_times, case_ages), encoder._bin_counts, strict=True):
            log_durations = np.log1p(durations[durations > 0])
            log_durations = log_durations[np.isfinite(log_durations)]
            quantiles = np.quantile(log_durations if len(log_durations) else [0], np.linspace(0, 1, bin_count + 1))
            bin_edges.append([quantiles[:-1] - 1e-3, quantiles[1:]])
        origins, slopes = compute_affine_maps(np.hstack(bin_edges), config.cycles_per_week)
        if operational_events:
            slopes[-2 * len(config.cycles_per_week) :] = 0
        encoder.origins.copy_(torch.from_numpy(origins))
        encoder.slopes.copy_(torch.from_numpy(slopes))
        encoder.baseline_pmf.fit(events.symbols[is_known], inter_event_times)
        return encoder

    def forward(self, clocks: Tensor) -> Tensor:
        """Compute the time features of events.

        Args:
            clocks: `(num_events, 3)` as in `EventBatch.clocks`.

        Returns:
            `(num_events, num_features)`, with 0 for the features that depend on a missing value.
        """
        columns = clocks.T.clamp(min=0).contiguous()  # Features are rows, so that each operation runs along the events.
        columns[:2].log1p_()
        features = columns.index_select(0, self._clock_indices).sub_(self.origins).mul_(self.slopes)
        indicator, piecewise_linear_encoding, waves = features.split_with_sizes(self._group_sizes)
        indicator.add_(1)  # It is NaN where the time is missing.
        piecewise_linear_encoding.clamp_(-0.5, 0.5)
        waves.sin_().mul_(0.5)
        return features.nan_to_num_(0).T


def compute_affine_maps(quantile_bin_edges: NDArray, cycles_per_week: Sequence[int]) -> tuple[NDArray, NDArray]:
    """Compute the `origins` and `slopes` of a `TimeFeatureEncoder`.

    Args:
        quantile_bin_edges: `(2, num_quantile_bins)` the lower and upper edge of each bin, as log1p of seconds.
        cycles_per_week: The frequencies. Each gives a sine, and then each gives a cosine.

    Returns:
        Two `(num_features, 1)` arrays.
    """
    lower_edges, upper_edges = quantile_bin_edges
    bin_widths = np.maximum(upper_edges - lower_edges, 1e-3)
    periods = WEEK_SECONDS / np.array(cycles_per_week)
    origins = np.r_[0, lower_edges + bin_widths / 2, 0 * periods, -periods / 4]
    slopes = np.r_[0, 1 / bin_widths, np.tile(2 * np.pi / periods, 2)]
    return origins[:, None], slopes[:, None]
