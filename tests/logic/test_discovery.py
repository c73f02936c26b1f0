import os
import random
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest

from hf_ltl import InputError, Rules, load_log, split_log
from hf_ltl.logic.discovery import discover_rules, selection
from hf_ltl.logic.discovery.candidates import Candidates, pack_bit_sets
from hf_ltl.logic.syntax.formula import Op
from hf_ltl.logs import EventLog, get_traces
from hf_ltl.logs.simulate import simulate_claims
from hf_ltl.options import use_flag_names
from scripts.benchmark_discovery import sample_edited_traces
from tests.logic.oracle import evaluate_constraint, list_words
from tests.logic.timed_oracle import create_timed_log, parse_timed_case


def sample_log(seed):
    """Sample random walks on a sparse graph, and add a few edited copies."""
    rng = random.Random(seed)
    successors = {name: rng.sample("abcdef.", 2) for name in "sabcdef"}
    traces = []
    for _ in range(rng.randint(100, 400)):
        trace = ["s"]
        while len(trace) < 9:
            name = rng.choice(successors[trace[-1]])
            if name == ".":
                break
            trace.append(name)
        traces.append(trace)
    traces += sample_edited_traces(traces, rng.choice([1, 5, 30]))
    rng.shuffle(traces)
    return traces


def test_candidates_match_the_reference_semantics():
    candidates = Candidates("abc")
    traces = list_words("abcz", 5)
    violating_traces = candidates.find_violating_traces(traces)
    constraints = list(map(candidates.build_constraint, range(len(violating_traces))))
    assert len(set(constraints)) == len(constraints) > 80
    expected = [[not evaluate_constraint(constraint, list(trace)) for trace in traces] for constraint in constraints]
    assert np.array_equal(violating_traces, pack_bit_sets(np.array(expected)))


@pytest.mark.parametrize("seed", range(15))
def test_rules_cover_the_log_and_none_is_vacuous_or_implied(seed):
    log = sample_log(seed)
    coverage = [1, 0.99, 0.8][seed % 3]
    rules = discover_rules(log, coverage)
    compliant_traces = [trace for trace, holds in zip(log, rules.holds(log), strict=True) if holds]
    assert len(rules) > 0
    assert len(compliant_traces) >= coverage * len(log)
    assert all(rule.activated >= selection.MIN_CASES for rule in rules.audit(compliant_traces).rules)
    activities = sorted({name for trace in log for name in trace})
    for rule in rules.members:
        counterexample_rules = Rules([*(other for other in rules.members if other is not rule), Op.NOT(rule.formula)])
        assert counterexample_rules.compile(activities).accepting.any(), rule.text


@pytest.mark.parametrize(("noise", "coverage"), [(0, 0.99), (0.2, 0.5)])
def test_the_structure_of_a_simulated_process_is_found(noise, coverage):
    rules = discover_rules(simulate_claims(1000, noise), coverage)
    clean_traces = simulate_claims(1000, seed=1).traces
    assert fmean(rules.holds(clean_traces)) > 0.95
    assert fmean(rules.holds(sample_edited_traces(clean_traces, 1000))) < 0.5
    assert Rules([*rules, "!Succession[Approve, Pay]"]).conflict()


def test_the_most_informative_rule_comes_first_and_max_rules_keeps_it():
    log = simulate_claims(500)
    rules = discover_rules(log)
    edited_traces = sample_edited_traces(log.traces)
    assert (~rules.verdicts(edited_traces)).sum(axis=0).argmax() == 0
    assert list(discover_rules(log, max_rules=2)) == list(rules)[:2]


def test_a_log_without_structure_gives_no_rules():
    rng = random.Random(0)
    assert not discover_rules([rng.choices("abcdefgh", k=rng.randint(1, 12)) for _ in range(1000)])


@pytest.mark.parametrize("log", [[], [[]] * 50, [["a", "b"]] * 5, [[f"a{index}"] for index in range(100)]])
def test_insufficient_support_gives_no_rules(log):
    assert discover_rules(log) == Rules()


def test_no_rule_about_a_rare_activity_is_violated_wherever_it_occurs():
    rare_trace = ["a", "rare", "b"]
    rules = discover_rules([*[["a", "b"], ["a", "c", "b"]] * 100, rare_trace] * 30)
    assert "rare" in rules.activities
    assert not any("rare" in violation.rule for violation in rules.explain(rare_trace).broken)


def test_a_rule_that_the_latest_cases_violate_is_excluded():
    usual_traces = [["a", "b", "c"]] * 990
    drifted_traces = [["a", "c", "b"]] * 10
    assert discover_rules(drifted_traces + usual_traces).holds(drifted_traces[:1]) == [False]
    assert discover_rules(usual_traces + drifted_traces).holds(drifted_traces[:1]) == [True]


def test_timestamps_decide_which_cases_are_latest():
    log = simulate_claims(1000)
    for trace in log.traces[-10:]:
        trace[:2] = trace[1::-1]
    log = EventLog.from_traces(log.case_ids, log.traces, log.times)
    shuffled = log.to_dataset().shuffle(seed=0)
    assert discover_rules(shuffled) == discover_rules(log) == discover_rules(log.traces)


@pytest.mark.parametrize(("coverage", "expected_deadline"), [(1, "2h"), (0.95, "1h")])
def test_deadlines_are_round_and_within_the_coverage(coverage, expected_deadline):
    response_times = [6000 if case_index % 50 == 0 else 3000 + case_index for case_index in range(200)]
    log = create_timed_log(
        [parse_timed_case(f"a0 b{time} c{time}" if time % 2 else f"a0 b{time}") for time in response_times]
    )
    untimed_rules = discover_rules(log, coverage)
    rules = discover_rules(log, coverage, deadlines=True)
    assert [text for text in rules if "within" in text] == [f"Chain Response[a, b] within {expected_deadline}"]
    assert np.mean(rules.holds(log)) >= coverage
    assert {rule.implied for rule in rules.members} >= set(untimed_rules.members)
    assert len(discover_rules(log, coverage, len(untimed_rules), deadlines=True)) <= len(untimed_rules)
    with pytest.raises(InputError, match="needs a log with times"):
        discover_rules(log.traces, deadlines=True)


def test_coverage_holds_on_cases_outside_the_sample(monkeypatch):
    monkeypatch.setattr(selection, "MAX_CASES", 101)
    log = [list("abcd" if case_index % 10 == 0 else "abdc") for case_index in range(1001)]
    rules = discover_rules(log)
    assert len(rules) > 0
    assert all(rules.holds(log))


def test_activity_names_with_special_characters_round_trip():
    names = ['say "hi", [twice]', "日本", "X"]
    rules = discover_rules([names] * 50)
    assert set(rules.activities) == set(names)
    assert Rules(list(rules)) == rules


@pytest.mark.parametrize(
    ("keyword", "flag", "value"),
    [
        ("coverage", "--coverage", 99),
        ("coverage", "--coverage", 0),
        ("coverage", "--coverage", "0.9"),
        ("max_rules", "--max-rules", 0),
    ],
)
def test_an_invalid_option_is_rejected_with_its_name_and_value(keyword, flag, value):
    with pytest.raises(InputError, match=f"^{keyword} must .* Got {value!r}$"):
        discover_rules([["a"]], **{keyword: value})
    with use_flag_names(), pytest.raises(InputError, match=f"^{flag} must .* Got {value!r}$"):
        discover_rules([["a"]], **{keyword: value})


def test_plain_lists_need_no_heavy_library_and_no_hash_seed():
    program = """
import sys
from hf_ltl.logic.discovery import discover_rules
print(discover_rules([list("abcd"), list("acbd"), list("aed")] * 40))
assert not {"torch", "datasets"} & set(sys.modules)
"""
    command = [sys.executable, "-c", program]
    outputs = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(outputs) == 1


@pytest.mark.parametrize("name", ["sepsis", "helpdesk", "receipt", "bpic2012"])
def test_rules_from_real_logs_hold_later_and_reject_edits(data, name):
    splits = split_log(load_log(data / "logs" / f"{name}.xes.gz"))
    rules = discover_rules(splits["train"])
    assert len(rules) <= 40
    assert fmean(rules.holds(splits["train"])) >= 0.99
    assert fmean(rules.holds(splits["test"])) >= 0.94
    assert fmean(rules.holds(sample_edited_traces(get_traces(splits["train"])))) <= 0.6


def test_a_lower_coverage_tolerates_label_noise(data):
    rules = discover_rules(load_log(data / "noisy/sepsis_train_noise20.xes.gz"), coverage=0.5)
    clean_traces = get_traces(load_log(data / "noisy/sepsis_test.xes.gz"))
    assert fmean(rules.holds(clean_traces)) >= 0.9
    assert fmean(rules.holds(sample_edited_traces(clean_traces))) <= 0.8
