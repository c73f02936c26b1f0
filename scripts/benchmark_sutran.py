"""Suffix similarity and remaining time under the protocol of SuTraN (Wuyts, vanden Broucke and De Weerdt, 2024).

    python scripts/benchmark_sutran.py DIRECTORY [--logs BPIC17-DR BPIC17 BPIC19] [--prefixes 6000]

DIRECTORY holds the unzipped CSV files of github.com/BrechtWts/SuffixTransformerNetwork. The filters and the inputs are
those of the paper. The model trains on the events before the start of the case at 75%. It is scored on a sample of the
later prefixes, of lengths 1 to n. BPIC17's inputs `Accepted` and `Selected` reportedly leak the outcome.
"""

import argparse
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmark_planted import train_pipeline
from benchmarking import print_header, print_row
from rapidfuzz.distance import OSA

from hf_ltl.logs import EventLog, LogOptions, read_log
from hf_ltl.logs.event_log import get_earliest_times
from hf_ltl.logs.local_time import SECOND, format_iso_time

CASE = "case:concept:name"
ACTIVITY = "concept:name"
TIME = "time:timestamp"


class Setting(NamedTuple):
    file_name: str
    case_inputs: list[str]
    event_inputs: list[str]
    start_range: tuple[str, str]
    end_limit: str
    max_days: float
    max_length: int
    tests_running_cases: bool  # Whether cases that started before the split give test prefixes too.
    best_similarity: float
    best_error_minutes: int


_BPIC17_DR = Setting(
    "BPIC17_no_loop.csv",
    ["case:LoanGoal", "case:ApplicationType", "case:RequestedAmount"],
    ["org:resource", "Accepted", "Selected", "FirstWithdrawalAmount", "NumberOfTerms", "MonthlyCost", "OfferedAmount"],
    ("2016-01-01", "2017-02-01"),
    "2017-02-01",
    47.81,
    46,
    True,
    0.7274,
    7727,
)
SETTINGS = {
    "BPIC17-DR": _BPIC17_DR,
    "BPIC17": _BPIC17_DR._replace(
        file_name="bpic17_with_loops.csv",
        event_inputs=[*_BPIC17_DR.event_inputs, "lifecycle:transition"],
        max_length=88,
        best_similarity=0.4095,
        best_error_minutes=7913,
    ),
    "BPIC19": Setting(
        "BPIC19.csv",
        [
            f"case:{name}"
            for name in (
                *("Spend area text", "Company", "Document Type", "Sub spend area text", "Item Type", "Item Category"),
                *("Spend classification text", "GR-Based Inv. Verif.", "Item", "Goods Receipt", "Vendor"),
            )
        ],
        ["org:resource", "Cumulative net worth (EUR)"],
        ("2018-01-01", "2018-10-01"),
        "2019-03-01",
        143.33,
        17,
        False,
        0.8699,
        20_182,
    ),
}


def read_filtered_log(directory: Path, setting: Setting) -> EventLog:
    """Read the paper's cases and columns. A loan application counts only if its last offer event is a decision."""
    events = pd.read_csv(directory / setting.file_name, engine="pyarrow").drop_duplicates()
    events[TIME] = pd.to_datetime(events[TIME], format="ISO8601", utc=True)
    times = events.groupby(CASE)[TIME].agg(["min", "max", "size"])
    is_kept = times["min"].between(*setting.start_range, inclusive="left") & (times["max"] < setting.end_limit)
    is_kept &= (times["max"] - times["min"] <= pd.Timedelta(days=setting.max_days)) & (
        times["size"] <= setting.max_length
    )
    if "EventOrigin" in events:
        last_offer_events = events[events["EventOrigin"] == "Offer"].groupby(CASE)[ACTIVITY].last()
        is_kept &= last_offer_events.reindex(times.index).isin(["O_Accepted", "O_Refused", "O_Cancelled"])
    events = events.loc[events[CASE].map(is_kept), [CASE, ACTIVITY, TIME, *setting.case_inputs, *setting.event_inputs]]
    return read_log(events, LogOptions(case=CASE, activity=[ACTIVITY], timestamp=TIME, lifecycle="all"))


def benchmark_log(name: str, directory: Path, prefix_count: int, model: str) -> None:
    setting = SETTINGS[name]
    log = read_filtered_log(directory, setting)
    start_times = get_earliest_times(log.times, log.case_offsets)
    split_time = np.sort(start_times)[3 * len(log) // 4]
    static_names = [
        column
        for column in (*log.case_attributes, *log.attributes)
        if {column, f"case:{column}"} & {*setting.case_inputs}
    ]
    pipeline = train_pipeline(log, [], model, as_of=format_iso_time(split_time - 1), attribute=static_names)

    event_cases = np.arange(len(log)).repeat(log.lengths)
    is_test = log.times >= split_time if setting.tests_running_cases else start_times[event_cases] >= split_time
    event_indices = np.random.default_rng(0).choice(np.flatnonzero(is_test), prefix_count, replace=False)
    case_indices = event_cases[event_indices]
    lengths = event_indices - log.case_offsets[case_indices] + 1
    predictions = pipeline(log.select(case_indices, lengths))
    true_seconds = (log.times[log.case_offsets[case_indices + 1] - 1] - log.times[event_indices]) / SECOND
    similarities = []
    errors = []
    for prediction, case_index, length, seconds in zip(predictions, case_indices, lengths, true_seconds, strict=True):
        similarities.append(
            OSA.normalized_similarity([*prediction["suffix"], ""], [*log.traces[case_index][length:], ""])
        )
        errors.append(
            abs(prediction["remaining_seconds"]["median"] * (prediction["running_probability"] > 0.5) - seconds)
        )
    scores = (
        f"{np.mean(similarities):.4f}",
        setting.best_similarity,
        f"{np.mean(errors) / 60:,.0f}",
        f"{setting.best_error_minutes:,}",
    )
    print_row(name, f"{len(log):,}", *scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--logs", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--prefixes", type=int, default=6000)
    parser.add_argument("--model", default="lstm")
    options = parser.parse_args()
    logging.getLogger("hf_ltl").setLevel(logging.ERROR)
    print_header("Log", "Cases", "Similarity", "Best published", "Error, minutes", "Best published")
    for name in options.logs:
        benchmark_log(name, options.directory, options.prefixes, options.model)


if __name__ == "__main__":
    main()
