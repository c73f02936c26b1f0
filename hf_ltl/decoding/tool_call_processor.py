"""The logits processor for an agent's tool calls. It leaves the text outside of calls free."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import LogitsProcessor

from hf_ltl.decoding.call_grammar import CallGrammar, TokenTable, compute_allowed_tokens
from hf_ltl.decoding.grammar import mask_scores
from hf_ltl.errors import InputError
from hf_ltl.locking import Lock
from hf_ltl.logic.agents.history import parse_history
from hf_ltl.logic.agents.states import RuleState
from hf_ltl.logic.rules import Rules


class _State(NamedTuple):
    """The state of one sequence. It is never modified, as beams share it.

    Attributes:
        rule_state: After the history and the calls that are complete.
        text: In a call, its text so far. Outside, the end of the text if that may be the start of a marker.
        matcher: The call's matcher, or None outside of a call.
    """

    rule_state: RuleState
    text: bytes = b""
    matcher: Any = None


class ToolCallLogitsProcessor(LogitsProcessor):
    """See `LTLLogitsProcessor.for_tool_calls`. Markers are found in the bytes, however they are tokenized."""

    def __init__(
        self,
        rules: Rules,
        tokenizer: Any,
        tools: Sequence[Any],
        conversations: Sequence[Iterable[Any]],
        prompt_length: int,
        markers: tuple[str, str],
        allow_unseen_activities: bool,
    ) -> None:
        self._table = TokenTable.from_tokenizer(tokenizer, markers)
        self._grammar = CallGrammar(tools, self._table, markers[1])
        self._markers = [marker.encode() for marker in markers]
        self._prompt_length = prompt_length
        self._eos_token_id = tokenizer.eos_token_id
        self._is_alphabet_closed = set(rules.activities).issuperset(self._grammar.names)
        self._start_states = []
        known_names = set(self._grammar.names)
        for messages in conversations:
            state = rules.state_graph.start
            for event in parse_history(messages, markers):
                state = state[event.activity]
                known_names.add(event.activity)
            self._start_states.append(state)
        if not allow_unseen_activities:
            rules.check_names(sorted(known_names), "tools")
        self._lock = Lock()
        self._last_states: dict[tuple[int, bytes], _State | None] = {}

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Return `scores`, of shape `(batch_size, vocab_size)`, with -inf for each token that is not allowed.

        Raises:
            InputError: If `input_ids` does not match `prompt_length` or the number of conversations, or if a prompt
                ends in a call that is not allowed.
        """
        sequences = input_ids.numpy(force=True)
        rows_per_conversation, remainder = divmod(len(sequences), len(self._start_states))
        if remainder or sequences.shape[1] < self._prompt_length:
            raise InputError(
                f"input_ids has shape {sequences.shape}, which does not match prompt_length={self._prompt_length} and "
                f"{len(self._start_states)} conversations. Create a new processor for each turn"
            )
        is_masked = None
        with self._lock:
            keys = [(row // rows_per_conversation, tokens.tobytes()) for row, tokens in enumerate(sequences)]
            states = {
                key: self._resolve_state(key, tokens) for key, tokens in dict(zip(keys, sequences, strict=True)).items()
            }
            self._last_states = states
            for row, key in enumerate(keys):
                if (row_mask := self._compute_mask(states[key], scores.shape[1])) is not None:
                    is_masked = np.zeros(scores.shape, bool) if is_masked is None else is_masked
                    is_masked[row] = row_mask
        return scores if is_masked is None else mask_scores(scores, torch.from_numpy(is_masked).to(scores.device))

    def _resolve_state(self, key: tuple[int, bytes], tokens: NDArray) -> _State | None:
        """Advance the state of the sequence's parent in the previous call, or else parse the whole sequence."""
        conversation, data = key
        parent_key = (conversation, data[: -tokens.itemsize])
        if len(tokens) > self._prompt_length and parent_key in self._last_states:
            state = self._last_states[parent_key]
            new_tokens = tokens[-1:]
        else:
            state = self._parse_prompt(self._start_states[conversation], tokens[: self._prompt_length].tolist())
            new_tokens = tokens[self._prompt_length :]
        for token in new_tokens.tolist():
            state = state and self._advance(state, token)
        return state

    def _parse_prompt(self, rule_state: RuleState, tokens: list[int]) -> _State:
        """A prompt may end in an open call, to force one. Instructions that merely mention a marker open none."""
        text = b"".join(map(self._table.get_bytes, tokens))
        _, start_marker, call_text = text.rpartition(self._markers[0])
        is_followed_by_special = bool(tokens) and not self._table.get_bytes(tokens[-1])
        is_open = start_marker and self._markers[1] not in call_text and not is_followed_by_special
        if is_open and self._open_call(rule_state, call_text, self._grammar.names):
            if state := self._open_call(rule_state, call_text, self._get_allowed_names(rule_state)):
                return state
            raise InputError("a prompt ends in an open tool call, and the rules allow no call that starts so")
        return _State(rule_state, _find_tail(text, self._markers[0]))

    def _advance(self, state: _State, token: int) -> _State | None:
        """Return the state after `token`, or None if it is not allowed."""
        text = state.text + self._table.get_bytes(token)
        if state.matcher is None:
            _, start_marker, call_text = text.partition(self._markers[0])
            if not start_marker:
                return _State(state.rule_state, _find_tail(text, self._markers[0]))
            return self._open_call(state.rule_state, call_text, self._get_allowed_names(state.rule_state))
        matcher = state.matcher.deep_copy()
        return self._continue_call(state.rule_state, text, matcher) if matcher.try_consume_tokens([token]) else None

    def _open_call(self, rule_state: RuleState, text: bytes, names: tuple[str, ...]) -> _State | None:
        if not names:
            return None
        matcher = self._grammar.create_matcher(names)
        tokens = self._table.backend.tokenize_bytes(text) if text else []
        return (
            self._continue_call(rule_state, text, matcher)
            if matcher.try_consume_tokens(tokens) == len(tokens)
            else None
        )

    def _continue_call(self, rule_state: RuleState, text: bytes, matcher: Any) -> _State | None:
        """A marker inside a JSON string is not allowed, because a parser of the turn would split the call there."""
        if matcher.is_accepting():
            call, _ = json.JSONDecoder().raw_decode(text.decode().lstrip())
            return _State(rule_state[call["name"]])
        return None if any(marker in text for marker in self._markers) else _State(rule_state, text, matcher)

    def _get_allowed_names(self, rule_state: RuleState) -> tuple[str, ...]:
        return tuple(
            name for name in self._grammar.names if not rule_state.find_violations(name, self._is_alphabet_closed)
        )

    def _compute_mask(self, state: _State | None, vocab_size: int) -> NDArray[np.bool_] | None:
        """Return `(vocab_size,)` whether each token is banned, or None if none is."""
        if state is None:  # A dead beam, which `generate` still passes.
            return np.arange(vocab_size) != self._eos_token_id
        is_masked = None if state.matcher is None else ~compute_allowed_tokens(state.matcher, vocab_size)
        for marker in self._markers[: 1 if state.matcher is None else 2]:
            for token in self._table.find_completing_tokens(marker, _find_tail(state.text, marker)):
                is_undecided = token < vocab_size and (is_masked is None or not is_masked[token])
                if is_undecided and self._advance(state, token) is None:
                    is_masked = np.zeros(vocab_size, bool) if is_masked is None else is_masked
                    is_masked[token] = True
        return is_masked


def _find_tail(text: bytes, marker: bytes) -> bytes:
    """Return the longest proper prefix of `marker` with which `text` ends."""
    return next(marker[:length] for length in reversed(range(len(marker))) if text.endswith(marker[:length]))
