"""The automaton that enforces order rules together with windows and conditions, and each case's state in it."""

from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.automata.letters import OTHER
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logic.timed.automaton import TimedAutomaton
from hf_ltl.logic.timed.monitors import Monitor, remove_time
from hf_ltl.logic.timed.prefixes import PrefixMonitors
from hf_ltl.logic.timed.runs import Configuration, create_configuration
from hf_ltl.logic.timed.search import CACHE_SIZE
from hf_ltl.logic.timed.templates import Component, iter_components
from hf_ltl.logic.timed.zone import INITIAL_ZONE
from hf_ltl.logs.spaces import normalize_spaces

type RuleMonitors = tuple[tuple[int, Monitor], ...]  # (rule index, monitor)


class TimedProduct:
    """Each monitor's untimed relaxation is one more DFA in the lazy product of the order rules.

    If no rule can force a delay, that product is exact, since every event may happen at the cutoff time. Otherwise
    `automaton` adds the monitors' zones to it.

    Args:
        rules: The rules to enforce, without scopes.
        activities: The activities that a suffix can have.
    """

    def __init__(self, rules: RuleSet, activities: list[str]) -> None:
        self._components = {index: list(iter_components(rule)) for index, rule in rules.mp_declare_constraints.items()}
        components = list(chain.from_iterable(self._components.values()))
        self._untimed_states: dict[Monitor, tuple[int, int]] = {}  # (index of the DFA, state)
        untimed_dfas: list[DFA] = []
        for component in components:
            if not component.is_implied_by_order:
                dfa, monitors = _compile_untimed_dfa(component)
                self._untimed_states |= {monitor: (len(untimed_dfas), state) for state, monitor in enumerate(monitors)}
                untimed_dfas.append(dfa)
        self._order_automaton = Automaton(rules, activities, extra_dfas=untimed_dfas)
        self._timed_automaton = None
        if any(component.can_force_delay for component in components):
            names = {
                normalize_spaces(name)
                for index in rules.mp_declare_constraints
                for name in rules.members[index].activities
            }
            self._timed_automaton = TimedAutomaton(self._order_automaton, names)
        self._select_start_state = lru_cache(CACHE_SIZE)(self._compute_start_state)

    @property
    def automaton(self) -> Automaton | TimedAutomaton:
        return self._timed_automaton or self._order_automaton

    def get_start_state(self, prefix: tuple[str, ...], monitors: PrefixMonitors, case: int, max_events: int) -> int:
        """The state of `automaton` after a prefix, under each rule that can hold with those of higher priority.

        Args:
            prefix: The activities of the case.
            monitors: The monitors after the prefixes of its log.
            case: Its index in that log.
            max_events: The longest suffix.
        """
        priorities = monitors.get_priorities(case)
        untimed_monitors = []
        timed_monitors = []
        for rule_index in priorities:
            for component_index, component in enumerate(self._components.get(rule_index, ())):
                is_timed = self._timed_automaton and component.rule.window and not monitors.is_overdue(case, rule_index)
                if component.is_implied_by_order and not is_timed:
                    continue
                monitor = monitors.create_monitor(case, rule_index, component_index)
                if is_timed:
                    timed_monitors.append((rule_index, monitor))
                if not component.is_implied_by_order:
                    untimed_monitors.append((rule_index, remove_time(monitor)))
            if self._timed_automaton and not monitors.is_overdue(case, rule_index):
                timed_monitors += [
                    (rule_index, monitor) for monitor in monitors.create_pause_monitors(case, rule_index)
                ]
        dfa_states = tuple(self._order_automaton.run_dfas(self._order_automaton.encode(prefix)).tolist())
        return self._select_start_state(
            dfa_states, priorities, tuple(untimed_monitors), tuple(timed_monitors), max_events
        )

    def _compute_start_state(
        self,
        dfa_states: tuple[int, ...],
        priorities: tuple[int, ...],
        untimed_monitors: RuleMonitors,
        timed_monitors: RuleMonitors,
        max_events: int,
    ) -> int:
        order_automaton = self._order_automaton
        timed_automaton = self._timed_automaton
        dfa_state_array = np.array(dfa_states)

        def create_order_state(kept: NDArray[np.bool_]) -> int:
            extra_states = [self._untimed_states[monitor] for index, monitor in untimed_monitors if kept[index]]
            return order_automaton.create_state(dfa_state_array, kept, extra_states)

        def create_timed_state(kept: NDArray[np.bool_]) -> Configuration:
            return create_configuration(INITIAL_ZONE, [monitor for index, monitor in timed_monitors if kept[index]])

        def is_satisfiable(kept: NDArray[np.bool_]) -> bool:
            if timed_automaton is None:
                return order_automaton.find_suffix(create_order_state(kept), max_events) is not None
            return timed_automaton.has_suffix(create_order_state(kept), create_timed_state(kept), max_events)

        kept = order_automaton.select_rules_greedily(np.array(priorities, np.intp), is_satisfiable)
        if timed_automaton is None:
            return create_order_state(kept)
        return timed_automaton.add_state(create_order_state(kept), (create_timed_state(kept),))


def _compile_untimed_dfa(component: Component) -> tuple[DFA, list[Monitor]]:
    """A DFA with a state for each untimed monitor that a prefix can leave `component` in, and those monitors."""
    constraints = [
        component.create_activity_constraint(can_activate, component.nominal_bounds) for can_activate in (True, False)
    ]
    monitors = list(dict.fromkeys(chain.from_iterable(each.list_untimed_monitors() for each in constraints)))
    states = {monitor: state for state, monitor in enumerate(monitors)}
    sink_state = len(monitors)
    letters = (*dict.fromkeys(chain.from_iterable(component.rule.constraint.activity_sets)), OTHER)
    table = np.full((sink_state + 1, len(letters)), sink_state, np.int32)
    for monitor, state in states.items():
        for column, letter in enumerate(letters):
            # Without bounds, the preferred alternative is always possible and at least as good as the others.
            if alternative := next(monitor.constraint.step(monitor, letter and normalize_spaces(letter), 0), None):
                table[state, column] = states[remove_time(alternative[0])]
    return DFA(letters, table, np.array([*(not monitor.pending for monitor in monitors), False])), monitors
