"""The metrics as `evaluate` modules. No command imports this package, because `evaluate` is slow to import."""

from pathlib import Path

from hf_ltl.errors import InputError
from hf_ltl.evaluation.metrics.compliance import Compliance
from hf_ltl.evaluation.metrics.distance import Distance
from hf_ltl.evaluation.metrics.next_activity_accuracy import NextActivityAccuracy
from hf_ltl.evaluation.metrics.remaining_time import RemainingTime
from hf_ltl.evaluation.metrics.risk import Risk
from hf_ltl.evaluation.metrics.similarity import Similarity
from hf_ltl.evaluation.metrics.trainer import TrainerMetrics

__all__ = [
    "METRICS",
    "Compliance",
    "Distance",
    "NextActivityAccuracy",
    "RemainingTime",
    "Risk",
    "Similarity",
    "TrainerMetrics",
    "metric_path",
]

METRICS = ("similarity", "distance", "compliance", "next_activity_accuracy", "remaining_time", "risk")


def metric_path(name: str) -> str:
    """Locate a metric's script for `evaluate.load`.

    Args:
        name: One of `METRICS`.

    Returns:
        The path of the script.

    Raises:
        InputError: If `name` is unknown.
    """
    if name not in METRICS:
        raise InputError(f"unknown metric {name!r}; choose one of {', '.join(METRICS)}")
    return str(Path(__file__).with_name(f"{name}.py"))
