"""A model's forecast for a set of prefixes, scored beside the baseline's on what followed."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.case_forecasts import CaseForecasts, compute_forecast
from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.baselines import KaplanMeierTable
from hf_ltl.evaluation.forecast_metrics import Metrics, TimeOutcomes, compute_risk_metrics, compute_time_metrics
from hf_ltl.evaluation.outcomes import ObservedCases, observe_rule_outcomes
from hf_ltl.evaluation.prefixes import compute_remaining_seconds, sample_prefixes
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import get_last_observation_times


def evaluate_forecast(
    predictor: Predictor,
    cases: ObservedCases,
    train_cases: ObservedCases | None,
    max_prefixes: int,
    options: DecodingOptions,
    progress: bool,
) -> Metrics:
    """Evaluate the forecast on prefixes of held-out cases, each with its last event as the cutoff time.

    The prefixes include the complete cases. Otherwise every prefix would be known to continue, which biases the risk
    metrics.

    Args:
        predictor: The model and its rules.
        cases: The held-out cases.
        train_cases: The cases to fit the baseline on. If it is None or empty, there is no baseline.
        max_prefixes: The maximum number of prefixes to sample.
        options: The decoding options.
        progress: Whether to show a progress bar.

    Returns:
        As for `score_forecast`.
    """
    log = cases.log
    has_times = predictor.feature_extractor.time_encoder and log.times is not None
    if not (has_times or (len(predictor.rules) and predictor.has_forecast)):
        return {}
    case_indices, prefix_lengths = sample_prefixes(log, max_prefixes)
    context = predictor.create_context(log.select(case_indices, prefix_lengths), horizon=None)
    forecast = compute_forecast(predictor, context, options, progress)
    true_seconds = compute_remaining_seconds(log, case_indices, prefix_lengths) if has_times else None
    times = get_last_observation_times(context.log)
    return score_forecast(predictor, context, forecast, times, true_seconds, cases, case_indices, train_cases)


def score_forecast(
    predictor: Predictor,
    context: PredictionContext,
    forecast: CaseForecasts,
    times: NDArray,
    true_seconds: NDArray | None,
    cases: ObservedCases,
    case_indices: NDArray,
    train_cases: ObservedCases | None,
) -> Metrics:
    """Score a forecast, and compare it with the baseline. Each array has shape (num_prefixes,).

    Args:
        predictor: The model and its rules.
        context: The prefixes.
        forecast: The model's forecast for `context`.
        times: The time from which each remaining time counts, in microseconds.
        true_seconds: The time to each case's last event, or NaN if it is not scored. None for a log without times.
        cases: The cases with their later events.
        case_indices: Each prefix's index in `cases`.
        train_cases: The cases to fit the baseline on. If it is None or empty, there is no baseline.

    Returns:
        The metrics under `remaining_time` and `risk`. A key is absent if there is no such forecast to score.
    """
    rules = predictor.rules
    table = None
    if train_cases and len(train_cases.log):
        time_step = None if context.cutoff_time is None else context.time_resolution_seconds * SECOND
        table = KaplanMeierTable(_to_monitored(predictor, train_cases), context.log, times, time_step)
    rule_outcomes = None
    comparison_count = 1
    if len(rules) and predictor.has_forecast:
        monitored_cases = _to_monitored(predictor, cases)
        rule_outcomes = observe_rule_outcomes(
            rules, context.log, context.prefix_verdicts, monitored_cases, case_indices
        )
        comparison_count += int(rule_outcomes.is_scored.any(axis=0).sum())

    metrics: Metrics = {}
    if true_seconds is not None:
        follow_up_seconds = ((cases.end_time or np.inf) - times.astype(float)).clip(0) / SECOND
        time_outcomes = TimeOutcomes(true_seconds, cases.is_running[case_indices], follow_up_seconds)
        baseline_quantiles = table.predict_remaining_time() if table else None
        if time_metrics := compute_time_metrics(
            case_indices, time_outcomes, forecast.remaining_quantiles, baseline_quantiles, comparison_count
        ):
            metrics["remaining_time"] = time_metrics
    if rule_outcomes:
        baseline = table.predict_risks(rules, context.prefix_verdicts.due) if table else None
        metrics["risk"] = compute_risk_metrics(
            rules.names, case_indices, rule_outcomes, forecast.risks, baseline, comparison_count
        )
    return metrics


def _to_monitored(predictor: Predictor, cases: ObservedCases) -> ObservedCases:
    return replace(cases, log=predictor.create_context(cases.log).monitored_log)
