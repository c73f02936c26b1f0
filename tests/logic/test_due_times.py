"""Calendars, pauses, business days, months, due dates and scopes."""

import os
import pickle
import random
from datetime import datetime
from math import inf

import numpy as np
import pandas as pd
import pytest

from hf_ltl import Rules, load_log
from hf_ltl.errors import RuleError
from hf_ltl.logic.syntax import declare
from hf_ltl.logs import LogOptions, read_log
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY, format_log_time
from tests.logic import calendar_oracle as oracle

ROUND_COUNT = int(os.environ.get("HF_LTL_ROUNDS", "6"))
OFFICE = "calendar office: Mon-Fri 09:00-17:00; holidays IT"


def read_case(text, timezone="Europe/Rome", **columns):
    """Read one case such as `Open 2024-03-01T09:00, Close 2024-03-02T09:00`."""
    activities, times = zip(*(event.split() for event in text.split(", ")), strict=True)
    frame = pd.DataFrame({"case": "1", "activity": activities, "time:timestamp": times, **columns})
    return read_log(frame, LogOptions(timezone=timezone))


@pytest.mark.parametrize("template", [*declare.RELATIONS, *declare.COUNTING_TEMPLATES])
def test_verdicts_agree_with_an_oracle_that_steps_minute_by_minute(template):
    rng = random.Random(template)
    verdict_counts = np.zeros(2, int)
    for _ in range(ROUND_COUNT):
        clauses = oracle.sample_clauses(rng, template)
        arguments = "a, b" if template in declare.RELATIONS else rng.choice("ab")
        count = rng.choice(["", "2"]) if template in declare.COUNTING_TEMPLATES else ""
        text = f"{template}{count}[{arguments}] {clauses}{rng.choice(['', '', ' for A.kind = x'])}"
        rules = Rules([text, *oracle.CALENDAR_LINES])
        cases = [oracle.sample_case(rng, clauses) for _ in range(50)]
        expected = [oracle.evaluate_rule(rules.members[0], clauses, case) for case in cases]
        for case, actual_verdict, expected_verdict in zip(
            cases, rules.holds(oracle.create_log(cases)), expected, strict=True
        ):
            assert actual_verdict == expected_verdict, (text, case)
        verdict_counts += np.bincount(expected, minlength=2)
    assert verdict_counts.all()


@pytest.mark.parametrize("seed", range(5 * ROUND_COUNT))
def test_the_due_time_of_a_running_case_agrees_with_the_oracle(seed):
    rng = random.Random(seed)
    clauses = oracle.sample_clauses(rng, "Precedence", has_lower_bound=False)
    rules = Rules([*oracle.CALENDAR_LINES, f"Response[a, z] {clauses}"])
    cases = [oracle.sample_case(rng, clauses) for _ in range(40)]
    verdicts = rules.compute_verdicts(oracle.create_log(cases))
    for case_index, (_, trace) in enumerate(cases):
        origins = [index for index, event in enumerate(trace) if event["name"] == "a"]
        expected = min(
            (oracle.compute_due_minute(clauses, clauses.upper, trace, index) for index in origins), default=inf
        )
        due_time = verdicts.due[case_index, 0]
        actual = inf if due_time == NO_TIME else (due_time / 1e6 - oracle.START.timestamp()) / 60
        assert actual == pytest.approx(expected, abs=1e-5), (clauses, trace)
        assert verdicts.lost[case_index, 0] == (trace[-1]["time"] > expected)
        assert verdicts.paused[case_index, 0] == (bool(origins) and expected == inf)


@pytest.mark.parametrize("time_of_day", ["", "T15:30"])
@pytest.mark.parametrize("count", [1, 4, 5, 23, 700])
@pytest.mark.parametrize(
    ("clause", "options"),
    [("", {}), (" on gulf", {"weekmask": "Sun Mon Tue Wed Thu", "holidays": ["2024-02-29", "2024-03-03"]})],
)
def test_business_days_agree_with_numpy(time_of_day, count, clause, options):
    dates = np.arange("2024-02-20", "2024-03-10", dtype="M8[D]")
    frame = pd.DataFrame(
        {"case": dates.astype(str), "activity": "a", "time:timestamp": dates.astype(str) + time_of_day}
    )
    calendar = "calendar gulf: Sun-Thu 08:00-16:00; closed 2024-02-29, 2024-03-03"
    due_times = Rules([calendar, f"Response[a, b] within {count}bd{clause}"]).compute_verdicts(read_log(frame)).due
    expected = np.busday_offset(dates, count, "backward", **options)
    assert (due_times[:, 0] // DAY).tolist() == expected.astype(int).tolist()


@pytest.mark.parametrize(
    ("clauses", "case", "expected"),
    [
        ("within 8h on office", "a 2024-03-29T09:00", "2024-03-29T17:00:00+01:00"),
        ("within 9h on office", "a 2024-03-29T09:00", "2024-04-02T10:00:00+02:00"),  # over Easter and a clock change
        ("within 1h on office", "a 2024-04-25T11:00", "2024-04-26T10:00:00+02:00"),
        ("within 2h paused by w", "w 2024-05-06T08:00, a 2024-05-06T09:00", "2024-05-06T11:00:00+02:00"),
        ("within 2h paused by w until r", "w 2024-05-06T08:00, a 2024-05-06T09:00", None),
        ("within 2h paused by w", "a 2024-05-06T09:00, w 2024-05-06T11:00", "2024-05-06T11:00:00+02:00"),
        ("within 1bd", "a 2024-05-03T09:00", "2024-05-06T23:59:59.999999+02:00"),
        ("within 1bd on office", "a 2024-04-24T20:00", "2024-04-26T17:00:00+02:00"),
        ("within 1mo", "a 2024-01-31T09:00", "2024-02-29T09:00:00+01:00"),
        ("within 6 months", "a 2024-01-31", "2024-07-31T00:00:00+02:00"),
        ("within 24h", "a 2024-10-26T12:00", "2024-10-27T11:00:00+01:00"),
    ],
)
def test_due_times(clauses, case, expected):
    log = read_case(case)
    [[due_time]] = Rules([OFFICE, f"Response[a, b] {clauses}"]).compute_verdicts(log).due
    assert (None if due_time == NO_TIME else format_log_time(log, due_time)) == expected


def test_an_earlier_event_can_have_the_later_due_time_in_months():
    log = read_case("a 2023-01-30T15:00, a 2023-01-31T09:00, b 2023-02-28T12:00")
    assert Rules("Precedence[a, b] within 1mo").holds(log) == [True]


@pytest.mark.parametrize("timezone", [None, "Europe/Rome"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2024-03-05", None], True),
        (["2024-03-04", None], False),
        (["2024-03-05T00:00:00+01:00", None], True),
        (["2024-03-05T23:30", None], True),
        (["2024-03-05T23:29", None], False),
        (["2024-03-05T22:30Z", None], True),
        (["2024-03-05", "2024-03-01 10:00"], True),
        ([None, "2024-03-01"], True),
    ],
)
def test_a_due_date_lasts_to_the_end_of_its_local_day(values, expected, timezone):
    log = read_case("a 2024-03-01T09:00+01:00, b 2024-03-05T23:30+01:00", timezone, promised=values)
    rules = Rules("Response[a, b] by A.promised")
    assert rules.holds(log) == rules.holds(log.to_dataset()) == [expected]


def test_a_missing_time_at_a_pause_is_not_held_against_a_rule():
    log = read_case("a 2024-03-01T09:00, w NaT, c 2024-03-08T09:00, b 2024-03-09T09:00")
    rules = Rules(["Response[a, b] within 2d paused by w", "Not Response[a, b] within 30d paused by w"])
    assert rules.verdicts(log).tolist() == [[True, True]]


def test_a_calendar_follows_the_offsets_of_a_log_without_a_named_zone():
    rules = Rules([OFFICE, "Response[a, b] within 2h on office"])
    assert rules.holds(read_case("a 2024-03-29T16:00+01:00, b 2024-04-02T10:00+02:00", None)) == [True]
    assert rules.holds(read_case("a 2024-03-29T16:00+01:00, b 2024-04-02T10:01+02:00", None)) == [False]
    with pytest.raises(RuleError, match=r"those of several.*timezone='Europe/Rome'"):
        rules.holds(read_case("a 2024-03-05T16:00+01:00, c 2024-03-06T10:00-05:00, b 2024-03-07T10:00+01:00", None))


def test_a_mistyped_year_is_judged():
    rules = Rules([OFFICE, "Response[a, b] within 40h on office paused by w", "Response[a, b] within 5bd"])
    assert rules.verdicts(read_case("a 0224-03-01T09:00, b 2924-03-09T09:00")).tolist() == [[False, False]]


@pytest.mark.parametrize(
    ("rule", "case", "columns", "message"),
    [
        ("Response[a, b] within 48h on office", "a 2024-03-01, b 2024-03-04", {}, "no times of day.*2bd"),
        ("Response[a, b] by A.x", "a 2024-03-01T09:00", {"x": 7, "y": "2024-03-04"}, "values such as '7'.* 'y'"),
        (
            "Response[a, b] by A.x",
            "a 2024-03-01T09:00, b 2024-03-02T09:00",
            {"x": ["2024-03-04", "next week"]},
            "'next week'",
        ),
        ("Response[a, b] by A.x", "a 2024-03-01T09:00", {"x": "03/04/2024"}, "date_format"),
        ("Response[a, b] by A.deadlin", "a 2024-03-01T09:00", {"deadline": "2024-03-04"}, "nearest are 'deadline'"),
        ("F b for A.severty = High", "a 2024-03-01T09:00", {"severity": "High"}, "nearest are 'severity'"),
    ],
)
def test_a_log_that_cannot_evaluate_a_clause_is_refused(rule, case, columns, message):
    with pytest.raises(RuleError, match=message):
        Rules([OFFICE, rule]).holds(read_case(case, **columns))


@pytest.fixture
def tickets():
    rows = [
        ("1", "Open", None),
        ("1", "Triage", "High"),
        ("1", "Wait", "Low"),
        ("2", "Open", "Low"),
        ("2", "Wait", "High"),
    ]
    rows += [("3", "Open", "High"), ("3", "Resolve", "High"), ("4", "Open", None)]
    return load_log(pd.DataFrame(rows, columns=["case", "activity", "Severity"]))


@pytest.mark.parametrize("formula", ["Existence[Resolve]", "F Resolve", "G(Open -> F Resolve) & !F for"])
def test_a_scope_reads_the_first_value_of_each_case(tickets, formula):
    rules = Rules(f"{formula} for A.Severity = High")
    assert rules.holds(tickets) == [False, True, True, True]
    assert rules.compute_verdicts(tickets).open[:, 0].tolist() == [True, False, False, False]
    [audit] = rules.audit(tickets).rules
    assert (audit.activated, audit.satisfied, audit.broken) == (2, 3, 1)
    assert [rules.explain(case, running=True).owed for case in tickets] == [rules.names, [], [], []]
    assert not len(rules.implied)
    assert pickle.loads(pickle.dumps(rules)) == rules


def test_rules_with_different_scopes_do_not_conflict():
    assert Rules(["Existence[a] for A.x = 1", "Absence[a] for A.x = 2"]).conflict() == []


def test_a_due_date_in_the_receipt_log(data):
    log = read_log(data / "logs/receipt.csv")
    rules = Rules("Response[Confirmation of receipt, T05 Print and send confirmation of receipt] by A.deadline")
    has_target = np.array([any(name.startswith("T05") for name in trace) for trace in log.traces])
    assert (has_target & ~np.array(rules.holds(log))).sum() == 48


def test_a_time_without_an_offset_is_read_in_the_named_zone():
    log = read_case("a 2024-10-27T02:30, b 2024-10-27T03:30", due=["2024-10-28 12:00", None])
    times = [datetime.fromisoformat(format_log_time(log, time)).isoformat() for time in log.times]
    assert times == ["2024-10-27T02:30:00+02:00", "2024-10-27T03:30:00+01:00"]
    assert log.attributes["due"][0].as_py().isoformat() == "2024-10-28T11:00:00+00:00"
    dataset = read_case("a 2024-10-27T02:30, b 2024-10-27T03:30", None).to_dataset()
    assert read_log(dataset, LogOptions(timezone="Europe/Rome")).times.tolist() == log.times.tolist()
    assert read_log(log, LogOptions(timezone="Europe/Rome")).times.tolist() == log.times.tolist()
