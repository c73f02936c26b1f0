import pytest

from hf_ltl.errors import LogError


def test_unrecognized_names_are_listed_with_the_option(read_content):
    text = "Export\nFall;Schritt;Wann\n1;b;2024-01-02\n1;a;2024-01-01\n"
    with pytest.raises(LogError, match=r"the case option.*'Fall', 'Schritt', 'Wann'"):
        read_content(text)
    with pytest.raises(LogError, match=r"the activity option.*'Schritt'"):
        read_content(text, case="fall")
    assert read_content(text, case="Fall", activity="Schritt").traces == [["a", "b"]]
    assert read_content(text, case="Fall", activity="Schritt", timestamp="none").traces == [["b", "a"]]


def test_a_running_case_needs_no_times(read_content):
    log = read_content("case,activity\n1,b\n1,a")
    assert (log.traces, log.times) == ([["b", "a"]], None)


@pytest.mark.parametrize("names", ["Date,Time", "Start Date,Start Time", "Event date,Event time"])
def test_date_and_time_of_day_in_two_columns(read_content, names):
    rows = "1,c,2024-01-02,08:00\n1,b,2024-01-01,10:00\n1,a,2024-01-01,9:00\n"
    assert read_content(f"case,activity,{names}\n{rows}").traces == [["a", "b", "c"]]


def test_a_duplicate_column_is_refused(read_content):
    with pytest.raises(LogError, match="several columns are called 'activity'"):
        read_content("case,activity,activity\n1,a,b\n")
