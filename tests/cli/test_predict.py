import csv
import json
import shutil
from pathlib import Path

import pytest

from hf_ltl import SuffixPipeline, load_log
from tests.cli.runner import read_files, run_json, run_refused, run_text
from tests.models.tiny import write_log

START = ["Register claim", "Check policy"]
RUNNING = [START, [*START, "Approve"], [*START, "Appeal\x1b[2J"], [*START, "Reject", "Notify customer", "Close claim"]]


@pytest.fixture
def running():
    return write_log("running.csv", RUNNING)


def write_rows(path, rows, encoding="utf-8"):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--decoding sample --seed 3 --temperature 2", {"decoding": "sample", "seed": 3, "temperature": 2}),
        ("--decoding beam --num_beams 2 --no_enforce", {"decoding": "beam", "num_beams": 2, "enforce": False}),
        ("--max-events 3 --num-samples 5", {"max_events": 3, "num_samples": 5}),
    ],
)
def test_it_gives_the_pipeline_s_prediction_for_each_case(model, running, flags, options):
    predictions = SuffixPipeline.from_pretrained(model, device="cpu")(load_log(running), **options)
    assert run_json("predict", model, running, *flags.split())["predictions"] == predictions


def test_the_table_says_what_to_watch(model, running):
    output = run_text("predict", model, running)
    assert "case-0" in output and "Assess damage" in output and "Precedence[Assess damage, Approve]" in output
    assert r"never saw the activity 'Appeal\x1b[2J'" in output and "\x1b" not in output
    assert "case-3" not in output and "case-3" in run_text("predict", model, running, "--all")


def test_a_json_file_holds_what_json_prints_and_the_others_the_worklist(model, running):
    printed = run_json("predict", model, running, "--output", "out.json")
    assert json.loads(Path("out.json").read_text("utf-8")) == printed
    assert [row["case_id"] for row in printed["predictions"]] == [f"case-{number}" for number in range(4)]
    for name in ("out.xlsx", "out.html", "out.CSV"):
        assert f"Wrote {name}" in run_text("predict", model, running, "--output", name) and Path(name).exists()
    with Path("out.CSV").open(encoding="utf-8-sig", newline="") as file:
        assert sorted(row[0] for row in csv.reader(file))[1:] == ["case-0", "case-1", "case-2"]


def test_other_rules_need_no_training(model, running):
    Path("new.ltl").write_text('"Never approve": Absence[Approve]')
    first, second, *_ = run_json("predict", model, running, "--rules", "new.ltl")["predictions"]
    assert "Approve" not in first["suffix"] and first["risk"]["Never approve"] > 0.2
    assert second["lost_rules"] == ["Never approve"]


def test_other_rules_may_name_a_new_activity_when_that_is_allowed(model, running):
    Path("new.ltl").write_text("Absence[Escalate]")
    assert "--allow-unseen-activities" in run_refused("predict", model, running, "--rules", "new.ltl")
    result = run_json("predict", model, running, "--rules", "new.ltl", "--allow-unseen-activities")
    assert all(prediction["compliant"] for prediction in result["predictions"])


def test_simulate_writes_a_log_and_replaces_none_unasked(model):
    result = run_json("simulate", model, "--cases", 30, "--output", "new.xes", "--enforce")
    assert result["compliant_cases"] == len(load_log("new.xes")) == 30
    assert "--overwrite" in run_refused("simulate", model, "--cases", 30, "--output", "new.xes")
    assert "--cases must be" in run_refused("simulate", model, "--cases", 0, "--output", "other.csv")


def test_names_stay_text_in_a_csv():
    names = ["=1+1", 'Pay, "now"', "支払"]
    plain_ids = ["NA", "007", "1e5", "a,b"]
    formula_ids = ["=2+2", "+1", "-1", "@A1"]
    write_rows("log.csv", [["case", "activity"], *([case, name] for case in "xyz" for name in names)])
    run_json("train", "log.csv", "--output-dir", "model", "--max-steps", 30, "--test-size", 0)
    write_rows("running.csv", [["case", "activity"], *([case, names[0]] for case in plain_ids + formula_ids)])
    printed = run_json("predict", "model", "running.csv", "--output", "out.csv")
    assert [row["case_id"] for row in printed["predictions"]] == plain_ids + formula_ids

    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    assert {row[0] for row in rows} == {*plain_ids, *(f"'{case}" for case in formula_ids)}
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


def test_a_model_remembers_how_its_log_was_read():
    header = ["ref", "what", "phase"]
    steps = [("Reçu", "start"), ("Reçu", "done")]
    write_rows("log.csv", [header, *([case, *step] for case in "xyz" for step in steps)], "cp1252")
    log_flags = ["--case", "ref", "--activity", "what", "--activity", "phase", "--encoding", "cp1252"]
    run_json("train", "log.csv", "--output-dir", "model", "--max-steps", 2, "--test-size", 0, *log_flags)
    for encoding in ("cp1252", "utf-8"):
        write_rows("running.csv", [header, ["new", *steps[0]]], encoding)
        [prediction] = run_json("predict", "model", "running.csv")["predictions"]
        assert (prediction["case_id"], prediction["warnings"]) == ("new", [])


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("running.csv", "the log itself"),
        ("model/config.json", "part of a model"),
        ("model/hf_ltl.json", "part of a model"),
        ("out.txt", ".html or .json"),
        ("missing/out.csv", "there is no directory missing"),
    ],
)
def test_a_bad_output_is_refused_and_costs_nothing(model, running, output, message):
    before = read_files(shutil.copytree(model, "model")), Path(running).read_bytes()
    assert message in run_refused("predict", "model", running, "--output", output)
    assert (read_files("model"), Path(running).read_bytes()) == before


@pytest.mark.parametrize("name", ["predict", "evaluate"])
def test_errors_in_the_model_the_log_or_the_decoding_are_named(model, running, name):
    assert "there is no model directory missing" in run_refused(name, "missing", running)
    assert "not a model directory" in run_refused(name, running, model)
    assert "missing.csv" in run_refused(name, model, "missing.csv")
    assert "--num-samples must be 1 or more" in run_refused(name, model, running, "--num-samples", 0)
