"""Every layout of a table's times is either parsed correctly or refused as ambiguous."""

import uuid
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from hf_ltl.errors import LogError
from hf_ltl.logs import load_log, read_log

# The rows are in no order, and the durations would give another one.
EVENTS = [
    ("1", "Ship", datetime(2023, 5, 24, 7, 40), 48),
    ("2", "Pay", datetime(2023, 5, 28, 11, 5), 3),
    ("1", "Pay", datetime(2023, 5, 24, 13, 25), 3),
    ("2", "Order", datetime(2023, 5, 25, 15, 10), 12),
    ("1", "Order", datetime(2023, 5, 22, 18, 55), 12),
    ("2", "Ship", datetime(2023, 5, 28, 0, 35), 48),
]
EXPECTED_TRACES = [["Order", "Ship", "Pay"]] * 2
EXPECTED_TIMES = [time for _, _, time, _ in sorted(EVENTS, key=lambda event: (event[0], event[2]))]


def create_table(header, cells):
    """Return `EVENTS` as CSV, with the extra columns in `header`.

    `cells` is their format string. Its field `t` is the time, `m` a duration in minutes, `end` the case's last date,
    and `other` a time in reverse order.
    """
    lines = [f"case,activity,{header}"]
    for case, name, time, minutes in EVENTS:
        values = cells.format(
            t=time,
            m=minutes,
            unix=int(time.replace(tzinfo=UTC).timestamp()),
            end=f"2023-05-2{int(case) * 4}",
            other=datetime(2023, 6, 20) - (time - EXPECTED_TIMES[0]),
            start=time - timedelta(minutes=minutes),
            hms=int(f"{time:%H%M%S}"),
        )
        lines.append(f"{case},{name},{values}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("header", "cells", "expected_column"),
    [
        ("Wann", "{t}", "Wann"),
        ("Timestamp (CET)", "{t:%Y%m%d%H%M%S}", "Timestamp (CET)"),
        ("logged,Order No", "{unix}000,16504404{m:02}", "logged"),
        ("Time,Begin", "{m},{t}", "Begin"),
        ("Time,Start Date", "0:{m:02}:30,{t:%d/%m/%Y %H:%M}", "Start Date"),
        ("End Date,Date", "{end},{t}", "Date"),
        ("End Date,Created", "{end},{t}", "Created"),
        ("Date,Created", "{t:%Y-%m-%d},{t}", "Created"),
        ("Timestamp,Reviewed", "{t},{other}", "Timestamp"),
        ("Due Date,Booked", "{other},{t}", "Booked"),
        ("Timestamp,time:timestamp", "{other},{t}", "time:timestamp"),
        ("Start,End", "{start},{t}", "End"),
        ("Date,Clock", "{t:%Y-%m-%d},{t:%H:%M}", "Date+Clock"),
        ("Hora,Fecha", "{t:%H:%M:%S},{t:%d/%m/%Y} 00:00", "Fecha+Hora"),
        ("Day,At", "{t:%m/%d/%Y},{t:%I:%M %p}", "Day+At"),
        ("Date,Time,Amount", "{t:%Y-%m-%d},{t:%H.%M},{m}.50", "Date+Time"),
        ("Date,Time", "{t:%Y-%m-%d},{t:%H%M}", "Date+Time"),
        ("Date,Time", '{t:%Y-%m-%d},"{t:%H,%M}"', "Date+Time"),
        ("Date,Time", "{t:%Y-%m-%d} 00:00:00,1899-12-30 {t:%H:%M:%S}", "Date+Time"),
        ("started_at,finished_at", "{start},{t}", "finished_at"),
        ("UDATE,UTIME", "{t:%Y%m%d},{hms}", "UDATE+UTIME"),
        ("ERDAT,ERZET,Closed", "{t:%Y%m%d},{t:%H%M%S},{end}", "ERDAT+ERZET"),
        ("ERDAT,ERZET,AEDAT,AEZET", "{end},090000,{t:%Y%m%d},{t:%H%M%S}", "AEDAT+AEZET"),
        ("When", "/Date({unix}000)/", "When"),
        ("Date,Waiting time,Time", "{t:%Y-%m-%d},07:{m:02},{t:%H:%M}", "Date+Time"),
        (
            "Start Date,End Date,Start Time,End Time",
            "{start:%Y-%m-%d},{t:%Y-%m-%d},{start:%H:%M},{t:%H:%M}",
            "End Date+End Time",
        ),
    ],
)
def test_headers_and_values_determine_the_time_column(read_content, header, cells, expected_column, caplog):
    with caplog.at_level("INFO", "hf_ltl"):
        log = read_content(create_table(header, cells))
    assert (log.traces, log.times.view("M8[us]").tolist()) == (EXPECTED_TRACES, EXPECTED_TIMES)
    assert f"timestamp {expected_column!r}" in caplog.text
    assert read_content(create_table(header, cells), timestamp=expected_column).times.tolist() == log.times.tolist()


@pytest.mark.parametrize(
    ("header", "cells", "candidates"),
    [
        ("Created,Changed", "{t},{other}", "'Created', 'Changed'"),
        ("Date,Reviewed", "{t},{other}", "'Date', 'Reviewed'"),
        ("Due", "{other}", "'Due'"),
        ("Opened", "{end}", "'Opened'"),
        ("Date,Extra", "{t:%Y-%m-%d},{t:%H:%M}", r"'Date\+Extra', 'Date'"),
        ("Date,Time", "{t:%Y-%m-%d},0:{m:02}:30", r"'Date\+Time', 'Date'"),
        ("Completion Time,Created", "{end} 20:00,{t}", "'Completion Time', 'Created'"),
        ("Dato,Kl", "{t:%d.%m.%Y},{t:%H.%M}", r"'Dato\+Kl', 'Dato'"),
        ("Dato,Kl", "{t:%Y%m%d},{hms}", r"'Dato\+Kl', 'Dato'"),
        ("When", "{t:%a %b %d %H:%M:%S} CET {t:%Y}", "'When'"),
        ("Wann", "{t:%d}. Mai {t:%Y} um {t:%H:%M}", "'Wann'"),
        ("When", "450{t:%d}.{t:%H%M}", "'When'"),
        ("Year,Month,Day", "{t:%Y,%m,%d}", "'Day'"),
        ("Time", "{m}00", "'Time'"),
        ("Time", "{t:%H:%M}", "'Time'"),
    ],
)
def test_an_ambiguous_time_column_is_refused(read_content, header, cells, candidates):
    with pytest.raises(LogError, match=f"Name it with the timestamp option.*candidates are {candidates}"):
        read_content(create_table(header, cells))
    assert read_content(create_table(header, cells), timestamp="none").traces[0] == ["Ship", "Pay", "Order"]


def test_a_duration_is_not_added_to_a_day(read_content):
    log = read_content(create_table("Date,Elapsed", "{t:%Y-%m-%d},01:{m:02}"))
    assert log.times.view("M8[us]").tolist() == [datetime(*time.timetuple()[:3]) for time in EXPECTED_TIMES]


def test_numbers_beside_a_date_are_ignored_unless_they_are_valid_times_that_change_the_order(read_content):
    for cells in ("{m}", "12.99", "{t:%d}.30"):
        assert read_content(create_table("Date,Extra", "{t:%Y-%m-%d}," + cells)).metadata.columns["timestamp"] == "Date"


def test_a_zero_among_dates_in_digits_is_no_time(read_content):
    log = read_content("case,activity,date\n1,a,20230531\n1,b,20230601\n1,c,0\n")
    assert log.times.view("M8[us]").tolist() == [datetime(2023, 5, 31), datetime(2023, 6, 1), None]


def test_a_missing_end_time_is_filled_with_the_start_time(read_content):
    log = read_content(
        "case,activity,Start,End\n1,b,2023-05-24 08:00,\n1,c,2023-05-25,2023-05-26\n1,a,2023-05-22,2023-05-23\n"
    )
    assert (log.traces, log.times.view("M8[us]")[1]) == ([["a", "b", "c"]], datetime(2023, 5, 24, 8))


def test_step_numbers_give_an_order_and_no_times(read_content):
    log = read_content("case,activity,time\n1,b,2\n1,c,3\n1,a,1\n")
    assert (log.traces, log.times) == ([["a", "b", "c"]], None)


def test_ties_are_reversed_only_in_a_file_that_runs_newest_first(read_content):
    rows = ["1,a,2023-05-22", "1,b,2023-05-22", "2,a,2023-05-23", "2,b,2023-05-24", "2,c,2023-05-24"]
    for ordered in (rows, rows[::-1], rows[2:] + rows[:2]):
        log = read_content("\n".join(["case,activity,time", *ordered]))
        assert dict(zip(log.case_ids, log.traces, strict=True)) == {"1": ["a", "b"], "2": ["a", "b", "c"]}


def test_nanoseconds_order_events_and_uuids_name_cases():
    case = uuid.UUID(int=7)
    times = [1_700_000_000 * 10**9 + nanoseconds for nanoseconds in (2, 1, 3)]
    for time_type in (pa.timestamp("ns"), pa.timestamp("ns", "Europe/Rome"), pa.int64()):
        columns = {
            "case": pa.array([case.bytes] * 3, pa.uuid()),
            "activity": list("bac"),
            "timestamp": pa.array(times, time_type),
        }
        log = read_log(pa.table(columns))
        assert (log.case_ids, log.traces) == ([str(case)], [["a", "b", "c"]])


def test_a_dataset_requires_unambiguous_dates(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("case,activity,time\n1,a,01/02/2024\n1,b,01/03/2024\n")
    assert read_log(path).traces == [["a", "b"]]
    with pytest.raises(LogError, match=r"line 2.*2024-02-01 or 2024-01-02.*date_format="):
        load_log(path)
    assert load_log(path, date_format="%m/%d/%Y")[0]["timestamps"][1] == datetime(2024, 1, 3, tzinfo=UTC)


def test_the_files_that_were_once_misread(data):
    for path in sorted((data / "faults").iterdir()):
        assert read_log(path).traces == EXPECTED_TRACES, path.name


@pytest.mark.parametrize(
    ("header", "cells", "expected_column"),
    [
        ("time_start,time_end", "{start},{t}", "time_end"),
        ("TimestampEnd,TimestampBegin", "{t},{start}", "TimestampEnd"),
        ("start_ts,end_ts", "{start},{t}", "end_ts"),
        ("Activity started at,Activity finished at", "{start},{t}", "Activity finished at"),
        ("date_start,time_start,date_end,time_end", "{start:%F,%R},{t:%F,%R}", "date_end+time_end"),
        ("Posted On,Posted At", "{t:%F,%R}", "Posted On+Posted At"),
        ("processed_at,processed_on", "{t:%H%M,%d/%m/%Y}", "processed_on+processed_at"),
        ("Started On,Started At,Ended On,Ended At", "{start:%F,%R},{t:%F,%R}", "Ended On+Ended At"),
        ("Posted On,Posted At", "{t:%F},{t}", "Posted At"),
        ("time", "{t:%d-%m-%Y:%H.%M}", "time"),
        ("time", "{t:%d/%b/%Y:%H:%M:%S} +0000", "time"),
    ],
)
def test_other_spellings_of_headers_and_times_are_read(read_content, header, cells, expected_column):
    log = read_content(create_table(header, cells))
    assert log.metadata.columns["timestamp"] == expected_column
    assert log.traces == EXPECTED_TRACES
    assert log.times.view("M8[us]").tolist() == EXPECTED_TIMES


def test_a_location_beside_a_date_is_no_time_of_day(read_content):
    assert (
        read_content(create_table("Posted On,Posted At", "{t:%F},Berlin")).metadata.columns["timestamp"] == "Posted On"
    )
