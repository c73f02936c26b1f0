"""The `evaluate` module for edit distance."""

from hf_ltl.evaluation.metrics.base import TraceMetric
from hf_ltl.evaluation.protocols import Protocol, Traces


class Distance(TraceMetric):
    """The mean edit distance to the reference: the number of insertions, deletions, substitutions and transpositions.

    Args:
        predictions: The predicted suffixes, as lists of activities.
        references: The true suffixes.
        protocol: With "whole-trace", `predictions` and `references` are complete traces, prefix included.

    Returns:
        The mean, under the key `distance`.

    Raises:
        InputError: If `predictions` is empty, or `protocol` is unknown.
    """

    output_key = "distance"

    def score_examples(self, predictions: Traces, references: Traces, protocol: str = "suffix") -> list[int]:
        pairs = zip(predictions, references, strict=True)
        evaluation_protocol = Protocol(protocol)
        comparisons = [
            evaluation_protocol.compare_suffixes((), prediction, reference) for prediction, reference in pairs
        ]
        return [distance for distance, _ in comparisons]
