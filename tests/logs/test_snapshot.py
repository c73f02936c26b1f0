from datetime import date, datetime, timedelta

import pytest

from hf_ltl import InputError
from hf_ltl.logs import read_log
from hf_ltl.logs.local_time import format_iso_time, is_date_only
from hf_ltl.logs.snapshot import create_snapshot


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(*rows, header="case,activity,timestamp"):
        (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
        return read_log(tmp_path / "log.csv")

    return write_and_read


@pytest.fixture
def log(read_rows):
    return read_rows(
        "1,Order,2024-03-29T09:00+01:00",
        "1,Ship,2024-03-30T23:30+01:00",
        "1,Pay,2024-04-02T00:30+02:00",
        "2,Order,2024-04-03T08:00+02:00",
    )


def test_the_default_cutoff_is_the_latest_time_in_its_time_zone(log):
    snapshot = create_snapshot(log)
    assert (snapshot.as_of, snapshot.has_later_events, snapshot.log) == ("2024-04-03T08:00:00+02:00", False, log)
    assert create_snapshot(log, "last-event").cutoff_time is None


@pytest.mark.parametrize(
    ("as_of", "length"),
    [
        ("2024-03-30", 2),
        (date(2024, 4, 1), 2),
        ("2024-03-30 23:29", 1),
        (datetime(2024, 3, 30, 23, 30), 2),
        ("2024-04-01T22:30Z", 3),
    ],
)
def test_later_rows_and_cases_are_removed(log, as_of, length):
    snapshot = create_snapshot(log, as_of)
    assert snapshot.log.traces == [["Order", "Ship", "Pay"][:length]]
    assert snapshot.has_later_events
    assert snapshot.case_indices.tolist() == [0]


def test_a_start_whose_completion_is_removed_keeps_its_case(read_rows):
    rows = "1,Order,2024-01-01T09:00,start", "1,Order,2024-01-03T09:00,complete"
    truncated_log = create_snapshot(
        read_rows(*rows, header="case,activity,timestamp,lifecycle:transition"), "2024-01-02"
    ).log
    assert truncated_log.traces == [[]]
    assert format_iso_time(truncated_log.last_started[0]) == "2024-01-01T09:00:00+00:00"


@pytest.mark.parametrize(
    ("as_of", "message"),
    [("1/4/2024", "such as 2024"), ("2020-01-01", "before the log's first"), ("9999-12-31", "too far")],
)
def test_an_invalid_cutoff_is_refused(log, as_of, message):
    with pytest.raises(InputError, match=message):
        create_snapshot(log, as_of)


def test_an_outlier_in_the_future_does_not_become_the_cutoff(read_rows):
    log = read_rows("1,Order,2024-01-01", "1,Pay,2024-01-02", "2,Order,2024-01-03", "2,Pay,2204-01-04")
    with pytest.raises(InputError, match="case '2' has an event in the future"):
        create_snapshot(log)
    assert create_snapshot(log, "2024-02-01").log.traces == [["Order", "Pay"], ["Order"]]


def create_order_rows(case_count=100):
    """Return CSV rows with one order per day, which is paid on the next day."""
    days = [date(2022, 1, 1) + timedelta(day) for day in range(case_count + 1)]
    return [
        f"{case},{activity},{days[case + index]}"
        for case in range(case_count)
        for index, activity in enumerate(["Order", "Pay"])
    ]


@pytest.mark.parametrize(
    ("extra_rows", "day", "expects_warning"),
    [
        (["7,Ship,2022-04-20"], "2022-04-20", False),
        (["7,Ship,2023-01-10"], "2022-04-11", True),
        (["7,Ship,2023-01-10", "7,Close,2023-01-11", "9,Ship,2024-01-12"], "2022-04-11", True),
        (["new,Order,2023-01-10"], "2022-04-11", True),
        ([f"{case},Ship,2023-01-10" for case in range(20, 0, -1)], "2022-04-11", True),
    ],
)
def test_a_few_late_outliers_do_not_become_the_cutoff(read_rows, caplog, extra_rows, day, expects_warning):
    log = read_rows(*create_order_rows(), *extra_rows)
    snapshot = create_snapshot(log)
    assert (snapshot.as_of[:10], snapshot.log, snapshot.has_later_events) == (day, log, False)
    assert ("after nearly all other events" in caplog.text) == expects_warning
    assert (f"Case {extra_rows[-1].split(',')[0]!r}" in caplog.text) == expects_warning


def test_a_log_without_recent_case_starts_ends_on_its_last_event(read_rows):
    late_rows = [f"{case},Ship,{date(2022, 9, 1) + timedelta(case // 10)}" for case in range(100)]
    assert create_snapshot(read_rows(*create_order_rows(), *late_rows, "7,Close,2023-01-10")).as_of[:10] == "2023-01-10"


def test_local_midnights_make_a_date_only_log(read_rows, log):
    assert is_date_only(read_rows("1,Order,2024-03-30T00:00+01:00", "1,Pay,2024-04-02T00:00+02:00"))
    assert not is_date_only(log)
