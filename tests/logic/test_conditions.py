import random
from dataclasses import replace
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from hf_ltl import InputError, Rules, load_log
from hf_ltl.errors import LimitError, RuleError
from hf_ltl.evaluation.metrics.compliance import Compliance
from hf_ltl.logic.monitor import targets
from hf_ltl.logic.monitor.explanation import RuleViolation
from hf_ltl.logic.monitor.mp_declare import find_activations
from hf_ltl.logic.syntax import declare
from hf_ltl.logs import read_log
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import format_iso_time
from hf_ltl.logs.snapshot import create_snapshot
from tests.logic.oracle import list_words
from tests.logic.timed_oracle import (
    SECOND,
    START_TIME,
    create_timed_log,
    evaluate_mp_declare_rule,
    parse_timed_case,
    sample_mp_declare_rule,
    sample_timed_case,
)

TEMPLATES = [template for template in declare.TEMPLATES if "Choice" not in template]


@pytest.mark.parametrize("template", TEMPLATES)
def test_verdicts_agree_with_the_definitions(template):
    rng = random.Random(template)
    cases = [sample_timed_case(rng) for _ in range(120)]
    trees = [sample_mp_declare_rule(rng, template) for _ in range(60)]
    rules = Rules(trees)
    log = create_timed_log(cases)
    expected = np.array([[evaluate_mp_declare_rule(tree, case) for tree in trees] for case in cases])
    assert 0.03 < expected.mean() < 0.97
    mismatches = np.argwhere(rules.verdicts(log) != expected)
    assert [f"{rules.names[rule_index]} on {cases[case_index]}" for case_index, rule_index in mismatches[:1]] == []
    verdicts = rules.compute_verdicts(log)
    audit = rules.audit(log)
    assert np.array_equal(verdicts.lost ^ verdicts.open, ~expected)
    assert [result.satisfied for result in audit.rules] == expected.sum(axis=0).tolist()
    assert [result.lost for result in audit.rules] == verdicts.lost.sum(axis=0).tolist()
    for rule, is_satisfied in zip(rules.members, expected.T, strict=True):
        assert np.array(Rules(rule).implied.holds(log))[is_satisfied].all(), rule.text


@pytest.mark.parametrize("template", TEMPLATES)
def test_no_suffix_satisfies_a_permanently_violated_rule(template):
    rng = random.Random(template)
    rules = Rules([sample_mp_declare_rule(rng, template) for _ in range(40)])
    cases = [sample_timed_case(rng) for _ in range(300)]
    cases = [
        (case_attributes, trace)
        for case_attributes, trace in cases
        if all(event["time"] is not None for event in trace)
    ]
    prefix_lengths = [rng.randrange(len(trace)) for _, trace in cases]
    as_of = np.array(
        [START_TIME + trace[length]["time"] * SECOND for (_, trace), length in zip(cases, prefix_lengths, strict=True)]
    )
    prefixes = create_timed_log(
        [
            (case_attributes, trace[:length])
            for (case_attributes, trace), length in zip(cases, prefix_lengths, strict=True)
        ]
    )
    is_lost = rules.compute_verdicts(prefixes, as_of).lost
    assert is_lost.any() and not (is_lost & rules.verdicts(create_timed_log(cases))).any()


@pytest.mark.parametrize("template", [*declare.RELATIONS, "Existence2", "Absence2", "Exactly2"])
def test_an_unbounded_window_changes_no_verdict(template):
    text = f"{template}[a, {{b, c}}]" if template in declare.RELATIONS else f"{template}[{{a, b}}]"
    log = create_timed_log(
        [parse_timed_case(" ".join(f"{name}1" for name in word)) for word in [(), *list_words("abcz", 4)]]
    )
    verdicts = Rules([text, f"{text} within 0s.."]).compute_verdicts(log)
    assert np.array_equal(*verdicts.lost.T) and np.array_equal(*verdicts.open.T)


@pytest.mark.parametrize(
    ("rule", "case", "cutoff_seconds", "expected_verdict", "due_seconds"),
    [
        ("Response[a, b] within 10s", "a0 a4", 10, "open", 10),
        ("Response[a, b] within 10s", "a0 a4", 11, "lost", 10),
        ("Response[a, b] within 10s", "a0 b11", 11, "lost", None),
        ("Response[a, b] within 10s", "a0 b11 a12", 12, "lost", 22),
        ("Response[a, b] within 10s", "a0 b10", 99, "holds", None),
        ("Response[a, b] within 10s", "a c20", 99, "open", None),
        ("Response[a, b] within 10s", "a0 c20", None, "lost", 10),
        ("Response[a, b] within 5s..10s", "a0 b4", 4, "open", 10),
        ("Response[a, b] within 5s..", "a0 b4", 99, "open", None),
        ("Response[a, b] where same org:resource", "a0", 0, "lost", None),
        ("Chain Response[a, b] within 10s", "a0 c1", 1, "lost", None),
        ("Chain Response[a, b] within 10s", "a0", 1, "open", 10),
        ("Alternate Response[a, b] within 10s", "a0 a1", 1, "lost", 11),
        ("Co-Existence[a, b] within 10s", "a0 b20", 20, "lost", 30),
        ("Existence2[a] within 10s", "c1 a2", 11, "open", 11),
        ("Existence2[a] within 10s", "c1 a2", 12, "lost", 11),
        ("Existence[a] within 10s", "c1 a12", 12, "lost", None),
        ("Existence[a] within 10s", "", 99, "open", None),
        ("Existence[a] if A.channel = Web within 10s", "c0", 0, "open", 10),
        ("Existence[a] if A.channel = Phone within 10s", "c0", 0, "lost", None),
    ],
)
def test_verdicts_and_deadlines(rule, case, cutoff_seconds, expected_verdict, due_seconds):
    as_of = None if cutoff_seconds is None else START_TIME + cutoff_seconds * SECOND
    verdicts = Rules(["F z", rule]).compute_verdicts(create_timed_log([parse_timed_case(case, channel="Web")]), as_of)
    assert (verdicts.lost[0, 1], verdicts.open[0, 1]) == (expected_verdict == "lost", expected_verdict == "open")
    assert verdicts.due.tolist() == [[NO_TIME, NO_TIME if due_seconds is None else START_TIME + due_seconds * SECOND]]


def test_a_log_of_dates_counts_calendar_days(tmp_path):
    rows = ["1,a,2024-10-26T00:00+02:00", "1,b,2024-10-28T00:00+01:00", "2,a,2024-10-26T00:00+02:00"]
    path = tmp_path / "log.csv"
    path.write_text("\n".join(["case,activity,time", *rows]))
    rules = Rules("Response[a, b] within 2d")
    log = read_log(path)
    assert rules.holds(log) == [True, False]
    for day, is_lost in (("2024-10-28", False), ("2024-10-29T00:00", True)):
        verdicts = rules.compute_verdicts(log, create_snapshot(log, day).cutoff_time)
        assert verdicts.lost[:, 0].tolist() == [False, is_lost]
        assert format_iso_time(verdicts.due[1, 0], 120) == "2024-10-28T00:00:00+02:00"
    with pytest.raises(RuleError, match="under a day"):
        Rules("Response[a, b] within 23h").holds(log)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('"Cheap": Absence[a] if A.cots > 1', "^Cheap: the log has no attribute 'cots'; the nearest are 'cost'"),
        ("Absence[a] if A.channel > 1", "holds text, such as .*'Web'"),
        ("Absence[a] if A.when = today", "holds dates"),
        ("Response[a, b] within 1h", "order of time.* case 0 "),
    ],
)
def test_a_rule_that_cannot_be_evaluated_on_the_log_is_rejected(rule, message):
    log = create_timed_log([parse_timed_case("a5 b4", channel="Web")])
    log = replace(log, case_attributes={**log.case_attributes, "when": pa.array([datetime(2024, 1, 1)])})
    for method in (Rules.check_log, Rules.holds, Rules.compute_verdicts, Rules.audit):
        with pytest.raises(RuleError, match=message):
            method(Rules(rule), log)


def test_lists_of_activities_have_neither_times_nor_attributes():
    for rule, message in (("Response[a, b] within 1h", "needs times"), ("Init[a] if A.x = 1", "no attribute 'x'")):
        with pytest.raises(InputError, match=message):
            Rules(rule).holds([["a", "b"]])
    assert Rules("Existence[a] within 1h").holds([]) == []
    assert Rules("Existence[a] within 1h").compute_verdicts([[]]).open.tolist() == [[True]]


def test_numbers_and_booleans_compare_alike_as_text_or_typed():
    rules = Rules(["Init[a] if A.cost >= 10 and A.ok = TRUE", "Init[a] if A.cost in (9.0, 007)"])
    log = create_timed_log([parse_timed_case("a0")] * 3)
    for cost, ok in product([[10, 9, 7], [10.0, 9.0, None], ["1e1", "9", "?"]], [[True] * 3, ["True"] * 3]):
        verdicts = rules.verdicts(replace(log, attributes={"cost": pa.array(cost), "ok": pa.array(ok)}))
        assert verdicts.tolist() == [[True, False], [False, True], [False, False]]


def test_a_row_of_a_log_is_explained():
    rules = Rules(['"Quick": Response[a, b] within 5s', '"Soon": Response[b, c] within 1m', "Init[a]"])
    [row] = create_timed_log([parse_timed_case("a0 z1 b9")]).to_dataset()
    assert rules.explain(row).broken == [RuleViolation("Quick", 2, "b"), RuleViolation("Soon", None, None)]
    assert str(rules.explain(row, running=True)) == "Quick is broken at event 3 (b)\nSoon is still owed"


def test_the_compliance_metric_takes_the_columns_of_a_log():
    log = create_timed_log(
        [parse_timed_case("a0 b5", channel="Web"), parse_timed_case("a0 b6", channel="Web"), parse_timed_case("a0")]
    ).to_dataset()
    columns = {name: log[name] for name in ("timestamps", "attributes", "case_attributes")}
    rules = ["Response[a, b] if A.channel = Web within 5s"]
    assert Compliance().compute(predictions=log["activities"], rules=rules, **columns) == {"compliance": 2 / 3}


def test_rule_set_properties_and_implied_rules():
    rules = Rules(["F z", '"Web": Response[a, b] if A.channel = Web within 1h', "Exactly2[a] if A.cost > 1"])
    assert rules.names == ["F z", "Web", "Exactly2[a] if A.cost > 1"]
    assert (rules.attributes, rules.uses_times) == (["channel", "cost"], True)
    assert list(rules.implied) == ["F z", "Existence2[a]"]
    assert rules.implied.implied is rules.implied
    assert [rule.is_control_flow for rule in rules.members] == [True, False, False]
    with pytest.raises(RuleError, match="an automaton reads no times"):
        rules.compile()


def test_a_log_is_checked_without_building_a_list_per_case(monkeypatch):
    log = create_timed_log([parse_timed_case("a0 b1"), parse_timed_case(""), parse_timed_case("b0 a9")])
    rules = Rules(["Init[a]", "Response[a, b] within 1s"])
    monkeypatch.setattr(type(log), "traces", None)
    assert rules.verdicts(log).tolist() == [[True, True], [False, False], [False, False]]
    assert rules.compute_verdicts(log).lost.tolist() == [[False, False], [False, False], [True, False]]
    assert rules.implied.holds(log) == [True, False, False]


def test_only_residual_conditions_are_evaluated_pair_by_pair(monkeypatch):
    monkeypatch.setattr(targets, "MAX_PAIRS", 0)
    monkeypatch.setattr(targets, "PAIRS_PER_ACTIVATION", 4)
    trace = [{"name": "ab"[index % 2], "time": index, "org:resource": "Ann", "cost": -index} for index in range(2000)]
    log = create_timed_log([({}, trace)])
    conditions = ["different org:resource", "same cost", "same cost or different org:resource", "T.cost > 0"]
    assert Rules([f"Not Response[a, b] where {condition}" for condition in conditions]).holds(log) == [True]
    with pytest.raises(LimitError, match="pairs of events"):
        Rules("Not Response[a, b] where T.cost > A.cost").holds(log)


def test_the_pair_limit_names_the_case_that_exceeds_it(monkeypatch):
    monkeypatch.setattr(targets, "MAX_PAIRS", 0)
    monkeypatch.setattr(targets, "PAIRS_PER_ACTIVATION", 4)
    trace = [{"name": "ab"[index % 2], "time": index, "cost": -index} for index in range(2000)]
    longer_trace_without_pairs = [{"name": "c", "time": index, "cost": 0} for index in range(3000)]
    log = create_timed_log([({}, longer_trace_without_pairs), ({}, trace), ({}, trace[:40])])
    with pytest.raises(LimitError, match="Case '1' needs the most, with 2,000 events"):
        Rules("Not Response[a, b] where T.cost > A.cost").holds(log)


@pytest.mark.parametrize("name", ["sepsis.csv", "sepsis.xes.gz"])
def test_sepsis(data, name):
    log = load_log(data / "logs" / name)
    assert Rules("Response[ER Sepsis Triage, IV Antibiotics] within 1h").holds(log).count(False) == 707
    rules = Rules.load(data / "formats" / "declare4py_data_time_conditions.decl")
    [index] = [index for index, text in enumerate(rules) if text.startswith("Chain Response[LacticAcid")]
    result = rules.audit(log).rules[index]
    assert (len(rules), result.activated, result.activated - result.broken) == (14, 109, 14)
    assert len(find_activations(rules.mp_declare_constraints[index], rules.index_log(log))) == 180
