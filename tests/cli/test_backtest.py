import json
import re
from pathlib import Path

import pytest

from hf_ltl import Rules
from hf_ltl.workflows.evaluate import evaluate
from tests.cli.runner import run_json, run_refused, run_text
from tests.forecast.approvals import DEADLINE, compute_days_after_request, format_day, sample_events

RULES = [DEADLINE, "Absence[Reject]"]
CUTOFF_DAYS = (30, 35, 40)


@pytest.fixture(scope="module")
def events():
    return sample_events(900, days=45)


@pytest.fixture(scope="module")
def backtest_run(events, tmp_path_factory):
    """The log, the directory of a model that is trained up to day 30, and what `train` printed."""
    directory = tmp_path_factory.mktemp("backtest")
    events.to_csv(directory / "log.csv", index=False)
    Rules(RULES).save(directory / "rules.ltl")
    flags = ["--rules", directory / "rules.ltl", "--as-of", format_day(30), "--max-steps", 2, "--logic-loss", "none"]
    output = run_text("train", directory / "log.csv", "--output-dir", directory / "model", *flags)
    return directory / "log.csv", directory / "model", output


def test_the_scored_cases_are_those_that_were_undecided_at_the_cutoff_time(backtest_run, events):
    log, model, _ = backtest_run
    backtest = run_json("evaluate", model, log, "--as-of", format_day(30), "--finished", "--num-samples", 4)["backtest"]
    known_events = events[events["time:timestamp"] <= format_day(30)]
    started = set(known_events["case"])
    rejected = set(known_events["case"][known_events["activity"] == "Reject"])
    decided = rejected | set(known_events["case"][known_events["activity"] == "Approve"])
    open_cases = sorted(started - decided - set(events["case"][events["time:timestamp"] < format_day(27)]))
    days_to_decision = compute_days_after_request(events)[["Approve", "Reject"]].min(axis=1)
    deadline, prohibition = backtest["risk"]["by_rule"]
    assert deadline["count"] == len(open_cases)
    assert deadline["rate"] == pytest.approx((days_to_decision[open_cases] > 3).mean())
    assert prohibition["count"] == len(started - rejected)
    assert backtest["remaining_time"]["count"] == len(started & set(events.drop(known_events.index)["case"]))
    assert backtest["censored"] == 0


def test_the_terminal_the_report_and_the_card_open_with_the_verdicts(backtest_run):
    _, model, output = backtest_run
    stored = json.loads((model / "hf_ltl.json").read_text())["results"]["backtest"]
    entries = [stored["remaining_time"], *stored["risk"]["by_rule"]]
    assert "as_of" not in stored
    assert [line.split()[:2] for line in output.splitlines()[1:4]] == [
        [entry["verdict"], str(entry["count"])] for entry in entries
    ]
    card_opening = (model / "README.md").read_text("utf-8").partition("This model predicts")[0]
    assert all(f"**{entry['verdict']}**, on {entry['count']} cases" in card_opening for entry in entries)
    first_section = model.with_suffix(".report.html").read_text("utf-8").split("<h2>")[1]
    assert all(f"{entry['verdict']}</b></td><td>{entry['count']}</td>" in first_section for entry in entries)


def test_predict_names_the_forecasts_that_did_not_beat_the_baseline(backtest_run, events):
    _, model, _ = backtest_run
    events.tail(20).to_csv("latest.csv", index=False)
    assert re.search("did not beat the baseline on .*the risk of Deadline", run_text("predict", model, "latest.csv"))
    Rules(["Deadline: Response[Request, Pay] within 9d"]).save("other.ltl")
    warning = run_json("predict", model, "latest.csv", "--rules", "other.ltl")["baseline_warning"]
    assert "the remaining time" in warning and "Deadline" not in warning


def test_a_rolling_backtest_has_the_result_of_each_cutoff_time_in_order(backtest_run):
    log, model, _ = backtest_run
    cutoffs = [format_day(day) for day in CUTOFF_DAYS]
    backtests = evaluate(model, log, as_of=[*cutoffs[::-1], cutoffs[0]], num_samples=4)["backtests"]
    assert [backtest["cases"] for backtest in backtests] == [600, 700, 800]
    assert backtests[1] == evaluate(model, log, as_of=cutoffs[1], num_samples=4)["backtest"]

    flags = [argument for cutoff in cutoffs for argument in ("--as-of", cutoff)]
    lines = run_text("evaluate", model, log, *flags, "--num-samples", 4, "--report", "page.html").splitlines()
    for line, backtest in zip(lines[1:4], backtests, strict=True):
        time_metrics = backtest["remaining_time"]
        assert line.split()[:4] == [
            backtest["as_of"][:10],
            "00:00",
            time_metrics["verdict"],
            f"({time_metrics['count']})",
        ]
    assert Path("page.html").read_text("utf-8").count(">Cutoff time</text>") == 2


@pytest.mark.parametrize(("day", "message"), [(400, "needs events after"), (20, "trained on events after")])
def test_a_rolling_backtest_checks_every_cutoff_time(backtest_run, day, message):
    log, model, _ = backtest_run
    assert message in run_refused("evaluate", model, log, "--as-of", format_day(35), "--as-of", format_day(day))
