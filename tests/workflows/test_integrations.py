"""Other causal LMs, hyperparameter search, trackers, and the entry points of transformers."""

import subprocess
import sys

import pytest
import torch
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    MambaConfig,
    Qwen3Config,
    TrainerCallback,
    pipeline,
)
from transformers.integrations import INTEGRATION_TO_CALLBACK
from transformers.pipelines.pt_utils import KeyDataset

from hf_ltl import InputError, LTLTrainer, LTLTrainingArguments, Rules, SuffixPipeline, activity_tokenizer
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.train import train
from tests.decoding.test_text_grammar import BYTE_TOKENIZER, create_small_model
from tests.models.tiny import create_tiny_model, run_command, write_log

TRACES = simulate_claims(28).traces
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log") / "log.csv", TRACES)


@pytest.fixture(scope="module")
def model_directory(log_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("repo") / "claims"
    train(log_path, directory, Rules(CLAIM_RULES), model="gpt", max_steps=2, test_size=0, save_strategy="no")
    return directory


@pytest.mark.parametrize(
    "config", [LlamaConfig(**SIZES, **HEADS), Qwen3Config(**SIZES, **HEADS), MambaConfig(**SIZES)], ids=type
)
def test_the_command_trains_any_config_with_an_override(config, log_path, tmp_path):
    config.save_pretrained(tmp_path / "base")
    flags = ["--model", tmp_path / "base", "--model-config", "num_hidden_layers=1", "--max-steps", 2, "--test-size", 0]
    status, output = run_command("train", log_path, "--output-dir", tmp_path / "model", *flags)
    assert status == 0, output
    predictor = SuffixPipeline.from_pretrained(tmp_path / "model", rules=CLAIM_RULES)
    assert (predictor.model.config.model_type, predictor.model.config.num_hidden_layers) == (config.model_type, 1)
    assert predictor(["Register claim"], num_samples=4)["compliant"]


def test_a_pretrained_model_keeps_its_weights_under_a_small_learning_rate(log_path, tmp_path):
    base_model = create_small_model(BYTE_TOKENIZER)
    base_model.save_pretrained(tmp_path / "base")
    BYTE_TOKENIZER.save_pretrained(tmp_path / "base")
    train(log_path, tmp_path / "model", model=tmp_path / "base", max_steps=3, test_size=0)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    change = model.transformer.h[0].mlp.c_fc.weight - base_model.transformer.h[0].mlp.c_fc.weight
    assert 0 < change.abs().max() < 1e-3 and model.config.vocab_size < 20


def test_an_unknown_config_field_is_refused(log_path, tmp_path):
    with pytest.raises(InputError, match="hidden_size"):
        train(log_path, tmp_path / "model", model_config={"hiden_size": 8})


def test_sizes_that_do_not_fit_together_are_refused(log_path, tmp_path):
    LlamaConfig(**SIZES, **HEADS).save_pretrained(tmp_path / "base")
    with pytest.raises(InputError, match="num_key_value_heads"):
        train(log_path, tmp_path / "model", model=tmp_path / "base", model_config={"num_key_value_heads": 3})


def test_a_subword_tokenizer_is_named_as_the_mistake(tmp_path):
    model = create_small_model(BYTE_TOKENIZER)
    with pytest.raises(InputError, match="subword tokenizer"):
        LTLTrainer(model, LTLTrainingArguments(tmp_path), train_dataset=TRACES, processing_class=BYTE_TOKENIZER)


def test_a_hyperparameter_search_trains_a_new_model_for_each_trial(tmp_path):
    tokenizer = activity_tokenizer(TRACES)
    trainer = LTLTrainer(
        args=LTLTrainingArguments(tmp_path, max_steps=8, save_strategy="no"),
        model_init=lambda: create_tiny_model("lstm", tokenizer),
        train_dataset=TRACES,
        eval_dataset=TRACES,
        processing_class=tokenizer,
        rules=CLAIM_RULES,
    )
    learning_rates = [0.05, 0.0, 0.05]
    objectives = []

    def record_objective(metrics):
        objectives.append(metrics["eval_cross_entropy"])
        return objectives[-1]

    trainer.hyperparameter_search(lambda trial: {"learning_rate": learning_rates[trial.number]}, record_objective, 3)
    assert objectives[0] == pytest.approx(objectives[2]) and objectives[0] < objectives[1]
    objectives.clear()
    trainer.hyperparameter_search(lambda trial: {"logic_loss": "none"}, record_objective, 2)
    assert objectives[0] == pytest.approx(objectives[1])
    assert trainer.hyperparameter_search(n_trials=1).hyperparameters.keys() == {"learning_rate", "alpha"}


def test_a_tracker_gets_the_sampled_compliance_and_the_test_figures_before_it_closes(tmp_path, monkeypatch):
    keys = []

    class RecordingTracker(TrainerCallback):
        def on_log(self, *_, logs, **__):
            keys.extend(logs)

        def on_train_end(self, *_, **__):
            keys.append("closed")

    monkeypatch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", RecordingTracker)
    log = simulate_claims(150).to_dataset()
    train(log, tmp_path / "model", Rules(CLAIM_RULES), max_steps=2, report_to="tensorboard", activities_only=True)
    assert {"sampled_compliance", "test_similarity", "test_compliance"} <= set(keys)
    assert keys.index("closed") == len(keys) - 1


def test_any_function_is_scored_as_a_pipeline_is(model_directory, tmp_path):
    path = write_log(tmp_path / "new.csv", simulate_claims(8, seed=1).traces, "new")
    predictor = SuffixPipeline.from_pretrained(model_directory, decoding="greedy")
    expected = evaluate(predictor, path, decoding="greedy")
    actual = evaluate(lambda prefix: predictor(prefix, num_samples=2), path, rules=CLAIM_RULES)
    keys = ("prefixes", "similarity", "distance", "compliance")
    assert [actual[key] for key in keys] == pytest.approx([expected[key] for key in keys])
    with pytest.raises(InputError, match="must return a list"):
        evaluate(lambda prefix: "Pay", path)


def test_importing_the_package_lets_transformers_find_the_task(model_directory):
    program = "import sys, hf_ltl, transformers; print(type(transformers.pipeline(model=sys.argv[1])).__name__)"
    process = subprocess.run([sys.executable, "-c", program, model_directory], capture_output=True, text=True)
    assert process.stdout == "SuffixPipeline\n", process.stderr


def test_a_pipeline_takes_a_subfolder_a_device_map_and_a_key_dataset(model_directory):
    prefixes = [["Register claim"], ["Register claim", "Assess damage"]]
    expected = SuffixPipeline.from_pretrained(model_directory)(prefixes, num_samples=4)
    predictor = SuffixPipeline.from_pretrained(model_directory.parent, subfolder="claims", device_map="cpu")
    assert predictor(KeyDataset([{"prefix": prefix} for prefix in prefixes], "prefix"), num_samples=4) == expected
    predictor = pipeline(model=str(model_directory), device_map="auto")
    assert predictor(prefixes[0], num_samples=4)["compliant"]


def test_text_generation_separates_the_prompt_from_the_first_activity(model_directory):
    torch.manual_seed(0)
    generate = pipeline("text-generation", str(model_directory))
    [output] = generate("Register claim", min_new_tokens=2, max_new_tokens=2)
    assert output["generated_text"].startswith("Register claim ") and "  " not in output["generated_text"]
