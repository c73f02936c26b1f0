import pytest
from datasets import Dataset, DatasetDict

from hf_ltl import InputError, load_log, split_log
from hf_ltl.logs.simulate import simulate_export

EVENTS = [
    {"case": "a", "activity": "Order", "timestamp": "2024-03-01 09:00", "Cost": 5},
    {"case": "a", "activity": "Pay", "timestamp": "2024-03-02 09:00", "Cost": 7},
    {"case": "b", "activity": "Order", "timestamp": "2024-03-03 09:00"},
]


def test_a_loaded_log_loads_again_from_what_datasets_writes(tmp_path):
    log = load_log(EVENTS)
    log.save_to_disk(tmp_path / "dataset")
    DatasetDict(train=log.select([0]), test=log.select([1])).save_to_disk(tmp_path / "splits")
    log.to_parquet(tmp_path / "log.parquet")
    for name in ("dataset", "splits", "log.parquet"):
        assert load_log(tmp_path / name)[:] == log[:]
    in_rome = load_log(tmp_path / "log.parquet", timezone="Europe/Rome")
    assert in_rome["timestamps"][:] == load_log(EVENTS, timezone="Europe/Rome")["timestamps"][:]


def test_json_lines_may_have_an_event_on_each_line(tmp_path):
    (tmp_path / "log.jsonl").write_text("\n".join(str(event).replace("'", '"') for event in EVENTS))
    assert load_log(tmp_path / "log.jsonl")[:] == load_log(EVENTS)[:]


@pytest.mark.parametrize("source", ["someone/orders", "hf://datasets/someone/orders"])
def test_all_splits_of_a_dataset_repository_are_one_log(source, monkeypatch):
    repositories = {
        "someone/orders": DatasetDict(train=Dataset.from_list(EVENTS[:2]), test=Dataset.from_list(EVENTS[2:]))
    }
    monkeypatch.setattr("datasets.load_dataset", lambda name, **_: repositories[name])
    assert load_log(source)[:] == load_log(EVENTS)[:]


def test_another_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="save_to_disk"):
        load_log(tmp_path)


def test_a_strict_split_has_no_event_after_the_start_of_the_next_part():
    log = simulate_export(200).to_dataset()
    sizes = {"test_size": 0.25, "validation_size": 0.25}
    assert split_log(log, **sizes).num_rows == {"train": 100, "validation": 50, "test": 50}
    splits = split_log(log, **sizes, strict=True)
    train, validation, test = ([time for times in part["timestamps"] for time in times] for part in splits.values())
    assert max(train) < min(validation) and max(validation) < min(test)
    assert len(splits["train"]) < 100 and len(splits["test"]) == 50
    with pytest.raises(InputError, match="validation_size"):
        split_log(log, 0.5, 0.5)
