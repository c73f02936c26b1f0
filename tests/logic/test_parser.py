import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_ltl.errors import RuleError
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax.formula import Activity, Constraint, Op, StepWindow
from hf_ltl.logic.syntax.parser import parse
from hf_ltl.logic.syntax.printer import unparse
from tests.logic.oracle import sample_formula

a, b, c = map(Activity, "abc")


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("a <-> b -> c", Op.IFF(a, Op.IMPLIES(b, c))),
        ("a -> b | c", Op.IMPLIES(a, Op.OR(b, c))),
        ("a | b & c", Op.OR(a, Op.AND(b, c))),
        ("a & b U c", Op.AND(a, Op.UNTIL(b, c))),
        ("a R b U c", Op.UNTIL(Op.RELEASE(a, b), c)),
        ("a U b W c", Op.UNTIL(a, Op.WEAK_UNTIL(b, c))),
        ("a R b M c", Op.RELEASE(a, Op.STRONG_RELEASE(b, c))),
        ("!a R F b", Op.RELEASE(Op.NOT(a), Op.EVENTUALLY(b))),
        ("GWXF a", Op.ALWAYS(Op.WEAK_NEXT(Op.EVENTUALLY(a)))),
        ("~a && b || c => LAST", Op.IMPLIES(Op.OR(Op.AND(Op.NOT(a), b), c), Op.LAST())),
        ("a U Init[b]  # why", Op.UNTIL(a, Constraint("Init", ("b",)))),
        ("G Absence 2[a]", Op.ALWAYS(Constraint("Absence", ("a",), 2))),
        ("not co-existence[a,b]", Constraint("Not Co-Existence", ("a", "b"))),
    ],
)
def test_precedence_and_spellings(text, formula):
    assert parse(text) == formula


@pytest.mark.parametrize(
    ("token", "name"),
    [("Fax", "Fax"), ("lastly", "lastly"), ("审批", "审批"), ('"G"', "G"), ('"a # b"', "a # b"), (r'"\"\\"', '"\\')],
)
def test_names(token, name):
    assert parse(f"F {token}") == Op.EVENTUALLY(Activity(name))


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("F[0,5] a", Op.EVENTUALLY(a, window=StepWindow(0, 5))),
        ("FG [ 2, 2 ](a)", Op.EVENTUALLY(Op.ALWAYS(a, window=StepWindow(2, 2)))),
        ("a U[1,2] b U c", Op.UNTIL(a, Op.UNTIL(b, c), window=StepWindow(1, 2))),
        ("a R b R[0,0] c", Op.RELEASE(a, Op.RELEASE(b, c, window=StepWindow(0, 0)))),
    ],
)
def test_a_window_parses_and_prints_but_makes_no_rule_over_activities(text, formula):
    assert parse(text) == parse(unparse(formula)) == formula
    for source in (text, Op.NOT(formula)):
        with pytest.raises(RuleError, match="cannot have a window of steps"):
            Rule.from_source(source)


def test_arguments_need_quotes_only_for_commas_brackets_and_quotes():
    assert parse('Response[ Pay & go #2 , "a, [b]"]').activities == ("Pay & go #2", "a, [b]")


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("Response(a, b)", 9, "square brackets"),
        ("rules.ltl", 6, "Rules.load"),
        ("G(x = 3)", 5, "Equality is =="),
        ("G(0 < x < 3)", 9, "two sides"),
        ("G(a -> F b", 11, "ends too early"),
        ("a & & b", 5, "unexpected '&'"),
        ("F ER Triage", 6, "double quotes"),
        ("F “a”", 3, "double quotes"),
        ("a -> b -> c", 8, "add brackets"),
        ("a <-> b <-> c", 9, "add brackets"),
        ("a & Respons[a, b]", 5, "nearest are 'Response'"),
        ("Response[a]", 1, "takes two activities"),
        ("Response[a, ]", 12, "empty"),
        (r'F "a\q"', 3, "bad escape"),
        ("F Check-in", 1, "double quotes"),
        ("F[3,2] a", 2, "ends before it starts"),
        ("F[0,1.5] a", 2, "whole numbers of steps"),
        ("G[a -> b] c", 2, "round brackets"),
        ("a U[-1,2] b", 4, "whole numbers of steps"),
        ("a W[0,2] b", 4, "only F, G, U and R"),
        ("FX[0,2] b", 3, "only F, G, U and R"),
    ],
)
def test_a_syntax_error_marks_its_column(text, column, message):
    with pytest.raises(RuleError, match=f"^column {column}: .*{message}") as exception_info:
        parse(text)
    assert str(exception_info.value).splitlines()[-1] == " " * (column + 1) + "^"


NAMES = st.text(min_size=1) | st.text('XFGUWRMab1 ,"[]#\\-\n', min_size=1, max_size=4) | st.just("True")


@given(st.lists(NAMES, min_size=2, max_size=4, unique=True), st.integers())
def test_printed_formulas_parse_back(names, seed):
    formula = sample_formula(random.Random(seed), names)
    text = unparse(formula)
    assert text.isprintable()
    assert parse(text) == formula


MUTATION_TOKENS = [
    *'abXFGUWRM()[],!&|"\\#-<1 \n\t',
    "->",
    "<->",
    "WX",
    "last",
    "Init[",
    "Response[",
    "abs(",
    "dist(",
    "é",
    "\ud800",
]


def test_any_text_is_a_rule_that_parses_back_or_a_rule_error():
    rng = random.Random(0)
    accepted_count = 0
    for _ in range(2000):
        characters = list(unparse(sample_formula(rng, ["a", "b c"], 2)))
        for _ in range(rng.randint(1, 2)):
            offset = rng.randint(0, len(characters))
            characters[offset : offset + rng.randint(0, 2)] = [rng.choice(MUTATION_TOKENS)]
        try:
            rule = Rule.from_source("".join(characters))
        except RuleError:
            continue
        accepted_count += 1
        assert parse(rule.text) == parse(unparse(rule.formula)) == rule.formula
    assert accepted_count > 100
