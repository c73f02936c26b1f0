import json
import shutil
from pathlib import Path

import pytest

from hf_ltl import Rules, SuffixPipeline
from hf_ltl.logs.simulate import CLAIM_RULES
from tests.cli.runner import read_files, run_json, run_refused, run_text
from tests.models.tiny import write_log

SHORT_RUN_FLAGS = ["--max-steps", 2, "--test-size", 0]


def test_it_prints_test_metrics_and_writes_a_model_without_cases(training, claims):
    model_directory, result = training
    assert (result["world_size"], result["train_cases"], result["rules"]) == (1, 64, len(CLAIM_RULES))
    assert result["compliant_train_cases"] == sum(Rules(CLAIM_RULES).holds(claims[:64]))
    assert result["test"]["prefixes"] == sum(len(trace) - 1 for trace in claims[64:])
    assert min(result["test"][name] for name in ("similarity", "compliance", "baseline_similarity")) > 0.6
    assert list(Rules.from_pretrained(model_directory)) == list(CLAIM_RULES)
    assert not any(b"case-7" in content for content in read_files(model_directory).values())
    assert Path(result["report"]).is_file() and Path(result["report"]).parent == model_directory.parent


def test_a_gpt_with_discovered_rules_is_reported_in_words(log):
    flags = ["--model", "gpt", "--rules", "discover", "--coverage", 0.9, "--max-steps", 2, "--test-size", 0.02]
    output = run_text("train", log, "--output-dir", "out", *flags)
    assert json.loads(Path("out/config.json").read_text())["model_type"] == "phi3"
    assert "Trained on 78 cases for 2 steps. Wrote out" in output
    assert f"training cases obey all {len(Rules.from_pretrained('out'))} rules" in output
    assert "Scored held-out cases: 2," in output


def test_it_says_so_if_discovery_finds_nothing():
    log = write_log("log.csv", [["a", "b"]] * 2)
    assert "the model has none" in run_text(
        "train", log, "--output-dir", "out", "--rules", "discover", *SHORT_RUN_FLAGS
    )


def test_trainer_flags_take_hyphens_and_underscores_alike(claims, rules):
    log = write_log("log.csv", claims[:25])
    flags = "--max-steps 3 --test-size=0 --num-rollouts=2 --prefix-lengths 3,2 --no-straight-through --alpha 0.5"
    underscored = [flag[:2] + flag[2:].replace("-", "_") for flag in flags.split()]
    assert run_json("train", log, "--rules", rules, "--output-dir", "first", *flags.split())["test"] is None
    run_json("train", log, "--rules", rules, "--output_dir", "second", *underscored)
    assert read_files("first")["model.safetensors"] == read_files("second")["model.safetensors"]
    settings = json.loads(read_files("second")["hf_ltl.json"])["training"]["settings"]
    expected = {"num_rollouts": 2, "prefix_lengths": [2, 3], "straight_through": False, "alpha": 0.5}
    assert settings.items() >= expected.items()


def test_nothing_of_the_test_cases_reaches_the_model(claims):
    for name, latest in [("usual", claims[36:40]), ("strange", [["Pay", "Appeal", *["Pay"] * 20]] * 4)]:
        log = write_log(f"{name}.csv", claims[:36] + latest)
        run_json("train", log, "--output-dir", name, "--rules", "discover", "--max-steps", 3, "--test-size", 0.1)
    assert Rules.from_pretrained("usual") == Rules.from_pretrained("strange") != Rules()
    for name in ("model.safetensors", "tokenizer.json", "generation_config.json"):
        assert read_files("usual")[name] == read_files("strange")[name]


def test_a_model_is_replaced_only_when_told_to_and_other_files_never(model):
    log = write_log("log.csv", [["a", "b"]] * 3)
    before = read_files(shutil.copytree(model, "out"))
    assert "--overwrite" in run_refused("train", log, "--output-dir", "out", *SHORT_RUN_FLAGS)
    assert "alpha" in run_refused("train", log, "--output-dir", "out", "--overwrite", "--alpha", 2)
    assert read_files("out") == before

    Path("out/notes.txt").write_text("mine")
    run_json("train", log, "--output-dir", "out", "--overwrite", *SHORT_RUN_FLAGS)
    assert set(SuffixPipeline.from_pretrained("out")(["a"])["next_activities"]) == {"a", "b"}
    assert Path("out/notes.txt").read_text() == "mine"


def test_a_rule_with_an_unseen_activity_needs_a_flag(log):
    Path("rules.ltl").write_text("Response[Aprove, Pay]")
    arguments = ["train", log, "--output-dir", "out", "--rules", "rules.ltl", *SHORT_RUN_FLAGS]
    message = run_refused(*arguments)
    assert "the nearest are 'Approve'" in message and "--allow-unseen-activities" in message
    assert "80 of 80 (100.0%) training cases obey the rule" in run_text(*arguments, "--allow-unseen-activities")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rules contradictory.ltl", "no trace"),
        ("--rules missing.ltl", "missing.ltl"),
        ("--model bert", "lstm, gpt"),
        ("--test-size 20", "such as 0.2"),
        ("--test-size 0.999", "leaves none"),
        ("--tau 0", "tau must be above 0"),
        ("--lr-scheduler-type wavy", "cosine"),
        ("--report report.pdf", ".html"),
        ("--output-dir contradictory.ltl", "another --output-dir"),
    ],
)
def test_an_error_is_refused_before_anything_is_written(log, flags, message):
    Path("contradictory.ltl").write_text("Existence[Pay]\nAbsence[Pay]")
    assert message in run_refused("train", log, "--output-dir", "out", *flags.split())
    assert [path.name for path in Path().iterdir()] == ["contradictory.ltl"]
