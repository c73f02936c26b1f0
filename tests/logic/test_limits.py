import random
from functools import reduce

import pytest
from ltlf2dfa import ltlf

from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax.formula import Activity, Op
from hf_ltl.logic.syntax.limits import MAX_CHARACTERS, MAX_NESTING
from hf_ltl.logic.syntax.parser import parse
from tests.logic.oracle import evaluate_formula, sample_constraint

ATOM = ltlf.LTLfAtomic("a")


def join_operands(operator, pattern, count):
    return f" {operator} ".join(pattern.format(i) for i in range(count))


def build_nested(wrap, depth, innermost):
    return reduce(lambda inner, _: wrap(inner), range(depth), innermost)


OVERSIZED_FORMULAS = {
    "long text": (lambda: "a" * (MAX_CHARACTERS + 1), "characters"),
    "long once printed": (lambda: "|".join("a" * 20_000) + " # comment", "characters"),
    "operator run": (lambda: "X" * (MAX_NESTING + 1) + " a", "nested"),
    "negations": (lambda: "!" * 5000 + "a", "nested"),
    "until chain": (lambda: join_operands("U", "a{}", 2000), "nested"),
    "brackets": (lambda: "(a & " * 2000 + "a" + ")" * 2000, "nested"),
    "count": (lambda: "Existence1001[a]", "count"),
    "product": (lambda: join_operands("&", "F a{}", 40), "states.*split it"),
    "long lookahead": (lambda: f"G(a -> {'X' * 40} b)", "states|work budget"),
    "many alternatives": (lambda: f"X({join_operands('&', '(X a{0} | XX b{0})', 60)})", "work budget"),
    "many counts": (lambda: join_operands("|", "Exactly1000[a{}]", 1000), "work budget"),
    "many letters": (lambda: f"F({join_operands('|', 'a{}', 5000)})", "work budget"),
    "deep tree": (lambda: build_nested(Op.NEXT, 5000, Activity("a")), "nested"),
    "deep ltlf2dfa": (lambda: build_nested(ltlf.LTLfNext, 5000, ATOM), "nested"),
    "ltlf2dfa chain": (lambda: ltlf.LTLfUntil([ATOM] * 5000), "nested"),
    "ltlf2dfa sharing": (lambda: build_nested(lambda inner: ltlf.LTLfAnd([inner, inner]), 60, ATOM), "characters"),
    "ltlf2dfa doubling": (
        lambda: build_nested(lambda inner: ltlf.LTLfEquivalence([inner, ATOM, ATOM]), 25, ATOM),
        "characters",
    ),
}


@pytest.mark.parametrize("formula_id", OVERSIZED_FORMULAS)
def test_a_formula_that_exceeds_a_limit_is_rejected(formula_id):
    create_source, expected_message = OVERSIZED_FORMULAS[formula_id]
    with pytest.raises(LimitError, match=expected_message):
        Rule.from_source(create_source())


LARGE_FORMULAS = {
    "count": ("Existence1000[a]", 1001),
    "exact count": ("Exactly1000[a]", 1002),
    "names": (join_operands("|", "a{}", 500), 3),
    "names under G": (f"G(b -> F({join_operands('|', 'a{}', 500)}))", 3),
    "eventualities": (join_operands("|", "F a{}", 500), 2),
    "absences": (join_operands("&", "Absence[a{}]", 500), 3),
    "deepest": ("X" * MAX_NESTING + " a", MAX_NESTING + 3),
    "deepest equivalence": ("G" + build_nested("(a <-> {})".format, MAX_NESTING - 2, "b"), 3),
    "redundant brackets": ("(" * 5000 + "a" + ")" * 5000, 3),
}


@pytest.mark.parametrize("formula_id", LARGE_FORMULAS)
def test_a_large_formula_within_the_limits_compiles(formula_id):
    text, expected_states = LARGE_FORMULAS[formula_id]
    assert Rule.from_source(text).dfa.num_states == expected_states


@pytest.mark.parametrize("seed", range(10))
def test_five_alternatives_of_five_constraints_compile(seed):
    rng = random.Random(seed)
    names = "abcdef"
    formula = Op.OR(*(Op.AND(*(sample_constraint(rng, names) for _ in range(5))) for _ in range(5)))
    dfa = Rule.from_source(formula).dfa
    traces = [rng.choices(names, k=rng.randint(1, 6)) for _ in range(50)]
    assert [dfa.accepts(trace) for trace in traces] == [evaluate_formula(formula, trace) for trace in traces]


def test_an_object_at_the_limit_has_a_text_that_parses():
    rule = Rule.from_source(build_nested(ltlf.LTLfNext, MAX_NESTING, ATOM))
    assert parse(rule.text) == rule.formula


@pytest.mark.parametrize("name", ["", "\ud800"])
def test_a_name_that_cannot_be_serialized_is_rejected(name):
    with pytest.raises(RuleError, match="cannot be an activity's name"):
        Rule.from_source(Activity(name))
