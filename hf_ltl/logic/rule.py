"""A single rule, with its text, its syntax tree and its automaton."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hf_ltl.errors import RuleError
from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.automata.translate import translate
from hf_ltl.logic.syntax.conditions import Condition, Criterion, MPDeclareConstraint, iter_criteria
from hf_ltl.logic.syntax.durations import TimeWindow
from hf_ltl.logic.syntax.formula import Comparison, Compound, Formula, Op, get_activities, has_window, iter_leaves
from hf_ltl.logic.syntax.limits import check_size, check_tree
from hf_ltl.logic.syntax.statement import parse_statement, strip_label
from hf_ltl.logic.syntax.text import quote
from hf_ltl.logs.calendars import Calendar
lazy from hf_ltl.logic.automata.mona import from_ltlf2dfa  # ltlf2dfa is slow to import
lazy from hf_ltl.logic.syntax.printer import unparse, unparse_condition

_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Rule:
    """A parsed and compiled rule. Two rules are equal if their `formula`, `label` and `scope` are.

    Args:
        text: One line that parses to `label`, `formula` and `scope`.
        formula: The syntax tree.
        dfa: The automaton of `control_flow_projection`.
        label: The name given by the user, if any.
        scope: The `for` condition. A case whose first values do not meet it satisfies the rule.
    """

    text: str = field(compare=False)
    formula: Formula | MPDeclareConstraint
    dfa: DFA = field(compare=False, repr=False)
    label: str | None = None
    scope: Condition | None = None

    @classmethod
    def from_source(
        cls, source: Any, label: str | None = None, calendars: Mapping[str, Calendar] | None = None
    ) -> Rule:
        """Parse, validate and compile a rule.

        Args:
            source: Text, a syntax tree, an ltlf2dfa formula, or a `Rule`, which is returned unchanged.
            label: The label for a syntax tree or an ltlf2dfa formula. It is ignored for text, which includes its label.
            calendars: The calendars that text can name.

        Returns:
            The rule.

        Raises:
            RuleError: If `source` is not a valid rule over activities.
            LimitError: If the formula or its automaton exceeds a size limit.
        """
        if isinstance(source, Rule):
            return source
        scope = None
        if isinstance(source, str):
            label, tree, scope = parse_statement(source, calendars)
        else:
            tree = source if isinstance(source, Formula | MPDeclareConstraint) else from_ltlf2dfa(source)
        _validate_formula(tree.constraint if isinstance(tree, MPDeclareConstraint) else tree)
        if isinstance(source, str) and source.strip().isprintable() and "#" not in source:
            text = source.strip()
        else:
            text = f"{quote(label)}: {unparse(tree)}" if label else unparse(tree)
            text += f" for {unparse_condition(scope)}" if scope else ""
        check_size(character_count=len(text))
        return cls(text, tree, translate(Op.TRUE() if scope else _project_to_control_flow(tree)), label, scope)

    @property
    def name(self) -> str:
        """The name in all outputs: `label`, or `text` if there is no label."""
        return self.label or self.text

    @property
    def text_without_label(self) -> str:
        """What the rule says."""
        return strip_label(self.text)

    @property
    def activities(self) -> tuple[str, ...]:
        """The distinct activities in the rule, in order of first occurrence."""
        names = get_activities(
            self.formula.constraint if isinstance(self.formula, MPDeclareConstraint) else self.formula
        )
        if self.window and (pause := self.window.pause):
            return tuple(dict.fromkeys([*names, *pause.activities, *pause.resume_activities]))
        return names

    @property
    def window(self) -> TimeWindow | None:
        """The `within` or `by` clause."""
        return self.formula.window if isinstance(self.formula, MPDeclareConstraint) else None

    @property
    def has_varying_window(self) -> bool:
        """Whether the elapsed time that the window allows depends on when it starts, or on a pause."""
        return bool(self.window and not self.window.is_plain and not self.window.due_attribute)

    @property
    def criteria(self) -> list[Criterion]:
        """The comparisons of the `if`, `where` and `for` clauses."""
        return [
            *(self.mp_declare_constraint.criteria if self.mp_declare_constraint else ()),
            *iter_criteria(self.scope),
        ]

    @property
    def attributes(self) -> list[str]:
        """The attributes that the rule reads, with duplicates."""
        names = [attribute.name for criterion in self.criteria for attribute in criterion.attributes]
        return [*names, self.window.due_attribute] if self.window and self.window.due_attribute else names

    @cached_property
    def unscoped(self) -> Rule:
        """The rule as it applies to a case in its scope. It keeps `text` and `label`, for messages."""
        if self.scope is None:
            return self
        return replace(self, dfa=translate(_project_to_control_flow(self.formula)), scope=None)

    @property
    def mp_declare_constraint(self) -> MPDeclareConstraint | None:
        """`formula` if the rule has an `if`, `where`, `within` or `by` clause, and otherwise None."""
        return self.formula if isinstance(self.formula, MPDeclareConstraint) else None

    @property
    def is_control_flow(self) -> bool:
        """Whether the rule depends only on the sequence of activities, and not on times or attributes."""
        return self.mp_declare_constraint is None and self.scope is None

    @property
    def control_flow_projection(self) -> Formula:
        """A formula over activities alone that the rule implies. For a control-flow rule, this is `formula`."""
        return Op.TRUE() if self.scope else _project_to_control_flow(self.formula)

    @cached_property
    def implied(self) -> Rule | None:
        """A control-flow rule that this rule implies, or None if the projection is trivially true."""
        if self.is_control_flow:
            return self
        projection = self.control_flow_projection
        return None if projection == Op.TRUE() else Rule.from_source(projection)


def _project_to_control_flow(tree: Formula | MPDeclareConstraint) -> Formula:
    """Drop the clauses of `tree` where the result is still implied by it, and otherwise return `true`.

    Clauses only exclude events. A template that requires events therefore still requires them without its clauses,
    unless an `if` can exclude the activation.
    """
    if not isinstance(tree, MPDeclareConstraint):
        return tree
    template = tree.constraint.template
    activity_sets = tree.constraint.activity_sets
    if template in ("Existence", "Exactly", "Init", "End"):
        return replace(tree.constraint, template=template.replace("Exactly", "Existence"))
    if tree.activation or template.startswith(("Not", "Absence")):
        return Op.TRUE()
    # The LTLf formulas of these templates are stricter, as they do not let one activation be the target of the next.
    if template in ("Alternate Precedence", "Alternate Succession") and set(activity_sets[0]) & set(activity_sets[1]):
        return Op.TRUE()
    return tree.constraint


def _validate_formula(formula: Formula) -> None:
    check_tree(formula, lambda node: node.operands if isinstance(node, Compound) else ())
    if any(isinstance(leaf, Comparison) for leaf in iter_leaves(formula)):
        raise RuleError(
            "a formula over activities cannot compare numbers. A condition goes after a template, "
            "as in Absence[Refund] if A.amount > 100; for real-valued signals, see hf_ltl.signals"
        )
    if has_window(formula):
        raise RuleError(
            "a rule over activities cannot have a window of steps, as in F[0,2]. "
            "For a deadline, write Response[a, b] within 1h. Or spell the steps out, as in b | X b | X X b; "
            "for real-valued signals, see hf_ltl.signals"
        )
    for name in get_activities(formula):
        if not name or _SURROGATE_PATTERN.search(name):
            raise RuleError(f"{name!r} cannot be an activity's name: it is empty, or not valid Unicode")
