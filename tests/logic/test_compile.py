import random
import shutil

import numpy as np
import pytest
from ltlf2dfa.parser.ltlf import LTLfParser

from hf_ltl import Rules
from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Constraint
from tests.logic.oracle import evaluate_formula, list_words, sample_formula, sample_formulas

needs_mona = pytest.mark.skipif(not shutil.which("mona"), reason="MONA is not installed")

FORMULAS = [sample_formula(random.Random(seed), "abc") for seed in range(1000)]
CONSTRAINTS = [
    Constraint(template, ("a", "b") if template in declare.BINARY_TEMPLATES else ("a",), count)
    for template in declare.TEMPLATES
    for count in ((1, 2, 3, 4) if template in declare.COUNTING_TEMPLATES else (1,))
]


def has_same_language(first, second):
    pairs = [(0, 0)]
    visited = {(0, 0)}
    for left, right in pairs:
        new_pairs = set(zip(first.table[left], second.with_alphabet(first.letters).table[right], strict=True)) - visited
        pairs.extend(new_pairs)
        visited |= new_pairs
    return all(first.accepting[left] == second.accepting[right] for left, right in pairs)


def test_random_formulas_agree_with_the_definitions():
    rng = random.Random(0)
    for formula in FORMULAS:
        traces = list_words("abcz", 3) + [rng.choices("abcz", k=rng.randint(4, 8)) for _ in range(30)]
        rules = Rules([formula])
        dfa = rules.compile("abcz")
        expected = [evaluate_formula(formula, trace) for trace in traces]
        assert [dfa.accepts(trace) for trace in traces] == expected, rules
        assert rules.holds(traces) == expected, rules


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=declare.format_template_name)
def test_templates_match_the_reference_semantics(constraint):
    traces = list_words("abz", 6)
    dfa = Rules([constraint]).compile("abz")
    assert [dfa.accepts(trace) for trace in traces] == [evaluate_formula(constraint, trace) for trace in traces]


@needs_mona
def test_mona_gives_the_same_automata():
    for formula in CONSTRAINTS + FORMULAS:
        rules = Rules([formula])
        dfa = rules.compile("abcz")
        mona_dfa = rules.compile("abcz", engine="mona")
        assert dfa.num_states == mona_dfa.num_states, rules
        assert has_same_language(dfa, mona_dfa), rules


def test_the_product_is_the_conjunction_and_is_minimal():
    traces = list_words("abc", 5)
    for seed in range(60):
        formulas = sample_formulas(random.Random(seed), "abc", 6)
        dfa = Rules(formulas).compile("abc")
        assert [dfa.accepts(trace) for trace in traces] == [
            all(evaluate_formula(formula, trace) for formula in formulas) for trace in traces
        ]
        is_distinguishable = dfa.accepting[:, None] != dfa.accepting
        for _ in range(dfa.num_states):
            is_distinguishable |= is_distinguishable[dfa.table[:, None], dfa.table].any(axis=2)
        assert np.array_equal(~is_distinguishable, np.eye(dfa.num_states, dtype=bool))


def test_a_trace_has_at_least_one_event():
    assert not Rules("G a").compile("ab").accepts([])
    assert Rules("G a").holds([[], ["a"]]) == Rules().holds([[], ["a"]]) == [False, True]


def test_an_unknown_activity_maps_to_the_other_letter_or_raises():
    assert Rules("Response[a, b]").compile(["a", "b", "c"]).accepts(["a", "new", "b"])
    with pytest.raises(RuleError, match="'new' is not among"):
        Rules("Response[a, b]").compile(["a", "b"]).accepts(["new"])


def test_large_counts():
    assert Rules("Exactly300[a]").holds([["a"] * count for count in (299, 300, 301)]) == [False, True, False]


@pytest.mark.parametrize(
    ("ltlf2dfa_text", "equivalent_text"),
    [
        ("G(a -> X(b)) & F(c & last)", "G(a -> X b) & F(c & last)"),
        ("a -> b -> WX(c)", "(a -> b) -> WX c"),
        ("a U b U c R a", "a U (b U (c R a))"),
        ("F(a) <-> F(b) <-> F(c)", "(F a <-> F b) & (F b <-> F c)"),
        ("true U !a | false", "F !a"),
    ],
)
def test_ltlf2dfa_formulas_keep_their_meaning(ltlf2dfa_text, equivalent_text):
    rules = Rules([LTLfParser()(ltlf2dfa_text)])
    assert has_same_language(rules.compile("abc"), Rules(equivalent_text).compile("abc"))
    assert Rules(list(rules)) == rules


def test_a_missing_mona_executable_is_reported(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuleError, match="needs the MONA program"):
        Rules("F a").compile("a", engine="mona")


def test_unknown_activities_show_the_nearest_names():
    rules = Rules("Existence[ER Triag]")
    with pytest.raises(RuleError, match="'ER Triag': the nearest are 'ER Triage'"):
        rules.validate(["CRP", "ER Triage"])
    with pytest.raises(RuleError, match="no trace"):
        rules.validate(["CRP", "ER Triage"], allow_unseen=True)


def test_a_conflict_is_minimal():
    rules = Rules(["Init[a]", "Absence2[d]", "Response[a, b]", "Choice[c, d]", "Not Succession[a, b]"])
    assert rules.conflict("abcd") == ["Init[a]", "Response[a, b]", "Not Succession[a, b]"]


@pytest.mark.parametrize(("name", "expected_states"), [("sepsis", 8), ("bpic2020_travel", 11), ("bpic2012_all", 547)])
def test_sizes_of_real_rule_sets(data, name, expected_states):
    members = Rules.load(data / "rules" / f"{name}.decl").members
    rules = Rules(random.Random(0).sample(members, len(members)))
    extra_activities = [] if name == "bpic2012_all" else ["other"]
    assert rules.compile(rules.activities + extra_activities).num_states == expected_states


def test_a_product_that_is_too_large_is_rejected():
    with pytest.raises(LimitError, match="20,000 states"):
        Rules([f"Existence[a{i}]" for i in range(20)]).compile()
