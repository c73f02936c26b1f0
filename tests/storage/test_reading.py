"""A model reads later files as it read its training log."""

import shutil

import pytest
from datasets import load_from_disk

from hf_ltl import LTLTrainer, LTLTrainingArguments, Rules, SuffixPipeline, activity_tokenizer, load_log
from hf_ltl.errors import LogError, RuleError
from hf_ltl.logs import LogOptions, read_log
from hf_ltl.manifest import Manifest
from hf_ltl.storage.reading import read_log_for_model
from hf_ltl.workflows.check import check
from hf_ltl.workflows.predict import predict
from hf_ltl.workflows.train import train
from tests.logs.test_xes import create_attribute, create_event, create_time_attribute, create_xes
from tests.models.tiny import create_tiny_model
from tests.storage.test_model_directory import FIXTURES

HEADER = "case,activity,lifecycle,time\n"
TRAINING = HEADER + "".join(f"{case},a,{step},01/1{case}/2024\n" for case in range(5) for step in ("start", "complete"))
RUNNING = HEADER + "7,a,start,02/03/2024\n"


@pytest.fixture
def log_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(TRAINING + "9,a,start,01/20/2024\n")
    (tmp_path / "running.csv").write_text(RUNNING)


def test_it_remembers_which_activities_fold_and_that_the_month_comes_first(log_files):
    assert train("log.csv", "model", max_steps=2)["train_cases"] == 4
    later = read_log_for_model("running.csv", None, Manifest.load("model"))
    assert (later.traces, str(later.last_started.view("M8[us]")[0])[:10]) == ([[]], "2024-02-03")
    assert predict("model", "running.csv")["predictions"][0]["suffix"] == ["a"]


def test_a_model_from_the_trainer_stores_its_log_options(log_files):
    cases = load_log("log.csv", lifecycle="all").select(range(4))
    tokenizer = activity_tokenizer(cases)
    args = LTLTrainingArguments("model")
    LTLTrainer(create_tiny_model("lstm", tokenizer), args, train_dataset=cases, processing_class=tokenizer).save_model()
    assert read_log_for_model("log.csv", None, Manifest.load("model")).traces[0] == ["a", "a"]


def test_an_invalid_date_is_reported_although_the_stored_encoding_is_tried_second(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("case,activity,time\n1,Prüfung,2024-01-01\n1,b,2024-13-45\n", encoding="cp1252")
    with pytest.raises(LogError, match="2024-13-45"):
        read_log_for_model(path, None, Manifest(log_options={"encoding": "cp1252"}))


def test_a_case_that_has_only_started_is_counted_but_not_judged(log_files):
    result = check("log.csv", Rules(["Absence2[a]"]))
    assert [result[name] for name in ("cases", "judged_cases", "compliant_cases")] == [6, 5, 5]
    assert result["columns"] == {"case": "case", "activity": "activity", "timestamp": "time", "lifecycle": "lifecycle"}


def test_format_1_keeps_every_lifecycle_row_and_the_order_of_a_document(tmp_path):
    rows = [("b", "start", "03"), ("b", "complete", "04"), ("a", "complete", "01")]
    events = (
        create_event(name, create_attribute("lifecycle:transition", step), create_time_attribute(f"2024-01-{day}"))
        for name, step, day in rows
    )
    path = tmp_path / "log.xes"
    path.write_text(create_xes(*events))
    model_directory = shutil.copytree(FIXTURES / "format-1/lstm", tmp_path / "model")
    for _ in ("as it was", "and saved again"):
        assert read_log_for_model(path, None, Manifest.load(model_directory)).traces == [["b", "b", "a"]]
        SuffixPipeline.from_pretrained(model_directory).save_pretrained(model_directory)
    assert load_log(path)[0]["activities"] == ["a", "b"]


@pytest.fixture(params=[1, 2], ids="format-{}".format)
def legacy_manifest(request, tmp_path):
    """The manifest of an earlier format, after it was saved again in the current one."""
    SuffixPipeline.from_pretrained(FIXTURES / f"format-{request.param}/lstm").save_pretrained(tmp_path / "model")
    return Manifest.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("text", "expected_trace", "difference"),
    [
        ("lifecycle\n1,a,start\n1,a,end", ["a", "a"], None),
        ("lifecycle\n1,a,complete\n1,b,schedule", ["a", "b"], None),
        ("time\n1,a,2024-03-12\n1,b,2024-03-13 09:00\n1,c,2024-03-13", ["a", "c", "b"], "another order"),
        ("Date,time_end\n1,a,2024-03-13,2024-03-14 09:00\n1,b,2024-03-14,2024-03-15 09:00", ["a", "b"], "times"),
        ("x\n1,Pay\xa0now,1", ["Pay\xa0now"], "other activities"),
    ],
)
def test_an_earlier_format_gets_the_events_that_it_was_trained_on(
    legacy_manifest, tmp_path, caplog, text, expected_trace, difference
):
    (tmp_path / "log.csv").write_text(f"case,activity,{text}\n", "utf-8")
    assert read_log_for_model(tmp_path / "log.csv", None, legacy_manifest).traces == [expected_trace]
    if legacy_manifest.log_options.get("lifecycle") != "all":
        difference = difference or "gives 1 events, not 2"
    assert ("verdicts can be wrong" in caplog.text) == bool(difference)
    assert (difference or "") in caplog.text


def test_an_earlier_format_gets_the_values_that_it_was_trained_on_and_right_verdicts(legacy_manifest, tmp_path, caplog):
    rows = ['1,a,$10,?,1.400,"1,400"', "1,b,$2000,?,2.500,7"]
    (tmp_path / "log.csv").write_text("\n".join(["case,activity,fee,Resource,rate,total", *rows]))
    result = read_log_for_model(tmp_path / "log.csv", None, legacy_manifest)
    assert {name: column.to_pylist() for name, column in result.attributes.items()} == {
        "fee": ["$10", "$2000"],
        "Resource": ["?", "?"],
        "rate": [1.4, 2.5],
        "total": ["1,400", "7"],
    }
    assert "gives other values of 'fee'" in caplog.text
    rules = Rules(["Absence[b] if A.fee > 1000", "Not Response[a, b] where same Resource"])
    assert rules.verdicts(result).tolist() == [[False, True]]
    with pytest.raises(RuleError, match="Set decimal="):
        Rules("Absence[a] if A.total > 1000").holds(result)


def test_an_earlier_format_reads_a_plain_log_without_a_warning(legacy_manifest, tmp_path, caplog):
    (tmp_path / "log.csv").write_text("case,activity,time,cost,Resource\n1,a,2024-03-13 09:00,2.5,Ann\n")
    assert read_log_for_model(tmp_path / "log.csv", None, legacy_manifest).traces == [["a"]]
    assert "reader_version" not in caplog.text


def test_a_dataset_that_the_legacy_reader_saved_keeps_its_reader_version(log_files):
    cases = load_log("log.csv")
    cases.info.description = cases.info.description.replace(', "decimal": null, "reader_version": null', "")
    cases.save_to_disk("cases")
    assert read_log(load_from_disk("cases")).metadata.options.reader_version == 1


@pytest.mark.parametrize(("cell", "option"), [("1.400", ","), ("1.400,5", None)])
def test_a_model_remembers_the_decimal_mark(tmp_path, monkeypatch, cell, option):
    monkeypatch.chdir(tmp_path)
    header = "case;activity;amount\n"
    (tmp_path / "log.csv").write_text(header + "".join(f"{case};a;{cell}\n" for case in range(5)))
    (tmp_path / "running.csv").write_text(header + "7;a;2.500\n")
    train("log.csv", "model", log_options=LogOptions(decimal=option), max_steps=2)
    assert read_log_for_model("running.csv", None, Manifest.load("model")).attributes["amount"].to_pylist() == [2500]
