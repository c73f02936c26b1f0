import csv
import json
from pathlib import Path

import pytest

from hf_ltl import Rules
from tests.cli.runner import run_json, run_refused, run_text
from tests.models.tiny import write_log

TRACES = [["Order", "Pay"], ["Order", "Pay"], ["Order"], ["Pay", "Order", "Ship", "Pay"]]


def prepare_check(*lines):
    Path("rules.ltl").write_text("\n".join(lines))
    return "check", write_log("log.csv", TRACES), "--rules", "rules.ltl"


def test_check_counts():
    result = run_json("check", write_log("log.csv", TRACES))
    assert result.items() >= {"cases": 4, "events": 9, "activities": 3, "variants": 3}.items()
    assert run_text("check", "log.csv") == "4 cases, 9 events, 3 activities, 3 variants\n"
    assert run_text("check", write_log("one.csv", [["Pay"]])) == "1 case, 1 event, 1 activity, 1 variant\n"


def test_check_audits_each_rule_and_shows_a_case_that_breaks_it():
    arguments = prepare_check("Response[Order, Pay]", "Precedence[Order, Pay]", "Absence2[Ship]")
    result = run_json(*arguments)
    assert result["compliant_cases"] == 2
    assert [rule["broken"] for rule in result["rules"]] == [1, 1, 0]
    output = run_text(*arguments)
    assert "case-2, at its end" in output
    assert "case-3, at event 1 (Pay)" in output
    assert "2 of 4 (50.0%) cases satisfy all 3 rules" in output


def test_check_lists_unseen_names_and_contradictions():
    output = run_text(*prepare_check("Existence[Pay]", "Absence[Shipp]", "Absence[Pay]"))
    assert "no activity 'Shipp'; the nearest are 'Ship'" in output
    assert output.endswith("No trace can satisfy these rules together:\n  Existence[Pay]\n  Absence[Pay]\n")


def prepare_deadline_check(*lines):
    rows = [
        "quick,Order,2024-03-01T09:00+01:00,50",
        "quick,Pay,2024-03-01T10:00+01:00,",
        "=late,Order,2024-03-01T09:00+01:00,500",
        "=late,Pay,2024-03-01T10:30+01:00,",
        "overdue,Order,2024-03-01T10:00+01:00,50",
        "running,Order,2024-03-01T12:00+01:00,50",
        "untimed,Order,,50",
        "untimed,Pay,2024-03-01T11:00+01:00,",
    ]
    Path("log.csv").write_text("\n".join(["case,activity,time,amount", *rows]))
    Path("rules.ltl").write_text("\n".join(['"Paid": Response[Order, Pay] within 1h', *lines]))
    return "check", "log.csv", "--rules", "rules.ltl"


def test_check_distinguishes_lost_from_open_and_lists_every_violation():
    arguments = prepare_deadline_check("Absence[Pay] if A.amount > 100", "End[Pay]", "Init[Order]")
    result = run_json(*arguments, "--output", "late.csv")
    assert [(rule["lost"], rule["open"]) for rule in result["rules"]] == [(2, 1), (1, 0), (0, 2), (0, 0)]
    assert list(result["violations"].values()) == [
        ["=late", "overdue", "running"],
        ["=late"],
        ["overdue", "running"],
        [],
    ]
    assert (result["as_of"], result["cases_missing_times"]) == ("2024-03-01T12:00:00+01:00", 1)
    rows = [
        ",".join(row).replace("2024-03-01T", "")
        for row in csv.reader(Path("late.csv").read_text("utf-8-sig").splitlines())
    ]
    assert rows == [
        "case_id,rule,status,event,activity,time,due,late_seconds",
        "'=late,Paid,lost,2,Pay,10:30:00+01:00,10:00:00+01:00,1800.0",
        "overdue,Paid,lost,1,Order,10:00:00+01:00,11:00:00+01:00,3600.0",
        "running,Paid,open,1,Order,12:00:00+01:00,13:00:00+01:00,",
        "'=late,Absence[Pay] if A.amount > 100,lost,2,Pay,10:30:00+01:00,,",
        "overdue,End[Pay],open,,,,,",
        "running,End[Pay],open,,,,,",
    ]
    output = run_text(*arguments)
    assert "2024-03-01 10:30:00  2024-03-01 10:00:00  0:30:00" in output and "concerns 1 case" in output


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--finished", {"=late": ("lost", 1800), "overdue": ("lost", None), "running": ("lost", None)}),
        ("--as-of last-event", {"=late": ("lost", 1800), "overdue": ("open", None), "running": ("open", None)}),
        ("--as-of 2024-03-01T10:10", {"=late": ("lost", 600), "overdue": ("open", None), "untimed": ("open", None)}),
    ],
)
def test_check_evaluates_rules_at_the_cutoff_time(flags, expected):
    run_json(*prepare_deadline_check(), *flags.split(), "--output", "late.json")
    rows = json.loads(Path("late.json").read_text())["offences"]
    assert {row["case_id"]: (row["status"], row["late_seconds"]) for row in rows} == expected


def test_check_refuses_what_it_cannot_judge_or_write():
    assert "nearest are 'amount'" in run_refused(*prepare_deadline_check("Absence[Pay] if A.amont > 1"))
    assert "needs times" in run_refused(*prepare_deadline_check(), "--timestamp", "none")
    assert "the log itself" in run_refused(*prepare_deadline_check(), "--output", "log.csv")
    assert ".csv or .json" in run_refused(*prepare_deadline_check(), "--output", "late.txt")


def test_check_hints_at_what_was_probably_meant():
    hints = run_json(*prepare_check("Order -> F Pay", "F Order -> F Pay", "Response[Order, Pay or Ship]"))["hints"]
    assert len(hints) == 2 and hints[0].endswith("write G(Order -> F Pay)") and "{Pay, Ship}" in hints[1]
    arguments = prepare_deadline_check("Absence[Pay] if A.channel in (web, Phone)")
    Path("log.csv").write_text("case,activity,time,channel\n1,Order,2024-03-01T09:00,Web\n1,Pay,2024-03-01T09:10,Phone")
    assert run_json(*arguments)["hints"] == ["The log has no 'channel' of 'web'; the nearest are 'Web', 'Phone'."]


@pytest.mark.parametrize("date_format", ["--date-format", "--date_format"])
def test_the_reading_flags_reach_the_reader_and_their_values_keep_underscores(date_format):
    rows = ["my_id;my_step;my_day", "1;Reçu;01_02_2024", "1;Payé;02_01_2024"]
    Path("log.csv").write_text("\n".join(rows), "cp1252")
    Path("rules.ltl").write_text("Init[Payé]", "utf-8")
    arguments = ["check", "log.csv", "--rules", "rules.ltl", "--case=my_id", "--activity", "my_step"]
    arguments += ["--timestamp", "my_day", "--encoding", "cp1252"]
    assert run_json(*arguments, f"{date_format}=%d_%m_%Y")["compliant_cases"] == 1
    assert run_json(*arguments, date_format, "%m_%d_%Y")["compliant_cases"] == 0


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b"who,what\n1,Pay\n", "--case"),
        (b"case,activity\n1,Re\xe7u\n", "--encoding"),
        (b"case,activity\n", "no events"),
        (None, "No such file"),
    ],
)
@pytest.mark.parametrize("arguments", ["check", "discover --output found.ltl", "train --output-dir out"])
def test_a_bad_log_is_named_with_the_remedy(arguments, content, remedy):
    if content:
        Path("log.csv").write_bytes(content)
    message = run_refused(*arguments.split(), "log.csv")
    assert "log.csv" in message and remedy in message
    assert {path.name for path in Path().iterdir()} <= {"log.csv"}


@pytest.mark.parametrize(("line", "cause"), [("Respnse[Order, Pay]", "'Response'"), ("G(Order -> )", "^")])
def test_a_bad_rule_is_named_by_file_and_line(line, cause):
    message = run_refused(*prepare_check("Init[Order]", line))
    assert message.startswith("rules.ltl, line 2") and cause in message


@pytest.mark.parametrize("output", ["found.ltl", "found.decl"])
def test_discover_writes_rules_that_check_confirms(log, claims, output):
    result = run_json("discover", log, "--output", output, "--coverage", 0.85, "--max_rules", 5)
    assert result["rules"] == len(Rules.load(output)) == 5
    assert result["coverage"] == run_json("check", log, "--rules", output)["compliant_cases"] / len(claims) >= 0.85


def test_discover_replaces_a_file_only_when_told_to(log):
    Path("found.ltl").write_text("mine")
    assert "--overwrite" in run_refused("discover", log, "--output", "found.ltl")
    assert Path("found.ltl").read_text() == "mine"
    output = run_text("discover", log, "--output", "found.ltl", "--overwrite")
    assert all(rule in output for rule in Rules.load("found.ltl"))


def test_discover_never_replaces_the_log(claims):
    before = Path(write_log("log.csv", claims)).read_bytes()
    assert "the log itself" in run_refused("discover", "log.csv", "--output", "./log.csv", "--overwrite")
    assert Path("log.csv").read_bytes() == before


def test_discover_writes_nothing_if_it_finds_nothing():
    assert "enough support" in run_refused("discover", write_log("log.csv", TRACES[:2]), "--output", "found.ltl")
    assert not Path("found.ltl").exists()
