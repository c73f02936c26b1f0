"""The warnings that compare the cutoff time with the end of the training data."""

import logging

import pandas as pd
import pytest

from hf_ltl import SuffixPipeline
from hf_ltl.workflows.evaluate import evaluate
from hf_ltl.workflows.predict import predict
from hf_ltl.workflows.train import train

FUTURE = "has seen the future"
OUTDATED = "The training log ended"
SETTINGS = {"max_steps": 2, "save_strategy": "no", "eval_strategy": "no"}


def create_log(case_count, days_between_cases=10):
    start = pd.Timestamp("2020-01-01 09:00")
    rows = [
        (f"case {case}", activity, start + pd.Timedelta(days=days_between_cases * case + index, milliseconds=500))
        for case in range(case_count)
        for index, activity in enumerate(["Order", "Ship", "Pay"])
    ]
    return pd.DataFrame(rows, columns=["case", "activity", "timestamp"])


@pytest.fixture
def get_warnings(caplog):
    def call(function, *args, **options):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "hf_ltl"):
            function(*args, **options)
        return [warning for warning in (FUTURE, OUTDATED) if warning in caplog.text]

    return call


@pytest.fixture(scope="module")
def backtest_model(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("backtest") / "model"
    train(create_log(100), model_directory, as_of="2020-10-01", **SETTINGS)
    return model_directory


@pytest.mark.parametrize(
    ("as_of", "expected"), [("2020-06-01", [FUTURE]), ("2020-10-01", []), ("2022-06-01", [OUTDATED])]
)
def test_predictions_compare_the_cutoff_time_with_the_training_data(backtest_model, get_warnings, as_of, expected):
    assert get_warnings(predict, backtest_model, create_log(100), as_of=as_of) == expected
    assert get_warnings(SuffixPipeline.from_pretrained(backtest_model), create_log(100), as_of=as_of) == expected


def test_a_backtest_at_the_training_cutoff_has_no_warning(backtest_model, get_warnings):
    assert get_warnings(evaluate, backtest_model, create_log(100), as_of="2020-10-01") == []


def test_prefixes_cut_by_hand_have_no_warning(backtest_model, get_warnings):
    assert get_warnings(predict, backtest_model, create_log(5), as_of="last-event") == []


@pytest.mark.parametrize("options", [{}, {"test_size": 0}, {"as_of": "2040-01-01"}], ids=str)
def test_the_training_export_has_no_warning(get_warnings, tmp_path, options):
    log = create_log(20, days_between_cases=120)  # the test cases span more than a year
    train(log, tmp_path / "model", **SETTINGS, **options)
    assert get_warnings(predict, tmp_path / "model", log, as_of=options.get("as_of")) == []


def test_a_timestamp_outlier_in_the_training_export_is_not_the_future(get_warnings, tmp_path):
    log = create_log(200, days_between_cases=1)
    log.loc[2, "timestamp"] = pd.Timestamp("2024-01-01")
    train(log, tmp_path / "model", **SETTINGS)
    assert get_warnings(predict, tmp_path / "model", log) == []


def test_a_model_that_reads_no_times_has_seen_the_future_too(get_warnings, tmp_path):
    train(create_log(20), tmp_path / "model", activities_only=True, **SETTINGS)
    assert get_warnings(predict, tmp_path / "model", create_log(20), as_of="2020-02-01") == [FUTURE]


def test_fine_tuning_on_an_earlier_log_keeps_the_later_time(backtest_model, get_warnings, tmp_path):
    train(create_log(5), tmp_path / "model", model=backtest_model, test_size=0, **SETTINGS)
    assert get_warnings(predict, tmp_path / "model", create_log(100), as_of="2020-06-01") == [FUTURE]


@pytest.mark.parametrize(("as_of", "expected"), [("2020-06-01", [FUTURE]), ("2020-10-01", [])])
def test_a_manifest_without_training_times_uses_the_last_training_day(backtest_model, get_warnings, as_of, expected):
    stored = SuffixPipeline.from_pretrained(backtest_model)
    stored.ltl_model.manifest = stored.ltl_model.manifest.model_copy(update={"training": {}})
    assert get_warnings(SuffixPipeline(stored.model, stored.tokenizer), create_log(100), as_of=as_of) == expected
