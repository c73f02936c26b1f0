"""Breadth-first tree search over the suffixes of a batch of prefixes.

A row is a distinct sequence, with a count of the samples that share it. Greedy decoding, sampling and beam search
differ only in which children of a row they keep.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.decoding.feature_sampler import EventFeatureSampler
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.step_model import DecodeBatch, check_finite
from hf_ltl.decoding.suffixes import decode_symbols, encode_symbol_matrix
from hf_ltl.generation.constraints import DEAD_END_BIAS, Constraint, LazyConstraint, relax_constraint
from hf_ltl.generation.loop import find_run_starts
from hf_ltl.generation.selection import select_all, select_greedy, select_systematic
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.timed.automaton import TimedAutomaton
from hf_ltl.logs.event_log import concatenate_ranges
from hf_ltl.prng import Keys, extend_keys
from hf_ltl.tensors import to_device

_MIN_RELATIVE_LOG_WEIGHT = np.log(1e-4)
"""An importance weight never increases, so a sample this far below a finished one is pruned. Such samples would
otherwise take the most steps."""


@dataclass
class Hypotheses:
    """The distinct suffixes for one prefix, in order of decreasing probability.

    Attributes:
        encoded_suffixes: The suffixes, as `encode_symbols` gives them.
        weights: `(num_suffixes,)` self-normalized importance weights, which estimate P(suffix | rules).
        log_probs: `(num_suffixes,)` log-probabilities under the unconstrained model.
        next_probs: `(num_choices,)` the distribution of the first choice, renormalized over those allowed.
        dead_end_fraction: The fraction of the samples that reached a dead end. They are excluded, unless it is 1.
    """

    encoded_suffixes: list[str]
    weights: NDArray
    log_probs: NDArray
    next_probs: NDArray
    dead_end_fraction: float

    def drop_rejected(self, is_accepted: list[bool]) -> None:
        """Count the suffixes that are not accepted as dead ends."""
        accepted_weight = self.weights[is_accepted].sum()
        self.dead_end_fraction = 1 - (1 - self.dead_end_fraction) * accepted_weight
        if accepted_weight > 0:
            self.encoded_suffixes = list(compress(self.encoded_suffixes, is_accepted))
            self.weights = self.weights[is_accepted] / accepted_weight
            self.log_probs = self.log_probs[is_accepted]


class _FinishedRows(NamedTuple):
    """The rows that chose EOS. Each field is `(num_finished,)`."""

    row_indices: NDArray
    request_indices: NDArray
    sample_counts: NDArray
    log_probs: NDArray
    log_weights: NDArray


class TreeSampler:
    """A `Sampler` with one search tree for each request of a task.

    Args:
        automaton: The automaton of the enforced rules.
        start_states: `(num_requests,)` its state after each prefix.
        keys: `(num_requests,)` random keys.
        max_events: The maximum length of a suffix.
        options: The decoding configuration.
        use_exact_mask: If False, every step after the first is masked by a relaxation of the automaton, and samples
            that reach a dead end are dropped. If True, beam search also keeps the beams that are nearest to an
            accepting state, and every finished beam.
        use_forecast_head: Whether to decode from the forecasting head instead of the constraint-trained LM head.
        feature_sampler: If given, each sample also gets times and attribute values.
        device: The device of the model.
    """

    def __init__(
        self,
        automaton: Automaton | TimedAutomaton,
        start_states: NDArray,
        keys: Keys,
        max_events: int,
        options: DecodingOptions,
        device: torch.device,
        *,
        use_exact_mask: bool,
        use_forecast_head: bool,
        feature_sampler: EventFeatureSampler | None,
        is_first_step_forced: bool = False,
    ) -> None:
        self.automaton = automaton
        self.start_states = start_states
        self.remaining_events = max_events
        self.options = options
        self.use_exact_mask = use_exact_mask
        self.use_forecast_head = use_forecast_head
        self.feature_sampler = feature_sampler
        self.is_first_step_forced = is_first_step_forced

        self.device = device

        # One entry for each active row.
        num_requests = len(start_states)
        self.constraint: Constraint = LazyConstraint(automaton, start_states, device)
        self.keys = to_device(keys, device)
        self.request_indices = np.arange(num_requests)
        self.sample_counts = np.full(num_requests, options.num_samples if options.decoding == "consensus" else 1)
        self.log_probs = np.zeros(num_requests)
        self.log_weights = np.zeros(num_requests)
        self.sample_indices = np.arange(self.sample_counts.sum())  # The active samples, in the order of their rows.

        # One entry for each request: the maximum over its finished suffixes.
        self.best_log_probs = np.full(num_requests, -np.inf)
        self.max_log_weights = np.full(num_requests, -np.inf)

        # One entry for each step.
        self.backpointers: list[tuple[NDArray, NDArray]] = []  # Each new row's parent row and symbol.
        self.finished_counts: list[int] = []
        self.finished_rows: list[_FinishedRows] = []  # Only for the steps at which a row has finished.

    def step(self, batch: DecodeBatch, batch_rows: Tensor) -> Tensor:
        """Return the candidate children of the active rows, in the layout of `hf_ltl.generation.selection`."""
        log_probs = batch.get_log_probs(self.use_forecast_head).index_select(0, batch_rows)
        logit_bias = self.constraint.compute_logit_bias(self.remaining_events)
        if not self.backpointers:
            self.next_probs = (log_probs + logit_bias).softmax(1)
        if self.options.decoding == "greedy":
            return select_greedy(log_probs, logit_bias)
        if self.options.decoding == "beam":
            return select_all(log_probs, logit_bias)
        self.sample_rows = np.arange(len(self.sample_counts)).repeat(self.sample_counts)
        sample_ranks = self.sample_counts.cumsum()[self.sample_rows] - np.arange(1, len(self.sample_rows) + 1)
        sample_layout = (
            to_device(array, self.device) for array in (self.sample_counts, self.sample_rows, sample_ranks)
        )
        return select_systematic(log_probs, logit_bias, self.options.temperature, self.keys, *sample_layout)

    def compact(self, output: NDArray) -> tuple[NDArray, NDArray]:
        """Record the children that chose EOS, and make the others the active rows.

        Returns:
            `(num_new_rows,)` each new row's parent row, and `(num_new_rows,)` its symbol.

        Raises:
            InputError: If the model's logits are not finite.
        """
        check_finite(output[1])
        child_indices, parents, sample_counts = self._select_children(output)
        choices, choice_log_probs, log_weight_increments = output.take(child_indices, axis=1)
        choices = choices.astype(np.int64)
        request_indices = self.request_indices[parents]
        log_probs = self.log_probs[parents] + choice_log_probs
        log_weights = self.log_weights[parents] + log_weight_increments

        is_eos = choices == self.next_probs.shape[1] - 1
        eos_indices = is_eos.nonzero()[0]
        self.finished_counts.append(len(eos_indices))
        if len(eos_indices):
            columns = (parents, request_indices, sample_counts, log_probs, log_weights)
            finished = _FinishedRows(*[column[eos_indices] for column in columns])
            self.finished_rows.append(finished)
            np.maximum.at(self.best_log_probs, finished.request_indices, finished.log_probs)
            np.maximum.at(self.max_log_weights, finished.request_indices, finished.log_weights)

        is_pruned = log_weights < self.max_log_weights[request_indices] + _MIN_RELATIVE_LOG_WEIGHT
        active_indices = (~(is_eos | is_pruned)).nonzero()[0]
        self.request_indices = request_indices[active_indices]
        self.sample_counts = sample_counts[active_indices]
        self.log_probs = log_probs[active_indices]
        self.log_weights = log_weights[active_indices]
        if self.feature_sampler:
            sample_starts = (sample_counts.cumsum() - sample_counts)[active_indices]
            self.sample_indices = self.sample_indices[concatenate_ranges(sample_starts, self.sample_counts)]
        self.backpointers.append((parents[active_indices], choices[active_indices]))
        self.remaining_events -= 1
        return self.backpointers[-1]

    def advance(self, batch: Any, batch_rows: NDArray, parents: NDArray, symbols: NDArray) -> None:
        """Step the automaton, the random keys and the feature sampler."""
        if len(self.backpointers) == 1 and not self.use_exact_mask:
            allow_dead_ends = self.options.decoding == "consensus"
            self.constraint = relax_constraint(self.automaton, self.start_states, self.device, allow_dead_ends)
        self.constraint.advance(parents, symbols)
        if self.options.decoding in ("consensus", "sample"):
            parent_keys = self.keys.index_select(0, to_device(parents, self.device))
            # Every forced activity gets the same keys, so that what-if forecasts have common random numbers.
            is_forced = self.is_first_step_forced and len(self.backpointers) == 1
            self.keys = extend_keys(parent_keys, to_device(0 * symbols if is_forced else symbols, self.device))
        if self.feature_sampler:
            counts = self.sample_counts
            sample_rows = batch_rows[parents].repeat(counts)
            self.feature_sampler.step(batch, sample_rows, self.sample_indices, symbols.repeat(counts))

    def _select_children(self, output: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return the column of `output`, the parent row and the sample count of each child that is kept."""
        if self.options.decoding == "greedy":
            rows = np.arange(output.shape[1])
            return rows, rows, self.sample_counts
        num_choices = self.next_probs.shape[1]
        if self.options.decoding == "beam":
            _, choice_log_probs, logit_bias = output.reshape(3, -1, num_choices)
            is_allowed = logit_bias == logit_bias.max(axis=1, keepdims=True)
            scores = np.where(is_allowed, self.log_probs[:, None] + choice_log_probs, -np.inf)
            parents, choices = self._select_beams(scores)
            return parents * num_choices + choices, parents, self.sample_counts[parents]
        run_starts = find_run_starts(self.sample_rows * num_choices + output[0])
        run_ends = np.concatenate([run_starts[1:], [len(self.sample_rows)]])
        return run_starts, self.sample_rows[run_starts], run_ends - run_starts

    def _select_beams(self, scores: NDArray) -> tuple[NDArray, NDArray]:
        """Return the parent row and choice of the best children that can still outscore a finished suffix."""
        parents, choices = np.nonzero(scores > self.best_log_probs[self.request_indices, None])
        request_indices = self.request_indices[parents]
        costs = -scores[parents, choices]
        num_beams = self.options.num_beams
        selected = _select_top_k_per_group(num_beams, request_indices, costs)
        if self.use_exact_mask:
            assert isinstance(self.constraint, LazyConstraint)
            is_eos = choices == scores.shape[1] - 1
            next_states = self.automaton.step(self.constraint.states[parents[~is_eos]], choices[~is_eos])
            distances = np.zeros(len(parents))
            distances[~is_eos] = self.automaton.estimate_distances(next_states)
            nearest = _select_top_k_per_group(num_beams, request_indices, distances, costs)
            selected = np.unique(np.r_[selected, nearest, np.flatnonzero(is_eos)])
        return parents[selected], choices[selected]

    def collect_hypotheses(self) -> list[Hypotheses]:
        """Return each request's finished suffixes, once no row is active."""
        finished = _FinishedRows(*map(np.concatenate, zip(*self.finished_rows, strict=True)))
        request_indices = finished.request_indices
        log_weights = finished.log_weights + np.log(finished.sample_counts)
        is_dead_end = finished.log_weights < DEAD_END_BIAS / 2
        dead_end_counts = np.bincount(request_indices, finished.sample_counts * is_dead_end)
        dead_end_fractions = dead_end_counts / np.bincount(request_indices, finished.sample_counts)
        encoded_suffixes = self._backtrack_suffixes(finished.row_indices)

        order = np.lexsort((-finished.log_probs, request_indices))
        order = order[~is_dead_end[order] | (dead_end_fractions == 1)[request_indices[order]]]
        indices_by_request = np.split(order, np.flatnonzero(np.diff(request_indices[order])) + 1)
        next_probs = self.next_probs.numpy(force=True)
        batch_hypotheses = []
        for request_index, indices in enumerate(indices_by_request):
            weights = np.exp(log_weights[indices] - log_weights[indices].max())
            weights /= weights.sum()
            hypotheses = Hypotheses(
                encoded_suffixes[indices].tolist(),
                weights,
                finished.log_probs[indices],
                next_probs[request_index],
                dead_end_fractions[request_index],
            )
            batch_hypotheses.append(hypotheses)
        if isinstance(self.automaton, TimedAutomaton) and not self.use_exact_mask:
            for hypotheses, state in zip(batch_hypotheses, self.start_states.tolist(), strict=True):
                hypotheses.drop_rejected(
                    [self.automaton.accepts(state, decode_symbols(suffix)) for suffix in hypotheses.encoded_suffixes]
                )
        return batch_hypotheses

    def _backtrack_suffixes(self, row_indices: NDArray) -> NDArray:
        """Follow the backpointers from the finished rows to their encoded suffixes. Overwrites `row_indices`."""
        suffix_symbols = np.full((len(row_indices), len(self.backpointers)), -1, np.int32)
        # The rows are in order of length: those from `first_rows[depth]` on have an event at `depth`.
        first_rows = np.cumsum(self.finished_counts)
        for depth, (parents, symbols) in reversed(list(enumerate(self.backpointers))):
            ancestors = row_indices[first_rows[depth] :]
            suffix_symbols[first_rows[depth] :, depth] = symbols[ancestors]
            ancestors[:] = parents[ancestors]
        return encode_symbol_matrix(suffix_symbols)


def _select_top_k_per_group(k: int, groups: NDArray, *sort_keys: NDArray) -> NDArray:
    """Return the indices of each group's first `k` entries, in ascending order of `sort_keys`."""
    order = np.lexsort((*reversed(sort_keys), groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < k]
