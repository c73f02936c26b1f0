"""Deterministic finite automata over activities, with product construction and minimization."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logic.automata.letters import OTHER, Letter
lazy from hf_ltl.logic.automata.drawing import to_dot, to_svg

MAX_STATES = 20_000


class WorkBudget:
    """Stops a state explosion within seconds. It counts work and not time, so every machine gives the same result.

    Args:
        max_states: The maximum number of states of one DFA.
        max_units: The maximum total work. One unit takes about a microsecond.
    """

    def __init__(self, max_states: int = MAX_STATES, max_units: float = 3e6) -> None:
        self.max_states = max_states
        self.max_units = max_units
        self.remaining_units = max_units

    def consume(self, units: float, state_count: int = 0) -> None:
        """Subtract `units` from the budget, for work on a DFA that has `state_count` states so far.

        Raises:
            LimitError: If `state_count` exceeds `max_states`, or the total work exceeds `max_units`.
        """
        self.remaining_units -= units
        if state_count > self.max_states:
            raise LimitError(f"the automaton needs more than {self.max_states:,} states, which is the limit")
        if self.remaining_units < 0:
            raise LimitError(
                f"the automaton is too large to build within the work budget of {self.max_units:,.0f} units"
            )


@dataclass(frozen=True, eq=False)
class DFA:
    """A complete DFA whose start state is 0. It never accepts the empty trace.

    Attributes:
        letters: The alphabet. If it contains `OTHER`, that letter matches every activity that is not in it.
        table: `(num_states, num_letters)` the next state.
        accepting: `(num_states,)` whether a trace may end in the state.
    """

    letters: tuple[Letter, ...]
    table: NDArray[np.int32]
    accepting: NDArray[np.bool_]

    @property
    def num_states(self) -> int:
        """The number of states, including the sink state."""
        return len(self.table)

    def accepts(self, trace: Iterable[str]) -> bool:
        """Run the DFA on a trace.

        Args:
            trace: Activity names.

        Returns:
            Whether the run ends in an accepting state.

        Raises:
            RuleError: If an activity is not in `letters`, and `letters` does not contain `OTHER`.
        """
        state = 0
        for column in self.get_columns(trace):
            state = self.table[state, column]
        return bool(self.accepting[state])

    def __repr__(self) -> str:
        return f"<DFA: {self.num_states:,} states, {self.accepting.sum():,} accepting, {len(self.letters):,} letters>"

    def to_dot(self) -> str:
        """Return the DFA in Graphviz's DOT language, without the sink state."""
        return to_dot(self.letters, self.table, self.accepting)

    def _repr_svg_(self) -> str | None:
        """Return the SVG that a notebook displays. If it is None, the notebook falls back to `repr`."""
        return to_svg(self.letters, self.table, self.accepting)

    def get_columns(self, letters: Iterable[Letter]) -> list[int]:
        """Look up letters in the alphabet.

        Args:
            letters: Activity names, or `OTHER`.

        Returns:
            The column of `table` for each letter.

        Raises:
            RuleError: If a letter is not in the alphabet, and the alphabet does not contain `OTHER`.
        """
        column_by_letter = self._column_by_letter
        other_column = column_by_letter.get(OTHER)
        if other_column is not None:
            return [column_by_letter.get(letter, other_column) for letter in letters]
        try:
            return [column_by_letter[letter] for letter in letters]
        except KeyError as error:
            raise RuleError(f"{error} is not among the activities that this automaton was compiled for") from None

    @cached_property
    def _column_by_letter(self) -> dict[Letter, int]:
        return {letter: column for column, letter in enumerate(self.letters)}

    def with_alphabet(self, letters: Sequence[Letter]) -> DFA:
        """Return the same DFA over the alphabet `letters`. The result may not be minimal."""
        return DFA(tuple(letters), self.table[:, self.get_columns(letters)], self.accepting)

    def minimize(self, budget: WorkBudget) -> DFA:
        """Remove unreachable states and merge equivalent ones.

        Args:
            budget: Limits the work.

        Returns:
            The minimal DFA of the same language.

        Raises:
            LimitError: If `budget` is exhausted.
        """
        is_reachable = np.zeros(self.num_states, bool)
        frontier = np.zeros(1, np.int32)
        while len(frontier):
            is_reachable[frontier] = True
            targets = self.table[frontier].ravel()
            frontier = np.unique(targets[~is_reachable[targets]])
        renumbered_states = np.cumsum(is_reachable, dtype=np.int32) - 1
        table = renumbered_states[self.table[is_reachable]]
        return _merge_equivalent_states(self.letters, table, self.accepting[is_reachable], budget)


def build_product(first: DFA, second: DFA, connective: np.ufunc, budget: WorkBudget) -> DFA:
    """Build the minimal product of two DFAs.

    Args:
        first: The left operand.
        second: The right operand.
        connective: `np.logical_and` for the intersection, or `np.logical_or` for the union.
        budget: Limits the work and the number of states.

    Returns:
        A DFA over the union of the two alphabets.

    Raises:
        LimitError: If `budget` is exhausted.
    """
    letters = tuple(dict.fromkeys(first.letters + second.letters))
    first_table = first.with_alphabet(letters).table.astype(np.int64)
    second_table = second.with_alphabet(letters).table
    stride = second.num_states
    state_by_pair = {0: 0}  # A pair of states is encoded as `first_state * stride + second_state`.
    frontier = [0]
    target_pair_blocks = []
    while frontier:
        first_states, second_states = np.divmod(frontier, stride)
        target_pairs = first_table[first_states] * stride + second_table[second_states]
        target_pair_blocks.append(target_pairs)
        frontier = [pair for pair in np.unique(target_pairs).tolist() if pair not in state_by_pair]
        state_by_pair.update((pair, state) for state, pair in enumerate(frontier, len(state_by_pair)))
        budget.consume(20 + target_pairs.size / 20, len(state_by_pair))
    pairs = np.fromiter(state_by_pair, np.int64)
    sort_order = np.argsort(pairs).astype(np.int32)
    table = sort_order[np.searchsorted(pairs[sort_order], np.concatenate(target_pair_blocks))]
    accepting = connective(first.accepting[pairs // stride], second.accepting[pairs % stride])
    return _merge_equivalent_states(letters, table, accepting, budget)


def _merge_equivalent_states(
    letters: tuple[Letter, ...], table: NDArray, accepting: NDArray, budget: WorkBudget
) -> DFA:
    """Moore's partition refinement. A state's signature is its block, followed by the blocks of its successors."""
    blocks = accepting.astype(np.int32)
    block_count = 0
    signatures = np.empty((len(table), len(letters) + 1), np.int32)
    signature_bytes = signatures.view(f"V{signatures.strides[0]}").ravel()
    while True:
        budget.consume(10 + len(table) / 8 + table.size / 200)
        signatures[:, 0] = blocks
        signatures[:, 1:] = blocks[table]
        block_by_signature: dict[bytes, int] = {}  # Numbered in order of first appearance, so the start stays 0.
        blocks = np.array(
            [block_by_signature.setdefault(row, len(block_by_signature)) for row in signature_bytes.tolist()], np.int32
        )
        if len(block_by_signature) == block_count:
            representatives = np.empty(block_count, np.intp)
            representatives[blocks] = np.arange(len(table))
            return DFA(letters, blocks[table[representatives]], accepting[representatives])
        block_count = len(block_by_signature)
