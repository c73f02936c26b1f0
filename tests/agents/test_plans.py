import random

import pytest
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer

from hf_ltl import InputError, Rules
from tests.decoding.test_text_grammar import BYTE_TOKENIZER, generate_plans
from tests.logic.oracle import evaluate_formula, list_words, sample_formulas

NAMES = ["pay", "payment", 'prüfen "x"']
BACKEND = from_tokenizer(BYTE_TOKENIZER)


def is_accepted(matcher, text):
    matcher = matcher.deep_copy()
    tokens = BYTE_TOKENIZER.encode(text)
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


@pytest.mark.parametrize("seed", range(40))
def test_llguidance_accepts_a_plan_exactly_when_the_rules_hold(seed):
    rng = random.Random(seed)
    formulas = sample_formulas(rng, NAMES, max_count=2)
    history = rng.choices(NAMES, k=rng.choice([0, 0, 2]))
    separator = rng.choice([", ", "\n", " -> "])
    plans = list_words(NAMES, 4)
    expected = [all(evaluate_formula(formula, [*history, *plan]) for formula in formulas) for plan in plans]
    try:
        grammar = Rules(formulas).to_grammar(NAMES, history, separator)
    except InputError:
        assert not any(expected)
        return
    matcher = LLMatcher(BACKEND, grammar, log_level=0)
    assert not matcher.is_error()
    assert [is_accepted(matcher, separator.join(plan)) for plan in plans] == expected


def test_a_grammar_with_too_many_states_is_refused():
    names = [f"step {index}" for index in range(12)]
    with pytest.raises(InputError, match="states"):
        Rules([f"Existence[{name}]" for name in names]).to_grammar(names)


def test_a_generated_plan_continues_the_history():
    rules = ["Precedence[verify, pay]", "Absence2[verify]", "Existence[pay]"]
    options = {"history": ["verify"]}
    processor, rows, _ = generate_plans(
        BYTE_TOKENIZER, ["a"] * 20, 20, rules, ["verify", "pay"], options, do_sample=True
    )
    assert {name for plan in processor.decode(rows) for name in plan} == {"pay"}
