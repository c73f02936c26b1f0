import numpy as np
import pandas as pd
import pytest
from datasets import Dataset, concatenate_datasets, interleave_datasets

from hf_ltl.errors import InputError
from hf_ltl.logs import EventLog, LogOptions, get_traces, load_log, read_log, split_log


def compute_fingerprint(log):
    return read_log(log).compute_fingerprint()


def create_dataset(start_times):
    ids = [str(index) for index in range(len(start_times))]
    return EventLog.from_traces(ids, [[f"a{case}", "b"] for case in ids], np.repeat(start_times, 2)).to_dataset()


def test_the_split_is_by_start_time_and_stable():
    splits = split_log(create_dataset([5, 1, 3, 1, 1]))
    assert list(splits["train"]["case_id"]) == ["1", "3", "4", "2"]
    assert get_traces(splits["test"]) == [["a0", "b"]]


def test_without_times_the_split_keeps_the_order():
    splits = split_log(create_dataset([3, 2, 1]).remove_columns("timestamps"), 0.3)
    assert list(splits["test"]["case_id"]) == ["2"]


@pytest.mark.parametrize(
    ("case_count", "test_size", "train_count"), [(10, 0.9, 1), (10, 0, 10), (90, 0.3, 63), (3, 1 / 3, 2)]
)
def test_sizes(case_count, test_size, train_count):
    splits = split_log(create_dataset(range(case_count)), test_size)
    assert (len(get_traces(splits["train"])), len(get_traces(splits["test"]))) == (
        train_count,
        case_count - train_count,
    )


@pytest.mark.parametrize("test_size", [-0.1, 1, 20, float("nan"), "0.2", 0.9])
def test_bad_sizes(test_size):
    with pytest.raises(InputError, match=r"^test_size"):
        split_log(create_dataset([1, 2]), test_size)


def test_traces_follow_select_and_shuffle():
    log = create_dataset(range(20))
    for view in (log.shuffle(seed=0).select([3, 1, 1]), log.select(range(5, 9)), log.select([])):
        assert get_traces(view) == get_traces(view["activities"]) == [row["activities"] for row in view]
    assert get_traces([("a",), []]) == [["a"], []]
    assert get_traces(Dataset.from_dict({"activities": [[]]})) == [[]]


@pytest.mark.parametrize(
    "invalid_log",
    ["log.csv", ["a", "b"], [[1]], None, {"train": []}]
    + [Dataset.from_dict(columns) for columns in ({"activities": ["a"]}, {"activities": [[1]]}, {"x": [1]})],
)
def test_what_is_no_list_of_traces(invalid_log):
    with pytest.raises(InputError, match=r"traces|activities"):
        get_traces(invalid_log)


def test_the_fingerprint_follows_cases_and_their_order_in_time():
    log = create_dataset([3, 1, 2])
    assert (
        compute_fingerprint(log)
        == compute_fingerprint(log.select([2, 0, 1]))
        == compute_fingerprint(create_dataset([30, 10, 20]))
    )
    assert compute_fingerprint(log) not in (
        compute_fingerprint(log.select([0, 1])),
        compute_fingerprint(create_dataset([1, 2, 3])),
    )


def test_a_loaded_log_reads_as_itself():
    log = create_dataset([3, 1, 2])
    assert load_log(log.select([2, 0]))[:] == log[[2, 0]]
    assert load_log(log, end_activities="b")[:] == log[:]
    assert load_log(log.select_columns("activities"))["case_id"][:] == ["1", "2", "3"]


def load_case(case_id, columns, **options):
    return load_log(pd.DataFrame({"case": case_id, "activity": ["a", "b"], **columns}), **options)


@pytest.mark.parametrize("combine", [concatenate_datasets, interleave_datasets])
def test_logs_with_different_options_and_columns_are_combined(combine):
    first = load_case("1", {"time": ["13/01/2024 09:00 +01:00", "14/01/2024 09:00 +01:00"], "cost": [1, 2]})
    second = load_case("2", {"time": ["2024-02-01", "2024-02-02"], "case:region": "North"}, end_activities="b")
    third = load_case("3", {"lifecycle": "complete"})
    log = read_log(combine([first, second, third]))
    assert log.case_ids == ["1", "2", "3"]
    assert log.attributes["cost"].to_pylist() == [1, 2, None, None, None, None]
    assert log.case_attributes["region"].to_pylist() == [None, "North", None]
    assert log.utc_offset_minutes.tolist() == [60, 60, 0, 0, 0, 0]
    assert log.to_dataset()[2]["timestamps"] == [None, None]
    assert log.metadata.options == LogOptions(date_format="%d/%m/%Y", folded=["a", "b"])


def test_combined_logs_keep_only_the_options_that_hold_for_every_part():
    first = load_case("1", {"time": ["13/01/2024", "14/01/2024"]}, end_activities="b", lifecycle="all")
    second = load_case("2", {"time": ["01/14/2024", "01/13/2024"]}, end_activities="a", lifecycle="all")
    options = read_log(concatenate_datasets([first, second])).metadata.options
    assert options == LogOptions(end_activities=["a", "b"], lifecycle="all")
