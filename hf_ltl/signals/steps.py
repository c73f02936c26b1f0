"""The cost of each operator at one step, over an abstract max and min.

These definitions are the complete semantics of the loss. `SignalLoss` runs them on tensors. `tests/proofs` runs the
same code on symbolic terms, prints the result as Coq, and proves it correct.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from hf_ltl.logic.syntax.formula import Op

type Cost = Any
"""A tensor or a symbolic term. Only `compute_atom_cost` and the clamp maps need it to support `+` and `-`."""

NEGATED_RELATIONS = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "==": "!=", "!=": "=="}
WEAK_OPS = frozenset({Op.WEAK_NEXT, Op.ALWAYS, Op.WEAK_UNTIL, Op.RELEASE})
"""The temporal operators that are satisfied if their obligation is still pending when the trace ends."""
PRE_WINDOW_OPS = {Op.UNTIL: Op.ALWAYS, Op.RELEASE: Op.EVENTUALLY}
"""For `U` and `R`, the operator that applies to the left operand at the steps before the window."""


class Algebra(NamedTuple):
    """The operations and constants on costs. Conjunction is `max`, and disjunction is `min`."""

    max: Callable[[Cost, Cost], Cost]
    min: Callable[[Cost, Cost], Cost]
    true: Cost  # minus infinity, the identity of max
    false: Cost  # infinity, the identity of min
    zero: Cost

    def get_dual(self) -> Algebra:
        """Return the algebra with `max` and `min` swapped, and `true` and `false` swapped."""
        return Algebra(self.min, self.max, self.false, self.true, self.zero)


def compute_atom_cost(algebra: Algebra, relation: str, difference: Cost) -> Cost:
    """Return the cost of the comparison `left relation right`, where `difference` is left − right.

    A strict comparison has the cost of the non-strict one, so it costs 0 at a tie although it is false there.
    Chevallier et al. (2022) penalize the tie through their `!=`, but that gives `<` a local minimum on the violating
    side.
    """
    match relation:
        case "<=" | "<":
            return algebra.max(difference, algebra.zero)
        case ">=" | ">":
            return algebra.max(-difference, algebra.zero)
        case "==":
            return algebra.max(
                compute_atom_cost(algebra, "<=", difference), compute_atom_cost(algebra, ">=", difference)
            )
        case "!=":
            return algebra.min(compute_atom_cost(algebra, "<", difference), compute_atom_cost(algebra, ">", difference))
    raise ValueError(f"relation={relation!r} is not a comparison operator")


def compute_step_cost(algebra: Algebra, op: Op, operands: Sequence[Cost], next_cost: Cost = None) -> Cost:
    """Return the cost of an operator at one step.

    Args:
        algebra: The max and min to use.
        op: An operator of the negation normal form.
        operands: The operands' costs at this step.
        next_cost: The operator's cost at the next step, or for `X` and `WX` the operand's. At the last step it is
            `get_terminal_cost(algebra, op)`. Only temporal operators read it.

    Raises:
        ValueError: If `op` is not in the normal form, or has the wrong number of operands.
    """
    match op, operands:
        case Op.TRUE, _:
            return algebra.true
        case Op.FALSE, _:
            return algebra.false
        case Op.AND, _:
            return reduce(algebra.max, operands)
        case Op.OR, _:
            return reduce(algebra.min, operands)
        case Op.NEXT | Op.WEAK_NEXT, _:
            return next_cost
        case Op.ALWAYS, [operand]:
            return algebra.max(operand, next_cost)
        case Op.EVENTUALLY, [operand]:
            return algebra.min(operand, next_cost)
        case Op.UNTIL | Op.WEAK_UNTIL, [left, right]:
            return algebra.min(right, algebra.max(left, next_cost))
        case Op.RELEASE | Op.STRONG_RELEASE, [left, right]:
            return algebra.max(right, algebra.min(left, next_cost))
    raise ValueError(f"op={op} with {len(operands)} operands is not an operator of the normal form")


def compute_pre_window_cost(algebra: Algebra, op: Op, operands: Sequence[Cost], next_cost: Cost) -> Cost:
    """Return the cost of an operator at a step before its window. The arguments are those of `compute_step_cost`."""
    if op not in PRE_WINDOW_OPS:
        return next_cost
    return compute_step_cost(algebra, PRE_WINDOW_OPS[op], operands[:1], next_cost)


def get_terminal_cost(algebra: Algebra, op: Op) -> Cost:
    """Return the cost of an obligation of `op` that is pending after the last step of the trace or of its window.

    Chevallier et al. (2022) use 1 for a strong operator, so a trace that violates an `F` by more has no gradient.
    """
    return algebra.true if op in WEAK_OPS else algebra.false


type StepMap = tuple[Cost, ...]
"""The parameters of the map from `next_cost` to an operator's cost, across any number of consecutive steps."""


class MapFamily(NamedTuple):
    """A parametric family of maps that is closed under composition, as a parallel scan requires."""

    apply: Callable[[StepMap, Cost], Cost]
    compose: Callable[[StepMap, StepMap], StepMap]  # (outer, inner) gives x ↦ outer(inner(x))


def build_step_map(algebra: Algebra, op: Op, operands: Sequence[Cost]) -> tuple[MapFamily, StepMap]:
    """Return the map family of `op` (`F`, `G`, `U`, `W`, `R` or `M`), and its member for one step with `operands`."""
    if op in (Op.EVENTUALLY, Op.ALWAYS):
        family = MapFamily(
            apply=lambda step_map, next_cost: compute_step_cost(algebra, op, step_map, next_cost),
            compose=lambda outer, inner: (compute_step_cost(algebra, op, outer, inner[0]),),
        )
        return family, tuple(operands)
    left, right = operands
    clamp_algebra = algebra.get_dual() if op in (Op.UNTIL, Op.WEAK_UNTIL) else algebra
    return _build_clamp_family(clamp_algebra), (right, left, algebra.zero)


def _build_clamp_family(algebra: Algebra) -> MapFamily:
    """Return the family of maps x ↦ max(lower, min(upper, x − shift)).

    Hard clamps compose without a shift, but smooth ones do not: in terms of exp(x / γ) they are Möbius maps, which have
    three parameters. Products of their 2 × 2 matrices are equivalent in exact arithmetic. In floating point they give
    a small cost as the difference of two large logarithms, whereas here a large `excess` only lowers terms that
    `lower` dominates.
    """

    def apply(clamp: StepMap, next_cost: Cost) -> Cost:
        lower, upper, shift = clamp
        return algebra.max(lower, algebra.min(upper, next_cost - shift))

    def compose(outer: StepMap, inner: StepMap) -> StepMap:
        # This identity, with excess = max(lower − upper, 0), exchanges the outer min and the inner max:
        #     min(upper, max(lower, x)) = max(min(upper, lower), min(upper − excess, x − 2 · excess))
        _, outer_upper, outer_shift = outer
        inner_lower, inner_upper, inner_shift = inner
        excess = algebra.max(inner_lower - outer_shift - outer_upper, algebra.zero)
        added_shift = outer_shift + excess + excess
        lower = apply(outer, inner_lower)
        upper = algebra.min(outer_upper - excess, inner_upper - added_shift)
        return lower, upper, inner_shift + added_shift

    return MapFamily(apply, compose)
