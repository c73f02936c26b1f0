import json
import random
import re

import pytest
import torch
from run_agent import run_episodes
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from hf_ltl import InputError, LTLLogitsProcessor, Rules
from tests.agents.transcripts import create_call_message
from tests.decoding.test_text_grammar import create_small_model

RULES = Rules(["Precedence[verify, refund]", "Absence2[refund]"])
PARAMETERS = {"properties": {"note": {"type": "string", "maxLength": 20}}}
TOOLS = [{"name": name, "parameters": PARAMETERS} for name in ("verify", "refund", "refund_status")]


def format_call(name, arguments="{}"):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


def train_tokenizer(marker_kind):
    """The markers are added tokens, special tokens, or plain text whose tokens span their boundaries."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<pad>", "<eos>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([format_call(tool["name"]) for tool in TOOLS], trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>")
    if marker_kind != "text":
        tokenizer.add_tokens(["<tool_call>", "</tool_call>"], special_tokens=marker_kind == "special")
    return tokenizer


TOKENIZERS = {kind: train_tokenizer(kind) for kind in ("text", "added", "special")}


@pytest.fixture(params=TOKENIZERS)
def tokenizer(request):
    return TOKENIZERS[request.param]


def sample_tokenization(tokenizer, text, rng):
    """Cut `text` at random positions, and encode each piece on its own."""
    cuts = sorted(rng.sample(range(len(text)), rng.randrange(len(text))))
    pieces = (text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))
    return [token for piece in pieces for token in tokenizer.encode(piece)]


def is_allowed(tokenizer, tokens, messages=(), rules=RULES):
    processor = LTLLogitsProcessor.for_tool_calls(rules, tokenizer, TOOLS, messages=messages, prompt_length=1)
    sequence = torch.tensor([[*tokenizer.encode("a"), *tokens]])
    return all(
        processor(sequence[:, : index + 1], torch.zeros(1, len(tokenizer)))[0, token].isfinite()
        for index, token in enumerate(tokens)
    )


@pytest.mark.parametrize(
    "text",
    [
        format_call("refund"),
        format_call(r"\u0072efund"),
        format_call("unknown"),
        format_call("verify", '{"other": 1}'),
        format_call("verify", '{"note": "</tool_call>"}'),
        format_call("verify", '{}, "name": "refund"'),
        format_call("verify") + format_call("refund") + "Again: " + format_call("refund"),
        '<tool_call>\n{ "name" : "refund", "arguments": {}}</tool_call>',
        '<tool_call>{"arguments": {}, "name": "refund"}</tool_call>',
        '<<tool_<tool_call>{"name":"refund","arguments":{}}</tool_call>',
    ],
)
def test_no_tokenization_lets_a_forbidden_or_malformed_call_through(tokenizer, text):
    rng = random.Random(0)
    tokenizations = [tokenizer.encode(text), *(sample_tokenization(tokenizer, text, rng) for _ in range(5))]
    assert not any(is_allowed(tokenizer, tokens) for tokens in tokenizations)


def test_allowed_calls_pass_and_count_for_the_rest_of_the_turn(tokenizer):
    calls = [format_call("refund_status"), format_call("verify", '{"note": "refund"}'), format_call("refund")]
    assert is_allowed(tokenizer, tokenizer.encode("I refund. " + "\n".join(calls) + " Done.<eos>"))


def test_the_earlier_turns_decide_what_is_allowed(tokenizer):
    tokens = tokenizer.encode(format_call("refund"))
    messages = [create_call_message("verify")]
    assert is_allowed(tokenizer, tokens, messages)
    assert not is_allowed(tokenizer, tokens, [*messages, {"role": "assistant", "content": format_call("refund")}])


def test_no_call_can_start_if_no_tool_is_allowed(tokenizer):
    rules = [f"Absence[{tool['name']}]" for tool in TOOLS]
    assert not is_allowed(tokenizer, tokenizer.encode("<tool_call>"), rules=rules)


def test_text_outside_of_calls_keeps_its_logits(tokenizer):
    processor = LTLLogitsProcessor.for_tool_calls(RULES, tokenizer, TOOLS, prompt_length=1)
    scores = torch.randn(1, len(tokenizer))
    for text in ("a refund", "a" + format_call("verify"), "a" + format_call("verify") + ' {"name": "'):
        assert torch.equal(processor(torch.tensor([tokenizer.encode(text)]), scores), scores)


@pytest.mark.parametrize("strategy", [{"do_sample": True}, {"num_beams": 3, "length_penalty": 0.0}], ids=str)
def test_an_untrained_model_makes_only_allowed_calls_in_each_conversation(tokenizer, strategy):
    conversations = [[], [create_call_message("verify"), create_call_message("refund")]] * 3
    inputs = tokenizer(["a<tool_call>"] * len(conversations), return_tensors="pt")
    prompt_length = inputs["input_ids"].shape[1]
    tools = [{"name": tool["name"], "parameters": {"properties": {"n": {"enum": [1, 2]}}}} for tool in TOOLS]
    processor = LTLLogitsProcessor.for_tool_calls(
        RULES, tokenizer, tools, messages=conversations, prompt_length=prompt_length
    )
    rows = create_small_model(tokenizer).generate(**inputs, max_new_tokens=90, logits_processor=[processor], **strategy)
    for text in tokenizer.batch_decode(rows):
        assert json.loads(re.search("<tool_call>(.*?)</tool_call>", text, re.DOTALL)[1])["name"] != "refund"


def test_the_example_agent_makes_bad_calls_only_without_the_processor():
    tokenizer = train_tokenizer("added")
    tokenizer.chat_template = "{% for message in messages[-1:] %}{{ message.content }}{% endfor %}"
    model = create_small_model(tokenizer)
    start_token, end_token = tokenizer.convert_tokens_to_ids(["<tool_call>", "</tool_call>"])
    model.resize_token_embeddings(len(tokenizer))
    model.generation_config.sequence_bias = [[[start_token], 20.0], [[end_token], 15.0]]
    kinds = {
        enforce: {kind for episode in run_episodes(model, tokenizer, 8, 3, enforce, 90) for kind in episode}
        for enforce in (False, True)
    }
    assert "unparseable" in kinds[False] and kinds[True] == {"allowed"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": TOOLS[:1]}, "refund"),
        ({"tools": TOOLS + TOOLS}, "the same name"),
        ({"tools": [*TOOLS, {"name": "x", "parameters": {"type": "colour"}}]}, "JSON Schema"),
        ({"end_marker": "<tool_call>"}, "neither marker"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        LTLLogitsProcessor.for_tool_calls(RULES, TOKENIZERS["text"], prompt_length=1, **{"tools": TOOLS} | options)
