import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_ltl import (
    ForecasterConfig,
    LTLTrainer,
    LTLTrainingArguments,
    SuffixPipeline,
    activity_tokenizer,
    load_log,
    new_model,
)
from hf_ltl.forecast.attribute_selection import select_attributes
from hf_ltl.forecast.attributes import MISSING, OTHER, AttributeUse
from hf_ltl.forecast.durations import BaselineDurationPMF
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.logs import read_log
from tests.forecast.approvals import DAY, PEOPLE, create_frame, format_day, sample_events


def add_attribute_columns(events):
    rng = np.random.default_rng(0)
    rows = np.arange(len(events))
    return events.assign(
        status=events.groupby("case")["activity"].transform("last"),
        number=rows + 1000,
        note=[f"note {row}" for row in rows],
        edited=events["time:timestamp"] + np.timedelta64(1, "D"),
        amount=rng.choice([np.nan, np.inf, -np.inf, *rng.normal(size=30)], len(rows)),
    )


def fit_extractor(events, **required_uses):
    log = read_log(events)
    encoders, _ = select_attributes(log, ForecasterConfig(), required_uses)
    return EventFeatureExtractor.fit(log, sorted(set().union(*log.traces)), encoders, ForecasterConfig())


def test_only_what_changes_within_a_case_and_recurs_is_read():
    events = add_attribute_columns(sample_events(200))
    assert fit_extractor(events).attribute_names == ["amount", "org:resource"]
    extractor = fit_extractor(events, status=AttributeUse(), note=AttributeUse())
    assert extractor.attribute_names == ["amount", "note", "org:resource", "status"]
    assert [attribute.name for attribute in extractor.forecast_attributes] == ["note"]
    with pytest.raises(ValueError, match="no attribute 'stats'; the nearest are 'status'"):
        fit_extractor(events, stats=AttributeUse())


def test_unseen_missing_and_infinite_values_have_codes():
    extractor = fit_extractor(add_attribute_columns(sample_events(200)))
    new_events = create_frame([("a", "Request", 0, "Nobody"), ("a", "Pay", 1, None), ("a", "Pay", 2, PEOPLE[0])])
    amounts, people = extractor.encode(read_log(new_events.assign(amount=[np.nan, -np.inf, np.inf]))).codes.T
    assert amounts.tolist() == [MISSING, 2, extractor.attributes[0].size - 1]
    assert people[:2].tolist() == [OTHER, MISSING] and people[2] > OTHER


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 1, 59, 3600, 5000, 60 * DAY]), min_size=1, max_size=60), st.integers(0, 70 * DAY))
def test_a_sampled_inter_event_time_exceeds_the_censoring_time(seconds, censoring_time):
    baseline = BaselineDurationPMF(1, ForecasterConfig()).fit(np.zeros(len(seconds), int), np.array(seconds, float))
    symbols = torch.zeros(50, dtype=int)
    bin_survival = baseline.compute_bin_survival(symbols, torch.full((50,), float(censoring_time)))
    uniforms = torch.linspace(0.01, 0.99, 50)[:, None]
    durations = baseline.sample_durations(baseline.log_pmf[symbols].exp(), symbols, uniforms, bin_survival)[:, 0]
    assert (durations >= censoring_time * (1 - 1e-4) - 0.01).all() and (durations.diff() >= 0).all()


def test_a_constant_inter_event_time_stays_exact():
    baseline = BaselineDurationPMF(1, ForecasterConfig()).fit(np.zeros(100, int), np.full(100, 60.0 * DAY))
    symbols = torch.zeros(3, dtype=int)
    durations = baseline.sample_durations(baseline.log_pmf[symbols].exp(), symbols, torch.tensor([[0.2], [0.5], [0.8]]))
    assert durations.tolist() == [[60 * DAY]] * 3


def train_model(events, output_directory, kind="lstm", model=None, rules=(), **settings):
    log = load_log(events)
    tokenizer = activity_tokenizer(log)
    torch.manual_seed(0)
    args = LTLTrainingArguments(
        output_directory, **{"max_steps": 6, "save_strategy": "no", "disable_tqdm": True} | settings
    )
    trainer = LTLTrainer(
        model or new_model(kind, tokenizer), args, train_dataset=log, processing_class=tokenizer, rules=rules
    )
    trainer.train(resume_from_checkpoint=settings.get("resume_from_checkpoint"))
    return trainer


def flatten_weights(trainer):
    return torch.cat([weight.flatten() for weight in trainer.model.parameters()])


def test_a_column_with_the_final_status_changes_nothing(tmp_path):
    events = sample_events(80)
    leaking = events.assign(status=events.groupby("case")["activity"].transform("last"))
    assert torch.equal(flatten_weights(train_model(events, tmp_path)), flatten_weights(train_model(leaking, tmp_path)))


@pytest.mark.parametrize("kind", ["lstm", "gpt"])
def test_a_forecaster_is_resumed_saved_and_loaded_completely(kind, tmp_path):
    events = add_attribute_columns(sample_events(80))
    rules = ["Absence[Reject]", "Absence[Pay] if A.amount > 1"]
    settings = {"rules": rules, "save_strategy": "steps", "save_steps": 3}
    uninterrupted = train_model(events, tmp_path / "a", kind, **settings)
    resumed = train_model(
        events, tmp_path / "b", kind, resume_from_checkpoint=str(tmp_path / "a/checkpoint-3"), **settings
    )
    assert torch.equal(flatten_weights(uninterrupted), flatten_weights(resumed))
    uninterrupted.save_model(tmp_path / "model")
    running_log = load_log(events.head(20))
    expected = SuffixPipeline(uninterrupted.model, uninterrupted.processing_class)(running_log, as_of=format_day(9))
    assert SuffixPipeline.from_pretrained(tmp_path / "model")(running_log, as_of=format_day(9)) == expected
    base_model, loading_info = type(uninterrupted.model.language_model).from_pretrained(
        tmp_path / "model", output_loading_info=True
    )
    assert not loading_info["unexpected_keys"]
    assert SuffixPipeline(base_model, uninterrupted.processing_class)(running_log, as_of=format_day(9)) == expected


def test_fine_tuning_keeps_the_weights_of_the_values_that_remain(tmp_path):
    first = train_model(sample_events(80), tmp_path)
    before = first.model.forecaster
    prefix = read_log(create_frame([("a", "Request", 0, PEOPLE[1])]))
    second = train_model(
        sample_events(80).replace(PEOPLE[0], "A newcomer"), tmp_path, model=first.model, learning_rate=0
    )
    after = second.model.forecaster
    assert after is not before and before.value_embedding.weight.any()
    assert torch.equal(
        *(forecaster.embed(forecaster.feature_extractor.encode(prefix)).contexts for forecaster in (before, after))
    )


def test_activities_only_reads_nothing_else_and_still_has_both_distributions(tmp_path):
    assert train_model(sample_events(40), tmp_path, activities_only=True).model.forecaster is None
    trainer = train_model(sample_events(300), tmp_path, rules=["Absence[Reject]"], activities_only=True, max_steps=80)
    prediction = SuffixPipeline(trainer.model, trainer.processing_class, enforce=False)(["Request"])
    assert prediction["next_activities"].get("Reject", 0) < 0.1 < 0.25 < prediction["risk"]["Absence[Reject]"] < 0.4
    assert prediction["remaining_seconds"] is None
    with pytest.raises(ValueError, match="reads no times"):
        train_model(sample_events(40), tmp_path, rules=["Existence[Pay] within 1d"], activities_only=True)


def test_a_log_of_dates_gets_whole_days_across_a_daylight_saving_transition(tmp_path):
    events = sample_events(150)
    events["time:timestamp"] = events["time:timestamp"].dt.tz_convert("Europe/Rome").dt.normalize()
    trainer = train_model(events, tmp_path, rules=["Response[Request, {Approve, Reject}] within 1d"])
    for prediction in SuffixPipeline(trainer.model, trainer.processing_class)(events.groupby("case").head(1)):
        assert prediction["compliant"] and all("T00:00:00+0" in time for time in prediction["suffix_timestamps"])
