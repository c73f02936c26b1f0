"""Wall time and peak memory of whole commands, each in a fresh process, imports included.

    HF_LTL_DATA=... python scripts/benchmark_commands.py [PART ...]

public       the commands on public logs, with no flags
forecast     `train` and `predict` with and without --activities-only, and `predict` on a whole export
large-rules  3,873 rules compared with 40 of them, on BPIC 2020
growth       ten times the cases, the trace length or the rules, on simulated logs
long         the same from cases of 2,000 events; at 20,000, the GPT has no test split and predicts one case
tenfold      logs like Road Traffic and BPIC 2015, at their size and ten times it
huge         exports with timestamps and resources, of 100,000 to ten million events
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import replace
from itertools import permutations
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from benchmarking import get_data_path, print_header, print_row

from hf_ltl import Rules, discover_rules
from hf_ltl.logs import LogOptions, read_log, save_log
from hf_ltl.logs.arrays import to_string_array
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.simulate import CLAIM_RULES, OBLIGATIONS, simulate_export

LOG_NAMES = ["helpdesk", "bpic2015_1"]
GROWTH_SIZES = {  # cases, events per case, rules
    "500 cases, 20 events, 20 rules": (500, 20, 20),
    "10 × cases": (5000, 20, 20),
    "10 × rules": (500, 20, 200),
    "10 × length": (500, 200, 20),
}
LONG_TRACE_SIZES = {
    "80 cases, 200 events": (80, 200, 20),
    "80 cases, 2,000 events": (80, 2000, 20),
    "800 cases, 2,000 events": (800, 2000, 20),
    "80 cases, 20,000 events": (80, 20_000, 20),
}
COMMAND_COLUMNS = ("`check`", "`discover`", "`train`", "`predict`", "`evaluate`", "Most memory")


class Measurement(NamedTuple):
    """The cost and the output of one command."""

    seconds: float
    peak_memory_mib: float
    json_output: Any  # None without --json

    def __str__(self) -> str:
        decimals = 2 if self.seconds < 2 else 1
        return f"{self.seconds:.{decimals}f} s, {self.peak_memory_mib:,.0f} MiB"


def run_command(*arguments: object) -> Measurement:
    """Measure `hf-ltl` with `arguments`, in the current directory."""
    # A child's peak memory starts from its parent's, so a small, new process launches the command.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(measure_subprocess, Path.cwd(), list(map(str, arguments))).result()


def measure_subprocess(working_directory: Path, arguments: list[str]) -> Measurement:
    command = [sys.executable, "-m", "hf_ltl", *arguments]
    start_time = time.perf_counter()
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    peak_memory_mib = getrusage(RUSAGE_CHILDREN).ru_maxrss / 1024
    if process.returncode:
        sys.exit(process.stderr)
    return Measurement(seconds, peak_memory_mib, json.loads(process.stdout) if "--json" in arguments else None)


def run_training(log_path: Path | str, *flags: object) -> Measurement:
    return run_command("train", log_path, "--output-dir", "model", "--overwrite", "--json", *flags)


def write_log(file_name: str, traces: Iterable[Sequence[str]]) -> str:
    with Path(file_name).open("w", newline="", encoding="utf-8") as file:
        rows = ((case_index, activity) for case_index, trace in enumerate(traces) for activity in trace)
        csv.writer(file).writerows([("case", "activity"), *rows])
    return file_name


def write_running_cases(traces: list[list[str]], num_cases: int) -> str:
    """Write a sample of `traces`, each truncated after a random event, and return the file name."""
    rng = random.Random(0)
    prefixes = (trace[: rng.randint(1, len(trace))] for trace in rng.sample(traces, num_cases))
    return write_log("running.csv", prefixes)


def write_timed_prefixes(log_path: Path, num_cases: int = 10_000) -> str:
    """Write random prefixes of a log's cases, with their times and attributes, and return the file name."""
    log = read_log(log_path, LogOptions(lifecycle="all"))
    rng = np.random.default_rng(0)
    case_indices = rng.choice(len(log), num_cases, replace=len(log) < num_cases)
    prefixes = log.select(case_indices, rng.integers(log.lengths[case_indices]) + 1)
    save_log(replace(prefixes, ids=to_string_array(list(map(str, range(len(prefixes)))))), "running.csv")
    return "running.csv"


def benchmark_public_logs(model: str) -> None:
    print_header("Command", "Time and memory", "Similarity")
    help_seconds = min(run_command("--help").seconds for _ in range(3))
    print_row("`--help`", f"{help_seconds:.2f} s", "")
    rules_path = get_data_path("rules/sepsis.decl")
    print_row(
        "`check sepsis --rules`", run_command("check", get_data_path("logs/sepsis.xes.gz"), "--rules", rules_path), ""
    )
    print_row("`demo`", run_command("demo"), "")
    noisy_log_path = get_data_path("noisy/sepsis_train_noise40.xes.gz")
    training = run_training(noisy_log_path, "--rules", rules_path, "--allow-unseen-activities", "--model", model)
    print_row("`train sepsis_train_noise40 --rules`", training, "")
    for name, flags in [("sepsis", ["--rules", "discover"]), *((name, []) for name in LOG_NAMES)]:
        training = run_training(get_data_path(f"logs/{name}.xes.gz"), "--lifecycle", "all", "--model", model, *flags)
        print_row(f"`train {' '.join([name, *flags])}`", training, f"{training.json_output['test']['similarity']:.3f}")


def benchmark_forecast(model: str) -> None:
    print_header("Log", "Command", "By default", "With --activities-only", "Ratio")
    for name in ("sepsis", "bpic2012", "road_traffic_fines"):
        log_path = get_data_path(f"logs/{name}.xes.gz")
        write_timed_prefixes(log_path)
        measurements = defaultdict(list)
        for flags in (["--activities-only"], []):
            measurements["`train`"].append(run_training(log_path, "--lifecycle", "all", "--model", model, *flags))
            prediction = run_command("predict", "model", "running.csv", "--as-of", "last-event", "--output", "out.json")
            measurements["`predict`, 10,000 running cases"].append(prediction)
        for title, (activities_only, default) in measurements.items():
            print_row(name, title, default, activities_only, f"{default.seconds / activities_only.seconds:.1f}×")
        prediction = run_command("predict", "model", log_path, "--output", "out.xlsx")
        print_row(name, "`predict`, the whole export", prediction, "", "")


def benchmark_large_rules(model: str) -> None:
    log_path = get_data_path("logs/bpic2020_permit_cleaned.xes.gz")
    rules = Rules.load(get_data_path("rules/bpic2020_permit_all.decl"))
    rules.save("all.ltl")
    Rules(random.Random(0).sample(rules.members, 40)).save("some.ltl")
    running_path = write_running_cases(read_log(log_path).traces, 1000)
    measurements = {}
    for rules_path in ("some.ltl", "all.ltl"):
        for loss in ("local", "gumbel"):
            training = run_training(log_path, "--rules", rules_path, "--logic-loss", loss, "--model", model)
            measurements[f"`train`, {loss} loss", rules_path] = training
        measurement = run_command("predict", "model", running_path, "--json")
        assert all(prediction["compliant"] for prediction in measurement.json_output["predictions"])
        measurements["`predict`, 1,000 cases", rules_path] = measurement
    print_header("Command", "40 rules", f"{len(rules):,} rules", "Ratio")
    for title in dict.fromkeys(title for title, _ in measurements):
        with_subset = measurements[title, "some.ltl"]
        with_all_rules = measurements[title, "all.ltl"]
        print_row(title, with_subset, with_all_rules, f"{with_all_rules.seconds / with_subset.seconds:.1f}×")


def simulate_traces_and_rules(num_cases: int, mean_length: int, num_rules: int) -> tuple[list[list[str]], Rules]:
    """Return random walks on a random graph of 30 activities, and rules that all of the walks satisfy."""
    rng = random.Random(0)
    activities = [f"a{index}" for index in range(30)]
    successors = {activity: rng.sample(activities, 3) for activity in activities}
    traces = [[activities[0]] for _ in range(num_cases)]
    for trace in traces:
        for _ in range(rng.randint(mean_length // 2, mean_length * 3 // 2) - 2):
            trace += rng.choices(successors[trace[-1]], [6, 3, 1])
        trace.append("end")
    observed_activities = sorted(set().union(*traces[:100]) - {"end"})
    candidate_rules = [
        f"Not Chain Succession[{first}, {second}]"
        for first, second in permutations(observed_activities, 2)
        if second not in successors[first]
    ]
    return traces, Rules(["End[end]", *rng.sample(candidate_rules, num_rules - 1)])


def resample_traces(traces: list[list[str]], num_cases: int) -> list[list[str]]:
    """Sample new traces from the 4-grams of `traces`. Copies would be deduplicated, and so add no work."""
    rng = random.Random(0)
    successors = defaultdict(list)
    for trace in traces:
        for index, activity in enumerate([*trace, ""]):  # The empty string ends a trace.
            successors[tuple(trace[max(0, index - 3) : index])].append(activity)
    new_traces: list[list[str]] = [[] for _ in range(num_cases)]
    for trace in new_traces:
        while activity := rng.choice(successors[tuple(trace[-3:])]):
            trace.append(activity)
    return new_traces


def measure_commands(traces: list[list[str]], rules: Rules, *train_flags: object) -> list[str]:
    """Return the cells for `COMMAND_COLUMNS`.

    `predict` gets a tenth of the cases, and `evaluate` one prefix of each held-out case.
    """
    rules.save("rules.ltl")
    log_path = write_log("log.csv", traces)
    running_path = write_running_cases(traces, len(traces) // 10)
    measurements = [
        run_command("check", log_path, "--rules", "rules.ltl"),
        run_command("discover", log_path, "--output", "found.ltl", "--overwrite"),
        run_training(log_path, *train_flags),
        run_command("predict", "model", running_path, "--json"),
        run_command("evaluate", "model", log_path, "--prefix-lengths", int(median(map(len, traces))) // 2),
    ]
    peak_memory_mib = max(measurement.peak_memory_mib for measurement in measurements)
    return [*(f"{measurement.seconds:.1f} s" for measurement in measurements), f"{peak_memory_mib:,.0f} MiB"]


def benchmark_growth(model: str, sizes: dict[str, tuple[int, int, int]] = GROWTH_SIZES, max_steps: int = 100) -> None:
    print_header("Log", *COMMAND_COLUMNS)
    train_flags = ["--rules", "rules.ltl", "--model", model, "--max-steps", max_steps]
    for title, (num_cases, mean_length, num_rules) in sizes.items():
        if model == "lstm" or mean_length <= 2000:
            traces, rules = simulate_traces_and_rules(num_cases, mean_length, num_rules)
            print_row(title, *measure_commands(traces, rules, *train_flags))


def benchmark_long_traces(model: str) -> None:
    benchmark_growth(model, LONG_TRACE_SIZES, max_steps=30)
    if model == "gpt":
        benchmark_gpt_on_longest_traces()


def benchmark_gpt_on_longest_traces() -> None:
    traces, _ = simulate_traces_and_rules(10, 20_000, 1)
    print_header("Log", "`train`", "`predict`, after 10,000 events", "Events predicted")
    training = run_training(write_log("log.csv", traces), "--model", "gpt", "--max-steps", 30, "--test-size", 0)
    prediction = run_command("predict", "model", write_log("running.csv", [traces[0][:10_000]]), "--json")
    print_row("10 cases, 20,000 events", training, prediction, len(prediction.json_output["predictions"][0]["suffix"]))


def benchmark_tenfold_logs(model: str) -> None:
    print_header("Log", *COMMAND_COLUMNS)
    for name in ("road_traffic_fines", "bpic2015_1"):
        traces = read_log(get_data_path(f"logs/{name}.xes.gz")).traces
        rules = discover_rules(traces)
        for num_cases in (len(traces), 10 * len(traces)):
            cells = measure_commands(resample_traces(traces, num_cases), rules, "--model", model)
            print_row(f"Like `{name}`, {num_cases:,} cases", *cells)


def write_export(num_events: int) -> str:
    """Write copies of a simulated export, with each case shifted earlier by up to a day, and return the file name."""
    log = simulate_export(3000)
    log = log.select(np.tile(np.arange(len(log)), round(num_events / len(log.activities))))
    time_shifts = np.random.default_rng(0).integers(86_400, size=len(log)).repeat(log.lengths) * SECOND
    case_ids = to_string_array(list(map(str, range(len(log)))))
    save_log(replace(log, ids=case_ids, times=log.times - time_shifts), "export.csv")
    return "export.csv"


def benchmark_huge_exports(model: str) -> None:
    print_header("Events", "`check`", "`train`", "`predict`")
    Rules([*OBLIGATIONS, *CLAIM_RULES]).save("rules.ltl")
    for num_events in (10**5, 10**6, 10**7):
        log_path = write_export(num_events)
        checking = run_command("check", log_path, "--rules", "rules.ltl")
        training = run_training(log_path, "--rules", "rules.ltl", "--model", model)
        prediction = run_command("predict", "model", log_path, "--output", "out.xlsx")
        print_row(f"{num_events:,}", checking, training, prediction)


def main() -> None:
    parts = {
        "public": benchmark_public_logs,
        "forecast": benchmark_forecast,
        "large-rules": benchmark_large_rules,
        "growth": benchmark_growth,
        "long": benchmark_long_traces,
        "tenfold": benchmark_tenfold_logs,
        "huge": benchmark_huge_exports,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[[], *parts], help="default: all")
    parser.add_argument("--model", choices=["lstm", "gpt"], default="lstm")
    options = parser.parse_args()
    os.environ["HF_LTL_DATA"] = str(get_data_path("").resolve())
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        for name in options.parts or parts:
            parts[name](options.model)


if __name__ == "__main__":
    main()
