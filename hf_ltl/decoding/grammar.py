"""The interface between the logits processor and a language of token sequences, and a cache of token masks."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

FINISHED = "finished"
"""The state after EOS, in any grammar."""

# From this many remaining tokens on, a mask seldom changes, and computing it for half as many is cheap.
_MIN_SHARED_REMAINING_TOKENS = 64
# Some processors ban a token with a finite score, and beam search would then prefer its placeholder beams.
BANNED_SCORE_THRESHOLD = -1e4
_MAX_CACHE_BYTES = 1 << 26
_UPPER_BOUND_BY_IS_ALLOWED = np.array([-np.inf, np.nan], np.float32)  # `np.fmin` ignores NaN, so that is no bound.


class Grammar(Protocol):
    """Determines which tokens may come next.

    `remaining_tokens` is the number of tokens that may still be generated, including EOS. A larger value never allows
    fewer tokens.

    Attributes:
        token_ids: The tokens that a mask covers, in ascending order. No other token is ever allowed.
        eos_token_ids: The tokens that finish a sequence.
    """

    token_ids: list[int]
    eos_token_ids: list[int]

    def parse_sequence(self, tokens: list[int], remaining_tokens: int) -> Hashable | None:
        """Return the state after a sequence that includes the prompt, or None if it is not in the language."""

    def get_next_state(self, state: Any, token: int) -> Hashable:
        """Return the state after an allowed token other than EOS."""

    def compute_allowed_mask(self, state: Any, remaining_tokens: int) -> NDArray[np.bool_]:
        """Return for each of `token_ids` whether the rules can still be satisfied after it."""

    def decode(self, tokens: list[int], remaining_tokens: int) -> list[str] | None:
        """Return the activities of a sequence that includes the prompt, or None if it is not finished."""


class TokenMask(dict[int, Hashable | None]):
    """The allowed tokens in one state. It maps a token to the next state, or to None if the token is not allowed.

    Attributes:
        logit_upper_bounds: A float32 for each of the grammar's tokens. As bytes, a batch is joined in one fast call.
        allowed_column: The index among the grammar's tokens of one that is allowed.
    """

    __slots__ = ("_column_by_token", "_grammar", "_is_allowed", "_state", "allowed_column", "logit_upper_bounds")

    def __init__(self, grammar: Grammar, column_by_token: dict[int, int], state: Hashable, is_allowed: bytes) -> None:
        self._grammar = grammar
        self._column_by_token = column_by_token
        self._state = state
        self._is_allowed = is_allowed
        self.logit_upper_bounds = _UPPER_BOUND_BY_IS_ALLOWED.take(np.frombuffer(is_allowed, np.uint8)).tobytes()
        self.allowed_column = is_allowed.rindex(1)

    def __missing__(self, token: int) -> Hashable | None:
        next_state: Hashable | None = None
        if self._state == FINISHED:
            next_state = FINISHED
        elif token in self._column_by_token and self._is_allowed[self._column_by_token[token]]:
            is_eos = token in self._grammar.eos_token_ids
            next_state = FINISHED if is_eos else self._grammar.get_next_state(self._state, token)
        self[token] = next_state
        return next_state


class _LazyDict(dict):
    def __init__(self, compute_value: Callable[[Any], Any]) -> None:
        self._compute_value = compute_value

    def __missing__(self, key: Any) -> Any:
        value = self._compute_value(key)
        self[key] = value
        return value


class TokenMaskCache(dict[int, dict[Hashable | None, TokenMask]]):
    """A grammar's masks, indexed by `remaining_tokens` and then by state, and computed on first access."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._cached_bytes = 0
        self._bytes_per_mask = 5 * len(grammar.token_ids) + 1000
        column_by_token = {token: column for column, token in enumerate(grammar.token_ids)}
        memoize = lru_cache(_MAX_CACHE_BYTES // self._bytes_per_mask)
        self._get_interned_mask = memoize(partial(TokenMask, grammar, column_by_token))
        # `generate` still passes finished sequences and dead beams, and they need an allowed token.
        self._eos_mask = self._get_interned_mask(FINISHED, np.isin(grammar.token_ids, grammar.eos_token_ids).tobytes())

    def __missing__(self, remaining_tokens: int) -> dict[Hashable | None, TokenMask]:
        mask_by_state = _LazyDict(partial(self._compute_mask, remaining_tokens))
        self[remaining_tokens] = mask_by_state
        return mask_by_state

    def _compute_mask(self, remaining_tokens: int, state: Hashable | None) -> TokenMask:
        self._cached_bytes += self._bytes_per_mask
        if self._cached_bytes > _MAX_CACHE_BYTES:
            self.clear()
            self._cached_bytes = 0
        # Masks are monotonic in `remaining_tokens`, so one that is equal at two powers of two is constant between them.
        lower_power = 1 << (remaining_tokens.bit_length() - 1)
        can_share = _MIN_SHARED_REMAINING_TOKENS <= lower_power < remaining_tokens
        if can_share and self[lower_power][state] is self[2 * lower_power][state]:
            return self[lower_power][state]
        if state in (None, FINISHED):
            return self._eos_mask
        is_allowed = self._grammar.compute_allowed_mask(state, remaining_tokens).tobytes()
        if 1 not in is_allowed:
            return self._eos_mask
        return self._get_interned_mask(state, is_allowed)


def mask_scores(scores: torch.Tensor, is_masked: torch.Tensor) -> torch.Tensor:
    """Return `scores` with -inf where `is_masked`. Both have shape `(batch_size, vocab_size)`."""
    masked_scores = scores.masked_fill(is_masked, -torch.inf)
    # If an earlier processor has banned every token that the rules allow, the rules take precedence.
    is_all_banned = masked_scores.amax(1, keepdim=True) <= BANNED_SCORE_THRESHOLD
    return masked_scores.masked_fill(is_all_banned > is_masked, 0)  # `a > b` is `a & ~b` in one operation.
