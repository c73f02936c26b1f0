import json
import random
from dataclasses import asdict
from itertools import permutations

import numpy as np
import pytest

from hf_ltl import InputError, Rules
from hf_ltl.errors import LimitError
from hf_ltl.logic.automata import conjunction
from hf_ltl.logic.automata.letters import UNNAMED
from hf_ltl.logic.monitor import audit
from hf_ltl.logic.monitor.activation import get_activation_activities
from hf_ltl.logic.monitor.audit import Audit, Example, RuleAudit
from hf_ltl.logic.monitor.explanation import Conflict, RuleViolation
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logs.dataset import as_log
from tests.logic.oracle import evaluate_formula, list_words, sample_constraint, sample_formula, sample_formulas


def is_satisfiable(rules, prefix):
    dfa = Rules(rules).compile()
    state = 0
    for column in dfa.get_columns(prefix):
        state = dfa.table[state, column]
    return dfa.accepting[state] or (dfa.table[state] != state).any()  # a minimal automaton has one rejecting sink state


def find_violating_event(rule, trace):
    return next((index for index in range(len(trace)) if not is_satisfiable([rule], trace[: index + 1])), None)


def test_an_audit_counts_cases_and_gives_examples():
    rules = Rules(["Response[a, b]", "Precedence[a, b]", '"No typo": Absence[typo]'])
    report = rules.audit([list("ab"), list("ab"), list("c"), list("cb"), list("aba"), list("cb")])
    expected = [
        RuleAudit("Response[a, b]", 3, 5, 1, Example(4, None, None), "Response[a, b]", 0),
        RuleAudit("Precedence[a, b]", 5, 4, 2, Example(3, 1, "b"), "Precedence[a, b]", 2),
        RuleAudit('"No typo": Absence[typo]', 6, 6, 0, None, "No typo", 0),
    ]
    assert report == Audit(6, 3, ["typo"], [], expected)
    assert json.loads(json.dumps(asdict(report)))["rules"][1]["example"] == {"row": 3, "event": 1, "activity": "b"}


def test_no_cases_or_no_rules():
    assert Rules(["F a"]).audit([]) == Audit(0, 0, ["a"], [], [RuleAudit("F a", 0, 0, 0, None, "F a", 0)])
    assert Rules().audit([["a"]]) == Audit(1, 1, [], [], [])
    assert str(Rules().explain([], running=True)) == str(Rules().explain(["a"])) == "Every rule holds"


def test_audits_agree_with_the_definitions(monkeypatch):
    monkeypatch.setattr(audit, "_MAX_BATCH_ELEMENTS", 20)
    rng = random.Random(0)
    for _ in range(100):
        formulas = sample_formulas(rng, "abc")
        log = [rng.choices("abcz", k=rng.randint(1, 4)) for _ in range(30)]
        report = Rules(formulas).audit(log)
        assert report.compliant_cases == sum(
            all(evaluate_formula(formula, trace) for formula in formulas) for trace in log
        )
        assert bool(report.conflict) != is_satisfiable(formulas, [])
        for formula, result in zip(formulas, report.rules, strict=True):
            violating_rows = [row for row, trace in enumerate(log) if not evaluate_formula(formula, trace)]
            assert (result.satisfied, result.broken) == (30 - len(violating_rows), len(violating_rows))
            assert result.lost == sum(not is_satisfiable([formula], log[row]) for row in violating_rows)
            if violating_rows:
                assert (result.example.row, result.example.event) == (
                    violating_rows[0],
                    find_violating_event(formula, log[violating_rows[0]]),
                )


def test_a_conflict_is_minimal():
    rules = Rules(["Init[a]", "Response[c, d]", "Response[a, b]", "Absence2[a]", "Absence[b]"])
    assert rules.audit([["a"]]).conflict == ["Init[a]", "Response[a, b]", "Absence[b]"]
    assert Rules(["!a"]).audit([["a"]]).conflict == []


def test_the_conflict_is_none_if_the_search_exceeds_its_budget(monkeypatch):
    def raise_limit_error(rules):
        raise LimitError

    monkeypatch.setattr(Rules, "conflict", raise_limit_error)
    report = Rules(["F b"]).audit([["a"]])
    assert (report.conflict, report.rules[0].broken) == (None, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Chain Response[a, b]", "a"),
        ("Responded Existence[a, b]", "a"),
        ("Alternate Precedence[a, b]", "b"),
        ("Not Precedence[a, b]", "b"),
        ("Succession[a, b]", "ab"),
        ("Not Co-Existence[a, b]", "ab"),
        ("Exclusive Choice[a, b]", ""),
        ("Absence2[a]", ""),
        ("G(a -> F b)", "a"),
        ("G((a | c) -> !F b)", "ac"),
        ("!b W a", "b"),
        ("F a <-> F b", "ab"),
        ("F a -> Response[b, c]", "a"),
        ("G(!a -> F b)", ""),
        ("F a & G(b -> X c)", ""),
    ],
)
def test_activation_activities(text, expected):
    assert set(get_activation_activities(Rule.from_source(text)) or ()) == set(expected)


def test_no_case_violates_a_rule_without_activating_it():
    rng = random.Random(0)
    formulas = [sample_formula(rng, "abc", 3) for _ in range(300)]
    formulas += [Constraint(template, ("a", "b")) for template in declare.BINARY_TEMPLATES]
    for formula in formulas:
        if names := get_activation_activities(Rule.from_source(formula)):
            traces = list_words(sorted(set("abcz") - set(names)), 4)
            assert all(evaluate_formula(formula, trace) for trace in traces), formula


def test_a_finished_case_is_explained_in_the_order_of_events():
    explanation = Rules(["Response[a, b]", "Not Succession[c, b]", "Init[a]"]).explain(list("cba"))
    assert explanation.broken[0] == RuleViolation("Init[a]", 0, "c")
    assert str(explanation).splitlines() == [
        "Init[a] is broken at event 1 (c)",
        "Not Succession[c, b] is broken at event 2 (b)",
        "Response[a, b] is broken at the end",
    ]


def test_a_running_case_lists_its_temporarily_violated_rules():
    rules = Rules(["Response[a, b]", "Absence[c]", "Precedence[a, b]"])
    assert str(rules.explain(["a"], running=True)) == "Response[a, b] is still owed\nOne way to finish: b"
    assert Rules([*rules, "Init[a]"]).explain([], running=True).owed == ["Init[a]"]
    assert Rules(["X !a"]).explain(["a"], running=True).ending == [UNNAMED]


def test_jointly_unsatisfiable_rules_are_a_conflict():
    explanation = Rules(["Response[a, b]", "F d", "Not Succession[c, b]"]).explain(list("zacz"), running=True)
    assert explanation.broken == []
    assert explanation.conflict == Conflict(["Response[a, b]", "Not Succession[c, b]"], 2, "c")
    assert "at event 3 (c)" in str(explanation)
    assert "from the start" in str(Rules(["F a", "G !a"]).explain(["b"], running=True))


def test_explanations_of_running_cases_agree_with_the_compiled_rules():
    rng = random.Random(0)
    conflict_count = 0
    for _ in range(300):
        rules = Rules(sample_formulas(rng, "abc", 6))
        trace = rng.choices("abcz", k=rng.randint(1, 4))
        explanation = rules.explain(trace, running=True)
        satisfiable_rules = [text for text in rules if is_satisfiable([text], trace)]
        expected_events = {text: find_violating_event(text, trace) for text in rules if text not in satisfiable_rules}
        assert {violation.rule: violation.event for violation in explanation.broken} == expected_events
        assert explanation.owed == [text for text in satisfiable_rules if not Rules(text).holds([trace])[0]]
        if conflict := explanation.conflict:
            conflict_count += 1
            prefix = trace[: 0 if conflict.event is None else conflict.event + 1]
            assert not is_satisfiable(conflict.rules, prefix)
            assert all(is_satisfiable(set(conflict.rules) - {text}, prefix) for text in conflict.rules)
            assert not prefix or is_satisfiable(satisfiable_rules, prefix[:-1])
        else:
            assert Rules(satisfiable_rules).holds([trace + explanation.ending]) == [True]
    assert conflict_count > 10


@pytest.mark.parametrize("trace", ["abc", [], [["a"]]])
def test_an_invalid_trace_is_rejected(trace):
    with pytest.raises(InputError):
        Rules(["F a"]).explain(trace)


@pytest.mark.parametrize("max_suspects", [0, 1])
def test_screening_by_groups_changes_no_verdict(monkeypatch, max_suspects):
    monkeypatch.setattr(conjunction, "_MAX_RECHECK_FRACTION", max_suspects)
    monkeypatch.setattr(conjunction, "_MAX_CHUNK_CELLS", 100_000)
    rng = random.Random(0)
    names = "abcdefghijklmnop"
    order_constraints = [Constraint("Not Succession", pair) for pair in permutations(names, 2) if pair[0] > pair[1]]
    traces = [sorted(rng.choices(names, k=rng.randint(0, 9))) + rng.choices("pza") for _ in range(3000)] + [[]]
    for extra_constraints in ([sample_constraint(rng, names) for _ in range(100)], order_constraints):
        rules = Rules(order_constraints + extra_constraints)
        assert len(rules.groups) < len(rules)
        expected = rules.transitions.compute_acceptance(as_log(traces))
        assert np.array_equal(rules.verdicts(traces), expected)
        assert np.array_equal(rules.verdicts(as_log(traces)), expected)
        assert rules.holds(traces) == expected.all(axis=1).tolist()
        assert "_group_transitions" in vars(rules)


def test_a_pm4py_dictionary_is_a_set_of_rules():
    model = {"response": {("a", "b"): {"support": 3}}, "init": {"a": {}}}
    assert Rules(model) == Rules.from_pm4py(model) == Rules(["Response[a, b]", "Init[a]"])
