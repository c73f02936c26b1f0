"""Small logs, with synthetic predictions."""

import csv
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from hf_ltl.logs import EventLog, read_log
from hf_ltl.logs.arrays import to_string_array
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.reports import Worklist

HOUR = 3600
DAY = 86_400
AS_OF = "2024-04-02T09:00:00+02:00"
RULES = ["In time", "Four eyes", "Pay once"]
CLAIMS_CSV = """case,activity,time,org:resource,case:Amount,Status
calm,Register,2024-04-01T09:00:00+02:00,Ann,90,new
done,Register,2024-03-01T09:00:00+01:00,Ann,5,new
done,Pay,2024-03-02T09:00:00+01:00,Bob,5,paid
risky,Register,2024-04-01T08:00:00+02:00,Ann,1000.5,new
risky,Assess,2024-04-02T06:00:00+02:00,Cy,1000.5,
stuck,Register,2024-03-03T09:00:00+01:00,Bob,7,new
late,Register,2024-03-29T10:00:00+01:00,Bob,-20,new
late,Assess,2024-03-30T09:00:00+01:00,,-20,checked
"""
# Text that a spreadsheet, a browser or a terminal would interpret unless it is escaped.
SPECIAL_STRINGS = [
    "=1+1",
    "+1",
    "-1+2",
    "@SUM(A1)",
    "a;=1+1",
    "</script><script>document.title='run'</script>",
    "<!--<script>",
    "<img src=x onerror=\"document.title='run'\">",
    "$data &amp; _x0041_",
    "\x1b[2Jwiped\x07\rover\nand\u202eback",
    "007",
    "__proto__",
    "審査する😀",
]


def parse_csv_log(text):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        path.write_text(text, "utf-8")
        return read_log(path)


def make_remaining_seconds(low, median, high):
    return {"low": low, "median": median, "high": high}


def make_prediction(**overrides):
    return {
        "suffix": ["Approve", "Pay"],
        "suffix_timestamps": ["2024-04-02T12:00:00+02:00", "2024-04-03T12:00:00+02:00"],
        "broken_rules": overrides.get("lost_rules", []),
        "lost_rules": [],
        "risk": {},
        "overall_risk": 0.0,
        "horizon_risk": overrides.get("overall_risk", 0.0),
        "pending": [],
        "due": {},
        "running_probability": 0.99,
        "stalled": False,
        "remaining_seconds": make_remaining_seconds(HOUR, DAY, 5 * DAY),
        "likely_next": [{"activity": "Approve", "probability": 0.7}, {"activity": None, "probability": 0.3}],
        "warnings": [],
    } | overrides


def make_untimed_prediction(**overrides):
    defaults = make_prediction(suffix_timestamps=None, due=None, remaining_seconds=None, running_probability=None)
    return defaults | overrides


WHAT_IF = [
    {
        "activity": "Approve",
        "probability": 0.7,
        "overall_risk": 0.1,
        "rank": 1,
        "remaining_seconds": make_remaining_seconds(0, 3 * DAY, 4 * DAY),
    },
    {
        "activity": "Reject",
        "probability": 0.2,
        "overall_risk": 0.9,
        "rank": 2,
        "remaining_seconds": make_remaining_seconds(0, 6 * HOUR, DAY),
    },
]


WORKLOAD = {
    "horizon_seconds": 2 * DAY,
    "completions": {"expected": 2.5, "low": 1, "high": 4},
    "violations": {"In time": {"expected": 0.8, "low": 0, "high": 2}},
    "activities": {"Approve": {"expected": 12.2, "low": 9, "high": 16}},
    "by_day": [
        {"date": f"2024-04-0{day}", "completions": completions, "events": 2 * completions}
        for day, completions in [(2, 0.5), (3, 2.0), (4, 0.0)]
    ],
}
RISK_FACTORS = [
    {"name": "Amount", "kind": "attribute", "value": 1000.5, "effect": 0.42},
    {"name": "waiting time", "kind": "waiting time", "value": 3 * HOUR, "effect": -0.1},
]


def make_annotated_worklist(**options):
    """Return the claims with changes, risk factors, a workload and the text of a labelled rule."""
    return make_claims_worklist(
        annotations={
            "risky": {"change": "risk_up", "previous_overall_risk": 0.2, "risk_factors": RISK_FACTORS},
            "late": {"change": "newly_lost", "previous_overall_risk": 0.9},
            "calm": {"change": "new", "previous_overall_risk": None},
            "stuck": {"change": None, "previous_overall_risk": 0.3},
        },
        rule_texts={"In time": "Response[Register, {Approve, Reject}] within 3d"},
        workload=WORKLOAD,
        factor_ranking=[{"name": "Amount", "mean_effect": 0.105, "cases": 1}],
        **options,
    )


def make_claims_worklist(what_if=None, annotations=None, **options):
    predictions = {
        "calm": make_prediction(risk={"Pay once": 0.1}, overall_risk=0.1),
        "done": make_prediction(
            running_probability=0.0,
            suffix=[],
            suffix_timestamps=[],
            remaining_seconds=make_remaining_seconds(0, 0, 0),
            lost_rules=["In time"],
            due={"In time": "2024-03-01T10:00:00+01:00"},
        ),
        "risky": make_prediction(
            risk={"In time": 0.75, "Four eyes": 0.25},
            overall_risk=0.8,
            horizon_risk=0.7,
            due={"In time": "2024-04-02T17:30:00+02:00"},
            pending=[{"rule": "In time", "activities": ["Approve", "Reject"], "due": "2024-04-02T17:30:00+02:00"}],
        ),
        "stuck": make_prediction(stalled=True, risk={"In time": 0.3}, overall_risk=0.3, horizon_risk=0.0),
        "late": make_prediction(
            lost_rules=["In time", "Four eyes"],
            risk={"In time": 1.0, "Four eyes": 1.0, "Pay once": 0.05},
            overall_risk=0.05,
            due={"In time": "2024-04-01T10:00:00+02:00"},
            pending=[{"rule": "In time", "activities": ["Approve", "Reject"], "due": "2024-04-01T10:00:00+02:00"}],
        ),
    }
    if what_if:
        predictions["risky"]["what_if"] = what_if
    log = parse_csv_log(CLAIMS_CSV)
    annotated = [predictions[case_id] | (annotations or {}).get(case_id, {}) for case_id in log.case_ids]
    return Worklist(log, annotated, RULES, AS_OF, horizon_seconds=2 * DAY, **options)


def make_worklist_from_names(names):
    """Use each name as a case id, an activity, a rule, an attribute value and a warning, and the first as a column."""
    log = replace(
        EventLog.from_traces(names, [[name] for name in names]), case_attributes={names[0]: to_string_array(names)}
    )
    predictions = [
        make_untimed_prediction(
            suffix=[name],
            risk={name: 0.5},
            warnings=[name],
            pending=[{"rule": name, "activities": [name], "due": None}],
            risk_factors=[{"name": name, "kind": "attribute", "value": name, "effect": 0.5}],
            likely_next=[{"activity": name, "probability": 1}],
            what_if=[{"activity": name, "probability": 1, "overall_risk": 0.5, "remaining_seconds": None}],
        )
        for name in names
    ]
    return Worklist(log, predictions, names, None, names[:1], rule_texts=dict(zip(names, names, strict=True)))


def make_edge_case_worklists():
    """Return worklists with empty or missing data, by name. Every format must render them."""
    log = parse_csv_log(CLAIMS_CSV)
    start_time = 1_712_000_000_000_000
    incomplete_log = EventLog.from_traces(
        ["a", "b", "c"], [[], ["Ask", "Pay"], ["Ask"]], np.array([start_time, NO_TIME, NO_TIME])
    )
    incomplete_log = replace(
        incomplete_log,
        utc_offset_minutes=np.full(3, 60, np.int16),
        last_started=np.array([start_time, NO_TIME, NO_TIME]),
    )
    without_risk = make_untimed_prediction(risk=None, overall_risk=None, lost_rules=["In time"], likely_next=[])
    with_deadline = make_prediction(
        due={"In time": AS_OF}, remaining_seconds=make_remaining_seconds(0, DAY, 9000 * DAY)
    )
    return {
        "no case": Worklist(EventLog.create_empty(), [], RULES, None),
        "none running": Worklist(log, [make_prediction(running_probability=0)] * 5, RULES, AS_OF),
        "no rules": Worklist(log, [make_prediction(what_if=WHAT_IF)] * 5, [], AS_OF),
        "no risk": Worklist(log, [without_risk] * 5, RULES, None),
        "missing times": Worklist(incomplete_log, [with_deadline] * 3, RULES, AS_OF),
        "missing times, no cutoff time": Worklist(incomplete_log, [with_deadline] * 3, RULES, None),
    }


def read_csv_rows(worklist):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "list.csv")
        worklist.save(path)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
