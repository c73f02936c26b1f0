"""Exceptions for invalid user input and for termination by a signal, and helpers for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

lazy from rapidfuzz import fuzz, process, utils


class InputError(ValueError):
    """An invalid log, rule or setting. The message names the cause and, if there is one, the fix."""


class LogError(InputError):
    """An event log that cannot be read with the given options."""


class EncodingError(LogError):
    """An event log whose bytes are not text in the given encoding."""


class RuleError(InputError):
    """A rule that cannot be parsed or used."""


class LimitError(RuleError):
    """Rules that exceed a documented limit on size or on search work."""


class Terminated(SystemExit):
    """Training received SIGTERM and has written a checkpoint.

    It is a `SystemExit` because the calling program would otherwise continue and save a partly trained model.
    """


def suggest_names(name: str, known_names: Iterable[str]) -> str:
    """Format the closest matches of a name for an error message.

    Args:
        name: The name that was not found.
        known_names: The valid names.

    Returns:
        Up to three of `known_names`, most similar first, quoted and separated by commas.
    """
    matches = process.extract(name, list(known_names), scorer=fuzz.ratio, processor=utils.default_process, limit=3)
    return ", ".join(repr(match) for match, _, _ in matches)


@contextmanager
def add_error_context(location: str) -> Iterator[None]:
    """Prefix the message of any `InputError` raised inside the block.

    Args:
        location: The prefix, such as a file name and line number.

    Raises:
        InputError: Of the same subclass as the original, with the message `"{location}: {message}"`.
    """
    try:
        yield
    except InputError as error:
        raise type(error)(f"{location}: {error}") from None
