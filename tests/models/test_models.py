import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_ltl import InputError, activity_tokenizer, new_model
from hf_ltl.models import modeling_lstm
from hf_ltl.models.prefill import prefill
from hf_ltl.models.tokenizer import Vocabulary
from tests.models.tiny import create_tiny_model

TOKENIZER = activity_tokenizer(list("abcd"))
PREFIXES = [list("abcabcdabcdabbbbacd"), [], list("dd"), list("abcdabcda"), list("ca")]


@pytest.fixture(params=["lstm", "gpt"])
def model(request):
    torch.manual_seed(0)
    return new_model(request.param, TOKENIZER).double()


def encode_prefixes(prefixes, **options):
    return TOKENIZER(prefixes, is_split_into_words=True, padding=True, return_tensors="pt", **options)


@pytest.mark.parametrize("use_cache", [False, True])
def test_padding_on_the_right_changes_nothing(model, use_cache):
    logits = model(**encode_prefixes(PREFIXES, padding_side="right"), use_cache=use_cache).logits
    for row, prefix in zip(logits, PREFIXES, strict=True):
        torch.testing.assert_close(row[: len(prefix) + 1], model(**encode_prefixes([prefix])).logits[0])


@pytest.mark.parametrize("num_beams", [1, 3])
def test_generate_is_the_same_with_left_padding_and_without_a_cache(model, num_beams):
    def generate_tokens(prefixes, **options):
        settings = {"max_length": None, "max_new_tokens": 6, "min_new_tokens": 6, "num_beams": num_beams}
        return model.generate(**encode_prefixes(prefixes), **settings, **options)[:, -6:].tolist()

    assert generate_tokens(PREFIXES) == [generate_tokens([prefix], use_cache=False)[0] for prefix in PREFIXES]


def test_default_generate_emits_only_activities_and_eos(model):
    output = model.generate(**encode_prefixes([["a"]]), do_sample=True, max_length=3, num_return_sequences=200)
    assert set(output[:, -1].tolist()) == set(Vocabulary(TOKENIZER).output_token_ids)


def test_cached_decoding_matches_a_full_forward_pass(model):
    vocabulary = Vocabulary(TOKENIZER)
    state = prefill(model, [vocabulary.encode(prefix) for prefix in PREFIXES], vocabulary.output_token_ids)
    state.reorder_cache(np.array([3, 1, 3]))
    state.decode_one_token(state.output_token_embeds[[0, 1, 2]])
    for logits, trace in zip(state.logits, [[*PREFIXES[3], "a"], ["b"], [*PREFIXES[3], "c"]], strict=True):
        torch.testing.assert_close(logits, model(**encode_prefixes([trace])).logits[0, -1, vocabulary.output_token_ids])


def test_saving_and_loading_through_the_auto_classes(model, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(**encode_prefixes(PREFIXES)).logits, model(**encode_prefixes(PREFIXES)).logits)
    assert loaded.generation_config.max_length == TOKENIZER.model_max_length


def test_names_with_special_characters_round_trip_through_the_tokenizer(tmp_path):
    names = ["<eos>", "ER Triage", " padded ", "a, b", "שלום", "[UNK]", "two\nlines"]
    activity_tokenizer(names).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    input_ids = tokenizer(names, is_split_into_words=True)["input_ids"]
    assert tokenizer.convert_ids_to_tokens(input_ids) == [tokenizer.bos_token, *names]
    assert sorted(Vocabulary(tokenizer).activities) == sorted(names)


@pytest.mark.parametrize("names", [[], ["a", ""], ["a\x1fb"]])
def test_invalid_activity_names_are_refused(names):
    with pytest.raises(InputError):
        activity_tokenizer(names)


def test_unknown_kinds_and_settings_are_refused():
    with pytest.raises(InputError, match="'lstm' or 'gpt'"):
        new_model("rnn", TOKENIZER)
    with pytest.raises(InputError, match="no setting 'width'"):
        new_model("lstm", TOKENIZER, width=3)


def test_under_autocast_the_lstm_s_state_keeps_its_precision():
    model = create_tiny_model("lstm", activity_tokenizer(["a"]))
    input_ids = torch.tensor([[1, 4, 4]])
    expected = model(input_ids).cache.state
    with torch.autocast("cpu", torch.bfloat16):
        output = model(input_ids)
    assert output.logits.dtype == torch.bfloat16
    torch.testing.assert_close(output.cache.state, expected, rtol=0, atol=0)


def test_the_lstm_raises_instead_of_discarding_its_state(monkeypatch):
    model = create_tiny_model("lstm", activity_tokenizer(["a"]))
    input_ids = torch.tensor([[1]])
    with pytest.raises(ValueError, match="passed as `cache`"):
        model(input_ids, past_key_values=model(input_ids).cache)
    monkeypatch.setattr(modeling_lstm.transformers, "__version__", "5.2.0")
    with pytest.raises(ValueError, match=r"needs transformers 5\.27"):
        type(model)(model.config)
