from itertools import groupby

from hf_ltl.logs import get_traces


def test_each_trace_is_read_before_the_next_is_asked_for():
    assert get_traces(events for _, events in groupby("aabbb")) == [["a", "a"], ["b", "b", "b"]]
