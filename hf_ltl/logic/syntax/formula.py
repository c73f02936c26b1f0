"""The syntax tree of LTLf formulas, over activities or over real-valued signals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import chain


class Op(Enum):
    """A constant or an operator. A member's value is its token, and calling a member builds a `Compound`."""

    TRUE = "true"
    FALSE = "false"
    LAST = "last"
    NOT = "!"
    AND = "&"
    OR = "|"
    IMPLIES = "->"
    IFF = "<->"
    NEXT = "X"
    WEAK_NEXT = "WX"
    EVENTUALLY = "F"
    ALWAYS = "G"
    UNTIL = "U"
    WEAK_UNTIL = "W"
    RELEASE = "R"
    STRONG_RELEASE = "M"

    def __call__(self, *operands: Formula, window: StepWindow | None = None) -> Compound:
        return Compound(self, operands, window)


WINDOWED_OPERATORS = (Op.EVENTUALLY, Op.ALWAYS, Op.UNTIL, Op.RELEASE)
"""The operators that take a window, in formulas over signals."""


@dataclass(frozen=True)
class StepWindow:
    """The closed interval from `first` to `last` steps ahead. The current step is 0."""

    first: int
    last: int


@dataclass(frozen=True)
class Compound:
    """An operator and its operands: none for a constant, any number for AND and OR."""

    op: Op
    operands: tuple[Formula, ...]
    window: StepWindow | None = None


@dataclass(frozen=True)
class Activity:
    """An atom that is true at an event whose activity is `name`."""

    name: str


@dataclass(frozen=True)
class Constraint:
    """An instance of a Declare template. Only Existence, Absence and Exactly use `count`."""

    template: str
    activities: tuple[str | tuple[str, ...], ...]  # the arguments. A tuple matches any one of its activities
    count: int = 1

    @property
    def activity_sets(self) -> tuple[tuple[str, ...], ...]:
        """The arguments, each as a tuple of activities, also if it is a single activity."""
        return tuple((names,) if isinstance(names, str) else names for names in self.activities)


@dataclass(frozen=True)
class Signal:
    """A real-valued variable in a term."""

    name: str


@dataclass(frozen=True)
class Arithmetic:
    """`+`, `-`, `*`, `/`, `neg`, `abs`, or `dist` of one point's coordinates followed by the other's."""

    op: str
    operands: tuple[Term, ...]


@dataclass(frozen=True)
class Comparison:
    """`<=`, `<`, `>=`, `>`, `==` or `!=` between two terms."""

    op: str
    left: Term
    right: Term


# These are not `type` aliases, because `isinstance` does not accept those.
Term = float | Signal | Arithmetic
Formula = Compound | Activity | Constraint | Comparison


def iter_leaves(formula: Formula) -> Iterator[Activity | Constraint | Comparison]:
    """Yield the atoms and Declare constraints of `formula`, left to right."""
    if isinstance(formula, Compound):
        for operand in formula.operands:
            yield from iter_leaves(operand)
    else:
        yield formula


def has_window(formula: Formula) -> bool:
    """Return whether any operator in `formula` has a `StepWindow`."""
    return isinstance(formula, Compound) and (formula.window is not None or any(map(has_window, formula.operands)))


def get_activities(formula: Formula) -> tuple[str, ...]:
    """Return the distinct activities in `formula`, in order of first occurrence."""
    names: list[str] = []
    for leaf in iter_leaves(formula):
        if isinstance(leaf, Activity):
            names.append(leaf.name)
        elif isinstance(leaf, Constraint):
            names.extend(chain.from_iterable(leaf.activity_sets))
    return tuple(dict.fromkeys(names))


def rename_activities(formula: Formula, new_names: Mapping[str, str]) -> Formula:
    """Return a copy of `formula` with each activity replaced by its entry in `new_names`."""
    match formula:
        case Activity(name):
            return Activity(new_names[name])
        case Constraint(template, _, count):
            return Constraint(
                template, tuple(tuple(map(new_names.__getitem__, names)) for names in formula.activity_sets), count
            )
        case Compound(op, operands, window):
            return Compound(op, tuple(rename_activities(operand, new_names) for operand in operands), window)
    return formula
