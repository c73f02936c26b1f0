"""Conformance statistics of a log, for each rule and for all rules together."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.table import PERMANENTLY_VIOLATED, SATISFIED, get_variants
from hf_ltl.logic.monitor.activation import get_activation_activities
from hf_ltl.logic.monitor.log_index import NO_EVENT, CutoffTimes, LogIndex
from hf_ltl.logic.monitor.mp_declare import Violations, find_activations
from hf_ltl.logic.monitor.violations import iter_violations_by_rule
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logic.syntax.declare import RELATIONS
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.spaces import normalize_spaces

_MAX_BATCH_ELEMENTS = 1 << 24  # variants × rules in memory at once


@dataclass(frozen=True)
class Example:
    """A case that violates a rule.

    Args:
        row: The zero-based index of the case.
        event: The zero-based index of the violating event in the case, or None if no single event is the cause.
        activity: The activity of that event, or None.
    """

    row: int
    event: int | None
    activity: str | None


@dataclass(frozen=True)
class RuleAudit:
    """The case counts of one rule. `satisfied` and `broken` sum to the number of cases.

    Args:
        text: The rule's text.
        activated: The number of cases that the rule applies to: those in its scope that activate it. They include
            all that violate it.
        satisfied: The number of cases that satisfy it, which includes those that it does not apply to.
        broken: The number of cases that violate it.
        example: The first case that violates it, if any.
        name: Its label, or its text if it has no label.
        lost: The number of cases that violate it permanently. The rest of `broken` violate it temporarily.
    """

    text: str
    activated: int
    satisfied: int
    broken: int
    example: Example | None
    name: str
    lost: int


@dataclass(frozen=True)
class Audit:
    """The result of `Rules.audit`.

    Args:
        cases: The number of cases.
        compliant_cases: The number of cases that satisfy every rule.
        unseen_activities: The rules' activities that do not occur in the log.
        conflict: The names of a minimal unsatisfiable subset of the rules. Empty if the rules are satisfiable, and
            None if the search exceeded its budget.
        rules: The counts of each rule, in order.
    """

    cases: int
    compliant_cases: int
    unseen_activities: list[str]
    conflict: list[str] | None
    rules: list[RuleAudit]


def audit_log(rules: RuleSet, log: Any, as_of: CutoffTimes = None) -> Audit:
    """Implement `Rules.audit`."""
    log_index = rules.index_log(log, as_of)
    variants, variant_indices = get_variants(log_index.log)
    plain_rules = rules if rules.is_control_flow else RuleSet(rule for rule in rules.members if rule.is_control_flow)
    rule_audits, is_compliant = _audit_control_flow_rules(plain_rules, variants, variant_indices)
    for rule_index, violations in iter_violations_by_rule(rules, log_index, rules.clause_indices):
        rule_audit, is_satisfied = _audit_violations(rules.members[rule_index], violations, log_index)
        rule_audits.insert(rule_index, rule_audit)
        is_compliant &= is_satisfied
    return Audit(
        cases=len(variant_indices),
        compliant_cases=int(is_compliant.sum()),
        unseen_activities=rules.find_unseen(chain.from_iterable(variants)),
        conflict=[] if is_compliant.any() else _find_conflict(rules),
        rules=rule_audits,
    )


def find_activating_cases(rule: Rule, log_index: LogIndex) -> NDArray[np.bool_]:
    """Return whether each case is in the scope of `rule` and activates it, with shape (num_cases,)."""
    event_groups = []
    if mp_constraint := rule.mp_declare_constraint:
        relations = RELATIONS.get(mp_constraint.constraint.template, ())
        event_groups = [
            find_activations(mp_constraint, log_index, semantics.activation_argument) for semantics in relations
        ]
    elif names := get_activation_activities(rule.unscoped):
        event_groups = [log_index.find_events(names)]
    is_activated = np.full(len(log_index.log), not event_groups)
    for events in event_groups:
        is_activated[log_index.cases[events]] = True
    return is_activated & log_index.attributes.evaluate_scope(rule.scope) if rule.scope else is_activated


def _audit_violations(rule: Rule, violations: Violations, log_index: LogIndex) -> tuple[RuleAudit, NDArray[np.bool_]]:
    """Return the counts of `rule` from its one violation per case, and for each case whether it satisfies the rule."""
    log = log_index.log
    is_satisfied = log.lengths > 0
    is_satisfied[violations.case_indices] = False

    example = None
    if len(violations.case_indices):
        case_index = int(violations.case_indices[0])
        event_index = int(violations.event_indices[0])
        if event_index == NO_EVENT:
            example = Example(case_index, None, None)
        else:
            index_in_case = event_index - int(log.case_offsets[case_index])
            example = Example(case_index, index_in_case, log.traces[case_index][index_in_case])

    rule_audit = RuleAudit(
        text=rule.text,
        activated=int(find_activating_cases(rule, log_index).sum()),
        satisfied=int(is_satisfied.sum()),
        broken=int((~is_satisfied).sum()),
        example=example,
        name=rule.name,
        lost=int(violations.is_permanent.sum()),
    )
    return rule_audit, is_satisfied


def _audit_control_flow_rules(
    rules: RuleSet, variants: EventLog, variant_indices: NDArray
) -> tuple[list[RuleAudit], NDArray[np.bool_]]:
    """Return the counts of each rule, and for each case whether it satisfies all `rules`."""
    _, first_case_indices, case_counts = np.unique(variant_indices, return_index=True, return_counts=True)

    violation_counts = np.zeros(len(rules), int)
    permanent_counts = np.zeros(len(rules), int)
    witnesses = np.full(len(rules), -1)  # the first variant that violates each rule
    is_compliant = np.ones(len(variants), bool)
    batch_size = _MAX_BATCH_ELEMENTS // len(rules.dfas) + 1
    for start in range(0, len(variants), batch_size):
        batch = np.arange(start, min(start + batch_size, len(variants)))
        verdicts = rules.transitions.compute_final_values(variants.select(batch), rules.transitions.state_verdicts)
        is_compliant[batch] = ~verdicts.any(axis=1)
        is_violated = verdicts[:, : len(rules)] != SATISFIED
        violation_counts += np.einsum("v,vr->r", case_counts[batch], is_violated)
        columns = np.flatnonzero(violation_counts)
        permanent_counts[columns] += np.einsum(
            "v,vr->r", case_counts[batch], verdicts[:, columns] == PERMANENTLY_VIOLATED
        )
        is_first_violation = (witnesses < 0) & (violation_counts > 0)
        witnesses[is_first_violation] = start + is_violated[:, is_first_violation].argmax(axis=0)

    examples = {}
    violated_indices = np.flatnonzero(violation_counts)
    _, event_indices = rules.transitions.run_pairs(variants, witnesses[violated_indices], violated_indices)
    for rule_index, event_index in zip(violated_indices.tolist(), event_indices.tolist(), strict=True):
        variant_index = witnesses[rule_index]
        case_index = int(first_case_indices[variant_index])
        if event_index >= 0:
            examples[rule_index] = Example(case_index, event_index, variants.traces[variant_index][event_index])
        else:
            examples[rule_index] = Example(case_index, None, None)

    activated_counts = _count_activating_cases(rules, variants, case_counts)
    rule_audits = [
        RuleAudit(
            text=rule.text,
            activated=activated_counts[rule_index],
            satisfied=len(variant_indices) - violation_count,
            broken=violation_count,
            example=examples.get(rule_index),
            name=rule.name,
            lost=int(permanent_counts[rule_index]),
        )
        for rule_index, (rule, violation_count) in enumerate(zip(rules.members, violation_counts.tolist(), strict=True))
    ]
    return rule_audits, is_compliant[variant_indices]


def _count_activating_cases(rules: RuleSet, variants: EventLog, case_counts: np.ndarray) -> list[int]:
    """Count the cases that activate each rule. `case_counts` has shape (num_variants,)."""
    variants_by_activity: dict[str, set[int]] = {name: set() for name in rules.activities}
    for variant_index, variant in enumerate(variants):
        for name in variants_by_activity.keys() & {*variant, *map(normalize_spaces, set(variant))}:
            variants_by_activity[name].add(variant_index)
    activation_sets = [get_activation_activities(rule) for rule in rules.members]
    counts_by_activation_set = {}
    for names in set(activation_sets):
        if names:
            activating_variants = set().union(*(variants_by_activity[name] for name in names))
            counts_by_activation_set[names] = int(case_counts[list(activating_variants)].sum())
    total_count = int(case_counts.sum())
    return [counts_by_activation_set[names] if names else total_count for names in activation_sets]


def _find_conflict(rules: RuleSet) -> list[str] | None:
    try:
        return rules.conflict()
    except LimitError:
        return None
