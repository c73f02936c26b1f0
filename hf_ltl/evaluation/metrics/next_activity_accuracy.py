"""The `evaluate` module for next-activity accuracy."""

from hf_ltl.evaluation.metrics.base import TraceMetric
from hf_ltl.evaluation.protocols import Traces


class NextActivityAccuracy(TraceMetric):
    """The fraction of predictions whose first activity is correct.

    Args:
        predictions: The predicted suffixes, as lists of activities. An empty suffix means that the case ends.
        references: The true suffixes.

    Returns:
        The fraction, under the key `next_activity_accuracy`.

    Raises:
        InputError: If `predictions` is empty.
    """

    output_key = "next_activity_accuracy"

    def score_examples(self, predictions: Traces, references: Traces) -> list[bool]:
        pairs = zip(predictions, references, strict=True)
        return [list(prediction[:1]) == list(reference[:1]) for prediction, reference in pairs]
