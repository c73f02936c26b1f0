"""An over-approximation of the product automaton that checks each component DFA independently.

Under loosely related rules, nearly every sampled prefix reaches a new product state, and each new state costs a
search. The relaxation needs no search. It allows every step that the product allows and accepts the same traces, but
an allowed step can lead to a dead end.

Measured on BPIC 2020's permit log, with consensus decoding of 200 prefixes by an untrained LSTM: under 3,873 rules,
decoding visits 400 product states with the relaxation and 52,000 without, which saves a tenth of the time. Under 40
discovered rules it visits 4,400 instead of 80,000, and takes 9 s instead of 16 s.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.obligations import Obligations
from hf_ltl.logic.automata.translate import iter_set_bits


class Relaxation:
    """The tables that step and mask a row of `num_components` states of the transition table.

    Args:
        obligations: The product to relax.
        choice_classes: `(num_activities + 1,)` the symbol class of each letter, and last that of the end of the trace.

    Attributes:
        letter_major_targets: `(num_letters, num_states)` the next state.
        min_costs: `(num_states, num_symbol_classes)` the minimum cost of an accepted suffix with that first choice.
        max_finite_cost: Every larger budget gives the same masks.
    """

    def __init__(self, obligations: Obligations, choice_classes: NDArray) -> None:
        transitions = obligations.transitions
        letters = obligations.representative_letters
        self.choice_classes = choice_classes
        self.letter_major_targets = transitions.letter_major_targets
        letter_costs = obligations.distances[transitions.targets[:, letters]] + np.take(obligations.costs, letters)
        self.min_costs = np.column_stack([letter_costs, np.where(transitions.accepting, 0, np.inf)])
        self.max_finite_cost = self.min_costs[np.isfinite(self.min_costs)].max()
        self._padding_state = obligations.is_permanently_satisfied.argmax()

    def unpack_bit_sets(self, bit_sets: Sequence[int]) -> NDArray:
        """Convert product states to `(batch_size, num_components)` states, padded with a permanently satisfied one."""
        component_count = max(1, *(bit_set.bit_count() for bit_set in bit_sets))
        states = np.full((len(bit_sets), component_count), self._padding_state, np.int64)
        for row, bit_set in zip(states, bit_sets, strict=True):
            row[: bit_set.bit_count()] = list(iter_set_bits(bit_set))
        return states
