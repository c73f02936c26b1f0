from pathlib import Path

import pytest
from rapidfuzz.distance import OSA, DamerauLevenshtein

from hf_ltl import SuffixPipeline
from tests.cli.runner import read_files, run_json, run_refused, run_text
from tests.models.tiny import write_log

METRICS = ("similarity", "compliance", "prefixes", "baseline_similarity")


def test_on_the_training_log_in_any_format_it_repeats_train_s_metrics(training, log):
    model_directory, trained = training
    Path("copy.tsv").write_text(Path(log).read_text().replace(",", "\t"))
    for source in (log, "copy.tsv"):
        result = run_json("evaluate", model_directory, source)
        assert (result["scope"], result["cases"]) == ("held-out cases", 16)
        assert [result[name] for name in METRICS] == pytest.approx([trained["test"][name] for name in METRICS])
    assert "Scored held-out cases: 16," in run_text("evaluate", model_directory, log)


def test_another_log_is_scored_in_full_and_the_baseline_learns_from_training_cases_only(training, log, claims):
    model_directory, trained = training
    latest = write_log("latest.csv", claims[64:])
    result = run_json("evaluate", model_directory, latest)
    assert (result["scope"], result["cases"]) == ("all cases", 16)
    assert "baseline_similarity" not in result
    assert "pass --train-log" in run_text("evaluate", model_directory, latest)
    result = run_json("evaluate", model_directory, latest, "--train_log", log)
    assert [result[name] for name in METRICS] == pytest.approx([trained["test"][name] for name in METRICS])


@pytest.mark.parametrize("protocol", ["suffix", "whole-trace"])
@pytest.mark.parametrize("enforce", [True, False])
def test_the_metrics_are_those_of_the_pipeline_s_predictions(model, claims, protocol, enforce):
    traces = [trace for trace in claims if len(trace) > 5][:20]
    splits = [(trace[:length], trace[length:]) for trace in traces for length in (2, 5)]
    predict = SuffixPipeline.from_pretrained(model, device="cpu", decoding="beam", enforce=enforce)
    predictions = predict([prefix for prefix, _ in splits])

    def compute_similarity(prefix, true_suffix, predicted_suffix):
        if protocol == "suffix":
            return OSA.normalized_similarity(predicted_suffix, true_suffix)
        return DamerauLevenshtein.normalized_similarity(
            [*prefix, *predicted_suffix, "end"], [*prefix, *true_suffix, "end"]
        )

    flags = ["--protocol", protocol, "--prefix-lengths", "5,2", "--decoding", "beam"]
    if not enforce:
        flags.append("--no-enforce")
    result = run_json("evaluate", model, write_log("log.csv", traces), *flags)
    assert result["prefixes"] == 40
    total = sum(
        compute_similarity(*split, prediction["suffix"]) for split, prediction in zip(splits, predictions, strict=True)
    )
    assert result["similarity"] == pytest.approx(total / 40)
    assert result["compliance"] == pytest.approx(sum(prediction["compliant"] for prediction in predictions) / 40)
    assert result["compliance"] < 1  # some prefixes permanently violate a rule, and they count


def test_it_says_why_enforced_predictions_may_not_comply(model):
    log = write_log("log.csv", [["Register claim", "Pay", "Close claim"]])
    assert "0 of 1 (0.0%) scored cases obey the rules" in run_text("evaluate", model, log)


def test_a_model_trained_on_every_case_has_none_to_be_scored_on():
    log = write_log("log.csv", [["a", "b"]] * 3)
    run_json("train", log, "--output-dir", "model", "--max-steps", 2, "--test-size", 0)
    assert "trained on every case" in run_refused("evaluate", "model", log)


def test_lengths_that_no_case_reaches_are_refused(model, log):
    assert "no prefix to score" in run_refused("evaluate", model, log, "--prefix-lengths", 99)


def test_the_report_goes_where_it_is_told_and_the_model_is_left_alone(model, log):
    before = read_files(model)
    assert run_json("evaluate", model, log, "--report", "page.html")["report"] == "page.html"
    assert "<svg" in Path("page.html").read_text("utf-8")
    unwritable = run_json("evaluate", model, log, "--report", "missing/page.html")
    assert unwritable["report"] is None and unwritable["similarity"] > 0
    assert read_files(model) == before


def test_choosing_end_activities_never_scores_training_cases(training, log, claims):
    end_activity = claims[-1][-1]
    result = run_json("evaluate", training[0], log, "--end-activity", end_activity)
    assert (result["scope"], result["cases"]) == (
        "held-out cases",
        sum(trace[-1] == end_activity for trace in claims[64:]),
    )


def test_prefix_lengths_past_every_case_are_refused(training, log):
    assert "no prefix" in run_refused("evaluate", training[0], log, "--protocol", "whole-trace", "--prefix-lengths", 99)


def test_activities_that_are_new_to_the_model_are_named(training, claims, caplog):
    run_json("evaluate", training[0], write_log("renamed.csv", [[*claims[0], "Archive"], claims[1]]))
    assert "1 of 2 scored cases have an activity new to the model, as 'Archive'" in caplog.text
