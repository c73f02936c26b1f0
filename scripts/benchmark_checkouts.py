"""Time this checkout beside another, such as the previous release. Each trains its own model with default settings.

    HF_LTL_DATA=... python scripts/benchmark_checkouts.py --baseline OTHER_CHECKOUT [public] [long]

public  `train` with its test, `predict` on 10,000 running cases, and one case through a loaded pipeline
long    `train` with its test, for 30 steps on random walks of 200 events
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from benchmark_commands import simulate_traces_and_rules, write_log, write_timed_prefixes
from benchmarking import create_parser, get_data_path, print_header, print_row, run_parts, time_call

ONE_CASE_PROGRAM = """
import statistics, sys, timeit
from hf_ltl import SuffixPipeline
from hf_ltl.logs import read_log

pipeline, log = SuffixPipeline.from_pretrained(sys.argv[1]), read_log("running.csv")
print(statistics.median(timeit.timeit(lambda: pipeline(log.select([index])), number=1) for index in range(40)))
"""


def run_python(checkout: Path, arguments: Sequence[object]) -> str:
    """Run Python with the package of `checkout`, and return its output. `{model}` stands for that checkout's model."""
    command = [sys.executable, *(str(argument).replace("{model}", f"model-{hash(checkout)}") for argument in arguments)]
    process = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def compare_commands(title: str, options: argparse.Namespace, *arguments: object) -> None:
    seconds = [time_call(run_python, checkout, ["-m", "hf_ltl", *arguments])[1] for checkout in options.checkouts]
    print_comparison(title, seconds)


def print_comparison(title: str, seconds: Sequence[float]) -> None:
    print_row(title, *(f"{value:.3g} s" for value in seconds), f"{seconds[0] / seconds[-1]:.2f}")


def compare_training(title: str, options: argparse.Namespace, *arguments: object) -> None:
    flags = ["--model", options.model, "--output-dir", "{model}", "--overwrite"]
    compare_commands(f"{title}: `train`", options, "train", *arguments, *flags)


def benchmark_public_logs(options: argparse.Namespace) -> None:
    for name in options.logs:
        log_path = options.data_directory / f"logs/{name}.xes.gz"
        compare_training(name, options, log_path, "--lifecycle", "all")
        arguments = ["{model}", write_timed_prefixes(log_path), "--as-of", "last-event", "--output", "out.json"]
        compare_commands(f"{name}: `predict`", options, "predict", *arguments)
        seconds = [float(run_python(checkout, ["-c", ONE_CASE_PROGRAM, "{model}"])) for checkout in options.checkouts]
        print_comparison(f"{name}: one case", seconds)


def benchmark_long_cases(options: argparse.Namespace) -> None:
    traces, rules = simulate_traces_and_rules(40, 200, 20)
    rules.save("rules.ltl")
    compare_training(
        "40 random walks", options, write_log("log.csv", traces), "--rules", "rules.ltl", "--max-steps", 30
    )


def main() -> None:
    parts = {"public": benchmark_public_logs, "long": benchmark_long_cases}
    parser = create_parser(__doc__, parts)
    parser.add_argument("--baseline", type=Path, help="without it, only this checkout is timed")
    parser.add_argument("--model", choices=["lstm", "gpt"], default="lstm")
    parser.add_argument("--logs", nargs="+", default=["sepsis", "bpic2012", "road_traffic_fines"])
    options = parser.parse_args()
    options.checkouts = [path.resolve() for path in (options.baseline, Path(__file__).parents[1]) if path]
    options.data_directory = get_data_path("").resolve()
    print_header("Job", *["Baseline"] * bool(options.baseline), "This checkout", "Speed-up")
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        run_parts(parts, options)


if __name__ == "__main__":
    main()
