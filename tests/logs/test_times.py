from datetime import datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_ltl.errors import LogError
from hf_ltl.logs.times import parse_times


def parse_candidates(*texts, date_format=None):
    candidates = parse_times(pa.chunked_array([list(texts)]), date_format, lambda row: f"line {row + 1}")
    return [times.instants.view("M8[us]").tolist() for times in candidates]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25T14:30:00Z",
        "2024-03-25 15:30:00.000000000+01:00",
        "2024-03-25 09:00:00 -0530",
        "2024/03/25 14:30:00.000",
        "25.3.24 14:30",
        "3/25/2024 2:30\u202fPM",
        "25-MAR-24 02.30.00.000000 PM",
        "Monday, March 25th, 2024 at 2:30 p.m.",
        "Mon, 25 Mar 2024 14:30:00 GMT",
        "20240325143000",
        "2024/03/25/14:30:00",
        "25Mar2024 14h30",
        "2024-03-24T24:00:00-14:30",
        "1711377000",
        "1711377000000",
        "45376,6041666667",
    ],
)
def test_common_formats(text):
    assert parse_candidates(text, "") == [[datetime(2024, 3, 25, 14, 30), None]]


@given(
    st.lists(st.datetimes(datetime(1970, 1, 2), datetime(2068, 1, 1)), min_size=1, max_size=6),
    st.sampled_from(["%Y-%m-%d %H:%M:%S.%f", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%d %B %Y", "%y-%m-%d"]),
)
def test_agrees_with_strptime(times, date_format):
    texts = [time.strftime(date_format) for time in times]
    expected = [datetime.strptime(text, date_format) for text in texts]
    assert parse_candidates(*texts, date_format=date_format) == [expected]
    if not date_format.startswith("%y"):
        assert expected in parse_candidates(*texts)


def test_the_entire_column_determines_the_order_of_day_and_month():
    assert parse_candidates("01/02/2024", "13/02/2024 8:00") == [[datetime(2024, 2, 1), datetime(2024, 2, 13, 8)]]
    assert parse_candidates("01/02/2024", "02/13/2024") == [[datetime(2024, 1, 2), datetime(2024, 2, 13)]]
    assert parse_candidates("01/02/2024") == [[datetime(2024, 2, 1)], [datetime(2024, 1, 2)]]


def test_the_year_may_come_first():
    assert [datetime(2024, 1, 30), datetime(2024, 2, 3)] in parse_candidates("24-01-30", "24-02-03")
    assert len(parse_candidates("30-01-24", "03-02-24")) == 1


def test_a_format_for_the_date_alone_allows_a_time_of_day():
    assert parse_candidates("01/02/2024 8:05", date_format="%m/%d/%Y") == [[datetime(2024, 1, 2, 8, 5)]]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["2024-01-01", "2023-02-29"], "line 2: cannot read the time '2023-02-29'"),
        (["2024-01-01 25:00"], "cannot read"),
        (["15:41.0"], "cannot read"),
        (["1.71E+12"], "cannot read"),
        (["999", "1,000"], "cannot read"),
        (["13/01/2024", "01/13/2024"], r"line 1\) has the day first.*line 2\) has the month first"),
        (["2024-01-01 10:00", "2024-01-01 10:30+02:00"], "no UTC offset"),
        (["2024-02-01", "13/01/2024"], "swapped day and month"),
    ],
)
def test_refusals(texts, message):
    with pytest.raises(LogError, match=message):
        parse_candidates(*texts)


@pytest.mark.parametrize(
    "placeholder",
    [
        "0000-00-00 00:00:00",
        "00.00.0000",
        "9999-12-31 23:59:59.9999999",
        "31.12.9999",
        "0001-01-01T00:00:00",
        "1900-01-01",
        "1970-01-01 00:00",
        "1601-01-01 00:00",
        "2099-12-31",
        "00/01/1900",
        "0",
        "#VALUE!",
        "NULL",
        "#N/A",
        "-",
    ],
)
def test_a_placeholder_is_no_time(placeholder):
    assert parse_candidates("2024-03-25 14:30", placeholder) == [[datetime(2024, 3, 25, 14, 30), None]]


def test_a_log_may_really_begin_in_1970():
    assert parse_candidates("1970-01-01", "1970-01-03") == [[datetime(1970, 1, 1), datetime(1970, 1, 3)]]


def test_formats_may_be_mixed():
    texts = ["Sept 13, 2024 12:05 AM", "September 1st, 2024", "13/9/24 12:30:01.25 PM", "2024-09-13T24:00"]
    expected = [(13, 0, 5), (1,), (13, 12, 30, 1, 250_000), (14,)]
    assert parse_candidates(*texts) == [[datetime(2024, 9, *parts) for parts in expected]]


@pytest.mark.parametrize(
    ("text", "date_format"), [("14:30 03/04/2024", "%H:%M %d/%m/%Y"), ("03042024 1430", "%d%m%Y %H%M")]
)
def test_a_custom_format(text, date_format):
    assert parse_candidates(text, date_format=date_format) == [[datetime(2024, 4, 3, 14, 30)]]


@pytest.mark.parametrize("date_format", ["dd/mm/yyyy", "%d/%d/%Y", "%Y %j", "%d/%M/%Y"])
def test_a_bad_format_is_explained(date_format):
    with pytest.raises(LogError, match=r"date_format=.*year, month and day"):
        parse_candidates("01/02/2024", date_format=date_format)
