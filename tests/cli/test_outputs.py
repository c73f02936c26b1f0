"""No command overwrites one of its inputs, or writes two outputs to one file."""

import shutil
from pathlib import Path

import pytest

from hf_ltl import InputError, SuffixPipeline
from hf_ltl.workflows.check import check
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.predict import predict
from hf_ltl.workflows.train import train
from tests.cli.runner import run_json, run_refused
from tests.models.tiny import create_tiny_model
from tests.training.updates import TOKENIZER, create_trainer

TRAIN = "train log.csv --max-steps 1 --overwrite"
# The command up to its output path, the input, and a file name that the option accepts.
CASES = [
    ("check log.csv --rules rules.ltl --output", "log.csv", "out.csv"),
    ("check log.csv --rules rules.ltl --output", "rules.ltl", "out.json"),
    ("discover log.csv --overwrite --output", "log.csv", "out.ltl"),
    ("predict model log.csv --output", "log.csv", "out.csv"),
    ("predict model log.csv --rules rules.ltl --output", "rules.ltl", "out.json"),
    ("predict model log.csv --output", "model/tokenizer.json", "out.json"),
    ("simulate model --cases 1 --overwrite --output", "model/model.safetensors", "out.csv"),
    ("evaluate model log.csv --train-log other.csv --rows", "other.csv", "out.csv"),
    ("evaluate model log.csv --rows", "model/config.json", "out.csv"),
    ("evaluate model log.csv --report", "log.csv", "out.html"),
    ("evaluate model log.csv --train-log other.csv --report", "other.csv", "out.html"),
    (f"{TRAIN} --output-dir new --report", "log.csv", "out.html"),
    (f"{TRAIN} --output-dir new --rules rules.ltl --report", "rules.ltl", "out.html"),
    (f"{TRAIN} --output-dir new --model model --report", "model/hf_ltl.json", "out.html"),
    (f"{TRAIN} --output-dir", "log.csv", "out"),
]


@pytest.fixture(autouse=True)
def input_files(empty_working_directory, model, log, rules, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(model, "model")
    shutil.copy(log, "log.csv")
    shutil.copy(log, "other.csv")
    shutil.copy(rules, "rules.ltl")


def read_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(command, message):
    before = read_files()
    assert message in run_refused(*command.split())
    assert read_files() == before


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(("command", "input_path", "output_name"), CASES)
def test_a_link_to_an_input_is_refused(command, input_path, output_name, create_link):
    create_link(Path(output_name), Path(input_path).resolve())
    assert_refused(f"{command} ~/{output_name}", f"{command.split()[-1]} would overwrite")


@pytest.mark.parametrize("output", ["other.csv", "./other.csv", "~/other.csv", "model/../other.csv"])
@pytest.mark.parametrize("train_log", ["other.csv", "~/other.csv"])
def test_any_spelling_of_an_input_is_refused(train_log, output):
    assert_refused(f"evaluate model log.csv --train-log {train_log} --rows {output}", "--train-log")


@pytest.mark.parametrize(
    ("command", "report"),
    [("evaluate model log.csv", "model.evaluation.html"), (f"{TRAIN} --output-dir new", "new.report.html")],
)
def test_the_default_report_path_is_checked(command, report):
    Path(report).symlink_to("log.csv")
    assert_refused(command, "the log itself")


@pytest.mark.parametrize(
    ("command", "target", "message"),
    [
        ("evaluate model log.csv --rows rows.csv", "rows.csv", "also written as --rows"),
        (f"{TRAIN} --output-dir new", "new/config.json", "also written as --output-dir"),
        (f"{TRAIN} --output-dir new", "new", "also written as --output-dir"),
    ],
)
def test_two_outputs_in_one_file_are_refused(command, target, message):
    Path("out.html").symlink_to(target)
    assert_refused(f"{command} --report out.html", message)


def test_training_deletes_no_input_with_its_checkpoints():
    create_trainer("run", "lstm", "none", "mixed", save_strategy="steps", save_steps=2).train()
    assert_refused(f"{TRAIN} --output-dir run --model run/checkpoint-2", "part of a model")
    resume = "--resume-from-checkpoint run/checkpoint-2"
    assert_refused(f"{TRAIN} --output-dir run/checkpoint-2 {resume}", "checkpoint to resume from")
    shutil.copy("log.csv", "run/checkpoint-2")
    assert_refused("train run/checkpoint-2/log.csv --output-dir run --overwrite", "the log itself")


def test_the_python_functions_are_checked_too():
    Path("out.json").symlink_to("rules.ltl")
    Path("out.html").symlink_to("log.csv")
    SuffixPipeline(create_tiny_model("gpt", TOKENIZER), TOKENIZER).save_pretrained("tiny")
    pipeline = SuffixPipeline.from_pretrained("tiny")
    Path("out.csv").hardlink_to("tiny/model.safetensors")
    before = read_files()
    for call in (
        lambda: check("log.csv", "rules.ltl", output="out.json"),
        lambda: predict("model", "log.csv", "out.json", rules=Path("rules.ltl")),
        lambda: evaluate(pipeline, "log.csv", rows="out.csv"),
        lambda: train(Path("log.csv"), "new", report="out.html", max_steps=2),
    ):
        with pytest.raises(InputError, match="would overwrite"):
            call()
    assert read_files() == before


def test_a_tilde_is_expanded_in_every_path_and_a_model_is_fine_tuned_in_place():
    before = Path("model/model.safetensors").read_bytes()
    run_json(*f"{TRAIN} --model ~/model --output-dir model --rules ~/rules.ltl --report ~/out.html".split())
    run_json("predict", "~/model", "~/log.csv", "--rules", "~/rules.ltl", "--output", "~/out.csv")
    assert Path("model/model.safetensors").read_bytes() != before
    assert Path("out.html").exists() and Path("out.csv").exists()
