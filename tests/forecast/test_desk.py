"""The forecast under a calendar and a pause. `scripts/benchmark_deadlines.py` has more seeds."""

from datetime import datetime

import pandas as pd
import pytest
from benchmark_planted import train_pipeline

from hf_ltl import SuffixPipeline
from hf_ltl.logs import LogOptions, read_log
from hf_ltl.logs.local_time import get_local_times
from hf_ltl.reports import Worklist
from tests.forecast import desk

OPTIONS = LogOptions(timezone=desk.ZONE)
FRIDAY = desk.CUTOFF_TIMES["The Friday before Easter"]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("desk")
    train_pipeline(desk.simulate_desk(0), desk.RULES, "lstm", log_options=OPTIONS, logic_loss="none").save_pretrained(
        directory
    )
    return directory


@pytest.fixture(scope="module")
def pipeline(model_directory):
    return SuffixPipeline.from_pretrained(model_directory)


def is_office_time(time):
    return time.weekday() < 5 and 9 <= time.hour < 17 and (time.month, time.day) not in [(4, 1), (12, 25), (8, 15)]


@pytest.mark.parametrize("cutoff_time", desk.CUTOFF_TIMES.values(), ids=desk.CUTOFF_TIMES)
def test_the_risk_is_near_the_known_odds_at_any_time_of_the_week(pipeline, cutoff_time):
    risks = [prediction["risk"]["SLA"] for prediction in desk.predict_probes(pipeline, cutoff_time)]
    assert risks == pytest.approx(list(map(desk.compute_true_risk, desk.PROBES)), abs=0.06)


def test_a_model_keeps_its_calendar_and_its_zone(pipeline, model_directory):
    assert list(pipeline.rules) == desk.RULES
    assert f"`{desk.RULES[0]}`" in (model_directory / "README.md").read_text()
    predictions = desk.predict_probes(pipeline, FRIDAY)
    assert predictions[0]["due"] == {"SLA": "2024-04-03T15:00:00+02:00"}
    assert predictions[0]["remaining_seconds"]["median"] > 3.5 * 86_400


def test_a_paused_ticket_is_open_without_a_due_time(pipeline):
    predictions = desk.predict_probes(pipeline, FRIDAY)
    log = read_log(desk.create_probes(FRIDAY), OPTIONS)
    [case] = (
        case for case in Worklist(log, predictions, ["SLA"], "2024-03-29T15:00+01:00").cases if case.id == "paused"
    )
    assert (case.prediction["due"], case.prediction["lost_rules"]) == ({"SLA": None}, [])
    assert [status.label.endswith("risk, paused") for status in case.rule_statuses] == [True]


def test_an_ending_meets_the_deadline_in_open_time_and_invents_no_pause(pipeline):
    events = pd.concat(
        desk.create_frame([(str(hours), "Open", desk.add_open_minutes(desk.to_minute(FRIDAY), -60 * hours))])
        for hours in (1, 13.9, 15, 15.9)
    )
    for prediction in pipeline(events, as_of=FRIDAY.isoformat(), running=True):
        assert (prediction["suffix"], prediction["compliant"]) == (["Assign", "Resolve"], True)
        assert all(is_office_time(datetime.fromisoformat(time)) for time in prediction["suffix_timestamps"])


def test_simulated_work_falls_in_office_hours(pipeline):
    log = pipeline.simulate(300)
    times = pd.to_datetime(get_local_times(log), unit="us")
    work_times = times[pd.Index(log.activities.to_pylist()).isin(["Assign", "Wait", "Resolve"])]
    assert all(map(is_office_time, work_times))
    assert 0.6 < sum(pipeline.rules.holds(log)) / len(log) < 0.85


def test_a_model_without_a_calendar_samples_each_activity_in_its_own_hours(caplog):
    pipeline = train_pipeline(desk.simulate_desk(0), [], "lstm", log_options=OPTIONS, max_steps=60)
    pipeline.rules = desk.RULES
    assert "trained without a calendar" in caplog.text
    log = pipeline.simulate(500)
    events = pd.Series(map(is_office_time, pd.to_datetime(get_local_times(log), unit="us")), log.activities.to_pylist())
    assert events["Resolve"].mean() > 0.98
    assert events["Reply"].mean() < 0.6
