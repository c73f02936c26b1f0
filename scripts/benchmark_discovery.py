"""Measure the quality of discovered rules, and the speed of discovery and checking against pm4py if it is installed.

    HF_LTL_DATA=... python scripts/benchmark_discovery.py

Rules are discovered on the first 80% of each log. Times exclude imports and reading the log.
"""

import argparse
import importlib.util
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from benchmarking import get_data_path, load_public_log, print_header, print_row, time_call

from hf_ltl import Rules, load_log, split_log
from hf_ltl.logic.discovery import discover_rules
from hf_ltl.logs import get_traces

LOG_NAMES = ["sepsis", "helpdesk", "receipt", "bpic2012", "bpic2020_permit_cleaned", "road_traffic_fines", "bpic2015_1"]
TIMED_LOG_NAMES = ["sepsis", "bpic2012"]


def sample_edited_traces(traces: list[list[str]], count: int = 5_000) -> list[list[str]]:
    """Sample `count` traces, each changed by inserting, replacing, deleting or swapping (with the next) one event."""
    rng = random.Random(2024)
    activities = sorted({name for trace in traces for name in trace})
    edited_traces: list[list[str]] = []
    while len(edited_traces) < count:
        trace = rng.choice(traces)
        edited_trace = list(trace)
        index = rng.randrange(len(trace))
        match rng.choice(["insert", "replace", "delete", "swap"]):
            case "insert":
                edited_trace.insert(rng.randint(0, len(trace)), rng.choice(activities))
            case "replace":
                edited_trace[index] = rng.choice(activities)
            case "delete":
                del edited_trace[index]
            case "swap":
                edited_trace[index : index + 2] = reversed(trace[index : index + 2])
        if edited_trace and edited_trace != trace:
            edited_traces.append(edited_trace)
    return edited_traces


def format_quality_metrics(rules: Rules, train_log: Any, test_log: Any, log_to_edit: Any) -> list[str]:
    """Return the coverage of `train_log` and of `test_log`, and the rejection rate on edits of `log_to_edit`."""
    rejection_rate = 1 - fmean(rules.holds(sample_edited_traces(get_traces(log_to_edit))))
    fractions = [fmean(rules.holds(train_log)), fmean(rules.holds(test_log)), rejection_rate]
    return [f"{fraction:.1%}" for fraction in fractions]


def benchmark_quality(logs: dict[str, Any]) -> None:
    print_header("Log", "Rules", "Hold for the first 80%", "Hold for the later 20%", "Edited cases rejected", "Time")
    for name, log in logs.items():
        splits = split_log(log)
        rules, seconds = time_call(discover_rules, splits["train"])
        print_row(
            f"`{name}`",
            len(rules),
            *format_quality_metrics(rules, splits["train"], splits["test"], splits["train"]),
            f"{seconds:.2f} s",
        )


def benchmark_noise(log_directory: Path) -> None:
    noisy_log = load_log(log_directory / "sepsis_train_noise20.xes.gz")
    clean_log = load_log(log_directory / "sepsis_test.xes.gz")
    print_header(
        "Coverage, with 20% noise", "Rules", "Hold for noisy cases", "Hold for clean ones", "Edited ones rejected"
    )
    for coverage in (0.99, 0.9, 0.7, 0.5, 0.3, 0.1):
        rules = discover_rules(noisy_log, coverage)
        print_row(coverage, len(rules), *format_quality_metrics(rules, noisy_log, clean_log, clean_log))


def to_pm4py_frame(traces: Sequence[Sequence[str]]) -> Any:
    """Convert `traces` to pm4py's DataFrame format, preserving their order."""
    import pandas as pd

    events = [(f"{case_index:09}", name) for case_index, trace in enumerate(traces) for name in trace]
    frame = pd.DataFrame(events, columns=["case:concept:name", "concept:name"])
    return frame.assign(**{"time:timestamp": pd.to_datetime(frame.index, unit="s", utc=True)})


def benchmark_speed(logs: dict[str, Any]) -> None:
    import pm4py

    print_header("Log", "Job", "hf-ltl", "pm4py", "Speed-up", "Result")
    for name, log in logs.items():
        frame = to_pm4py_frame(get_traces(log))

        def print_comparison(job: str, seconds: float, pm4py_seconds: float, result: str, name: str = name) -> None:
            print_row(
                f"`{name}`",
                job,
                f"{seconds:.3f} s",
                f"{pm4py_seconds:.2f} s",
                f"{pm4py_seconds / seconds:.1f}×",
                result,
            )

        rules, seconds = time_call(discover_rules, log)
        model, pm4py_seconds = time_call(pm4py.discover_declare, frame)
        imported_rules, import_seconds = time_call(Rules.from_pm4py, model)
        verdicts, check_seconds = time_call(imported_rules.verdicts, log)
        coverage_summary = f"{len(rules)} rules fit {fmean(rules.holds(log)):.0%}"
        pm4py_coverage_summary = f"pm4py's {len(imported_rules)} fit {verdicts.all(axis=1).mean():.0%}"
        print_comparison("Discover", seconds, pm4py_seconds, f"{coverage_summary}; {pm4py_coverage_summary}")

        diagnostics, pm4py_seconds = time_call(pm4py.conformance_declare, frame, model)
        keys = [(template, key) for template, entries in model.items() for key in entries]
        columns = {key: column for column, key in enumerate(keys)}
        expected = np.ones_like(verdicts)
        for case_index, case in enumerate(diagnostics):
            expected[case_index, [columns[template, key] for template, key in case["deviations"]]] = False
        print_comparison(
            "Check pm4py's rules",
            check_seconds,
            pm4py_seconds,
            f"{(verdicts != expected).sum()} of {verdicts.size:,} differ",
        )
        print_comparison("Import and check them", import_seconds + check_seconds, pm4py_seconds, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-peer", action="store_true", help="skip the comparison with pm4py")
    args = parser.parse_args()
    logs = {name: load_public_log(name) for name in LOG_NAMES}
    benchmark_quality(logs)
    benchmark_noise(get_data_path("noisy"))
    if not args.no_peer and importlib.util.find_spec("pm4py"):
        benchmark_speed({name: logs[name] for name in TIMED_LOG_NAMES})


if __name__ == "__main__":
    main()
