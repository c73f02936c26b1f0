"""Formatting of a syntax tree as text that parses to an equal tree."""

import re
from collections.abc import Callable

from hf_ltl.logic.syntax.clauses import WORD_PATTERN
from hf_ltl.logic.syntax.conditions import (
    NUMBER_PATTERN,
    AttributeReference,
    Condition,
    Criterion,
    Junction,
    MPDeclareConstraint,
)
from hf_ltl.logic.syntax.declare import format_template_name
from hf_ltl.logic.syntax.durations import TimeWindow
from hf_ltl.logic.syntax.formula import Activity, Compound, Constraint, Formula, Op
from hf_ltl.logic.syntax.text import quote

_UNQUOTED_ACTIVITY_PATTERN = re.compile(r"(?!(?:[XFGUWRM]+|(?i:true|false|last))\Z)[^\W\d]\w*")
_UNQUOTED_ARGUMENT_PATTERN = re.compile(r'(?![\s{])[^,"\[\]]+(?<!\s)')
_UNQUOTED_SET_MEMBER_PATTERN = re.compile(r'(?!\s)[^,"\[\]{}]+(?<!\s)')
_UNQUOTED_VALUE_PATTERN = re.compile(rf"(?![AaTt]\.|(?i:not)\Z)(?!.*#){WORD_PATTERN.pattern}")


def unparse(formula: Formula | MPDeclareConstraint) -> str:
    """Format a rule as one line of text.

    Args:
        formula: The syntax tree of a rule over activities.

    Returns:
        Text that parses to `formula`.

    Raises:
        TypeError: If `formula` compares signals.
    """
    match formula:
        case MPDeclareConstraint(constraint, activation, correlation, window):
            text = unparse(constraint)
            if activation:
                text += f" if {unparse_condition(activation)}"
            if correlation:
                text += f" where {unparse_condition(correlation)}"
            if window:
                text += f" {_format_window(window)}"
            return text
        case Activity(name):
            return quote(name, _UNQUOTED_ACTIVITY_PATTERN)
        case Constraint():
            return f"{format_template_name(formula)}[{', '.join(map(_format_argument, formula.activity_sets))}]"
        case Compound(op, ()):
            return op.value
        case Compound(op, (operand,)):
            text = _format_operand(operand)
            separator = "" if op is Op.NOT or text.startswith("(") else " "
            return _format_operator(formula) + separator + text
        case Compound(_, operands):
            return f" {_format_operator(formula)} ".join(map(_format_operand, operands))
    raise TypeError(f"not a formula over activities: {formula!r}")


def _format_window(window: TimeWindow) -> str:
    if window.due_attribute:
        return f"by A.{_quote_if_needed(window.due_attribute)}"
    text = f"within {window}"
    if window.calendar:
        text += f" on {_quote_if_needed(window.calendar.name)}"
    if window.pause:
        text += f" paused by {_format_pause_activities(window.pause.activities)}"
        if window.pause.resume_activities:
            text += f" until {_format_pause_activities(window.pause.resume_activities)}"
    return text


def _format_pause_activities(names: tuple[str, ...]) -> str:
    return _quote_if_needed(names[0]) if len(names) == 1 else _format_argument(names)


def _format_operator(formula: Compound) -> str:
    window = formula.window
    return formula.op.value + (f"[{window.first},{window.last}]" if window else "")


def _format_operand(formula: Formula) -> str:
    is_infix = isinstance(formula, Compound) and len(formula.operands) > 1
    return f"({unparse(formula)})" if is_infix else unparse(formula)


def _format_argument(names: tuple[str, ...]) -> str:
    if len(names) == 1:
        return quote(names[0], _UNQUOTED_ARGUMENT_PATTERN)
    members = ", ".join(quote(name, _UNQUOTED_SET_MEMBER_PATTERN) for name in names)
    return "{" + members + "}"


def _quote_if_needed(text: str) -> str:
    return quote(text, _UNQUOTED_VALUE_PATTERN)


def unparse_condition(condition: Condition, format_string: Callable[[str], str] = _quote_if_needed) -> str:
    """Format `condition`, with `format_string` applied to each attribute name and each value."""
    if isinstance(condition, Criterion):
        return _format_criterion(condition, format_string)
    operand_texts = []
    for operand in condition.operands:
        text = unparse_condition(operand, format_string)
        operand_texts.append(f"({text})" if isinstance(operand, Junction) else text)
    return f" {condition.op} ".join(operand_texts)


def _format_criterion(criterion: Criterion, format_string: Callable[[str], str]) -> str:
    """Format one comparison. As in RuM, equality is `is` for text and `=` for numbers."""
    left = criterion.left
    op = criterion.op
    right = criterion.right
    if left.side == "A" and op in ("=", "!=") and right == AttributeReference("T", left.name):
        keyword = "same" if op == "=" else "different"
        return f"{keyword} {format_string(left.name)}"
    if isinstance(right, AttributeReference):
        right_text = f"{right.side}.{format_string(right.name)}"
    elif len(right) > 1:
        op = "in" if op == "=" else "not in"
        right_text = f"({', '.join(map(format_string, right))})"
    else:
        if not NUMBER_PATTERN.fullmatch(right[0]):
            op = "is" if op == "=" else "is not"
        right_text = format_string(right[0])
    return f"{left.side}.{format_string(left.name)} {op} {right_text}"
