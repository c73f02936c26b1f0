"""Enforcement of calendars, pauses, due dates and scopes by an untrained model, against the minute-by-minute oracle."""

import os
import random
from datetime import date, datetime
from itertools import product

import numpy as np
import pytest
import torch

from hf_ltl import LTLTrainer, LTLTrainingArguments, Rules, SuffixPipeline, activity_tokenizer, new_model
from hf_ltl.logic.syntax import declare
from tests.logic import calendar_oracle as oracle

ROUND_COUNT = int(os.environ.get("HF_LTL_ROUNDS", "40"))
TEMPLATES = [
    *["Response", "Not Response"] * 3,
    *("Alternate Response", "Chain Response", "Precedence", "Responded Existence", "Succession", "Not Precedence"),
    *declare.COUNTING_TEMPLATES,
]
MAX_EVENTS = 3
LONG_DELAY = 70 * 1440  # in minutes, beyond every window


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = random.Random(0)
    log = oracle.create_log([oracle.sample_case(rng, oracle.Clauses(upper=(600, "m"))) for _ in range(200)])
    tokenizer = activity_tokenizer(log)
    arguments = LTLTrainingArguments(tmp_path_factory.mktemp("run"), attribute=["kind"])
    torch.manual_seed(0)
    language_model = new_model("lstm", tokenizer, hidden_size=8)
    return LTLTrainer(language_model, arguments, train_dataset=log, processing_class=tokenizer).model


def list_suffixes(start_minute, may_wait):
    """Yield every short suffix whose events happen at once, or of which one comes after a long delay."""
    for length in range(MAX_EVENTS + 1):
        for names, delayed_index in product(
            product("abwr", repeat=length), range(length + 1) if may_wait else [length]
        ):
            times = [start_minute] * delayed_index + [start_minute + LONG_DELAY] * (length - delayed_index)
            yield [{"name": name, "time": time} for name, time in zip(names, times, strict=True)]


@pytest.mark.parametrize("seed", range(ROUND_COUNT))
def test_an_upper_bound_is_met_whenever_some_suffix_meets_it(model, seed):
    rng = random.Random(seed)
    template = TEMPLATES[seed % len(TEMPLATES)]
    clauses = oracle.sample_clauses(rng, template, has_lower_bound=False)
    is_prohibition = template.startswith(("Not", "Absence"))
    text = (
        f"{template}[{'a, b' if template in declare.RELATIONS else 'b'}] {clauses}{rng.choice(['', ' for A.kind = x'])}"
    )
    rules = Rules([*oracle.CALENDAR_LINES, text, "Existence[a]", "End[b]"])
    first_dates = [date(2024, 3, 26), date(2024, 1, 29), date(2024, 10, 23)]
    cases = [oracle.sample_case(rng, clauses, 4, first_dates) for _ in range(12)]
    for _, trace in cases:
        trace[0]["kind"] = rng.choice("xxy")
        trace[0].setdefault("instant", trace[0]["time"] + 500)
        trace[0].setdefault("day", oracle.to_datetime(trace[0]["time"]).date())
    options = {"max_events": MAX_EVENTS, "num_samples": 8, "decoding": rng.choice(["consensus", "sample"])}
    predictions = SuffixPipeline(model, rules=rules)(oracle.create_log(cases), running=True, **options)

    def satisfies_all(trace):
        names = [event["name"] for event in trace]
        return "a" in names and names[-1] == "b" and oracle.evaluate_rule(rules.members[0], clauses, ({}, trace))

    for (_, trace), prediction in zip(cases, predictions, strict=True):
        cutoff_minute = trace[-1]["time"]
        if not prediction["compliant"]:
            suffixes = list_suffixes(cutoff_minute, is_prohibition)
            assert not any(satisfies_all([*trace, *suffix]) for suffix in suffixes), (text, trace, prediction)
            continue
        minutes = [oracle.to_minute(datetime.fromisoformat(time)) for time in prediction["suffix_timestamps"]]
        assert sorted([cutoff_minute, *minutes]) == [cutoff_minute, *minutes]
        if clauses.calendar and not is_prohibition:
            is_open = oracle.list_open_minutes(clauses.calendar)
            opening_minute = cutoff_minute + int(np.argmax(is_open[cutoff_minute:]))
            if satisfies_all([*trace, *({"name": name, "time": opening_minute} for name in prediction["suffix"])]):
                assert is_open[np.array(minutes, int)].all(), (text, trace, prediction)
