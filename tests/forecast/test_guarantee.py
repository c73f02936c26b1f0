"""Enforcement by an untrained model under random rules, against brute force over every suffix and grid of times."""

import os
import random
from datetime import datetime
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import torch

from hf_ltl import LTLTrainer, LTLTrainingArguments, Rules, SuffixPipeline, activity_tokenizer, new_model
from hf_ltl.logic.syntax import declare
from hf_ltl.logs import EventLog
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import SECOND, format_iso_time
from tests.logic.oracle import sample_formulas
from tests.logic.timed_oracle import evaluate_mp_declare_rule

ROUND_COUNT = int(os.environ.get("HF_LTL_ROUNDS", "30"))  # each makes 100 predictions
ACTIVITIES = "abc"
MAX_EVENTS = 3
MAX_BOUND = 3
CUTOFF = 5
EPOCH = 19_700 * 86_400
UNIT_SECONDS = {"s": 1, "d": 86_400}  # the log's resolution, so that the grid holds every time that matters
TEMPLATES = [*declare.RELATIONS, *declare.COUNTING_TEMPLATES, *declare.UNARY_TEMPLATES]
DECODINGS = ("consensus", "greedy", "sample", "beam")


def create_log(cases, unit):
    """A case is its attributes and its events, as `satisfies` reads them, with times in `unit`."""
    events = [event for _, trace in cases for event in trace]
    times = [NO_TIME if event["time"] is None else to_timestamp(event["time"], unit) for event in events]
    return EventLog(
        pa.array([str(index) for index in range(len(cases))]),
        np.cumsum([0, *(len(trace) for _, trace in cases)]),
        pa.array([event["name"] for event in events], pa.string()).dictionary_encode(),
        np.array(times, np.int64),
        attributes={"org:resource": pa.array([event.get("org:resource") for event in events], pa.string())},
        case_attributes={"channel": pa.array([attributes["channel"] for attributes, _ in cases])},
    )


def to_timestamp(time, unit):
    return (EPOCH + time * UNIT_SECONDS[unit]) * SECOND


def sample_case(rng, max_length, missing_time_rate=0.0):
    times = sorted(rng.choices(range(CUTOFF + 1), k=rng.randint(1, max_length)))
    trace = [{"name": rng.choice(ACTIVITIES), "time": time, "org:resource": rng.choice("xy")} for time in times]
    for event in trace[:-1]:
        if rng.random() < missing_time_rate:
            event["time"] = None
    return {"channel": rng.choice(["Web", "Phone"])}, trace


def sample_rule(rng, template, unit, reads_resource):
    """Return the text of a rule with a random window and conditions, where `template` supports them."""
    names = rng.sample(ACTIVITIES, 2)
    arguments = [rng.choice([name] * 8 + [names[0], "{a, b}"]) for name in names]
    count = rng.choice(["", "2"]) if template in declare.COUNTING_TEMPLATES else ""
    arity = 2 if template in declare.BINARY_TEMPLATES else 1
    text = f"{template}{count}[{', '.join(arguments[:arity])}]"
    is_one_way = len(declare.RELATIONS.get(template, [None])) == 1
    if reads_resource and is_one_way:
        can_correlate = template in declare.RELATIONS and rng.random() < 0.6
        text += " where same org:resource" if can_correlate else " if A.org:resource = x"
    elif template in declare.UNARY_TEMPLATES or (is_one_way and rng.random() < 0.3):
        text += " if A.channel = Web"
    if template in declare.UNARY_TEMPLATES or (" " in text.partition("]")[2] and rng.random() < 0.3):
        return text
    lower, upper = sorted(rng.choices(range(MAX_BOUND + 1), k=2))
    window = rng.choice([f"{upper}{unit}", f"{lower}{unit}..{upper}{unit}", f"{upper}{unit}.."])
    return f"{text} within {window}"


def sample_rules(rng, first_template, unit, resource_rate):
    while True:
        templates = [first_template, *rng.choices(TEMPLATES, k=rng.randint(0, 3))]
        texts = [sample_rule(rng, template, unit, rng.random() < resource_rate) for template in templates]
        if rng.random() < 0.3:
            texts += list(Rules(sample_formulas(rng, ACTIVITIES, 1)))
        rules = Rules(rng.sample(list(dict.fromkeys(texts)), len(set(texts))))
        if not rules.conflict(list(ACTIVITIES)):
            return rules


@cache
def list_suffixes():
    """Return every suffix as (activity, time) pairs. All inter-event times above `MAX_BOUND` are equivalent."""
    steps = list(product(ACTIVITIES, range(MAX_BOUND + 2)))
    suffixes = [[]]
    for suffix in suffixes:
        if len(suffix) < MAX_EVENTS:
            start = suffix[-1]["time"] if suffix else CUTOFF
            suffixes += [
                [*suffix, {"name": name, "time": start + inter_event_time}] for name, inter_event_time in steps
            ]
    return suffixes


def select_satisfiable_rules(verdicts, candidates):
    """Return the greedy satisfiable subset of `candidates`, and a mask of the suffixes that satisfy it."""
    selected = []
    is_compliant = np.ones(len(verdicts), bool)
    for index in candidates:
        if (is_compliant & verdicts[:, index]).any():
            selected.append(index)
            is_compliant &= verdicts[:, index]
    return selected, is_compliant


def append_suffix(case, prediction, unit):
    attributes, trace = case
    seconds = [datetime.fromisoformat(time).timestamp() - EPOCH for time in prediction["suffix_timestamps"]]
    assert seconds == sorted(seconds)
    assert all(time >= CUTOFF * UNIT_SECONDS[unit] and time % UNIT_SECONDS[unit] == 0 for time in seconds)
    suffix = [
        {"name": name, "time": int(time) // UNIT_SECONDS[unit]} | {key: value for key, value in values.items() if value}
        for name, time, values in zip(prediction["suffix"], seconds, prediction["suffix_attributes"], strict=True)
    ]
    return attributes, [*trace, *suffix]


def list_violated_rules(rules, case, unit):
    """Evaluate the rules by the definitions of the templates, independently of the package's monitor."""
    attributes, trace = case
    in_seconds = [event | {"time": event["time"] and event["time"] * UNIT_SECONDS[unit]} for event in trace]
    return [
        rule.name
        for rule in rules.members
        if not (
            evaluate_mp_declare_rule(rule.mp_declare_constraint, (attributes, in_seconds))
            if rule.mp_declare_constraint
            else rule.dfa.accepts(event["name"] for event in trace)
        )
    ]


@pytest.fixture(scope="module")
def get_untrained_model(tmp_path_factory):
    @cache
    def create_model(unit):
        rng = random.Random(0)
        log = create_log([sample_case(rng, 6) for _ in range(200)], unit)
        tokenizer = activity_tokenizer(log)
        arguments = LTLTrainingArguments(tmp_path_factory.mktemp("run"), attribute=["org:resource"])
        torch.manual_seed(0)
        model = new_model("lstm", tokenizer, hidden_size=8)
        return LTLTrainer(model, arguments, train_dataset=log, processing_class=tokenizer).model, tokenizer

    return create_model


@pytest.mark.parametrize("seed", range(ROUND_COUNT))
def test_enforcement_agrees_with_brute_force(get_untrained_model, seed):
    rng = random.Random(seed)
    unit = rng.choice("sssd")
    rules = sample_rules(rng, TEMPLATES[seed % len(TEMPLATES)], unit, resource_rate=rng.choice([0, 0, 0.4]))
    cases = [sample_case(rng, 4, missing_time_rate=0.05) for _ in range(25)]
    log = create_log(cases, unit)
    cutoff = to_timestamp(CUTOFF, unit)
    pipeline = SuffixPipeline(*get_untrained_model(unit), rules=rules, num_samples=16, max_events=MAX_EVENTS)
    predictions = [
        pipeline(log, as_of=format_iso_time(cutoff), running=True, decoding=decoding) for decoding in DECODINGS
    ]
    is_permanently_violated = rules.compute_verdicts(log, cutoff).lost
    guaranteed = [index for index, text in enumerate(rules) if "org:resource" not in text]

    for case_index, (attributes, trace) in enumerate(cases):
        verdicts = rules.verdicts(create_log([(attributes, trace + suffix) for suffix in list_suffixes()], unit))
        candidates = [index for index in guaranteed if not is_permanently_violated[case_index, index]]
        expected_rules, is_compliant = select_satisfiable_rules(verdicts, candidates)
        first_activities = {
            suffix[0]["name"]
            for suffix, is_kept in zip(list_suffixes(), is_compliant, strict=True)
            if is_kept and suffix
        }
        for prediction in (batch[case_index] for batch in predictions):
            failure_details = list(rules), trace, prediction
            violated = list_violated_rules(rules, append_suffix((attributes, trace), prediction, unit), unit)
            assert prediction["broken_rules"] == violated, failure_details
            assert not {rules.names[index] for index in expected_rules} & set(violated), failure_details
            for name in set(violated) - set(prediction["lost_rules"]):
                assert any(name in warning for warning in prediction["warnings"]), failure_details
            if len(candidates) == len(rules):
                assert set(prediction["next_activities"]) == first_activities, failure_details
