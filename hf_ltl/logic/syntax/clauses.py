"""The parser of the clauses after a template or a formula, and of the conditions in a `.decl` file."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hf_ltl.errors import RuleError, suggest_names
from hf_ltl.logic.syntax.conditions import (
    NUMBER_PATTERN,
    AttributeReference,
    Condition,
    Criterion,
    Junction,
    get_attribute_references,
    split_condition,
)
from hf_ltl.logic.syntax.durations import Pause, TimeWindow, parse_window
from hf_ltl.logic.syntax.limits import check_size
from hf_ltl.logic.syntax.template import parse_activity_set
from hf_ltl.logic.syntax.text import QUOTED_PATTERN, add_error_location, create_syntax_error, unquote
from hf_ltl.logs.calendars import Calendar

CLAUSE_KEYWORDS = ("if", "where", "within", "on", "paused", "by", "for")
WORD_PATTERN = re.compile(r"[^\s()\[\]{}<>=!,&|\"#'“”„‘’≤≥≠][^\s()<>=!,&|\"≤≥≠]*+")  # noqa: RUF001

_TOKEN_PATTERN = re.compile(
    rf"\s*+(?:#.*\s*+)*+((?:[AaTt]\.)?{QUOTED_PATTERN}|[<>=!]=|<>|{WORD_PATTERN.pattern}|\S|\Z)"
)
_CONDITION_START_PATTERN = r"[\s(]*+(?:[AaTt]\.|(?i:same|different)\s)"
# The keywords are common in activity names, such as "Wait for reply", so each counts only before what it takes.
_END_OF_NAME_PATTERN = re.compile(rf"(?i:until)\b|(?i:if|where|by|for)\b{_CONDITION_START_PATTERN}|(?i:within)\s++\d")
_SIDE_PREFIX_PATTERN = re.compile(r"[AaTt]\.(?=.)")
_OPERATORS_BY_TOKEN = {"==": "=", "<>": "!=", "is": "=", "in": "="} | {
    op: op for op in ("=", "!=", "<", "<=", ">", ">=")
}
_HINTS_BY_TOKEN_PATTERN = {
    r"[&|]": "Join conditions with `and` and `or`",
    r"['“”„‘’\"]": 'Quotes are straight and double, and come in pairs, as in "Sales channel"',  # noqa: RUF001
    r"[\[{]": "A list goes in round brackets, as in A.channel in (Web, Phone)",
    r"!|(?i:not)\Z": "To negate, write !=, `is not` or `not in`",
    r",": "A number has a decimal point and no separators, as in 1234.5",
}
_QUOTING_HINT = 'A name or a value of several words goes in double quotes, as in A."Sales channel" = "Call centre"'


class Clauses(NamedTuple):
    """The `if` and `where` conditions, the window, and the `for` condition of a rule."""

    activation: Condition | None
    correlation: Condition | None
    window: TimeWindow | None
    scope: Condition | None


def parse_clauses(text: str, start: int, calendars: Mapping[str, Calendar]) -> Clauses:
    """Parse the clauses in `text[start:]`, in any order. `calendars` has those that `on` can name."""
    parser = _ClauseParser(text, start, uses_quotes=True, calendars=calendars)
    parsers: dict[str, Callable[[], Any]] = {
        "within": parser.read_window_text,
        "on": parser.parse_calendar_name,
        "paused": parser.parse_pause,
        "by": parser.parse_due_attribute,
    }
    values: dict[str, Any] = {}
    offsets = {}
    while parser.token:
        keyword = parser.keyword
        if keyword == "until":
            raise create_syntax_error(
                text, parser.token_start, "`until` ends a pause, as in paused by Wait until Reply"
            )
        if keyword not in CLAUSE_KEYWORDS:
            raise parser.create_token_error("and, or, where, within, on, `paused by`, by or for", _QUOTING_HINT)
        if keyword in values:
            hint = "" if keyword in parsers else ". Join conditions with `and`"
            raise create_syntax_error(text, parser.token_start, f"a rule has one `{keyword}`{hint}")
        parser.consume_token()
        offsets[keyword] = parser.token_start
        values[keyword] = parsers.get(keyword, parser.parse_condition)()

    if any(attribute.side == "T" for attribute in get_attribute_references(values.get("for"))):
        raise create_syntax_error(text, offsets["for"], "the scope (`for`) reads only A, as in for A.Severity = High")
    window = None
    if "within" in values:
        if "by" in values:
            raise create_syntax_error(text, offsets["by"], "`by` replaces `within`. Write a rule for each")
        with add_error_location(text, offsets["within"]):
            window = parse_window(values["within"], values.get("on"), values.get("paused"))
    elif keyword := next((keyword for keyword in ("on", "paused") if keyword in values), ""):
        message = f"`{keyword}` needs a window, as in within 16h on NAME paused by Wait"
        raise create_syntax_error(text, offsets[keyword], message)
    elif "by" in values:
        window = TimeWindow(0, 0, due_attribute=values["by"])
    return Clauses(values.get("if"), values.get("where"), window, values.get("for"))


def parse_unquoted_condition(text: str) -> Condition | None:
    """Parse a `.decl` condition, in which a name or a value extends to the next keyword. Blank `text` gives None."""
    parser = _ClauseParser(text, 0, uses_quotes=False)
    condition = parser.parse_condition() if parser.token else None
    if parser.token:
        raise parser.create_token_error("`and` or `or`")
    return condition


class _ClauseParser:
    """A recursive descent parser. A value can be any word, so only its context distinguishes it from a keyword."""

    def __init__(
        self, text: str, start: int, uses_quotes: bool, calendars: Mapping[str, Calendar] | None = None
    ) -> None:
        self.calendars = calendars or {}
        self.text = text
        self.uses_quotes = uses_quotes
        self.nesting_depth = 0
        self.token = ""  # the lookahead token, which is empty at the end of `text`
        self.token_start = start
        self.token_end = start
        self.consume_token()

    @property
    def keyword(self) -> str:
        """The lookahead token in lower case."""
        return self.token.lower()

    def consume_token(self) -> str:
        """Return the lookahead token, and advance to the next one."""
        consumed_token = self.token
        match = _TOKEN_PATTERN.match(self.text, self.token_end)
        assert match
        self.token = match[1]
        self.token_start = match.start(1)
        self.token_end = match.end()
        return consumed_token

    def accept_keyword(self, keyword: str) -> bool:
        """Consume the lookahead token if it is `keyword`, and return whether it was."""
        if self.keyword != keyword:
            return False
        self.consume_token()
        return True

    def expect_keyword(self, keyword: str, hint: str = "") -> None:
        if not self.accept_keyword(keyword):
            raise self.create_token_error(repr(keyword), hint)

    def create_token_error(self, expected: str, quoting_hint: str = "") -> RuleError:
        """Build the error for an unexpected lookahead token. `quoting_hint` applies only if that token is a word."""
        hint = quoting_hint if self.uses_quotes and WORD_PATTERN.match(self.token) else ""
        for pattern, token_hint in _HINTS_BY_TOKEN_PATTERN.items():
            if re.fullmatch(pattern, self.token):
                hint = token_hint
                break
        actual = repr(self.token[:40]) if self.token else "the end"
        message = f"expected {expected}, not {actual}"
        if hint:
            message += f". {hint}"
        return create_syntax_error(self.text, self.token_start, message)

    def read_window_text(self) -> str:
        tokens = []
        while self.token and self.keyword not in (*CLAUSE_KEYWORDS, "until"):
            tokens.append(self.consume_token())
        return " ".join(tokens)

    def parse_calendar_name(self) -> Calendar:
        start = self.token_start
        name = self.parse_string("a calendar's name")
        if name not in self.calendars:
            hint = f"Define it in a line such as `calendar {name[:60]}: Mon-Fri 09:00-17:00`"
            if self.calendars:
                hint = f"The nearest are {suggest_names(name, self.calendars)}"
            raise create_syntax_error(self.text, start, f"unknown calendar {name[:60]!r}. {hint}")
        return self.calendars[name]

    def parse_pause(self) -> Pause:
        self.expect_keyword("by", "A pause is written as in paused by Wait")
        activities = self.parse_activities()
        return Pause(activities, self.parse_activities() if self.accept_keyword("until") else ())

    def parse_activities(self) -> tuple[str, ...]:
        """Parse a set in braces, a quoted name, or the words up to the next clause."""
        start = self.token_start
        if self.token == "{":
            names, self.token_end = parse_activity_set(self.text, start)
            self.consume_token()
            return names
        end = self.token_end
        name = self.parse_string("an activity")
        if self.text[start] == '"':
            return (name,)
        while self.token and not self.is_at_next_clause():
            if self.token == ",":
                message = "several activities go in braces, as in paused by {Wait, Ask supplier}"
                raise create_syntax_error(self.text, self.token_start, message)
            end = self.token_end
            self.consume_token()
        return (self.text[start:end],)

    def is_at_next_clause(self) -> bool:
        if self.keyword == "on":
            next_token = _TOKEN_PATTERN.match(self.text, self.token_end)
            return next_token is not None and next_token[1].strip('"') in self.calendars
        return bool(_END_OF_NAME_PATTERN.match(self.text, self.token_start))

    def parse_due_attribute(self) -> str:
        if not self.keyword.startswith("a."):
            raise self.create_token_error('an attribute of the activation, as in by A."Promised date"')
        return self.parse_attribute().name

    def parse_condition(self) -> Condition:
        return self.parse_junction("or", lambda: self.parse_junction("and", self.parse_operand))

    def parse_junction(self, op: str, parse_operand: Callable[[], Condition]) -> Condition:
        operands = list(split_condition(parse_operand(), op))
        while self.accept_keyword(op):
            operands += split_condition(parse_operand(), op)
        return Junction(op, tuple(operands)) if len(operands) > 1 else operands[0]

    def parse_operand(self) -> Condition:
        if self.accept_keyword("("):
            self.nesting_depth += 1
            check_size(nesting_depth=self.nesting_depth)
            condition = self.parse_condition()
            self.expect_keyword(")", _QUOTING_HINT)
            self.nesting_depth -= 1
            return condition
        if self.keyword in ("same", "different"):
            op = "=" if self.keyword == "same" else "!="
            self.consume_token()
            if _SIDE_PREFIX_PATTERN.match(self.token):
                name = self.parse_attribute().name
            else:
                name = self.parse_string("an attribute's name")
            return Criterion(AttributeReference("A", name), op, AttributeReference("T", name))
        if not _SIDE_PREFIX_PATTERN.match(self.token):
            raise self.create_token_error("a condition such as A.amount > 100 or `same org:resource`")
        return self.parse_criterion(self.parse_attribute())

    def parse_criterion(self, left: AttributeReference) -> Criterion:
        is_negated = self.accept_keyword("not")
        if is_negated and self.keyword != "in":
            raise self.create_token_error("'in'", _QUOTING_HINT)
        if self.keyword not in _OPERATORS_BY_TOKEN:
            raise self.create_token_error("=, !=, <, <=, >, >=, is, `is not`, in or `not in`", _QUOTING_HINT)
        operator_token = self.consume_token().lower()
        if operator_token == "is":
            is_negated = self.accept_keyword("not")
        op = "!=" if is_negated else _OPERATORS_BY_TOKEN[operator_token]
        if operator_token == "in":
            self.expect_keyword("(")
            values = [self.parse_string("a value", stop_keywords=())]
            while self.accept_keyword(","):
                values.append(self.parse_string("a value", stop_keywords=()))
            self.expect_keyword(")", _QUOTING_HINT)
            return Criterion(left, op, tuple(values))
        if _SIDE_PREFIX_PATTERN.match(self.token):
            return Criterion(left, op, self.parse_attribute())
        start = self.token_start
        value = self.parse_string("a value")
        if op not in ("=", "!=") and not NUMBER_PATTERN.fullmatch(value):
            message = f"{op} takes a number such as 12.5, or an attribute, not {value[:40]!r}"
            raise create_syntax_error(self.text, start, message)
        return Criterion(left, op, (value,))

    def parse_attribute(self) -> AttributeReference:
        side = self.token[0].upper()
        self.token = self.token[2:]  # without the prefix `A.` or `T.`
        self.token_start += 2
        name = self.parse_string("an attribute's name", stop_keywords=("and", "or", "is", "in", "not"))
        return AttributeReference(side, name)

    def parse_string(self, expected: str, stop_keywords: tuple[str, ...] = ("and", "or")) -> str:
        """Parse a name or a value. If `uses_quotes` is false, it spans all words before one of `stop_keywords`."""
        start = self.token_start
        end = self.token_end
        if re.fullmatch(QUOTED_PATTERN, self.token):
            return unquote(self.consume_token(), self.text, start)
        if not WORD_PATTERN.match(self.token):
            raise self.create_token_error(expected)
        self.consume_token()
        while not self.uses_quotes and WORD_PATTERN.match(self.token) and self.keyword not in stop_keywords:
            end = self.token_end
            self.consume_token()
        return unquote(self.text[start:end], self.text, start)
