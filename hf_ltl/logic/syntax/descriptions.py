"""Natural-language descriptions of rules."""

from collections.abc import Callable

from hf_ltl.logic.syntax.conditions import Condition, MPDeclareConstraint
from hf_ltl.logic.syntax.declare import RELATIONS, RelationSemantics
from hf_ltl.logic.syntax.durations import MICROSECONDS_PER_UNIT, TimeWindow, Unit, find_largest_unit
from hf_ltl.logic.syntax.formula import Activity, Compound, Constraint, Formula, Op
from hf_ltl.logic.syntax.printer import unparse_condition

_NOT_COEXISTENCE_DESCRIPTION = "{a} and {b} never both occur"
_NOT_SUCCESSION_DESCRIPTION = "{b} never occurs after {a}"
_NOT_CHAIN_SUCCESSION_DESCRIPTION = "{b} never comes directly after {a}"
_TEMPLATE_DESCRIPTIONS = {
    "Existence": "{a} occurs at least {times}",
    "Absence": "{a} occurs at most {times}",
    "Exactly": "{a} occurs exactly {times}",
    "Init": "the first event is {a}",
    "End": "the last event is {a}",
    "Choice": "{a} or {b} occurs",
    "Exclusive Choice": "{a} or {b} occurs, but not both",
    "Responded Existence": "if {a} occurs, so does {b}",
    "Co-Existence": "{a} and {b} both occur, or neither does",
    "Response": "every {a} is followed, sooner or later, by {b}",
    "Alternate Response": "every {a} is followed by {b} before the next {a}",
    "Chain Response": "every {a} is directly followed by {b}",
    "Precedence": "{b} does not occur before the first {a}",
    "Alternate Precedence": "every {b} comes after {a}, with no other {b} in between",
    "Chain Precedence": "every {b} comes directly after {a}",
    "Not Responded Existence": _NOT_COEXISTENCE_DESCRIPTION,
    "Not Co-Existence": _NOT_COEXISTENCE_DESCRIPTION,
    **{f"Not {name}": _NOT_SUCCESSION_DESCRIPTION for name in ("Response", "Precedence", "Succession")},
    **{f"Not Chain {name}": _NOT_CHAIN_SUCCESSION_DESCRIPTION for name in ("Response", "Precedence", "Succession")},
}
_TEMPLATE_DESCRIPTIONS |= {
    f"{prefix}Succession": ", and ".join(_TEMPLATE_DESCRIPTIONS[prefix + name] for name in ("Response", "Precedence"))
    for prefix in ("", "Alternate ", "Chain ")
}
_OPERATOR_DESCRIPTIONS = {
    Op.TRUE: "anything goes",
    Op.FALSE: "the impossible happens",
    Op.LAST: "the case ends here",
    Op.NOT: "it is false that {}",
    Op.IMPLIES: "if {}, then {}",
    Op.IFF: "{} exactly if {}",
    Op.NEXT: "there is a next event, at which {}",
    Op.WEAK_NEXT: "at the next event, if there is one, {}",
    Op.EVENTUALLY: "now or later, {}",
    Op.ALWAYS: "now and at every later event, {}",
    Op.UNTIL: "{} until {}, which must happen",
    Op.WEAK_UNTIL: "{} until {}, or to the end",
    Op.RELEASE: "{1} up to and including an event at which {0}, or to the end",
    Op.STRONG_RELEASE: "{1} up to and including an event at which {0}, which must happen",
}
_RELATION_DESCRIPTIONS = {  # by search directions and template variant
    ((-1, 1), ""): "accompanied, before or after, by",
    ((1,), ""): "followed by",
    ((-1,), ""): "preceded by",
    ((1,), "Chain"): "directly followed by",
    ((-1,), "Chain"): "directly preceded by",
    ((1,), "Alternate"): "followed, before the next of its kind, by",
    ((-1,), "Alternate"): "preceded, since the last of its kind, by",
}
_UNIT_NAMES = {"s": "second", "m": "minute", "h": "hour", "d": "day", "bd": "business day", "mo": "month"}


def describe_formula(formula: Formula | MPDeclareConstraint, format_name: Callable[[str], str] = repr) -> str:
    """Describe a rule in English.

    Args:
        formula: The syntax tree of a rule over activities.
        format_name: Delimits an activity's name or a condition from the surrounding text.

    Returns:
        One sentence, without a final period.

    Raises:
        TypeError: If `formula` compares signals.
    """
    match formula:
        case Activity(name):
            return f"the event is {format_name(name)}"
        case Compound(Op.NOT, (Activity(name),)):
            return f"the event is not {format_name(name)}"
        case Constraint():
            return _describe_template(formula, [_describe_set(names, format_name) for names in formula.activity_sets])
        case MPDeclareConstraint(constraint) if constraint.template in RELATIONS:
            return ", and ".join(
                _describe_relation(formula, semantics, format_name) for semantics in RELATIONS[constraint.template]
            )
        case MPDeclareConstraint(constraint, activation, _, window):
            sentence = _describe_template(
                constraint, [_describe_event(constraint.activity_sets[0], activation, format_name)]
            )
            if window:
                sentence += f" {_describe_window(window, format_name)}"
                sentence += "" if window.due_attribute else ", counted from the case's first event"
            return sentence
        case Compound(op, operands):
            descriptions = [_describe_operand(operand, format_name, len(operands) > 1) for operand in operands]
            if op in (Op.AND, Op.OR):
                return f" {op.name.lower()} ".join(descriptions)
            return _OPERATOR_DESCRIPTIONS[op].format(*descriptions)
    raise TypeError(f"not a formula over activities: {formula!r}")


def _describe_template(constraint: Constraint, arguments: list[str]) -> str:
    template = constraint.template
    count = constraint.count - 1 if template == "Absence" else constraint.count
    is_prohibition = count == 0 and template in ("Absence", "Exactly")
    sentence = "{a} never occurs" if is_prohibition else _TEMPLATE_DESCRIPTIONS[template]
    count_text = {1: "once", 2: "twice"}.get(count, f"{count} times")
    return sentence.format(a=arguments[0], b=arguments[-1], times=count_text)


def _describe_relation(
    rule: MPDeclareConstraint, semantics: RelationSemantics, format_name: Callable[[str], str]
) -> str:
    activity_sets = rule.constraint.activity_sets
    quantifier = "no" if semantics.is_forbidden else "every"
    activation = _describe_event(activity_sets[semantics.activation_argument], rule.activation, format_name)
    relation = _RELATION_DESCRIPTIONS[semantics.directions, semantics.template_variant]
    target = _describe_event(activity_sets[1 - semantics.activation_argument], rule.correlation, format_name)
    sentence = f"{quantifier} {activation} is {relation} {target}"
    return f"{sentence} {_describe_window(rule.window, format_name)}" if rule.window else sentence


def _describe_set(names: tuple[str, ...], format_name: Callable[[str], str]) -> str:
    return format_name(names[0]) if len(names) == 1 else f"({' or '.join(map(format_name, names))})"


def _describe_event(names: tuple[str, ...], condition: Condition | None, format_name: Callable[[str], str]) -> str:
    description = _describe_set(names, format_name)
    return f"{description} with {format_name(unparse_condition(condition))}" if condition else description


def _describe_bound(count: int, unit: Unit, window: TimeWindow) -> str:
    symbol = str(unit)
    if unit is Unit.MICROSECONDS:
        symbol = find_largest_unit(count, units="hms" if window.calendar else "dhms")
        count //= MICROSECONDS_PER_UNIT[symbol]
    plural_suffix = "" if count == 1 else "s"
    return f"{count:,} {_UNIT_NAMES[symbol]}{plural_suffix}"


def _describe_window(window: TimeWindow, format_name: Callable[[str], str]) -> str:
    if window.due_attribute:
        return f"no later than its {format_name(window.due_attribute)}"
    lower, *upper = (_describe_bound(count, unit, window) for count, unit in window.bounds)
    if not upper:
        text = f"at a distance of {lower} or more"
    else:
        text = f"within {lower} to {upper[0]}" if window.lower else f"within {upper[0]}"
    if window.calendar:
        text += f" on the calendar {format_name(window.calendar.name)}"
    if pause := window.pause:
        end = _describe_set(pause.resume_activities, format_name) if pause.resume_activities else "any other event"
        text += f", with the clock stopped from {_describe_set(pause.activities, format_name)} until {end}"
    return text


def _describe_operand(formula: Formula, format_name: Callable[[str], str], has_sibling: bool) -> str:
    """Describe an operand, in parentheses if its scope would otherwise be ambiguous."""
    match formula:
        case Activity() | Compound(Op.NOT, (Activity(),)) | Compound(_, ()):
            return describe_formula(formula, format_name)
        case Compound(op, operands) if not has_sibling and (len(operands) == 1 or op is Op.IMPLIES):
            return describe_formula(formula, format_name)
    return f"({describe_formula(formula, format_name)})"
