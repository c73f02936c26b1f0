"""Negation normal form, as a flat list in which equal subformulas are shared."""

from dataclasses import dataclass

from hf_ltl.logic.syntax.declare import get_template_formula
from hf_ltl.logic.syntax.formula import Activity, Comparison, Compound, Constraint, Formula, Op, StepWindow

_DUAL_PAIRS = [
    (Op.TRUE, Op.FALSE),
    (Op.AND, Op.OR),
    (Op.NEXT, Op.WEAK_NEXT),
    (Op.EVENTUALLY, Op.ALWAYS),
    (Op.UNTIL, Op.RELEASE),
    (Op.WEAK_UNTIL, Op.STRONG_RELEASE),
]
DUAL_OPERATORS = dict(_DUAL_PAIRS) | {second: first for first, second in _DUAL_PAIRS}
"""The operators of the normal form. Negating one gives its dual, applied to the negated operands."""


@dataclass(frozen=True)
class Literal:
    """An atom or its negation."""

    atom: Activity | Comparison
    is_positive: bool


@dataclass(frozen=True)
class Gate:
    """An operator of the normal form. `operands` holds the indices of earlier nodes in the list."""

    op: Op
    operands: tuple[int, ...]
    window: StepWindow | None


type Node = Literal | Gate


def to_negation_normal_form(formula: Formula) -> list[Node]:
    """Convert a formula to a list of nodes in which only atoms are negated.

    Sharing keeps the list linear in the formula's size, even under nested `<->`. The traversal is iterative, because a
    counting template expands to a depth of thousands.

    Args:
        formula: The formula, which may contain Declare constraints.

    Returns:
        The distinct subformulas in post-order, so that the last node is the root.
    """
    node_indices: dict[Node, int] = {}

    def add_node(node: Node) -> int:
        return node_indices.setdefault(node, len(node_indices))

    # A task visits a (formula, polarity), or builds a gate from an (operator, operand count) once those are visited.
    tasks: list[tuple[Formula, bool] | tuple[Op, int]] = [(formula, True)]
    result_stack: list[int] = []
    # The key is (id, polarity). The value references the formula, so that its id cannot be reused.
    cache: dict[tuple[int, bool], tuple[Formula, int]] = {}
    pending_gates: list[tuple[Formula, bool, StepWindow | None]] = []
    while tasks:
        item, argument = tasks.pop()
        if isinstance(item, Op):
            operands = tuple(reversed([result_stack.pop() for _ in range(argument)]))
            source, is_positive, window = pending_gates.pop()
            result_stack.append(add_node(Gate(item, operands, window)))
            cache[id(source), is_positive] = (source, result_stack[-1])
            continue
        is_positive = bool(argument)
        if (id(item), is_positive) in cache:
            result_stack.append(cache[id(item), is_positive][1])
            continue
        root, is_root_positive = _rewrite_root(item, is_positive)
        if isinstance(root, Compound):
            pending_gates.append((item, is_positive, root.window))
            tasks.append((root.op if is_root_positive else DUAL_OPERATORS[root.op], len(root.operands)))
            tasks.extend((operand, is_root_positive) for operand in reversed(root.operands))
        else:
            result_stack.append(add_node(Literal(root, is_root_positive)))
    return list(node_indices)


def _rewrite_root(formula: Formula, is_positive: bool) -> tuple[Compound | Activity | Comparison, bool]:
    """Rewrite the root of `formula` until it is an atom or an operator of the normal form, and track its polarity."""
    while True:
        match formula:
            case Constraint():
                formula = get_template_formula(formula)
            case Compound(Op.NOT, (operand,)):
                formula = operand
                is_positive = not is_positive
            case Compound(Op.IMPLIES, (left, right)):
                formula = Op.OR(Op.NOT(left), right)
            case Compound(Op.IFF, (left, right)):
                formula = Op.OR(Op.AND(left, right), Op.AND(Op.NOT(left), Op.NOT(right)))
            case Compound(Op.LAST):
                formula = Op.WEAK_NEXT(Op.FALSE())
            case _:
                return formula, is_positive
