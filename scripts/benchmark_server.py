"""`hf-ltl serve` under load on loopback: latency, failures and memory. It reads /proc, so it needs Linux.

    python scripts/benchmark_server.py MODEL LOG.csv [--clients 1 8] [--seconds 60]

Each request has a random prefix of one case of the CSV file, as of its last event.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from benchmarking import print_header, print_row


def read_cases(path: Path) -> list[list[dict[str, str]]]:
    """Group the rows by their first column."""
    cases = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            cases[next(iter(row.values()))].append(row)
    return list(cases.values())


def run_client(address: str, cases: list, seconds: float, seed: int) -> list[tuple[int, float]]:
    """Return the status and the latency of each request."""
    rng = random.Random(seed)
    connection = HTTPConnection(address)
    results = []
    end_time = time.perf_counter() + seconds
    while (start_time := time.perf_counter()) < end_time:
        events = rng.choice(cases)
        body = json.dumps({"events": events[: rng.randint(1, len(events))], "as_of": "last-event"})
        connection.request("POST", "/predict", body.encode(), {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        results.append((response.status, time.perf_counter() - start_time))
    return results


def read_memory_mib(process_id: int) -> int:
    lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return next(int(line.split()[1]) // 1024 for line in lines if line.startswith("VmRSS"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("log", type=Path)
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    cases = read_cases(options.log)
    command = [sys.executable, "-m", "hf_ltl", "serve", options.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(64) as executor:
        try:
            address = next(line for line in server.stderr if line.startswith("Listening")).split("//")[-1].strip()
            executor.submit(server.stderr.read)
            run_client(address, cases, 3, seed=-1)
            print_header("Clients", "Requests", "Failed", "Median, ms", "99th percentile", "MiB, at each third")
            for client_count in options.clients:
                futures = [
                    executor.submit(run_client, address, cases, options.seconds, seed) for seed in range(client_count)
                ]
                memory_sizes = [read_memory_mib(server.pid)]
                for _ in range(3):
                    time.sleep(options.seconds / 3)
                    memory_sizes.append(read_memory_mib(server.pid))
                statuses, latencies = np.concatenate([future.result() for future in futures]).T
                quantiles = (f"{1000 * seconds:.0f}" for seconds in np.quantile(latencies, [0.5, 0.99]))
                print_row(
                    client_count, len(statuses), (statuses != 200).sum(), *quantiles, ", ".join(map(str, memory_sizes))
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
