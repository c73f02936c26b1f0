"""The lazy product automaton of a rule set, shared by the losses, the logits processor and the decoder."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from math import inf

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.conjunction import Conjunction
from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.automata.obligations import Obligations
from hf_ltl.logic.automata.product import MAX_SINGLE_GROUP_STATES
from hf_ltl.logic.automata.relaxation import Relaxation
from hf_ltl.logic.automata.search import AcceptingSuffix, SuffixSearch
from hf_ltl.logic.automata.table import TransitionTable
from hf_ltl.logic.automata.translate import translate
from hf_ltl.logic.syntax.formula import Op

logger = logging.getLogger(__name__)

SINK_STATE = 0
"""The state after a rule has been permanently violated. It allows no letter and does not accept."""

_MAX_RECOVERY_STATES = 16
_INITIAL_STATE_CAPACITY = 64
_MIN_CELLS_TO_DEDUPLICATE = 4096  # With fewer rows × choices, sorting the states costs more than it saves.


class Automaton:
    """The product of the rules' DFAs. A state is constructed when it is first visited.

    A state is an integer index, which stands for a bit set of obligations. Letter `i` is `activities[i]`. A *choice*
    is one of those letters or, in the last position, the end of the trace. A *budget* bounds the total cost of a
    suffix.

    Args:
        rules: The rules to enforce.
        activities: The activities that a suffix can contain.
        costs: The cost of each activity. By default it is 1, so that a budget counts events.
        extra_dfas: DFAs that are not part of the start state. `create_state` adds states of theirs to the product.

    Attributes:
        start: The state of the empty prefix.
        is_decomposable: Whether the product is so large that its `relaxation` is worth the dead ends.
    """

    def __init__(
        self,
        rules: Conjunction,
        activities: Sequence[str],
        costs: Sequence[int] | None = None,
        extra_dfas: Sequence[DFA] = (),
    ) -> None:
        self.activities = list(activities)
        self._groups = rules.groups
        self.is_decomposable = len(self._groups) > 1 or 2 ** len(extra_dfas) > MAX_SINGLE_GROUP_STATES
        # Groups come first, so that their states take the low bits. When a rule is disabled, its group's DFA is
        # replaced by those of the remaining members. The last DFA is always enabled: it rejects the empty trace.
        dfas = [*(group.dfa for group in self._groups), *rules.dfas, translate(Op.TRUE())]
        self._transitions = TransitionTable([*dfas, *extra_dfas], activities)
        self._dfa_start_states = self._transitions.starts[: len(dfas)]
        self._extra_dfa_offsets = self._transitions.starts[len(dfas) :].tolist()
        self._group_index_by_rule = np.empty(len(rules.dfas), np.intp)
        for group_index, group in enumerate(self._groups):
            self._group_index_by_rule[group.members] = group_index
        self.obligations = Obligations(self._transitions, np.array(costs or [1] * len(activities), np.int64))
        self._search = SuffixSearch(self.obligations)
        self._has_warned = False

        self._symbol_classes = np.array(self.obligations.symbol_classes)
        end_class = len(self.obligations.representative_letters)
        self._choice_classes = np.append(self._symbol_classes[: len(activities)], end_class)
        self._bit_sets: list[int | None] = [None]
        self._state_by_bit_set: dict[int | None, int] = {None: SINK_STATE}
        self._rule_mask_cache: dict[tuple[bytes, float], NDArray[np.bool_]] = {}
        # `(state, symbol class)` the next state, or -1 if it has not been computed yet.
        self._next_states = np.full((_INITIAL_STATE_CAPACITY, self._symbol_classes.max() + 1), -1, np.int32)
        self._next_states[SINK_STATE] = SINK_STATE
        # `(state, symbol class)` bounds on the minimum cost of an accepted suffix that starts with a letter of the
        # class. The last column is for the empty suffix.
        self._cost_lower_bounds = np.zeros((_INITIAL_STATE_CAPACITY, end_class + 1), np.float32)
        self._cost_upper_bounds = np.full((_INITIAL_STATE_CAPACITY, end_class + 1), inf, np.float32)
        self._cost_lower_bounds[SINK_STATE] = inf
        self.start = self._register_state(self.obligations.to_bit_set(self._transitions.starts[: len(self._groups)]))

    @property
    def size(self) -> int:
        """The number of states visited so far."""
        return len(self._bit_sets)

    def encode(self, names: Sequence[str]) -> list[int]:
        """Return the letter of each activity name, including names that are not in `activities`."""
        return self._transitions.encode(names)

    def get_next_state(self, state: int, letter: int) -> int:
        """Return the successor of `state` under `letter`, constructing it on first use."""
        symbol_class = self.obligations.symbol_classes[letter]
        next_state = self._next_states.item(state, symbol_class)
        if next_state < 0:
            next_state = self._register_state(self.obligations.step(self._bit_sets[state] or 0, letter))
            self._next_states[state, symbol_class] = next_state
        return next_state

    def step(self, states: NDArray, letters: NDArray) -> NDArray:
        """Apply `get_next_state` to a batch.

        Args:
            states: `(batch_size,)` current states.
            letters: `(batch_size,)` one letter for each state.

        Returns:
            `(batch_size,)` next states.
        """
        next_states = self._next_states[states, self._symbol_classes[letters]]
        uncached_rows = (next_states < 0).nonzero()[0]
        if len(uncached_rows):
            next_states[uncached_rows] = list(
                map(self.get_next_state, states[uncached_rows].tolist(), letters[uncached_rows].tolist(), strict=True)
            )
        return next_states

    def find_bad_prefixes(self, letters: Sequence[int]) -> tuple[list[int], list[int]]:
        """Run a trace from the start state, and find the events that leave no accepted suffix (bad prefixes).

        Such an event may be spurious, or may be any other activity mislabelled. The run recovers by continuing from
        the states of all those interpretations, and reports a later event only if it fails from each of them.
        Otherwise one missing event would mark the entire rest of the trace.

        Args:
            letters: The encoded trace.

        Returns:
            The state before each event up to and including the first bad one, followed by the final state if there is
            no bad event; and the indices of the bad events.
        """
        state_path = [self.start]
        bad_prefix_indices = []
        recovery_states = [self.start]
        for event_index, letter in enumerate(letters):
            successors = [self.get_next_state(state, letter) for state in recovery_states]
            successors = [state for state in successors if self._try_find_suffix(self._bit_sets[state], inf)]
            if not successors:
                bad_prefix_indices.append(event_index)
                rows, substitute_letters = np.nonzero(self.compute_allowed_mask(np.array(recovery_states))[:, :-1])
                successors = recovery_states + self.step(np.array(recovery_states)[rows], substitute_letters).tolist()
            elif not bad_prefix_indices:
                state_path += successors
            recovery_states = list(dict.fromkeys(successors))[:_MAX_RECOVERY_STATES]
        return state_path, bad_prefix_indices

    def is_accepting(self, state: int) -> bool:
        """Return whether a trace may end in `state`."""
        bit_set = self._bit_sets[state]
        return bit_set is not None and not bit_set & self.obligations.pending_mask

    def accepts(self, state: int, letters: Sequence[int]) -> bool:
        """Return whether `letters` lead from `state` to an accepting state."""
        return self.is_accepting(reduce(self.get_next_state, letters, state))

    def compute_allowed_mask(self, states: NDArray, budgets: NDArray | float = inf) -> NDArray[np.bool_]:
        """Compute the choices with which an accepted suffix within the budget can start.

        Args:
            states: `(batch_size,)` current states.
            budgets: The maximum cost of the suffix, including the choice: a scalar or `(batch_size,)`.

        Returns:
            `(batch_size, num_activities + 1)` a mask of the letters, and in the last column of the end of the trace.
        """
        finite_budgets = np.minimum(budgets, 1e30).reshape(-1, 1)
        is_allowed = self._cost_upper_bounds[states] <= finite_budgets
        is_undecided = (self._cost_lower_bounds[states] <= finite_budgets) > is_allowed
        if is_undecided.any():
            rows = np.flatnonzero(is_undecided.any(axis=1))
            row_budgets = np.broadcast_to(budgets, len(states))[rows]
            for state, budget in dict.fromkeys(zip(states[rows].tolist(), row_budgets.tolist(), strict=True)):
                self._update_cost_bounds(state, budget)
            is_allowed = self._cost_upper_bounds[states] <= finite_budgets
        return is_allowed.take(self._choice_classes, axis=1)

    def compute_masks(self, states: NDArray, budget: int) -> NDArray[np.bool_]:
        """Compute the same masks as `compute_allowed_mask`, faster for a large batch with few distinct states.

        Args:
            states: `(batch_size,)` current states.
            budget: The maximum cost of the suffix, for every row.

        Returns:
            `(batch_size, num_activities + 1)` a mask of the choices.
        """
        if len(states) * len(self._choice_classes) < _MIN_CELLS_TO_DEDUPLICATE:
            return self.compute_allowed_mask(states, budget)
        distinct_states, inverse_indices = np.unique(states, return_inverse=True)
        return self.compute_allowed_mask(distinct_states, budget)[inverse_indices]

    def estimate_distances(self, states: NDArray) -> NDArray:
        """Estimate the cost of reaching acceptance.

        Args:
            states: `(batch_size,)` current states.

        Returns:
            `(batch_size,)` the search heuristic of each state, which is 0 for an accepting one.
        """
        distinct_states, inverse_indices = np.unique(states, return_inverse=True)
        heuristics = [
            self.obligations.estimate_cost(self._bit_sets[state] or 0)[1] for state in distinct_states.tolist()
        ]
        return np.array(heuristics)[inverse_indices]

    def get_untimed_states(self, states: NDArray) -> tuple[Automaton, NDArray]:
        """Return this automaton and `states`, as it has no times. See `TimedAutomaton.get_untimed_states`."""
        return self, states

    @cached_property
    def relaxation(self) -> Relaxation:
        """The tables that check each DFA of a state independently."""
        return Relaxation(self.obligations, self._choice_classes)

    def compute_start_state(self, prefix: Sequence[int], budget: float = inf) -> int:
        """Compute the state from which to continue a prefix, disabling the rules that can no longer be satisfied.

        Args:
            prefix: The encoded prefix.
            budget: The maximum cost of the suffix.

        Returns:
            The state after `prefix`, under each rule that can be satisfied together with the enabled rules before it.
        """
        state = reduce(self.get_next_state, prefix, self.start)
        if self._try_find_suffix(self._bit_sets[state], budget):
            return state
        dfa_states = self.run_dfas(prefix)
        cache_key = (dfa_states.tobytes(), budget)
        if cache_key not in self._rule_mask_cache:
            live_rule_indices = np.flatnonzero(~self.obligations.is_sink[dfa_states[len(self._groups) : -1]])
            self._rule_mask_cache[cache_key] = self.select_rules_greedily(
                live_rule_indices,
                lambda rule_mask: self._try_find_suffix(self._build_bit_set(dfa_states, rule_mask), budget),
            )
        return self._register_state(self._build_bit_set(dfa_states, self._rule_mask_cache[cache_key]))

    def run_dfas(self, prefix: Sequence[int], dfa_states: NDArray | None = None) -> NDArray:
        """Return the `(num_dfas,)` states of the groups' and rules' DFAs after `prefix`, for `create_state`.

        The run starts from `dfa_states` if given. These are valid in every automaton of the same rules.
        """
        return self._transitions.run_letters(self._dfa_start_states if dfa_states is None else dfa_states, prefix)

    def create_state(
        self, dfa_states: NDArray, rule_mask: NDArray[np.bool_], extra_states: Iterable[tuple[int, int]]
    ) -> int:
        """Create a product state from a subset of the rules and from states of `extra_dfas`.

        Args:
            dfa_states: `(num_dfas,)` the result of `run_dfas`.
            rule_mask: `(num_rules,)` which rules are enabled.
            extra_states: Pairs of an index into `extra_dfas` and a state of that DFA.

        Returns:
            The product state, which is `SINK_STATE` if one of its components is a sink.
        """
        extra_table_states = [self._extra_dfa_offsets[dfa_index] + state for dfa_index, state in extra_states]
        return self._register_state(self._build_bit_set(dfa_states, rule_mask, extra_table_states))

    def get_obligations(self, state: int) -> int:
        """Return the bit set of `state`, which must not be `SINK_STATE`."""
        return self._bit_sets[state] or 0

    def find_suffix(self, state: int, budget: float) -> tuple[int, ...] | None:
        """Return the letters of a suffix within `budget` that is accepted from `state`, or None if none is found."""
        suffix = self._try_find_suffix(self._bit_sets[state], budget)
        return None if suffix is None else suffix.letters

    def find_completion(
        self, prefix: Sequence[int] = (), rule_mask: NDArray[np.bool_] | None = None
    ) -> list[str] | None:
        """Find a suffix of any length that completes `prefix` to a trace that satisfies the rules.

        Args:
            prefix: The encoded prefix.
            rule_mask: `(num_rules,)` which rules are enabled. By default all are.

        Returns:
            The activity names of the suffix, or None if there is no such suffix.

        Raises:
            LimitError: If the search exceeds its expansion budget.
        """
        if rule_mask is None:
            rule_mask = np.ones(len(self._group_index_by_rule), bool)
        bit_set = self._build_bit_set(self.run_dfas(prefix), rule_mask)
        suffix = None if bit_set is None else self._search.find_suffix(bit_set)
        return None if suffix is None else [self.activities[letter] for letter in suffix.letters]

    def find_minimal_conflict(self, prefix: Sequence[int], rule_mask: NDArray[np.bool_]) -> list[int]:
        """Find a minimal unsatisfiable subset of the rules.

        Args:
            prefix: The encoded prefix.
            rule_mask: `(num_rules,)` rules that no continuation of `prefix` satisfies together.

        Returns:
            The indices of a subset that is still unsatisfiable, and from which no rule can be removed.

        Raises:
            LimitError: If the search exceeds its expansion budget.
        """
        reversed_rule_indices = np.flatnonzero(rule_mask)[::-1]
        is_redundant = self.select_rules_greedily(
            reversed_rule_indices, lambda is_removed: self.find_completion(prefix, rule_mask & ~is_removed) is None
        )
        return np.flatnonzero(rule_mask & ~is_redundant).tolist()

    def select_rules_greedily(
        self, rule_indices: NDArray, predicate: Callable[[NDArray[np.bool_]], object]
    ) -> NDArray[np.bool_]:
        """Select each rule, in order, if the selection still satisfies `predicate` with it.

        A range of rules is tested at once and bisected on failure, so the number of tests depends on the number of
        conflicts and not on the number of rules.

        Args:
            rule_indices: `(num_candidates,)` the rules to consider, highest priority first.
            predicate: Tests a `(num_rules,)` mask. It must hold for every subset of a mask for which it holds.

        Returns:
            `(num_rules,)` a mask of the selected rules.
        """
        is_selected = np.zeros(len(self._group_index_by_rule), bool)
        stack = [rule_indices]
        while stack:
            indices = stack.pop()
            is_selected[indices] = True
            if not predicate(is_selected):
                is_selected[indices] = False
                if len(indices) > 1:
                    midpoint = len(indices) // 2
                    stack += [indices[midpoint:], indices[:midpoint]]
        return is_selected

    def _build_bit_set(
        self, dfa_states: NDArray, rule_mask: NDArray[np.bool_], extra_table_states: Sequence[int] = ()
    ) -> int | None:
        """Combine the states of the fully enabled groups, of the other enabled rules and of `extra_table_states`."""
        group_mask = np.ones(len(self._groups), bool)
        group_mask[self._group_index_by_rule[~rule_mask]] = False
        ungrouped_rule_mask = rule_mask & ~group_mask[self._group_index_by_rule]
        table_states = dfa_states[np.concatenate([group_mask, ungrouped_rule_mask, [True]])]
        extra_states = np.array(extra_table_states, table_states.dtype)
        return self.obligations.to_bit_set(np.concatenate([table_states, extra_states]))

    def _try_find_suffix(self, bit_set: int | None, budget: float) -> AcceptingSuffix | None:
        """Treat a search that exceeds its expansion budget as infeasible, so that it never admits a violation."""
        try:
            return None if bit_set is None else self._search.find_suffix(bit_set, budget)
        except LimitError as error:
            if not self._has_warned:
                logger.warning("%s; where that happens, the continuation counts as infeasible", error)
            self._has_warned = True
            return None

    def _update_cost_bounds(self, state: int, budget: float) -> None:
        """Tighten the cost bounds of `state` until they decide every choice for `budget`."""
        bit_set = self._bit_sets[state]
        if bit_set is None:
            return
        obligations = self.obligations
        lower_bounds = self._cost_lower_bounds[state].tolist()
        upper_bounds = self._cost_upper_bounds[state].tolist()
        for symbol_class, letter in enumerate(obligations.representative_letters):
            next_bit_set = obligations.step(bit_set, letter)
            if next_bit_set is None:
                lower_bounds[symbol_class] = inf
            elif upper_bounds[symbol_class] > budget or upper_bounds[symbol_class] == inf:
                cost = obligations.costs[letter]
                if suffix := self._try_find_suffix(next_bit_set, budget - cost):
                    upper_bounds[symbol_class] = cost + suffix.cost
                else:
                    lower_bounds[symbol_class] = max(cost + self._search.get_lower_bound(next_bit_set), budget + 1)
        lower_bounds[-1] = upper_bounds[-1] = 0 if self.is_accepting(state) else inf
        self._cost_lower_bounds[state] = lower_bounds
        self._cost_upper_bounds[state] = upper_bounds

    def _register_state(self, bit_set: int | None) -> int:
        """Return the state of `bit_set`, allocating one if it is new."""
        state = self._state_by_bit_set.setdefault(bit_set, self.size)
        if state == self.size:
            self._bit_sets.append(bit_set)
            if self.size > len(self._next_states):
                self._next_states = _resize_to_double(self._next_states, -1)
                self._cost_lower_bounds = _resize_to_double(self._cost_lower_bounds, 0)
                self._cost_upper_bounds = _resize_to_double(self._cost_upper_bounds, inf)
        return state


def _resize_to_double(table: NDArray, fill_value: float) -> NDArray:
    return np.concatenate([table, np.full_like(table, fill_value)])
