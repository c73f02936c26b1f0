"""The `evaluate` module for compliance."""

from collections.abc import Iterable
from typing import Any

from datasets import Dataset

from hf_ltl.errors import InputError
from hf_ltl.evaluation.metrics.base import TraceMetric
from hf_ltl.evaluation.protocols import Traces
from hf_ltl.logic.rules import Rules


class Compliance(TraceMetric):
    """The fraction of traces that satisfy every rule.

    Args:
        predictions: Complete traces, prefix included, as lists of activities.
        rules: A `Rules` object, or rule strings.
        **columns: `timestamps`, `attributes` or `case_attributes`, as in `load_log`, for rules with time or data
            conditions.

    Returns:
        The fraction, under the key `compliance`.

    Raises:
        InputError: If `predictions` is empty, `rules` is missing, or a column's length differs from `predictions`.
    """

    output_key = "compliance"
    input_columns = ("predictions",)

    def score_examples(
        self, predictions: Traces, rules: Rules | Iterable[str] | None = None, **columns: Any
    ) -> list[bool]:
        if rules is None:
            raise InputError("compliance needs the rules: pass rules=[...] to compute")
        columns = {name: list(column) for name, column in columns.items()}
        for name, column in columns.items():
            if len(column) != len(predictions):
                raise InputError(f"{name} has length {len(column)}, but predictions has length {len(predictions)}")
        cases = Dataset.from_dict({"activities": predictions, **columns}) if columns else predictions
        return Rules.coerce(rules).holds(cases)
