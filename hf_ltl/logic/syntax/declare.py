"""The Declare templates: their LTLf formulas, and the activation and target semantics of the relations."""

import re
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hf_ltl.errors import LimitError, RuleError, suggest_names
from hf_ltl.logic.syntax.formula import Activity, Constraint, Formula, Op

MAX_COUNT = 1000

Not = Op.NOT
And = Op.AND
Or = Op.OR
Implies = Op.IMPLIES
X = Op.NEXT
WX = Op.WEAK_NEXT
F = Op.EVENTUALLY
G = Op.ALWAYS
U = Op.UNTIL
W = Op.WEAK_UNTIL

type BinaryBuilder = Callable[[Formula, Formula], Formula]


def _build_at_least(a: Formula, count: int) -> Formula:
    formula: Formula = F(a) if count else Op.TRUE()
    for _ in range(count - 1):
        # Matching the *first* a leaves one obligation pending at a time, where F(a & X ...) leaves `count` of them.
        formula = U(Not(a), And(a, X(formula)))
    return formula


def _create_succession_builder(variant_prefix: str) -> BinaryBuilder:
    return lambda a, b: And(
        BINARY_TEMPLATES[f"{variant_prefix}Response"](a, b), BINARY_TEMPLATES[f"{variant_prefix}Precedence"](a, b)
    )


def _build_not_coexistence(a: Formula, b: Formula) -> Formula:
    return Not(And(F(a), F(b)))


def _build_not_succession(a: Formula, b: Formula) -> Formula:
    return G(Implies(a, Not(X(F(b)))))


def _build_not_chain_succession(a: Formula, b: Formula) -> Formula:
    return G(Implies(a, Not(X(b))))


COUNTING_TEMPLATES: dict[str, Callable[[Formula, int], Formula]] = {
    "Existence": _build_at_least,
    "Absence": lambda a, count: Not(_build_at_least(a, count)),
    "Exactly": lambda a, count: And(_build_at_least(a, count), Not(_build_at_least(a, count + 1))),
}
UNARY_TEMPLATES: dict[str, Callable[[Formula], Formula]] = {
    "Init": lambda a: a,
    "End": lambda a: F(And(a, Op.LAST())),
}
BINARY_TEMPLATES: dict[str, BinaryBuilder] = {
    "Choice": lambda a, b: Or(F(a), F(b)),
    "Exclusive Choice": lambda a, b: Not(Op.IFF(F(a), F(b))),
    "Responded Existence": lambda a, b: Implies(F(a), F(b)),
    "Co-Existence": lambda a, b: Op.IFF(F(a), F(b)),
    "Response": lambda a, b: G(Implies(a, F(b))),
    "Alternate Response": lambda a, b: G(Implies(a, X(U(Not(a), b)))),
    "Chain Response": lambda a, b: G(Implies(a, X(b))),
    "Precedence": lambda a, b: W(Not(b), a),
    "Alternate Precedence": lambda a, b: And(W(Not(b), a), G(Implies(b, WX(W(Not(b), a))))),
    "Chain Precedence": lambda a, b: And(Not(b), G(Implies(X(b), a))),
    "Succession": _create_succession_builder(""),
    "Alternate Succession": _create_succession_builder("Alternate "),
    "Chain Succession": _create_succession_builder("Chain "),
    "Not Responded Existence": _build_not_coexistence,
    "Not Co-Existence": _build_not_coexistence,
    "Not Response": _build_not_succession,
    "Not Precedence": _build_not_succession,
    "Not Succession": _build_not_succession,
    "Not Chain Response": _build_not_chain_succession,
    "Not Chain Precedence": _build_not_chain_succession,
    "Not Chain Succession": _build_not_chain_succession,
}
TEMPLATES = (*COUNTING_TEMPLATES, *UNARY_TEMPLATES, *BINARY_TEMPLATES)


@dataclass(frozen=True)
class RelationSemantics:
    """One direction of a relation template."""

    activation_argument: int  # the index of the argument that activates it. The other argument is the target
    directions: tuple[int, ...]  # the directions in which a target is searched: backward (-1), forward (1), or both
    template_variant: (
        str  # "Chain" for the adjacent event only, "Alternate" for up to the adjacent activation, or "" for no limit
    )
    is_forbidden: bool  # whether a target violates the relation, instead of fulfilling it


_DIRECTIONS: dict[str, list[tuple[int, tuple[int, ...]]]] = {
    "Responded Existence": [(0, (-1, 1))],
    "Co-Existence": [(0, (-1, 1)), (1, (-1, 1))],
    "Response": [(0, (1,))],
    "Precedence": [(1, (-1,))],
    "Succession": [(0, (1,)), (1, (-1,))],
}


def _build_relations() -> dict[str, tuple[RelationSemantics, ...]]:
    relations = {}
    for template in BINARY_TEMPLATES:
        match = re.fullmatch(rf"(Not )?(?:(Alternate|Chain) )?({'|'.join(_DIRECTIONS)})", template)
        if match:
            negation, variant, base_template = match.groups("")
            relations[template] = tuple(
                RelationSemantics(activation_argument, directions, variant, bool(negation))
                for activation_argument, directions in _DIRECTIONS[base_template]
            )
    return relations


RELATIONS = _build_relations()
"""The one or two directions of each relation template."""


def _normalize_template_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


_TEMPLATES_BY_NORMALIZED_NAME = {_normalize_template_name(template): template for template in TEMPLATES}


def parse_template_name(name: str) -> tuple[str, int]:
    """Split a name such as `absence 2` into its template and its count.

    Args:
        name: The name. Letter case, spaces, underscores and hyphens are ignored.

    Returns:
        The template's canonical name, and the count, which defaults to 1.

    Raises:
        RuleError: If the template is unknown, or `name` is `Absence0`.
        LimitError: If the count exceeds `MAX_COUNT`.
    """
    normalized_name = _normalize_template_name(name)
    stem = normalized_name.rstrip("0123456789")
    template = _TEMPLATES_BY_NORMALIZED_NAME.get(stem)
    digits = normalized_name[len(stem) :]
    if template is None or (digits and template not in COUNTING_TEMPLATES):
        raise RuleError(f"unknown Declare template {name[:60]!r}; the nearest are {suggest_names(name, TEMPLATES)}")
    count = int(digits.lstrip("0")[:9] or 0) if digits else 1
    if count > MAX_COUNT:
        raise LimitError(f"the count of {template} is over the limit of {MAX_COUNT}")
    if template == "Absence" and count == 0:
        raise RuleError("Absence0 would mean fewer than 0 times; write Absence for never")
    return template, count


def create_constraint(name: str, activities: Sequence[str | Sequence[str]]) -> Constraint:
    """Validate a template's arguments, and build the constraint.

    Args:
        name: The template's name with an optional count, as for `parse_template_name`.
        activities: For each argument, an activity or a set of activities.

    Returns:
        The constraint. A set has no duplicates, and a set of one is replaced by its activity.

    Raises:
        RuleError: If `name` is invalid, `activities` has the wrong length, or an activity's name is empty.
    """
    template, count = parse_template_name(name)
    arity = 2 if template in BINARY_TEMPLATES else 1
    if len(activities) != arity:
        expected = "two activities" if arity == 2 else "one activity"
        hint = ". For any one of several, write {a, b}" if len(activities) > arity else ""
        raise RuleError(f"{template} takes {expected}, not {len(activities)}: {reprlib.repr(list(activities))}{hint}")
    activity_sets = [(names,) if isinstance(names, str) else tuple(dict.fromkeys(names)) for names in activities]
    if not all(all(names) for names in activity_sets):
        raise RuleError(f"{template} has an empty activity name")
    return Constraint(template, tuple(names[0] if len(names) == 1 else names for names in activity_sets), count)


def format_template_name(constraint: Constraint) -> str:
    """Return the template with its count, as Declare tools write it: `Absence2`, `Exactly1`, `Response`."""
    if constraint.count == 1 and constraint.template != "Exactly":
        return constraint.template
    return f"{constraint.template}{constraint.count}"


def get_template_formula(constraint: Constraint) -> Formula:
    """Return the LTLf formula that defines `constraint`."""
    arguments = [
        Or(*map(Activity, names)) if len(names) > 1 else Activity(names[0]) for names in constraint.activity_sets
    ]
    if constraint.template in COUNTING_TEMPLATES:
        return COUNTING_TEMPLATES[constraint.template](arguments[0], constraint.count)
    if constraint.template in UNARY_TEMPLATES:
        return UNARY_TEMPLATES[constraint.template](*arguments)
    return BINARY_TEMPLATES[constraint.template](*arguments)
