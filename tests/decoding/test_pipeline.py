import json
import math
import random

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import pipeline

from hf_ltl import InputError, LTLLogitsProcessor, LTLModel, Rules, SuffixPipeline, activity_tokenizer, new_model
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.manifest import Manifest
from tests.logic.oracle import evaluate_formula, list_words, sample_formulas, select_satisfiable_rules_and_suffixes
from tests.models.tiny import MODEL_KINDS, create_tiny_model

TOKENIZER = activity_tokenizer(list("abc"), max_length=10)
DECODINGS = ["consensus", "greedy", "sample", "beam"]
RULES = ["Response[a, b]", "Not Chain Succession[b, c]", "Existence[c]"]
PREFIXES = [[], ["a"], ["b", "c"], ["c", "a", "a"], ["c", "c", "b", "a", "b"]]


def create_random_model(kind):
    """Return an untrained model with weights that are large enough for its output to depend on the prefix."""
    model = create_tiny_model(kind, TOKENIZER)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(0, 0.7)
    return model


def create_pipeline(kind="lstm", rules=RULES, **options):
    return SuffixPipeline(create_random_model(kind), TOKENIZER, rules=rules, device="cpu", **options)


@torch.no_grad()
def compute_next_probs(model, prefix):
    logits = model(**TOKENIZER([list(prefix)], is_split_into_words=True, return_tensors="pt")).logits[0, -1]
    choices = TOKENIZER.convert_tokens_to_ids([*"abc", TOKENIZER.eos_token])
    return dict(zip([*"abc", None], logits[choices].softmax(0).tolist(), strict=True))


def compute_probability(model, prefix, suffix):
    choices = [*suffix, None]
    return math.prod(compute_next_probs(model, [*prefix, *suffix[:index]])[name] for index, name in enumerate(choices))


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_every_decoding_ends_within_max_events_and_satisfies_the_satisfiable_rules(kind):
    model = create_random_model(kind)
    verdicts = []
    for seed in range(40):
        rng = random.Random(f"{kind}{seed}")
        formulas = sample_formulas(rng, "abc", 3)
        max_events = rng.randint(1, 4)
        prefixes = [rng.choices("abc", k=rng.randint(0, 3)) for _ in range(6)]
        rules = Rules(formulas)
        rule_texts = list(rules)
        if rules.conflict("abc"):
            continue
        predict = SuffixPipeline(model, TOKENIZER, rules=rules, device="cpu", max_events=max_events, seed=seed)
        compliant_suffixes = [
            select_satisfiable_rules_and_suffixes(formulas, prefix, "abc", max_events)[1] for prefix in prefixes
        ]
        for decoding in DECODINGS:
            for prefix, allowed, prediction in zip(
                prefixes, compliant_suffixes, predict(prefixes, decoding=decoding), strict=True
            ):
                for candidate in (prediction, *prediction["alternatives"]):
                    assert tuple(candidate["suffix"]) in allowed, (rules, prefix, max_events, decoding)
                trace = (*prefix, *prediction["suffix"])
                violated_rules = [
                    text
                    for text, formula in zip(rule_texts, formulas, strict=True)
                    if not evaluate_formula(formula, trace)
                ]
                assert (prediction["broken_rules"], prediction["compliant"]) == (violated_rules, not violated_rules)
                verdicts.append(prediction["compliant"])
    assert min(verdicts.count(True), verdicts.count(False)) > 200


@pytest.mark.parametrize("decoding", DECODINGS)
def test_of_two_rules_that_conflict_after_a_prefix_the_first_is_enforced(decoding):
    response_rule = "Response[a, b]"
    negative_rule = "Not Succession[c, b]"
    for first, second in [(response_rule, negative_rule), (negative_rule, response_rule)]:
        predict = create_pipeline(rules=["Init[b]", first, second, "Existence2[c]"], decoding=decoding)
        violating, satisfying = predict([["a", "c"], ["b"]])
        assert violating["broken_rules"] == ["Init[b]", second]
        assert not violating["compliant"]
        assert satisfying["compliant"]


def test_a_rule_that_needs_more_events_than_max_events_is_not_enforced():
    predict = create_pipeline(rules=["Existence3[b]", "End[c]"])
    assert predict(["a"], max_events=4)["suffix"] == ["b", "b", "b", "c"]
    assert predict(["a"], max_events=3)["broken_rules"] == ["End[c]"]
    assert predict(["a"], max_events=2)["broken_rules"] == ["Existence3[b]"]
    assert predict(["a"], max_events=0)["suffix"] == []


@pytest.mark.parametrize("decoding", DECODINGS)
def test_unenforced_it_ignores_the_rules_but_reports_on_them(decoding):
    unconstrained = create_pipeline(decoding=decoding, enforce=False, max_events=3)(PREFIXES)
    without_rules = create_pipeline(rules=[], decoding=decoding, max_events=3)(PREFIXES)
    assert [prediction["suffix"] for prediction in unconstrained] == [
        prediction["suffix"] for prediction in without_rules
    ]
    traces = [prefix + prediction["suffix"] for prefix, prediction in zip(PREFIXES, unconstrained, strict=True)]
    assert all(traces)
    assert (
        [prediction["compliant"] for prediction in unconstrained] == Rules(RULES).holds(traces) != [True] * len(traces)
    )


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_an_unseen_activity_is_flagged_and_still_counts_for_the_rules(kind):
    predict = create_pipeline(kind, ["Chain Response[a, b]", "Response[Escalate, c]"], allow_unseen_activities=True)
    unknown_in_chain, unknown_in_rule, all_known = predict([["a", "New", "b", "New"], ["Escalate"], ["a", "b"]])
    assert unknown_in_chain["warnings"] == ["the model never saw the activity 'New'"]
    assert unknown_in_chain["broken_rules"] == ["Chain Response[a, b]"]
    assert unknown_in_rule["warnings"] and unknown_in_rule["compliant"] and "c" in unknown_in_rule["suffix"]
    assert all_known["warnings"] == []


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("decoding", DECODINGS)
def test_an_overlong_prefix_is_flagged_and_predicted(kind, decoding):
    longest, *longer = create_pipeline(kind, decoding=decoding)([["a"] * length for length in (8, 9, 70)])
    assert not any("prefix" in warning for warning in longest["warnings"])
    for prediction in longer:
        assert prediction["warnings"][0] == "the prefix is longer than any training case (8 events)"
        assert prediction["compliant"]


def test_a_suffix_that_the_limit_ended_gets_a_warning():
    prediction = create_pipeline("lstm", ["Existence3[b]"])(["a"], max_events=3)
    assert prediction["suffix"] == ["b"] * 3
    assert prediction["warnings"] == ["the suffix reached the limit on its length (3), and had to end"]


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("decoding", DECODINGS)
def test_a_prediction_does_not_depend_on_the_batch(kind, decoding):
    predict = create_pipeline(kind, decoding=decoding)
    batched = predict([["b"] * 7, *PREFIXES, *PREFIXES[::-1]])[1 : 1 + len(PREFIXES)]
    for prefix, prediction in zip(PREFIXES, batched, strict=True):
        [single] = create_pipeline(kind, decoding=decoding)([prefix])
        assert prediction["suffix"] == single["suffix"]
        assert [row["suffix"] for row in prediction["alternatives"]] == [
            row["suffix"] for row in single["alternatives"]
        ]
        for name in ("next_activities", "risk"):
            assert prediction[name] == pytest.approx(single[name], abs=1e-5)


def test_samples_follow_from_the_seed_and_the_case_id():
    predict = create_pipeline(decoding="sample")

    def sample_suffixes(case_ids, **options):
        log = Dataset.from_dict({"case_id": list(case_ids), "activities": [["a"]] * len(case_ids)})
        return {
            case_id: tuple(prediction["suffix"])
            for case_id, prediction in zip(case_ids, predict(log, **options), strict=True)
        }

    all_suffixes = sample_suffixes("klmnopqrst")
    assert len(set(all_suffixes.values())) > 3
    assert sample_suffixes("tpk").items() <= all_suffixes.items()
    assert sample_suffixes("klmnopqrst", seed=1) != all_suffixes


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("rules", [[], RULES])
def test_greedy_is_what_generate_gives(kind, rules):
    predict = create_pipeline(kind, rules, decoding="greedy", max_events=5)
    for prefix, prediction in zip(PREFIXES, predict(PREFIXES), strict=True):
        inputs = TOKENIZER([prefix], is_split_into_words=True, return_tensors="pt")
        max_length = len(prefix) + 5 + 2
        processor = LTLLogitsProcessor(Rules(rules), TOKENIZER, max_length=max_length)
        [row] = predict.model.generate(**inputs, max_length=max_length, logits_processor=[processor]).tolist()
        assert prefix + prediction["suffix"] == TOKENIZER.convert_ids_to_tokens(row, skip_special_tokens=True)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_the_probabilities_are_the_model_s(kind):
    predict = create_pipeline(kind, ["Chain Response[b, c]", "Not Chain Succession[a, a]"])
    prefix = ["c", "a"]
    prediction = predict(prefix, num_alternatives=5, num_samples=2000)
    reported = [row["probability"] for row in prediction["alternatives"]]
    assert len(reported) == 5
    assert reported == sorted(reported, reverse=True)
    expected = [compute_probability(predict.model, prefix, row["suffix"]) for row in prediction["alternatives"]]
    assert reported == pytest.approx(expected, rel=1e-3)

    unconstrained = compute_next_probs(predict.model, prefix)
    allowed = {
        name: probability / (1 - unconstrained["a"]) for name, probability in unconstrained.items() if name != "a"
    }
    assert prediction["next_activities"] | {None: prediction["end_probability"]} == pytest.approx(allowed, abs=1e-5)


@pytest.mark.parametrize("decoding", DECODINGS)
def test_the_risk_is_the_probability_that_the_unconstrained_model_violates_a_rule(decoding):
    predict = create_pipeline(rules=[*RULES, "Init[b]", "Existence[a]"])
    prefix = ["a"]
    max_events = 3
    expected = dict.fromkeys(predict.rules, 0)
    for suffix in list_words("abc", max_events, 0):
        suffix_probability = compute_probability(predict.model, prefix, suffix)
        for rule, is_satisfied in zip(predict.rules, predict.rules.verdicts([[*prefix, *suffix]])[0], strict=True):
            expected[rule] += suffix_probability * (not is_satisfied)
    eos_probability = compute_probability(predict.model, prefix, [])
    finish_probability = expected["Init[b]"]
    for rule, is_satisfied in zip(predict.rules, predict.rules.verdicts([prefix])[0], strict=True):
        # Only 1 - P(EOS) is renormalized over the suffixes of at most `max_events` events.
        risk_at_eos = eos_probability * (not is_satisfied)
        expected[rule] = risk_at_eos + (1 - eos_probability) * (expected[rule] - risk_at_eos) / (
            finish_probability - eos_probability
        )
    assert expected.pop("Existence[a]") == 0

    predict.predictor.decoder.longest_trace = max_events
    risk = predict(prefix, decoding=decoding, max_events=1, num_samples=5000, temperature=0.5)["risk"]
    assert risk == pytest.approx(expected, abs=0.005)
    assert list(risk.values()) == sorted(risk.values(), reverse=True)


def test_predictions_are_json_serializable_and_share_no_objects():
    predict = create_pipeline()
    first, second = predict([["a"], ("a",)])
    assert json.loads(json.dumps(first)) == second == predict(["a"])
    first["suffix"].clear()
    assert second["suffix"]
    assert predict([]) == []


def test_a_call_s_options_last_for_that_call():
    predict = create_pipeline(rules=["Existence3[c]"], max_events=2)
    assert predict(["a"], max_events=3)["compliant"]
    assert not predict(["a"])["compliant"]


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_saved_pipeline_loads_by_its_class_and_by_its_task(kind, tmp_path):
    predict = create_pipeline(kind)
    predict.save_pretrained(tmp_path)
    assert SuffixPipeline.from_pretrained(tmp_path, device="cpu")(PREFIXES) == predict(PREFIXES)
    assert pipeline("suffix-prediction", str(tmp_path), device="cpu")(PREFIXES) == predict(PREFIXES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoding": "best"}, "choose one of consensus"),
        ({"max_event": 3}, "the nearest are 'max_events'"),
        ({"max_events": -1}, "max_events must be 0 or more"),
        ({"num_samples": 0}, "num_samples must be"),
        ({"num_beams": 0}, "num_beams must be"),
        ({"temperature": 0}, "choose greedy"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        create_pipeline()([["a"]], **options)


@pytest.mark.parametrize("options", [{"temperature": 1e-45}, {"num_samples": 2**31}], ids=str)
def test_an_extreme_option_is_applied_or_rejected(options):
    try:
        predictions = create_pipeline(max_events=3)([["a"], ["b"]], **options)
    except InputError as error:
        assert next(iter(options)) in str(error)
    else:
        assert [prediction["compliant"] for prediction in predictions] == [True, True]


@pytest.mark.parametrize("inputs", ["a", [[4, 5]], [["a"], "b"], {"train": [["a"]]}, None], ids=str)
def test_an_input_that_is_no_prefix_is_rejected(inputs):
    with pytest.raises(InputError, match="trace"):
        create_pipeline()(inputs)


def test_a_typo_or_a_contradiction_in_new_rules_is_refused():
    with pytest.raises(InputError, match="'B': the nearest"):
        create_pipeline(rules=["Absence[B]"])
    with pytest.raises(InputError, match="no trace"):
        create_pipeline(rules=["F a", "G !a"])
    assert create_pipeline(rules=["Absence[B]"], allow_unseen_activities=True)(["B"])["broken_rules"] == ["Absence[B]"]


@pytest.mark.parametrize("decoding", ["consensus", "sample"])
def test_numpy_s_arrays_and_numbers_are_read_as_python_s(decoding):
    tokenizer = activity_tokenizer(list("abc"), 12)
    prefix = ["a", "c"]
    predict = SuffixPipeline(create_tiny_model("lstm", tokenizer), tokenizer, ["End[b]"], decoding=decoding)
    expected = predict(prefix, seed=3)
    assert predict(np.array(prefix), seed=np.int64(3)) == predict(np.array([prefix]), seed=3)[0] == expected
    assert predict(list(np.array(prefix)), seed=3) == expected


def test_equal_prefixes_in_one_call_get_independent_samples():
    assert len({tuple(prediction["suffix"]) for prediction in create_pipeline(decoding="sample")([[]] * 200)}) > 20


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_batch_has_fewer_rows_for_longer_cases_and_one_long_case_costs_few(kind):
    model = LTLModel(new_model(kind, TOKENIZER), TOKENIZER)

    def get_max_rows(max_length, mean_length):
        model.manifest = Manifest(longest_trace=max_length, training={"mean_length": mean_length})
        return Predictor(model).decoder.step_model.max_rows

    assert get_max_rows(20, 10) > get_max_rows(1000, 10) > 3 * get_max_rows(1000, 900)
