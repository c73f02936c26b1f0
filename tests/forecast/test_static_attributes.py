"""A static attribute is read by default only if the export's running cases show that it is known early."""

import logging

import numpy as np
import pytest

from hf_ltl import ForecasterConfig, InputError
from hf_ltl.forecast.attribute_selection import select_attributes
from hf_ltl.forecast.attributes import AttributeUse
from hf_ltl.logs import read_log
from hf_ltl.workflows.train import train
from tests.forecast import planted
from tests.forecast.approvals import format_day

EVENTS = planted.SCENARIOS["loans"](1).events
OUTCOMES = EVENTS.groupby("case")["activity"].transform("last")
IS_FINISHED = OUTCOMES.isin(["Approve", "Reject"])


def get_exclusion_reasons(events, **options):
    return select_attributes(read_log(events), ForecasterConfig(), {}, **options).exclusion_reasons


@pytest.mark.parametrize("seed", range(5))
def test_attributes_that_running_cases_have_are_read_although_slow_cases_are_overrepresented(seed):
    assert get_exclusion_reasons(planted.SCENARIOS["loans"](seed).events) == {}


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (OUTCOMES.where(IS_FINISHED), "running cases lack it"),
        (OUTCOMES.where(IS_FINISHED, "Open"), "other values"),
        (OUTCOMES == "Reject", "provisional values"),
        (EVENTS["Amount"] * (OUTCOMES == "Approve"), "provisional values"),
        (EVENTS["Amount"].where(IS_FINISHED, -1), "other values"),
        (EVENTS["case"] + " ref", "hardly recur"),
        (1, "no second value"),
    ],
    ids=["blank", "open", "false by default", "0 by default", "out of range", "id", "constant"],
)
def test_a_column_that_is_written_late_or_says_nothing_is_not_read(column, reason):
    reasons = get_exclusion_reasons(EVENTS.assign(Extra=column))
    assert list(reasons) == ["Extra"] and reason in reasons["Extra"]


def test_an_export_of_finished_cases_shows_nothing_even_at_an_earlier_cutoff(tmp_path):
    settings = {"max_steps": 1, "eval_strategy": "no", "as_of": format_day(100)}
    events = EVENTS.assign(Outcome=OUTCOMES)[IS_FINISHED]
    assert train(events, tmp_path / "model", **settings)["reads"]["attributes"] == []


def test_train_says_why_a_column_is_not_read_and_how_to_include_it(tmp_path, caplog):
    events = EVENTS.assign(Outcome=OUTCOMES.where(IS_FINISHED))
    with caplog.at_level(logging.INFO, "hf_ltl"):
        result = train(
            events, tmp_path / "model", max_steps=1, test_size=0, eval_strategy="no", exclude_attribute=["Team"]
        )
    assert result["reads"]["attributes"] == ["Amount"]
    assert "'Outcome'" in caplog.text and "running cases lack it. `attribute` includes it" in caplog.text
    assert "'Team', as exclude_attribute names it" in caplog.text


def test_an_excluded_attribute_must_exist_and_not_be_required():
    log = read_log(EVENTS)
    with pytest.raises(InputError, match="no attribute 'Teem'; the nearest are 'Team'"):
        select_attributes(log, ForecasterConfig(), {}, ["Teem"])
    with pytest.raises(InputError, match="names 'Team', which a rule"):
        select_attributes(log, ForecasterConfig(), {"Team": AttributeUse()}, ["Team"])


def test_serial_numbers_are_not_read_but_distinct_amounts_are():
    case_indices = EVENTS.groupby("case", sort=False).ngroup()
    amounts = np.random.default_rng(0).permutation(case_indices.max() + 1)[case_indices] * 37
    assert list(get_exclusion_reasons(EVENTS.assign(Serial=case_indices, Price=amounts))) == ["Serial"]
