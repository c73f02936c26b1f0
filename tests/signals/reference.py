"""Unoptimized reference semantics of LTLf, and Hypothesis strategies for formulas."""

import operator

from hypothesis import strategies as st

from hf_ltl.logic.syntax.formula import Comparison, Op, Signal

RELATIONS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}
SCANNED_OPS = [Op.EVENTUALLY, Op.ALWAYS, Op.UNTIL, Op.WEAK_UNTIL, Op.RELEASE, Op.STRONG_RELEASE]

atoms = st.builds("({} {} {})".format, st.sampled_from("xy"), st.sampled_from(list(RELATIONS)), st.sampled_from("012"))
windows = st.builds(lambda first, span: f"[{first},{first + span}]", st.integers(0, 3), st.integers(0, 4))


def build_operator_strategy(plain_symbols, windowed_symbols):
    return st.sampled_from(plain_symbols) | st.builds(operator.add, st.sampled_from(windowed_symbols), windows)


unary_operators = build_operator_strategy(["!", "X", "WX", "F", "G"], "FG")
binary_operators = build_operator_strategy(["&", "|", "->", "<->", "U", "W", "R", "M"], "UR")
formulas = st.recursive(
    st.one_of(atoms, atoms, atoms, st.sampled_from(["true", "false", "last"])),
    lambda subformulas: st.one_of(
        st.builds("{}({})".format, unary_operators, subformulas),
        st.builds("({} {} {})".format, subformulas, binary_operators, subformulas),
    ),
    max_leaves=6,
)


def evaluate_operator(op, left, right=None, window=None):
    """Return the truth value of `op` at the first step, by quantifying over its operands' values at every step."""
    steps = range(len(left))
    if window:
        steps = steps[window.first : window.last + 1]
    return {
        Op.NOT: lambda: not left[0],
        Op.AND: lambda: left[0] and right[0],
        Op.OR: lambda: left[0] or right[0],
        Op.IMPLIES: lambda: right[0] or not left[0],
        Op.IFF: lambda: left[0] == right[0],
        Op.NEXT: lambda: any(left[1:2]),
        Op.WEAK_NEXT: lambda: all(left[1:2]),
        Op.EVENTUALLY: lambda: any(left[step] for step in steps),
        Op.ALWAYS: lambda: all(left[step] for step in steps),
        Op.UNTIL: lambda: any(right[step] and all(left[:step]) for step in steps),
        Op.WEAK_UNTIL: lambda: all(left) or any(right[step] and all(left[:step]) for step in steps),
        Op.RELEASE: lambda: all(right[step] or any(left[:step]) for step in steps),
        Op.STRONG_RELEASE: lambda: any(left[step] and all(right[: step + 1]) for step in steps),
    }[op]()


def evaluate_formula(formula, trace):
    """Return whether a parsed formula from `formulas` holds at each step of `trace`, a dict of lists.

    It does not use the normal form, so it checks that too.
    """
    steps = range(len(trace["x"]))
    match formula:
        case Comparison(op, Signal(name), bound):
            return [RELATIONS[op](value, bound) for value in trace[name]]
    if not formula.operands:
        return [formula.op is Op.TRUE or (formula.op is Op.LAST and step == steps[-1]) for step in steps]
    operands = [evaluate_formula(operand, trace) for operand in formula.operands]
    return [
        evaluate_operator(formula.op, *(values[step:] for values in operands), window=formula.window) for step in steps
    ]
