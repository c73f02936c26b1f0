"""Forecast metrics: error and interval coverage of the remaining time, and Brier score, AUC and calibration of risk."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.evaluation.comparison import compare_losses
from hf_ltl.evaluation.outcomes import RuleOutcomes

type Metrics = dict[str, Any]

_MAX_LISTED_RULES = 60
_NUM_CALIBRATION_BINS = 10
_MIN_CALIBRATION_BIN_SIZE = 10
_MIN_CASES_PER_OUTCOME = 5  # for `better`. The bootstrap cannot see the loss on an outcome that hardly occurs.
_BRIER_TOLERANCE = 1e-3
_TIME_TOLERANCE_SECONDS = 1  # A forecast is rounded to seconds.


class TimeOutcomes(NamedTuple):
    """The true remaining times. Each array has shape (num_predictions,)."""

    seconds: NDArray  # to the case's last event, or NaN if it has no later event
    is_censored: NDArray  # whether the case is running at the end of the log
    follow_up_seconds: NDArray  # to the end of the log


def compute_time_metrics(
    case_indices: NDArray,
    outcomes: TimeOutcomes,
    quantiles: NDArray,
    baseline_quantiles: NDArray | None,
    comparison_count: int = 1,
) -> Metrics | None:
    """Score the predicted remaining times and their baseline.

    To drop the censored cases would keep only the quick ones. If there are any, every true and predicted time is
    capped at the end of the log instead, where a censored case's capped time is known.

    Args:
        case_indices: The case of each prediction, of shape (num_predictions,).
        outcomes: The true remaining times.
        quantiles: The model's forecast in seconds, of shape (num_predictions, 3).
        baseline_quantiles: The baseline's forecast, or None.
        comparison_count: As for `compare_losses`.

    Returns:
        The value of the key `remaining_time`, or None if no prediction has a later event.
    """
    is_scored = np.isfinite(outcomes.seconds) & np.isfinite(quantiles[:, 1])
    if not is_scored.any():
        return None
    targets, is_censored, limits = (column[is_scored] for column in outcomes)
    targets = np.where(is_censored, limits, targets)
    if not is_censored.any():
        limits = np.full(len(targets), np.inf)
    metrics: Metrics = {
        "count": _count_cases(case_indices[is_scored]),
        "censored": _count_cases(case_indices[outcomes.is_censored]),
        "verdict": "unclear",
        "prefixes": len(targets),
    }
    errors = []
    for key_prefix, forecast in (("", quantiles), ("baseline_", baseline_quantiles)):
        if forecast is not None:
            low, median, high = np.minimum(forecast[is_scored].T, limits)
            errors.append(np.abs(median - targets))
            is_covered = (low - _TIME_TOLERANCE_SECONDS < targets) & (targets < high + _TIME_TOLERANCE_SECONDS)
            metrics[f"{key_prefix}error_seconds"] = float(errors[-1].mean())
            metrics[f"{key_prefix}coverage"] = float(is_covered.mean())
    metrics["best_constant_error_seconds"] = float(np.abs(targets - np.median(targets)).mean())
    if baseline_quantiles is not None:
        metrics["verdict"] = compare_losses(
            case_indices[is_scored], errors[0], errors[1], comparison_count, _TIME_TOLERANCE_SECONDS
        )
    return metrics


def compute_risk_metrics(
    rule_names: Sequence[str],
    case_indices: NDArray,
    outcomes: RuleOutcomes,
    risks: NDArray,
    baseline: tuple[NDArray, NDArray] | None,
    comparison_count: int = 1,
) -> Metrics:
    """Score the predicted risks and their baselines.

    Args:
        rule_names: The name of each rule.
        case_indices: The case of each prediction, of shape (num_predictions,).
        outcomes: The predictions to score, and their outcomes.
        risks: The model's risks, of shape (num_predictions, num_rules).
        baseline: The result of `KaplanMeierTable.predict_risks`, or None.
        comparison_count: As for `compare_losses`.

    Returns:
        The value of the key `risk`. Its Brier scores are means over the scored rules. Of many rules, `by_rule` has
        those with the highest Brier scores, and `verdicts` counts all.
    """
    forecasts = {"": risks} | ({"table_": baseline[0]} if baseline else {})
    scored_indices = np.flatnonzero(outcomes.is_scored.any(axis=0))
    brier_scores: dict[str, NDArray] = {}  # by the prefix of the output key, which is empty for the model
    verdicts = ["unclear"] * len(rule_names)
    for index in scored_indices:
        rows = np.flatnonzero(outcomes.is_scored[:, index])
        labels = outcomes.is_violated[rows, index]
        probabilities = {key_prefix: forecast[rows, index] for key_prefix, forecast in forecasts.items()}
        probabilities |= {"hindsight_rate_": labels.mean()} | ({"base_rate_": baseline[1][index]} if baseline else {})
        losses = {key_prefix: (values - labels) ** 2 for key_prefix, values in probabilities.items()}
        for key_prefix, values in losses.items():
            brier_scores.setdefault(key_prefix, np.full(len(rule_names), -1.0))[index] = values.mean()
        if baseline:
            cases = case_indices[rows]
            verdict = compare_losses(cases, losses[""], losses["table_"], comparison_count, _BRIER_TOLERANCE)
            if verdict != "better" or min(map(_count_cases, (cases[labels], cases[~labels]))) >= _MIN_CASES_PER_OUTCOME:
                verdicts[index] = verdict

    metrics_by_rule = []
    priorities = brier_scores.get("", np.zeros(len(rule_names)))
    for index in np.sort(np.argsort(-priorities, kind="stable")[:_MAX_LISTED_RULES]):
        rows = np.flatnonzero(outcomes.is_scored[:, index])
        labels = outcomes.is_violated[rows, index]
        rule_metrics: Metrics = {
            "rule": rule_names[index],
            "count": _count_cases(case_indices[rows]),
            "censored": _count_cases(case_indices[outcomes.is_censored[:, index]]),
            "verdict": verdicts[index],
            "rate": float(labels.mean()) if len(rows) else None,
        }
        for key_prefix, forecast in forecasts.items():
            values = forecast[rows, index]
            rule_metrics[f"{key_prefix}brier"] = float(brier_scores[key_prefix][index]) if len(rows) else None
            rule_metrics[f"{key_prefix}auc"] = compute_auc(values, labels)
            rule_metrics[f"{key_prefix}calibration"] = _compute_calibration_curve(values, labels) if len(rows) else []
        metrics_by_rule.append(rule_metrics)
    return {
        "rules": len(scored_indices),
        "prefixes": int(outcomes.is_scored.any(axis=1).sum()),
        "censored": _count_cases(case_indices[outcomes.is_censored.any(axis=1)]),
        **{f"{key_prefix}brier": float(values[scored_indices].mean()) for key_prefix, values in brier_scores.items()},
        "verdicts": {"better": 0, "worse": 0, "unclear": 0} | Counter(verdicts),
        "by_rule": metrics_by_rule,
    }


def _count_cases(case_indices: NDArray) -> int:
    return len(np.unique(case_indices))


def compute_auc(scores: NDArray, is_positive: NDArray) -> float | None:
    """Compute the area under the ROC curve.

    Args:
        scores: Shape (num_examples,).
        is_positive: The Boolean labels, of shape (num_examples,).

    Returns:
        The probability that a positive scores above a negative, with a tie as half. None if a class is empty.
    """
    positives = scores[is_positive]
    negatives = np.sort(scores[~is_positive])
    if not (len(positives) and len(negatives)):
        return None
    doubled_ranks = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
    return float(doubled_ranks.mean() / 2 / len(negatives))


def _compute_calibration_curve(probabilities: NDArray, labels: NDArray) -> list[list[float]]:
    """Return the mean probability and the fraction of positives in each equal-width bin with enough examples."""
    bins = np.minimum(probabilities * _NUM_CALIBRATION_BINS, _NUM_CALIBRATION_BINS - 1).astype(int)
    bin_sizes = np.bincount(bins)
    means = np.array([np.bincount(bins, probabilities), np.bincount(bins, labels)]) / np.maximum(bin_sizes, 1)
    return means.T[bin_sizes >= min(_MIN_CALIBRATION_BIN_SIZE, bin_sizes.max())].round(3).tolist()
