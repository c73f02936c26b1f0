"""Comparisons of sampled risks: between possible next steps, and with an earlier cutoff time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Z_SCORE = 1.645
_MIN_RISK_CHANGE = 0.1


def exceeds_sampling_error(first_risks: ArrayLike, second_risks: ArrayLike, num_samples: int) -> NDArray[np.bool_]:
    """Return whether two estimates from `num_samples` independent samples each differ by more than chance."""
    risks = np.array(np.broadcast_arrays(first_risks, second_risks), float)
    smoothed_risks = (risks * num_samples + 1) / (num_samples + 2)
    variances = (smoothed_risks * (1 - smoothed_risks)).sum(axis=0) / num_samples
    return abs(risks[0] - risks[1]) > _Z_SCORE * np.sqrt(variances)


def exceeds_paired_sampling_error(differences: NDArray, num_samples: int) -> NDArray[np.bool_]:
    """The same for paired samples, of which only the fraction `abs(differences)` differ in their outcome."""
    return abs(differences) * num_samples > _Z_SCORE**2 * (1 - abs(differences))


def rank_steps(entries: Sequence[dict[str, Any]], num_samples: int) -> None:
    """Give each what-if entry a `rank`, from 1 for the lowest risk. Neighbours within sampling error share a rank.

    The rank is None if all of them share it, or if the risk is unknown.
    """
    ranked_entries = sorted(
        (entry for entry in entries if entry["overall_risk"] is not None), key=lambda entry: entry["overall_risk"]
    )
    risks = [entry["overall_risk"] for entry in ranked_entries]
    ranks = np.r_[1, exceeds_sampling_error(risks[:-1], risks[1:], num_samples)].cumsum().tolist()
    for entry in entries:
        entry["rank"] = None
    for entry, rank in zip(ranked_entries, ranks, strict=False):
        entry["rank"] = rank if ranks[-1] > 1 else None


def classify_change(
    prediction: dict[str, Any], previous_risk: float | None, previous_lost_rules: set[str], num_samples: int
) -> str | None:
    """Return the prediction key `change` of a case that had started at the earlier cutoff time."""
    if not previous_lost_rules.issuperset(prediction["lost_rules"]):
        return "newly_lost"
    risk = prediction["overall_risk"]
    if risk is None or previous_risk is None or abs(risk - previous_risk) < _MIN_RISK_CHANGE:
        return None
    if not exceeds_sampling_error(risk, previous_risk, num_samples):
        return None
    return "risk_up" if risk > previous_risk else "risk_down"
