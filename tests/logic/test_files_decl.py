import pytest

from hf_ltl.errors import RuleError
from hf_ltl.logic.files.decl import format_decl, parse_decl
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Constraint


@pytest.mark.parametrize(
    "text",
    [
        "Chain Precedence[a b, c] | | |",
        "  chainprecedence [ a b,c ]|||",
        "ChainPrecedence[a b, c]",
        "activity a b\nactivity c\nChain Precedence[a b, c]",
        "activity a b\nactivity c\nChainPrecedence[a b, c] | | |",
        "# Init[c]\nChain Precedence[a b, c] | | | # see [1] | here",
        "Chain Precedence[a b, c] | | |\nbind c: org:group, cost\norg:group, cost: x [1], y",
        "bind c: who,\n  cost\nwho: Ann,\n  Bo,\nChain Precedence[a b, c] | | |\ncost: integer between 0 and 9",
        "Chain Precedence[a b,\n  c] | | |",
    ],
)
def test_equivalent_notations_parse_to_one_constraint(text):
    assert [rule.formula for rule in parse_decl(text, "f")] == [Constraint("Chain Precedence", ("a b", "c"))]


@pytest.mark.parametrize(
    "name", ["Check, then pay", "Pay [card]", "a] |b", "a] #b", '"a"', "审批", "Step: 1,", "#1", "/"]
)
def test_activity_declarations_disambiguate_names(name):
    rules = [Rule.from_source(Constraint("Response", pair)) for pair in [(name, "x"), ("x", name)]]
    rules.append(Rule.from_source(Constraint("Absence", (name,), 2)))
    assert parse_decl(format_decl(rules), "f") == rules


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (
            "Response[a, b] |A.amount > 100 |same org:resource |0,90,d",
            "Response[a, b] if A.amount > 100 where same org:resource within 90d",
        ),
        (
            "Existence2[a] |A.Sales channel is Call centre |1,2,h",
            'Existence2[a] if A."Sales channel" is "Call centre" within 1h..2h',
        ),
        ("Precedence[a, b] | |T.x not in (R and D, ?) |", 'Precedence[a, b] where T.x not in ("R and D", ?)'),
    ],
)
def test_conditions_are_read_and_written_as_rum_does(line, text):
    assert [rule.text for rule in parse_decl(line, "f")] == [text]
    assert format_decl([Rule.from_source(f'"Mine": {text}')]).endswith(f'\n# label: "Mine"\n{line}\n')


def test_empty_fields_and_a_zero_window_are_ignored_as_in_rum():
    assert parse_decl("Response[a, b] | | |0,0,s\nAbsence[a] | | |0, 60, S # soon", "f") == [
        Rule.from_source("Response[a, b]"),
        Rule.from_source("Absence[a] within 1m"),
    ]


def test_every_template_is_written_as_rum_does():
    rules = [
        Rule.from_source(Constraint(name, ("a", "b") if name in declare.BINARY_TEMPLATES else ("a",)))
        for name in declare.TEMPLATES
    ]
    text = format_decl(rules)
    assert text.startswith("activity a\nactivity b\nExistence[a] | |\nAbsence[a] | |\nExactly1[a] | |\n")
    assert "\nNot Co-Existence[a, b] | | |\n" in text
    assert parse_decl(text, "f") == rules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Response[a, b] | | |0,5", "as in 0,5,d"),
        ("Response[a, b] | | |0,5,s |x", "too many bars"),
        ("Response[a, b] within 1h", r"\.ltl"),
        ("Response[a, {b, c}] | | |", r"\.ltl"),
        ("Succession[a, b] |A.cost > 1 | |", "no agreed meaning"),
        ("activity a\nInit[a] |A.cost in [1, 2] |", "conditions"),
        ("Response[a, b] |\n A.cost > 1 | |", "not a constraint"),
        ("Response[a, b, c] | | |", "ambiguous"),
        ("Existence[a, b] | |", "ambiguous"),
        ("Init[a [b]] | |", "ambiguous"),
        ("activity a\nactivity a, b\nactivity b, c\nactivity c\nResponse[a, b, c]", "ambiguous.*read as"),
        ("Init[a] & End[b]", r"\.ltl"),
        ("Init[a] | End[b]", "conditions"),
        ("Init[a] please", "unexpected 'please'"),
        ("Init[a", "closing bracket"),
        ("Response[a] | | |", "two activities"),
        ("Respons[a, b] | | |", "nearest are 'Response'"),
        ('Init["a b"]', "not quoted"),
        ("Response(a, b)", "not a constraint"),
        ("Rule 1: Response[a, b]", "not a constraint"),
        ('G("a: b" -> F c)', "not a constraint"),
        ("bind a: who\nwho: Ann\nResponse a b", "not a constraint"),
        ("bind a: who\nwho: Ann,\nResponse(a, b)", "not a constraint"),
        ("bind a: who\nwho: Ann,\nG(a -> F b)", "not a constraint"),
        ("bind U Init[a]", "not a constraint|unknown"),
        ("Precedence[b, a]\n/ b needs a", "Alloy"),
        ("Absence[a, 2]", "Alloy"),
        ("activity a\nactivity b\nPrecedence[b, a B]", "Alloy"),
        ("activity a\nactivity b\nChainResponse[a, b]\nPrecedence[b, a]", "Alloy"),
    ],
)
def test_an_invalid_last_line_is_rejected(text, message):
    with pytest.raises(RuleError, match=f"^f, line {len(text.splitlines())}: .*({message})"):
        parse_decl(text, "f")
