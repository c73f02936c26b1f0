"""The command's output streams, which escape control and format characters from users' files."""

import logging
import re
from collections.abc import Iterable
from typing import Any, TextIO

from hf_ltl.writing import escape_unprintable

# tqdm starts a redraw with a carriage return, and moves between nested bars with a write of cursor-up sequences alone.
_PROGRESS_BAR_PREFIX = re.compile(r"\r|(?:\x1b\[A)+\Z")


class EscapingStream:
    """A text stream that escapes every unprintable character except line feeds and a progress bar's cursor moves."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        """Write `text` with escapes, and return its original length."""
        match = _PROGRESS_BAR_PREFIX.match(text)
        prefix = match[0] if match else ""
        lines = text.removeprefix(prefix).split("\n")
        self._stream.write(prefix + "\n".join(map(escape_unprintable, lines)))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class SingleLineFormatter(logging.Formatter):
    """Formats a log record as one line, so that a line feed in a name is escaped too."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_unprintable(super().format(record))


def print_lines(lines: Iterable[str], stream: TextIO) -> None:
    """Print each of `lines` to `stream`, escaping characters that are unprintable or not in `stream.encoding`."""
    encoding = stream.encoding or "utf-8"
    text = "\n".join(map(escape_unprintable, lines))
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
