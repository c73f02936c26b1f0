"""Whether some suffix, at some times, satisfies both the order rules and the timed monitors."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache, reduce
from heapq import heappop, heappush
from itertools import count

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.timed.runs import Configuration, create_configuration, find_run, list_transitions
from hf_ltl.logic.timed.zone import Zone, is_subzone

MAX_EXPANDED_STATES = 2000
"""How many zones one question may expand."""

CACHE_SIZE = 1 << 16


class TimedSearch:
    """Counterexample-guided abstraction refinement over the zone graph.

    It searches under a subset of the obligations and monitors, with few windows per monitor. If that finds no suffix,
    there is none. If the full problem rejects the suffix, the cause is added to the subset. So rules that have nothing
    to do with a conflict never multiply its states.

    Args:
        order_automaton: The order rules, and the untimed relaxation of the monitors.
        symbols: The monitors' symbol for each letter.
        letters: One letter for each class of activities that the rules treat alike.
    """

    def __init__(self, order_automaton: Automaton, symbols: Sequence[str], letters: Sequence[int]) -> None:
        self._order_automaton = order_automaton
        self._letters = letters
        self._symbols = symbols
        self._expansion_budget = 0
        self.get_transitions = lru_cache(CACHE_SIZE)(list_transitions)
        self._find_abstract_suffix = lru_cache(CACHE_SIZE)(self._search_zone_graph)

    def accepts(self, configuration: Configuration, letters: Sequence[int]) -> bool:
        """Whether some times make the monitors accept these activities."""
        symbols = [self._symbols[letter] for letter in letters]
        return find_run(configuration, symbols, self.get_transitions) is not None

    def has_suffix(self, order_state: int, configuration: Configuration, max_events: int) -> bool:
        """Whether a suffix of at most `max_events` events is accepted from both states.

        Raises:
            LimitError: If deciding that takes more than `MAX_EXPANDED_STATES` zones.
        """
        obligations = self._order_automaton.obligations
        all_obligations = self._order_automaton.get_obligations(order_state)
        suffix = self._order_automaton.find_suffix(order_state, max_events)
        core_obligations = 0
        core_indices: list[int] = []
        max_windows = 2
        self._expansion_budget = MAX_EXPANDED_STATES
        is_order_checked = True
        while suffix is not None:
            violated_mask = 0
            if not is_order_checked:
                violated_mask = reduce(obligations.compute_preimage, reversed(suffix), obligations.pending_mask)
            if violated := all_obligations & violated_mask:
                core_obligations |= 1 << violated.bit_length() - 1
            elif self.accepts(configuration, suffix):
                return True
            elif (index := self._find_violated_monitor(configuration, core_indices, suffix)) is not None:
                core_indices = sorted([*core_indices, index])
            else:
                max_windows *= 2
            core = _select_monitors(configuration, core_indices)
            suffix = self._find_abstract_suffix(core_obligations, core, max_events, max_windows)
            is_order_checked = False
        return False

    def _find_violated_monitor(
        self, configuration: Configuration, core_indices: Sequence[int], suffix: Sequence[int]
    ) -> int | None:
        """The index of a monitor that contributes to rejecting `suffix`, or None if the core alone rejects it."""
        other_indices = [index for index in range(len(configuration.monitors)) if index not in core_indices]

        def is_rejected(other_count: int) -> bool:
            indices = sorted([*core_indices, *other_indices[:other_count]])
            return not self.accepts(_select_monitors(configuration, indices), suffix)

        other_count = bisect_left(range(len(other_indices)), True, key=is_rejected)
        return other_indices[other_count - 1] if other_count else None

    def _search_zone_graph(
        self, start_obligations: int, start: Configuration, max_events: int, max_windows: int
    ) -> tuple[int, ...] | None:
        """Best-first search. A state is pruned if one with a larger zone was reached by a suffix that is no longer."""
        obligations = self._order_automaton.obligations
        visited: dict[tuple, list[tuple[Zone, int]]] = {}
        tie_breaker = count(1)
        queue: list[tuple[float, int, tuple[int, ...], int, Configuration]] = [(0, 0, (), start_obligations, start)]
        while queue:
            _, _, suffix, state, configuration = heappop(queue)
            if not state & obligations.pending_mask and configuration.is_accepting:
                return suffix
            zones = visited.setdefault((state, configuration.monitors, len(configuration.zone)), [])
            if any(length <= len(suffix) and is_subzone(configuration.zone, zone) for zone, length in zones):
                continue
            zones.append((configuration.zone, len(suffix)))
            self._expansion_budget -= 1
            if self._expansion_budget < 0:
                raise LimitError(
                    f"the search for a suffix that meets the rules' windows exceeded {MAX_EXPANDED_STATES:,} states"
                )
            for letter in self._letters:
                if (next_state := obligations.step(state, letter)) is None:
                    continue
                lower_bound, estimate = obligations.estimate_cost(next_state)
                if len(suffix) + 1 + lower_bound > max_events:
                    continue
                for transition in self.get_transitions(configuration, self._symbols[letter], max_windows):
                    pending_count = sum(
                        monitor.remaining_count or 1 for monitor in transition.target.monitors if monitor.pending
                    )
                    priority = len(suffix) + 2 * (estimate + pending_count)
                    heappush(queue, (priority, next(tie_breaker), (*suffix, letter), next_state, transition.target))
        return None


def _select_monitors(configuration: Configuration, indices: Sequence[int]) -> Configuration:
    return create_configuration(configuration.zone, [configuration.monitors[index] for index in indices])
