"""Each rule's violation rate by group of cases, for `check --by`."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.audit import find_activating_cases
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.violations import iter_violations_by_rule
from hf_ltl.logic.rule_set import RuleSet

_Z_SCORE = NormalDist().inv_cdf(0.975)


def iter_group_rates(
    rules: RuleSet, log_index: LogIndex, case_values: Sequence[Any], finished: bool
) -> Iterator[list[dict[str, Any]]]:
    """Count the violations in each group, among the cases that a rule applies to.

    Args:
        rules: The rules.
        log_index: The indexed log.
        case_values: Each case's group. None is a group too.
        finished: Whether every case has ended, so that a temporary violation is permanent.

    Yields:
        For each rule, the groups that it applies to, in descending order of the interval's lower end. Each has its
        `value`, the counts `applicable`, `lost` and `open`, the `violation_rate` and its 95% Wilson `interval`.
    """
    group_by_value: dict[Any, int] = {}
    groups = np.array([group_by_value.setdefault(value, len(group_by_value)) for value in case_values], np.intp)
    values = list(group_by_value)
    for rule_index, violations in iter_violations_by_rule(rules, log_index, range(len(rules))):
        case_sets = (
            find_activating_cases(rules.members[rule_index], log_index),
            violations.case_indices,
            violations.case_indices[violations.is_permanent | finished],
        )
        totals, violated_counts, lost_counts = (
            np.bincount(groups[cases], minlength=len(values)) for cases in case_sets
        )
        intervals = _compute_wilson_intervals(violated_counts, totals.clip(1))
        yield [
            {
                "value": values[group],
                "applicable": int(totals[group]),
                "lost": int(lost_counts[group]),
                "open": int(violated_counts[group] - lost_counts[group]),
                "violation_rate": float(violated_counts[group] / totals[group]),
                "interval": intervals[group].tolist(),
            }
            for group in np.lexsort((-totals, -intervals[:, 0]))
            if totals[group]
        ]


def _compute_wilson_intervals(counts: NDArray, totals: NDArray) -> NDArray:
    centres = counts + _Z_SCORE**2 / 2
    radii = _Z_SCORE * np.sqrt(counts * (totals - counts) / totals + _Z_SCORE**2 / 4)
    return (np.column_stack([centres - radii, centres + radii]) / (totals[:, None] + _Z_SCORE**2)).round(6).clip(0, 1)
