import random

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from hf_ltl import InputError, LTLLogitsProcessor, Rules
from tests.logic.oracle import evaluate_formula, list_words, sample_formulas

NAMES = ["pay", "payment", "pay back", "ship order", "prüfen"]
SEPARATORS = [", ", ",", "\n", " -> ", " then "]
CORPUS = ["pay, pay back, ship order\npay -> ship then pay,order. a 0 Plan: payment ü f n"] * 3
RULES = ['Response[pay, "ship order"]', "Existence[prüfen]", "Absence2[payment]"]


def train_bpe_tokenizer(kind):
    """Train a byte-level tokenizer as in GPT-2, or one as in SentencePiece, which prepends a space to any text."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    if kind == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        vocab_size = 275
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        backend.decoder = decoders.Metaspace()
        alphabet = []
        vocab_size = 44
    special_tokens = ["<pad>", "<eos>", "<unk>", "<turn>"]
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>", padding_side="left"
    )


TOKENIZERS = {kind: train_bpe_tokenizer(kind) for kind in ("bytes", "pieces")}
BYTE_TOKENIZER = TOKENIZERS["bytes"]


@pytest.fixture(params=TOKENIZERS)
def tokenizer(request):
    return TOKENIZERS[request.param]


def create_small_model(tokenizer):
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer) + 5, "n_embd": 16, "n_layer": 1, "n_head": 2}  # embeddings are often padded
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=1, pad_token_id=0)).eval()


def generate_plans(tokenizer, prompts, max_new_tokens, rules=RULES, names=NAMES, options=None, **strategy):
    """Return the processor, the sequences, and the generated text of each, including EOS and padding."""
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    prompt_length = inputs["input_ids"].shape[1]
    processor = LTLLogitsProcessor.for_text(
        rules, tokenizer, names, prompt_length=prompt_length, max_new_tokens=max_new_tokens, **options or {}
    )
    rows = create_small_model(tokenizer).generate(
        **inputs, max_new_tokens=max_new_tokens, logits_processor=[processor], **strategy
    )
    return processor, rows, tokenizer.batch_decode(rows[:, prompt_length:])


def enumerate_language(processor, tokenizer):
    """Return every finished sequence that the processor allows after the prompt "a"."""
    rows = torch.tensor([tokenizer.encode("a")[-1:]])
    finished_rows = []
    while len(rows):
        parents, tokens = processor(rows, torch.zeros(len(rows), len(tokenizer))).isfinite().nonzero().T
        assert len(parents.unique()) == len(rows), "a dead end"
        rows = torch.cat([rows[parents], tokens[:, None]], dim=1)
        finished_rows += rows[tokens == tokenizer.eos_token_id].tolist()
        rows = rows[tokens != tokenizer.eos_token_id]
    return finished_rows


def count_plan_tokens(tokenizer, plan, separator):
    """Return the minimum number of new tokens for `plan`, including EOS, with each name's canonical tokenization."""

    def count_tokens(text):
        pairs = [(tokenizer.encode(context), tokenizer.encode(context + text)) for context in ("a", "0", "\n")]
        return next(len(extended) - len(context) for context, extended in pairs if extended[: len(context)] == context)

    return (
        min(count_tokens(plan[0]), count_tokens(f" {plan[0]}"))
        + sum(count_tokens(separator + name) for name in plan[1:])
        + 1
    )


def test_the_names_take_several_tokens_and_share_prefixes(tokenizer):
    short, longer, spaced = (tokenizer.encode(f" {name}") for name in NAMES[:3])
    assert short == longer[: len(short)] == spaced[: len(short)]
    assert min(len(longer), len(spaced)) > len(short)


@pytest.mark.parametrize("separator", SEPARATORS)
def test_exactly_the_compliant_plans_that_fit_can_be_generated(tokenizer, separator):
    outcomes = set()
    for seed in range(15):
        rng = random.Random(f"{separator}{seed}")
        names = rng.sample(NAMES, 3)
        formulas = sample_formulas(rng, names, 2)
        max_new_tokens = rng.randint(2, 14)
        token_counts = {plan: count_plan_tokens(tokenizer, plan, separator) for plan in list_words(names, 2)}
        added_token_counts = {name: token_counts[name, name] - token_counts[name,] for name in names}
        max_new_tokens = min(
            max_new_tokens, 4 * min(added_token_counts.values()) + 1
        )  # so that no plan has more than four names
        expected = {
            plan
            for plan in list_words(names, 4)
            if token_counts[plan[:1]] + sum(map(added_token_counts.get, plan[1:])) <= max_new_tokens
            and all(evaluate_formula(rule, plan) for rule in formulas)
        }
        outcomes.add(bool(expected))
        options = {"prompt_length": 1, "max_new_tokens": max_new_tokens, "separator": separator}
        if not expected:
            with pytest.raises(InputError, match="no plan"):
                LTLLogitsProcessor.for_text(Rules(formulas), tokenizer, names, **options)
            continue
        processor = LTLLogitsProcessor.for_text(Rules(formulas), tokenizer, names, **options)
        rows = enumerate_language(processor, tokenizer)
        assert max(map(len, rows)) <= 1 + max_new_tokens
        plans = [tokenizer.decode(row[:-1])[1:].removeprefix(" ").split(separator) for row in rows]
        assert set(map(tuple, plans)) == expected, (Rules(formulas), names, max_new_tokens)
        assert [processor.decode([row])[0] for row in rows] == plans
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "strategy",
    [
        {},
        {"do_sample": True, "num_return_sequences": 8},
        {"do_sample": True, "temperature": 3.0, "top_k": 2, "top_p": 0.5},
        {"do_sample": True, "min_new_tokens": 29, "no_repeat_ngram_size": 1, "repetition_penalty": 2.0},
        {"num_beams": 4, "num_return_sequences": 4},
        {"num_beams": 3, "do_sample": True},
    ],
)
def test_every_strategy_ends_a_compliant_plan_after_padded_free_text(tokenizer, strategy):
    prompts = ["Plan:", "payment, payment, pay<eos> Plan:\n", "pay"]  # names and EOS in a prompt are no events
    processor, rows, texts = generate_plans(tokenizer, prompts, 30, **strategy)
    assert all("<eos>" in text for text in texts)
    plans = [text.partition("<eos>")[0].strip().split(", ") for text in texts]
    assert all(Rules(RULES).holds(plans))
    assert set().union(*plans) <= set(NAMES)
    assert processor.decode(rows) == plans


@pytest.mark.parametrize("do_sample", [False, True])
def test_prompt_lookup_which_can_shorten_the_sequence(do_sample):
    prompts = ["pay, payment, payment, pay, prüfen, pay"]
    processor, rows, _ = generate_plans(BYTE_TOKENIZER, prompts, 30, prompt_lookup_num_tokens=4, do_sample=do_sample)
    assert Rules(RULES).holds(processor.decode(rows)) == [True]


def test_max_new_tokens_so_large_that_masks_are_shared():
    processor, rows, _ = generate_plans(BYTE_TOKENIZER, ["Plan:"] * 4, 150, do_sample=True, min_new_tokens=149)
    assert rows.shape[1] > 140
    assert all(Rules(RULES).holds(processor.decode(rows)))


@pytest.mark.parametrize("strategy", [{}, {"do_sample": True}, {"num_beams": 8}])
def test_the_minimum_max_new_tokens_is_reported_and_sufficient(tokenizer, strategy):
    rules = ["Init[payment]", "End[prüfen]"]
    plan = ["payment", "prüfen"]
    shortest = count_plan_tokens(tokenizer, plan, ", ")
    with pytest.raises(InputError, match=f"the shortest takes {shortest},"):
        generate_plans(tokenizer, ["Plan:"], shortest - 1, rules)
    processor, rows, _ = generate_plans(tokenizer, ["Plan:"], shortest, rules, **strategy)
    assert processor.decode(rows) == [plan]


def test_surplus_beams_never_decode_to_a_wrong_plan():
    max_new_tokens = count_plan_tokens(BYTE_TOKENIZER, ["payment"], ", ")
    for do_sample in (False, True):
        beams = {"num_beams": 6, "num_return_sequences": 6, "do_sample": do_sample}
        processor, rows, _ = generate_plans(BYTE_TOKENIZER, ["Plan:"], max_new_tokens, ["F payment"], **beams)
        best, *others = processor.decode(rows)
        assert best == ["payment"]
        assert all(plan in (None, best) for plan in others)


def test_any_of_several_eos_tokens_ends_a_plan():
    eos_token_ids = BYTE_TOKENIZER.convert_tokens_to_ids(["<eos>", "<turn>"])
    processor, rows, texts = generate_plans(
        BYTE_TOKENIZER,
        ["Plan:"] * 32,
        30,
        options={"eos_token_id": eos_token_ids},
        eos_token_id=eos_token_ids,
        do_sample=True,
    )
    assert {text.replace("<pad>", "").rpartition("<")[2] for text in texts} == {"eos>", "turn>"}
    assert all(Rules(RULES).holds(processor.decode(rows)))


def test_one_processor_serves_prompts_of_one_length():
    processor = LTLLogitsProcessor.for_text(RULES, BYTE_TOKENIZER, NAMES, prompt_length=12, max_length=40)
    model = create_small_model(BYTE_TOKENIZER)

    def generate_plan(prompt, length):
        inputs = BYTE_TOKENIZER([prompt], padding="max_length", max_length=length, return_tensors="pt")
        output = model.generate(**inputs, max_length=40, logits_processor=[processor], return_dict_in_generate=True)
        return processor.decode(output)[0]

    assert Rules(RULES).holds([generate_plan("Plan:", 12), generate_plan("order", 12)]) == [True, True]
    for length in (11, 13):
        with pytest.raises(InputError, match=f"a prompt of {length} tokens does not match"):
            generate_plan("Plan:", length)


@pytest.mark.parametrize("text", ["pay", "pay<eos>", "prüfen", "prüfen, <eos>", "prüfen, order<eos>", "<eos>"])
def test_decode_gives_none_unless_a_compliant_plan_has_ended(text):
    processor = LTLLogitsProcessor.for_text(RULES, BYTE_TOKENIZER, NAMES, prompt_length=0, max_new_tokens=30)
    assert processor.decode([BYTE_TOKENIZER.encode("prüfen<eos>")]) == [["prüfen"]]
    assert processor.decode([BYTE_TOKENIZER.encode(text)]) == [None]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_new_tokens": None}, "either max_new_tokens or max_length"),
        ({"max_length": 40}, "either max_new_tokens or max_length"),
        ({"max_new_tokens": 0}, "allows no new token"),
        ({"prompt_length": -1}, "prompt_length must be"),
        ({"prompt_length": torch.Size([1, 3])}, "prompt_length must be"),
        ({"activities": "pay"}, "a list of names"),
        ({"activities": []}, "a list of names"),
        ({"activities": [*NAMES, ""]}, "cannot be an activity"),
        ({"activities": [*NAMES, " x"]}, "cannot be an activity"),
        ({"activities": [*NAMES, 7]}, "cannot be an activity"),
        ({"activities": [NAMES]}, "cannot be an activity"),
        ({"activities": [*NAMES, "wait, see"]}, "separator"),
        ({"activities": [*NAMES, "x-"], "separator": "--"}, "separator"),
        ({"activities": [*NAMES, "<eos>"]}, "cannot write"),
        ({"activities": [*NAMES, "支払"], "tokenizer": TOKENIZERS["pieces"]}, "cannot write"),
        ({"separator": ""}, "separator"),
        ({"eos_token_id": []}, "needs an EOS token"),
        ({"eos_token_id": "<eos>"}, "needs an EOS token"),
        ({"rules": ["F paymant"]}, "nearest are 'payment'"),
        ({"rules": ["F payment", "F pay", "G !pay"]}, r"one of:\n  F pay\n  G !pay$"),
    ],
)
def test_an_invalid_argument_gets_a_specific_message(overrides, message):
    arguments = {
        "rules": RULES,
        "tokenizer": BYTE_TOKENIZER,
        "activities": NAMES,
        "prompt_length": 3,
        "max_new_tokens": 30,
    }
    with pytest.raises(InputError, match=message):
        LTLLogitsProcessor.for_text(**arguments | overrides)


def test_an_unseen_activity_may_be_one_that_never_occurs():
    options = {"allow_unseen_activities": True}
    processor, rows, _ = generate_plans(
        BYTE_TOKENIZER, ["Plan:"] * 8, 20, ["Response[pay, refund]"], options=options, do_sample=True
    )
    assert "pay" not in set().union(*processor.decode(rows))


def test_a_subword_tokenizer_needs_for_text(tokenizer):
    with pytest.raises(InputError, match="for_text"):
        LTLLogitsProcessor(RULES, tokenizer)


def test_a_name_may_be_listed_twice():
    processor, rows, _ = generate_plans(BYTE_TOKENIZER, ["Plan:"], 12, ["End[pay]"], ["pay", "payment", "pay"])
    assert processor.decode(rows)[0][-1] == "pay"


def test_a_model_with_fewer_tokens_than_the_tokenizer_is_refused():
    processor = LTLLogitsProcessor.for_text(RULES, BYTE_TOKENIZER, NAMES, prompt_length=1, max_new_tokens=30)
    with pytest.raises(InputError, match="only 50 tokens"):
        processor(torch.tensor([[9]]), torch.zeros(1, 50))
