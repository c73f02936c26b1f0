import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_ltl import load_log, save_log
from hf_ltl.errors import LogError
from hf_ltl.logs import EventLog

TEXTS = st.text("ab<&\"',;=+@ é\n", max_size=5).map(lambda text: f"{text.strip()}x")
TIMES = st.sampled_from(["2024-03-30T23:59:59.123456+01:00", "2024-03-31T08:00:00+02:00", "2024-04-01T00:00:00-05:30"])
EVENTS = st.fixed_dictionaries(
    {
        "case": st.sampled_from(["NA", "007", "=1"]),
        "activity": TEXTS,
        "time:timestamp": TIMES,
        "note": st.none() | TEXTS,
        "cost": st.none()
        | st.floats(allow_nan=False, allow_infinity=False).map(repr).filter(lambda text: len(text) < 16),
        "count": st.integers(-9, 9),
        "urgent": st.none() | st.booleans(),
        "due": st.none() | TIMES,
        "case:region": st.just("North"),
    }
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(EVENTS, min_size=1, max_size=6))
@pytest.mark.parametrize("name", ["log.xes", "log.CSV.gz"])
def test_what_is_written_loads_as_it_was(tmp_path, name, events):
    log = load_log(pd.DataFrame(sorted(events, key=lambda event: event["time:timestamp"])))
    save_log(log, tmp_path / name)
    assert load_log(tmp_path / name).to_list() == log.to_list()


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    save_log([["=SUM(A1)", "-"]], tmp_path / "log.csv")
    assert list(pd.read_csv(tmp_path / "log.csv")["concept:name"]) == ["'=SUM(A1)", "'-"]


@pytest.mark.parametrize(
    ("log", "name", "message"),
    [
        ([["a"]], "log.txt", r"written as \.xes or \.csv"),
        ([["a\x07"]], "log.xes", "control character"),
        (EventLog.from_traces(["1", "1"], [["a"], ["b"]]), "log.csv", "two cases of one id"),
        ([["a"]], "absent/log.csv", "cannot write"),
    ],
)
def test_refusals_write_nothing(log, name, message, tmp_path):
    with pytest.raises(LogError, match=message):
        save_log(log, tmp_path / name)
    assert not list(tmp_path.iterdir())
