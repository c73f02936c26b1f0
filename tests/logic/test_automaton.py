import random
from copy import copy

import numpy as np
import pytest
import torch

from hf_ltl import Rules
from hf_ltl.errors import LimitError
from hf_ltl.generation.constraints import relax_constraint
from hf_ltl.logic.automata import product, search
from hf_ltl.logic.automata.automaton import SINK_STATE, Automaton
from tests.logic.oracle import evaluate_formula, list_words, sample_formulas, select_satisfiable_rules_and_suffixes


@pytest.fixture(params=["single_group", "groups", "refinement"])
def search_strategy(request, monkeypatch):
    """Force small rule sets through each code path that large ones use."""
    if request.param != "single_group":
        monkeypatch.setattr(product, "MAX_SINGLE_GROUP_STATES", 0)
    if request.param == "refinement":
        monkeypatch.setattr(search, "_MAX_DIRECT_EXPANSIONS", 0)


def list_allowed_suffixes(automaton, state, budget, costs=(1, 1, 1)):
    *letter_mask, may_end = automaton.compute_allowed_mask(np.array([state]), budget)[0]
    suffixes = [()] if may_end else []
    for letter in np.flatnonzero(letter_mask):
        next_state = automaton.step(np.array([state]), np.array([letter]))[0]
        continuations = list_allowed_suffixes(automaton, next_state, budget - costs[letter], costs)
        assert continuations, "an allowed letter leads to a dead end"
        suffixes += [(automaton.activities[letter], *suffix) for suffix in continuations]
    return suffixes


def test_masks_allow_exactly_the_suffixes_that_satisfy_the_satisfiable_rules(search_strategy):
    for seed in range(120):
        rng = random.Random(seed)
        formulas = sample_formulas(rng, "abcd", 6)  # Rules can name d, but a suffix cannot contain it.
        automaton = Automaton(Rules(formulas), "abc")
        for _ in range(4):
            prefix = rng.choices("abcdz", k=rng.randint(0, 3))
            budget = rng.randint(0, 4)
            state = automaton.compute_start_state(automaton.encode(prefix), budget)
            _, expected = select_satisfiable_rules_and_suffixes(formulas, prefix, "abc", budget)
            assert set(list_allowed_suffixes(automaton, state, budget)) == set(expected)


def test_the_relaxation_allows_more_steps_but_the_same_suffixes(search_strategy):
    def collect_suffixes(constraint, budget):
        *letter_biases, end_bias = constraint.compute_logit_bias(budget)[0].tolist()
        suffixes = {()} if end_bias == 0 else set()
        for letter in np.flatnonzero(np.isfinite(letter_biases)):
            successor = copy(constraint)
            successor.advance(np.array([0]), np.array([letter]))
            suffixes |= {("abc"[letter], *suffix) for suffix in collect_suffixes(successor, budget - 1)}
        return suffixes

    for seed in range(120):
        rng = random.Random(seed)
        automaton = Automaton(Rules(sample_formulas(rng, "abcd", 6)), "abc")
        budget = rng.randint(1, 4)
        state = automaton.compute_start_state(automaton.encode(rng.choices("abcdz", k=rng.randint(0, 3))), budget)
        constraint = relax_constraint(automaton, np.array([state]), torch.device("cpu"), allow_dead_ends=True)
        expected = set(list_allowed_suffixes(automaton, state, budget))
        assert collect_suffixes(constraint, budget) == expected


def test_a_cached_suffix_is_reused_for_states_that_differ_only_in_unaffected_obligations(monkeypatch):
    other_activities = [f"x{index}" for index in range(20)]
    rules = Rules(["Existence[a]", "Precedence[b, a]", *(f"Absence2[{name}]" for name in other_activities)])
    automaton = Automaton(rules, ["a", "b", *other_activities])
    rng = random.Random(0)
    automaton.compute_start_state(automaton.encode(["x0"]))
    monkeypatch.setattr(search.SuffixSearch, "_search_best_first", None)
    assert (
        len({automaton.compute_start_state(automaton.encode(rng.sample(other_activities, 8))) for _ in range(50)}) == 50
    )


def test_budgets_count_costs(search_strategy):
    costs = {"a": 1, "b": 3, "c": 2}
    for seed in range(60):
        formulas = sample_formulas(random.Random(seed), "abc", 3)
        automaton = Automaton(Rules(formulas), "abc", [1, 3, 2])
        words_within_budget = [word for word in list_words("abc", 6) if sum(map(costs.get, word)) <= 6]
        expected = {
            word for word in words_within_budget if all(evaluate_formula(formula, word) for formula in formulas)
        }
        assert set(list_allowed_suffixes(automaton, automaton.start, 6, [1, 3, 2])) == expected


def test_a_conflict_among_many_independent_rules_is_found():
    unrelated_rules = [f"Existence[x{i}]" for i in range(30)]
    rules = Rules([*unrelated_rules, "Response[a, b]", "Response[b, c]", "Not Succession[a, c]"])
    automaton = Automaton(rules, rules.activities)
    allowed = dict(
        zip([*rules.activities, None], automaton.compute_allowed_mask(np.array([automaton.start]))[0], strict=True)
    )
    assert [name for name, is_allowed in allowed.items() if not is_allowed] == ["a", None]


def test_an_exhausted_expansion_budget_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(search, "_MAX_DIRECT_EXPANSIONS", 1)
    monkeypatch.setattr(search, "MAX_EXPANDED_STATES", 3)
    rules = Rules([f"Existence[x{i}]" for i in range(12)])
    with pytest.raises(LimitError, match="budget of 3 states"):
        rules.validate(rules.activities)
    assert Automaton(rules, rules.activities).compute_start_state([]) != SINK_STATE  # Undecided rules are disabled.
    assert "ran out of its budget" in caplog.text


@pytest.mark.parametrize(
    ("trace", "expected_indices"), [("abccc", []), ("acccc", [1]), ("acbcc", [1]), ("ccccc", [0, 1]), ("abcac", [3])]
)
def test_one_bad_event_does_not_mark_the_rest_of_the_trace(trace, expected_indices):
    automaton = Automaton(Rules(["Init[a]", "Absence2[a]", "Chain Response[a, b]"]), "abc")
    state_path, bad_prefix_indices = automaton.find_bad_prefixes(automaton.encode(trace))
    assert bad_prefix_indices == expected_indices
    assert len(state_path) == 1 + min(expected_indices, default=len(trace))
