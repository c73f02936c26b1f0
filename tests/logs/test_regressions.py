"""Ordinary files that once gave a wrong verdict, through the command line."""

import csv
from pathlib import Path

import pytest

from hf_ltl.logs import read_log
from tests.cli.runner import run, run_json, run_refused

REGRESSIONS = Path(__file__).parents[1] / "fixtures" / "regressions"
OPEN_AMOUNTS = {"2": "open", "3": "open"}


def get_arguments(name):
    path = REGRESSIONS / name
    return "check", path, "--rules", path.with_suffix(".ltl")


def list_last_ten_as_open(case_count):
    return dict.fromkeys(map(str, range(case_count - 10, case_count)), "open")


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("amount_with_one_text.csv", [], OPEN_AMOUNTS),
        ("amount_decimal_comma.csv", [], OPEN_AMOUNTS),
        ("amount_with_currency.csv", [], OPEN_AMOUNTS),
        ("amount_grouped_by_comma.csv", ["--decimal", "."], OPEN_AMOUNTS),
        ("amount_grouped_by_point.csv", ["--decimal", ","], OPEN_AMOUNTS),
        ("boolean_digits.xes", ["--finished"], {"P1": "lost"}),
        ("unknown_person.csv", ["--finished"], {"R2": "lost"}),
        ("no_break_space.csv", [], {"1": "lost"}),
        ("lifecycle_start_end.csv", ["--finished"], {}),
        ("lifecycle_past_tense.csv", [], {}),
        ("lifecycle_past_tense_deadline.csv", [], {"1": "lost"}),
        ("attribute_on_start_row.csv", ["--finished"], {"1": "lost"}),
        ("only_scheduled.csv", [], {"1": "lost", "2": "open"}),
        ("date_among_times.csv", [], {}),
        ("outlier_after_a_month.csv", [], list_last_ten_as_open(200)),
        ("outliers_eleven.csv", [], list_last_ten_as_open(200)),
        ("outlier_in_small_log.csv", [], list_last_ten_as_open(45)),
        ("outlier_starts_a_case.csv", [], list_last_ten_as_open(200) | {"x": "open"}),
    ],
)
def test_each_case_gets_the_expected_verdict(tmp_path, name, flags, expected):
    run_json(*get_arguments(name), *flags, "--output", tmp_path / "violations.csv")
    with (tmp_path / "violations.csv").open(encoding="utf-8-sig") as file:
        assert {row["case_id"]: row["status"] for row in csv.DictReader(file)} == expected


@pytest.mark.parametrize("name", ["amount_with_one_text.csv", "amount_decimal_comma.csv"])
def test_the_cell_that_is_no_number_is_counted_in_a_warning(name):
    _, _, stderr = run(*get_arguments(name))
    assert "values of 'amount' that are no number, such as 'tbd': 1" in stderr.lower()


@pytest.mark.parametrize("name", ["amount_grouped_by_comma.csv", "amount_grouped_by_point.csv"])
def test_an_ambiguous_decimal_mark_is_refused(name):
    message = run_refused(*get_arguments(name))
    assert "'Amount'" in message
    assert "--decimal" in message


@pytest.mark.parametrize(("name", "event_count"), [("lifecycle_start_end.csv", 3), ("lifecycle_past_tense.csv", 1)])
def test_a_start_and_its_end_are_one_event(name, event_count):
    assert run_json("check", REGRESSIONS / name)["events"] == event_count


def test_the_end_time_is_chosen_by_its_suffix():
    assert run_json("check", REGRESSIONS / "suffix_start_end.csv")["columns"]["timestamp"] == "time_end"


def test_a_colon_may_precede_the_time_of_day():
    times = read_log(REGRESSIONS / "colon_before_clock.csv").times.view("M8[us]").astype("M8[m]")
    assert list(map(str, times)) == ["2025-05-21T08:15", "2025-05-22T09:40"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [("ocel_lists.csv", ["--case", "ocel:type:book", "--activity", "ocel:activity"]), ("ocel2.xmlocel", [])],
)
def test_an_object_centric_log_is_refused(name, flags):
    message = run_refused("check", REGRESSIONS / name, *flags)
    assert "object-centric" in message
    assert "Flatten" in message
