from itertools import product

import pytest

from hf_ltl.errors import RuleError
from hf_ltl.logic.files.pm4py import from_pm4py
from tests.logic.oracle import list_words

UNARY = ["existence", "absence", "exactly_one", "init"]
BINARY = ["responded_existence", "coexistence", "noncoexistence", "nonsuccession", "nonchainsuccession"]
BINARY += [
    variant + relation for variant in ("", "alt", "chain") for relation in ("response", "precedence", "succession")
]
MEASURES = {"support": 10, "confidence": 9}


def test_entries_become_constraints_in_order():
    model = {"exactly_one": {"a, b": MEASURES}, "altprecedence": {("a", "b"): MEASURES, ("b", "c"): MEASURES}}
    texts = ['Exactly1["a, b"]', "Alternate Precedence[a, b]", "Alternate Precedence[b, c]"]
    assert [rule.text for rule in from_pm4py(model)] == texts


@pytest.mark.parametrize(
    ("template", "key", "accepted", "rejected"),
    [
        ("nonsuccession", ("a", "b"), ["c", "a", "b", "aba", "bab"], ["ab", "acb", "abab"]),
        ("nonchainsuccession", ("a", "b"), ["c", "a", "acb", "abb", "aab"], ["ab", "abcab"]),
        ("nonsuccession", ("a", "a"), ["c", "a", "aa"], []),
        ("altprecedence", ("a", "a"), ["c"], ["a", "aa"]),
    ],
)
def test_nonstandard_pm4py_semantics_are_preserved(template, key, accepted, rejected):
    [rule] = from_pm4py({template: {key: MEASURES}})
    assert [trace for trace in accepted + rejected if rule.dfa.accepts(trace)] == accepted


def test_verdicts_equal_those_of_pm4py():
    checker = pytest.importorskip("pm4py.algo.conformance.declare.variants.classic")
    traces = [list(word) for word in list_words("abc", 6)]
    for template, key in [*product(UNARY, "a"), *product(BINARY, [("a", "b"), ("a", "a")])]:
        model = {template: {key: MEASURES}}
        [rule] = from_pm4py(model)
        expected = [case["is_fit"] for case in checker.apply_list(traces, model)]
        assert [rule.dfa.accepts(trace) for trace in traces] == expected, model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (["response"], "is a dictionary"),
        ({"respons": {}}, "nearest are 'response'"),
        ({"init": "a"}, "must hold a dictionary"),
        ({"response": {"ab": MEASURES}}, "response 'ab': .*two activities"),
        ({"init": {1: MEASURES}}, "must be text"),
    ],
)
def test_other_dictionaries_are_rejected(model, message):
    with pytest.raises(RuleError, match=message):
        from_pm4py(model)
