"""The parser of LTLf formulas. Its grammar is in formula.lark."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, Tree, UnexpectedInput, UnexpectedToken
from lark.exceptions import VisitError

from hf_ltl.errors import RuleError
from hf_ltl.logic.syntax.formula import (
    WINDOWED_OPERATORS,
    Activity,
    Arithmetic,
    Comparison,
    Constraint,
    Formula,
    Op,
    Signal,
    StepWindow,
    Term,
)
from hf_ltl.logic.syntax.limits import check_size
from hf_ltl.logic.syntax.template import CONSTRAINT_PATTERN, parse_constraint
from hf_ltl.logic.syntax.text import create_syntax_error, unquote

_STEP_WINDOW_PATTERN = re.compile(r"\[\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*\]")
_QUOTING_HINT = 'A name that is not one plain word goes in double quotes, as in "ER Triage"'
_CLAUSE_HINT = "A time or data condition goes after a single template, as in Response[a, b] if A.amount > 100 within 1h"
_HINTS_BY_KEYWORD_PATTERN = {  # matched against the unexpected token and the word before it
    "if|where|within|paused": _CLAUSE_HINT,
    "for": "A scope reads attributes, as in F(a | b) for A.Severity = High",
    "and|or|not": "The operators are & for and, | for or and ! for not, as in F(a | b). In a template, write {a, b}",
    "implies|then|always|eventually|never|next|until": "The operators are ->, G, F, X and U, as in G(a -> F b)",
}
_HINTS_BY_TOKEN_PATTERN = {
    r":": 'A label goes first, and in double quotes, as in "Paid in time": Response[a, b]',
    r"\{": "A set goes in a template, as in Response[a, {b, c}]. In a formula, write (b | c)",
    r"[“”„]": 'A name goes in straight double quotes, as in "ER Triage"',
    r"\w|[-']\Z": _QUOTING_HINT,
    r"\(": "A Declare template takes square brackets, as in Response[a, b]. The only functions are abs and dist",
    r"[./]": f"{_QUOTING_HINT}. To read a rule file, use Rules.load",
    r"=\Z": "Equality is ==",
    r"[<>]=?\Z": 'A comparison has two sides, as in 0 < x & x < 3. A name such as "X" goes in double quotes',
}


def parse(text: str) -> Formula:
    """Parse a formula over activities or signals.

    Args:
        text: The formula, without a label and without `if`, `where` or `within`.

    Returns:
        The syntax tree.

    Raises:
        RuleError: If `text` has a syntax error. The message marks its column.
        LimitError: If `text` is too long or nested too deeply.
    """
    check_size(character_count=len(text))
    try:
        tree = _load_parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise create_syntax_error(text, len(text.rstrip()), "the formula ends too early") from None
        offset = error.pos_in_stream or 0
        token = str(error.token) if isinstance(error, UnexpectedToken) else text[offset]
        message = f"unexpected {token[:40]!r}"
        if hint := _find_hint(token, text[:offset]):
            message += f". {hint}"
        raise create_syntax_error(text, offset, message) from None
    check_size(nesting_depth=_compute_nesting_depth(tree))
    builder = _FormulaBuilder(text)
    try:
        return builder.require_formula(builder.transform(tree), 0)
    except VisitError as error:
        raise error.orig_exc from None


def _find_hint(token: str, preceding_text: str) -> str | None:
    """Return the first hint that applies to the unexpected `token`."""
    words = [token, *re.findall(r"\b(\w++)\s*+\Z", preceding_text[-40:])]
    for pattern, hint in _HINTS_BY_KEYWORD_PATTERN.items():
        if any(re.match(rf"(?i:{pattern})\b", word) for word in words):
            return hint
    if preceding_text.rstrip().endswith("]") and re.match(r"\w", token):
        return _CLAUSE_HINT
    for pattern, hint in _HINTS_BY_TOKEN_PATTERN.items():
        if re.match(pattern, token):
            return hint
    return None


@cache
def _load_parser() -> Lark:
    grammar = Path(__file__).with_name("formula.lark").read_text("utf-8")
    return Lark(f"{grammar}\nCONSTRAINT.2: /{CONSTRAINT_PATTERN}/", parser="lalr", lexer="basic")


def _compute_nesting_depth(tree: Tree) -> int:
    """Return the depth of the formula built from `tree`. A chain such as `a U b U c` nests once per operator."""
    max_depth = 0
    stack = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        if node.data in ("until", "release"):
            depth += len(node.children) // 3
        elif node.data in ("sum", "product"):
            depth += len(node.children) // 2
        elif node.data == "prefixed":
            depth += len(str(node.children[0]).replace("WX", "X"))
        elif any(isinstance(child, Tree) for child in node.children):
            depth += 1
        max_depth = max(max_depth, depth)
        stack.extend((child, depth) for child in node.children if isinstance(child, Tree))
    return max_depth


class _FormulaBuilder(Transformer):
    """Converts Lark's parse tree to a formula. A name is an `Activity` unless it is used in a term, as a `Signal`."""

    def __init__(self, text: str) -> None:
        super().__init__(visit_tokens=False)
        self.text = text

    def create_error(self, offset: int, message: str) -> RuleError:
        return create_syntax_error(self.text, offset, message)

    def require_formula(self, node: Any, offset: int) -> Formula:
        if not isinstance(node, Formula):
            message = f"a number or a calculation needs a comparison, as in x + 1 <= 2. {_QUOTING_HINT}"
            raise self.create_error(offset, message)
        return node

    def require_term(self, node: Any, offset: int) -> Term:
        if isinstance(node, Activity):
            return Signal(node.name)
        if not isinstance(node, Term):
            raise self.create_error(offset, "this operator takes numbers and signals, not a formula")
        return node

    def get_operands(self, children: list[Any]) -> list[Formula]:
        """Return the operands in `children`, which alternates between operands and operator tokens."""
        operands = []
        for index in range(0, len(children), 2):
            adjacent_operator = children[max(index - 1, 1)]
            operands.append(self.require_formula(children[index], adjacent_operator.start_pos))
        return operands

    def apply_non_associative(self, op: Op, children: list[Any]) -> Formula:
        if len(children) > 3:
            message = f"tools read a chain of {op.value} differently; add brackets"
            raise self.create_error(children[3].start_pos, message)
        return op(*self.get_operands(children))

    def apply_operator(self, op: Op, window: Any, *operands: Formula) -> Formula:
        """Apply `op` to `operands`. `window` is the token in square brackets after the operator, or None."""
        if window is None:
            return op(*operands)
        offset = window.start_pos
        if op not in WINDOWED_OPERATORS:
            raise self.create_error(offset, "only F, G, U and R take a window; to group, use round brackets")
        match = _STEP_WINDOW_PATTERN.fullmatch(window)
        if not match:
            has_time_unit = re.search(r"\d\s*[smhdw]", window)
            hint = f". {_CLAUSE_HINT}" if has_time_unit else "; to group, use round brackets"
            raise self.create_error(offset, f"a window is two whole numbers of steps, as in F[0,5]{hint}")
        first_step, last_step = map(int, match.groups())
        if first_step > last_step:
            raise self.create_error(offset, "this window ends before it starts")
        return op(*operands, window=StepWindow(first_step, last_step))

    # Lark calls each method below for the grammar rule of the same name.

    def iff(self, children: list[Any]) -> Formula:
        return self.apply_non_associative(Op.IFF, children)

    def implies(self, children: list[Any]) -> Formula:
        return self.apply_non_associative(Op.IMPLIES, children)

    def disjunction(self, children: list[Any]) -> Formula:
        return Op.OR(*self.get_operands(children))

    def conjunction(self, children: list[Any]) -> Formula:
        return Op.AND(*self.get_operands(children))

    def until(self, children: list[Any]) -> Formula:
        windows = children[2::3]
        del children[2::3]
        *left_operands, formula = self.get_operands(children)
        for left, token, window in reversed(list(zip(left_operands, children[1::2], windows, strict=True))):
            formula = self.apply_operator(Op(str(token)), window, left, formula)
        return formula

    release = until

    def prefixed(self, children: list[Any]) -> Formula:
        token, window, operand = children
        *outer_ops, innermost_op = map(Op, re.findall("WX|.", token.replace("~", "!")))
        formula = self.apply_operator(innermost_op, window, self.require_formula(operand, token.start_pos))
        for op in reversed(outer_ops):
            formula = op(formula)
        return formula

    def comparison(self, children: list[Any]) -> Comparison:
        left, token, right = children
        offset = token.start_pos
        return Comparison(str(token), self.require_term(left, offset), self.require_term(right, offset))

    def sum(self, children: list[Any]) -> Term:
        term = self.require_term(children[0], children[1].start_pos)
        for token, right in zip(children[1::2], children[2::2], strict=True):
            term = Arithmetic(str(token), (term, self.require_term(right, token.start_pos)))
        return term

    product = sum

    def negative(self, children: list[Any]) -> Term:
        token, operand = children
        return Arithmetic("neg", (self.require_term(operand, token.start_pos),))

    def absolute(self, children: list[Any]) -> Term:
        token, operand = children
        return Arithmetic("abs", (self.require_term(operand, token.start_pos),))

    def point(self, coordinates: list[Any]) -> list[Any]:
        return coordinates

    def distance(self, children: list[Any]) -> Term:
        token, first_point, second_point = children
        if len(first_point) != len(second_point):
            raise self.create_error(token.start_pos, "dist takes two points with the same number of coordinates")
        coordinates = first_point + second_point
        return Arithmetic("dist", tuple(self.require_term(node, token.start_pos) for node in coordinates))

    def number(self, tokens: list[Any]) -> float:
        value = float(tokens[0])
        if not math.isfinite(value):
            raise self.create_error(tokens[0].start_pos, "this number is too large")
        return value

    def constant(self, tokens: list[Token]) -> Formula:
        return Op(tokens[0].casefold())()

    def name(self, tokens: list[Any]) -> Activity:
        return Activity(unquote(str(tokens[0]), self.text, tokens[0].start_pos))

    def constraint(self, tokens: list[Any]) -> Constraint:
        return parse_constraint(self.text, tokens[0].start_pos, tokens[0].end_pos)
