"""Helpers that the rule parsers share: quoting of names, and errors that mark a column."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from hf_ltl.errors import RuleError

QUOTED_PATTERN = r'"(?:[^"\\]|\\.)*+"'


def create_syntax_error(text: str, offset: int, message: str, error_type: type[RuleError] = RuleError) -> RuleError:
    """Build an error with `message` and an excerpt of `text` that has a caret under the character at `offset`."""
    start = max(0, offset - 60)
    excerpt = re.sub(r"\s", " ", text[start : offset + 40])
    indent = " " * (offset - start)
    return error_type(f"column {offset + 1}: {message}\n  {excerpt}\n  {indent}^")


@contextmanager
def add_error_location(text: str, offset: int) -> Iterator[None]:
    """Add the column of `offset` and an excerpt of `text` to any `RuleError` raised inside the block."""
    try:
        yield
    except RuleError as error:
        raise create_syntax_error(text, offset, str(error), type(error)) from None


def unquote(token: str, text: str, offset: int) -> str:
    """Return the name in `token`, which may be quoted. `text` and `offset` locate `token` in an error."""
    try:
        name = json.loads(token, strict=False) if token.startswith('"') else token.strip()
        name.encode()  # raises for an unpaired surrogate
    except ValueError:
        message = 'a bad escape in this name; write \\\\ for a backslash, \\" for a quote'
        raise create_syntax_error(text, offset, message) from None
    if not name:
        raise create_syntax_error(text, offset, "the name is empty")
    return name


def quote(name: str, unquoted_pattern: re.Pattern[str] | None = None) -> str:
    """Return `name` as a JSON string, or unchanged if it is printable and matches `unquoted_pattern`."""
    if unquoted_pattern and name.isprintable() and unquoted_pattern.fullmatch(name):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())
