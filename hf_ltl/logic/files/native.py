"""The native rule file format: one formula, Declare constraint or calendar per line, with comments after `#`."""

import re
from collections.abc import Mapping, Sequence

from hf_ltl.errors import RuleError
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.sources import parse_sources
from hf_ltl.logs.calendars import Calendar

_OTHER_FORMATS = [  # a pattern that identifies the format, its name and its extension
    (re.compile(r"^\s*(activity|bind)\s+\w|\]\s*\|(\s*$|\s+\||\|\||\s*\|?\s*[AT]\.)"), "a Declare model", ".decl"),
    (re.compile(r"^\s*\{"), "MINERful's JSON", ".json"),
]


def parse_native(text: str, file_name: str) -> list[Rule | Calendar]:
    """Parse the content of a rule file. A `RuleError` starts with `file_name` and the line number."""
    lines = (
        (f"{file_name}, line {line_number}", line)
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.lstrip().startswith("#")
    )
    rules, calendars = parse_sources(lines, _parse_line)
    return [*calendars, *rules]


def _parse_line(line: str, calendars: Mapping[str, Calendar]) -> Rule:
    try:
        return Rule.from_source(line, calendars=calendars)
    except RuleError as error:
        for pattern, format_name, extension in _OTHER_FORMATS:
            if pattern.search(line):
                hint = f"If this file is {format_name}, give it a name that ends in {extension}"
                raise type(error)(f"{error}\n{hint}") from None
        raise


def format_native(statements: Sequence[Rule | Calendar]) -> str:
    """Return the content of a rule file for `statements`."""
    return "".join(f"{statement.text}\n" for statement in statements)
