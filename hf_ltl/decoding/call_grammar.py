"""The grammar of one tool call, and a tokenizer's bytes, for llguidance. It needs the extra `agents`."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from numpy.typing import NDArray
lazy from transformers.utils import get_json_schema

from hf_ltl.errors import InputError
from hf_ltl.logic.agents.history import get_tool_name

# Unbounded whitespace would let a weak model fill its turn with it.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?", "coerce_one_of": True}
_CALL_GRAMMAR = r"""
start: SPACE? "{" SPACE? "\"name\":" " "? call SPACE? "}" SPACE? end
SPACE: /[ \t\r\n]{1,4}/
"""

_token_tables: WeakKeyDictionary[Any, dict[tuple, TokenTable]] = WeakKeyDictionary()


class TokenTable:
    """What each token of a tokenizer writes, and which tokens complete a marker.

    Attributes:
        token_bytes: By token id. A special token that is no marker writes nothing, as decoding usually skips it.
    """

    def __init__(self, tokenizer: Any, markers: tuple[str, str]) -> None:
        self.backend = from_tokenizer(tokenizer)
        self.marker_token_ids = {marker: tokenizer.get_added_vocab().get(marker) for marker in markers}
        self.token_bytes = [
            b"" if self.backend.is_special_token(token) else self.backend.decode_bytes([token])
            for token in range(self.backend.vocab_size)
        ]
        for token, added_token in tokenizer.added_tokens_decoder.items():
            if not added_token.special or added_token.content in markers:
                self.token_bytes[token] = added_token.content.encode()
        self.find_completing_tokens = cache(self._find_completing_tokens)

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, markers: tuple[str, str]) -> TokenTable:
        """Return a cached table, as one takes about a second to build and an agent needs a processor for each turn."""
        tables = _token_tables.setdefault(tokenizer, {})
        key = (len(tokenizer), tokenizer.eos_token_id, *markers)
        if key not in tables:
            if not getattr(tokenizer, "is_fast", False) or tokenizer.eos_token_id is None:
                raise InputError("tool calls need a fast tokenizer with an EOS token")
            try:
                tables[key] = cls(tokenizer, markers)
            except ValueError as error:
                raise InputError(f"llguidance cannot use this tokenizer: {error}") from None
        return tables[key]

    def get_bytes(self, token: int) -> bytes:
        """Return what `token` writes. A model may have more tokens than its tokenizer."""
        return self.token_bytes[token] if 0 <= token < len(self.token_bytes) else b""

    def _find_completing_tokens(self, marker: bytes, tail: bytes) -> list[int]:
        """Return the tokens with which `marker` appears, after a text that ends in its proper prefix `tail`."""
        return [token for token, data in enumerate(self.token_bytes) if marker in tail + data]


class CallGrammar:
    """The text after a start marker: a JSON object with a tool's name and arguments, and then the end marker.

    Args:
        tools: Schemas in the OpenAI or the Hugging Face format, functions with docstrings, or bare names.
        table: The tokenizer's table.
        end_marker: The text that ends a call.

    Raises:
        InputError: If a name is repeated, or llguidance does not support a schema.
    """

    def __init__(self, tools: Sequence[Any], table: TokenTable, end_marker: str) -> None:
        self._table = table
        self._schemas = {get_tool_name(tool): _get_argument_schema(tool) for tool in tools}
        self.names = tuple(self._schemas)
        if len(self.names) < len(tools):
            raise InputError("two tools have the same name")
        end_token = table.marker_token_ids[end_marker]
        is_end_special = end_token is not None and table.backend.is_special_token(end_token)
        self._end_rule = f"end: {json.dumps(end_marker, ensure_ascii=False)}" + (
            f" | <[{end_token}]>" if is_end_special else ""
        )
        self._matchers: dict[tuple[str, ...], LLMatcher] = {}
        if error := LLMatcher.validate_grammar(self._format_grammar(self.names)):
            raise InputError(
                f"a tool's parameters are no JSON Schema that llguidance supports: {error.splitlines()[0]}"
            )

    def create_matcher(self, names: tuple[str, ...]) -> LLMatcher:
        """Return a new matcher that allows a call to any of `names`, of which there must be one."""
        if names not in self._matchers:
            self._matchers[names] = LLMatcher(self._table.backend, self._format_grammar(names), log_level=0)
        return self._matchers[names].deep_copy()

    def _format_grammar(self, names: tuple[str, ...]) -> str:
        """A name is a literal, so no escape or other spelling of it exists. The key `name` occurs once, and first."""
        literals = (json.dumps(f"{json.dumps(name, ensure_ascii=False)},", ensure_ascii=False) for name in names)
        calls = (rf'{literal} SPACE? "\"arguments\":" " "? arguments_{index}' for index, literal in enumerate(literals))
        arguments = (f"arguments_{index}: %json {json.dumps(self._schemas[name])}" for index, name in enumerate(names))
        return "\n".join([_CALL_GRAMMAR, f"call: {' | '.join(calls)}", self._end_rule, *arguments])


def compute_allowed_tokens(matcher: LLMatcher, vocab_size: int) -> NDArray[np.bool_]:
    """Return `(vocab_size,)` whether `matcher` accepts each token."""
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    return np.unpackbits(bits, count=vocab_size, bitorder="little").view(bool)


def _get_argument_schema(tool: Any) -> dict[str, Any]:
    """Unless the schema says otherwise, a call may have only the arguments that it lists."""
    if callable(tool):
        try:
            tool = get_json_schema(tool)
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"cannot derive a schema from the function {get_tool_name(tool)}: {error}") from None
    definition = tool.get("function", tool) if isinstance(tool, Mapping) else {}
    schema = definition.get("parameters") or definition.get("input_schema") or {}
    defaults = {"type": "object"} | ({"additionalProperties": False} if "properties" in schema else {})
    return {**defaults, **schema, "x-guidance": _JSON_OPTIONS}
