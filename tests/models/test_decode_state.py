import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from hf_ltl import activity_tokenizer
from hf_ltl.models.decode_state import DecodeState
from hf_ltl.models.lstm_state import FusedLSTMCache
from hf_ltl.models.prefill import prefill
from hf_ltl.models.presets import get_special_token_ids
from hf_ltl.models.slot_cache import SlotCache
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.models.transformer_state import GPT2DecodeState, Phi3DecodeState
from tests.models.tiny import MODEL_KINDS, create_tiny_model

TOKENIZER = activity_tokenizer(list("abc"), max_length=60)
VOCABULARY = Vocabulary(TOKENIZER)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("prefixes", [["", "abcab", "c"], ["ab", "ca"]], ids=["padded", "even"])
@pytest.mark.parametrize("is_grad_enabled", [False, True])
def test_rows_that_branch_terminate_and_reorder_get_the_logits_of_a_full_forward_pass(kind, prefixes, is_grad_enabled):
    check_random_branching(kind, prefixes, is_grad_enabled)


@pytest.mark.parametrize("min_length", [0, 9, 20])
@pytest.mark.parametrize("prefixes", [["", "abcab", "c", "bb", "cab"], ["ab"]], ids=["padded", "one"])
def test_a_gpt_switches_to_the_slot_cache_at_any_step(monkeypatch, prefixes, min_length):
    monkeypatch.setattr("hf_ltl.models.transformer_state._SLOT_CACHE_MIN_LENGTH", min_length)
    assert isinstance(check_random_branching("gpt", prefixes, is_grad_enabled=False).cache, SlotCache)


@pytest.mark.parametrize("num_layers", [1, 2, 3])
def test_an_lstm_steps_its_rows_in_blocks(monkeypatch, num_layers):
    monkeypatch.setattr("hf_ltl.models.lstm_state._BLOCK_SIZE", 3)
    state = check_random_branching("lstm", ["", "abcab", "c"], is_grad_enabled=False, num_hidden_layers=num_layers)
    assert isinstance(state.cache, FusedLSTMCache)


@pytest.mark.parametrize("min_length", [0, 9, 512])
@pytest.mark.parametrize(
    ("model_type", "settings", "state_class"),
    [
        ("gpt2", {}, GPT2DecodeState),
        ("phi3", {"num_key_value_heads": 2}, Phi3DecodeState),
        ("phi3", {"num_key_value_heads": 4}, Phi3DecodeState),
        ("phi3", {"partial_rotary_factor": 0.5}, DecodeState),
    ],
)
def test_other_transformers_get_the_logits_of_a_full_forward_pass(
    monkeypatch, min_length, model_type, settings, state_class
):
    monkeypatch.setattr("hf_ltl.models.transformer_state._SLOT_CACHE_MIN_LENGTH", min_length)
    sizes = {"vocab_size": len(TOKENIZER), "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model(
        model_type, intermediate_size=8, **sizes, **get_special_token_ids(TOKENIZER), **settings
    )
    model = AutoModelForCausalLM.from_config(config)
    assert type(check_model(model, ["", "abcab", "c"], is_grad_enabled=False)) is state_class


def check_random_branching(kind, prefixes, is_grad_enabled, **sizes):
    return check_model(create_tiny_model(kind, TOKENIZER, **sizes), prefixes, is_grad_enabled)


def check_model(model, prefixes, is_grad_enabled):
    model.eval()
    rng = np.random.default_rng(0)
    for weight in model.parameters():
        weight.data.normal_(0, 0.4)
    rows = [VOCABULARY.encode(prefix) for prefix in prefixes]
    with torch.set_grad_enabled(is_grad_enabled):
        state = prefill(model, rows, VOCABULARY.output_token_ids)
        for _ in range(22):
            parent_indices = rng.integers(len(rows), size=rng.integers(1, 9))
            output_indices = rng.integers(3, size=len(parent_indices))
            state.advance(parent_indices, output_indices)
            token_ids = [VOCABULARY.output_token_ids[index] for index in output_indices]
            rows = [[*rows[parent], token_id] for parent, token_id in zip(parent_indices, token_ids, strict=True)]
            expected = torch.stack(
                [model(torch.tensor([row])).logits[0, -1, VOCABULARY.output_token_ids] for row in rows]
            )
            torch.testing.assert_close(state.logits, expected, atol=1e-4, rtol=0)
    return state
