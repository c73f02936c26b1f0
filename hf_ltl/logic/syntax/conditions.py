"""The syntax tree of a Multi-Perspective Declare (MP-Declare) constraint: a template with `if`, `where` or `within`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hf_ltl.errors import RuleError
from hf_ltl.logic.syntax.declare import COUNTING_TEMPLATES, RELATIONS, UNARY_TEMPLATES
from hf_ltl.logic.syntax.durations import TimeWindow
from hf_ltl.logic.syntax.formula import Constraint

NUMBER_PATTERN = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
"""A numeric literal. As in a log, an integer with a leading zero or more than 15 digits is an identifier instead."""


@dataclass(frozen=True)
class AttributeReference:
    """An attribute of the activation or of the target, such as `A.amount`."""

    side: str  # "A" for the activation, or "T" for the target
    name: str


@dataclass(frozen=True)
class Criterion:
    """One comparison in a condition. `same x` is stored as `A.x = T.x`.

    Args:
        left: The attribute that is compared.
        op: One of `=`, `!=`, `<`, `<=`, `>` and `>=`.
        right: Another attribute, or constants. Several constants are the list of an `in` or a `not in`.
    """

    left: AttributeReference
    op: str
    right: AttributeReference | tuple[str, ...]

    @property
    def attributes(self) -> tuple[AttributeReference, ...]:
        """The one or two attributes that are compared."""
        return (self.left, self.right) if isinstance(self.right, AttributeReference) else (self.left,)


@dataclass(frozen=True)
class Junction:
    """A conjunction or a disjunction of conditions."""

    op: str  # "and" or "or"
    operands: tuple[Condition, ...]


type Condition = Criterion | Junction


@dataclass(frozen=True)
class MPDeclareConstraint:
    """A Declare constraint with at least one clause.

    Args:
        constraint: The template and its activities.
        activation: The `if` condition, which an event must satisfy to be an activation.
        correlation: The `where` condition, which an activation and its target must satisfy.
        window: The `within` clause with its `on` and `paused by`, or the `by` clause.

    Raises:
        RuleError: If the template has no established semantics for a clause, or `activation` reads the target.
    """

    constraint: Constraint
    activation: Condition | None = None
    correlation: Condition | None = None
    window: TimeWindow | None = None

    def __post_init__(self) -> None:
        template = self.constraint.template
        direction_count = len(RELATIONS.get(template, ()))
        clauses = {
            "an activation condition (`if`)": (
                self.activation,
                direction_count == 1 or template in COUNTING_TEMPLATES | UNARY_TEMPLATES,
            ),
            "a correlation condition (`where`)": (self.correlation, direction_count == 1),
            "a time window (`within`)": (self.window, direction_count > 0 or template in COUNTING_TEMPLATES),
        }
        if self.window and self.window.due_attribute:
            is_forward = direction_count == 1 and RELATIONS[template][0].directions == (1,)
            if not (is_forward or template in COUNTING_TEMPLATES):
                raise RuleError(
                    f"{template} with a due date (`by`) has no agreed meaning. "
                    "It goes with the Response templates, Existence, Absence and Exactly"
                )
        for clause_name, (clause, is_supported) in clauses.items():
            if clause and not is_supported:
                hint = ". Write a rule for each of its two directions" if direction_count else ""
                raise RuleError(f"{template} with {clause_name} has no agreed meaning{hint}")
        if any(attribute.side == "T" for attribute in get_attribute_references(self.activation)):
            raise RuleError(
                "the activation condition (`if`) reads only A. T, same and different go in the correlation (`where`)"
            )

    @property
    def criteria(self) -> list[Criterion]:
        """The comparisons in `activation`, followed by those in `correlation`."""
        return [*iter_criteria(self.activation), *iter_criteria(self.correlation)]

    @property
    def attributes(self) -> list[str]:
        """The attributes in `criteria`, with duplicates."""
        return [attribute.name for criterion in self.criteria for attribute in criterion.attributes]


def iter_criteria(condition: Condition | None) -> Iterator[Criterion]:
    """Yield the comparisons in `condition`, left to right."""
    if isinstance(condition, Junction):
        for operand in condition.operands:
            yield from iter_criteria(operand)
    elif condition:
        yield condition


def get_attribute_references(condition: Condition | None) -> list[AttributeReference]:
    """Return the attributes that `condition` reads, left to right and with duplicates."""
    return [attribute for criterion in iter_criteria(condition) for attribute in criterion.attributes]


def split_condition(condition: Condition | None, op: str) -> tuple[Condition, ...]:
    """Return the operands of `condition` if it is a junction with the operator `op`, and otherwise only itself."""
    if condition is None:
        return ()
    if isinstance(condition, Junction) and condition.op == op:
        return condition.operands
    return (condition,)
