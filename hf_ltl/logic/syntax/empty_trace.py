"""The truth of a formula on the trace without events, which the automata never accept."""

from hf_ltl.logic.syntax.declare import get_template_formula
from hf_ltl.logic.syntax.formula import Compound, Constraint, Formula, Op

_VACUOUS_OPERATORS = (Op.TRUE, Op.WEAK_NEXT, Op.ALWAYS, Op.WEAK_UNTIL, Op.RELEASE)


def holds_on_empty_trace(formula: Formula) -> bool:
    """Return whether `formula` requires no event."""
    if isinstance(formula, Constraint):
        return holds_on_empty_trace(get_template_formula(formula))
    if not isinstance(formula, Compound):
        return False
    values = map(holds_on_empty_trace, formula.operands)
    match formula.op:
        case Op.NOT:
            return not next(values)
        case Op.AND:
            return all(values)
        case Op.OR:
            return any(values)
        case Op.IMPLIES:
            return next(values) <= next(values)
        case Op.IFF:
            return next(values) == next(values)
    return formula.op in _VACUOUS_OPERATORS
