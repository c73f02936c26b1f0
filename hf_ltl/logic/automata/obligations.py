"""The product of many DFAs, represented without a transition table.

A product state is the set of states that the component DFAs are in, stored as a bit set in an integer. Each member is
an *obligation* on the rest of the trace. Any subset is again a product state, of fewer rules. So a permanently
violated rule can be disabled without recompiling, and a search can isolate a conflict.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.table import TransitionTable
from hf_ltl.logic.automata.translate import iter_set_bits

_CACHE_SIZE = 1 << 17


class ObligationBounds(NamedTuple):
    """Cost estimates that depend only on the pending obligations of a state."""

    lower_bound: float  # No accepted suffix costs less.
    heuristic: float  # Orders the search. It may overestimate.
    conflict_mask: int  # The obligations that forbid a letter which the pending ones require.


class Obligations:
    """Transitions and cost bounds on bit sets. Bit `i` stands for state `i` of the table.

    Args:
        transitions: The component DFAs.
        costs: `(num_activities,)` the cost of each of the table's first letters. A suffix uses only those letters.

    Attributes:
        distances: `(num_table_states,)` the minimum cost of reaching acceptance, or infinity.
        symbol_classes: The class of each letter. Letters of one class have the same cost and the same transitions.
        representative_letters: The first letter of each class that a suffix can use.
        is_sink: `(num_table_states,)` whether no suffix is accepted from the state.
        is_permanently_satisfied: `(num_table_states,)` whether the state is accepting and absorbing. Bit sets omit
            these states.
        pending_mask: The bit set of the states that do not accept.
    """

    def __init__(self, transitions: TransitionTable, costs: NDArray) -> None:
        self.transitions = transitions
        self.costs: list[int] = costs.tolist()
        self.distances = transitions.compute_distances(costs)
        table = transitions.targets
        is_self_loop = table == np.arange(len(table))[:, None]
        class_by_key: dict[tuple[bytes, int | None], int] = {}
        class_keys = zip_longest(map(np.ndarray.tobytes, table.T), self.costs)
        self.symbol_classes = [class_by_key.setdefault(key, len(class_by_key)) for key in class_keys]
        _, first_letters = np.unique(self.symbol_classes[: len(costs)], return_index=True)
        self.representative_letters: list[int] = first_letters.tolist()
        self.is_sink = np.isinf(self.distances)
        self.is_permanently_satisfied = transitions.accepting & is_self_loop.all(axis=1)
        self.pending_mask = _pack_bits(~transitions.accepting)
        self._is_letter_required, is_letter_usable = _compute_required_and_usable_letters(
            table[:, : len(costs)], transitions.accepting, self.is_sink
        )
        # For each letter, the bit set of the states that it changes, that it leads to a sink, and that forbid it.
        self._changed_masks = [_pack_bits(column) for column in ~is_self_loop.T]
        self._violated_masks = [_pack_bits(column) for column in self.is_sink[table].T]
        self._forbidding_masks = [_pack_bits(column) for column in ~is_letter_usable.T]
        self._targets_by_letter = [
            np.where(self.is_permanently_satisfied[column], -1, column).tolist() for column in table.T
        ]
        self._get_image = lru_cache(_CACHE_SIZE)(self._compute_image)
        self._get_bounds = lru_cache(_CACHE_SIZE)(self._compute_bounds)

    def to_bit_set(self, table_states: NDArray) -> int | None:
        """Return the product state of `table_states`, or None if one of them is a sink."""
        if self.is_sink[table_states].any():
            return None
        is_member = np.zeros(len(self.is_sink), bool)
        is_member[table_states] = True
        return _pack_bits(is_member & ~self.is_permanently_satisfied)

    def step(self, state: int, letter: int) -> int | None:
        """Return the bit set that follows `state`, or None if `letter` permanently violates an obligation."""
        if state & self._violated_masks[letter]:
            return None
        changed = state & self._changed_masks[letter]
        return (state ^ changed) | self._get_image(changed, letter)

    def iter_successors(self, state: int) -> Iterator[tuple[int, int]]:
        """Yield (letter, next state) for each representative letter that permanently violates no obligation."""
        for letter in self.representative_letters:
            next_state = self.step(state, letter)
            if next_state is not None:
                yield letter, next_state

    def estimate_cost(self, state: int) -> tuple[float, float]:
        """Return a lower bound and a heuristic estimate for the cost of a suffix that is accepted from `state`."""
        lower_bound, heuristic, conflict_mask = self._get_bounds(state & self.pending_mask)
        return (np.inf, np.inf) if state & conflict_mask else (lower_bound, heuristic)

    def compute_preimage(self, bit_set: int, letter: int) -> int:
        """Return the bit set of the obligations that `letter` maps into `bit_set`."""
        packed = np.frombuffer(bit_set.to_bytes(len(self.is_sink) // 8 + 1, "little"), np.uint8)
        return _pack_bits(np.unpackbits(packed, bitorder="little").take(self.transitions.targets[:, letter]))

    def _compute_image(self, bit_set: int, letter: int) -> int:
        targets = self._targets_by_letter[letter]
        image = 0
        for source in iter_set_bits(bit_set):
            target = targets[source]
            if target >= 0:
                image |= 1 << target
        return image

    def _compute_bounds(self, pending: int) -> ObligationBounds:
        table_states = list(iter_set_bits(pending))
        distances = self.distances[table_states]
        required_letters = np.flatnonzero(self._is_letter_required[table_states].any(axis=0)).tolist()
        lower_bound = max(distances.max(initial=0), sum(self.costs[letter] for letter in required_letters))
        conflict_mask = reduce(or_, (self._forbidding_masks[letter] for letter in required_letters), 0)
        return ObligationBounds(float(lower_bound), float(lower_bound + distances.sum()), conflict_mask)


def _pack_bits(flags: NDArray) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _compute_required_and_usable_letters(
    table: NDArray, accepting: NDArray, is_sink: NDArray
) -> tuple[NDArray, NDArray]:
    """Return two `(num_states, num_letters)` masks: the letter is in every accepted suffix, and it is in some."""
    state_count, letter_count = table.shape
    is_usable = ~is_sink[table]
    is_required = np.repeat(~accepting[:, None], letter_count, axis=1)
    distinct_edges = np.unique(np.arange(state_count)[:, None] * state_count + table)
    sources, targets = np.divmod(distinct_edges, state_count)
    edge_offsets = np.flatnonzero(np.diff(sources, prepend=-1))  # The index of each state's first edge.
    is_edge_letter = table[sources] == targets[:, None]  # `(num_edges, num_letters)`
    is_only_edge_letter = is_edge_letter & (is_edge_letter.sum(axis=1, keepdims=True) == 1)
    while True:  # Iterate to a fixed point.
        next_usable = is_usable | np.logical_or.reduceat(is_usable[targets], edge_offsets)
        next_required = is_required & np.logical_and.reduceat(is_required[targets] | is_only_edge_letter, edge_offsets)
        if np.array_equal(next_usable, is_usable) and np.array_equal(next_required, is_required):
            return is_required, is_usable
        is_usable = next_usable
        is_required = next_required
