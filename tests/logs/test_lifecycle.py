from collections import defaultdict, deque

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_ltl.logs import read_log
from hf_ltl.logs.event_log import NO_TIME, to_microseconds
from tests.logs.test_xes import create_attribute, create_event, create_time_attribute, create_xes

MINUTE = 60 * 10**6
START_TIME = 1_704_067_200 * 10**6
ROWS = st.tuples(
    st.sampled_from("12"),
    st.sampled_from("ab"),
    st.sampled_from(["start", "COMPLETE", "ate_abort", "schedule", "other", ""]),
)


def create_table(rows, column="lifecycle:transition"):
    lines = (
        f"{case},{name},{transition},2024-01-01 00:{minute:02}" for minute, (case, name, transition) in enumerate(rows)
    )
    return "\n".join([f"case,activity,{column},time", *lines])


def merge_lifecycle_reference(rows):
    """Return for each case its events as (activity, minute, start minute), and the minute of a last unmatched start."""
    completed_names = {name for _, name, transition in rows if transition == "COMPLETE"}
    is_status = not completed_names and any(transition == "other" for _, _, transition in rows)
    events = {case: [] for case, _, _ in rows}
    running = defaultdict(deque)
    for minute, (case, name, transition) in enumerate(rows):
        start_minutes = running[case, name]
        if is_status or transition in ("other", ""):
            events[case].append((name, minute, None))
        elif transition == "start":
            start_minutes.append(minute)
        elif transition != "schedule":
            start_minute = start_minutes.popleft() if start_minutes else None
            if transition == "COMPLETE":
                events[case].append((name, minute, start_minute))
    for (case, name), start_minutes in running.items():
        while start_minutes and name not in completed_names:
            events[case].append((name, start_minutes.popleft(), None))
        events[case].sort(key=lambda event: event[1])
    results = []
    for case, case_events in events.items():
        last_start = max([-1, *running[case, "a"], *running[case, "b"]])
        last_event = max([-1, *(minute for _, minute, _ in case_events)])
        results.append((case_events, last_start if last_start > last_event else None))
    return results


def to_minutes(times, count):
    if times is None:
        return [None] * count
    return [None if time == NO_TIME else (time - START_TIME) // MINUTE for time in times]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.lists(ROWS, min_size=1, max_size=14))
def test_merging_agrees_with_the_reference_implementation(read_content, rows):
    log = read_content(create_table(rows))
    start_times = log.attributes.get("start_timestamp")
    event_count = len(log.times)
    end_minutes = to_minutes(log.times, event_count)
    start_minutes = to_minutes(start_times and to_microseconds(start_times), event_count)
    events = zip(log.activities.to_pylist(), end_minutes, start_minutes, strict=True)
    cases = [[next(events) for _ in trace] for trace in log.traces]
    assert list(zip(cases, to_minutes(log.last_started, len(log)), strict=True)) == merge_lifecycle_reference(rows)


PAIRED_ROWS = [("1", "a", "start"), ("1", "a", "complete"), ("2", "a", "start")]


@pytest.mark.parametrize("column", ["Lifecycle", "Event Status"])
def test_the_column_is_known_by_its_name_or_its_values(read_content, column):
    assert read_content(create_table(PAIRED_ROWS, column)).traces == [["a"], []]
    assert read_content(create_table(PAIRED_ROWS, column), lifecycle="all").traces == [["a", "a"], ["a"]]
    assert read_content(create_table(PAIRED_ROWS, column), activity=["activity", column]).traces == [
        ["a+start", "a+complete"],
        ["a+start"],
    ]
    assert read_content(create_table(PAIRED_ROWS[2:], column)).traces == [["a"]]
    assert read_content(create_table(PAIRED_ROWS[2:], column), folded=["a"]).traces == [[]]


def test_a_column_with_other_values_too_is_no_lifecycle(read_content):
    assert read_content(create_table([*PAIRED_ROWS, ("2", "b", "on hold")], "Status")).traces == [
        ["a", "a"],
        ["a", "b"],
    ]


@pytest.mark.parametrize("column", ["Lifecycle", "Phase"])
@pytest.mark.parametrize(
    ("start", "end"),
    [("start", "end"), ("Started", "Completed"), ("BEGIN", "FINISH"), ("In Progress", "done"), ("began", "ended")],
)
def test_synonyms_of_start_and_complete_make_one_event(read_content, column, start, end):
    rows = [("1", "a", "Scheduled"), ("1", "a", start), ("1", "a", end), ("2", "a", start)]
    result = read_content(create_table(rows, column))
    assert result.traces == [["a"], []]
    assert result.times.tolist() == [START_TIME + 2 * MINUTE]
    assert read_content(create_table(rows[3:], column), folded=["a"]).traces == [[]]


@pytest.mark.parametrize(
    "rows",
    [
        [("1", "Open", "Assigned"), ("1", "Work", "Started"), ("1", "Close", "Done")],
        [("1", "a", "Completed"), ("1", "b", "Completed"), ("2", "a", "In progress")],
    ],
)
def test_a_status_of_the_case_is_no_lifecycle(read_content, rows):
    assert read_content(create_table(rows, "Status")).activities.to_pylist() == [name for _, name, _ in rows]


@pytest.mark.parametrize(
    "transitions", ["schedule", "Assigned withdrawn", "start ate_abort", "Started Cancelled", "skipped"]
)
def test_an_activity_that_was_not_carried_out_is_no_event(read_content, transitions):
    rows = [("1", "Order", "complete"), *(("1", "Ship", transition) for transition in transitions.split())]
    assert read_content(create_table(rows)).traces == [["Order"]]
    assert len(read_content(create_table(rows), lifecycle="all").activities) == len(rows)


def test_an_activity_that_only_ever_starts_counts_from_its_start(read_content, caplog):
    rows = [("1", "a", "schedule"), ("1", "a", "start"), ("1", "a", "suspend"), ("1", "b", "start")]
    assert read_content(create_table(rows)).traces == [["a", "b"]]
    assert "counts from its start" not in caplog.text
    assert read_content(create_table([*rows, ("1", "b", "complete")])).traces == [["a", "b"]]
    assert "counts from its start: 'a'" in caplog.text


def test_a_lifecycle_with_custom_transitions_keeps_every_row(read_content, caplog):
    transitions = [
        ("Accepted", "In Progress"),
        ("Accepted", "Assigned"),
        ("Accepted", "Wait"),
        ("Completed", "Cancelled"),
    ]
    assert read_content(create_table([("1", *transition) for transition in transitions])).traces == [
        [name for name, _ in transitions]
    ]
    assert "no known transition: 'Wait'" in caplog.text


def test_attributes_on_the_start_row_belong_to_the_event(read_content):
    rows = ["1,a,start,5000,Ann", "1,a,complete,,Bo", "1,b,complete,,", "1,a,start,7,"]
    result = read_content("\n".join(["case,activity,lifecycle,amount,Resource", *rows]))
    assert result.attributes["amount"].to_pylist() == [5000, None]
    assert result.attributes["Resource"].to_pylist() == ["Bo", None]


@pytest.mark.parametrize(
    ("instance_ids", "amounts", "start_minutes"),
    [(["x", "y", "y", "x"], [20, 10], [1, 0]), (["x", "y", "", ""], [10, 20], [0, 1])],
)
def test_overlapping_instances_are_paired_by_their_ids(read_content, instance_ids, amounts, start_minutes):
    rows = list(zip(["start", "start", "complete", "complete"], instance_ids, ["10", "20", "", ""], strict=True))
    lines = ["case,activity,time,lifecycle:transition,concept:instance,amount"]
    events = []
    for minute, (transition, instance_id, amount) in enumerate(rows):
        time = f"2024-01-01T00:0{minute}"
        lines.append(f"1,a,{time},{transition},{instance_id},{amount}")
        values = [
            create_attribute("lifecycle:transition", transition),
            create_attribute("concept:instance", instance_id),
        ]
        events.append(
            create_event("a", create_time_attribute(time), create_attribute("amount", amount, "int"), *values)
        )
    for result in (read_content("\n".join(lines)), read_content(create_xes(*events))):
        assert result.attributes["amount"].to_pylist() == amounts
        start_times = to_microseconds(result.attributes["start_timestamp"])
        assert ((start_times - START_TIME) // MINUTE).tolist() == start_minutes


def test_a_public_log_keeps_exactly_its_completions(data):
    assert read_log(data / "logs/bpic2012.xes.gz", attributes=False).counts()["events"] == 164_506


def test_a_failed_instance_has_not_happened(read_content):
    rows = [("1", "a", "started"), ("1", "a", "failed"), ("1", "b", "started"), ("1", "b", "succeeded")]
    assert read_content(create_table(rows)).traces == [["b"]]


def test_the_results_of_retried_steps_are_no_lifecycle(read_content):
    rows = [("1", "a", "failed"), ("1", "a", "success"), ("1", "b", "success")]
    assert read_content(create_table(rows, column="result")).traces == [["a", "a", "b"]]
