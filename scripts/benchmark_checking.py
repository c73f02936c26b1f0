"""CPU time to check MP-Declare rules: against Declare4Py, on long cases, and against control-flow rules.

HF_LTL_DATA=... python scripts/benchmark_checking.py [--peer PYTHON]

PYTHON is an interpreter that can import Declare4Py.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, permutations
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
from benchmarking import get_data_path, print_header, print_row

from hf_ltl import Rules
from hf_ltl.logs import EventLog, read_log

REPEAT_COUNT = 5
DECLARE4PY_SCRIPT = """
import sys, time
from Declare4Py.D4PyEventLog import D4PyEventLog
from Declare4Py.ProcessMiningTasks.ConformanceChecking.MPDeclareAnalyzer import MPDeclareAnalyzer
from Declare4Py.ProcessModels.DeclareModel import DeclareModel

log = D4PyEventLog(case_name="case:concept:name")
log.parse_xes_log(sys.argv[1])
start = time.process_time()
MPDeclareAnalyzer(log, DeclareModel().parse_from_file(sys.argv[2]), consider_vacuity=True).run()
print(time.process_time() - start)
"""
LONG_CASE_RULES = [
    "Response[a, b] within 1h",
    "Response[a, b] within 1h..2h",
    "Response[a, b] where same org:resource",
    "Response[a, b] where different org:resource",
    "Not Responded Existence[a, b] where same org:resource within 1h..2h",
]


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_process(*command: Any) -> tuple[str, float]:
    """Run `command`, and return its standard output and its CPU time in seconds."""
    start = get_child_cpu_seconds()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return output, get_child_cpu_seconds() - start


def compare_with_declare4py(peer_python: str) -> None:
    log_path = get_data_path("logs/sepsis.xes.gz")
    rules_path = get_data_path("formats/declare4py_data_time_conditions.decl")
    log = read_log(log_path)
    measurements = []
    for _ in range(REPEAT_COUNT):
        peer_output, peer_process_seconds = run_process(peer_python, "-c", DECLARE4PY_SCRIPT, log_path, rules_path)
        peer_check_seconds = float(peer_output.split()[-1])
        _, process_seconds = run_process(sys.executable, "-m", "hf_ltl", "check", log_path, "--rules", rules_path)
        check_seconds = measure_cpu_seconds(lambda: Rules.load(rules_path).verdicts(replace(log)))
        measurements.append([check_seconds, peer_check_seconds, process_seconds, peer_process_seconds])
    print_header("Sepsis, 14 rules", "hf-ltl", "Declare4Py", "Speed-up")
    medians = np.median(measurements, axis=0).reshape(2, 2)
    titles = ("Loading and checking the rules", "The whole process")
    for title, (seconds, peer_seconds) in zip(titles, medians, strict=True):
        print_row(title, f"{seconds:.3f} s", f"{peer_seconds:.2f} s", f"{peer_seconds / seconds:.0f}×")


def create_long_case(event_count: int) -> EventLog:
    """Build one case in which every other event is an activation. Its halves have one and 1,000 resources."""
    random_ids = np.random.default_rng(0).integers(1000, size=event_count)
    resource_ids = np.where(np.arange(event_count) < event_count / 2, 0, random_ids)
    log = EventLog.from_traces(["1"], [["a", "b"] * (event_count // 2)], np.arange(event_count) * 1_000_000)
    resources = pa.array([f"person {resource_id}" for resource_id in resource_ids])
    return replace(log, attributes={"org:resource": resources})


def benchmark_long_cases() -> None:
    print_header("One case", "100,000 events", "1,000,000 events")
    logs = [create_long_case(100_000), create_long_case(1_000_000)]
    for text in LONG_CASE_RULES:
        medians = [median(measure_cpu_seconds(Rules(text).verdicts, log) for _ in range(REPEAT_COUNT)) for log in logs]
        print_row(f"`{text}`", *(f"{seconds * 1e3:.0f} ms" for seconds in medians))


def compare_with_control_flow_rules() -> None:
    log = read_log(get_data_path("logs/sepsis.xes.gz"), attributes=False)
    pairs = list(islice(permutations(log.activities.dictionary.to_pylist(), 2), 20))
    log = log.select(np.tile(np.arange(len(log)), 200))
    # Shuffle the events, because duplicate traces are checked only once, whereas sampled suffixes mostly differ.
    log = replace(log, activities=log.activities.take(np.random.default_rng(0).permutation(len(log.activities))))
    print_header(f"{len(log):,} cases, {len(log.activities):,} events", "`verdicts`", "`compute_verdicts`")
    for title, window in (("20 Response rules", ""), ("The same, `within 1h`", " within 1h")):
        rules = Rules([f"Response[{a}, {b}]{window}" for a, b in pairs])
        medians = [
            median(measure_cpu_seconds(method, replace(log)) for _ in range(REPEAT_COUNT))
            for method in (rules.verdicts, rules.compute_verdicts)
        ]
        print_row(title, *(f"{seconds:.2f} s" for seconds in medians))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    if arguments.peer:
        compare_with_declare4py(arguments.peer)
    benchmark_long_cases()
    compare_with_control_flow_rules()


if __name__ == "__main__":
    main()
