"""The suffix baseline: an n-gram model with the same `StepModel` interface as a causal LM."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.decoding.context import DecodeRequest

_BOS_SYMBOL = -1
_BACKOFF_PSEUDOCOUNT = 0.1  # The weight, in observations, of the next shorter context's distribution.

type Context = tuple[int, ...]


class NGram:
    """An interpolated n-gram model that predicts from the longest context in its training data.

    A state is the index of a context. A symbol is the index of an activity, or `len(activities)` for EOS.

    Args:
        traces: The training traces.
        activities: The vocabulary. Other activities in a trace are skipped.
        order: A context has at most `order` − 1 events.
    """

    max_rows = 16_384
    device = torch.device("cpu")

    def __init__(self, traces: Iterable[Sequence[str]], activities: Sequence[str], order: int = 5) -> None:
        self.activities = list(activities)
        self._symbols = {activity: symbol for symbol, activity in enumerate(activities)}
        self._context_length = order - 1
        eos_symbol = len(activities)
        ngram_counts: Counter[tuple[Context, int]] = Counter()
        for variant, case_count in Counter(map(tuple, traces)).items():
            symbols = self._encode_trace(variant)
            for stop, symbol in enumerate((*symbols[1:], eos_symbol), 1):
                ngram_counts[symbols[max(0, stop - self._context_length) : stop], symbol] += case_count

        contexts = {context[start:] for context, _ in ngram_counts for start in range(len(context) + 1)}
        self._contexts = sorted(contexts, key=len)
        self._states = {context: state for state, context in enumerate(self._contexts)}
        table = np.zeros((len(self._contexts), len(activities) + 1), np.float32)
        for (context, symbol), count in ngram_counts.items():
            for start in range(len(context) + 1):
                table[self._states[context[start:]], symbol] += count
        for row, context in zip(table, self._contexts, strict=True):
            backoff_probabilities = table[self._states[context[1:]]] if context else 1 / len(row)
            row += _BACKOFF_PSEUDOCOUNT * backoff_probabilities
            row /= row.sum()
        self.log_prob_table = np.log(table)
        self.get_next_state = cache(lambda state, symbol: self._find_state((*self._contexts[state], symbol)))

    def prefill(self, requests: Sequence[DecodeRequest]) -> NGramDecodeBatch:
        """Start decoding.

        Args:
            requests: The prefixes to continue.

        Returns:
            A batch with one row for each request.
        """
        states = [self._find_state(self._encode_trace(request.prefix)) for request in requests]
        return NGramDecodeBatch(self, np.array(states))

    def _encode_trace(self, trace: Sequence[str]) -> Context:
        return (_BOS_SYMBOL, *(self._symbols[activity] for activity in trace if activity in self._symbols))

    def _find_state(self, symbols: Context) -> int:
        """Return the state of the longest suffix of `symbols` that is a known context."""
        context = symbols[max(0, len(symbols) - self._context_length) :]
        while context not in self._states:
            context = context[1:]
        return self._states[context]


class NGramDecodeBatch:
    """The `DecodeBatch` of an n-gram model. `states` has shape (num_rows,)."""

    device = NGram.device

    def __init__(self, model: NGram, states: NDArray) -> None:
        self.model = model
        self.states = states

    def get_log_probs(self, use_forecast_head: bool = False) -> Tensor:
        """Return shape (num_rows, num_activities + 1), with EOS last. The model has only one head."""
        return torch.from_numpy(self.model.log_prob_table[self.states])

    def advance(self, parent_indices: NDArray, symbols: NDArray) -> None:
        """Make row i the old row `parent_indices[i]` followed by `symbols[i]`. Both have shape (num_new_rows,)."""
        parent_states = self.states[parent_indices].tolist()
        self.states = np.fromiter(map(self.model.get_next_state, parent_states, symbols.tolist(), strict=True), np.intp)
