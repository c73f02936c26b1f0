import io
from datetime import datetime, time

import openpyxl
import pytest

from hf_ltl.errors import LogError

ROWS = [
    ["Case ID", "Activity", "Timestamp"],
    [7, "b", datetime(2024, 1, 20, 9)],
    ["7", "a", datetime(2024, 1, 20)],
    ["007", "NA", "21/01/2024 08:00"],
]


def create_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def test_the_log_is_found_among_notes_and_titles(read_content):
    log = read_content(create_workbook(Notes=[list("abcdef")], Log=[["Orders"], [], *([None, *row] for row in ROWS)]))
    assert (log.case_ids, log.traces) == (["7", "007"], [["a", "b"], ["NA"]])


def test_date_and_time_cells(read_content):
    day = datetime(2024, 1, 20)
    rows = [["Case", "Activity", "Date", "Time"], [1, "b", day, time(10)], [1, "a", day, time(9)]]
    assert read_content(create_workbook(Log=rows)).traces == [["a", "b"]]


def test_refusals(read_content):
    with pytest.raises(LogError, match="sheets 'May', 'June' each hold a log"):
        read_content(create_workbook(May=ROWS, June=ROWS))
    with pytest.raises(LogError, match=r"sheet 'Log', row 6.*'soon'"):
        read_content(create_workbook(Log=[["Orders"], *ROWS, [7, "c", "soon"]]))
    with pytest.raises(LogError, match="corrupt"):
        read_content(create_workbook(Log=ROWS)[:-100])
    with pytest.raises(LogError, match="empty"):
        read_content(create_workbook())
