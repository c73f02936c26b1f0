"""With any options, `generate` either satisfies the rules or raises an error."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

from hf_ltl import InputError, LTLLogitsProcessor, Rules, SuffixPipeline, activity_tokenizer
from tests.models.tiny import MODEL_KINDS, create_tiny_model
from tests.storage.test_model_directory import FIXTURES

RULES = Rules(["Precedence[Pay, Ship]", "Response[Order, Ship]", "End[Close]"])
PROMPTS = [["Order"], ["Order", "Pay", "Order"], []]
STRATEGIES = [{}, {"do_sample": True, "temperature": 0.5}, {"num_beams": 3}]


@pytest.fixture
def tokenizer():
    return activity_tokenizer(["Order", "Pay", "Ship", "Close"], max_length=10)


def assert_complies(kind, tokenizer, **options):
    inputs = tokenizer(PROMPTS, is_split_into_words=True, padding=True, return_tensors="pt")
    processor = LTLLogitsProcessor(RULES, tokenizer)
    traces = processor.decode(
        create_tiny_model(kind, tokenizer).generate(**inputs, logits_processor=[processor], **options)
    )
    assert [trace[: len(prompt)] for trace, prompt in zip(traces, PROMPTS, strict=True)] == PROMPTS
    assert all(RULES.holds(traces))
    assert set().union(*traces) <= {"Order", "Pay", "Ship", "Close"}


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("strategy", STRATEGIES, ids=str)
def test_padding_with_eos(kind, tokenizer, strategy):
    tokenizer.pad_token = tokenizer.eos_token
    assert_complies(kind, tokenizer, **strategy)
    tokenizer.padding_side = "right"
    with pytest.raises(InputError, match="padded with EOS on the right"):
        LTLLogitsProcessor(RULES, tokenizer)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("strategy", STRATEGIES, ids=str)
@pytest.mark.parametrize("ban_method", ["bad words", "bias"])
def test_a_required_activity_that_is_banned_with_a_finite_score(kind, tokenizer, strategy, ban_method):
    ship_token_id = tokenizer.convert_tokens_to_ids("Ship")
    ban_options = (
        {"bad_words_ids": [[ship_token_id]]}
        if ban_method == "bad words"
        else {"sequence_bias": [[[ship_token_id], -1e12]]}
    )
    assert_complies(kind, tokenizer, remove_invalid_values=True, **ban_options, **strategy)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("prompt", ["Order Pay", "Order, Pay", " Order > Pay "])
def test_a_prompt_in_text_is_read_as_its_activities(kind, tokenizer, prompt):
    generator = pipeline("text-generation", create_tiny_model(kind, tokenizer), tokenizer=tokenizer)
    processor = LTLLogitsProcessor(RULES, tokenizer)
    [output] = generator(prompt, logits_processor=[processor], return_tensors=True)
    [trace] = processor.decode([output["generated_token_ids"]])
    assert trace[:2] == ["Order", "Pay"] and RULES.holds([trace]) == [True]


@given(st.lists(st.text("ab ,.(\\|é\n", min_size=1, max_size=4), min_size=1, max_size=6))
def test_a_name_is_one_token_whatever_the_other_names_are(names):
    tokenizer = activity_tokenizer(names)
    activities = [*names, f"{names[0]} new"]
    ids = tokenizer(activities, is_split_into_words=True, add_special_tokens=False)["input_ids"]
    assert tokenizer.convert_ids_to_tokens(ids) == [*names, tokenizer.unk_token]


def test_the_tokenizer_of_format_1_reads_text_when_suffix_pipeline_loads_it():
    model_directory = FIXTURES / "format-1/gpt"
    prompt = "Register claim, Check policy"
    suffix_pipeline = SuffixPipeline.from_pretrained(model_directory)
    text_pipeline = pipeline("text-generation", str(model_directory))
    assert suffix_pipeline.tokenizer.tokenize(prompt) == ["Register claim", "Check policy"]
    with pytest.raises(InputError, match="one unknown activity"):
        text_pipeline(prompt, logits_processor=[LTLLogitsProcessor(suffix_pipeline.rules, text_pipeline.tokenizer)])


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_our_models_refuse_the_paged_cache(kind, tokenizer, tmp_path):
    model = create_tiny_model(kind, tokenizer)
    SuffixPipeline(model, tokenizer).save_pretrained(tmp_path)
    inputs = tokenizer(PROMPTS[:1], is_split_into_words=True, return_tensors="pt")
    for candidate_model in (model, SuffixPipeline.from_pretrained(tmp_path).model):
        with pytest.raises(ValueError, match="call no logits processor"):
            candidate_model.generate(**inputs, cache_implementation="paged")
