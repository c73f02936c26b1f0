"""The masks of an automaton, as biases that are added to the log-probabilities of a batch of rows."""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.automata.relaxation import Relaxation
from hf_ltl.logic.timed.automaton import TimedAutomaton
from hf_ltl.tensors import to_device

DEAD_END_BIAS = -1e30
"""The bias of a forbidden EOS, while that of a forbidden activity is −inf. A row in which nothing is allowed therefore
ends, and its bias marks it as a dead end."""


class Constraint(Protocol):
    """An automaton's state for each row."""

    def compute_logit_bias(self, budget: int, /) -> Tensor:
        """Return `(num_rows or 1, num_choices)`, with 0 where an accepted suffix within `budget` events can start."""

    def advance(self, parents: NDArray, symbols: NDArray, /) -> None:
        """Replace the rows: new row `i` is old row `parents[i]` followed by `symbols[i]`."""


class LazyConstraint:
    """The exact product of the rules, whose states are built on the host as they are visited.

    Args:
        automaton: The product.
        states: `(num_rows,)` its states.
        device: The device of the biases.
    """

    def __init__(self, automaton: Automaton | TimedAutomaton, states: NDArray, device: torch.device) -> None:
        self.automaton = automaton
        self.states = states
        self._device = device

    def compute_logit_bias(self, budget: int) -> Tensor:
        return to_device(_convert_to_bias(self.automaton.compute_masks(self.states, budget)), self._device)

    def advance(self, parents: NDArray, symbols: NDArray) -> None:
        self.states = self.automaton.step(self.states[parents], symbols)


class TableConstraint:
    """Independent DFAs in one transition table on the device. A choice is allowed if each of them allows it.

    Args:
        relaxation: The tables.
        states: `(num_rows, num_components)` the state of each DFA.
        device: The device of the tables, the states and the biases.
    """

    def __init__(self, relaxation: Relaxation, states: NDArray, device: torch.device) -> None:
        self._relaxation = relaxation
        self._device = device
        self._states = to_device(states, device)
        self._targets = to_device(relaxation.letter_major_targets, device)
        self._choice_classes = to_device(relaxation.choice_classes, device)
        self._bias_tables: dict[float, Tensor] = {}  # By budget, `(num_states, num_symbol_classes)`.

    def compute_logit_bias(self, budget: int) -> Tensor:
        max_cost = min(budget, self._relaxation.max_finite_cost)
        if max_cost not in self._bias_tables:
            bias_table = _convert_to_bias(self._relaxation.min_costs <= max_cost)
            self._bias_tables = {max_cost: to_device(bias_table, self._device)}
        return look_up_logit_bias(self._bias_tables[max_cost], self._states, self._choice_classes)

    def advance(self, parents: NDArray, symbols: NDArray) -> None:
        parent_states = self._states.index_select(0, to_device(parents, self._device))
        symbol_offsets = to_device(symbols[:, None] * self._targets.shape[1], self._device)
        self._states = self._targets.take(parent_states.add_(symbol_offsets))


class LengthConstraint:
    """The constraint without any rule left to satisfy: only EOS is allowed once the budget is spent."""

    def __init__(self, num_choices: int, device: torch.device) -> None:
        is_allowed = np.ones((2, num_choices), bool)
        is_allowed[0, :-1] = False
        self._eos_only_bias, self._zero_bias = to_device(_convert_to_bias(is_allowed), device).split(1)

    def compute_logit_bias(self, budget: int) -> Tensor:
        return self._zero_bias if budget > 0 else self._eos_only_bias

    def advance(self, parents: NDArray, symbols: NDArray) -> None:
        pass


def look_up_logit_bias(bias_table: Tensor, states: Tensor, choice_classes: Tensor) -> Tensor:
    """Sum the biases of each row's DFAs.

    Args:
        bias_table: `(num_states, num_symbol_classes)`.
        states: `(num_rows, num_components)`.
        choice_classes: `(num_choices,)` the column of `bias_table` for each choice.

    Returns:
        `(num_rows, num_choices)`.
    """
    if states.shape[1] == 1:
        return bias_table.index_select(0, states.view(-1)).index_select(1, choice_classes)
    return torch.nn.functional.embedding_bag(states, bias_table, mode="sum").index_select(1, choice_classes)


def relax_constraint(
    automaton: Automaton | TimedAutomaton, states: NDArray, device: torch.device, allow_dead_ends: bool
) -> Constraint:
    """Choose the constraint for the steps after the first. It ignores the lower bounds of windows.

    Args:
        automaton: The exact product.
        states: `(num_rows,)` its states.
        device: The device of the biases.
        allow_dead_ends: Whether a large product may be replaced with its components, which is faster.

    Returns:
        A table if that is exact or `allow_dead_ends` permits it, and otherwise the lazy product of the order rules.
    """
    automaton, states = automaton.get_untimed_states(states)
    bit_sets = [automaton.get_obligations(state) for state in states.tolist()]
    if not any(bit_sets):
        return LengthConstraint(len(automaton.activities) + 1, device)
    if (allow_dead_ends and automaton.is_decomposable) or all(bit_set.bit_count() <= 1 for bit_set in bit_sets):
        return TableConstraint(automaton.relaxation, automaton.relaxation.unpack_bit_sets(bit_sets), device)
    return LazyConstraint(automaton, states, device)


def _convert_to_bias(is_allowed: NDArray[np.bool_]) -> NDArray[np.float32]:
    forbidden_bias = np.full(is_allowed.shape[1], -np.inf, np.float32)
    forbidden_bias[-1] = DEAD_END_BIAS
    return np.where(is_allowed, np.float32(0), forbidden_bias)
