import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_ltl.errors import LogError
from hf_ltl.logs.readers import delimited

VALID_CSV = "case,activity,time,note\nNA,Prüfen,2024-01-02,x\n007,b,2024-01-03,\nNA,a,2024-01-01,\n"


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        VALID_CSV.rstrip(),
        "\ufeff" + VALID_CSV.replace(",", ";").replace("\n", "\r\n"),
        VALID_CSV.replace(",", "\t").replace("\n", "\r"),
        VALID_CSV.replace(",", " | "),
        VALID_CSV.replace(",b,", ', "b",'),
        VALID_CSV.replace(",\n", "\n"),
        VALID_CSV.replace("\n", ",,\n").replace("note,,", "note"),
        VALID_CSV.replace(",x", ',"two\nlines"'),
        VALID_CSV.replace("\n", "\n\n"),
        VALID_CSV.replace("case,activity,time", "CASE_ID, Activity Name ,Complete Timestamp"),
        "sep=,\nOrders, all of them\n\n" + VALID_CSV + ",,,\nTotal: 3 rows\n",
        VALID_CSV + "\ufeffcase,activity,time,note\n",
        gzip.compress(VALID_CSV.encode(), mtime=0),
    ],
    ids=range(14),
)
def test_ordinary_ways_to_save_one_log(read_content, content):
    log = read_content(content)
    assert (log.case_ids, log.traces) == (["NA", "007"], [["a", "Prüfen"], ["b"]])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_option(read_content, encoding):
    with pytest.raises(LogError, match=r"UTF-8.*encoding='utf-16'"):
        read_content(VALID_CSV.encode(encoding))
    assert read_content(VALID_CSV.encode(encoding), encoding=encoding).traces[0] == ["a", "Prüfen"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(st.text('a,;"\n é', max_size=6).map("<{}>".format), min_size=1, max_size=10),
    st.sampled_from(",;\t"),
    st.integers(1, 60),
)
def test_what_the_csv_module_writes_comes_back_at_any_block_size(
    read_content, monkeypatch, names, delimiter, block_size
):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", block_size)
    monkeypatch.setattr(delimited, "HEADER_ROWS", 2)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("case", "activity"), *(("1", name) for name in names)])
    assert read_content(text.getvalue()).traces == [names]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_CSV.replace(",b,", ",b, or c,"), "line 3.*'or c'"),
        (VALID_CSV.replace("Prüfen", "b, or c"), "line 2 has 5 values"),
        (VALID_CSV.replace(",x", ',"x'), "line 2: a quote is not closed"),
        (VALID_CSV + "007,c", "line 5.*truncated"),
        (VALID_CSV.replace(",x", ',"x\ny"') + "\n007,c,soon,\n", "line 7.*'soon'"),
        ("x" * 200_000, "over the limit"),
        ('[{"case": 1}]', "JSON"),
        (" \n", "empty"),
        ("case,activity\n", "no events"),
    ],
    ids=range(9),
)
def test_refusals(read_content, content, message):
    with pytest.raises(LogError, match=message):
        read_content(content)
