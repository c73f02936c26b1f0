"""MINERful's JSON. Each parameter is a set of activities, and matches any one of them.

`NotSuccession` and `NotChainSuccession` have the semantics of its miner, although its 2025 versions print them swapped.
"""

import json
import re
from typing import Any

from hf_ltl.errors import RuleError, add_error_context
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Constraint

_EXAMPLE_ENTRY = '{"template": "Response", "parameters": [["a"], ["b"]]}'
_MEASURES = {"support", "confidence", "coverage", "interestFactor"}
_SYNONYMS = {"participation": "atleast1", "uniqueness": "atmost1"}
_COUNTS_BY_WORD = {"one": 1, "two": 2, "three": 3}
# In these templates, MINERful requires the target and the activation to be distinct events. The LTLf formulas do not.
_DISTINCT_TARGET_TEMPLATES = {
    "Response",
    "Precedence",
    "Succession",
    "Alternate Precedence",
    "Alternate Succession",
    "Responded Existence",
    "Co-Existence",
    "Not Responded Existence",
    "Not Co-Existence",
}


def parse_minerful(text: str, file_name: str) -> list[Rule]:
    """Parse a MINERful model. A `RuleError` starts with `file_name`, and the line or constraint number if any."""
    try:
        model = json.loads(text, parse_int=float)  # int() rejects very long numbers, and no number is used
    except json.JSONDecodeError as error:
        raise RuleError(
            f"{file_name}, line {error.lineno}: column {error.colno}: not valid JSON ({error.msg}). "
            "A .json rule file is MINERful's; name a Declare model .decl, and a rule per line .ltl"
        ) from None
    except RecursionError:
        raise RuleError(f"{file_name}: the JSON is nested too deeply to be MINERful's") from None
    if not isinstance(model, dict) or not isinstance(model.get("constraints"), list):
        raise RuleError(
            f'{file_name}: not MINERful\'s JSON, which is {{"constraints": [{_EXAMPLE_ENTRY}, ...]}}. '
            "For a dictionary of pm4py's, use Rules.from_pm4py"
        )
    rules = []
    for entry_number, entry in enumerate(model["constraints"], 1):
        with add_error_context(f"{file_name}, constraint {entry_number}"):
            template, activity_sets = _parse_entry(entry)
            rules.append(Rule.from_source(_create_constraint(template, activity_sets)))
    return rules


def _parse_entry(entry: Any) -> tuple[str, list[list[str]]]:
    match entry:
        case {"template": str(template), "parameters": list(parameters), **measures} if all(
            map(_is_activity_set, parameters)
        ):
            for key, value in measures.items():
                if value and not isinstance(value, float) and str(key).removeprefix("tr_") not in _MEASURES:
                    raise RuleError(f"{key!r} is no measure of MINERful's, and might change what the rule means")
            return template, [list(map(str.strip, names)) for names in parameters]
    raise RuleError(f"expected a template and a list of activities for each parameter, as in {_EXAMPLE_ENTRY}")


def _is_activity_set(names: Any) -> bool:
    return isinstance(names, list) and bool(names) and all(isinstance(name, str) for name in names)


def _create_constraint(template: str, activity_sets: list[list[str]]) -> Constraint:
    constraint = declare.create_constraint(_to_declare_name(template), activity_sets)
    if constraint.template in _DISTINCT_TARGET_TEMPLATES:
        shared_activities = set(activity_sets[0]) & set(activity_sets[1])
        if shared_activities:
            raise RuleError(
                f"{min(shared_activities)!r} is on both sides of {constraint.template}, which tools read differently; "
                "write the rule as a formula"
            )
    return constraint


def _to_declare_name(template: str) -> str:
    """Rename a counting template: `AtMost1` and the older `AtMostOne` become `Absence2`. Other names are unchanged."""
    key = re.sub(r"[\s_-]", "", template).lower()
    match = re.fullmatch(r"(atleast|atmost|exactly)([0-9]{1,9}|one|two|three)", _SYNONYMS.get(key, key))
    if match is None:
        return template
    bound_type, count_text = match.groups()
    count = _COUNTS_BY_WORD.get(count_text) or int(count_text)
    return {"atleast": f"Existence{count}", "atmost": f"Absence{count + 1}", "exactly": f"Exactly{count}"}[bound_type]
