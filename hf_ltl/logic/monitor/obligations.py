"""What each running case still owes: the activities that would fulfil its open and overdue rules."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.table import get_variants
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.mp_declare import find_missing_targets
from hf_ltl.logic.rule_set import MonitorVerdicts, RuleSet
from hf_ltl.logic.syntax.declare import RELATIONS
from hf_ltl.logs.event_log import NO_TIME, EventLog

type Obligation = tuple[int, tuple[str, ...]]  # a rule's index, and the activities that fulfil it


def list_obligations(
    rules: RuleSet, log: EventLog, verdicts: MonitorVerdicts, activities: Sequence[str]
) -> list[list[Obligation]]:
    """List each case's obligations, in rule order.

    A template owes its target. A formula owes the activities that start a shortest way to satisfy it.

    Args:
        rules: The rules.
        log: The running cases.
        verdicts: Their verdicts. A rule is owed if it is open, or has a due time that has passed.
        activities: The candidates for a formula, besides the activities that the rules name.

    Returns:
        The obligations of each case.
    """
    is_owed = verdicts.open | (verdicts.due != NO_TIME)
    obligations: list[list[Obligation]] = [[] for _ in range(len(log))]
    triples = [
        *_iter_order_obligations(rules, log, is_owed, activities),
        *_iter_target_obligations(rules, log, is_owed),
    ]
    for rule_index, case_index, names in sorted(triples):
        obligations[case_index].append((rule_index, names))
    return obligations


def _iter_order_obligations(
    rules: RuleSet, log: EventLog, is_owed: NDArray[np.bool_], activities: Sequence[str]
) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    rule_indices = np.array([index for index in range(len(rules)) if index not in rules.mp_declare_constraints], int)
    case_indices, columns = np.nonzero(is_owed[:, rule_indices])
    if not len(case_indices):
        return
    table = rules.control_flow_rules.transitions
    variants, variant_indices = get_variants(log)
    states = table.compute_final_values(variants, np.arange(len(table.accepting), dtype=np.int32))
    states = states[variant_indices[case_indices], columns]
    distances = table.unit_distances
    names = np.array(list(dict.fromkeys([*activities, *rules.activities])), object)
    letters = table.encode(names)
    names_by_state = {
        state: tuple(names[distances[table.targets[state, letters]] < distances[state]])
        for state in set(states.tolist())
    }
    yield from zip(
        rule_indices[columns].tolist(), case_indices.tolist(), map(names_by_state.get, states.tolist()), strict=True
    )


def _iter_target_obligations(
    rules: RuleSet, log: EventLog, is_owed: NDArray[np.bool_]
) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    log_index = LogIndex(log)
    for rule_index, rule in rules.mp_declare_constraints.items():
        activity_sets = rule.constraint.activity_sets
        relations = [
            semantics for semantics in RELATIONS.get(rule.constraint.template, ()) if 1 in semantics.directions
        ]
        for case_index in np.flatnonzero(is_owed[:, rule_index]).tolist() if len(relations) < 2 else ():
            yield rule_index, case_index, activity_sets[-1]
        if len(relations) == 2:  # Co-Existence owes whichever side is missing.
            names_by_case: dict[int, dict[str, None]] = {}
            for semantics in relations:
                violations = find_missing_targets(rule, semantics, log_index)
                for case_index in violations.case_indices[violations.is_pending].tolist():
                    names_by_case.setdefault(case_index, {}).update(
                        dict.fromkeys(activity_sets[1 - semantics.activation_argument])
                    )
            for case_index, names in names_by_case.items():
                if is_owed[case_index, rule_index]:
                    yield rule_index, case_index, tuple(names)
