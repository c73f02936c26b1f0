"""Deadlines on calendars and with pauses: the quality of their risks, and their cost beside a plain window.

    HF_LTL_DATA=... python scripts/benchmark_deadlines.py [desk] [helpdesk] [check] [predict] [--seeds 3]

desk      the largest error of a risk on a simulated desk, at three times of the week
helpdesk  backtests of a 40-hour SLA that is paused by Wait, against the Kaplan-Meier table
check     CPU time to judge a million events, in memory and by the command
predict   CPU time to predict 1,000 running tickets
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from benchmark_forecast import read_public_log, train_predictor
from benchmark_planted import train_pipeline
from benchmarking import create_parser, print_header, print_row, run_parts

from hf_ltl import Rules
from hf_ltl.evaluation.backtest import run_backtest
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.logs import LogOptions, read_log, save_log
from hf_ltl.logs.event_log import get_earliest_times
from hf_ltl.logs.local_time import DAY, format_iso_time
from hf_ltl.logs.snapshot import create_snapshot

sys.path.append(str(Path(__file__).parents[1]))
from tests.forecast import desk

DESK_OPTIONS = LogOptions(timezone=desk.ZONE)
PLAIN_RULES = ["SLA: Response[Open, Resolve] within 3d"]
HELPDESK_RULES = [
    "calendar office: Mon-Fri 09:00-17:00; zone Europe/Rome; holidays IT",
    "Response[Assign seriousness, Resolve ticket] within 40h on office paused by Wait",
]


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any, repeat_count: int = 3) -> float:
    """Return the least CPU time of several calls, with that of their child processes."""

    def get_cpu_seconds() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    durations = []
    for _ in range(repeat_count):
        start_seconds = get_cpu_seconds()
        function(*arguments)
        durations.append(get_cpu_seconds() - start_seconds)
    return min(durations)


def benchmark_desk(options: argparse.Namespace) -> None:
    true_risks = np.array(list(map(desk.compute_true_risk, desk.PROBES)))
    print_header("Trained", "Seed", *desk.CUTOFF_TIMES)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for title, rules in (("With the calendar", desk.RULES), ("Without", [])):
            pipeline = train_pipeline(
                desk.simulate_desk(seed), rules, options.model, log_options=DESK_OPTIONS, seed=seed
            )
            pipeline.rules = desk.RULES
            errors = [
                [prediction["risk"].get("SLA", 0) for prediction in desk.predict_probes(pipeline, cutoff_time)]
                - true_risks
                for cutoff_time in desk.CUTOFF_TIMES.values()
            ]
            print_row(title, seed, *(f"{abs(probe_errors).max():.3f}" for probe_errors in errors))


def benchmark_helpdesk(options: argparse.Namespace) -> None:
    """Few tickets are open at any one time, so each model is scored weekly until the next one is trained."""
    log = read_public_log("helpdesk")
    start_times = np.sort(get_earliest_times(log.times, log.case_offsets))
    training_times = start_times[[len(log) * percentage // 100 for percentage in (50, 60, 70, 80, 90)]].tolist()
    print_header("Trained up to", "Open tickets", "Brier: table", "Model", "Ratio")
    totals = np.zeros(3)
    for training_time, end_time in pairwise(training_times):
        plan, predictor = train_predictor(log, HELPDESK_RULES, options.model, as_of=format_iso_time(training_time))
        train_cases = ObservedCases.from_log(plan.snapshot.log, training_time)
        sums = np.zeros(3)
        for cutoff_time in range(training_time, end_time, 7 * DAY):
            snapshot = create_snapshot(log, format_iso_time(cutoff_time))
            metrics = run_backtest(predictor, log, snapshot, True, predictor.default_options, train_cases=train_cases)
            [risk] = metrics["risk"]["by_rule"]
            if risk["count"]:
                sums += risk["count"] * np.array([1, risk["table_brier"], risk["brier"]])
        print_brier_row(format_iso_time(training_time)[:10], sums)
        totals += sums
    print_brier_row("All", totals)


def print_brier_row(title: str, sums: np.ndarray) -> None:
    count, table_sum, model_sum = sums
    print_row(title, int(count), f"{table_sum / count:.4f}", f"{model_sum / count:.4f}", f"{model_sum / table_sum:.3f}")


def benchmark_check(_options: argparse.Namespace) -> None:
    log = read_log(desk.simulate_desk(0), DESK_OPTIONS)
    log = log.select(np.resize(np.arange(len(log)), int(1e6 / log.lengths.mean())))
    log = replace(log, ids=type(log).from_traces(list(map(str, range(len(log)))), []).ids)
    print_header("Window", "`holds`, CPU s", "Ratio", "`check`, CPU s", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        log_path, rules_path = Path(directory, "log.csv"), Path(directory, "rules.ltl")
        save_log(log, log_path)
        command = [sys.executable, "-m", "hf_ltl", "check", log_path, "--rules", rules_path]
        plain_seconds: list[float] = []
        for window in (
            "3d",
            *(f"{hours}h on office paused by Wait" for hours in (16, 160, 160_000)),
            "2bd on office",
            "1mo",
        ):
            rules = Rules([*desk.RULES[: "office" in window], f"Response[Open, Resolve] within {window}"])
            rules.save(rules_path)
            seconds = [
                measure_cpu_seconds(rules.holds, log),
                measure_cpu_seconds(lambda: subprocess.run(command, capture_output=True, check=False)),
            ]
            plain_seconds = plain_seconds or seconds
            pairs = zip(seconds, plain_seconds, strict=True)
            print_row(f"`{window}`", *(f"{value:.2f} | {value / plain_value:.2f}" for value, plain_value in pairs))


def benchmark_predict(options: argparse.Namespace) -> None:
    log = read_log(desk.simulate_desk(0), DESK_OPTIONS)
    case_indices = np.flatnonzero(log.lengths > 1)[:1000]
    running = log.select(case_indices, np.random.default_rng(0).integers(1, log.lengths[case_indices]))
    pipelines = [train_pipeline(log, rules, options.model) for rules in (PLAIN_RULES, desk.RULES)]
    print_header("Cases", "Plain window, CPU s", "Calendar and pause", "Ratio")
    for cases, repeat_count in ((running, 3), (running.select([0]), 20)):
        seconds = [measure_cpu_seconds(pipeline, cases, repeat_count=repeat_count) for pipeline in pipelines]
        print_row(len(cases), *(f"{value:.3f}" for value in seconds), f"{seconds[1] / seconds[0]:.2f}")


def main() -> None:
    parts = {
        "desk": benchmark_desk,
        "helpdesk": benchmark_helpdesk,
        "check": benchmark_check,
        "predict": benchmark_predict,
    }
    parser = create_parser(__doc__, parts)
    parser.add_argument("--model", default="lstm")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    run_parts(parts, parser.parse_args())


if __name__ == "__main__":
    main()
