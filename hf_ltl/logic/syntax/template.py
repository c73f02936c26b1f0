"""The parser of a template and its arguments, such as `Response[a, {b, c}]`."""

import re
from typing import Any

from hf_ltl.logic.syntax.declare import create_constraint
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logic.syntax.text import QUOTED_PATTERN, add_error_location, create_syntax_error, unquote

_NAME_WORD_PATTERN = r"(?![XFGUWRM]+\b)\w+"
CONSTRAINT_PATTERN = (
    rf'{_NAME_WORD_PATTERN}(?:[ \t-]+{_NAME_WORD_PATTERN}){{0,4}}[ \t]*\[(?:[^\]"]|{QUOTED_PATTERN})*\]'
)
"""A template name of up to five words, none of which is an operator, and its arguments in square brackets."""

_ACTIVITY_PATTERN = re.compile(rf'\s*+({QUOTED_PATTERN}|[^,"\[]*+)\s*(,|\Z)')
_SET_MEMBER_PATTERN = rf'\s*+(?:{QUOTED_PATTERN}\s*+|[^,"\[{{}}]*+)'
_BRACED_SET_PATTERN = re.compile(rf"\s*+\{{({_SET_MEMBER_PATTERN}(?:,{_SET_MEMBER_PATTERN})*+)\}}")
_SET_PATTERN = re.compile(rf"{_BRACED_SET_PATTERN.pattern}\s*(,|\Z)")


def parse_constraint(text: str, start: int, end: int) -> Constraint:
    """Parse `text[start:end]`, which must match `CONSTRAINT_PATTERN`."""
    bracket_offset = text.index("[", start)
    arguments = _parse_arguments(text, bracket_offset + 1, end - 1)
    with add_error_location(text, start):
        return create_constraint(text[start:bracket_offset].strip(), arguments)


def parse_activity_set(text: str, start: int) -> tuple[tuple[str, ...], int]:
    """Parse the set whose opening brace is at `start`. Return its distinct names, and the offset after it."""
    match = _BRACED_SET_PATTERN.match(text, start)
    if not match:
        raise create_syntax_error(text, start, "a set is written as in {Wait, Ask supplier}")
    return tuple(dict.fromkeys(_parse_arguments(text, *match.span(1)))), match.end()


def _parse_arguments(text: str, offset: int, end: int) -> list[Any]:
    """Parse `text[offset:end]` into activity names, with a nested list for each set."""
    arguments: list[Any] = []
    has_next = True
    while has_next:
        if match := _SET_PATTERN.match(text, offset, end):
            arguments.append(_parse_arguments(text, *match.span(1)))
        elif match := _ACTIVITY_PATTERN.match(text, offset, end):
            arguments.append(unquote(match[1], text, offset))
        else:
            raise create_syntax_error(text, offset, "a name with a bracket or a quote in it goes in double quotes")
        offset = match.end()
        has_next = match[2] == ","
    return arguments
