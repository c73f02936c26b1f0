"""The `evaluate` module for similarity."""

from hf_ltl.evaluation.metrics.base import TraceMetric
from hf_ltl.evaluation.protocols import Protocol, Traces


class Similarity(TraceMetric):
    """The mean of 1 − edit distance / the longer length.

    Args:
        predictions: The predicted suffixes, as lists of activities.
        references: The true suffixes.
        protocol: With "whole-trace", `predictions` and `references` are complete traces, prefix included.

    Returns:
        The mean, under the key `similarity`.

    Raises:
        InputError: If `predictions` is empty, or `protocol` is unknown.
    """

    output_key = "similarity"

    def score_examples(self, predictions: Traces, references: Traces, protocol: str = "suffix") -> list[float]:
        pairs = zip(predictions, references, strict=True)
        evaluation_protocol = Protocol(protocol)
        comparisons = [
            evaluation_protocol.compare_suffixes((), prediction, reference) for prediction, reference in pairs
        ]
        return [similarity for _, similarity in comparisons]
