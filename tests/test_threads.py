"""Objects that are shared between threads return the same results as when they are called sequentially."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from hf_ltl import LTLLogitsProcessor, Rules, SuffixPipeline, activity_tokenizer
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from tests.models.tiny import MODEL_KINDS, create_tiny_model

TRACES = simulate_claims(60, noise=0.2).traces
TOKENIZER = activity_tokenizer(TRACES)
PREFIXES = [trace[: 1 + case_index % 6] for case_index, trace in enumerate(TRACES)]


@pytest.fixture(autouse=True)
def frequent_thread_switching():
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(original_interval)


def assert_thread_safe(create_instance, call_instance, prefixes, num_rounds):
    """Assert that `call_instance(instance, prefix)` gives the same results from four threads as from one."""
    unshared_instance = create_instance()
    expected = [call_instance(unshared_instance, prefix) for prefix in prefixes]
    for _ in range(num_rounds):
        shared_instance = create_instance()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(call_instance, [shared_instance] * len(prefixes), prefixes)) == expected


@pytest.mark.parametrize("model_type", MODEL_KINDS)
def test_a_pipeline_is_thread_safe(model_type):
    model = create_tiny_model(model_type, TOKENIZER)
    assert_thread_safe(lambda: SuffixPipeline(model, TOKENIZER, CLAIM_RULES), SuffixPipeline.__call__, PREFIXES[:8], 6)


def test_rules_are_thread_safe():
    def explain_prefix(rules, prefix):
        explanation = rules.explain(prefix, running=True)
        rule_count = None  # The rules that the completed trace satisfies, plus those that the prefix violates.
        if explanation.ending is not None:
            rule_count = rules.verdicts([prefix + explanation.ending]).sum() + len(explanation.broken)
        return (
            explanation.broken,
            explanation.owed,
            explanation.conflict,
            rule_count,
            rules.holds([prefix]),
            rules.conflict(),
        )

    assert_thread_safe(lambda: Rules(CLAIM_RULES), explain_prefix, PREFIXES, 20)


def test_a_logits_processor_is_thread_safe():
    model = create_tiny_model("lstm", TOKENIZER)

    def generate_suffix(processor, prefix):
        input_ids = TOKENIZER([prefix], is_split_into_words=True)["input_ids"]
        return processor.decode(model.generate(torch.tensor(input_ids), num_beams=2, logits_processor=[processor]))

    assert_thread_safe(lambda: LTLLogitsProcessor(CLAIM_RULES, TOKENIZER), generate_suffix, PREFIXES[:8], 4)


def test_objects_with_locks_can_be_copied_and_pickled():
    rules = Rules(CLAIM_RULES)
    rules.explain(PREFIXES[0], running=True)
    assert pickle.loads(pickle.dumps(rules)) == copy.deepcopy(rules) == rules
    assert copy.deepcopy(LTLLogitsProcessor(rules, TOKENIZER, 9)).max_length == 9
