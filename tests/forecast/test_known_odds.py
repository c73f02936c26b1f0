import json
import struct
from datetime import datetime

import numpy as np
import pytest

from hf_ltl import Rules, SuffixPipeline, load_log
from hf_ltl.logs import read_log
from hf_ltl.logs.snapshot import create_snapshot
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.predict import predict
from hf_ltl.workflows.train import train
from tests.forecast.approvals import DAY, PEOPLE, compute_days_after_request, create_frame, format_day, sample_events


def create_request_event(person=PEOPLE[0], day=360):
    return create_frame([("new", "Request", day * DAY, person)])


def get_decision_days(true_days):
    return true_days[["Approve", "Reject"]].min(axis=1)


@pytest.mark.parametrize("person", [PEOPLE[0], "Somebody new"])
def test_the_risks_are_the_true_probabilities_although_the_lm_head_is_constraint_trained(pipeline, true_days, person):
    [prediction] = pipeline(create_request_event(person))
    expected_risks = {
        "Deadline": (get_decision_days(true_days) > 3).mean(),
        "Four eyes": 0.675 * 0.3,
        "Absence[Reject]": 0.325,
    }
    assert prediction["risk"] == pytest.approx(expected_risks, abs=0.05)
    assert max(expected_risks.values()) < prediction["overall_risk"] < sum(expected_risks.values())
    assert (prediction["suffix"], prediction["compliant"], prediction["lost_rules"]) == (["Approve", "Pay"], True, [])
    assert prediction["suffix_attributes"][0]["org:resource"] != person
    assert format_day(360) <= prediction["suffix_timestamps"][0] <= prediction["due"]["Deadline"] == format_day(363)
    [unconstrained] = pipeline(create_request_event(person), enforce=False)
    assert unconstrained["next_activities"].get("Reject", 0) < 0.05


@pytest.mark.parametrize("censoring_days", [0, 2])
def test_the_censoring_time_changes_the_remaining_time_and_the_risk(pipeline, true_days, censoring_days):
    [prediction] = pipeline(create_request_event(), as_of=format_day(360 + censoring_days))
    survivors = true_days[true_days.drop(columns="Request").min(axis=1) > censoring_days]
    expected = (survivors.max(axis=1) - censoring_days).quantile([0.1, 0.5, 0.9]) * DAY
    assert list(prediction["remaining_seconds"].values()) == pytest.approx(list(expected), rel=0.2)
    assert prediction["remaining_seconds"]["median"] == pytest.approx(expected[0.5], rel=0.1)
    assert prediction["risk"]["Deadline"] == pytest.approx((get_decision_days(survivors) > 3).mean(), abs=0.05)


def test_what_if_gives_the_risk_after_each_likely_activity(pipeline, true_days):
    [prediction] = pipeline(create_request_event(), as_of=format_day(360.5), what_if=True)
    reviewed = true_days.dropna(subset="Review")
    on_time_probability = (get_decision_days(reviewed) - reviewed["Review"] <= 2.5).mean()
    expected_risks = {"Approve": 0.3, "Reject": 1, "Review": 1 - on_time_probability * 0.5 * 0.7}
    assert {step["activity"]: step["overall_risk"] for step in prediction["what_if"]} == pytest.approx(
        expected_risks, abs=0.07
    )
    assert [step["probability"] for step in prediction["what_if"]] == pytest.approx([0.6, 0.25, 0.15], abs=0.05)
    assert [step["remaining_seconds"]["median"] / DAY for step in prediction["what_if"][:2]] == pytest.approx(
        [1, 0], abs=0.15
    )


def test_an_overdue_case_with_a_long_censoring_time_is_stalled_and_its_suffix_has_the_target(pipeline):
    [prediction] = pipeline(create_request_event(), as_of=format_day(1500))
    assert prediction["stalled"] and prediction["running_probability"] > 0.95
    assert (prediction["lost_rules"], prediction["due"], prediction["risk"]["Deadline"]) == (
        ["Deadline"],
        {"Deadline": format_day(363)},
        1,
    )
    assert prediction["suffix"] == ["Approve", "Pay"] and prediction["broken_rules"] == ["Deadline"]
    assert format_day(1500) < prediction["suffix_timestamps"][0] < format_day(1530)


def test_a_stalled_case_is_running_but_its_open_obligation_is_at_risk(training_run):
    rule = "Response[Approve, Pay]"
    pipeline = SuffixPipeline.from_pretrained(training_run[0], rules=[rule])
    events = create_frame([("a", "Request", 0, PEOPLE[0]), ("a", "Approve", DAY, PEOPLE[1])])
    [recent], [stalled] = (pipeline(events, as_of=format_day(day)) for day in (1.5, 300))
    assert stalled["stalled"] and stalled["running_probability"] > 0.9
    assert recent["risk"].get(rule, 0) < 0.05 and stalled["risk"][rule] > 0.5


def test_an_inactive_case_after_a_final_activity_has_completed_unless_running_is_set(pipeline):
    events = create_frame([("old", "Request", 0, PEOPLE[0]), ("old", "Reject", DAY, PEOPLE[1])])
    [prediction] = pipeline(events, as_of=format_day(360))
    assert prediction["running_probability"] < 0.001 and not prediction["stalled"]
    assert (prediction["suffix"], prediction["suffix_timestamps"], prediction["remaining_seconds"]["high"]) == (
        [],
        [],
        0,
    )
    assert (prediction["risk"], prediction["overall_risk"]) == ({"Absence[Reject]": 1}, 0)
    [prediction] = pipeline(events, as_of=format_day(360), running=True)
    assert prediction["running_probability"] == 1 and prediction["suffix"]


def test_activity_names_alone_and_a_missing_time_still_give_a_prediction(pipeline):
    prediction = pipeline(["Request"])
    assert prediction["suffix"] == ["Approve", "Pay"] and prediction["risk"]["Absence[Reject]"] == pytest.approx(
        0.325, abs=0.05
    )
    assert (prediction["remaining_seconds"], prediction["suffix_timestamps"], prediction["due"]) == (None, None, None)
    events = create_frame(
        [("a", "Request", 0, PEOPLE[0]), ("a", "Review", None, None), ("b", "Request", None, PEOPLE[0])]
    )
    first, second = pipeline(events, as_of=format_day(1))
    assert first["remaining_seconds"]["median"] > 0 and second["remaining_seconds"] is None
    json.dumps([first, second], allow_nan=False)


def test_a_prediction_does_not_depend_on_the_other_cases(pipeline, censored_events):
    batched = pipeline(censored_events.tail(60), as_of=format_day(365), num_samples=64)
    for prediction in batched[-3:]:
        [single] = pipeline(
            censored_events[censored_events["case"] == prediction["case_id"]], as_of=format_day(365), num_samples=64
        )
        assert single["suffix"] == prediction["suffix"] and single["risk"] == pytest.approx(
            prediction["risk"], abs=0.02
        )


def test_a_mistyped_year_changes_no_other_case_of_the_worklist(training_run, censored_events):
    mistyped_events = censored_events.tail(300).copy()
    row = np.flatnonzero(mistyped_events["activity"] == "Approve")[5]
    mistyped_events.iloc[row, 2] += np.timedelta64(365, "D")

    clean, mistyped = (
        predict(training_run[0], events, num_samples=8) for events in (censored_events.tail(300), mistyped_events)
    )

    assert '"running_probability": -' not in json.dumps(clean)
    assert (
        mistyped["as_of"] == clean["as_of"] and min(case.time_since_last_event for case in mistyped.worklist.cases) == 0
    )
    for prediction, expected in zip(mistyped["predictions"], clean["predictions"], strict=True):
        is_edited = prediction["case_id"] == mistyped_events["case"].iloc[row]
        assert any("after the cutoff time" in warning for warning in prediction["warnings"]) == is_edited
        if not is_edited:
            assert prediction["running_probability"] == pytest.approx(expected["running_probability"], abs=1e-4)
            assert (prediction["lost_rules"], prediction["due"]) == (expected["lost_rules"], expected["due"])


def test_a_simulated_log_has_the_true_branches_and_durations(pipeline, true_days):
    log = pipeline.simulate(12_000)
    names = np.array([name for trace in log.traces for name in trace])
    rows = zip(np.repeat(log.case_ids, log.lengths), names, log.times // 10**6, names, strict=True)
    simulated = compute_days_after_request(create_frame(list(rows)))
    assert dict(simulated.notna().mean()) == pytest.approx(dict(true_days.notna().mean()), rel=0.1)
    assert dict(simulated.median()) == pytest.approx(dict(true_days.median()), rel=0.1)
    assert 1 - pipeline.rules.verdicts(log)[:, 1].mean() == pytest.approx(0.2, abs=0.05)
    assert all(pipeline.rules.holds(pipeline.simulate(300, enforce=True)))


def test_surprise_finds_the_anomalous_event(pipeline):
    usual, anomalous, unknown = pipeline.score([["Request", "Approve", "Pay"], ["Request", "Pay"], ["Request", "Sing"]])
    assert usual["log_probability"] == pytest.approx(np.log(0.6), abs=0.1)
    assert max(usual["surprise"]) < 1 < 4 < anomalous["surprise"][1] < unknown["surprise"][1]


def test_train_reports_forecast_metrics_and_excludes_running_cases(training_run):
    metrics = training_run[1]["test"]
    assert metrics["left_out"]["running"] > 10 and training_run[1]["reads"] == {
        "times": True,
        "attributes": ["org:resource"],
    }
    assert metrics["censored"] == sum(metrics["left_out"].values())
    assert metrics["remaining_time"]["coverage"] == pytest.approx(0.8, abs=0.05)
    assert metrics["risk"]["brier"] <= 1.03 * metrics["risk"]["table_brier"]
    assert [rule["rule"] for rule in metrics["risk"]["by_rule"]] == ["Deadline", "Four eyes", "Absence[Reject]"]


@pytest.mark.parametrize("keeps_running", [True, False])
def test_neither_right_censoring_nor_right_truncation_biases_the_remaining_time(keeps_running, true_days, tmp_path):
    all_events = sample_events(5000, seed=2, time_scale=4)
    is_known = all_events["time:timestamp"] <= format_day(365)
    training_events = all_events[is_known if keeps_running else is_known.groupby(all_events["case"]).transform("all")]
    result = train(training_events, tmp_path / "model")
    [prediction] = SuffixPipeline.from_pretrained(tmp_path / "model")(create_request_event(), num_samples=1000)
    assert prediction["remaining_seconds"]["median"] / DAY == pytest.approx(4 * true_days.max(axis=1).median(), rel=0.1)
    uncensored_metrics = evaluate(tmp_path / "model", sample_events(3000, seed=3, time_scale=4), finished=True)[
        "remaining_time"
    ]
    assert result["test"]["remaining_time"]["error_seconds"] == pytest.approx(
        uncensored_metrics["error_seconds"], rel=0.1
    )


def test_a_backtest_uses_no_later_events_and_finds_the_running_cases(tmp_path):
    events = sample_events(1500, seed=4, days=100)
    model_directory = tmp_path / "model"
    result = train(events, model_directory, Rules(["Absence[Reject]"]), as_of=format_day(70), max_steps=150)
    backtest = result["backtest"]
    assert result["train_cases"] == backtest["cases"] == 1050 and backtest["running"] > 30 and backtest["f1"] > 0.98
    assert evaluate(model_directory, events, as_of=format_day(70))["backtest"] == backtest
    assert format_day(70)[:10] not in (model_directory / "hf_ltl.json").read_text()
    with pytest.raises(ValueError, match="trained on events after"):
        evaluate(model_directory, events, as_of=format_day(50))


def test_no_value_can_be_read_in_the_model_directory(training_run, censored_events):
    content = b"".join(path.read_bytes() for path in training_run[0].iterdir())
    words = [part for person in PEOPLE for part in (person, person.split()[1])]
    assert not any(word.encode(encoding) in content for word in words for encoding in ("utf-8", "utf-16-le"))
    assert struct.pack("<d", censored_events["time:timestamp"].max().timestamp()) not in content


def test_new_rules_need_no_training_unless_they_read_what_cannot_be_forecast(training_run, true_days):
    deadline_pipeline = SuffixPipeline.from_pretrained(
        training_run[0], rules=["Existence[Pay] within 5d"], num_samples=1000
    )
    [prediction] = deadline_pipeline(create_request_event())
    assert prediction["risk"]["Existence[Pay] within 5d"] == pytest.approx(1 - (true_days["Pay"] <= 5).mean(), abs=0.05)
    assert datetime.fromisoformat(prediction["suffix_timestamps"][-1]) <= datetime.fromisoformat(format_day(365))
    deadline_pipeline.rules = ["Absence[Pay] if A.amount > 5"]
    amount_events = sample_events(5).assign(amount=lambda events: np.where(events["activity"] == "Request", 9, np.nan))
    assert deadline_pipeline(amount_events.head(1))[0]["risk"]["Absence[Pay] if A.amount > 5"] == pytest.approx(
        0.675, abs=0.05
    )
    with pytest.raises(ValueError, match="Train again"):
        deadline_pipeline(load_log(sample_events(5).assign(amount=lambda events: events.index)))


def test_the_wrong_log_is_rejected_and_a_much_later_one_gets_a_warning(pipeline, caplog):
    with pytest.raises(ValueError, match="wrong log"):
        pipeline(sample_events(5).assign(activity=lambda events: events["activity"].str.upper()))
    pipeline(create_request_event(day=1500))
    assert "The training log ended 1," in caplog.text


def test_evaluate_takes_a_pipeline_and_gives_a_row_per_prefix(pipeline):
    result = evaluate(pipeline, sample_events(40, seed=5), finished=True, rows=True, num_samples=32)
    rows = result["rows"]
    assert (len(rows), rows["similarity"].mean()) == (result["prefixes"], pytest.approx(result["similarity"]))
    assert {"case_id", "remaining_seconds_median", "risk: Four eyes", "broken: Four eyes"} <= set(rows)
    assert result["report"] is None


@pytest.mark.parametrize("seed", [2, 3])
def test_cases_that_were_abandoned_at_their_first_event_long_ago_have_completed(data, seed, tmp_path):
    log = read_log(data / "logs/receipt.xes.gz")
    log = log.select(log.sort_by_start()[: len(log) * 4 // 5])
    train(log, tmp_path / "model", seed=seed)
    abandoned_log = log.select(np.flatnonzero(log.lengths[: len(log) // 2] == 1))
    pipeline = SuffixPipeline.from_pretrained(tmp_path / "model")
    predictions = pipeline(abandoned_log, as_of=create_snapshot(log).as_of, num_samples=1)
    assert len(predictions) > 20 and max(prediction["running_probability"] for prediction in predictions) < 0.1


def test_an_inactive_case_stays_running_while_its_deadline_is_to_come(tmp_path):
    rows = [(f"case {index}", "Request", index * DAY, PEOPLE[0]) for index in range(300)]
    rows += [(f"case {index}", "Approve", index * DAY + 3600, PEOPLE[0]) for index in range(300) if index % 5]
    train(create_frame(rows), tmp_path / "model", max_steps=100, test_size=0)
    predictions = [
        SuffixPipeline.from_pretrained(tmp_path / "model", rules=[f"Response[Request, Approve] within {window}"])(
            create_request_event(), as_of=format_day(365)
        )[0]
        for window in ("2d", "10d")
    ]
    assert [prediction["running_probability"] > 0.5 for prediction in predictions] == [False, True]
    assert predictions[1]["stalled"] and not predictions[1]["lost_rules"] and predictions[1]["horizon_risk"] > 0.9
