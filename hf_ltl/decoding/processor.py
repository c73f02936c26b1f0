"""The logits processor that constrains `generate` to the rules."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from operator import getitem
from threading import get_ident
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import LogitsProcessor

from hf_ltl.decoding.activity_grammar import ActivityGrammar
from hf_ltl.decoding.grammar import BANNED_SCORE_THRESHOLD, Grammar, TokenMask, TokenMaskCache, mask_scores
from hf_ltl.decoding.text_grammar import TextGrammar
from hf_ltl.errors import InputError
from hf_ltl.locking import Lock
from hf_ltl.logic.agents.history import parse_history
from hf_ltl.logic.rules import Rules
from hf_ltl.logs.tool_calls import DEFAULT_DELIMITERS
lazy from hf_ltl.decoding.tool_call_processor import ToolCallLogitsProcessor

type _CachedCall = tuple[tuple[int, int], bytes, list[TokenMask]]  # The shape and bytes of `input_ids`, and the masks.

_EMPTY_CALL: _CachedCall = ((0, 0), b"", [])


class LTLLogitsProcessor(LogitsProcessor):
    """Masks every token after which the trace cannot both end within `max_length` and satisfy the rules.

    If a prompt makes the rules unsatisfiable, the processor enforces, in order, each rule that can still be satisfied.

    Args:
        rules: Control-flow rules, in any form that `Rules.coerce` accepts.
        tokenizer: A tokenizer with one token per activity. For any other, see `for_text`.
        max_length: The same as for `generate`, so padding, BOS and EOS count. Defaults to `tokenizer.model_max_length`.

    Raises:
        InputError: If a rule reads times or attributes, or if `tokenizer` is a subword tokenizer or pads with EOS on
            the right.
    """

    def __init__(self, rules: Any, tokenizer: Any, max_length: int | None = None) -> None:
        grammar = ActivityGrammar(_coerce_control_flow_rules(rules), tokenizer)
        self._initialize(grammar, tokenizer.model_max_length if max_length is None else max_length)

    @classmethod
    def for_text(
        cls,
        rules: Any,
        tokenizer: Any,
        activities: Iterable[str],
        *,
        prompt_length: int,
        max_new_tokens: int | None = None,
        max_length: int | None = None,
        separator: str = ", ",
        eos_token_id: int | list[int] | None = None,
        allow_unseen_activities: bool = False,
        history: Iterable[Any] = (),
    ) -> Self:
        """Create a processor that makes any causal LM generate a plan: activity names with separators, and then EOS.

        Args:
            rules: Control-flow rules, in any form that `Rules.coerce` accepts.
            tokenizer: The model's tokenizer.
            activities: The names that a plan may contain.
            prompt_length: `input_ids.shape[1]`, which includes padding. These tokens are unconstrained text.
            max_new_tokens: The same as for `generate`. Pass either this or `max_length`.
            max_length: The same as for `generate`.
            separator: The text between two names.
            eos_token_id: The token or tokens that end a plan; a chat model may have several. Defaults to the
                tokenizer's.
            allow_unseen_activities: Whether the rules may name an activity that is not in `activities`.
            history: What came before the plan, in any form that `Rules.create_monitor` takes. The plan is empty if the
                model ends it at once and the history complies.

        Returns:
            The processor.

        Raises:
            InputError: If an argument is invalid, if the tokenizer cannot encode a name, or if no compliant plan fits
                in the length limit.
            RuleError: If the rules name an unknown activity, or if no plan satisfies them.
        """
        _check_prompt_length(prompt_length)
        if max_new_tokens is not None and max_length is None:
            max_length = prompt_length + max_new_tokens
        elif max_new_tokens is not None or max_length is None:
            raise InputError(
                "pass either max_new_tokens or max_length, the same as for generate, "
                f"not {max_new_tokens=} and {max_length=}"
            )
        if max_length <= prompt_length:
            raise _create_length_error(prompt_length, max_length)
        names = [] if isinstance(activities, str) else list(activities)
        if not names:
            raise InputError(f"activities must be a list of names, with at least one, not {activities!r}")
        if eos_token_id is None:
            eos_token_id = tokenizer.eos_token_id
        eos_token_ids = np.ravel(eos_token_id).tolist()
        if not eos_token_ids or not all(isinstance(token, int) for token in eos_token_ids):
            raise InputError(
                f"a plan needs an EOS token, but {eos_token_id=}. Pass the ids from the model's generation_config"
            )

        rules = _coerce_control_flow_rules(rules)
        trace = [event.activity for event in parse_history(history)]
        grammar = TextGrammar(rules, tokenizer, names, separator, eos_token_ids, prompt_length, trace)
        if not allow_unseen_activities:
            rules.check_names([*names, *trace], "activities")
        grammar.check_satisfiable(rules, max_length - prompt_length)
        processor = cls.__new__(cls)
        processor._initialize(grammar, max_length)
        return processor

    @staticmethod
    def for_tool_calls(
        rules: Any,
        tokenizer: Any,
        tools: Iterable[Any],
        *,
        prompt_length: int,
        messages: Sequence[Any] = (),
        start_marker: str = DEFAULT_DELIMITERS[0],
        end_marker: str = DEFAULT_DELIMITERS[1],
        allow_unseen_activities: bool = False,
    ) -> ToolCallLogitsProcessor:
        """Create a processor for one turn of an agent. It needs the extra `agents`.

        Text is left free. Between the markers, it allows only `{"name": …, "arguments": …}` for a tool that the rules
        allow after `messages` and the turn's earlier calls, with arguments that match the tool's schema.

        Args:
            rules: The rules, in any form that `Rules.coerce` accepts. Of a rule with clauses, only the order that it
                implies is enforced. Check the rest with `Rules.create_monitor`.
            tokenizer: The model's fast tokenizer.
            tools: Schemas or functions, as for `apply_chat_template`.
            prompt_length: `input_ids.shape[1]`, which includes padding.
            messages: The conversation so far, or for a batch a list with one conversation for each prompt.
            start_marker: The text that opens a call.
            end_marker: The text that closes it.
            allow_unseen_activities: Whether the rules may name a tool that is neither in `tools` nor in `messages`.

        Returns:
            The processor.

        Raises:
            InputError: If llguidance is not installed, or an argument or a schema is invalid.
            RuleError: If the rules name an unknown tool.
        """
        if not find_spec("llguidance"):
            raise InputError("this needs the extra `agents`. Install hf-ltl with it, or run: pip install llguidance")
        _check_prompt_length(prompt_length)
        tool_list = [] if isinstance(tools, str | Mapping) else list(tools)
        if not tool_list:
            raise InputError(f"tools must be a list of schemas or functions, with at least one, not {tools!r:.60}")
        if start_marker in end_marker or end_marker in start_marker:
            raise InputError(f"neither marker may be empty or contain the other, but {start_marker=} and {end_marker=}")
        conversations = messages if messages and all(isinstance(entry, list) for entry in messages) else [messages]
        markers = (start_marker, end_marker)
        return ToolCallLogitsProcessor(
            Rules.coerce(rules), tokenizer, tool_list, conversations, prompt_length, markers, allow_unseen_activities
        )

    def _initialize(self, grammar: Grammar, max_length: int) -> None:
        self._grammar = grammar
        self._max_length = int(max_length)
        self._mask_cache = TokenMaskCache(grammar)
        self._token_ids = torch.tensor(grammar.token_ids)
        self._lock = Lock()  # The grammar builds its states lazily.
        self._last_call_by_thread: dict[int, _CachedCall] = {}

    @property
    def max_length(self) -> int:
        """The maximum sequence length, including the prompt and EOS."""
        return self._max_length

    def decode(self, sequences: Any) -> list[list[str] | None]:
        """Convert the output of `generate` to activity names.

        Args:
            sequences: `(batch_size, sequence_length)` token ids that include the prompts, or an output object with
                such an attribute `sequences`.

        Returns:
            The trace or plan in each sequence, or None if it has no finished one.

        Raises:
            InputError: If `sequences` is not two-dimensional.
        """
        token_ids = torch.as_tensor(getattr(sequences, "sequences", sequences))
        if token_ids.ndim != 2:
            raise InputError(
                "sequences must be what generate returned, with shape (batch_size, sequence_length) and the prompts "
                f"included, but has shape {tuple(token_ids.shape)}"
            )
        with self._lock:
            return [self._grammar.decode(row, self._max_length - len(row)) for row in token_ids.tolist()]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Mask the next-token scores.

        Args:
            input_ids: `(batch_size, sequence_length)` the sequences so far.
            scores: `(batch_size, vocab_size)` the scores, which are not modified.

        Returns:
            `(batch_size, vocab_size)` the scores, with -inf for each token that is not allowed.

        Raises:
            InputError: If `scores` has fewer tokens than the tokenizer, if the sequences have reached `max_length`, or
                if a prompt is invalid.
        """
        vocab_size = scores.shape[1]
        grammar_token_ids = self._grammar.token_ids
        if vocab_size <= grammar_token_ids[-1]:
            raise InputError(
                f"the model has only {vocab_size:,} tokens, fewer than the tokenizer. Load the two together"
            )
        sequences = (input_ids if input_ids.is_cpu else input_ids.cpu()).numpy()
        if len(sequences) > 1:  # Long sequences are slow to compare as 64-bit integers.
            sequences = sequences.astype(np.min_scalar_type(vocab_size))
        with self._lock:
            masks = self._get_masks(sequences)
        if vocab_size == len(grammar_token_ids):
            return _apply_token_masks(scores, masks)
        # The grammar covers a small part of a large vocabulary, so the other tokens are masked by a single fill.
        token_ids = self._token_ids.to(scores.device)
        masked_scores = _apply_token_masks(scores.index_select(1, token_ids), masks)
        return torch.full_like(scores, -torch.inf).index_copy_(1, token_ids, masked_scores)

    def _get_masks(self, sequences: NDArray) -> list[TokenMask]:
        """Return each sequence's mask, which depends only on its tokens. The last call is cached to avoid reparsing.

        The cache is only followed along a token that it allowed, after which the same rules remain satisfiable.
        """
        batch_size, length = sequences.shape
        remaining_tokens = self._max_length - length
        if remaining_tokens < 1:
            raise _create_length_error(length, self._max_length)
        thread_id = get_ident()
        last_call = self._last_call_by_thread.get(thread_id, _EMPTY_CALL)
        last_shape, last_bytes, last_masks = last_call
        states = None
        if last_shape == (batch_size, length - 1) and sequences[:, :-1].tobytes() == last_bytes:
            states = list(map(getitem, last_masks, sequences[:, -1].tolist(), strict=False))
        if states is None or None in states:
            states = self._resolve_states(sequences, remaining_tokens, last_call)
        masks = list(map(self._mask_cache[remaining_tokens].__getitem__, states))
        self._last_call_by_thread[thread_id] = ((batch_size, length), sequences.tobytes(), masks)
        return masks

    def _resolve_states(
        self, sequences: NDArray, remaining_tokens: int, last_call: _CachedCall
    ) -> list[Hashable | None]:
        """Return the states of sequences that are new, were reordered as beams are, or end in a banned token."""
        (_, last_length), last_bytes, last_masks = last_call
        row_bytes = last_length * sequences.itemsize
        if len(last_bytes) != row_bytes * len(last_masks):  # The last call's tokens had another dtype.
            last_masks = []
        parent_masks = {
            last_bytes[row * row_bytes : (row + 1) * row_bytes]: mask for row, mask in enumerate(last_masks)
        }
        keys = list(map(np.ndarray.tobytes, sequences))
        row_by_key = dict(zip(keys, range(len(keys)), strict=True))
        state_by_key: dict[bytes, Hashable | None] = {}
        for key, row in row_by_key.items():
            parent_mask = parent_masks.get(key[: -sequences.itemsize]) if key else None
            state = None if parent_mask is None else parent_mask[sequences.item(row, -1)]
            if state is None:
                state = self._grammar.parse_sequence(sequences[row].tolist(), remaining_tokens)
            if state is None and parent_mask is None:
                raise InputError(
                    f"a prompt of {sequences.shape[1]} tokens does not match the processor's prompt_length. "
                    "Pass input_ids.shape[1], which counts padding, and create a new processor when that changes"
                )
            state_by_key[key] = state
        return [state_by_key[key] for key in keys]


def _check_prompt_length(prompt_length: Any) -> None:
    if not isinstance(prompt_length, int | np.integer) or prompt_length < 0:
        raise InputError(f"prompt_length must be a count of tokens, input_ids.shape[1], not {prompt_length!r}")


def _coerce_control_flow_rules(source: Any) -> Rules:
    rules = Rules.coerce(source)
    rules.require_control_flow_rules("LTLLogitsProcessor sees no times or attributes")
    return rules


def _stack_upper_bounds(masks: list[TokenMask], shape: torch.Size) -> NDArray:
    return np.ndarray(shape, np.float32, bytearray().join([mask.logit_upper_bounds for mask in masks]))


def _apply_token_masks(scores: Tensor, masks: list[TokenMask]) -> Tensor:
    if scores.is_cpu and scores.dtype is torch.float32 and not scores.requires_grad:
        # A numpy call has far less overhead than a torch call.
        output = _stack_upper_bounds(masks, scores.shape)
        np.fmin(scores.numpy(), output, output)
        if min([output.item(row, mask.allowed_column) for row, mask in enumerate(masks)]) > BANNED_SCORE_THRESHOLD:
            return torch.from_numpy(output)
    return mask_scores(scores, torch.from_numpy(_stack_upper_bounds(masks, scores.shape) < 0).to(scores.device))


def _create_length_error(sequence_length: int, max_length: int) -> InputError:
    return InputError(
        f"the processor's max_length of {max_length} allows no new token after {sequence_length} tokens, padding "
        "included. Pass the same limit to the processor and to generate, longer than the prompt"
    )
