"""The forms in which a caller passes an agent's history and its tools."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hf_ltl.errors import InputError, add_error_context
from hf_ltl.logs.tool_calls import DEFAULT_DELIMITERS, Delimiters, iter_tool_calls


class Event(NamedTuple):
    """An event as the caller gave it."""

    activity: str
    attributes: Mapping[str, Any] | None = None
    time: Any = None


def parse_history(
    history: Iterable[Any] | None, delimiters: Delimiters = DEFAULT_DELIMITERS, skip_malformed: bool = True
) -> list[Event]:
    """Convert a history to events.

    Args:
        history: Activity names; events as tuples `(activity, attributes, time)` or as dictionaries with `activity`,
            `time` and attributes; or chat messages.
        delimiters: The texts around a call that stands unparsed in a message.
        skip_malformed: Whether to skip a malformed call, for which no tool can have run, or to raise an error.

    Raises:
        InputError: If `history` or one of its entries has another form.
    """
    if isinstance(history, str | Mapping):
        raise InputError(f"the history must be a list of activities, events or messages, not {history!r:.60}")
    events = []
    for number, entry in enumerate(() if history is None else history, 1):
        if isinstance(entry, str):
            events.append(Event(entry))
        elif isinstance(entry, tuple) and 1 <= len(entry) <= len(Event._fields):
            events.append(Event(*entry))
        elif isinstance(entry, Mapping) and "activity" in entry:
            attributes = {**entry, **(entry.get("attributes") or {})}
            attributes.pop("attributes", None)
            time = attributes.pop("time", None) or attributes.pop("timestamp", None)
            events.append(Event(attributes.pop("activity"), attributes, time))
        else:
            with add_error_context(f"entry {number} of the history"):
                events += [Event(*call) for call in iter_tool_calls([entry], delimiters, skip_malformed)]
    return events


def get_tool_name(tool: Any) -> str:
    """Return the name of a tool: a string, a function, or a schema with or without the wrapper `function`."""
    name = tool.get("function", tool).get("name") if isinstance(tool, Mapping) else getattr(tool, "__name__", tool)
    name = getattr(name, "name", name)
    if not isinstance(name, str) or not name:
        raise InputError(f"a tool must be a name, a function or a schema with a name, not {tool!r:.80}")
    return name
