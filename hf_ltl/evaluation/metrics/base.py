"""The base class of the `evaluate` modules."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from inspect import cleandoc, signature
from statistics import fmean
from typing import Any

import datasets
import evaluate

from hf_ltl.errors import InputError


class DocumentedMetric(evaluate.Metric, ABC):
    """A module whose docstring supplies its `description` and, after the first paragraph, `inputs_description`.

    A base class must stay abstract: `evaluate.load` takes the first concrete class that a script defines or imports.
    """

    @abstractmethod
    def create_features(self) -> Any:
        """Return the `datasets.Features` of the inputs, or a list of alternatives."""

    def _info(self) -> evaluate.MetricInfo:
        description, _, inputs_description = cleandoc(self.__doc__ or "").partition("\n\n")
        return evaluate.MetricInfo(
            description=description, citation="", inputs_description=inputs_description, features=self.create_features()
        )


class TraceMetric(DocumentedMetric):
    """The mean of a per-example score on lists of activities."""

    output_key: str
    input_columns: tuple[str, ...] = ("predictions", "references")

    @abstractmethod
    def score_examples(self, *args: Any, **kwargs: Any) -> Sequence[float]:
        """Return one score per prediction, without the Arrow serialization that `compute` performs."""

    def create_features(self) -> datasets.Features:
        return datasets.Features({name: datasets.List(datasets.Value("string")) for name in self.input_columns})

    def _compute(self, **inputs: Any) -> dict[str, float]:
        if not inputs["predictions"]:
            raise InputError("predictions is empty, so there is no prediction to score")
        for name in {"references", "rules", "protocol"} - signature(self.score_examples).parameters.keys():
            inputs.pop(name, None)  # `evaluate.combine` passes every module's inputs to each module.
        return {self.output_key: fmean(self.score_examples(**inputs))}
