"""The states of the rules' automata for one history at a time, with cached transitions and verdicts."""

from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from hf_ltl.locking import Lock
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logic.syntax.empty_trace import holds_on_empty_trace

_MAX_CACHED_TRANSITIONS = 200_000


class StateGraph:
    """The states that the monitors of one rule set have visited. A rule with clauses counts with its projection."""

    def __init__(self, rules: RuleSet) -> None:
        self.rules = rules
        self.lock = Lock()
        self._states: dict[bytes, RuleState] = {}
        self._transition_count = 0
        self.start = self._intern(rules.transitions.starts, self.open_automaton.run_dfas([]), rules.transitions.starts)

    @cached_property
    def open_automaton(self) -> Automaton:
        """The product in which a continuation may have any activity."""
        return self.rules.create_open_automaton()

    @cached_property
    def closed_automaton(self) -> Automaton:
        """The product in which a continuation has only the activities that the rules name."""
        return Automaton(self.rules, self.rules.activities)

    def compute_successor(self, state: RuleState, activity: str) -> RuleState:
        """Return the state after `activity`. The caller must hold `lock`."""
        self._transition_count += 1
        if self._transition_count > _MAX_CACHED_TRANSITIONS:
            for cached_state in (self.start, *self._states.values()):
                cached_state.clear()
            self._states.clear()
            self._transition_count = 0
        table = self.rules.transitions
        recovery_states = table.run_letters(state.recovery_states, table.encode([activity]))
        return self._intern(
            table.run_letters(state.rule_states, table.encode([activity])),
            self.open_automaton.run_dfas(self.open_automaton.encode([activity]), state.dfa_states),
            np.where(table.is_sink[recovery_states], state.recovery_states, recovery_states),
        )

    def _intern(self, rule_states: NDArray, dfa_states: NDArray, recovery_states: NDArray) -> RuleState:
        key = dfa_states.tobytes() + recovery_states.astype(np.int64).tobytes()
        if key not in self._states:
            self._states[key] = RuleState(self, rule_states, dfa_states, recovery_states)
        return self._states[key]


class RuleState(dict[str, "RuleState"]):
    """The state after a history. It maps an activity to the next state, which is computed on first use.

    Attributes:
        rule_states: `(num_rules,)` the states in `RuleSet.transitions`.
        dfa_states: The same for `Automaton.create_state`.
        recovery_states: Like `rule_states`, but each rule has skipped the events that violated it. So a lost rule still
            forbids a further violation.
    """

    def __init__(self, graph: StateGraph, rule_states: NDArray, dfa_states: NDArray, recovery_states: NDArray) -> None:
        self._graph = graph
        self.rule_states = rule_states
        self.dfa_states = dfa_states
        self.recovery_states = recovery_states
        self._violations: dict[tuple[str, bool], tuple[int, ...]] = {}
        self._enforced_masks: dict[Automaton, NDArray[np.bool_]] = {}

    def __missing__(self, activity: str) -> RuleState:
        with self._graph.lock:
            successor = self[activity] = self._graph.compute_successor(self, activity)
        return successor

    def clear(self) -> None:
        super().clear()
        self._violations.clear()

    @cached_property
    def is_lost(self) -> NDArray[np.bool_]:
        """`(num_rules,)` whether no continuation satisfies the rule."""
        return self._graph.rules.transitions.is_sink[self.rule_states]

    @cached_property
    def is_open(self) -> NDArray[np.bool_]:
        """`(num_rules,)` whether the rule is not lost, but would be violated if the history ended here."""
        rules = self._graph.rules
        if self is self._graph.start and len(rules):
            return ~self.is_lost & [not holds_on_empty_trace(rule.control_flow_projection) for rule in rules.members]
        return ~self.is_lost & ~rules.transitions.accepting[self.rule_states] & bool(len(rules))

    @cached_property
    def can_terminate(self) -> bool:
        """Whether no rule is open, apart from those that conflict with earlier rules."""
        return not (self.is_open & self.get_enforced_mask(self._graph.open_automaton)).any()

    def find_violations(self, activity: str, is_alphabet_closed: bool = False) -> tuple[int, ...]:
        """Return the indices of the rules that `activity` violates, or else of a minimal set that it makes conflict.

        Args:
            activity: The next event.
            is_alphabet_closed: Whether only the activities that the rules name can follow.
        """
        violations = self._violations.get((activity, is_alphabet_closed))
        if violations is None:
            automaton = self._graph.closed_automaton if is_alphabet_closed else self._graph.open_automaton
            table = self._graph.rules.transitions
            next_states = table.run_letters(self.recovery_states, table.encode([activity]))
            is_violated = table.is_sink[next_states] & ~table.is_sink[self.recovery_states]
            if not is_violated.any():
                is_violated = self[activity]._find_conflict(automaton, self.get_enforced_mask(automaton))
            violations = self._violations[activity, is_alphabet_closed] = tuple(np.flatnonzero(is_violated).tolist())
        return violations

    def get_enforced_mask(self, automaton: Automaton) -> NDArray[np.bool_]:
        """Return `(num_rules,)` whether each rule can still hold together with the enforced rules before it."""
        if automaton not in self._enforced_masks:
            with self._graph.lock:
                self._enforced_masks[automaton] = automaton.select_rules_greedily(
                    np.flatnonzero(~self.is_lost), lambda mask: self._is_satisfiable(automaton, mask)
                )
        return self._enforced_masks[automaton]

    def _find_conflict(self, automaton: Automaton, rule_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        with self._graph.lock:
            if self._is_satisfiable(automaton, rule_mask):
                return np.zeros_like(rule_mask)
            return rule_mask & ~automaton.select_rules_greedily(
                np.flatnonzero(rule_mask)[::-1],
                lambda is_removed: not self._is_satisfiable(automaton, rule_mask & ~is_removed),
            )

    def _is_satisfiable(self, automaton: Automaton, rule_mask: NDArray[np.bool_]) -> bool:
        return automaton.find_suffix(automaton.create_state(self.dfa_states, rule_mask, ()), inf) is not None
