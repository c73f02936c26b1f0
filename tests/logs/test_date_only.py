from datetime import date, datetime

import pytest

from hf_ltl import Rules
from tests.logs.test_excel import create_workbook
from tests.logs.test_xes import create_event, create_time_attribute, create_xes

ROWS = [
    ("a", "2024-03-13"),
    ("b", "2024-03-13 09:00"),
    ("c", "2024-03-13"),
    ("d", "2024-03-13 15:00"),
    ("e", "2024-03-14"),
]
EXPECTED_TIMES = [datetime(2024, 3, day, hour) for day, hour in [(13, 0), (13, 9), (13, 9), (13, 15), (14, 0)]]


def create_table(rows):
    return "case,activity,time\n" + "".join(f"1,{name},{time}\n" for name, time in rows)


CONTENTS = {
    "iso": create_table(ROWS),
    "newest first": create_table(ROWS[::-1]),
    "days out of order": create_table([ROWS[4], *ROWS[:4]]),
    "day first": create_table((name, f"{time[8:10]}/03/2024{time[10:]}") for name, time in ROWS),
    "two columns": "case,activity,date,time\n" + "".join(f"1,{name},{time[:10]},{time[11:]}\n" for name, time in ROWS),
    "spreadsheet days": create_table(zip("abcde", [45364, 45364.375, 45364, 45364.625, 45365], strict=True)),
    "xes": create_xes(*(create_event(name, create_time_attribute(time)) for name, time in ROWS)),
    "excel": create_workbook(
        Log=[
            ["case", "activity", "time"],
            *([1, name, (datetime if ":" in time else date).fromisoformat(time)] for name, time in ROWS),
        ]
    ),
}


@pytest.mark.parametrize("content_name", CONTENTS)
def test_a_date_keeps_its_position_within_its_day(read_content, caplog, content_name):
    result = read_content(CONTENTS[content_name])
    assert result.traces == [list("abcde")]
    assert result.times.view("M8[us]").tolist() == EXPECTED_TIMES
    assert Rules(["Response[b, c] within 1d", "Response[b, e] within 2d"]).verdicts(result).tolist() == [[True, True]]
    assert Rules("Response[b, e] within 12h").holds(result) == [False]
    assert "rows with a date but no time of day: 3" in caplog.text


def test_a_date_takes_the_utc_offset_of_the_timestamps(read_content):
    result = read_content(create_table([("a", "2024-03-13T22:00-05:00"), ("b", "2024-03-13"), ("c", "2024-03-14")]))
    assert result.traces == [["a", "b", "c"]]
    assert result.times.view("M8[us]").tolist() == [datetime(2024, 3, 14, hour) for hour in (3, 3, 5)]


def test_a_date_takes_no_time_from_another_case(read_content):
    result = read_content(
        "case,activity,time\n1,a,2024-03-13 09:00\n2,a,2024-03-13\n2,b,2024-03-13 08:00\n2,c,2024-03-14\n"
    )
    assert result.traces == [["a"], ["a", "b", "c"]]


def test_a_written_midnight_is_a_time(read_content):
    rows = [("a", "2024-03-12 08:00"), ("c", "2024-03-13 09:00"), ("b", "2024-03-13 00:00")]
    assert read_content(create_table(rows)).traces == [["a", "b", "c"]]
