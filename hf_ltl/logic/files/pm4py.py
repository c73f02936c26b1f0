"""pm4py's Declare models, `{template: {activity or (a, b): measures}}`, with its conformance checker's semantics."""

from collections.abc import Iterable, Mapping
from typing import Any

from hf_ltl.errors import RuleError, add_error_context, suggest_names
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Activity, Formula, Op
from hf_ltl.logs.spaces import normalize_spaces

_TEMPLATES = {
    "existence": "Existence",
    "absence": "Absence",
    "exactly_one": "Exactly1",
    "init": "Init",
    "responded_existence": "Responded Existence",
    "coexistence": "Co-Existence",
    "noncoexistence": "Not Co-Existence",
    "response": "Response",
    "precedence": "Precedence",
    "succession": "Succession",
    "altresponse": "Alternate Response",
    "altprecedence": "Alternate Precedence",
    "altsuccession": "Alternate Succession",
    "chainresponse": "Chain Response",
    "chainprecedence": "Chain Precedence",
    "chainsuccession": "Chain Succession",
}
# Unlike the standard Not Succession, these are violated only if the activities occur and the positive template holds.
_NEGATED_TEMPLATES = {"nonsuccession": "Succession", "nonchainsuccession": "Chain Succession"}
_ALL_TEMPLATES = _TEMPLATES | _NEGATED_TEMPLATES


def from_pm4py(model: Mapping[str, Any]) -> list[Rule]:
    """Convert each entry of a `pm4py.discover_declare` result to a rule, in order, or raise a `RuleError`."""
    if not isinstance(model, Mapping):
        raise RuleError(f"a pm4py model is a dictionary with a key per template, not {type(model).__name__}")
    rules = []
    for template, entries in model.items():
        if template not in _ALL_TEMPLATES:
            raise RuleError(
                f"unknown pm4py template {template!r}; the nearest are {suggest_names(str(template), _ALL_TEMPLATES)}"
            )
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            raise RuleError(f"pm4py's {template!r} must hold a dictionary whose keys are activities or pairs of them")
        for key in entries:
            with add_error_context(f"pm4py's {template} {key!r}"):
                names = key if isinstance(key, tuple | list) else [key]
                rules.append(Rule.from_source(_create_formula(template, names)))
    return rules


def _create_formula(template: str, names: Any) -> Formula:
    if not all(isinstance(name, str) for name in names):
        raise RuleError("an activity's name must be text")
    names = list(map(normalize_spaces, names))
    constraint = declare.create_constraint(_ALL_TEMPLATES[template], names)
    if names[0] == names[-1]:  # in these two templates, pm4py requires one event strictly before the other
        if template == "altprecedence":
            return declare.create_constraint("Absence", names[:1])
        if template == "nonsuccession":
            return Op.TRUE()
    if template in _NEGATED_TEMPLATES:
        return Op.IMPLIES(Op.EVENTUALLY(Activity(names[0])), Op.NOT(constraint))
    return constraint
