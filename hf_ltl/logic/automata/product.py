"""Explicit products of many rules' DFAs: a single DFA if it is small, and otherwise one for each group of rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.dfa import DFA, WorkBudget, build_product
from hf_ltl.logic.automata.letters import Letter

MAX_SINGLE_GROUP_STATES = 256
"""Rules whose product has at most this many states form a single group."""

type StructureKey = tuple[bytes, bytes]
"""A DFA's transitions and accepting states, without the names of its letters."""


@dataclass
class Group:
    """The product `dfa` of the rules whose indices are `members`."""

    dfa: DFA
    members: list[int]


def group_dfas(dfas: Sequence[DFA]) -> list[Group]:
    """Partition rules into a few groups whose products are small.

    Args:
        dfas: One DFA for each rule.

    Returns:
        Groups whose conjunction is equivalent to that of `dfas`.
    """
    groups = _merge_similar_dfas(dfas)
    try:
        # An intermediate product can be larger than the final one, so the budget allows 8 times as many states.
        product = _conjoin_groups(groups, WorkBudget(max_states=8 * MAX_SINGLE_GROUP_STATES, max_units=1e5))
    except LimitError:
        return groups
    if product.num_states > MAX_SINGLE_GROUP_STATES:
        return groups
    return [Group(product, list(range(len(dfas))))]


def build_explicit_product(dfas: Sequence[DFA], letters: Sequence[Letter]) -> DFA:
    """Build the conjunction of all the rules as one DFA.

    Args:
        dfas: One DFA for each rule.
        letters: The alphabet of the result.

    Returns:
        The minimal DFA of the conjunction.

    Raises:
        LimitError: If the product exceeds the default `WorkBudget`.
    """
    budget = WorkBudget()
    groups = [
        Group(group.dfa.with_alphabet(letters).minimize(budget), group.members) for group in _merge_similar_dfas(dfas)
    ]
    return _conjoin_groups(groups, budget)


def _merge_similar_dfas(dfas: Sequence[DFA]) -> list[Group]:
    """Merge binary rules that have the same structure and share an activity, if their product has no more states.

    For example, all rules `Not Succession[a, ...]` together only have to track whether `a` has occurred.
    """
    groups: list[Group] = []
    group_by_key: dict[tuple[StructureKey, int, Letter], Group] = {}
    product_cache: dict[tuple[StructureKey, StructureKey], DFA] = {}
    for rule_index, dfa in sorted(enumerate(dfas), key=lambda entry: entry[1].letters[:-1]):
        group_keys = []
        if len(dfa.letters) == 3 and dfa.num_states < 10:  # A small DFA over two activities and `OTHER`.
            group_keys = [(_get_structure_key(dfa), column, dfa.letters[column]) for column in (0, 1)]
        for group in (group_by_key[key] for key in group_keys if key in group_by_key):
            letters = tuple(dict.fromkeys(group.dfa.letters + dfa.letters))
            cache_key = (
                _get_structure_key(group.dfa.with_alphabet(letters)),
                _get_structure_key(dfa.with_alphabet(letters)),
            )
            if cache_key not in product_cache:
                product_cache[cache_key] = build_product(group.dfa, dfa, np.logical_and, WorkBudget())
            product = product_cache[cache_key]
            if product.num_states <= dfa.num_states:
                group.dfa = replace(product, letters=letters)
                group.members.append(rule_index)
                break
        else:
            groups.append(Group(dfa, [rule_index]))
            group_by_key.update(dict.fromkeys(group_keys, groups[-1]))
    return groups


def _get_structure_key(dfa: DFA) -> StructureKey:
    return dfa.table.tobytes(), dfa.accepting.tobytes()


def _conjoin_groups(groups: list[Group], budget: WorkBudget) -> DFA:
    """Start with the largest groups. They are the most restrictive, which keeps the intermediate products small."""
    dfas = [group.dfa for group in sorted(groups, key=lambda group: -len(group.members))]
    return reduce(lambda product, dfa: build_product(product, dfa, np.logical_and, budget), dfas)
