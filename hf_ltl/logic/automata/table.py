"""Many DFAs stacked in one transition table, so that one lookup advances them all."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.automata.letters import OTHER, Letter
from hf_ltl.logs.arrays import encode_dictionary, to_binary_array, to_numpy
from hf_ltl.logs.dataset import from_dataset, get_traces, is_dataset
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.spaces import normalize_spaces

# The verdict of a state: it accepts, it rejects but can reach an accepting state, or it cannot reach one.
SATISFIED = 0
TEMPORARILY_VIOLATED = 1
PERMANENTLY_VIOLATED = 2

_MAX_CHUNK_CELLS = 1 << 20  # The size of a chunk, in traces × DFAs.


class TransitionTable:
    """The disjoint union of DFAs over a common alphabet. Their states are numbered consecutively.

    Args:
        dfas: The DFAs. Each alphabet must contain `OTHER`.
        activities: The first letters of the alphabet. The other activities that the DFAs name follow, then `OTHER`.

    Attributes:
        columns: The index of each letter.
        starts: `(num_dfas,)` the start state of each DFA, which is also the offset of its states.
        accepting: `(num_states,)` whether the state accepts.
        targets: `(num_states, num_letters)` the next state.
    """

    def __init__(self, dfas: Sequence[DFA], activities: Iterable[str] = ()) -> None:
        named_letters = (letter for dfa in dfas for letter in dfa.letters if letter is not OTHER)
        self.columns: dict[Letter, int] = {
            letter: column for column, letter in enumerate(dict.fromkeys([*activities, *named_letters, OTHER]))
        }
        state_counts = [dfa.num_states for dfa in dfas]
        self.starts = (np.cumsum(state_counts) - state_counts).astype(np.int32)
        self.accepting = np.concatenate([dfa.accepting for dfa in dfas])
        self.targets = np.empty((sum(state_counts), len(self.columns)), np.int32)

        # Tables with the same shape and the same column for `OTHER` are copied in one vectorized assignment.
        dfa_indices_by_layout: dict[tuple[tuple[int, ...], int], list[int]] = {}
        for dfa_index, dfa in enumerate(dfas):
            dfa_indices_by_layout.setdefault((dfa.table.shape, dfa.letters.index(OTHER)), []).append(dfa_index)
        for ((state_count, _), other_column), dfa_indices in dfa_indices_by_layout.items():
            state_offsets = self.starts[dfa_indices, None, None]
            rows = state_offsets + np.arange(state_count)[:, None]
            columns = np.array([self.encode(dfas[index].letters) for index in dfa_indices])[:, None]
            tables = state_offsets + np.array([dfas[index].table for index in dfa_indices])
            self.targets[rows[..., 0]] = tables[..., other_column, None]
            self.targets[rows, columns] = tables

        # An activity that matches a DFA's letter only after `normalize_spaces` gets that letter's transitions.
        dfa_letters = {letter for dfa in dfas for letter in dfa.letters}
        for letter, column in self.columns.items():
            if letter and letter not in dfa_letters:
                normalized_letter = normalize_spaces(letter)
                if normalized_letter in dfa_letters:
                    self.targets[:, column] = self.targets[:, self.columns[normalized_letter]]

    def encode(self, names: Iterable[Letter]) -> list[int]:
        """Return the column of each name: by exact match, else after `normalize_spaces`, else that of `OTHER`."""
        columns = self.columns
        other_column = columns[OTHER]
        return [
            columns[name] if name in columns else columns.get(normalize_spaces(str(name)), other_column)
            for name in names
        ]

    def run_letters(self, states: NDArray, letters: Iterable[int]) -> NDArray:
        """Return the states that `states`, of any shape, reach after the encoded `letters`."""
        for letter in letters:
            states = self.targets[states, letter]
        return states

    def run_trace(self, trace: Iterable[str]) -> NDArray:
        """Return the `(num_dfas,)` states after the activity names in `trace`."""
        return self.run_letters(self.starts, self.encode(trace))

    def compute_acceptance(self, traces: EventLog) -> NDArray[np.bool_]:
        """Return `(num_traces, num_dfas)` whether the DFA accepts the trace."""
        return self.compute_final_values(traces, self.accepting)

    def compute_final_values(self, traces: EventLog, state_values: NDArray) -> NDArray:
        """Run every DFA on every trace, and look up the final states. A common prefix is run only once.

        Args:
            traces: The traces to run.
            state_values: `(num_states,)` a value for each state.

        Returns:
            `(num_traces, num_dfas)` the value of the final state.
        """
        final_values = np.empty((len(traces), len(self.starts)), state_values.dtype)
        letters = self._encode_events(traces)
        lengths = traces.lengths
        sort_order = to_numpy(pc.sort_indices(_pack_traces(letters, traces.case_offsets)))
        chunk_size = max(1, _MAX_CHUNK_CELLS // len(self.starts))
        for start in range(0, len(sort_order), chunk_size):
            rows = sort_order[start : start + chunk_size]
            final_values[rows] = self._run_sorted_traces(
                letters, traces.case_offsets[rows], lengths[rows], state_values
            )
        return final_values

    def _encode_events(self, traces: EventLog) -> NDArray[np.int32]:
        """Return the `(num_events,)` letters of a log."""
        names, codes = encode_dictionary(traces.activities)
        return np.array(self.encode(names.to_pylist()), np.int32)[codes]

    def _run_sorted_traces(
        self, letters: NDArray, offsets: NDArray, lengths: NDArray, state_values: NDArray
    ) -> NDArray:
        """Traverse the prefix tree of lexicographically sorted traces, one level at a time."""
        final_values = np.empty((len(lengths), len(self.starts)), state_values.dtype)
        letter_count = len(self.columns)
        flat_targets = self.letter_major_targets.ravel()
        active_rows = np.arange(len(lengths))
        nodes = np.zeros(len(lengths), np.intp)  # The prefix tree node of each active row.
        states = self.starts[None].astype(np.intp)  # `(num_nodes, num_dfas)`
        distinct_lengths = set(np.unique(lengths).tolist())
        for depth in range(max(distinct_lengths) + 1):
            if depth in distinct_lengths:
                is_finished = lengths[active_rows] == depth
                final_values[active_rows[is_finished]] = state_values.take(states[nodes[is_finished]])
                active_rows = active_rows[~is_finished]
                nodes = nodes[~is_finished]
            edges = nodes * letter_count + letters[offsets[active_rows] + depth]
            is_new_edge = np.ones(len(edges), bool)
            is_new_edge[1:] = edges[1:] != edges[:-1]
            parent_nodes, edge_letters = np.divmod(edges[is_new_edge], letter_count)
            states = states.take(parent_nodes, axis=0)
            states += edge_letters[:, None] * len(self.targets)
            states = flat_targets.take(states, mode="wrap")
            nodes = is_new_edge.cumsum() - 1
        return final_values

    def compute_verdicts(self, traces: EventLog) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Compute the runtime verdicts of running cases.

        Args:
            traces: The prefixes observed so far.

        Returns:
            Two `(num_traces, num_dfas)` masks: permanently violated, and temporarily violated.
        """
        verdicts = self.compute_final_values(traces, self.state_verdicts)
        is_temporarily_violated = verdicts == TEMPORARILY_VIOLATED
        # No DFA accepts the empty trace, but a rule that one unnamed event would satisfy does not count as violated.
        is_temporarily_violated[traces.lengths == 0] &= ~self.accepting[self.targets[self.starts, -1]]
        return verdicts == PERMANENTLY_VIOLATED, is_temporarily_violated

    @cached_property
    def letter_major_targets(self) -> NDArray[np.intp]:
        """`targets`, transposed to `(num_letters, num_states)`. The dtype is `intp`, so that `take` needs no cast."""
        return self.targets.T.astype(np.intp, order="C")

    def run_pairs(self, traces: EventLog, trace_indices: NDArray, dfa_indices: NDArray) -> tuple[NDArray, NDArray]:
        """Run selected pairs of a trace and a DFA.

        Args:
            traces: The traces.
            trace_indices: `(num_pairs,)` the trace of each pair.
            dfa_indices: `(num_pairs,)` the DFA of each pair.

        Returns:
            Two `(num_pairs,)` arrays: whether the DFA accepts, and the index in the trace of the event that leads to
            a sink state, or -1 if none does.
        """
        letters = self._encode_events(traces)
        lengths = traces.lengths[trace_indices]
        sort_order = np.argsort(-lengths, kind="stable")  # Longest first, so that the active pairs form a slice.
        lengths = lengths[sort_order]
        offsets = traces.case_offsets[trace_indices[sort_order]]
        states = self.starts[dfa_indices[sort_order]].astype(np.intp)
        live_step_counts = np.zeros(len(sort_order), np.int32)
        letter_count = len(self.columns)
        flat_targets = self.targets.ravel()
        is_live = ~self.is_sink
        active_counts = np.searchsorted(-lengths, -np.arange(lengths.max(initial=0)))
        for event_index, active_count in enumerate(active_counts):
            event_letters = letters[event_index:].take(offsets[:active_count])
            states[:active_count] = flat_targets.take(states[:active_count] * letter_count + event_letters)
            live_step_counts[:active_count] += is_live.take(states[:active_count])
        inverse_order = np.argsort(sort_order)
        violation_indices = np.where(live_step_counts < lengths, live_step_counts, -1)
        return self.accepting[states][inverse_order], violation_indices[inverse_order]

    def compute_distances(self, costs: NDArray) -> NDArray[np.float64]:
        """Compute shortest paths to acceptance, by Bellman-Ford iteration.

        Args:
            costs: `(num_usable_letters,)` the cost of each of the first letters. A path uses only those letters.

        Returns:
            `(num_states,)` the minimum cost of reaching an accepting state, or infinity.
        """
        table = self.targets[:, : len(costs)]
        distances = np.where(self.accepting, 0.0, np.inf)
        rejecting_states = np.flatnonzero(~self.accepting)
        while True:
            updated_distances = (distances[table[rejecting_states]] + costs).min(axis=1, initial=np.inf)
            if np.array_equal(updated_distances, distances[rejecting_states]):
                return distances
            distances[rejecting_states] = updated_distances

    @cached_property
    def unit_distances(self) -> NDArray[np.float64]:
        """`(num_states,)` the least number of events after which each state accepts."""
        return self.compute_distances(np.ones(len(self.columns)))

    @cached_property
    def is_sink(self) -> NDArray[np.bool_]:
        """`(num_states,)` whether no suffix, over the entire alphabet, is accepted from the state."""
        return np.isinf(self.unit_distances)

    @cached_property
    def state_verdicts(self) -> NDArray[np.int8]:
        """`(num_states,)` the verdict of each state: satisfied, temporarily violated or permanently violated."""
        return np.select(
            [self.accepting, self.is_sink], [SATISFIED, PERMANENTLY_VIOLATED], TEMPORARILY_VIOLATED
        ).astype(np.int8)


def get_variants(source: Any) -> tuple[EventLog, NDArray]:
    """Find the variants of a log, which are its distinct activity sequences.

    Args:
        source: An `EventLog`, a `Dataset` or a list of traces.

    Returns:
        A log of the variants in order of first appearance, and the `(num_cases,)` variant index of each case.
    """
    log = from_dataset(source, attributes=False) if is_dataset(source) else source
    if not isinstance(log, EventLog):  # Hashing Python lists is faster than converting them to Arrow.
        index_by_variant: dict[tuple[str, ...], int] = {}
        variant_indices = np.array(
            [index_by_variant.setdefault(tuple(trace), len(index_by_variant)) for trace in get_traces(log)], np.intp
        )
        return EventLog.from_traces([""] * len(index_by_variant), list(index_by_variant)), variant_indices
    _, activity_codes = encode_dictionary(log.activities)
    _, variant_indices = encode_dictionary(_pack_traces(activity_codes, log.case_offsets))
    first_case_indices = np.flatnonzero(np.diff(np.maximum.accumulate(variant_indices), prepend=-1))
    return EventLog(log.ids, log.case_offsets, log.activities).select(first_case_indices), variant_indices


def _pack_traces(letters: NDArray, case_offsets: NDArray) -> pa.Array:
    """Return each trace's letters as one byte string, which Arrow can hash and sort."""
    return to_binary_array(letters, case_offsets.astype(np.int64) * letters.itemsize)
