import json

import pytest

from hf_ltl.errors import RuleError
from hf_ltl.logic.files.minerful import parse_minerful
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Constraint
from tests.logic.oracle import evaluate_constraint, list_words


def parse_entry(template, parameters, **extra_fields):
    entry = {"template": template, "parameters": parameters, "support": 1, "interestFactor": 0.5, **extra_fields}
    [rule] = parse_minerful(json.dumps({"name": "model", "constraints": [entry]}), "f")
    return rule


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Participation", "Existence"),
        ("AtLeast2", "Existence2"),
        ("AtLeastThree", "Existence3"),
        ("AtMost1", "Absence2"),
        ("AtMostOne", "Absence2"),
        ("Uniqueness", "Absence2"),
        ("atmost3", "Absence4"),
        ("ExactlyOne", "Exactly1"),
        ("Absence", "Absence"),
        ("End", "End"),
    ],
)
def test_old_and_new_names(template, expected):
    assert parse_entry(template, [["a"]]).text == f"{expected}[a]"


def test_measures_and_space_around_names_make_no_difference():
    assert parse_entry("Init", [[" a ", "a"]], tr_support="NaN", confidence=None).text == "Init[a]"


@pytest.mark.parametrize("template", declare.TEMPLATES)
def test_a_set_matches_any_of_its_activities(template):
    activity_sets = [["a", "A"], ["b", "B"]][: 2 if template in declare.BINARY_TEMPLATES else 1]
    rule = parse_entry(template.replace(" ", "").replace("-", ""), activity_sets)
    merged = Constraint(template, tuple(names[0] for names in activity_sets))
    for trace in list_words("aAbBc", 4):
        assert rule.dfa.accepts(trace) == evaluate_constraint(merged, [name.lower() for name in trace])


@pytest.mark.parametrize(
    ("template", "parameters", "extra_fields", "message"),
    [
        ("Respons", [["a"], ["b"]], {}, "nearest are 'Response'"),
        ("Response", [["a"]], {}, "two activities"),
        ("Response", [["a"], []], {}, "a list of activities"),
        ("Response", ["a", "b"], {}, "a list of activities"),
        ("Response", [["a"], ["b", ""]], {}, "empty"),
        ("Response", [["a"], ["a", "b"]], {}, "'a' is on both sides"),
        ("Init", [["a"]], {"condition": "A.cost > 1"}, "'condition' is no measure"),
    ],
)
def test_an_invalid_constraint_is_rejected_with_its_number(template, parameters, extra_fields, message):
    with pytest.raises(RuleError, match=f"^f, constraint 1: .*{message}"):
        parse_entry(template, parameters, **extra_fields)


@pytest.mark.parametrize(
    ("text", "message"),
    [("[]", "not MINERful's"), ('{"init": {"a": {}}}', "from_pm4py"), ("{\n,", "line 2"), ("[" * 100_000, "nested")],
    ids=["list", "pm4py", "malformed", "deep"],
)
def test_other_json_is_rejected(text, message):
    with pytest.raises(RuleError, match=message):
        parse_minerful(text, "f")
