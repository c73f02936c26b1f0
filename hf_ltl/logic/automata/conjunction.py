"""The conjunction of many DFAs, and its evaluation on a log."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.automata.table import TransitionTable
from hf_ltl.logic.automata.translate import translate
from hf_ltl.logic.syntax.formula import Op
from hf_ltl.logs.event_log import EventLog, concatenate_ranges
lazy from hf_ltl.logic.automata.product import Group, group_dfas

_MAX_CHUNK_CELLS = 1 << 23  # The size of a chunk, in traces × rules.
# If more than this fraction of a chunk's cells are in groups that reject, running all the rules in one table is faster
# than running only the members of those groups.
_MAX_RECHECK_FRACTION = 1 / 8


class Conjunction:
    """DFAs that must all accept a trace.

    Args:
        dfas: One DFA for each rule. If it is empty, a DFA that rejects only the empty trace is used.
    """

    def __init__(self, dfas: Sequence[DFA]) -> None:
        self.dfas = list(dfas) or [translate(Op.TRUE())]

    @cached_property
    def groups(self) -> list[Group]:
        """A partition of the rules into groups whose products are small."""
        return group_dfas(self.dfas)

    @cached_property
    def transitions(self) -> TransitionTable:
        """The table of the individual rules' DFAs."""
        return TransitionTable(self.dfas)

    def build_group_transitions(self, activities: Sequence[str] = ()) -> TransitionTable:
        """Build the table of the groups' DFAs, with `activities` as its first letters."""
        return TransitionTable([group.dfa for group in self.groups], activities)

    @cached_property
    def _group_transitions(self) -> TransitionTable:
        return self.build_group_transitions()

    def evaluate_conjunction(self, traces: EventLog) -> NDArray[np.bool_]:
        """Evaluate the conjunction.

        Args:
            traces: The traces to evaluate.

        Returns:
            `(num_traces,)` whether every DFA accepts the trace.
        """
        table = self._group_transitions if self._should_use_groups(traces) else self.transitions
        return table.compute_acceptance(traces).all(axis=1)

    def evaluate_dfas(self, traces: EventLog) -> NDArray[np.bool_]:
        """Evaluate every DFA. For a large input the groups run first, and a member runs only if its group rejects.

        Args:
            traces: The traces to evaluate.

        Returns:
            `(num_traces, num_dfas)` whether the DFA accepts the trace.
        """
        if not self._should_use_groups(traces):
            return self.transitions.compute_acceptance(traces)
        member_indices = np.concatenate([group.members for group in self.groups])
        group_sizes = np.array([len(group.members) for group in self.groups])
        verdicts = np.ones((len(traces), len(member_indices)), bool)
        is_group_violated = ~self._group_transitions.compute_acceptance(traces)
        chunk_size = _MAX_CHUNK_CELLS // len(member_indices) + 1
        for start in range(0, len(traces), chunk_size):
            chunk_verdicts = verdicts[start : start + chunk_size]
            chunk_traces = traces.select(start + np.arange(len(chunk_verdicts)))
            rows, group_indices = np.nonzero(is_group_violated[start : start + chunk_size])
            member_counts = group_sizes[group_indices]
            if member_counts.sum() > _MAX_RECHECK_FRACTION * chunk_verdicts.size:
                rows = np.unique(rows)
                chunk_verdicts[rows] = self.transitions.compute_acceptance(chunk_traces.select(rows))
            else:
                rows = np.repeat(rows, member_counts)
                group_offsets = group_sizes.cumsum()[group_indices] - member_counts
                dfa_indices = member_indices[concatenate_ranges(group_offsets, member_counts)]
                is_accepted, _ = self.transitions.run_pairs(chunk_traces, rows, dfa_indices)
                chunk_verdicts[rows, dfa_indices] = is_accepted
        return verdicts

    def _should_use_groups(self, traces: EventLog) -> bool:
        """Only a large input amortizes building the groups. The threshold is lower once enforcement has built them."""
        min_cell_count = 1e5 if "groups" in vars(self) else 2e7
        return len(self.dfas) >= 200 and len(traces) * len(self.dfas) >= min_cell_count
