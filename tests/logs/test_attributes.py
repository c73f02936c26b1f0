import io
from datetime import UTC, datetime

import pandas as pd
import pytest

from hf_ltl import load_log, split_log
from hf_ltl.logs import read_log
from tests.logs.test_excel import create_workbook


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3", "", "-12"], [3, None, -12]),
        (["0.5", "NA", "1e3"], [0.5, None, 1000.0]),
        (["1,234.5", "7", "#N/A"], [1234.5, 7.0, None]),
        (["1.234,5", "7", "0,25"], [1234.5, 7.0, 0.25]),
        (["\u22124.5", "12.00-", "(1,000.25)"], [-4.5, -12.0, -1000.25]),
        (["\uff11\uff12", "3-", "1\u202f000,5"], [12.0, -3.0, 1000.5]),
        (["TRUE", "false", "NULL"], [True, False, None]),
        (["1,234", "7", "2"], ["1,234", "7", "2"]),
        (["007", "8", "9"], ["007", "8", "9"]),
        (["NA", " x ", "1"], ["NA", "x", "1"]),
        (["13/01/2024", "", "00/00/0000"], [datetime(2024, 1, 13, tzinfo=UTC), None, None]),
        (["01/02/2024", "", ""], ["01/02/2024", None, None]),
    ],
)
def test_a_column_s_type_follows_from_its_values(read_content, cells, expected):
    log = read_content("case;activity;value\n" + "".join(f"1;a;{cell}\n" for cell in cells), timestamp="none")
    actual = log.attributes["value"].to_pylist()
    assert (actual, list(map(type, actual))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize(
    ("cell", "other_cells", "expected"),
    [
        ("1.400", "12,5;x", 1400),
        ("1,400", "12.5;x", 1400),
        ("1,400", "12,5;", 1.4),
        ("1.400", "12.5;", 1.4),
        ("1 400", "3;x", 1400),
        ("1.400", "3;x", "1.400"),
        ("1,400", "12,5;12.5", "1,400"),
    ],
)
def test_other_columns_tell_a_decimal_mark_from_a_thousands_separator(read_content, cell, other_cells, expected):
    [actual] = read_content(f"case;activity;value;x;y\n1;a;{cell};{other_cells}\n").attributes["value"].to_pylist()
    assert (actual, type(actual)) == (expected, type(expected))


def test_a_case_s_attribute_is_marked_in_any_letter_case(read_content):
    assert list(read_content("case,activity,CASE:REGION,(Case) Size\n1,a,North,3\n").case_attributes) == [
        "REGION",
        "Size",
    ]


def test_every_table_format_gives_the_same_columns(read_content):
    rows = [
        ["case", "activity", "time", "Resource", "cost", "urgent", "case:region", "case:state", "empty"],
        ["x", "b", datetime(2024, 1, 20, 9), 561, 2.5, True, None, "open", None],
        ["x", "a", datetime(2024, 1, 19, 9), None, None, False, "North", "new", None],
    ]
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    for content in (frame.to_csv(index=False).replace("561.0", "561"), frame.to_parquet(), create_workbook(Log=rows)):
        row = read_content(content).to_dataset()[0]
        assert row["case_attributes"] == {"region": "North"}
        assert row["attributes"] == {
            "Resource": [None, "561"],
            "cost": [None, 2.5],
            "urgent": [False, True],
            "case:state": ["new", "open"],
        }


def test_columns_of_one_name_or_none_are_all_kept(read_content):
    assert list(read_content("case,activity,x,x,\n1,a,1,2,3\n").attributes) == ["x", "x (column 4)", "(column 5)"]


def test_attributes_follow_their_cases_through_a_split_and_a_selection():
    rows = ["1,a,2024-01-03 00:00+02:00,1,p", "2,a,2024-01-01 00:00+01:00,2,q", "2,b,2024-01-02 00:00+01:00,3,q"]
    text = "\n".join(["case,activity,time,n,case:k", *rows])
    log = load_log(pd.read_csv(io.StringIO(text)))
    [first] = split_log(log, 0.5)["train"]
    assert first == log[1] == read_log(log).select([1]).to_dataset()[0] == load_log(log.select([1]))[0]
    assert (first["attributes"], first["case_attributes"], first["utc_offsets"]) == (
        {"n": [2, 3]},
        {"k": "q"},
        [60, 60],
    )


def test_a_public_log_has_the_same_values_as_csv_and_as_xes(data):
    table, document = (read_log(data / "logs" / name) for name in ("sepsis.csv", "sepsis.xes.gz"))
    assert len(document.attributes) > 25
    for name, column in document.attributes.items():
        assert table.attributes[name].to_pylist() == column.to_pylist(), name
