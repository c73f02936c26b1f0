import random

import pytest
import torch

from hf_ltl import InputError, LTLLogitsProcessor, Rules, activity_tokenizer, new_model
from tests.logic.oracle import evaluate_formula, sample_formulas, select_satisfiable_rules_and_suffixes

TOKENIZER = activity_tokenizer(list("abc"))
STRATEGIES = [
    {},
    {"do_sample": True, "num_return_sequences": 4},
    {"do_sample": True, "temperature": 3.0, "top_k": 2, "top_p": 0.5},
    {"do_sample": True, "min_new_tokens": 3, "no_repeat_ngram_size": 1, "repetition_penalty": 2.0},
    {"num_beams": 4},
    {"num_beams": 3, "early_stopping": True, "length_penalty": 2.0},
    {"num_beams": 3, "do_sample": True},
]


def create_small_model(kind):
    torch.manual_seed(0)
    return new_model(kind, TOKENIZER, hidden_size=16)


def encode_prefixes(prefixes):
    return TOKENIZER(prefixes, is_split_into_words=True, padding=True, return_tensors="pt")


def generate_suffixes(model, processor, prefixes, **strategy):
    inputs = encode_prefixes(prefixes).to(model.device)
    output = model.generate(**inputs, max_length=processor.max_length, logits_processor=[processor], **strategy)
    rows = output[:, inputs["input_ids"].shape[1] :].tolist()
    assert all(TOKENIZER.eos_token_id in row for row in rows), "a trace did not end"
    return [tuple(TOKENIZER.convert_ids_to_tokens(row[: row.index(TOKENIZER.eos_token_id)])) for row in rows]


@pytest.mark.filterwarnings("ignore:Unfeasible length")
@pytest.mark.parametrize("kind", ["lstm", "gpt"])
def test_every_generation_ends_within_max_length_and_satisfies_the_rules(kind):
    model = create_small_model(kind)
    compliant_count = 0
    for seed in range(110):
        rng = random.Random(f"{kind}{seed}")
        formulas = sample_formulas(rng, "abc", 3)
        max_events = rng.randint(1, 4)
        prefixes = [rng.choices("abc", k=rng.randint(0, 3)) for _ in range(10)]
        max_length = max(map(len, prefixes)) + max_events + 2
        processor = LTLLogitsProcessor(Rules(formulas), TOKENIZER, max_length=max_length)
        expected = [
            select_satisfiable_rules_and_suffixes(formulas, prefix, "abc", max_events)[1] for prefix in prefixes
        ]
        for strategy in STRATEGIES:
            results = generate_suffixes(model, processor, prefixes, **strategy)
            for row, suffix in enumerate(results):
                prefix_index = row * len(prefixes) // len(results)
                assert suffix in expected[prefix_index], (Rules(formulas), prefixes[prefix_index], strategy)
                compliant_count += all(
                    evaluate_formula(formula, (*prefixes[prefix_index], *suffix)) for formula in formulas
                )
    assert compliant_count >= 5000  # For each model, from the prefixes that have a compliant suffix.


@pytest.mark.parametrize("assistant_option", ["assistant_model", "prompt_lookup_num_tokens"])
def test_assisted_decoding_which_can_shorten_the_sequence(assistant_option):
    rules = Rules(["Alternate Response[a, b]", "Existence3[c]"])
    model = create_small_model("gpt")
    processor = LTLLogitsProcessor(rules, TOKENIZER, max_length=12)
    option = {assistant_option: new_model("gpt", TOKENIZER) if assistant_option == "assistant_model" else 2}
    for prefix in (["a"], ["a", "b", "a"], ["c", "a", "b", "c", "a"]):
        for do_sample in (False, True):
            (suffix,) = generate_suffixes(model, processor, [prefix], do_sample=do_sample, **option)
            assert rules.holds([[*prefix, *suffix]]) == [True]


def test_the_limit_defaults_to_the_tokenizers():
    tokenizer = activity_tokenizer([["a", "b", "a"]])
    model = new_model("lstm", tokenizer)
    inputs = tokenizer([[]], is_split_into_words=True, return_tensors="pt")
    output = model.generate(**inputs, logits_processor=[LTLLogitsProcessor(["Existence6[b]"], tokenizer)])
    assert tokenizer.convert_ids_to_tokens(output[0]) == [tokenizer.bos_token, *"bbbbbb", tokenizer.eos_token]


def test_an_unknown_activity_in_the_prompt_is_an_event():
    processor = LTLLogitsProcessor(["X a & X last"], TOKENIZER, max_length=9)
    assert generate_suffixes(create_small_model("lstm"), processor, [["new"]]) == [("a",)]


def test_a_name_that_the_tokenizer_lacks_gets_a_warning(caplog):
    LTLLogitsProcessor(["F aa"], TOKENIZER)
    assert "'aa', which the tokenizer lacks" in caplog.text


def test_decode_gives_complete_traces_or_none():
    eos = TOKENIZER.eos_token
    rows = encode_prefixes([["a", "b", eos], ["c", eos], ["a", "b"]])["input_ids"]
    assert LTLLogitsProcessor([], TOKENIZER).decode(rows) == [["a", "b"], ["c"], None]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_allowed_scores_and_the_callers_tensor_are_unchanged(dtype):
    scores = torch.arange(7, dtype=dtype)[None]
    masked = LTLLogitsProcessor(["G !b"], TOKENIZER)(encode_prefixes([["a"]])["input_ids"], scores)
    assert masked.dtype == dtype
    assert masked[0].tolist() == [-torch.inf, -torch.inf, 2, -torch.inf, 4, -torch.inf, 6]  # EOS, a and c
    assert scores[0].tolist() == list(range(7))


def test_a_single_row_is_not_mistaken_for_a_batch_with_the_same_bytes():
    """A batch's tokens are cast to a narrower dtype, so eight rows have as many bytes as a single row."""
    processor = LTLLogitsProcessor(["F a"], TOKENIZER, 30)
    row = encode_prefixes([["a", "b"]])["input_ids"]
    processor(row[:, :2].view(torch.uint8).view(8, 2).long(), torch.zeros(8, 7))
    assert processor(row, torch.zeros(1, 7))[0, TOKENIZER.eos_token_id] == 0


def test_a_rule_with_times_is_rejected_with_an_alternative():
    rules = Rules(["Init[a]", "Response[a, b] within 1h"])
    with pytest.raises(InputError, match=r"sees no times.*within 1h.*rules\.implied"):
        LTLLogitsProcessor(rules, TOKENIZER, 9)
    with pytest.raises(InputError, match="sees no times"):
        LTLLogitsProcessor.for_text(rules, TOKENIZER, ["a", "b"], prompt_length=0, max_length=9, eos_token_id=0)
    assert LTLLogitsProcessor(rules.implied, TOKENIZER, 9).max_length == 9


def test_a_prompt_that_reaches_max_length_is_rejected():
    with pytest.raises(InputError, match="max_length of 3"):
        LTLLogitsProcessor(["F a"], TOKENIZER, max_length=3)(
            encode_prefixes([["b", "b"]])["input_ids"], torch.zeros(1, 7)
        )


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["lstm", "gpt"])
def test_on_a_gpu(kind):
    rules = Rules(["Response[a, b]", "End[c]"])
    processor = LTLLogitsProcessor(rules, TOKENIZER, max_length=8)
    for strategy in STRATEGIES:
        for suffix in generate_suffixes(create_small_model(kind).cuda(), processor, [["a"]], **strategy):
            assert rules.holds([["a", *suffix]]) == [True]
