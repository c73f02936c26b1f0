import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_ltl.errors import LogError

HEADER = "case,activity,time\n"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.lists(st.tuples(st.sampled_from("xyz"), st.integers(1, 4)), min_size=1, max_size=40))
def test_the_sort_is_stable(read_content, rows):
    log = read_content(
        HEADER + "".join(f"{case},e{index},2024-01-0{day}\n" for index, (case, day) in enumerate(rows)),
        order="document",
    )
    sorted_indices = sorted(range(len(rows)), key=lambda index: rows[index][1])
    assert log.case_ids == list(dict.fromkeys(case for case, _ in rows))
    assert log.traces == [[f"e{index}" for index in sorted_indices if rows[index][0] == case] for case in log.case_ids]


def test_offsets_are_honoured(read_content):
    assert read_content(HEADER + "1,b,2024-10-27 02:10+01:00\n1,a,2024-10-27 02:50+02:00\n").traces == [["a", "b"]]


def test_a_sorting_column_breaks_ties(read_content):
    text = "_CASE_KEY;ACTIVITY_EN;EVENTTIME;_SORTING\n1;c;2024-01-02;1\n1;b;2024-01-01;10\n1;a;2024-01-01;9\n"
    assert read_content(text).traces == [["a", "b", "c"]]


def test_ambiguous_dates_are_refused_only_if_they_change_the_order(read_content, caplog):
    text = HEADER + "1,a,01/02/2024\n1,b,02/01/2024\n"
    for ambiguous in (text, text.replace("1,b", "2,b")):
        with pytest.raises(LogError, match=r"line 2.*date_format='%d/%m/%Y' or date_format='%m/%d/%Y'"):
            read_content(ambiguous)
    assert read_content(text, date_format="%d/%m/%Y").traces == [["b", "a"]]
    assert read_content(text.replace("02/01", "01/03")).traces == [["a", "b"]]
    assert "The order is the same" in caplog.text


def test_a_row_without_a_time_keeps_its_position_if_its_case_is_sorted(read_content, caplog):
    assert read_content(HEADER + "1,a,2024-01-01\n1,b,\n1,c,2024-01-02\n").traces == [["a", "b", "c"]]
    assert "without a time" in caplog.text
    with pytest.raises(LogError, match="line 3 has no time"):
        read_content(HEADER + "1,a,2024-01-03\n1,b,\n1,c,2024-01-02\n1,d,2024-01-04\n")


def test_skips_are_counted(read_content):
    log = read_content("case,activity\n,lost\n1,a\n,\n\n1,\n1,b\n")
    assert log.traces == [["a", "b"]]
    assert log.metadata.skipped == {"blank rows": 2, "rows without a case id": 1, "rows without an activity": 1}


def test_joined_activities(read_content):
    assert read_content("case,task,state\n1,a,start\n1,a,\n", activity=["task", "state"]).traces == [["a+start", "a"]]


@pytest.mark.parametrize(("rows", "message"), [("1,a\n,b\n2,a\n,b\n", "line 3.*merged"), ("1.2E+15,a\n", "rounded")])
def test_ids_that_a_spreadsheet_has_corrupted(read_content, rows, message):
    with pytest.raises(LogError, match=message):
        read_content("case,activity\n" + rows)


def test_no_break_spaces_do_not_make_a_second_activity(read_content):
    log = read_content("case,activity\n1,Pay\xa0now\n1,Pay now\n1,Ship\xa0it\n")
    assert log.traces == [["Pay now", "Pay now", "Ship it"]]


def test_an_accent_typed_in_two_ways_is_one_activity(read_content):
    assert read_content("case,activity\n1,Caf\u00e9\n1,Cafe\u0301\n").traces == [["Caf\u00e9"] * 2]
