import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_ltl import Rules
from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logic.files.decl import format_decl, parse_decl
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.conditions import AttributeReference, Criterion, MPDeclareConstraint
from hf_ltl.logic.syntax.descriptions import describe_formula
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logic.syntax.printer import unparse
from tests.logic.oracle import list_words
from tests.logic.timed_oracle import sample_mp_declare_rule

TEMPLATES = [template for template in declare.TEMPLATES if "Choice" not in template]
NAMES = st.text(st.sampled_from('ab AT.,:#|{}[]()"\\<=1é\n'), min_size=1, max_size=5) | st.sampled_from(
    ["and", "or", "not", "in", "is", "within", "same", "true"]
)


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("within 1 hour", "within 1h"),
        ("WITHIN 90 Minutes # soon", "within 90m"),
        ("within 1h30m", "within 90m"),
        ("within 1.5 h", "within 90m"),
        ("within 2 .. 5 days", "within 2d..5d"),
        ("within 0s..1w", "within 7d"),
        ("within 2d..", "within 2d.."),
        ("within 1h if a.cost>=1", "if A.cost >= 1 within 1h"),
        ('if A.x=="Web" AND (A.y<>2 OR A.z is not ?)', "if A.x is Web and (A.y != 2 or A.z is not ?)"),
        ("if A.x = 1 or A.y = 2 and A.z = 3", "if A.x = 1 or (A.y = 2 and A.z = 3)"),
        ('if A."Sales channel" not in("Call centre",OR)', 'if A."Sales channel" not in ("Call centre", OR)'),
        ("where A.org:resource != T.org:resource", "where different org:resource"),
        ("where T.cost<=A.limit", "where T.cost <= A.limit"),
    ],
)
def test_a_clause_is_printed_in_canonical_form(clause, expected):
    assert unparse(Rule.from_source(f"Response[a, b] {clause}").formula) == f"Response[a, b] {expected}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Response[a, b] within 1", "within 1h"),
        ("Response[a, b] within 2d to 5d", r"2d\.\.5d"),
        ("Response[a, b] within 1M", "1mo for months"),
        ("Response[a, b] within 5d..2d", "ends before it starts"),
        ("Response[a, b] within 0.5s", "whole number of seconds"),
        ("Response[a, b] within 1h within 2h", "one `within`"),
        ("Response[a, b] in 1h", "within 1h"),
        ("Response[a, b] when A.x > 1", "if A.amount"),
        ("Response[a, b] if amount > 1", r"column 19.*A\.amount > 100"),
        ("Response[a, b] if A.x > 1,000", "no separators"),
        ("Response[a, b] if A.x > 100€", "takes a number"),
        ("Response[a, b] if A.x = Call centre", "double quotes"),
        ("Response[a, b] if A.Sales channel = Web", "double quotes"),
        ("Response[a, b] if A.x = 'Web'", "straight and double"),
        ("Response[a, b] if A.x in [1, 2]", "round brackets"),
        ("Response[a, b] if A.x = 1 && A.y = 2", "`and`"),
        ("Response[a, b] if not A.x = 1", "`is not`"),
        ("Response[a, b] if (A.x = 1", r"expected '\)', not the end"),
        ("Response[a, b] if same x", "`where`"),
        ("Response[a, b] if T.x = 1", "reads only A"),
        ("Succession[a, b] if A.x = 1", "Succession with .*`if`.* no agreed meaning"),
        ("Existence[a] where same x", "Existence with .*`where`.* no agreed meaning"),
        ("Choice[a, b] within 1h", "Choice with .*`within`.* no agreed meaning"),
        ("Init[a] within 1h", "Init with .*`within`.* no agreed meaning"),
        ("Init[a] & Response[a, b] within 1h", "after a single template"),
        ("Response[a, b] within 1h & Init[a]", "after a single template|a window is written"),
        ("G(a -> F b) within 1h", r"Response\[a, b\].* within 1h"),
        ("G(a -> F[0,1h] b)", r"Response\[a, b\].* within 1h"),
        ("G(a -> F[0,3] b)", r"Response\[a, b\] within 1h"),
        ("G(amount > 100 -> F b)", "if A.amount > 100"),
        ("F(a or b)", r"F\(a \| b\)"),
        ("not a", "! for not"),
        ("Init[a] and End[b]", "& for and"),
        ("eventually a", r"G\(a -> F b\)"),
        ("G(a -> F {b, c})", r"\(b \| c\)"),
        ("Response[a, b, c]", r"write \{a, b\}"),
        ("Response[a, {b,}]", "empty"),
        ('"": Init[a]', "empty"),
        ('Init[a]: "First"', "label goes first"),
    ],
)
def test_a_syntax_error_suggests_the_correct_syntax(text, message):
    with pytest.raises(RuleError, match=message):
        Rule.from_source(text)


@pytest.mark.parametrize(
    "clause",
    ["within 365001d", f"if {'(' * 101}A.x = 1{')' * 101}", "if A.x = 1" + " or A.x = 1" * 5000],
    ids=["window", "nesting", "length"],
)
def test_limits(clause):
    with pytest.raises(LimitError, match="limit"):
        Rule.from_source(f"Response[a, b] {clause}")


def test_a_label_names_its_rule():
    rules = Rules(['"Four: eyes" : G !a # why', "Paid in time: Existence[a]", "Init[b]"])
    assert rules.names == ["Four: eyes", "Paid in time", "Init[b]"]
    assert Rules(list(rules)) == rules != Rules(["G !a", "Existence[a]", "Init[b]"])
    assert rules.conflict() == ["Four: eyes", "Paid in time"]
    assert str(rules.explain(["b"])) == "Paid in time is broken at the end"
    with pytest.raises(RuleError, match="two rules are called 'x'"):
        Rules(["x: F a", "x: F b"])


def test_a_set_is_any_one_of_its_activities():
    rules = Rules(['Init[a] -> Response[{a}, { b , "c", b}]', "a -> G(a -> F(b | c))"])
    verdicts = rules.verdicts(list(list_words("abcz", 4)))
    assert (verdicts[:, 0] == verdicts[:, 1]).all() and not verdicts.all()
    assert Rules("Response[GET /{id}, {x} done]").activities == ["GET /{id}", "{x} done"]


@pytest.mark.parametrize("template", TEMPLATES)
def test_rules_round_trip_in_both_formats(template):
    rng = random.Random(template)
    round_trip_count = 0
    for _ in range(60):
        tree = sample_mp_declare_rule(rng, template)
        rule = Rule.from_source(tree, rng.choice([None, 'A "label"']))
        assert Rule.from_source(rule.text) == rule
        assert describe_formula(tree)
        if max(map(len, tree.constraint.activity_sets)) > 1 or (tree.window and not tree.window.upper):
            with pytest.raises(RuleError, match=r"does not fit in a \.decl file: .*(set|window)"):
                format_decl([rule])
        else:
            round_trip_count += 1
            assert parse_decl(format_decl([rule]), "f") == [rule]
    assert round_trip_count > 5


@given(st.lists(NAMES, min_size=6, max_size=6, unique=True), st.booleans())
def test_any_name_round_trips_or_is_rejected(unique_names, has_set):
    label, a, b, name, *values = unique_names
    criteria = (
        Criterion(AttributeReference("A", name), "=", (values[0],)),
        Criterion(AttributeReference("T", name), "!=", tuple(values)),
    )
    rule = Rule.from_source(
        MPDeclareConstraint(Constraint("Response", (a, (a, b) if has_set else b)), *criteria), label
    )
    assert Rule.from_source(rule.text) == rule
    try:
        text = format_decl([rule])
    except RuleError:
        return
    assert parse_decl(text, "f") == [rule]


def test_fuzzed_text_round_trips_or_is_rejected():
    rng = random.Random(0)
    accepted_count = 0
    mutation_tokens = [
        *'()[]{},|"\\#.:<=!? 0\ud800',
        "..",
        "A.",
        "T.",
        " and ",
        " in ",
        " not ",
        " if ",
        " within ",
        "1e999",
        "d",
    ]
    for _ in range(4000):
        rule = Rule.from_source(sample_mp_declare_rule(rng, rng.choice(TEMPLATES)), rng.choice([None, "x"]))
        try:
            text = format_decl([rule]).splitlines()[-1]
            is_decl = True
        except RuleError:
            text = rule.text
            is_decl = False
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(text) + 1)
            text = text[:offset] + rng.choice(["", *mutation_tokens]) + text[offset + rng.randrange(3) :]
        try:
            parsed_rules = parse_decl(text, "f") if is_decl else [Rule.from_source(text)]
        except RuleError:
            continue
        accepted_count += 1
        for parsed_rule in parsed_rules:
            assert Rule.from_source(parsed_rule.text) == parsed_rule
            assert Rule.from_source(unparse(parsed_rule.formula)).formula == parsed_rule.formula
    assert accepted_count > 200


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("Response[a, {b, c}] within 1h", "every a is followed by (b or c) within 1 hour"),
        ("Not Response[a, b] where same who", "no a is followed by b with same who"),
        (
            "Chain Precedence[a, b] if A.x > 1 within 2d..5d",
            "every b with A.x > 1 is directly preceded by a within 2 days to 5 days",
        ),
        ("Absence[a] if A.x = Web", "a with A.x is Web never occurs"),
        ("Existence2[a] within 90m", "a occurs at least twice within 90 minutes, counted from the case's first event"),
    ],
)
def test_rules_are_described_in_english(text, sentence):
    assert describe_formula(Rule.from_source(text).formula, str) == sentence
