"""The work that running cases bring within the horizon: completions, violations and events."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.samples import Samples
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.event_log import NO_TIME, get_earliest_times
from hf_ltl.logs.local_time import DAY, EPOCH, SECOND
from hf_ltl.logs.time_zones import MINUTE

_MAX_DAYS = 62  # in `by_day`
_Z_SCORE = NormalDist().inv_cdf(0.9)
_HISTORY_WINDOW_COUNT = 20
_MIN_POSSIBLE_PROBABILITY = 0.001  # A case completes, or loses a rule, at most once.
_MODEL_ERROR = 0.2  # relative to an expected count, and common to all cases


class WorkloadMoments(NamedTuple):
    """Counts within the horizon. The `num_counts` are: the completion, each rule's violation, each activity's events.

    Attributes:
        means: `(..., num_counts)`.
        mean_squares: `(..., num_counts)`.
        daily_means: `(..., 2, num_days)` the completions and the events on each local date.
    """

    means: NDArray
    mean_squares: NDArray
    daily_means: NDArray


def count_days(context: PredictionContext) -> int:
    """Return the number of local dates that the horizon can touch, up to a limit."""
    return min(-(-(context.horizon or 0) // DAY) + 1, _MAX_DAYS)


def compute_moments(
    context: PredictionContext, samples: Samples, weights: NDArray, is_newly_lost: NDArray[np.bool_]
) -> WorkloadMoments:
    """Compute each request's moments, given that its case is running.

    Args:
        context: The prefixes and the horizon.
        samples: The same number of unconstrained suffixes for each request.
        weights: `(num_requests, num_samples)`, with a sum of 1 in each row.
        is_newly_lost: `(num_requests × num_samples, num_rules)` the rules that are lost within the horizon.

    Returns:
        Moments with a leading dimension `num_requests`.
    """
    assert context.horizon
    num_requests, num_samples = weights.shape
    num_activities = len(context.feature_extractor.activities)
    num_days = count_days(context)
    elapsed_times = samples.compute_elapsed_seconds() * SECOND
    is_last = np.zeros(len(elapsed_times), bool)
    is_last[samples.lengths.cumsum()[samples.lengths > 0] - 1] = True
    events = np.flatnonzero(elapsed_times <= context.horizon)
    event_samples = samples.event_samples[events]
    event_weights = weights.ravel()[event_samples]
    event_requests = event_samples // num_samples

    cells, counts = np.unique(event_samples * num_activities + samples.symbols[events], return_counts=True)
    cell_samples, cell_symbols = np.divmod(cells, num_activities)
    activity_means, activity_squares = (
        np.bincount(
            cell_samples // num_samples * num_activities + cell_symbols,
            weights.ravel()[cell_samples] * counts**power,
            num_requests * num_activities,
        ).reshape(num_requests, -1)
        for power in (1, 2)
    )
    completions = np.bincount(event_requests, event_weights * is_last[events], num_requests)
    violations = np.einsum("rs,rsk->rk", weights, is_newly_lost.reshape(num_requests, num_samples, -1))

    times_of_day = (_get_local_cutoff_times(context) % DAY)[samples.case_indices[event_samples]]
    days = (times_of_day + elapsed_times[events]) // DAY
    daily_means = [
        np.bincount(event_requests * num_days + days.clip(max=num_days - 1), day_weights, num_requests * num_days)
        for day_weights in (event_weights * (days < num_days) * is_last[events], event_weights * (days < num_days))
    ]
    return WorkloadMoments(
        np.column_stack([completions, violations, activity_means]),
        np.column_stack([completions, violations, activity_squares]),
        np.stack([means.reshape(num_requests, -1) for means in daily_means], axis=1),
    )


def summarize_workload(context: PredictionContext, moments: Sequence[WorkloadMoments]) -> dict[str, Any]:
    """Sum the cases' unconditional moments into the prediction key `workload`.

    Cases are not independent: a slow week is slow for all. So each variance gets a part that is proportional to the
    squared count, from how much the log's own counts have varied between recent periods of the horizon's length.
    """
    assert context.horizon and context.cutoff_time is not None
    rule_count = len(context.rules)
    activities = context.feature_extractor.activities
    means = np.zeros(1 + rule_count + len(activities))
    variances = np.zeros_like(means)
    daily_means = np.zeros((2, count_days(context)))
    possible_case_counts = np.zeros(1 + rule_count)
    for case_moments in moments:
        possible_case_counts += case_moments.means[: 1 + rule_count] > _MIN_POSSIBLE_PROBABILITY
        means += case_moments.means
        variances += case_moments.mean_squares - case_moments.means**2
        daily_means += case_moments.daily_means
    total_dispersion, *activity_dispersions = _estimate_dispersions(context)
    dispersions = np.r_[[total_dispersion] * (1 + rule_count), activity_dispersions] + _MODEL_ERROR**2
    # The Wilson-Hilferty approximation to the quantiles of a gamma distribution.
    spreads = (variances.clip(0) / means.clip(1e-9) ** 2 + dispersions).clip(max=3) / 9
    lows, highs = (np.rint(means * (1 - spreads + z * np.sqrt(spreads)).clip(0) ** 3) for z in (-_Z_SCORE, _Z_SCORE))
    highs[: 1 + rule_count] = np.minimum(highs[: 1 + rule_count], possible_case_counts)
    completions, *entries = (
        {"expected": round(mean, 2), "low": min(int(low), int(mean)), "high": max(int(high), round(mean))}
        for mean, low, high in zip(means.tolist(), lows, highs, strict=True)
    )
    first_date = EPOCH.date() + timedelta(int(_get_local_cutoff_times(context).max() // DAY))
    return {
        "horizon_seconds": context.horizon // SECOND,
        "completions": completions,
        "violations": dict(zip(context.rules.names, entries[:rule_count], strict=True)),
        "activities": dict(zip(activities, entries[rule_count:], strict=True)),
        "by_day": [
            {"date": (first_date + timedelta(day)).isoformat(), "completions": completion_count, "events": event_count}
            for day, (completion_count, event_count) in enumerate(daily_means.T.round(2).tolist())
        ],
    }


def _get_local_cutoff_times(context: PredictionContext) -> NDArray[np.int64]:
    cutoff_times = np.minimum(context.cutoff_times, context.cutoff_time or np.iinfo(np.int64).max)
    if context.time_resolution_seconds > 1:
        return context.cutoff_times.clip(0)
    return cutoff_times.clip(0) + context.utc_offset_minutes * MINUTE


def _estimate_dispersions(context: PredictionContext) -> NDArray:
    """Return the squared relative variation beyond a Poisson count's: of all events, and then of each activity's.

    In each recent window, it counts the events of the cases that had started before it.
    """
    assert context.horizon and context.cutoff_time is not None
    log = context.log
    assert log.times is not None
    activities = context.feature_extractor.activities
    start_times = get_earliest_times(log.times, log.case_offsets)
    first_time = start_times[start_times != NO_TIME].min(initial=context.cutoff_time)
    window_count = min(_HISTORY_WINDOW_COUNT, (context.cutoff_time - first_time) // context.horizon - 1)
    if window_count < 2:
        return np.zeros(1 + len(activities))
    windows = (context.cutoff_time - log.times.clip(first_time)) // context.horizon
    start_windows = ((context.cutoff_time - start_times.clip(first_time)) // context.horizon).repeat(log.lengths)
    names, codes = encode_dictionary(log.activities)
    symbol_by_name = {name: symbol for symbol, name in enumerate(activities)}
    symbols = np.array([symbol_by_name.get(name, -1) for name in names.to_pylist()])[codes]
    is_counted = (windows >= 0) & (windows < np.minimum(start_windows, window_count)) & (symbols >= 0)
    counts = np.bincount((windows * len(activities) + symbols)[is_counted], minlength=window_count * len(activities))
    counts = counts.reshape(window_count, -1)
    counts = np.column_stack([counts.sum(axis=1), counts])
    mean_counts = counts.mean(axis=0).clip(1e-9)
    # Differences between neighbours leave out a trend, which the running cases already show.
    return (((np.diff(counts, axis=0) ** 2).mean(axis=0) / 2 - mean_counts) / mean_counts**2).clip(0)
