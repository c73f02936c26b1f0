"""The decomposition of a Declare constraint with a window or conditions into the monitors' constraints."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from hf_ltl.logic.syntax.conditions import MPDeclareConstraint
from hf_ltl.logic.syntax.declare import COUNTING_TEMPLATES, RELATIONS, RelationSemantics
from hf_ltl.logic.timed.monitors import Correlation, CountBound, ForbiddenTarget, RequiredTarget, Symbols
from hf_ltl.logs.spaces import normalize_spaces

type Constraint = RequiredTarget | ForbiddenTarget | CountBound
type Bounds = tuple[int, float]  # of the window that an event to come opens, in whole units of time


class Component(NamedTuple):
    """One direction of a relation, or one bound of a count. `Init` and `End` have none, as order alone decides them."""

    rule: MPDeclareConstraint
    semantics: RelationSemantics | None = None
    is_minimum: bool = False

    @property
    def activation_argument(self) -> int:
        return self.semantics.activation_argument if self.semantics else 0

    @property
    def target_activities(self) -> tuple[str, ...]:
        return self.rule.constraint.activity_sets[1 - self.semantics.activation_argument] if self.semantics else ()

    @property
    def origin_activities(self) -> tuple[str, ...]:
        """For a relation, the activities that can be the earlier event of a pair, and so open a window."""
        assert self.semantics
        activation_names = self.rule.constraint.activity_sets[self.activation_argument]
        directions = self.semantics.directions
        return activation_names * (1 in directions) + self.target_activities * (-1 in directions)

    @property
    def is_prohibition(self) -> bool:
        return self.semantics.is_forbidden if self.semantics else not self.is_minimum

    @property
    def count_bound(self) -> int:
        """The least or the most activations that a count allows. `Absence2` allows one."""
        return self.rule.constraint.count - (self.rule.constraint.template == "Absence")

    @property
    def has_due_date(self) -> bool:
        return bool(self.rule.window and self.rule.window.due_attribute)

    @property
    def nominal_bounds(self) -> Bounds:
        """Bounds that are 0 and infinite where the window's are, which is all that the untimed relaxation reads."""
        window = self.rule.window
        return (0, inf) if window is None else (min(window.lower, 1), inf if window.upper is None else 1)

    @property
    def can_force_delay(self) -> bool:
        """Whether some sequence of events satisfies it only if an event waits."""
        window = self.rule.window
        if window is None:
            return False
        return window.upper is not None if self.is_prohibition else window.lower > 0

    @property
    def is_implied_by_order(self) -> bool:
        """Whether the rule's own order automaton, `Rule.dfa`, already equals the untimed relaxation."""
        rule = self.rule
        if rule.activation or rule.correlation or self.is_prohibition or self.can_force_delay or self.has_due_date:
            return False
        return self.semantics is None or (
            self.semantics.directions == (1,) and set.isdisjoint(*map(set, rule.constraint.activity_sets))
        )

    def create_activity_constraint(self, can_activate: bool, bounds: Bounds) -> Constraint:
        """The constraint over activity names. A correlation counts as met for a required target, and else as unmet."""
        activation_names = self.rule.constraint.activity_sets[self.activation_argument] if can_activate else ()
        activations = frozenset(map(normalize_spaces, activation_names))
        targets = frozenset(map(normalize_spaces, self.target_activities))
        constraint = self.create_constraint(activations, targets, bounds)
        if isinstance(constraint, ForbiddenTarget) and self.rule.correlation:
            return constraint._replace(later=frozenset())
        return constraint

    def create_constraint(
        self, activations: Symbols, targets: Symbols, bounds: Bounds, correlation: Correlation = None
    ) -> Constraint:
        """The constraint on events to come.

        Args:
            activations: The symbols that activate it.
            targets: The symbols that can be its targets.
            bounds: Those of the window that each of them opens.
            correlation: Whether an activation and a target match. By default all do.
        """
        lower, upper = bounds
        if self.semantics is None:
            return CountBound(activations, lower, upper, self.count_bound, self.is_minimum)
        steps = self.semantics.directions
        if not self.semantics.is_forbidden:
            return RequiredTarget(
                activations,
                targets,
                lower,
                upper,
                self.semantics.template_variant,
                -1 in steps,
                1 in steps,
                correlation,
                self.has_due_date,
            )
        is_chain = self.semantics.template_variant == "Chain"
        if steps == (1,):
            return ForbiddenTarget(activations, targets, lower, upper, is_chain, correlation, self.has_due_date)
        reversed_correlation = correlation and (lambda target, activation: correlation(activation, target))
        return ForbiddenTarget(targets, activations, lower, upper, is_chain, reversed_correlation)


def iter_components(rule: MPDeclareConstraint) -> Iterator[Component]:
    """The components that together are equivalent to `rule`. A prohibition is split by direction."""
    template = rule.constraint.template
    if template in COUNTING_TEMPLATES:
        if template != "Absence":
            yield Component(rule, is_minimum=True)
        if template != "Existence":
            yield Component(rule, is_minimum=False)
        return
    duties = RELATIONS.get(template, ())
    if duties and duties[0].is_forbidden:
        # A prohibition's second semantics forbids the same pairs of events as its first.
        for step in duties[0].directions:
            yield Component(
                rule,
                RelationSemantics(
                    duties[0].activation_argument, (step,), duties[0].template_variant, is_forbidden=True
                ),
            )
    else:
        yield from (Component(rule, semantics) for semantics in duties)
