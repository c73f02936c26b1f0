"""Vacuity detection: which cases activate a rule, and which satisfy it only vacuously."""

from collections.abc import Iterator

from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax.declare import RELATIONS
from hf_ltl.logic.syntax.formula import Activity, Compound, Constraint, Formula, Op, get_activities
from hf_ltl.logic.syntax.normal_form import Literal, to_negation_normal_form
lazy from hf_ltl.logic.syntax.printer import unparse


def get_activation_activities(rule: Rule) -> tuple[str, ...] | None:
    """Return the activities that each activate the control-flow `rule`, or None if every case activates it.

    A case that does not activate a rule always satisfies it. For a formula, the candidates are the activities left of
    `->`, and then the negated activities. They are used only if no trace without them violates the formula.
    """
    formula = rule.control_flow_projection
    if isinstance(formula, Constraint):
        relations = RELATIONS.get(formula.template, ())
        return (
            tuple(name for semantics in relations for name in formula.activity_sets[semantics.activation_argument])
            or None
        )
    antecedent_activities = tuple(dict.fromkeys(_iter_antecedent_activities(formula)))
    for names in (antecedent_activities, _get_negated_activities(formula)):
        if names and _accepts_all_traces_without(rule.dfa, names):
            return names
    return None


def suggest_always_operator(rule: Rule) -> str | None:
    """Suggest `G(a -> F b)` for a rule such as `a -> F b`, whose antecedent applies only to the first event.

    Args:
        rule: Any rule.

    Returns:
        The text of the formula under `G`, or None if `rule` is not an implication with a propositional antecedent.
    """
    match rule.formula:
        case Compound(Op.IMPLIES, (antecedent, _)) as formula if _is_propositional(antecedent):
            return unparse(Op.ALWAYS(formula))
    return None


def _is_propositional(formula: Formula) -> bool:
    if isinstance(formula, Compound):
        return formula.op in (Op.AND, Op.OR, Op.NOT) and all(map(_is_propositional, formula.operands))
    return isinstance(formula, Activity)


def _iter_antecedent_activities(formula: Formula) -> Iterator[str]:
    """Yield the activities on the left of the outermost implications."""
    if isinstance(formula, Compound):
        if formula.op is Op.IMPLIES:
            yield from get_activities(formula.operands[0])
        else:
            for operand in formula.operands:
                yield from _iter_antecedent_activities(operand)


def _get_negated_activities(formula: Formula) -> tuple[str, ...]:
    """Return the activities with negative polarity, which are the only ones whose occurrence can violate `formula`."""
    atoms = [
        node.atom for node in to_negation_normal_form(formula) if isinstance(node, Literal) and not node.is_positive
    ]
    return tuple(atom.name for atom in atoms if isinstance(atom, Activity))


def _accepts_all_traces_without(dfa: DFA, activities: tuple[str, ...]) -> bool:
    transitions = dfa.table[:, [symbol not in activities for symbol in dfa.letters]].tolist()
    reachable_states: set[int] = set()
    frontier = set(transitions[0])
    while frontier:
        reachable_states |= frontier
        frontier = {next_state for state in frontier for next_state in transitions[state]} - reachable_states
    return bool(dfa.accepting[list(reachable_states)].all())
