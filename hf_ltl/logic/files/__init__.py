"""Reading and writing rule files. The file extension selects the format."""

import re
from collections.abc import Sequence
from pathlib import Path

from hf_ltl.errors import RuleError, add_error_context
from hf_ltl.logic.rule import Rule
from hf_ltl.logs.calendars import Calendar
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.writing import write_text
lazy from hf_ltl.logic.files.decl import format_decl, parse_decl
lazy from hf_ltl.logic.files.minerful import parse_minerful
lazy from hf_ltl.logic.files.native import format_native, parse_native

_ESCAPE_PATTERN = re.compile(r"\\(?:u(?P<code>[0-9a-fA-F]{4})|.)")


def read_rules(path: Path) -> Sequence[Rule | Calendar]:
    """Read a rule file.

    Args:
        path: The file, in UTF-8.

    Returns:
        The calendars and then the rules, in file order.

    Raises:
        RuleError: If the file is unreadable or empty, or for the first line that cannot be parsed.
    """
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise RuleError(f"{path}: cannot read the rule file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line_number = len(error.object[: error.start + 1].splitlines())
        message = f"{path}, line {line_number}: not UTF-8 text. If this is a rule file, save it as UTF-8"
        raise RuleError(message) from None
    if "\0" in text:
        raise RuleError(f"{path}: binary data, not UTF-8 text. If this is a rule file, save it as UTF-8")
    if not text.strip():
        raise RuleError(f"{path}: the file is empty. It needs a rule per line, such as Response[Order, Pay]")
    extension = path.suffix.lower()
    if extension == ".decl":
        return parse_decl(normalize_spaces(text), str(path))
    text = normalize_spaces(_ESCAPE_PATTERN.sub(_normalize_escape, text))
    if extension == ".json":
        return parse_minerful(text, str(path))
    return parse_native(text, str(path))


def _normalize_escape(escape: re.Match[str]) -> str:
    """Replace an escaped Unicode space, since the names that it has to match in a log are normalized."""
    character = chr(int(escape["code"] or "0", 16))
    normalized = normalize_spaces(character)
    return escape[0] if normalized == character else normalized


def write_rules(rules: Sequence[Rule], path: Path, calendars: Sequence[Calendar] = ()) -> None:
    """Write a rule file from which `read_rules` returns equal rules.

    Args:
        rules: The rules.
        path: The file. It is unchanged if an error is raised.
        calendars: The calendars that `rules` name, and any others to keep.

    Raises:
        RuleError: If the extension is `.json`, the format cannot represent a rule, or the write fails.
    """
    extension = path.suffix.lower()
    with add_error_context(str(path)):
        if extension == ".json":
            raise RuleError("MINERful's JSON is read, but not written; choose a name that ends in .ltl or .decl")
        text = format_decl(rules) if extension == ".decl" else format_native([*calendars, *rules])
        if extension == ".decl" and calendars:
            raise RuleError(f"a .decl file cannot store `calendar {calendars[0].name}`. One that ends in .ltl can")
    write_text(path, text or "# No rules\n", RuleError)
