"""The parser of a rule: an optional label, a formula or a template with its clauses, and an optional scope."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hf_ltl.logic.syntax.clauses import CLAUSE_KEYWORDS, parse_clauses
from hf_ltl.logic.syntax.conditions import Condition, MPDeclareConstraint
from hf_ltl.logic.syntax.formula import Formula
from hf_ltl.logic.syntax.limits import check_size
from hf_ltl.logic.syntax.template import CONSTRAINT_PATTERN, parse_constraint
from hf_ltl.logic.syntax.text import QUOTED_PATTERN, add_error_location, create_syntax_error, unquote
from hf_ltl.logs.calendars import Calendar
from hf_ltl.logs.spaces import normalize_spaces
lazy from hf_ltl.logic.syntax.parser import parse  # loading Lark takes longer than checking a small log

_LABEL_PATTERN = re.compile(rf"\s*+(?:({QUOTED_PATTERN})\s*+:|(\w[\w .'/-]*+):(?=\s))")
_LEADING_CONSTRAINT_PATTERN = re.compile(rf"\s*+({CONSTRAINT_PATTERN})\s*+(?=(?i:{'|'.join(CLAUSE_KEYWORDS)})\b|\Z)")
# The other alternatives skip quotes, arguments and comments. Without `A.` after it, `for` is an activity.
_SCOPE_PATTERN = re.compile(
    rf'{QUOTED_PATTERN}|\[(?:[^\[\]"]|{QUOTED_PATTERN})*+\]|#.*|(?P<keyword>\b(?i:for)\b(?=[\s(]*+[AaTt]\.))'
)


class Statement(NamedTuple):
    """A parsed rule."""

    label: str | None
    formula: Formula | MPDeclareConstraint
    scope: Condition | None = None


def strip_label(text: str) -> str:
    """Return a rule's text without its label."""
    label_match = _LABEL_PATTERN.match(text)
    return text[label_match.end() :].strip() if label_match else text


def parse_statement(text: str, calendars: Mapping[str, Calendar] | None = None) -> Statement:
    """Parse one rule.

    Args:
        text: A formula, or a template with its clauses, after an optional label.
        calendars: The calendars that an `on` clause can name.

    Returns:
        The label, the syntax tree and the scope.

    Raises:
        RuleError: If `text` has a syntax error. The message marks its column.
        LimitError: If `text` is too long or nested too deeply.
    """
    check_size(character_count=len(text))
    text = normalize_spaces(text)  # an escape such as \u00a0 is preserved, to match the activities of a stored model
    label = None
    if label_match := _LABEL_PATTERN.match(text):
        label = unquote(label_match[1] or label_match[2], text, 0)
        text = " " * label_match.end() + text[label_match.end() :]  # padding preserves the columns in errors
    constraint_match = _LEADING_CONSTRAINT_PATTERN.match(text)
    if not constraint_match:
        scope_start = next((match.start() for match in _SCOPE_PATTERN.finditer(text) if match["keyword"]), len(text))
        formula = parse(text[:scope_start])
        *template_clauses, scope = parse_clauses(text, scope_start, calendars or {})
        if any(template_clauses):
            raise create_syntax_error(text, scope_start, "a formula takes no clause but `for`")
        return Statement(label, formula, scope)
    constraint = parse_constraint(text, *constraint_match.span(1))
    activation, correlation, window, scope = parse_clauses(text, constraint_match.end(), calendars or {})
    if not (activation or correlation or window):
        return Statement(label, constraint, scope)
    with add_error_location(text, constraint_match.end()):
        return Statement(label, MPDeclareConstraint(constraint, activation, correlation, window), scope)
