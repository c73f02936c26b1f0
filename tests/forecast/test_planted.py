"""A quick part of `scripts/benchmark_planted.py`, with default settings."""

import logging

import numpy as np
import pandas as pd
import pytest
from benchmark_planted import CUTOFF_DAYS, TRAINING_DAYS, train_pipeline

from hf_ltl import SuffixPipeline
from tests.forecast import planted
from tests.forecast.approvals import format_day

AS_OF = format_day(planted.CUTOFF_DAY)


@pytest.fixture(scope="module")
def loans():
    return planted.SCENARIOS["loans"](0)


@pytest.fixture(scope="module")
def loan_pipeline(loans):
    outcomes = loans.events.groupby("case")["activity"].transform("last")
    events = loans.events.assign(Outcome=outcomes.where(outcomes.isin(["Approve", "Reject"])))
    return train_pipeline(events, loans.rules, "lstm")


def test_the_risks_follow_the_attributes_and_not_the_outcome_column(loans, loan_pipeline):
    assert loan_pipeline.predictor.feature_extractor.attribute_names == ["Amount", "Team"]
    for rule, errors in planted.compute_risk_errors(loan_pipeline, loans).items():
        assert errors.max() < 0.1, rule  # three standard errors of a rate among these loans


def test_the_next_activity_and_the_remaining_time_follow_them_too(loans, loan_pipeline):
    reviewed = loans.probes.assign(activity="Review 1")
    events = pd.concat([loans.probes, reviewed])
    for probe, prediction in zip(reviewed.itertuples(), loan_pipeline(events, as_of=AS_OF), strict=True):
        assert prediction["likely_next"][0]["activity"] == ("Reject" if probe.Amount > 5000 else "Approve")
        assert (prediction["remaining_seconds"]["median"] > 7 * planted.DAY) == (probe.Team == "B")


def test_the_next_activity_agrees_with_the_risk_that_it_decides(loans, loan_pipeline):
    for prediction in loan_pipeline(pd.concat([loans.probes, loans.probes.assign(activity="Review 1")]), as_of=AS_OF):
        probabilities = {entry["activity"]: entry["probability"] for entry in prediction["likely_next"]}
        rejection_probability = probabilities.get("Reject", 1 - probabilities.get("Approve", 0))
        assert rejection_probability == pytest.approx(prediction["risk"][planted.NO_REJECTION], abs=0.025)


def test_the_hazard_head_is_saved_and_serves_new_rules(loans, loan_pipeline, tmp_path):
    loan_pipeline.save_pretrained(tmp_path)
    assert SuffixPipeline.from_pretrained(tmp_path)(loans.probes, as_of=AS_OF) == loan_pipeline(
        loans.probes, as_of=AS_OF
    )
    rule = "Response[Apply, {Approve, Reject}] within 4d"  # Team A takes 2 to 6 days.
    predictions = SuffixPipeline.from_pretrained(tmp_path, rules=[rule])(loans.probes, as_of=AS_OF, num_samples=512)
    risks = [prediction["risk"][rule] for prediction in predictions]
    assert risks == pytest.approx(np.where(loans.probes["Team"] == "A", 0.5, 1), abs=0.12)


def test_a_gpt_learns_that_a_slow_case_stays_slow():
    scenario = planted.SCENARIOS["slow stays slow"](0)
    pipeline = train_pipeline(scenario.events, scenario.rules, "gpt", logic_loss="none")
    [errors] = planted.compute_risk_errors(pipeline, scenario).values()
    assert errors.max() < 0.07


@pytest.fixture(scope="module")
def invoices():
    return planted.simulate_payment_runs(0)


@pytest.fixture(scope="module")
def invoice_pipeline(invoices):
    return train_pipeline(planted.cut_at(invoices, TRAINING_DAYS), [], "lstm", max_steps=240)


def test_the_other_cases_show_when_the_next_payment_run_is(invoices, invoice_pipeline):
    error, constant_error = planted.compute_remaining_time_errors(invoice_pipeline, invoices, CUTOFF_DAYS[:8])
    assert error < constant_error / 3


@pytest.mark.parametrize(
    ("select_events", "options", "reason"),
    [
        (lambda events: events, {}, None),
        (
            lambda events: events[events.groupby("case")["activity"].transform("last") != "Pay"],
            {},
            "too short|completed",
        ),
        (lambda events: events[events["case"].astype(int) % 2 == 0], {}, "a part of the cases"),
        (lambda events: events.tail(10), {}, "too short"),
        (lambda events: events, {"as_of": "last-event"}, "no common cutoff"),
        (lambda events: events, {"running": True}, "completed"),
    ],
    ids=["whole", "open cases", "half", "a few", "last-event", "running"],
)
def test_a_log_that_cannot_supply_intercase_features_gets_the_forecast_without_them(
    invoices, invoice_pipeline, select_events, options, reason, caplog
):
    events = select_events(planted.cut_at(invoices[invoices["case"].astype(int) > 1200], 300))
    options = {"as_of": format_day(300), "num_samples": 8, "decoding": "greedy"} | options
    with caplog.at_level(logging.INFO, "hf_ltl"):
        prediction = invoice_pipeline(events, **options)[-1]
    assert prediction["uses_intercase_features"] == (reason is None)
    assert any(text in caplog.text for text in (reason or "uses inter-case features").split("|"))
    [alone] = invoice_pipeline(events[events["case"] == prediction["case_id"]], **options)
    is_same = alone["remaining_seconds"] == pytest.approx(prediction["remaining_seconds"], rel=1e-4)
    assert is_same == (reason is not None)


def test_the_planted_cause_is_the_first_risk_factor(loans, loan_pipeline):
    pipeline = SuffixPipeline(loan_pipeline.ltl_model, rules=[planted.NO_REJECTION])
    for amount, prediction in zip(
        loans.probes["Amount"], pipeline(loans.probes, as_of=AS_OF, explain=True), strict=True
    ):
        factor = prediction["risk_factors"][0]
        assert (factor["name"], factor["value"], factor["effect"] > 0) == ("Amount", amount, amount > 5000)
