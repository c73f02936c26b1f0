"""`check` with scopes, groups, extra columns and a time zone."""

import csv
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hf_ltl.cli import main
from tests.cli.runner import run_json

TICKETS = """case,activity,timestamp,Severity,Team
1,Open,2024-03-29 16:00,High,=North
1,Resolve,2024-04-02 10:30,High,=North
2,Open,2024-03-29 16:00,High,South
2,Resolve,2024-04-02 10:00,High,South
3,Open,2024-03-29 09:00,Low,South
4,Open,2024-04-02 09:00,High,
4,Wait,2024-04-02 09:30,High,
"""
RULES = """calendar office: Mon-Fri 09:00-17:00; zone Europe/Rome; holidays IT
SLA: Response[Open, Resolve] within 2h on office paused by Wait for A.Severity = High
"""
COMMAND = ["check", "tickets.csv", "--rules", "rules.ltl"]
IN_ROME = [*COMMAND, "--timezone", "Europe/Rome"]


@pytest.fixture(autouse=True)
def files(empty_working_directory):
    Path("tickets.csv").write_text(TICKETS)
    Path("rules.ltl").write_text(RULES)


def test_a_rate_counts_only_the_cases_that_a_rule_applies_to(capsys):
    [rule] = run_json(*IN_ROME)["rules"]
    assert [rule[key] for key in ("activated", "not_applicable", "satisfied", "lost", "open")] == [3, 1, 2, 1, 1]
    assert rule["satisfaction_rate"] == pytest.approx(1 / 3)
    main(IN_ROME)
    assert "Of those that it applies to, 1 of 3 (33.3%) do." in capsys.readouterr().out


def test_each_group_has_a_rate_with_an_interval(capsys):
    [rule] = run_json(*IN_ROME, "--by", "team")["rules"]
    groups = {group["value"]: [group[key] for key in ("applicable", "lost", "open")] for group in rule["groups"]}
    assert groups == {"=North": [1, 1, 0], None: [1, 0, 1], "South": [1, 0, 0]}
    assert rule["groups"][0]["interval"] == pytest.approx([0.2065, 1], abs=1e-4)
    main([*IN_ROME, "--by", "Team"])
    assert "20.7% to 100.0%" in capsys.readouterr().out


def test_a_shown_column_is_carried_into_the_violations():
    run_json(*IN_ROME, "--show", "Team", "--output", "violations.csv")
    late, paused = csv.DictReader(Path("violations.csv").read_text("utf-8-sig").splitlines())
    assert (late["due"], float(late["late_seconds"]), late["Team"]) == ("2024-04-02T10:00:00+02:00", 1800, "'=North")
    assert (paused["status"], paused["due"]) == ("open", "")


def test_as_of_now_is_the_current_time():
    result = run_json(*IN_ROME, "--as-of", "now")
    assert abs(datetime.fromisoformat(result["as_of"]) - datetime.now(UTC)).total_seconds() < 600
    assert result["rules"][0]["open"] == 1


def test_hints_point_to_for_and_to_the_time_zone():
    Path("rules.ltl").write_text(f"{RULES}Existence[Resolve] if A.Severity = High")
    zone_hint, scope_hint = run_json(*COMMAND)["hints"]
    assert zone_hint.endswith("pass --timezone Europe/Rome")
    assert scope_hint.endswith("1 of them. To exempt those, write Existence[Resolve] for A.Severity is High")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--timezone", "Europe/Roma"], "nearest IANA names are 'Europe/Rome'"),
        (["--by", "Taem"], "--by 'Taem': the log has no such column"),
        (["--by", "activity"], "must name an attribute"),
        (["--show", "Taem"], "nearest are 'Team'"),
    ],
)
def test_a_bad_flag_gets_a_message(flags, message, capsys):
    assert main([*COMMAND, *flags]) == 2
    assert message in capsys.readouterr().err
