"""The tool calls in chat messages."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from hf_ltl.errors import LogError, add_error_context

DEFAULT_DELIMITERS = ("<tool_call>", "</tool_call>")
_ARGUMENT_KEYS = ("arguments", "input", "parameters", "args")

type Delimiters = tuple[str, str]


class ToolCall(NamedTuple):
    """A tool's name, and its arguments."""

    name: str
    arguments: dict[str, Any]


def iter_tool_calls(
    messages: Iterable[Any], delimiters: Delimiters = DEFAULT_DELIMITERS, skip_malformed: bool = False
) -> Iterator[ToolCall]:
    """Yield the assistant's calls in order.

    Args:
        messages: In the OpenAI or the Hugging Face chat format, as dictionaries or as a client's pydantic objects.
        delimiters: The texts around a call that stands unparsed in a message's content.
        skip_malformed: Whether to skip a malformed call, which no tool could have executed.

    Raises:
        LogError: If a message or a call is malformed. The message's number, from 1, starts the error message.
    """
    for number, message in enumerate(messages, 1):
        with add_error_context(f"message {number}"):
            message = message.model_dump() if hasattr(message, "model_dump") else message
            if not isinstance(message, Mapping) or not (message.get("role") or message.get("type")):
                raise LogError(f"expected an object with a role, not {message!r:.60}")
            for raw_call in _iter_raw_calls(message, delimiters):
                try:
                    yield parse_tool_call(raw_call)
                except LogError:
                    if not skip_malformed:
                        raise


def parse_tool_call(raw_call: Any) -> ToolCall:
    """Parse an object, or its JSON text, with `name` and `arguments`. They may be nested under `function`."""
    call = _load_object(raw_call, "a tool call")
    if isinstance(call.get("function"), Mapping):
        call = call["function"]
    name = call.get("name")
    if not isinstance(name, str) or not name.strip():
        raise LogError(f"a tool call needs a name, not {name!r:.60}")
    raw_arguments: Any = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) not in (None, "")), {})
    arguments = _load_object(raw_arguments, f"the arguments of {name!r:.60}")
    return ToolCall(name, dict(arguments))


def _iter_raw_calls(message: Mapping[str, Any], delimiters: Delimiters) -> Iterator[Any]:
    if message.get("type") == "function_call":
        yield message
    if message.get("role") != "assistant":
        return
    raw_calls = message.get("tool_calls") or []
    if not isinstance(raw_calls, list | tuple):
        raise LogError(f"tool_calls must be a list, not {raw_calls!r:.60}")
    if raw_calls or message.get("function_call"):
        yield from raw_calls or [message["function_call"]]
        return
    content = message.get("content")
    pattern = re.compile("{}(.*?)(?:{}|\\Z)".format(*map(re.escape, delimiters)), re.DOTALL)
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, Mapping) and part.get("type") == "tool_use":
            yield part
        elif isinstance(text := part.get("text") if isinstance(part, Mapping) else part, str):
            yield from pattern.findall(text)


def _load_object(value: Any, subject: str) -> Mapping[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise LogError(f"invalid JSON in {subject}: {error}") from None
    if not isinstance(value, Mapping):
        raise LogError(f"{subject} must be a JSON object, not {value!r:.60}")
    return value
