"""Time and peak memory of `load_log`, beside pm4py where it is installed.

    HF_LTL_DATA=... python scripts/benchmark_logs.py [--events 5000000] [--peer-python VENV/bin/python]

Both sides read every attribute.
Each figure comes from a fresh process. Imports are left out of the time, and included in the memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarking import print_header, print_row

HF_LTL_READER = ("import datasets, hf_ltl.logs", "hf_ltl.logs.load_log(path)")
PM4PY_XES = ("import pm4py", "pm4py.read_xes(path, show_progress_bar=False)")
PM4PY_CSV = (
    "import pandas, pm4py",
    "pm4py.format_dataframe(pandas.read_csv(path, dtype=str), 'Case ID', 'Activity', 'Timestamp', "
    "timest_format=date_format)",
)
PROGRAM_TEMPLATE = """
import resource, sys, time
{}
path, date_format = sys.argv[1:]
start = time.perf_counter()
{}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - start, peak)
"""
CSV_DATE_FORMATS = {"ISO times": "%Y-%m-%d %H:%M:%S", "day-first times": "%d/%m/%Y %H:%M:%S"}


def measure_reader(python: str, reader: tuple[str, str], path: Path, date_format: str) -> tuple[float, float]:
    """Run `reader`, a pair of setup and timed statements, in a new process. Return its seconds and peak MiB."""
    command = [python, "-c", PROGRAM_TEMPLATE.format(*reader), str(path), date_format]
    seconds, memory = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-2:]
    return float(seconds), float(memory)


def write_csv(path: Path, event_count: int, date_format: str) -> None:
    """Write cases of about ten events, with the rows in random order, which is the slowest to read."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    rng = np.random.default_rng(0)

    def sample_names(prefix: str, count: int) -> pa.Array:
        return pa.array([f"{prefix} {number}" for number in range(count)]).take(rng.integers(count, size=event_count))

    times = pa.array(rng.integers(1_600_000_000, 1_700_000_000, event_count), pa.timestamp("s"))
    table = {
        "Case ID": sample_names("Order", max(1, event_count // 10)),
        "Activity": sample_names("Check the invoice, step", 40),
        "Timestamp": pc.strftime(times, date_format),
        "Resource": sample_names("Clerk", 200),
        "Cost": rng.integers(10_000, size=event_count),
    }
    pyarrow.csv.write_csv(pa.table(table), path)


def report_comparison(
    label: str, path: Path, peer_python: str | None, peer_reader: tuple[str, str], date_format: str = ""
) -> None:
    seconds, memory = measure_reader(sys.executable, HF_LTL_READER, path, date_format)
    cells = [label, f"{seconds:.2f} s", f"{memory:,.0f} MiB"]
    if peer_python:
        peer_seconds, peer_memory = measure_reader(peer_python, peer_reader, path, date_format)
        cells += [f"{peer_seconds:.2f} s", f"{peer_memory:,.0f} MiB"]
        cells += [f"{peer_seconds / seconds:.1f}×", f"{memory / peer_memory:.0%}"]
    print_row(*cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000, help="the size of the generated CSV files")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has pm4py")
    parser.add_argument("--no-peer", action="store_true", help="leave pm4py out")
    args = parser.parse_args()
    import_check = subprocess.run([args.peer_python, "-c", "import pm4py"], capture_output=True, check=False)
    peer_python = args.peer_python if import_check.returncode == 0 and not args.no_peer else None

    print("Both sides read every attribute.")
    titles = ["Log", "Time", "Memory"]
    if peer_python:
        titles += ["pm4py time", "pm4py memory", "Speed-up", "Share of its memory"]
    print_header(*titles)
    if data_directory := os.environ.get("HF_LTL_DATA"):
        for name in ("sepsis.xes.gz", "road_traffic_fines.xes.gz"):
            report_comparison(f"`{name}`", Path(data_directory, "logs", name), peer_python, PM4PY_XES)
    # Another process writes the files, because a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for label, date_format in CSV_DATE_FORMATS.items():
            path = Path(directory, "log.csv")
            pool.submit(write_csv, path, args.events, date_format).result()
            report_comparison(f"CSV, {args.events:,} events, {label}", path, peer_python, PM4PY_CSV, date_format)


if __name__ == "__main__":
    main()
