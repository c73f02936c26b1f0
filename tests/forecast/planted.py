"""Simulated processes whose odds are known, for the tests and for `scripts/benchmark_planted.py`.

Each export is cut on day `CUTOFF_DAY`, so it mixes finished and running cases.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.forecast.approvals import DAY, START, format_day

CUTOFF_DAY = 180
DEADLINE = "Response[Apply, {Approve, Reject}] within 7d"
NO_REJECTION = "Absence[Reject]"


class Scenario(NamedTuple):
    """An export, and running cases whose true risks are known."""

    events: pd.DataFrame
    rules: list[str]
    probes: pd.DataFrame
    true_risks: dict[str, np.ndarray]  # by rule, for each probe in order


def create_frame(rows):
    """Build a data frame from dictionaries with `case`, `activity`, `day` and any attributes."""
    events = pd.DataFrame(rows)
    days = events.pop("day")
    return events.assign(**{"time:timestamp": START + pd.to_timedelta((days * DAY).round(), unit="s")})


def cut_at(events, day=CUTOFF_DAY):
    return events[events["time:timestamp"] <= format_day(day)]


def simulate_loans(seed, get_rejection_probability, step_count=1, noise_column_count=0, case_count=900):
    """Team B always misses the deadline, and team A never."""
    rng = np.random.default_rng(seed)

    def sample_noise():
        return {
            f"Noise {index}": round(rng.normal(), 3) if index % 2 else f"Value {rng.integers(6)}"
            for index in range(noise_column_count)
        }

    rows = []
    for case_index in range(case_count):
        attributes = {"Amount": int(rng.uniform(500, 10_000)), "Team": rng.choice(["A", "B"]), **sample_noise()}
        is_rejected = rng.random() < get_rejection_probability(attributes)
        activities = [
            "Apply",
            *(f"Review {step + 1}" for step in range(step_count)),
            "Reject" if is_rejected else "Approve",
        ]
        duration = rng.uniform(9, 16) if attributes["Team"] == "B" else rng.uniform(2, 6)
        days = rng.uniform(0, CUTOFF_DAY) + np.r_[0, np.sort(rng.uniform(0, duration / 2, step_count)), duration]
        rows += [
            {"case": f"loan {case_index}", "activity": activity, "day": day, **attributes}
            for activity, day in zip(activities, days, strict=True)
        ]
    probes = [
        {"case": f"probe {amount} {team} {copy}", "activity": "Apply", "day": CUTOFF_DAY - 0.01}
        | {"Amount": amount, "Team": team, **sample_noise()}
        for amount in (1500, 3500, 6500, 9000)
        for team in "AB"
        for copy in range(3 if noise_column_count else 1)
    ]
    true_risks = {
        NO_REJECTION: np.array([get_rejection_probability(probe) for probe in probes]),
        DEADLINE: np.array([float(probe["Team"] == "B") for probe in probes]),
    }
    return Scenario(cut_at(create_frame(rows)), list(true_risks), create_frame(probes), true_risks)


def reject_large_amounts(attributes):
    return 0.9 if attributes["Amount"] > 5000 else 0.05


def reject_by_interaction(attributes):
    return 0.9 if (attributes["Amount"] > 5000) == (attributes["Team"] == "B") else 0.05


def simulate_slow_cases(seed, case_count=900):
    """Three in ten cases are slow at each of five steps. No attribute says so, but the first delay does."""
    rng = np.random.default_rng(seed)
    activities = ["Apply", "Review 1", "Review 2", "Review 3", "Review 4", "Approve"]
    rows = []
    for case_index in range(case_count):
        delays = rng.uniform(0.7, 1.3, len(activities) - 1) * (2.5 if rng.random() < 0.3 else 0.6)
        days = rng.uniform(0, CUTOFF_DAY) + np.r_[0, delays.cumsum()]
        rows += [
            {"case": str(case_index), "activity": name, "day": day} for name, day in zip(activities, days, strict=True)
        ]
    probes = [
        {"case": case_id, "activity": activity, "day": CUTOFF_DAY - 0.01 - age}
        for case_id, ages in {"new": [0], "quick": [0.6, 0], "slow": [2.5, 0]}.items()
        for activity, age in zip(activities, ages, strict=False)
    ]
    rule = "Response[Apply, Approve] within 7d"
    return Scenario(cut_at(create_frame(rows)), [rule], create_frame(probes), {rule: np.array([0.3, 0, 1])})


SCENARIOS: dict[str, Callable[[int], Scenario]] = {
    "loans": lambda seed: simulate_loans(seed, reject_large_amounts),
    "long and noisy": lambda seed: simulate_loans(seed, reject_large_amounts, step_count=12, noise_column_count=8),
    "interaction": lambda seed: simulate_loans(seed, reject_by_interaction),
    "slow stays slow": simulate_slow_cases,
}


def compute_risk_errors(pipeline, scenario):
    """Return by rule the absolute error of each probe's risk."""
    predictions = pipeline(scenario.probes, as_of=format_day(CUTOFF_DAY))
    return {
        rule: abs(np.array([prediction["risk"].get(rule, 0) for prediction in predictions]) - true_risks)
        for rule, true_risks in scenario.true_risks.items()
    }


def simulate_queue(seed, days=360):
    """One server takes cases in order of arrival, at 12 a day. They arrive at 7 a day, and in rushes of 20 to 120."""
    rng = np.random.default_rng(seed)
    rushes = [day + rng.uniform(0, 1, rng.integers(20, 120)) for day in rng.uniform(0, days, days // 18)]
    rows = []
    free_day = 0
    for case_index, day in enumerate(np.sort(np.concatenate([rng.uniform(0, days, 7 * days), *rushes]))):
        free_day = max(free_day, day) + rng.gamma(4, 1 / 48)
        rows += [{"case": str(case_index), "activity": "Submit", "day": day}]
        rows += [{"case": str(case_index), "activity": "Process", "day": free_day}]
    return create_frame(rows)


def simulate_payment_runs(seed, days=360):
    """An approved invoice is paid in the next run. The runs are 17 days apart."""
    rng = np.random.default_rng(seed)
    rows = []
    for case_index, day in enumerate(np.sort(rng.uniform(0, days, 6 * days))):
        approval_day = day + rng.uniform(0.1, 1)
        payment_day = 17 * np.ceil(approval_day / 17) + rng.uniform(0, 0.01)
        steps = {"Receive": day, "Approve": approval_day, "Pay": payment_day}
        rows += [{"case": str(case_index), "activity": name, "day": day} for name, day in steps.items()]
    return create_frame(rows)


def compute_remaining_time_errors(pipeline, events, cutoff_days, open_cases_only=False):
    """Return the mean absolute error in days of the median at several cutoffs, and that of the best constant."""
    end_times = events.groupby("case")["time:timestamp"].max()
    predicted_days = []
    true_days = []
    for day in cutoff_days:
        remaining_days = (end_times - pd.Timestamp(format_day(day))).dt.total_seconds() / DAY
        export = cut_at(events, day)
        if open_cases_only:
            export = export[export["case"].map(remaining_days) > 0]
        for prediction in pipeline(export, as_of=format_day(day)) if len(export) else ():
            if remaining_days[prediction["case_id"]] > 0:
                predicted_days.append(prediction["remaining_seconds"]["median"] / DAY)
                true_days.append(remaining_days[prediction["case_id"]])
    return np.abs(np.subtract(predicted_days, true_days)).mean(), np.abs(true_days - np.median(true_days)).mean()
