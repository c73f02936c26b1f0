"""Measure the seconds to write a worklist in each format, and for Chromium to open, sort and search the page.

    python scripts/benchmark_worklist.py [--cases 10000] [--rules 8] [--keep DIR]

Every case is running and has what-if outcomes. The predictions are synthetic, as their values do not affect the time.
"""

import argparse
import os
import random
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from benchmarking import print_header, print_row
from selenium import webdriver

from hf_ltl.logs.local_time import SECOND, format_iso_time
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from hf_ltl.reports import Worklist

HOUR = 3600
UTC_OFFSET_MINUTES = 60
CUTOFF_TIME = 1_710_144_000 * SECOND
DEADLINE_RULES = ["Decision within 10 days", "Payment within 3 days"]
OWNERS = ["Amara Okafor", "Jonas Weber", "Mei Tanaka", "Sofia Rossi"]
REPORT_AFTER_PAINT_SCRIPT = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() - start)))"
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--window-size=1440,1000",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def generate_worklist_arguments(case_count: int, rule_count: int = 8) -> tuple:
    """Return synthetic arguments for `Worklist`. In each case, a third of the rules are at risk on average."""
    rng = random.Random(0)
    full_log = simulate_claims(case_count)
    filler_rules = [f"Rule {index}" for index in range(rule_count)]
    rules = [*DEADLINE_RULES, "Four eyes", *CLAIM_RULES[2:], *filler_rules][:rule_count]
    log = full_log.select(range(case_count), np.array([rng.randrange(1, length) for length in full_log.lengths]))
    inter_event_times = [[rng.expovariate(1 / (30 * HOUR)) for _ in range(length)] for length in log.lengths]
    event_ages = np.concatenate([np.cumsum(durations)[::-1] for durations in inter_event_times])
    times = CUTOFF_TIME - SECOND * event_ages.astype(np.int64)
    owners = {"Owner": pa.array(rng.choices(OWNERS, k=case_count))}
    log = replace(
        log, times=times, utc_offset_minutes=np.full(len(times), UTC_OFFSET_MINUTES, np.int16), case_attributes=owners
    )
    predictions = [
        generate_prediction(trace[prefix_length:], rules, rng)
        for trace, prefix_length in zip(full_log.traces, log.lengths, strict=True)
    ]
    return log, predictions, rules, format_iso_time(CUTOFF_TIME, UTC_OFFSET_MINUTES), ["Owner"]


def generate_prediction(suffix: list[str], rules: list[str], rng: random.Random) -> dict:
    risks = {rule: rng.random() ** 3 for rule in rules if rng.random() < 1 / 3}
    lost_rules = [rule for rule in risks if rng.random() < 0.06]
    hours_per_event = rng.uniform(5, 30)
    likely_next = [{"activity": suffix[0], "probability": 0.72}, {"activity": "Send reminder", "probability": 0.2}]
    due_times = {}
    for rule in DEADLINE_RULES:
        if rule in risks:
            hours = rng.uniform(1, 90)
            due_times[rule] = format_time_after_cutoff(-hours if rule in lost_rules else hours)
    return {
        "suffix": suffix,
        "suffix_timestamps": [
            format_time_after_cutoff(hours_per_event * (index + 1) * 0.8) for index in range(len(suffix))
        ],
        "broken_rules": lost_rules,
        "lost_rules": lost_rules,
        "risk": risks | dict.fromkeys(lost_rules, 1.0),
        "overall_risk": 1 - float(np.prod([1 - risk for rule, risk in risks.items() if rule not in lost_rules])),
        "horizon_risk": max((risks[rule] for rule in due_times if rule not in lost_rules), default=0),
        "due": due_times,
        "pending": [{"rule": rule, "activities": suffix[-1:], "due": due} for rule, due in due_times.items()],
        "running_probability": rng.uniform(0.9, 1),
        "stalled": rng.random() < 0.02,
        "remaining_seconds": make_remaining_seconds(hours_per_event * len(suffix)),
        "likely_next": likely_next,
        "what_if": [
            entry | {"overall_risk": rng.random(), "remaining_seconds": make_remaining_seconds(rng.uniform(20, 200))}
            for entry in likely_next
        ],
        "warnings": [],
    }


def format_time_after_cutoff(hours: float) -> str:
    return format_iso_time(CUTOFF_TIME + int(hours * HOUR) * SECOND, UTC_OFFSET_MINUTES)


def make_remaining_seconds(median_hours: float) -> dict:
    return {"low": 0.4 * median_hours * HOUR, "median": median_hours * HOUR, "high": 2.2 * median_hours * HOUR}


def launch_chromium() -> webdriver.Chrome | None:
    """Launch the installed Chromium, headless and offline. Return None without `chromium` or `chromedriver`."""
    browser_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    if not (browser_path and driver_path):
        return None
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(driver_path))


def measure_write_seconds(worklist_arguments: tuple, path: Path) -> float:
    start = time.perf_counter()
    Worklist(*worklist_arguments).save(path)
    return time.perf_counter() - start


def measure_page_seconds(browser: webdriver.Chrome, page_path: Path) -> dict[str, float]:
    """Return the seconds from each action until the next frame is painted."""
    browser.get("about:blank")
    browser.get(page_path.resolve().as_uri())
    scripts = {
        "open": "const start = 0",
        "sort by case": "const start = performance.now(); document.querySelector('th button').click()",
        "search": "const start = performance.now(), input = document.querySelector('#search'); input.value = 'pay'; "
        "input.oninput()",
    }
    return {
        action: browser.execute_async_script(f"{script}; {REPORT_AFTER_PAINT_SCRIPT}") / 1000
        for action, script in scripts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--rules", type=int, default=8)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the files to this directory, and keep them")
    args = parser.parse_args()
    worklist_arguments = generate_worklist_arguments(args.cases, args.rules)
    print_header("Step", "Seconds, median of 3", "MB")
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = args.keep or Path(temporary_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for extension in Worklist.SUFFIXES:
            path = output_directory / f"worklist{extension}"
            seconds = median(measure_write_seconds(worklist_arguments, path) for _ in range(3))
            print_row(f"write {extension}", f"{seconds:.2f}", f"{path.stat().st_size / 1e6:.1f}")
        browser = launch_chromium()
        if browser is None:
            raise SystemExit("timing the page needs chromium and chromedriver")
        with browser:
            runs = [measure_page_seconds(browser, output_directory / "worklist.html") for _ in range(3)]
        for action in runs[0]:
            print_row(f"page: {action}", f"{median(run[action] for run in runs):.2f}", "")


if __name__ == "__main__":
    main()
