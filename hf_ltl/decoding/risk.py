"""Monte Carlo estimates of each rule's risk of violation, and of the remaining time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.calibration import calibrate_samples
from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.decoder import DecodeTask, RequestBatch
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.samples import Samples
from hf_ltl.decoding.timed import TimedDecoder
from hf_ltl.decoding.tree import Hypotheses
from hf_ltl.decoding.workload import WorkloadMoments, compute_moments
from hf_ltl.logic.monitor.horizon import find_lost_by
from hf_ltl.logs.event_log import NO_TIME

QUANTILES = {"low": 0.1, "median": 0.5, "high": 0.9}


class CaseStatus(NamedTuple):
    """What one forward pass over a prefix determines.

    Attributes:
        running_probability: The probability that the case has not ended. A stalled case has not.
        continuation_probability: The probability of another event without intervention, which determines the risks.
        is_stalled: Whether the censoring time was ignored in `running_probability`.
        has_ended: Whether the case counts as completed, so that no suffix is decoded.
        next_probabilities: `(num_activities,)` the forecasting head's probabilities, or None if the case has ended.
    """

    running_probability: float
    continuation_probability: float
    is_stalled: bool
    has_ended: bool
    next_probabilities: NDArray | None


class RiskForecast(NamedTuple):
    """The forecast for each request. Until `marginalize_over_completion`, it assumes that the case has another event.

    Attributes:
        risks: `(num_requests, num_rules)` the probability that the completed case violates each rule.
        overall_risks: `(num_requests,)` the probability of violating any rule that is not permanently violated yet.
        horizon_risks: `(num_requests,)` the same within the context's horizon. Without times, `overall_risks`.
        remaining_seconds: `(num_requests, num_quantiles)` the `QUANTILES` of the remaining time in seconds, or NaN.
        next_activity_factors: `(num_requests, num_activities)` how much the hazard head has raised the weight of the
            samples that start with each activity.
        workload: The counts within the horizon, if there is one and there are times.
    """

    risks: NDArray
    overall_risks: NDArray
    horizon_risks: NDArray
    remaining_seconds: NDArray
    next_activity_factors: NDArray
    workload: WorkloadMoments | None = None

    @classmethod
    def create_empty(cls, decoder: TimedDecoder, num_requests: int) -> RiskForecast:
        """Return a forecast with no risk and no time."""
        return cls(
            np.zeros((num_requests, len(decoder.rules))),
            np.zeros(num_requests),
            np.zeros(num_requests),
            np.full((num_requests, len(QUANTILES)), np.nan),
            np.ones((num_requests, len(decoder.step_model.activities))),
        )

    def select(self, rows: list[int] | int) -> RiskForecast:
        """Index every array by `rows`."""
        *arrays, workload = self
        selected_workload = workload and WorkloadMoments(*(array[rows] for array in workload))
        return RiskForecast._make([*(np.asarray(array)[rows] for array in arrays), selected_workload])


def create_forecast_task(decoder: TimedDecoder, requests: RequestBatch, options: DecodingOptions) -> DecodeTask:
    """Create the task that samples unconstrained suffixes from the forecasting head.

    Args:
        decoder: The decoder that will run the task.
        requests: The prefixes.
        options: The source of `num_samples` and `seed`. `max_events` only applies if it exceeds its default, because a
            lower limit on the predicted suffix does not make a case complete earlier.

    Returns:
        The task, with a feature sampler if there are times or values to sample.
    """
    max_events = options.max_events if (options.max_events or 0) > decoder.longest_trace else None
    options = replace(options, decoding="consensus", enforce=False, temperature=1.0, max_events=max_events)
    feature_sampler = decoder.create_feature_sampler(requests, options.num_samples, options.seed)
    return DecodeTask(requests, options, feature_sampler, use_forecast_head=True)


def estimate_risk(decoder: TimedDecoder, task: DecodeTask, batch_hypotheses: list[Hypotheses]) -> RiskForecast:
    """Estimate a rule's risk as the weighted fraction of the samples that violate it.

    Args:
        decoder: The decoder that ran `task`.
        task: From `create_forecast_task`.
        batch_hypotheses: The task's output.

    Returns:
        The forecast for each of the task's requests.
    """
    rules = decoder.rules
    num_requests = len(task.requests)
    context = task.requests[0].required_context
    case_indices = np.array([request.case_index for request in task.requests])
    forecast = RiskForecast.create_empty(decoder, num_requests)
    has_times = bool(task.feature_sampler and decoder.feature_extractor.time_encoder and context.log.times is not None)
    calibration = None
    if task.feature_sampler and has_times:
        total_seconds = task.feature_sampler.samples.compute_total_seconds().reshape(num_requests, -1)
        is_timed = context.cutoff_times[case_indices] != NO_TIME
        forecast.remaining_seconds[is_timed] = _estimate_quantiles(total_seconds[is_timed])
        if head := decoder.hazard_head:
            calibration = calibrate_samples(
                head, task.requests, task.feature_sampler.model_samples, [*QUANTILES.values()]
            )
        if calibration:
            forecast.remaining_seconds[calibration.request_indices] = calibration.remaining_seconds
    has_horizon = has_times and context.horizon is not None and task.requests[0].forced_activity is None
    if not (len(rules) or has_horizon):
        return forecast

    feature_sampler = task.feature_sampler if has_horizon or calibration or not rules.is_control_flow else None
    samples, request_indices, weights = decoder.collect_samples(task.requests, batch_hypotheses, feature_sampler)
    if calibration:
        weights.reshape(num_requests, -1)[calibration.request_indices] = calibration.sample_weights
        _measure_reweighting(forecast.next_activity_factors, samples, request_indices, weights)
    is_newly_lost = np.zeros((len(weights), len(rules)), bool)
    if len(rules):
        completed_log = context.append_suffixes(samples)
        is_violated = ~rules.verdicts(completed_log)
        sample_indices, rule_indices = np.nonzero(is_violated)
        np.add.at(forecast.risks, (request_indices[sample_indices], rule_indices), weights[sample_indices])
        is_newly_lost = is_violated & ~context.prefix_verdicts.lost[samples.case_indices]
        forecast.overall_risks[:] = np.bincount(request_indices, weights * is_newly_lost.any(axis=1))
        cutoff_times = context.cutoff_times[samples.case_indices]
        rows = np.flatnonzero(is_newly_lost.any(axis=1) & (cutoff_times != NO_TIME) & has_horizon)
        if len(rows):
            is_newly_lost[rows] &= find_lost_by(rules, completed_log.select(rows), cutoff_times[rows] + context.horizon)
        forecast.horizon_risks[:] = np.bincount(request_indices, weights * is_newly_lost.any(axis=1))
    if not has_horizon:
        return forecast
    timed_weights = weights.reshape(num_requests, -1) * is_timed[:, None]
    return forecast._replace(workload=compute_moments(context, samples, timed_weights, is_newly_lost))


def marginalize_over_completion(
    context: PredictionContext, case_indices: NDArray, statuses: Sequence[CaseStatus], forecast: RiskForecast
) -> RiskForecast:
    """Combine the forecast of a running case with the verdicts of a case that has no further event.

    Args:
        context: The prefixes.
        case_indices: `(num_requests,)` each request's case.
        statuses: Each request's status.
        forecast: From `estimate_risk`.

    Returns:
        The forecast with unconditional risks and workload. The remaining time stays conditional.
    """
    continuation = np.array([status.continuation_probability for status in statuses])
    is_lost = context.prefix_verdicts.lost[case_indices]
    is_open = ~context.is_satisfied[case_indices] & ~is_lost
    is_due = is_open
    if forecast.workload:
        due_times = context.prefix_verdicts.due[case_indices]
        cutoff_times = context.cutoff_times[case_indices, None]
        is_due = is_open & (
            ((due_times != NO_TIME) & (due_times < cutoff_times + context.horizon)) | (cutoff_times == NO_TIME)
        )
        stalled_probabilities = np.array([status.running_probability for status in statuses]) - continuation
        means, mean_squares, daily_means = ((continuation * array.T).T for array in forecast.workload)
        for array in (means, mean_squares):
            array[:, 1 : 1 + is_due.shape[1]] += stalled_probabilities[:, None] * is_due
        forecast = forecast._replace(workload=WorkloadMoments(means, mean_squares, daily_means))
    return forecast._replace(
        risks=np.where(is_lost, 1, is_open + continuation[:, None] * (forecast.risks - is_open)),
        overall_risks=continuation * forecast.overall_risks + (1 - continuation) * is_open.any(axis=1),
        horizon_risks=continuation * forecast.horizon_risks + (1 - continuation) * is_due.any(axis=1),
    )


def _measure_reweighting(factors: NDArray, samples: Samples, request_indices: NDArray, weights: NDArray) -> None:
    """Write to `factors` the mean weight of the samples that start with each activity, relative to equal weights."""
    rows = np.flatnonzero(samples.lengths)
    cells = request_indices[rows] * factors.shape[1] + samples.symbols[samples.start_indices[rows]]
    counts = np.bincount(cells, minlength=factors.size)
    weight_sums = np.bincount(cells, weights[rows] * len(weights) / len(factors), factors.size)
    np.divide(weight_sums, counts, out=factors.ravel(), where=counts > 0)


def _estimate_quantiles(seconds: NDArray) -> NDArray:
    """Reduce `(num_requests, num_samples)` to `(num_requests, num_quantiles)`.

    The median is a kernel-weighted mean of the middle order statistics on a log scale. For a bimodal distribution, a
    single order statistic would jump between the modes with the sampling noise.
    """
    low, _, high = np.quantile(seconds, [*QUANTILES.values()], axis=1)
    num_samples = seconds.shape[1]
    weights = np.exp(-2 * (np.arange(num_samples) - (num_samples - 1) / 2) ** 2 / num_samples)
    median = np.expm1(np.log1p(np.sort(seconds, axis=1)) @ weights / weights.sum())
    return np.stack([low, median.clip(low, high), high], axis=1)
