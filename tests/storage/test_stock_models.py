"""Models that transformers' own `from_pretrained` has opened, and the keywords of the saving methods."""

import shutil

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_ltl import InputError, Rules, SuffixPipeline, activity_tokenizer
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_export
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.train import train
from tests.models.tiny import MODEL_KINDS, create_tiny_model

LOG = simulate_export(30)
OPTIONS = {"finished": True, "decoding": "greedy", "num_samples": 4}


@pytest.fixture(scope="module", params=MODEL_KINDS)
def model_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained") / "model"
    train(LOG, directory, Rules(CLAIM_RULES), request.param, max_steps=2, save_strategy="no")
    return directory


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_model_without_a_manifest_predicts_and_is_evaluated(kind, is_deleted, tmp_path):
    tokenizer = activity_tokenizer(LOG.traces)
    original = create_tiny_model(kind, tokenizer)
    original.save_pretrained(tmp_path / "stock")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "stock")
    if is_deleted:
        shutil.rmtree(tmp_path / "stock")
    assert SuffixPipeline(model, tokenizer)(["Pay"]) == SuffixPipeline(original, tokenizer)(["Pay"])
    expected = evaluate(original, LOG, tokenizer=tokenizer, **OPTIONS)
    assert evaluate(model, LOG, tokenizer=tokenizer, **OPTIONS) == expected


def test_our_model_keeps_its_rules_its_forecaster_and_its_training_cases(model_directory):
    model = AutoModelForCausalLM.from_pretrained(model_directory)
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    expected = evaluate(model_directory, LOG, **OPTIONS) | {"report": None}
    assert expected["scope"] == "held-out cases" and "risk" in expected
    assert evaluate(model, LOG, tokenizer=tokenizer, **OPTIONS) == expected


@pytest.mark.parametrize(
    "options", [{"private": True}, {"repo_id": "a/b"}, {"safe_serialization": False}, {"max_shards": 2}], ids=str
)
def test_save_pretrained_ignores_no_keyword(model_directory, options, tmp_path):
    pipeline = SuffixPipeline.from_pretrained(model_directory)
    for saved in (pipeline, pipeline.model):
        with pytest.raises(InputError, match=next(iter(options))):
            saved.save_pretrained(tmp_path / "copy", **options)
    assert not (tmp_path / "copy").exists()


def test_from_pretrained_does_not_ignore_dtype(model_directory):
    with pytest.raises(InputError, match="dtype"):
        SuffixPipeline.from_pretrained(model_directory, dtype="bfloat16")
