"""The grammar of plans that a model with a subword tokenizer generates as a list of names."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import takewhile
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.grammar import FINISHED
from hf_ltl.errors import InputError, RuleError
from hf_ltl.logic.agents.plans import check_plan_names
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.rules import Rules

type TriePath = tuple[int, ...]
"""A root marker, followed by some or all of a name's tokens. The first name of a plan has a separate root."""

_FIRST_NAME_ROOT: TriePath = (-1,)
_NEXT_NAME_ROOT: TriePath = (-2,)

type ParseState = frozenset[tuple[int, TriePath]]
"""Every parse of the tokens so far: the automaton's state after the complete names, and the path of the partial name.

There are several parses if one name is a prefix of another.
"""

_LEFT_CONTEXTS = ("a", "0", "\n", ".")


class TextGrammar:
    """A `Grammar` of names with a separator between them, followed by EOS.

    Every name but the first is tokenized together with the preceding separator, because tokenizers merge the two. Each
    name thus has one cost in tokens, which the automaton counts.

    Args:
        rules: Control-flow rules.
        tokenizer: The model's tokenizer.
        names: The activities that a plan may contain.
        separator: The text between two names.
        eos_token_ids: The tokens that end a plan.
        prompt_length: The number of unconstrained tokens before the plan.
        history: The activities before the plan. A rule that can no longer hold after them is set aside.

    Raises:
        InputError: If a name is invalid, is ambiguous with `separator`, or cannot be encoded exactly.
    """

    def __init__(
        self,
        rules: Rules,
        tokenizer: Any,
        names: list[str],
        separator: str,
        eos_token_ids: list[int],
        prompt_length: int,
        history: Sequence[str] = (),
    ) -> None:
        check_plan_names(names, separator)
        self.eos_token_ids = eos_token_ids
        self._tokenizer = tokenizer
        self._separator = separator
        self._prompt_length = prompt_length
        encodings_by_name = dict(zip(names, [self._encode_name(name) for name in names], strict=True))
        self._symbol_by_path: dict[TriePath, int] = {}
        self._token_costs: list[int] = []
        for symbol, (first_encodings, next_encoding) in enumerate(encodings_by_name.values()):
            for encoding in first_encodings:
                self._symbol_by_path[_FIRST_NAME_ROOT + encoding] = symbol
            self._symbol_by_path[_NEXT_NAME_ROOT + next_encoding] = symbol
            self._token_costs.append(len(next_encoding))
        self._automaton = Automaton(rules, list(encodings_by_name), self._token_costs)
        start = (
            self._automaton.compute_start_state(self._automaton.encode(history)) if history else self._automaton.start
        )
        self._start_state: ParseState = frozenset({(start, _FIRST_NAME_ROOT)})

        self.token_ids = sorted({*eos_token_ids, *(token for path in self._symbol_by_path for token in path[1:])})
        self._column_by_token = {token: column for column, token in enumerate(self.token_ids)}
        # For each partial path, the names that extend it: their next token, symbol and number of missing tokens.
        self._continuations: dict[TriePath, list[tuple[int, int, int]]] = defaultdict(list)
        for path, symbol in self._symbol_by_path.items():
            for depth in range(1, len(path)):
                self._continuations[path[:depth]].append((path[depth], symbol, len(path) - depth))

    def check_satisfiable(self, rules: Rules, max_new_tokens: int) -> None:
        """Check that some plan satisfies the rules within the length limit.

        Args:
            rules: The rules that this grammar was created with.
            max_new_tokens: The limit, including EOS.

        Raises:
            RuleError: If no plan of any length satisfies the rules.
            InputError: If the shortest such plan exceeds `max_new_tokens`.
        """

        def has_plan_within(num_tokens: float) -> bool:
            return bool(self.compute_allowed_mask(self._start_state, num_tokens).any())

        if has_plan_within(max_new_tokens):
            return
        if not has_plan_within(inf):
            conflict_lines = "".join(f"\n  {text}" for text in rules.conflict(self._automaton.activities))
            raise RuleError(
                f"no plan of these activities can satisfy the rules. Drop or change one of:{conflict_lines}"
            )
        upper_bound = max(max_new_tokens, 1)
        while not has_plan_within(upper_bound):
            upper_bound *= 2
        min_tokens = bisect_left(range(upper_bound), True, key=has_plan_within)
        raise InputError(
            f"no plan that satisfies the rules fits in {max_new_tokens} new tokens: the shortest takes {min_tokens}, "
            "EOS included. Raise max_new_tokens or max_length, for both the processor and generate"
        )

    def parse_sequence(self, tokens: list[int], remaining_tokens: int) -> Hashable | None:
        if len(tokens) < self._prompt_length:
            return None
        plan_tokens = self._extract_plan_tokens(tokens)
        state = self._start_state
        for token in plan_tokens:
            state = self.get_next_state(state, token)
        num_trailing_tokens = len(tokens) - self._prompt_length - len(plan_tokens)  # EOS and padding.
        is_allowed = self.compute_allowed_mask(state, remaining_tokens + num_trailing_tokens)
        if num_trailing_tokens:
            return FINISHED if is_allowed[self._column_by_token[self.eos_token_ids[0]]] else None
        return state if is_allowed.any() else None

    def get_next_state(self, state: ParseState, token: int) -> ParseState:
        parses = set()
        for automaton_state, path in state:
            next_path = (*path, token)
            if next_path in self._continuations:
                parses.add((automaton_state, next_path))
            symbol = self._symbol_by_path.get(next_path)
            if symbol is not None:
                next_automaton_state = self._automaton.step(np.array([automaton_state]), np.array([symbol])).item()
                parses.add((next_automaton_state, _NEXT_NAME_ROOT))
        return frozenset(parses)

    def compute_allowed_mask(self, state: ParseState, remaining_tokens: float) -> NDArray[np.bool_]:
        @cache
        def get_allowed_choices(automaton_state: int, max_cost: float) -> list[bool]:
            return self._automaton.compute_allowed_mask(np.array([automaton_state]), max_cost)[0].tolist()

        allowed_tokens = []
        for automaton_state, path in state:
            # The automaton counts a name's full cost, so the tokens that are already generated are added to the limit.
            for token, symbol, num_missing_tokens in self._continuations[path]:
                max_cost = remaining_tokens - 1 - num_missing_tokens + self._token_costs[symbol]
                if get_allowed_choices(automaton_state, max_cost)[symbol]:
                    allowed_tokens.append(token)
            if len(path) == 1 and get_allowed_choices(automaton_state, remaining_tokens - 1)[-1]:
                allowed_tokens += self.eos_token_ids
        is_allowed = np.zeros(len(self.token_ids), bool)
        is_allowed[[self._column_by_token[token] for token in allowed_tokens]] = True
        return is_allowed

    def decode(self, tokens: list[int], remaining_tokens: int) -> list[str] | None:
        if self.parse_sequence(tokens, remaining_tokens) != FINISHED:
            return None
        text = self._decode_text(self._extract_plan_tokens(tokens))
        return text.removeprefix(" ").split(self._separator) if text else []

    def _extract_plan_tokens(self, tokens: list[int]) -> list[int]:
        return list(takewhile(lambda token: token not in self.eos_token_ids, tokens[self._prompt_length :]))

    def _encode_name(self, name: str) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
        """Return the tokens of `name` as a plan's first, with and without a leading space, and after a separator."""
        candidates = [self._encode_continuation(text) for text in (name, f" {name}")]
        first_encodings = [tokens for tokens in candidates if tokens]
        next_encoding = self._encode_continuation(self._separator + name)
        if not first_encodings or not next_encoding:
            raise InputError(
                f"the tokenizer cannot write {self._separator + name!r} exactly, without a token for EOS, padding or "
                "unknown text. Change the name or the separator"
            )
        return first_encodings, next_encoding

    def _encode_continuation(self, text: str) -> tuple[int, ...] | None:
        """Return the tokens that append exactly `text` to other text. SentencePiece prepends a space to text alone."""
        reserved_tokens = {*self.eos_token_ids, self._tokenizer.pad_token_id, self._tokenizer.unk_token_id}
        for context in _LEFT_CONTEXTS:
            context_tokens = self._tokenizer.encode(context, add_special_tokens=False)
            tokens = self._tokenizer.encode(context + text, add_special_tokens=False)[len(context_tokens) :]
            is_exact = (
                self._decode_text(context_tokens) == context
                and self._decode_text(context_tokens + tokens) == context + text
            )
            if is_exact and reserved_tokens.isdisjoint(tokens):
                return tuple(tokens)
        return None

    def _decode_text(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
