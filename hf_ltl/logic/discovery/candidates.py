"""Every instance of the Declare templates over a set of activities, evaluated in one pass per pair of activities."""

from collections.abc import Sequence
from functools import cache
from itertools import chain, combinations

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.letters import OTHER
from hf_ltl.logic.automata.table import TransitionTable
from hf_ltl.logic.automata.translate import translate
from hf_ltl.logic.syntax.formula import Constraint

type BitSets = NDArray[np.uint64]
"""`(..., num_words)` sets of traces, with one bit for each trace along the last axis."""

# Selection breaks a tie in favour of the earliest candidate, so the simplest templates come first.
_UNARY_TEMPLATES = [("Init", 1), ("End", 1), ("Existence", 1), ("Absence", 2), ("Exactly", 1)]
_SYMMETRIC_TEMPLATES = ["Co-Existence", "Not Co-Existence", "Exclusive Choice"]
_DIRECTED_TEMPLATES = ["Responded Existence", "Not Succession", "Not Chain Succession"] + [
    f"{variant}{relation}"
    for variant in ("", "Alternate ", "Chain ")
    for relation in ("Precedence", "Response", "Succession")
]
# A pattern is a template applied to the placeholders "a" and "b", which stand for the two activities of a pair.
_PATTERNS = [
    *(Constraint(template, ("a",), count) for template, count in _UNARY_TEMPLATES),
    *(Constraint(template, ("a", "b")) for template in _SYMMETRIC_TEMPLATES),
    *(Constraint(template, arguments) for template in _DIRECTED_TEMPLATES for arguments in (("a", "b"), ("b", "a"))),
]
_MONITOR_LETTERS = ["a", "b", OTHER]
_MAX_CHUNK_CELLS = 1 << 17  # The size of a chunk, in traces × pairs.


class Candidates:
    """The candidate constraints. Candidate `i` applies pattern `pattern_indices[i]` to `pairs[pair_indices[i]]`.

    Args:
        activities: The activities that a candidate can name.

    Attributes:
        pairs: `(num_pairs, 2)` indices into `activities`. The pair of a unary candidate repeats its activity.
        pattern_indices: `(num_candidates,)` in ascending order.
        pair_indices: `(num_candidates,)` indices into `pairs`.
    """

    def __init__(self, activities: Sequence[str]) -> None:
        self.activities = activities
        activity_indices = range(len(activities))
        unary_pairs = [(index, index) for index in activity_indices]
        self.pairs = np.array([*unary_pairs, *combinations(activity_indices, 2)])
        is_unary_pattern = np.arange(len(_PATTERNS)) < len(_UNARY_TEMPLATES)
        is_unary_pair = np.arange(len(self.pairs)) < len(unary_pairs)
        self.pattern_indices, self.pair_indices = np.nonzero(is_unary_pattern[:, None] == is_unary_pair)

    @property
    def activity_indices(self) -> NDArray[np.intp]:
        """`(num_candidates, 2)` the activities of each candidate."""
        return self.pairs[self.pair_indices]

    def apply_mask(self, candidate_mask: NDArray) -> None:
        """Remove the candidates outside the `(num_candidates,)` mask in place, and the pairs that are then unused."""
        self.pattern_indices = self.pattern_indices[candidate_mask]
        used_pair_indices, self.pair_indices = np.unique(self.pair_indices[candidate_mask], return_inverse=True)
        self.pairs = self.pairs[used_pair_indices]

    def build_constraint(self, candidate_index: int) -> Constraint:
        """Return a candidate as a constraint over activity names."""
        pattern = _PATTERNS[self.pattern_indices[candidate_index]]
        pair = self.pairs[self.pair_indices[candidate_index]]
        arguments = tuple(self.activities[pair["ab".index(placeholder)]] for [placeholder] in pattern.activity_sets)
        return Constraint(pattern.template, arguments, pattern.count)

    def find_violating_traces(self, traces: Sequence[tuple[str, ...]]) -> BitSets:
        """Evaluate every candidate on every trace.

        Args:
            traces: At least one trace of activity names.

        Returns:
            `(num_candidates, num_words)` the set of the traces that violate each candidate.
        """
        variants = sorted(dict.fromkeys(traces), key=len, reverse=True)
        index_by_variant = {variant: index for index, variant in enumerate(variants)}
        chunk_size = _MAX_CHUNK_CELLS // len(self.pairs) + 1
        chunks = [
            self._run_monitor(variants[start : start + chunk_size]) for start in range(0, len(variants), chunk_size)
        ]
        variant_indices = [index_by_variant[trace] for trace in traces]
        violated_patterns = np.concatenate(chunks).T.take(variant_indices, axis=1)  # `(num_pairs, num_traces)`
        bit_sets = []
        for pattern_index in range(len(_PATTERNS)):
            pair_indices = self.pair_indices[self.pattern_indices == pattern_index]
            bit_sets.append(pack_bit_sets((violated_patterns[pair_indices] & (1 << pattern_index)) != 0))
        return np.concatenate(bit_sets)

    def _run_monitor(self, traces: list[tuple[str, ...]]) -> NDArray[np.uint32]:
        """Return `(num_traces, num_pairs)` bit masks of the violated patterns. `traces` is sorted longest first."""
        table, violated_patterns = _build_monitor()
        index_by_activity = {activity: index for index, activity in enumerate(self.activities)}
        # `(num_activities + 1, num_pairs)` indices into `_MONITOR_LETTERS`. The last row is for any other activity.
        rows = np.arange(len(index_by_activity) + 1)[:, None]
        letters = np.select([rows == self.pairs[:, 0], rows == self.pairs[:, 1]], [0, 1], 2).astype(np.int16)
        events = np.array([index_by_activity.get(activity, -1) for activity in chain.from_iterable(traces)], np.intp)
        lengths = np.array([len(trace) for trace in traces])
        offsets = np.cumsum(lengths) - lengths
        state_offsets = np.zeros((len(traces), len(self.pairs)), np.int16)
        active_counts = np.searchsorted(-lengths, -np.arange(lengths[0]))
        for event_index, active_count in enumerate(active_counts):
            table_indices = state_offsets[:active_count] + letters[events[offsets[:active_count] + event_index]]
            table.take(table_indices, out=state_offsets[:active_count], mode="clip")
        return violated_patterns[state_offsets // len(_MONITOR_LETTERS)]


@cache
def _build_monitor() -> tuple[NDArray[np.int16], NDArray[np.uint32]]:
    """Build the product of all the patterns' DFAs.

    Returns:
        A flat table in which `table[3 * state + letter]` is `3 * next_state`, and the `(num_states,)` bit masks of
        the patterns that do not accept in each state.
    """
    transitions = TransitionTable([translate(pattern) for pattern in _PATTERNS])
    targets = transitions.targets[:, transitions.encode(_MONITOR_LETTERS)]
    product_states = [tuple(transitions.starts.tolist())]
    index_by_state = {product_states[0]: 0}
    table = []
    for state in product_states:  # A breadth-first search: the list grows during the loop.
        for target in map(tuple, targets[list(state)].T.tolist()):
            if index_by_state.setdefault(target, len(product_states)) == len(product_states):
                product_states.append(target)
            table.append(len(_MONITOR_LETTERS) * index_by_state[target])
    violated_patterns = ~transitions.accepting[product_states] @ (1 << np.arange(len(_PATTERNS)))
    return np.array(table, np.int16), violated_patterns.astype(np.uint32)


def pack_bit_sets(flags: NDArray[np.bool_]) -> BitSets:
    """Pack `(..., num_traces)` flags into `(..., num_words)` bit sets, padded with zeros."""
    packed_bytes = np.packbits(flags, axis=-1)
    byte_count = packed_bytes.shape[-1]
    word_count = (byte_count + 7) // 8
    padded_bytes = np.zeros((*packed_bytes.shape[:-1], word_count * 8), np.uint8)
    padded_bytes[..., :byte_count] = packed_bytes
    return padded_bytes.view(np.uint64)


def count_bits(bit_sets: BitSets) -> NDArray[np.int64]:
    """Return the size of each set in `(..., num_words)` bit sets."""
    return np.bitwise_count(bit_sets).sum(axis=-1, dtype=np.int64)
