import socket

import evaluate
import pytest
from transformers import set_seed

from hf_ltl import InputError, LTLTrainer, LTLTrainingArguments, Rules, activity_tokenizer, new_model
from hf_ltl.evaluation.metrics import Compliance, Similarity, TrainerMetrics, metric_path

PAIRS = {
    "predictions": [["Pay", "Ship it"], ["Ship it", "Pay"], [], []],
    "references": [["Pay", "Ship it"], ["Pay", "Ship it"], ["Pay"], []],
}
INPUTS_AND_EXPECTED = {
    "similarity": (PAIRS, (1 + 0.5 + 0 + 1) / 4),
    "distance": (PAIRS, (0 + 1 + 1 + 0) / 4),
    "next_activity_accuracy": (PAIRS, 2 / 4),
    "compliance": ({"predictions": PAIRS["predictions"][:2], "rules": ["Response[Pay, Ship it]"]}, 1 / 2),
}


@pytest.fixture(autouse=True)
def block_network(monkeypatch, tmp_path):
    """Block network access, and record each attempt, because a library may catch the error."""
    attempts = []

    def reject_connection(*args, **_):
        attempts.append(args)
        raise OSError("offline")

    monkeypatch.setattr(socket, "getaddrinfo", reject_connection)
    monkeypatch.setattr(socket.socket, "connect", reject_connection)
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", tmp_path / "metrics")
    yield
    assert not attempts


@pytest.mark.parametrize("name", INPUTS_AND_EXPECTED)
def test_a_module_loads_and_computes(name):
    inputs, expected = INPUTS_AND_EXPECTED[name]
    module = evaluate.load(metric_path(name))
    assert module.compute(**inputs) == {name: expected}
    assert "`predictions`" in module.inputs_description


def test_the_forecast_modules_score_times_and_risks():
    remaining_time = evaluate.load(metric_path("remaining_time"))
    assert remaining_time.compute(predictions=[10, 20], references=[14, 18])["error_seconds"] == 3
    intervals = [{"low": 5, "median": 10, "high": 12}, {"low": 15, "median": 20, "high": 30}]
    assert remaining_time.compute(predictions=intervals, references=[14, 18])["coverage"] == 0.5
    risk = evaluate.load(metric_path("risk")).compute(predictions=[0.1, 0.7], references=[False, True])
    assert (risk["brier"], risk["auc"]) == (pytest.approx(0.05), 1)


def test_batches_accumulate_even_if_the_first_has_only_empty_suffixes():
    module = Similarity()
    module.add_batch(predictions=[[]], references=[[]])
    module.add(prediction=["a"], reference=["a", "b"])
    assert module.compute() == {"similarity": 0.75}


def test_modules_combine():
    names = ["similarity", "distance", "next_activity_accuracy"]
    combined = evaluate.combine([metric_path(name) for name in names])
    assert combined.compute(**PAIRS) == {name: INPUTS_AND_EXPECTED[name][1] for name in names}


def test_the_whole_trace_protocol_counts_the_end():
    result = Similarity().compute(predictions=[list("ca")], references=[list("abc")], protocol="whole-trace")
    assert result == {"similarity": 1 - 2 / 4}


def test_compliance_takes_rules_as_an_object():
    assert Compliance().compute(predictions=[["a"], ["b"]], rules=Rules(["F a"])) == {"compliance": 0.5}


def test_invalid_inputs_raise_descriptive_errors():
    with pytest.raises(InputError, match="choose one of similarity"):
        metric_path("bleu")
    with pytest.raises(InputError, match="rules="):
        Compliance().compute(predictions=[["a"]])
    with pytest.raises(InputError, match="no prediction"):
        Similarity().compute(predictions=[], references=[])
    with pytest.raises(ValueError, match="expected a list"):  # A string is not treated as a list of characters.
        Similarity().compute(predictions=["Pay"], references=["Pay"])


def make_trainer(output_directory, logic_loss="none", metrics_model=None, **options):
    set_seed(0)
    tokenizer = activity_tokenizer(list("abc"))
    model = new_model("lstm", tokenizer, hidden_size=16)
    settings = {"max_steps": 60, "learning_rate": 0.05, "save_strategy": "no", "per_device_eval_batch_size": 1}
    return LTLTrainer(
        model,
        LTLTrainingArguments(output_directory, logic_loss=logic_loss, disable_tqdm=True, **settings),
        train_dataset=[list("abc")] * 4,
        eval_dataset=[list("abc"), list("ac"), list("a")],
        processing_class=tokenizer,
        rules=["Precedence[b, c]"],
        compute_metrics=TrainerMetrics(metrics_model or model, tokenizer, **options),
    )


@pytest.mark.parametrize("logic_loss", ["none", "local"])
def test_in_compute_metrics(tmp_path, logic_loss):
    trainer = make_trainer(tmp_path, logic_loss, decoding="greedy")
    untrained = trainer.evaluate()
    trainer.train()
    results = trainer.evaluate()
    expected = {"similarity": 5 / 6, "distance": 1 / 3, "compliance": 1, "next_activity_accuracy": 2 / 3}
    assert {name: results[f"eval_{name}"] for name in INPUTS_AND_EXPECTED} == pytest.approx(expected)
    assert untrained["eval_similarity"] < results["eval_similarity"]


def test_compute_metrics_needs_the_trainers_model_and_a_prefix(tmp_path):
    with pytest.raises(InputError, match="same model"):
        make_trainer(tmp_path, metrics_model=new_model("lstm", activity_tokenizer(list("abc")))).evaluate()
    with pytest.raises(InputError, match="no prefix"):
        make_trainer(tmp_path, prefix_lengths=[3]).evaluate()


def test_the_modules_can_be_combined():
    combined = evaluate.combine([metric_path(name) for name in INPUTS_AND_EXPECTED])
    metrics = combined.compute(predictions=[["a", "b"]], references=[["a", "c"]], rules=["F b"], protocol="suffix")
    assert metrics == {"similarity": 0.5, "distance": 1, "compliance": 1, "next_activity_accuracy": 1}
