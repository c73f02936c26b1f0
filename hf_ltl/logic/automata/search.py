"""Search for a suffix of bounded cost that satisfies all the obligations of a product state."""

from heapq import heappop, heappush
from itertools import accumulate
from math import inf
from typing import NamedTuple

from hf_ltl.errors import LimitError
from hf_ltl.logic.automata.obligations import Obligations

MAX_EXPANDED_STATES = 50_000
"""The number of states that one query may expand during abstraction refinement."""

_MAX_DIRECT_EXPANSIONS = 1  # The number of states that a query expands under all obligations, before refinement.
_MAX_CACHE_ENTRIES = 200_000
_MAX_SUFFIXES_PER_KEY = 16


class AcceptingSuffix(NamedTuple):
    """A suffix that is accepted from every state that has no obligation in `violated_mask`."""

    cost: int
    letters: tuple[int, ...]
    violated_mask: int


class _ExpansionBudgetError(Exception):
    """The current phase of a query has used its expansion budget."""


class SuffixSearch:
    """An exact best-first search over bit sets, which caches the suffixes that it finds and the bounds that it proves.

    Args:
        obligations: The product to search.
    """

    def __init__(self, obligations: Obligations) -> None:
        self.obligations = obligations
        # The key is the pending obligations of the state for which a suffix was found.
        self._suffix_cache: dict[int, list[AcceptingSuffix]] = {}
        self._empty_suffix = AcceptingSuffix(0, (), obligations.pending_mask)
        self._lower_bounds: dict[int, float] = {}
        self._unsatisfiable_cores: list[int] = []  # Sets of obligations that no suffix satisfies together.
        self._expansion_budget = 0

    def get_lower_bound(self, state: int) -> float:
        """Return the best known lower bound on the cost of a suffix that is accepted from `state`."""
        return self._lower_bounds.get(state) or self.obligations.estimate_cost(state)[0]

    def find_suffix(self, state: int, max_cost: float = inf) -> AcceptingSuffix | None:
        """Find an accepted suffix, which is not necessarily the cheapest.

        Args:
            state: A bit set of obligations.
            max_cost: The maximum cost of the suffix.

        Returns:
            The suffix, or None if there is none.

        Raises:
            LimitError: If deciding that takes more than `MAX_EXPANDED_STATES` expansions.
        """
        if suffix := self._get_cached_suffix(state, max_cost):
            return suffix
        lower_bound = self.get_lower_bound(state)
        if lower_bound > max_cost or lower_bound == inf:
            return None
        if len(self._suffix_cache) + len(self._lower_bounds) > _MAX_CACHE_ENTRIES:
            self._suffix_cache = {}
            self._lower_bounds = {}
        if any(state & core == core for core in self._unsatisfiable_cores):
            self._lower_bounds[state] = inf
            return None
        try:
            self._expansion_budget = _MAX_DIRECT_EXPANSIONS
            return self._search_best_first(state, max_cost)
        except _ExpansionBudgetError:
            self._expansion_budget = MAX_EXPANDED_STATES
        try:
            return self._search_with_refinement(state, max_cost)
        except _ExpansionBudgetError:
            raise LimitError(
                "the search for a suffix that satisfies the rules "
                f"ran out of its budget of {MAX_EXPANDED_STATES:,} states"
            ) from None

    def _get_cached_suffix(self, state: int, max_cost: float) -> AcceptingSuffix | None:
        pending = state & self.obligations.pending_mask
        if not pending:
            return self._empty_suffix if max_cost >= 0 else None
        for suffix in self._suffix_cache.get(pending, ()):
            if not state & suffix.violated_mask and suffix.cost <= max_cost:
                return suffix
        return None

    def _search_with_refinement(self, state: int, max_cost: float) -> AcceptingSuffix | None:
        """Counterexample-guided abstraction refinement, so that unrelated rules do not multiply the states.

        It searches under a subset of the obligations, and adds one each time that the resulting suffix violates it.
        """
        core = 0
        while suffix := self._search_best_first(core, max_cost):
            violated_obligations = state & suffix.violated_mask
            if not violated_obligations:
                return self._cache_suffix(state, suffix.letters, self._empty_suffix)
            core |= 1 << (violated_obligations.bit_length() - 1)
        self._lower_bounds[state] = self.get_lower_bound(core)
        if self.get_lower_bound(core) == inf:
            self._unsatisfiable_cores.append(core)
        return None

    def _search_best_first(self, start_state: int, max_cost: float) -> AcceptingSuffix | None:
        """Weighted A*. If it finds no suffix, it raises the lower bound of every state that it reached."""
        if suffix := self._get_cached_suffix(start_state, max_cost):
            return suffix
        if self.get_lower_bound(start_state) > max_cost:
            return None
        obligations = self.obligations
        path_costs = {start_state: 0}
        queue: list[tuple[float, int, tuple[int, ...], int]] = [(0, 0, (), start_state)]
        was_pruned_by_cost = False
        while queue:
            _, cost, letters, state = heappop(queue)
            if cost > path_costs[state]:
                continue
            if self._expansion_budget == 0:
                raise _ExpansionBudgetError
            self._expansion_budget -= 1
            successors = []
            for letter, next_state in obligations.iter_successors(state):
                next_cost = cost + obligations.costs[letter]
                if suffix := self._get_cached_suffix(next_state, max_cost - next_cost):
                    return self._cache_suffix(start_state, (*letters, letter), suffix)
                successors.append((letter, next_state, next_cost))
            for letter, next_state, next_cost in successors:
                if next_state in path_costs and (path_costs[next_state] <= next_cost or max_cost == inf):
                    continue
                lower_bound, heuristic = obligations.estimate_cost(next_state)
                lower_bound = self._lower_bounds.get(next_state, lower_bound)
                if lower_bound == inf:
                    continue
                if next_cost + lower_bound > max_cost:
                    was_pruned_by_cost = True
                    continue
                path_costs[next_state] = next_cost
                heappush(queue, (next_cost + 2 * heuristic, next_cost, (*letters, letter), next_state))
        for state, cost in path_costs.items():
            if was_pruned_by_cost:
                self._lower_bounds[state] = max(self.get_lower_bound(state), max_cost - cost + 1)
            else:
                self._lower_bounds[state] = inf
        return None

    def _cache_suffix(self, start_state: int, letters: tuple[int, ...], suffix: AcceptingSuffix) -> AcceptingSuffix:
        """Prepend `letters` to `suffix`, caching the result for `start_state` and for every intermediate state."""
        obligations = self.obligations
        state_path = list(
            accumulate(letters[:-1], lambda state, letter: obligations.step(state, letter) or 0, initial=start_state)
        )
        for state, letter in zip(reversed(state_path), reversed(letters), strict=False):
            cost = obligations.costs[letter] + suffix.cost
            violated_mask = obligations.compute_preimage(suffix.violated_mask, letter)
            suffix = AcceptingSuffix(cost, (letter, *suffix.letters), violated_mask)
            pending = state & obligations.pending_mask
            older_suffixes = self._suffix_cache.get(pending, [])
            self._suffix_cache[pending] = [suffix, *older_suffixes[: _MAX_SUFFIXES_PER_KEY - 1]]
        return suffix
