"""The keys that order and explain the worklist, on the process of `approvals`, whose odds are known."""

import pandas as pd
import pytest

from hf_ltl import InputError, Rules, SuffixPipeline, load_log
from hf_ltl.logic.monitor.obligations import list_obligations
from hf_ltl.logs import read_log
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.predict import predict
from tests.forecast.approvals import DAY, DEADLINE, PEOPLE, create_frame, format_day, sample_events


def create_events(*rows):
    return create_frame([(case_id, activity, day * DAY, PEOPLE[0]) for case_id, activity, day in rows])


REQUEST = create_events(("new", "Request", 360))


@pytest.mark.parametrize("horizon_days", [1, 2, 4])
def test_the_horizon_risk_counts_only_the_violations_within_the_horizon(training_run, true_days, horizon_days):
    pipeline = SuffixPipeline.from_pretrained(training_run[0], rules=[DEADLINE, "Absence[Reject]"], num_samples=1000)
    [prediction] = pipeline(REQUEST, as_of=format_day(360), horizon=f"{horizon_days}d")
    is_late = (true_days[["Approve", "Reject"]].min(axis=1) > 3) & (horizon_days > 3)
    assert prediction["horizon_risk"] == pytest.approx(
        (is_late | (true_days["Reject"] <= horizon_days)).mean(), abs=0.05
    )
    assert prediction["horizon_risk"] <= prediction["overall_risk"]


def test_without_times_the_horizon_risk_is_the_overall_risk(pipeline):
    prediction = pipeline(["Request"])
    assert prediction["horizon_risk"] == prediction["overall_risk"] > 0.2


@pytest.mark.parametrize("horizon", ["7", "0d", "1d..2d", "2bd", "9999d", "soon"])
def test_an_invalid_horizon_is_refused(pipeline, horizon):
    with pytest.raises(InputError, match="horizon must be a duration"):
        pipeline(REQUEST, horizon=horizon)


def test_pending_has_what_is_owed_and_when(pipeline):
    [prediction] = pipeline(REQUEST)
    assert prediction["pending"] == [{"rule": "Deadline", "activities": ["Approve", "Reject"], "due": format_day(363)}]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("Response[a, {b, c}]", [("b", "c")]),
        ("F(b & F c)", [("b",)]),
        ("Co-Existence[b, a] within 1d", [("b",)]),
        ("Response[a, c] within 1d", [("c",)]),
        ("Response[b, c]", []),
        ("Absence[a]", []),
    ],
)
def test_the_activities_that_a_rule_awaits(rule, expected):
    rules = Rules([rule])
    log = read_log(create_events(("case", "a", 1)))
    [obligations] = list_obligations(rules, log, rules.compute_verdicts(log, None), ["a", "b", "c"])
    assert [activities for _, activities in obligations] == expected


def test_since_marks_what_has_changed(training_run):
    events = create_events(
        ("lost", "Request", 357),
        ("riskier", "Request", 359),
        ("safer", "Request", 358.5),
        ("safer", "Approve", 360.9),
        ("new", "Request", 360.5),
        ("long lost", "Request", 355),
    )
    result = predict(
        training_run[0], events, rules=Rules([DEADLINE]), as_of=format_day(361.5), since=format_day(359), running=True
    )
    changes = {prediction["case_id"]: prediction["change"] for prediction in result["predictions"]}
    assert changes == {
        "lost": "newly_lost",
        "riskier": "risk_up",
        "safer": "risk_down",
        "new": "new",
        "long lost": None,
    }
    earlier = predict(training_run[0], events, rules=Rules([DEADLINE]), as_of=format_day(359), running=True)
    previous_risks = {
        prediction["case_id"]: prediction["previous_overall_risk"] for prediction in result["predictions"]
    }
    assert previous_risks == {"new": None} | {
        entry["case_id"]: entry["overall_risk"] for entry in earlier["predictions"]
    }
    with pytest.raises(InputError, match="must be before the cutoff time"):
        predict(training_run[0], events, since=format_day(400))


def test_the_waiting_time_explains_the_risk_of_a_case_that_is_nearly_due(training_run):
    pipeline = SuffixPipeline.from_pretrained(training_run[0], rules=["Absence[Reject]", DEADLINE])
    [prediction] = pipeline(REQUEST, as_of=format_day(362.8), explain=True)
    [factor] = prediction["risk_factors"]
    assert (factor["name"], factor["value"]) == ("waiting time", pytest.approx(2.8 * DAY)) and factor["effect"] > 0.15


def test_what_if_ranks_only_steps_that_differ(training_run):
    pipeline = SuffixPipeline.from_pretrained(training_run[0], rules=["Absence[Reject]"])
    [prediction] = pipeline(REQUEST, what_if=True)
    assert {step["activity"]: step["rank"] for step in prediction["what_if"]} == {
        "Approve": 1,
        "Review": 2,
        "Reject": 3,
    }
    pipeline.rules = ["Existence[Request]"]
    assert [step["rank"] for step in pipeline(REQUEST, what_if=True)[0]["what_if"]] == [None] * 3


def test_the_workload_is_the_sum_over_the_running_cases(training_run, true_days):
    events = create_events(*((f"case {index}", "Request", 360) for index in range(200)))
    workload = predict(training_run[0], events, horizon="4d", running=True)["workload"]
    rates = [
        (workload["completions"], true_days.max(axis=1) <= 4),
        (workload["violations"]["Deadline"], true_days[["Approve", "Reject"]].min(axis=1) > 3),
        (workload["activities"]["Pay"], true_days["Pay"] <= 4),
    ]
    for entry, occurs in rates:
        assert entry["expected"] == pytest.approx(200 * occurs.mean(), abs=10)
        assert entry["low"] < 200 * occurs.mean() < entry["high"]
    assert sum(day["completions"] for day in workload["by_day"]) == pytest.approx(
        workload["completions"]["expected"], abs=0.1
    )
    assert workload["by_day"][0]["date"] == format_day(360)[:10]


def test_a_backtest_scores_the_order_and_the_workload_and_ranks_the_factors(training_run, tmp_path):
    events = sample_events(1500, seed=2, days=60)
    events = events.assign(
        case="later " + events["case"], **{"time:timestamp": events["time:timestamp"] + pd.Timedelta(days=370)}
    )
    report_path = tmp_path / "report.html"
    backtest = evaluate(training_run[0], events, as_of=format_day(410), report=report_path, horizon="1d", explain=True)[
        "backtest"
    ]
    top = backtest["top_violations"]
    assert top["horizon_risk"] >= 10 and top["horizon_risk"] >= top["overall_risk"] and top["total"] < top["listed"] / 2
    completions = backtest["workload"]["completions"]
    assert completions["low"] <= completions["actual"] <= completions["high"]
    assert backtest["risk_factors"][0]["name"] == "waiting time"
    assert all(title in report_path.read_text() for title in ("How good the worklist is", "What moves the risk"))


def test_the_pipeline_takes_event_objects_and_its_own_dataset_rows(pipeline):
    events = create_events(("a", "Request", 360), ("a", "Review", 361), ("b", "Request", 360))
    expected = pipeline(events, num_samples=16)
    assert pipeline(events.astype(str).to_dict("records"), num_samples=16) == expected
    rows = list(load_log(events))
    assert pipeline(rows, num_samples=16) == pipeline(load_log(events)[:], num_samples=16) == expected
    assert pipeline(iter(rows), num_samples=16) == expected
    assert pipeline(rows[0], num_samples=16)["due"] == expected[0]["due"]
