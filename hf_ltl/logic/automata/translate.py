"""Translate one formula to its minimal DFA, over the activities that it names and `OTHER`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.dfa import DFA, WorkBudget, build_product
from hf_ltl.logic.automata.letters import OTHER, Letter
from hf_ltl.logic.syntax.formula import (
    Activity,
    Constraint,
    Formula,
    Op,
    get_activities,
    iter_leaves,
    rename_activities,
)
from hf_ltl.logic.syntax.normal_form import Gate, Literal, to_negation_normal_form

# A state is the residual formula that the rest of the trace must satisfy, in disjunctive normal form: a set of terms.
# A term is a bit set. Bit 0 requires that there is a next event, and bit `i + 1` that subformula `i` holds at it.
type Residual = frozenset[int]
_STRONG_NEXT_BIT = 1
_TRUE_RESIDUAL: Residual = frozenset({0})
_FALSE_RESIDUAL: Residual = frozenset()

_CONNECTIVES: dict[Op, np.ufunc] = {Op.AND: np.logical_and, Op.OR: np.logical_or}


def translate(formula: Formula) -> DFA:
    """Translate an LTLf formula to a DFA.

    Args:
        formula: A formula over activities, which may contain Declare constraints.

    Returns:
        The minimal DFA. Its letters are the formula's activities, followed by `OTHER`.

    Raises:
        LimitError: If the translation exceeds the default `WorkBudget`.
    """
    activities = get_activities(formula)
    try:
        canonical_formula = rename_activities(
            formula, {activity: str(index) for index, activity in enumerate(activities)}
        )
        dfa = translate_canonical_formula(canonical_formula)
    except LimitError as error:
        raise LimitError(f"{error}. Simplify the formula, or split it at & into several rules") from None
    return replace(dfa, letters=(*activities, OTHER))


@lru_cache(128)
def translate_canonical_formula(formula: Formula) -> DFA:
    """Translate a formula whose activities are numbered. It is cached, as large rule sets repeat a few templates."""
    return _Translator(formula).build_dfa()


def iter_set_bits(bit_set: int) -> Iterator[int]:
    """Yield the indices of the 1 bits of `bit_set`, highest first."""
    while bit_set:
        bit_index = bit_set.bit_length() - 1
        yield bit_index
        bit_set ^= 1 << bit_index


class _Translator:
    """Uses product construction for the top-level Boolean operators, and formula progression below them."""

    def __init__(self, formula: Formula) -> None:
        self._letters = (*get_activities(formula), OTHER)
        self._budget = WorkBudget()
        total_count = sum(leaf.count for leaf in iter_leaves(formula) if isinstance(leaf, Constraint))
        self._budget.consume(100 * total_count)  # Before the templates are expanded, which is work in itself.
        self._nodes = to_negation_normal_form(formula)
        self._term_cost = 1 + len(self._nodes) / 3000  # A term has up to one bit for each node.
        self._get_node_dfa = cache(self._build_node_dfa)
        self._get_node_residual = cache(self._progress_node)

    def build_dfa(self) -> DFA:
        return self._get_node_dfa(len(self._nodes) - 1).with_alphabet(self._letters)

    def _build_node_dfa(self, node_index: int) -> DFA:
        node = self._nodes[node_index]
        if isinstance(node, Gate) and node.op in _CONNECTIVES:
            return self._build_balanced_product(tuple(dict.fromkeys(node.operands)), _CONNECTIVES[node.op])
        letters = self._collect_letters(node_index)
        residuals = [_make_obligation(node_index, is_strong=True)]
        state_by_residual = {residuals[0]: 0}
        table_rows = []
        for residual in residuals:  # A breadth-first search: the list grows during the loop.
            targets = [self._progress_residual(residual, letter) for letter in letters]
            for target in targets:
                if state_by_residual.setdefault(target, len(residuals)) == len(residuals):
                    residuals.append(target)
            table_rows.append([state_by_residual[target] for target in targets])
            self._budget.consume(len(targets), len(residuals))
        accepting = [any(not term & _STRONG_NEXT_BIT for term in residual) for residual in residuals]
        return DFA(letters, np.array(table_rows, np.int32), np.array(accepting)).minimize(self._budget)

    def _build_balanced_product(self, node_indices: tuple[int, ...], connective: np.ufunc) -> DFA:
        """Split the operands in halves, so that most products of a long list have a small alphabet."""
        midpoint = len(node_indices) // 2
        if midpoint == 0:
            return self._get_node_dfa(node_indices[0])
        first = self._build_balanced_product(node_indices[:midpoint], connective)
        second = self._build_balanced_product(node_indices[midpoint:], connective)
        self._budget.consume(150 + (first.num_states + second.num_states) * len(first.letters + second.letters) / 10)
        return build_product(first, second, connective, self._budget)

    def _collect_letters(self, node_index: int) -> tuple[Letter, ...]:
        """Return the activities that a subformula names, followed by `OTHER`."""
        activities = []
        visited = {node_index}
        stack = [node_index]
        while stack:
            node = self._nodes[stack.pop()]
            if isinstance(node, Gate):
                stack += set(node.operands) - visited
                visited.update(node.operands)
            elif isinstance(node.atom, Activity):
                activities.append(node.atom.name)
        self._budget.consume(100 + len(visited))
        return (*dict.fromkeys(activities), OTHER)

    def _progress_residual(self, residual: Residual, letter: Letter) -> Residual:
        progressed_terms = [
            self._conjoin(*(self._get_node_residual(node_index, letter) for node_index in iter_set_bits(term >> 1)))
            for term in residual
        ]
        return self._disjoin(*progressed_terms)

    def _progress_node(self, node_index: int, letter: Letter) -> Residual:
        """Return the residual of a subformula that must hold at an event whose activity is `letter`."""
        node = self._nodes[node_index]
        if isinstance(node, Literal):
            matches_atom = Activity(letter or "") == node.atom
            return _TRUE_RESIDUAL if matches_atom == node.is_positive else _FALSE_RESIDUAL
        if node.op in (Op.NEXT, Op.WEAK_NEXT):
            return _make_obligation(node.operands[0], is_strong=node.op is Op.NEXT)
        self._budget.consume(2 * len(node.operands))
        operands = [self._get_node_residual(operand, letter) for operand in node.operands]
        deferred = _make_obligation(node_index, is_strong=node.op in (Op.EVENTUALLY, Op.UNTIL, Op.STRONG_RELEASE))
        match node.op:
            case Op.TRUE | Op.AND:
                return self._conjoin(*operands)
            case Op.FALSE | Op.OR:
                return self._disjoin(*operands)
            case Op.EVENTUALLY | Op.UNTIL | Op.WEAK_UNTIL:
                return self._disjoin(operands[-1], self._conjoin(*operands[:-1], deferred))
            case _:  # ALWAYS, RELEASE and STRONG_RELEASE
                return self._conjoin(operands[-1], self._disjoin(*operands[:-1], deferred))

    def _conjoin(self, *residuals: Residual) -> Residual:
        conjunction = _TRUE_RESIDUAL
        for residual in residuals:
            if residual != _TRUE_RESIDUAL:
                self._budget.consume(2 * len(conjunction) * len(residual) * self._term_cost)
                conjunction = self._remove_subsumed_terms({left | right for left in conjunction for right in residual})
        return conjunction

    def _disjoin(self, *residuals: Residual) -> Residual:
        return self._remove_subsumed_terms(set().union(*residuals))

    def _remove_subsumed_terms(self, terms: set[int]) -> Residual:
        """Remove each term that is a superset of another (the absorption law)."""
        self._budget.consume(1 + (len(terms) + len(terms) ** 2 / 20) * self._term_cost)
        minimal_terms: list[int] = []
        for term in sorted(terms, key=int.bit_count):
            if all(minimal_term & term != minimal_term for minimal_term in minimal_terms):
                minimal_terms.append(term)
        return frozenset(minimal_terms)


def _make_obligation(node_index: int, is_strong: bool) -> Residual:
    """Require a subformula at the next event. If `is_strong`, that event has to exist."""
    term = 2 << node_index
    return frozenset({term | _STRONG_NEXT_BIT if is_strong else term})
