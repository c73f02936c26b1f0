"""The `evaluate` module for remaining time."""

from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np

from hf_ltl.errors import InputError
from hf_ltl.evaluation.forecast_metrics import TimeOutcomes, compute_time_metrics
from hf_ltl.evaluation.metrics.base import DocumentedMetric


class RemainingTime(DocumentedMetric):
    """The mean absolute error of remaining times, and the coverage of their intervals.

    Args:
        predictions: The predicted seconds, or a pipeline's `remaining_seconds` with `low`, `median` and `high`.
        references: The true seconds.

    Returns:
        `error_seconds`, `best_constant_error_seconds` in hindsight, and for intervals `coverage`.

    Raises:
        InputError: If `predictions` is empty, or a value is missing or not finite.
    """

    def create_features(self) -> list[datasets.Features]:
        number = datasets.Value("float64")
        quantiles = dict.fromkeys(("low", "median", "high"), number)
        return [datasets.Features(predictions=feature, references=number) for feature in (number, quantiles)]

    def _compute(self, predictions: Sequence[Any], references: Sequence[float], **_: Any) -> dict[str, float]:
        has_intervals = bool(predictions) and all(isinstance(entry, dict) for entry in predictions)
        rows = [
            [entry["low"], entry["median"], entry["high"]] if isinstance(entry, dict) else [entry] * 3
            for entry in predictions
        ]
        quantiles = np.array(rows, float).reshape(-1, 3)
        seconds = np.array(references, float)
        if not (len(seconds) and np.isfinite(quantiles).all() and np.isfinite(seconds).all()):
            raise InputError("predictions and references must be finite numbers of seconds, at least one of each")
        outcomes = TimeOutcomes(seconds, np.zeros(len(seconds), bool), np.full(len(seconds), np.inf))
        metrics = compute_time_metrics(np.arange(len(seconds)), outcomes, quantiles, None) or {}
        return {
            key: metrics[key]
            for key in ("error_seconds", "best_constant_error_seconds", "coverage")[: 2 + has_intervals]
        }
