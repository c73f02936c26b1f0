"""Exact masks under rules that can force a delay, with the interface of `Automaton` that decoding uses."""

import logging
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.timed.runs import Configuration
from hf_ltl.logic.timed.search import CACHE_SIZE, TimedSearch
from hf_ltl.logs.spaces import normalize_spaces

logger = logging.getLogger(__name__)

MAX_CONFIGURATIONS = 16
"""How many runs of the monitors a state tracks. The first one always has an accepted suffix."""


class TimedState(NamedTuple):
    order_state: int
    configurations: tuple[Configuration, ...]


class TimedAutomaton:
    """The lazy product of an order automaton and the subset construction of the timed monitors.

    Args:
        order_automaton: The order rules, and the untimed relaxation of the monitors.
        monitored_activities: The activities that some monitor refers to.
    """

    def __init__(self, order_automaton: Automaton, monitored_activities: set[str]) -> None:
        self.order_automaton = order_automaton
        self._symbols = list(map(normalize_spaces, order_automaton.activities))
        class_keys = [
            activity if activity in monitored_activities else symbol_class
            for activity, symbol_class in zip(self._symbols, order_automaton.obligations.symbol_classes, strict=False)
        ]
        first_letters: dict[str | int, int] = {}
        self._representatives = [first_letters.setdefault(key, letter) for letter, key in enumerate(class_keys)]
        self._search = TimedSearch(order_automaton, self._symbols, list(first_letters.values()))
        self._states: list[TimedState] = []
        self._state_numbers: dict[TimedState, int] = {}
        self._witnesses: dict[tuple[int, int], Configuration] = {}
        self._has_warned = False
        self.has_suffix = lru_cache(CACHE_SIZE)(self._has_suffix)

    @property
    def size(self) -> int:
        """How many states have been visited."""
        return len(self._states) + self.order_automaton.size

    def add_state(self, order_state: int, configurations: tuple[Configuration, ...]) -> int:
        """The number of a state, which is registered if it is new."""
        state = TimedState(order_state, configurations)
        number = self._state_numbers.setdefault(state, len(self._states))
        if number == len(self._states):
            self._states.append(state)
        return number

    def compute_masks(self, states: NDArray, budget: int) -> NDArray[np.bool_]:
        """[row, choice]: whether a suffix of at most `budget` events can start with each letter, or (last) be empty."""
        distinct_states, row_indices = np.unique(states, return_inverse=True)
        masks = self.order_automaton.compute_allowed_mask(self._get_order_states(distinct_states), budget)
        self._witnesses = {}
        for mask, state in zip(masks, distinct_states.tolist(), strict=True):
            for letter, representative in enumerate(self._representatives):
                if letter != representative:
                    mask[letter] = mask[representative]
                elif mask[letter]:
                    mask[letter] = self._find_witness(state, letter, budget - 1)
            mask[-1] &= any(configuration.is_accepting for configuration in self._states[state].configurations)
        return masks[row_indices]

    def step(self, states: NDArray, letters: NDArray) -> NDArray:
        """The next states. The latest call of `compute_masks` must have allowed each letter."""
        next_states = []
        for state, letter in zip(states.tolist(), letters.tolist(), strict=True):
            witness = self._witnesses[state, self._representatives[letter]]
            configurations = dict.fromkeys(chain([witness], self._iter_successors(state, letter)))
            order_state = self.order_automaton.get_next_state(self._states[state].order_state, letter)
            next_states.append(self.add_state(order_state, tuple(islice(configurations, MAX_CONFIGURATIONS))))
        return np.array(next_states, np.int64)

    def accepts(self, state: int, letters: Sequence[int]) -> bool:
        """Whether the suffix satisfies the rules at some times."""
        order_state, configurations = self._states[state]
        if not self.order_automaton.accepts(order_state, letters):
            return False
        try:
            return any(self._search.accepts(configuration, letters) for configuration in configurations)
        except LimitError as error:
            self._warn_once(error)
            return False

    def estimate_distances(self, states: NDArray) -> NDArray:
        """An estimate of how many events each state needs until it accepts."""
        return self.order_automaton.estimate_distances(self._get_order_states(states))

    def get_untimed_states(self, states: NDArray) -> tuple[Automaton, NDArray]:
        """The order automaton and its states. It ignores time, so its suffixes must be checked with `accepts`."""
        return self.order_automaton, self._get_order_states(states)

    def _get_order_states(self, states: NDArray) -> NDArray:
        return np.array([self._states[state].order_state for state in states.tolist()], np.int64)

    def _iter_successors(self, state: int, letter: int) -> Iterator[Configuration]:
        activity = self._symbols[self._representatives[letter]]
        for configuration in self._states[state].configurations:
            yield from (transition.target for transition in self._search.get_transitions(configuration, activity))

    def _find_witness(self, state: int, letter: int, max_events: int) -> bool:
        """Record a successor that has an accepted suffix, and return whether there is one."""
        order_state = self.order_automaton.get_next_state(self._states[state].order_state, letter)
        for configuration in self._iter_successors(state, letter):
            if self.has_suffix(order_state, configuration, max_events):
                self._witnesses[state, letter] = configuration
                return True
        return False

    def _has_suffix(self, order_state: int, configuration: Configuration, max_events: int) -> bool:
        try:
            return self._search.has_suffix(order_state, configuration, max_events)
        except LimitError as error:
            self._warn_once(error)
            return False

    def _warn_once(self, error: LimitError) -> None:
        if not self._has_warned:
            logger.warning("%s; where that happens, the continuation counts as infeasible", error)
        self._has_warned = True
