"""A reference implementation of MP-Declare that checks one pair of events at a time, and random rules and cases."""

import operator

import numpy as np
import pyarrow as pa

from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.conditions import AttributeReference, Criterion, Junction, MPDeclareConstraint, split_condition
from hf_ltl.logic.syntax.durations import TimeWindow
from hf_ltl.logs import EventLog
from hf_ltl.logs.event_log import NO_TIME

SECOND = 1_000_000
START_TIME = 1_700_000_000 * SECOND
EVENT_ATTRIBUTE_VALUES = {
    "cost": [1, 2, 3],
    "org:resource": ["Ann", "Bo"],
    "ok": [True, False],
    "kind": ["x", "y z", "2"],
}
CASE_ATTRIBUTE_VALUES = {"cost": [1, 2], "channel": ["Web", "2"]}
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def create_timed_log(cases):
    """Build a log from (case attributes, events) pairs. An event is a dictionary with `name` and `time` in seconds."""
    events = [event for _, trace in cases for event in trace]
    times = [NO_TIME if event.get("time") is None else START_TIME + event["time"] * SECOND for event in events]
    return EventLog(
        pa.array([str(case_index) for case_index in range(len(cases))]),
        np.cumsum([0, *(len(trace) for _, trace in cases)]),
        pa.array([event["name"] for event in events], pa.string()).dictionary_encode(),
        np.array(times, np.int64),
        attributes={name: pa.array([event.get(name) for event in events]) for name in EVENT_ATTRIBUTE_VALUES},
        case_attributes={
            name: pa.array([case_attributes.get(name) for case_attributes, _ in cases])
            for name in CASE_ATTRIBUTE_VALUES
        },
    )


def parse_timed_case(text, **case_attributes):
    """Parse a case such as `a0 b5`, in which `b` occurs five seconds after `a`."""
    events = [{"name": token[0], "time": int(token[1:]) if token[1:] else None} for token in text.split()]
    return case_attributes, events


def sample_timed_case(rng, max_length=6):
    def sample_attributes(values_by_name):
        return {name: rng.choice(values) for name, values in values_by_name.items() if rng.random() < 0.6}

    time = rng.randrange(5)
    trace = []
    for _ in range(rng.randint(1, max_length)):
        time += rng.choice([0, 0, 1, 1, 2, 3])
        event = {"name": rng.choice("aabbc"), "time": time if rng.random() < 0.92 else None}
        trace.append(event | sample_attributes(EVENT_ATTRIBUTE_VALUES))
    return sample_attributes(CASE_ATTRIBUTE_VALUES), trace


def sample_condition(rng, sides, depth=2):
    if depth and rng.random() < 0.4:
        op = rng.choice(["and", "or"])
        left_operands = split_condition(sample_condition(rng, sides, depth - 1), op)
        right_operands = split_condition(sample_condition(rng, sides, depth - 1), op)
        return Junction(op, left_operands + right_operands)
    values_by_name = EVENT_ATTRIBUTE_VALUES | CASE_ATTRIBUTE_VALUES
    name = rng.choice(list(values_by_name))
    op = rng.choice(list(OPERATORS) if name == "cost" else ["=", "!="])
    left = AttributeReference(rng.choice(sides), name)
    if rng.random() < (0.6 if "T" in sides else 0.1):
        right_name = rng.choice([name, name, "cost", "cost" if op[0] in "<>" else "kind"])
        return Criterion(left, op, AttributeReference(rng.choice(sides), right_name))
    values = rng.sample(values_by_name[name], rng.randint(1, 2) if op in ("=", "!=") else 1)
    return Criterion(left, op, tuple(str(value).lower() if name == "ok" else str(value) for value in values))


def sample_mp_declare_rule(rng, template):
    """Sample a rule with any combination of the clauses that `template` supports."""
    activity_sets = [rng.choice([default, default, default, "a", ("a", "b"), ("b", "c")]) for default in "ab"]
    name = template
    if template in declare.COUNTING_TEMPLATES:
        min_count = 1 if template == "Absence" else 0
        name += str(rng.randint(min_count, 3))
    arity = 2 if template in declare.BINARY_TEMPLATES else 1
    constraint = declare.create_constraint(name, activity_sets[:arity])
    is_bidirectional = template.endswith(("Succession", "Co-Existence"))
    while True:
        lower = rng.choice([0, 0, 1, 2])
        window = TimeWindow(lower * SECOND, rng.choice([None, *((lower + width) * SECOND for width in range(4))]))
        clauses = [
            None if is_bidirectional else sample_condition(rng, "A"),
            None if is_bidirectional or arity == 1 else sample_condition(rng, "AT"),
            None if template in declare.UNARY_TEMPLATES else window,
        ]
        clauses = [clause if rng.random() < 0.6 else None for clause in clauses]
        if any(clauses):
            return MPDeclareConstraint(constraint, *clauses)


def get_attribute_value(case, event_index, name):
    case_attributes, trace = case
    source_events = [trace[event_index]] if name.startswith("org:") else reversed(trace[: event_index + 1])
    return next((event[name] for event in source_events if name in event), case_attributes.get(name))


def normalize_value(value):
    if value is None:
        return None
    text = str(value)
    return int(text) if text.isdigit() else text.lower()


def evaluate_condition(condition, case, activation_index, target_index=None):
    if condition is None:
        return True
    if isinstance(condition, Junction):
        results = (evaluate_condition(operand, case, activation_index, target_index) for operand in condition.operands)
        return all(results) if condition.op == "and" else any(results)

    event_indices = {"A": activation_index, "T": target_index}
    left, *right_values = (
        normalize_value(get_attribute_value(case, event_indices[attribute.side], attribute.name))
        for attribute in condition.attributes
    )
    right_values = right_values or [normalize_value(value) for value in condition.right]
    if left is None or None in right_values:
        return False
    results = (OPERATORS[condition.op](left, value) for value in right_values)
    return all(results) if condition.op == "!=" else any(results)


def is_in_window(window, trace, first_index, second_index, result_if_untimed):
    if window is None:
        return True
    first_time = trace[first_index]["time"]
    second_time = trace[second_index]["time"]
    if first_time is None or second_time is None:
        return result_if_untimed
    duration = abs(first_time - second_time) * SECOND
    return window.lower <= duration and (window.upper is None or duration <= window.upper)


def evaluate_mp_declare_rule(rule, case, is_in_window=is_in_window):
    template = rule.constraint.template
    count = rule.constraint.count
    activity_sets = rule.constraint.activity_sets
    _, trace = case

    def find_activations(names):
        return [
            index
            for index, event in enumerate(trace)
            if event["name"] in names and evaluate_condition(rule.activation, case, index)
        ]

    if template in ("Init", "End"):
        return (0 if template == "Init" else len(trace) - 1) in find_activations(activity_sets[0])
    if template in declare.COUNTING_TEMPLATES:
        activations = find_activations(activity_sets[0])
        min_count = sum(is_in_window(rule.window, trace, 0, index, False) for index in activations)
        max_count = sum(is_in_window(rule.window, trace, 0, index, True) for index in activations)
        return {
            "Existence": max_count >= count,
            "Absence": min_count < count,
            "Exactly": min_count <= count <= max_count,
        }[template]

    def check_direction(activation_names, target_names, is_ordered):
        requires_target = not template.startswith("Not")
        activations = find_activations(activation_names)

        def is_target(activation, target):
            start, end = sorted((activation, target))
            return (
                trace[target]["name"] in target_names
                and is_ordered(activation, target)
                and ("Chain" not in template or end - start == 1)
                and ("Alternate" not in template or not any(start < index < end for index in activations))
                and evaluate_condition(rule.correlation, case, activation, target)
                and is_in_window(rule.window, trace, activation, target, requires_target)
            )

        return all(
            any(is_target(activation, target) for target in range(len(trace))) == requires_target
            for activation in activations
        )

    first_set, second_set = activity_sets
    if template.endswith("Existence"):
        return check_direction(first_set, second_set, operator.ne) and (
            "Responded" in template or check_direction(second_set, first_set, operator.ne)
        )
    satisfies_response = template.endswith("Precedence") or check_direction(first_set, second_set, operator.lt)
    satisfies_precedence = template.endswith("Response") or check_direction(second_set, first_set, operator.gt)
    return satisfies_response and satisfies_precedence
