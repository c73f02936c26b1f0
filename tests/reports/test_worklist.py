import subprocess
import sys

import pytest

from hf_ltl.errors import InputError
from hf_ltl.logs import EventLog
from hf_ltl.options import use_flag_names
from hf_ltl.reports import Worklist
from tests.reports.sample_worklists import (
    AS_OF,
    CLAIMS_CSV,
    RULES,
    WHAT_IF,
    make_annotated_worklist,
    make_claims_worklist,
    make_edge_case_worklists,
    make_prediction,
    make_untimed_prediction,
    make_worklist_from_names,
    parse_csv_log,
    read_csv_rows,
)

SINGLE_EVENT_CSV = "case,activity,time\na,Register,2024-04-01T09:00:00+02:00\n"


def read_single_row(prediction, events=SINGLE_EVENT_CSV, as_of=AS_OF, rules=RULES):
    return read_csv_rows(Worklist(parse_csv_log(events), [prediction], rules, as_of))[0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "risky calm late stuck"),
        ({"sort": "risk"}, "risky stuck calm late"),
        ({"sort": "due"}, "risky stuck calm late"),
        ({"sort": "overdue"}, "late stuck risky calm"),
        ({"sort": "silence"}, "stuck late calm risky"),
        ({"only": "overdue"}, "late"),
        ({"only": "stalled"}, "stuck"),
        ({"only": "changed"}, "risky calm late"),
    ],
)
def test_the_order_and_the_filter(options, expected):
    worklist = make_annotated_worklist(**options)
    assert [row["Case"] for row in read_csv_rows(worklist)] == expected.split()
    assert [worklist.counts[name] for name in ("running", "overdue", "stalled", "changed")] == [4, 1, 1, 3]


def test_equal_risks_are_ordered_by_due_time():
    log = parse_csv_log(SINGLE_EVENT_CSV + "b,Register,2024-04-01T10:00:00+02:00")
    predictions = [make_prediction(overall_risk=1, due={"In time": f"2024-04-0{day}T09:00:00+02:00"}) for day in (5, 3)]
    assert [case.id for case in Worklist(log, predictions, RULES, AS_OF).cases] == ["b", "a"]


@pytest.mark.parametrize(("risk", "expected"), [(0.02, "Low risk"), (0.1, "At risk"), (1, "High risk"), (None, "Open")])
def test_the_state_of_a_rule_follows_its_risk(risk, expected):
    prediction = make_prediction(risk={"In time": risk}, due={"In time": None})
    [case] = Worklist(parse_csv_log(SINGLE_EVENT_CSV), [prediction], RULES, AS_OF).cases
    assert case.rule_statuses[0].label == f"{expected}, paused"


def test_a_truncated_suffix_is_no_ending():
    assert read_single_row(make_prediction(suffix_truncated=True))["Way to end well"] == ""


def test_a_row_has_the_change_and_the_risk_factors():
    row = read_csv_rows(make_annotated_worklist())[0]
    assert (row["Change"], row["Previous overall risk"]) == ("Risk up", "0.2")
    [factor_text] = (text for header, text in row.items() if header.startswith("Why (associations"))
    assert factor_text == "Amount 1000.5 (+42 points); waiting time 3 h (-10 points)"


def test_the_workload_is_summarized():
    assert make_annotated_worklist().workload_summary == (
        "Expected within 2 d: 2.5 (1 to 4) completions, and 0.8 (0 to 2) violations of In time."
    )


def test_the_summary_counts_the_excluded_cases():
    expected = "4 of 5 cases are running as of 2024-04-02 09:00: 1 overdue, 1 stalled (--only overdue lists those)."
    assert make_claims_worklist().summary == f"{expected} Left out as probably ended: 1 (--all adds them)."
    assert make_claims_worklist(include_ended=True).summary == expected
    assert make_claims_worklist().counts == {"cases": 5, "running": 4, "overdue": 1, "stalled": 1, "left_out": 1}


def test_include_ended_appends_the_ended_cases():
    last_row = read_csv_rows(make_claims_worklist(include_ended=True))[-1]
    assert (last_row["Case"], last_row["Status"], last_row["Way to end well"]) == ("done", "Ended", "")
    assert (last_row["Rules already lost"], last_row["Expected finish"]) == ("In time", "")


def test_a_running_probability_of_one_half_counts_as_ended():
    predictions = [make_prediction(running_probability=probability) for probability in (0.5, 0.51)]
    worklist = Worklist(
        parse_csv_log(SINGLE_EVENT_CSV + "b,Register,2024-04-01T09:00:00+02:00"),
        predictions,
        [],
        AS_OF,
        include_ended=True,
    )
    assert [(row["Case"], row["Status"]) for row in read_csv_rows(worklist)] == [
        ("b", "Running"),
        ("a", "Probably ended"),
    ]


def test_a_row_has_plain_cells_in_the_zone_of_the_log():
    risky, _, late, _ = read_csv_rows(make_claims_worklist())
    assert late == {
        "Case": "late",
        "Status": "Overdue",
        "Last activity": "Assess",
        "Last seen": "2024-03-30 09:00:00",
        "Days silent": "2.958",  # Daylight saving time began in between.
        "Overdue": "In time",
        "Overdue since": "2024-04-01 10:00:00",
        "Risk in 2 d": "0.05",
        "Overall risk": "0.05",
        "Owed": "Approve or Reject",
        "Owed by": "2024-04-01 10:00:00",
        "As of": "2024-04-02 09:00:00",
        "Rule most at risk": "Pay once",
        "Chance of breaking it": "0.05",
        "Due": "",
        "Rules already lost": "In time; Four eyes",
        "Likely next step": "Approve",
        "Expected finish": "2024-04-03 09:00:00",
        "Early finish (10%)": "2024-04-02 10:00:00",
        "Late finish (90%)": "2024-04-07 09:00:00",
        "Way to end well": "Approve > Pay",
        "Chance still running": "0.99",
        "Warnings": "",
    }
    highest_risk_cells = risky["Rule most at risk"], risky["Chance of breaking it"], risky["Due"]
    assert highest_risk_cells == ("In time", "0.75", "2024-04-02 17:30:00")


def test_simultaneous_cases_keep_their_utc_offsets():
    log = parse_csv_log(SINGLE_EVENT_CSV + "b,Register,2024-04-01T02:00:00-05:00")
    last_times = [row["Last seen"] for row in read_csv_rows(Worklist(log, [make_prediction()] * 2, [], AS_OF))]
    assert last_times == ["2024-04-01 09:00:00", "2024-04-01 02:00:00"]


def test_a_date_only_log_has_dates_and_counts_calendar_days():
    prediction = make_prediction(due={"In time": "2024-04-02T00:00:00+02:00"})
    row = read_single_row(
        prediction, "case,activity,time\na,Send,2024-03-30T00:00:00+01:00", "2024-04-02T23:59:59.999999+02:00"
    )
    actual = [row[name] for name in ("Status", "Last seen", "Days silent", "Due", "Expected finish")]
    assert actual == ["Running", "2024-03-30", "3.0", "2024-04-02", "2024-04-03"]


def test_without_a_cutoff_time_the_completion_time_counts_from_the_last_event():
    row = read_single_row(make_prediction(), as_of=None)
    assert row["Expected finish"] == "2024-04-02 09:00:00" and "Days silent" not in row


def test_without_times_or_rules_their_columns_are_omitted():
    row = read_csv_rows(Worklist(EventLog.from_traces(["a"], [["Register"]]), [make_untimed_prediction()], [], None))[0]
    assert list(row)[:-2] == [
        "Case",
        "Status",
        "Last activity",
        "Chance still running",
        "Likely next step",
        "Expected steps",
    ]


@pytest.mark.parametrize("risk", [None, {"In time": None, "Four eyes": 1.0, "Pay once": None}])
def test_a_model_without_risks_still_reports_what_is_lost_and_due(risk):
    row = read_single_row(
        make_prediction(risk=risk, overall_risk=None, lost_rules=["Four eyes"], due={"In time": AS_OF})
    )
    actual = [
        row[name] for name in ("Overall risk", "Rule most at risk", "Chance of breaking it", "Rules already lost")
    ]
    assert actual == ["", "In time", "", "Four eyes"]


def test_a_lost_rule_with_a_later_deadline_is_not_overdue():
    row = read_single_row(make_prediction(lost_rules=["In time"], due={"In time": "2024-04-03T09:00:00+02:00"}))
    assert (row["Status"], row["Overdue"], row["Rules already lost"]) == ("Running", "", "In time")


def test_a_suffix_that_violates_a_rule_is_annotated():
    prediction = make_prediction(
        suffix=["Pay", "Pay", "Close"], lost_rules=["In time"], broken_rules=["In time", "Pay once"]
    )
    assert read_single_row(prediction)["Way to end well"] == "Pay (2 times) > Close (but this breaks Pay once)"


def test_the_end_can_be_the_likely_next_step():
    assert (
        read_single_row(make_prediction(likely_next=[{"activity": None, "probability": 0.6}]))["Likely next step"]
        == "(ends here)"
    )


def test_what_if_has_its_caveat_once():
    header, cell = list(read_csv_rows(make_claims_worklist(WHAT_IF))[0].items())[-1]
    assert header == "What if (how similar cases went, and no proof of cause)"
    assert cell == "Approve (70% likely): 10% risk (rank 1), 3 d left; Reject (20% likely): 90% risk (rank 2), 6 h left"


def test_show_takes_the_last_event_value_or_the_case_attribute():
    rows = read_csv_rows(
        make_claims_worklist(show=["ORG:resource", "case:Amount", "Status", "activity"], sort="overdue")
    )
    assert list(rows[0])[:5] == ["Case", "org:resource", "Amount", "Status (log)", "Status"]
    actual = [(row["org:resource"], row["Amount"], row["Status (log)"]) for row in rows]
    assert actual == [
        ("Bob", "-20.0", "checked"),
        ("Bob", "7.0", "new"),
        ("Cy", "1000.5", "new"),
        ("Ann", "90.0", "new"),
    ]


def test_extra_columns_keep_dates_and_use_local_times():
    events = "case,activity,time:timestamp,Promised,Called\na,Ask,2024-04-01T09:00:00-05:00,2024-05-01,"
    worklist = Worklist(
        parse_csv_log(events + "2024-04-01T21:30:00-05:00"), [make_prediction()], [], None, ["Promised", "Called"]
    )
    assert list(read_csv_rows(worklist)[0].values())[1:3] == ["2024-05-01", "2024-04-01 21:30:00"]


def test_an_unknown_column_raises_an_error_with_suggestions():
    with use_flag_names(), pytest.raises(InputError, match=r"--show 'Amuont'.*nearest are 'Amount'"):
        make_claims_worklist(show=["Amuont"])
    with pytest.raises(InputError, match=r"^show 'Amuont'.*nearest are 'Amount'"):
        make_claims_worklist(show=["Amuont"])


def test_formulas_are_escaped_in_csv():
    rows = read_csv_rows(
        make_worklist_from_names(["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", "a-b", 'say "x",\ny'])
    )
    expected = ["'=1+1", "'+1", "'-1", "'@A1", "' =1", "'\t'=1", "a;'=1", "a-b", 'say "x",\ny']
    for header in ("Case", "'=1+1", "Last activity", "Rule most at risk", "Owed", "Way to end well", "Warnings"):
        assert [row[header] for row in rows] == expected


@pytest.mark.parametrize("edge_case", make_edge_case_worklists())
def test_edge_cases_have_a_row_per_case(edge_case):
    worklist = make_edge_case_worklists()[edge_case]
    assert len(read_csv_rows(worklist)) == len(worklist.cases) == worklist.counts["running"]
    assert sum(not line.startswith((" ", '"Wh')) for line in worklist.format_lines()[1:]) == len(worklist.cases)


def test_a_case_with_only_a_start_event_was_last_observed_at_that_time():
    row = read_csv_rows(make_edge_case_worklists()["missing times"])[0]
    assert (row["Case"], row["Last activity"], row["Last seen"]) == ("a", "", "2024-04-01 20:33:20")


def test_invalid_arguments_raise_descriptive_errors(tmp_path):
    with pytest.raises(InputError, match=r"\.xlsx, \.csv or \.html, not as list\.xls"):
        make_claims_worklist().save(tmp_path / "list.xls")
    with pytest.raises(InputError, match="cannot write"):
        make_claims_worklist().save(tmp_path / "missing" / "list.XLSX")
    with pytest.raises(InputError, match="5 cases, and there are 1 predictions"):
        Worklist(parse_csv_log(CLAIMS_CSV), [make_prediction()], [], None)
    with pytest.raises(InputError, match=r"sort must be one of horizon-risk, .*not 'urgent'"):
        make_claims_worklist(sort="urgent")
    assert not list(tmp_path.iterdir())


def test_the_package_does_not_import_torch():
    code = "import sys, hf_ltl.reports; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
