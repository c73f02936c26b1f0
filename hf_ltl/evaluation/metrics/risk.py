"""The `evaluate` module for risk."""

from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np

from hf_ltl.errors import InputError
from hf_ltl.evaluation.forecast_metrics import compute_auc
from hf_ltl.evaluation.metrics.base import DocumentedMetric


class Risk(DocumentedMetric):
    """The Brier score and the AUC of one rule's risks.

    Args:
        predictions: The probabilities of a violation.
        references: Whether each case violated the rule, as Booleans or as 0 and 1.

    Returns:
        `brier`, the violation `rate`, that constant's `hindsight_rate_brier`, and `auc`, which is None with one class.

    Raises:
        InputError: If `predictions` is empty, or a value is out of range.
    """

    def create_features(self) -> datasets.Features:
        return datasets.Features(predictions=datasets.Value("float64"), references=datasets.Value("float64"))

    def _compute(self, predictions: Sequence[float], references: Sequence[float], **_: Any) -> dict[str, float | None]:
        risks = np.array(predictions, float)
        labels = np.array(references, float)
        if not (len(risks) and ((risks >= 0) & (risks <= 1)).all() and np.isin(labels, (0, 1)).all()):
            raise InputError("predictions must be probabilities, and references 0 or 1, with at least one of each")
        return {
            "brier": float(((risks - labels) ** 2).mean()),
            "auc": compute_auc(risks, labels == 1),
            "rate": float(labels.mean()),
            "hindsight_rate_brier": float(labels.var()),
        }
