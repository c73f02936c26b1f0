import json
import shutil

import pandas as pd
import pytest

from hf_ltl import LTLTrainer, LTLTrainingArguments, SuffixPipeline, activity_tokenizer, load_log, split_log
from hf_ltl.logs.simulate import simulate_claims
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.train import train
from tests.models.tiny import create_tiny_model, write_log
from tests.storage.test_model_directory import FIXTURES

SHORT_RUN_SETTINGS = {"max_steps": 2, "save_strategy": "no"}


def create_export(cases, timed, seed=0):
    rows = [
        (f"plantedid-{case}", name, pd.Timestamp("2024-01-01") + pd.Timedelta(hours=case + 5 * event, minutes=seed))
        for case, trace in enumerate(simulate_claims(cases, noise=0.1, seed=seed).traces)
        for event, name in enumerate(trace)
    ]
    return pd.DataFrame(rows, columns=["case", "activity", "time"]).iloc[:, : 2 + timed]


@pytest.fixture(scope="module", params=[True, False], ids=["timed", "untimed"])
def trained(request, tmp_path_factory):
    """A model of the first 20 of 25 cases, of which two had not finished, and a later export of 40."""
    later_export = create_export(40, request.param)
    model_directory = tmp_path_factory.mktemp("held-out") / "model"
    case_numbers = later_export["case"].str.removeprefix("plantedid-").astype(int)
    is_future_event = case_numbers.isin([18, 19]) & (later_export.groupby("case").cumcount() > 2)
    train(later_export[(case_numbers < 25) & ~is_future_event], model_directory, **SHORT_RUN_SETTINGS)
    return model_directory, later_export, case_numbers


def evaluate_scope(model_directory, log):
    result = evaluate(model_directory, log, decoding="greedy", finished=True)
    return result["scope"], result["cases"], "baseline_similarity" in result


def test_a_later_export_is_scored_on_its_new_cases_alone(trained):
    model_directory, later_export, case_numbers = trained
    assert evaluate_scope(model_directory, later_export) == ("held-out cases", 20, True)
    similarities = [
        evaluate(model_directory, log, decoding="greedy", finished=True)["similarity"]
        for log in (later_export, later_export[case_numbers >= 20])
    ]
    assert similarities[0] == similarities[1]


def test_an_export_with_dropped_or_reordered_cases_is_scored_on_its_new_cases(trained):
    model_directory, later_export, case_numbers = trained
    assert evaluate_scope(model_directory, later_export[(case_numbers >= 3) & (case_numbers != 7)]) == (
        "held-out cases",
        20,
        False,
    )
    assert evaluate_scope(model_directory, later_export.iloc[(-case_numbers).argsort(kind="stable")])[:2] == (
        "held-out cases",
        20,
    )


def test_another_log_with_the_same_ids_is_scored_in_full(trained):
    model_directory, later_export, _ = trained
    assert evaluate_scope(model_directory, create_export(30, "time" in later_export, seed=1))[:2] == ("all cases", 30)


def test_no_id_is_stored(trained):
    assert not [path for path in trained[0].iterdir() if b"plantedid" in path.read_bytes()]


def test_a_fine_tuned_model_remembers_what_it_saw_before(trained, tmp_path):
    model_directory, later_export, case_numbers = trained
    train(later_export[case_numbers >= 30], tmp_path / "tuned", model=model_directory, **SHORT_RUN_SETTINGS)
    assert evaluate_scope(tmp_path / "tuned", later_export[case_numbers < 38])[1] == 10
    assert (
        train(later_export[case_numbers < 22], tmp_path / "again", model=model_directory, **SHORT_RUN_SETTINGS)["test"][
            "cases"
        ]
        == 2
    )


def test_a_model_from_the_trainer_knows_its_cases_too(tmp_path):
    log = load_log(create_export(20, timed=True))
    tokenizer = activity_tokenizer(log)
    args = LTLTrainingArguments(str(tmp_path / "model"), **SHORT_RUN_SETTINGS)
    model = create_tiny_model("lstm", tokenizer)
    train_split = split_log(log)["train"]
    LTLTrainer(model, args, train_dataset=train_split, processing_class=tokenizer).save_model()
    assert evaluate_scope(tmp_path / "model", log)[:2] == ("held-out cases", 4)


@pytest.mark.parametrize("cases", [25, 40])
def test_format_1_finds_its_training_log_at_the_head_of_a_later_one(cases, tmp_path):
    model_directory = shutil.copytree(FIXTURES / "format-1/lstm", tmp_path / "model")
    log = write_log(tmp_path / "log.csv", simulate_claims(cases).traces)
    for _ in ("as it was", "and saved again"):
        assert evaluate_scope(model_directory, log) == ("held-out cases", cases - 20, True)
        SuffixPipeline.from_pretrained(model_directory).save_pretrained(model_directory)
    assert json.loads((model_directory / "hf_ltl.json").read_text())["format_version"] > 1


def test_training_cases_are_left_out_after_the_models_own_save(tmp_path, caplog):
    log = load_log(create_export(50, timed=True))
    train_split = split_log(log)["train"]
    tokenizer = activity_tokenizer(log)
    model = create_tiny_model("gpt", tokenizer)
    arguments = LTLTrainingArguments(tmp_path / "run", **SHORT_RUN_SETTINGS)
    LTLTrainer(model, arguments, train_dataset=train_split, processing_class=tokenizer).train()
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")

    result = evaluate(tmp_path / "model", log, finished=True, num_samples=2)
    assert (result["scope"], result["cases"]) == ("held-out cases", 10)
    assert "cannot tell" not in caplog.text

    evaluate(tmp_path / "model", log.select(range(30, 50)), finished=True, num_samples=2)
    assert "cannot tell which cases it was trained on" in caplog.text


def test_an_unknown_keyword_is_refused_by_name():
    with pytest.raises(ValueError, match="unknown option 'num_sample'; the nearest are 'num_samples'"):
        evaluate(FIXTURES / "format-2/lstm", create_export(5, timed=True), num_sample=2)
