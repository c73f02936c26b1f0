"""Attributes that could leak the outcome, reveal a person, or hide a risk."""

import struct

import numpy as np
import pytest
from safetensors.numpy import load_file

from hf_ltl import ForecasterConfig, InputError, Rules, SuffixPipeline
from hf_ltl.forecast.attribute_selection import select_attributes
from hf_ltl.logs import read_log
from hf_ltl.workflows.predict import predict
from hf_ltl.workflows.train import train
from tests.forecast.approvals import PEOPLE, format_day, sample_events

AMOUNT_RULE = "Absence[{Pay, Reject}] if A.amount > 1000"
CLERK_IDS = dict(zip(PEOPLE, range(4_815_162_342, 4_815_200_000, 7_919), strict=False))


def list_read_attributes(events):
    log = read_log(events.drop(columns="org:resource"))
    return [encoder.name for encoder in select_attributes(log, ForecasterConfig(), {}).encoders]


def get_final_status(events):
    return events.groupby("case")["activity"].transform("last")


def train_briefly(events, model_directory, rules=(), **arguments):
    train(events, model_directory, Rules(rules), max_steps=2, test_size=0, eval_strategy="no", **arguments)
    return model_directory


@pytest.mark.parametrize(
    "select_blank_rows",
    [
        lambda events: events.index == 7,
        lambda events: np.random.default_rng(0).random(len(events)) < 0.3,
        lambda events: events["activity"] == "Request",
        lambda events: events["activity"] != "Request",
    ],
    ids=["one cell", "random cells", "the first row", "all but the first row"],
)
def test_blank_cells_do_not_make_a_final_status_readable(select_blank_rows):
    events = sample_events(300)
    assert list_read_attributes(events.assign(status=get_final_status(events).mask(select_blank_rows(events)))) == []


def test_a_few_corrected_cases_do_not_make_a_final_status_readable():
    events = sample_events(300)
    assert (
        list_read_attributes(events.assign(status=get_final_status(events).mask(events.index % 100 == 0, "Void"))) == []
    )


def test_values_that_belong_to_an_event_are_read():
    events = sample_events(300)
    grades = np.random.default_rng(0).choice(["low", "high"], len(events))
    events = events.assign(changing=grades, result=np.where(events["activity"] == "Review", grades, None))
    assert list_read_attributes(events) == ["changing", "result"]


@pytest.mark.parametrize(
    ("rules", "arguments"),
    [
        (["Not Response[Request, Approve] where same Clerk"], {}),
        (["Response[Request, Approve] where different Clerk"], {}),
        (["Absence[Pay] if A.Clerk in (1, 2)"], {}),
        ([], {"attribute": ["Clerk"]}),
        ([], {}),
    ],
)
def test_numeric_identifiers_are_not_stored(rules, arguments, tmp_path):
    events = sample_events(100)
    events["Clerk"] = events.pop("org:resource").map(CLERK_IDS)
    model_directory = train_briefly(events, tmp_path / "model", rules, **arguments)

    content = b"".join(path.read_bytes() for path in model_directory.iterdir())
    stored_numbers = np.concatenate(
        [array.ravel() for array in load_file(model_directory / "forecast.safetensors").values()]
    )
    for clerk_id in CLERK_IDS.values():
        assert not any(encoding in content for encoding in (struct.pack("<q", clerk_id), str(clerk_id).encode()))
        assert np.abs(stored_numbers - clerk_id).min() > 10**6
    assert "Clerk" in SuffixPipeline.from_pretrained(model_directory).predictor.feature_extractor.attribute_names


def test_sampled_identifiers_are_those_of_the_log_and_satisfy_the_rule(tmp_path):
    events = sample_events(100)
    events["Clerk"] = events.pop("org:resource").map(CLERK_IDS)
    rules = ["Response[Request, {Approve, Reject}] where same Clerk"]
    pipeline = SuffixPipeline.from_pretrained(train_briefly(events, tmp_path / "model", rules))

    [prediction] = pipeline(events.head(1).astype({"Clerk": float}))

    assert prediction["compliant"]
    assert {"Clerk": events["Clerk"][0]} in prediction["suffix_attributes"]
    assert ".0" not in str(prediction["suffix_attributes"])
    pipeline.rules = ["Absence[Pay] if A.Clerk > 5"]
    with pytest.raises(InputError, match="forecasts it as a category"):
        pipeline(events.head(1))


@pytest.fixture(scope="module")
def amount_model(tmp_path_factory):
    """Every training case has an amount from its first event, and a third never have a discount."""
    events = sample_events(100)
    case_numbers = events.groupby("case").ngroup()
    events = events.assign(amount=5000, discount=np.where(case_numbers % 3, 5, np.nan))
    return train_briefly(events, tmp_path_factory.mktemp("amounts") / "model")


@pytest.fixture
def new_cases():
    return sample_events(2).groupby("case").head(1).assign(amount=[np.nan, 5000], discount=[np.nan, 5])


def test_the_risk_is_null_until_a_required_value_is_given(amount_model, new_cases):
    pipeline = SuffixPipeline.from_pretrained(amount_model, rules=[AMOUNT_RULE, "Absence[Review]"])

    unknown_amount_result, known_amount_result = pipeline(new_cases, what_if=True)

    assert unknown_amount_result["risk"][AMOUNT_RULE] is None and unknown_amount_result["risk"]["Absence[Review]"] > 0
    assert unknown_amount_result["overall_risk"] is None
    assert {step["overall_risk"] for step in unknown_amount_result["what_if"]} == {None}
    assert any("'amount' has no value yet" in warning for warning in unknown_amount_result["warnings"])
    assert known_amount_result["risk"][AMOUNT_RULE] > 0.3 and known_amount_result["overall_risk"] > 0.3
    assert pipeline(["Request"])["risk"][AMOUNT_RULE] is None


def test_a_value_that_many_cases_never_get_counts_as_missing(amount_model, new_cases):
    rule = "Absence[{Pay, Reject}] if A.discount > 1"
    unknown_amount_result, known_amount_result = SuffixPipeline.from_pretrained(amount_model, rules=[rule])(new_cases)
    assert (unknown_amount_result["risk"], unknown_amount_result["overall_risk"]) == ({}, 0)
    assert known_amount_result["risk"][rule] > 0.3


@pytest.mark.parametrize("extension", ["csv", "xlsx", "html", "json"])
def test_an_unknown_risk_can_be_written(amount_model, new_cases, extension, tmp_path):
    output = tmp_path / f"worklist.{extension}"
    result = predict(amount_model, new_cases, output, rules=Rules([AMOUNT_RULE]), as_of=format_day(365), running=True)
    assert output.stat().st_size and "has no value yet" in "".join(result.worklist.format_lines(200))
