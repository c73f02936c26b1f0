"""Declare models in the `.decl` form of RuM and Declare4Py.

Names are unquoted, so the `activity` declarations determine where a name with a comma or a bracket ends. The format has
no labels, so these are stored in comments. A line that ends in a comma continues on the next line.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from hf_ltl.errors import RuleError, add_error_context
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.clauses import parse_unquoted_condition
from hf_ltl.logic.syntax.conditions import MPDeclareConstraint
from hf_ltl.logic.syntax.durations import MICROSECONDS_PER_UNIT, TimeWindow, Unit, find_largest_unit, parse_window
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logic.syntax.limits import check_size
from hf_ltl.logic.syntax.printer import unparse_condition
from hf_ltl.logic.syntax.text import QUOTED_PATTERN, quote, unquote

_ACTIVITY_PATTERN = re.compile(r"(?i:activity)\s+(.+)")
_BIND_PATTERN = re.compile(r"(?i:bind)\s[^:]*:")
_CONSTRAINT_PATTERN = re.compile(r"([\w\s-]+)\[(.*)")
_CLOSING_BRACKET_PATTERN = re.compile(r"\]\s*+(?:[|#]|\Z)")  # the bracket before the conditions, or before a comment
_COMMENT_PATTERN = re.compile(r"(?<![^\s|])#")
_LABEL_PATTERN = re.compile(rf"#\s*label:\s*({QUOTED_PATTERN})")
_WINDOW_PATTERN = re.compile(r"([0-9.]+)\s*,\s*([0-9.]+)\s*,\s*([smhd])", re.IGNORECASE)
_RULE_SYNTAX_PATTERN = re.compile(r"\[|\w\(|->|^[!(/]")
_ALLOY_HINT = (
    "the Alloy log generator's dialect, which reverses Precedence and counts differently. "
    "Rewrite the model in RuM's form, as in Precedence[earlier, later] | | |"
)


def parse_decl(text: str, file_name: str) -> list[Rule]:
    """Parse a Declare model. A `RuleError` starts with `file_name` and the line number."""
    statements = list(_iter_statements(text))
    declared_activities = set()
    bound_attributes: set[str] = set()
    for _, statement in statements:
        if activity_match := _ACTIVITY_PATTERN.fullmatch(statement):
            declared_activities.add(activity_match[1])
        if _BIND_PATTERN.match(statement):
            bound_attributes.update(name.strip() for name in re.split(r":\s|,", statement)[1:])
    _reject_alloy_dialect(statements, file_name, bool(declared_activities))
    rules = []
    lines = ["", *text.split("\n")]  # indexed by line number
    for line_number, statement in statements:
        if _is_declaration(statement) or _is_attribute_domain(statement, bound_attributes):
            continue
        with add_error_context(f"{file_name}, line {line_number}"):
            constraint = _parse_constraint(statement, declared_activities)
            label = _parse_label(lines[line_number - 1])
            rules.append(Rule.from_source(constraint, label))
    return rules


def format_decl(rules: Sequence[Rule]) -> str:
    """Return a Declare model that parses to exactly `rules`, or raise a `RuleError` if there is none."""
    declared_activities = dict.fromkeys(name for rule in rules for name in rule.activities)
    lines = [f"activity {name}" for name in declared_activities]
    for rule_number, rule in enumerate(rules, 1):
        if rule.label:
            lines.append(f"# label: {quote(rule.label)}")
        try:
            lines.append(_format_rule(rule, declared_activities))
        except RuleError as error:
            raise RuleError(
                f"rule {rule_number}, {rule.text[:200]}, does not fit in a .decl file: {error}. "
                "A file with the extension .ltl can store any rule"
            ) from None
    return "".join(f"{line}\n" for line in lines)


def _format_rule(rule: Rule, declared_activities: Collection[str]) -> str:
    clauses = rule.mp_declare_constraint
    constraint = clauses.constraint if clauses else rule.formula
    if unsupported_clauses := _list_unsupported_clauses(rule):
        raise RuleError(f"the format has no {' and no '.join(unsupported_clauses)}")
    if not isinstance(constraint, Constraint):
        raise RuleError("it is a formula, not one Declare constraint")
    if any(len(names) > 1 for names in constraint.activity_sets):
        raise RuleError("it has a set of activities")
    names = [name for [name] in constraint.activity_sets]
    for name in names:
        if name != name.strip() or len(name.splitlines()) > 1 or "\0" in name:
            raise RuleError(f"the name {name!r} has a line break, a null character or space around it")
    if clauses:
        conditions = (clauses.activation, clauses.correlation)[: len(names)]
        fields = [unparse_condition(condition, _format_unquoted) if condition else "" for condition in conditions]
        fields.append(_format_window(clauses.window) if clauses.window else "")
    else:
        fields = [""] * (len(names) + 1)
    line = f"{declare.format_template_name(constraint)}[{', '.join(names)}]" + "".join(f" |{field}" for field in fields)
    if _parse_constraint(line, declared_activities) != rule.formula:
        raise RuleError("without its quotes, it would parse as a different rule")
    return line


def _list_unsupported_clauses(rule: Rule) -> list[str]:
    window = rule.window or TimeWindow(0, 0)
    units = (window.lower_unit, window.upper_unit)
    clauses = {
        "business days (`bd`)": Unit.BUSINESS_DAYS in units,
        "months (`mo`)": Unit.MONTHS in units,
        "calendar (`on`)": window.calendar,
        "pause (`paused by`)": window.pause,
        "due date (`by`)": window.due_attribute,
        "scope (`for`)": rule.scope,
    }
    return [name for name, is_present in clauses.items() if is_present]


def _format_unquoted(text: str) -> str:
    if not text.isprintable() or re.search(r'[|"]', text):
        raise RuleError(f"{text!r} cannot be written without quotes")
    return text


def _format_window(window: TimeWindow) -> str:
    if not window.upper:
        raise RuleError(f"the window {window} needs an upper bound above zero, since RuM reads 0,0 as no limit")
    unit = find_largest_unit(window.lower, window.upper)
    return f"{window.lower // MICROSECONDS_PER_UNIT[unit]},{window.upper // MICROSECONDS_PER_UNIT[unit]},{unit}"


def _iter_statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield each statement's first line number and its text, with continuation lines joined and comments skipped."""
    first_line_number = 0
    statement_lines = [""]
    for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        is_incomplete = statement_lines[-1].endswith(",") and not _ACTIVITY_PATTERN.match(statement_lines[0])
        if is_incomplete and _can_be_continuation(line):
            statement_lines.append(line)
            continue
        if first_line_number:
            yield first_line_number, " ".join(statement_lines)
        first_line_number = line_number
        statement_lines = [line]
    if first_line_number:
        yield first_line_number, " ".join(statement_lines)


def _is_declaration(line: str) -> bool:
    return bool(_ACTIVITY_PATTERN.match(line) or _BIND_PATTERN.match(line))


def _can_be_continuation(line: str) -> bool:
    return not (_is_declaration(line) or _RULE_SYNTAX_PATTERN.search(line))


def _is_attribute_domain(statement: str, bound_attributes: Collection[str]) -> bool:
    """Return whether `statement` lists the values of attributes, as in `org:group, org:role: A, B`."""
    names, *values = re.split(r":(?:\s|\Z)", statement, maxsplit=1)
    return bool(values) and all(name.strip() in bound_attributes for name in names.split(","))


def _reject_alloy_dialect(statements: list[tuple[int, str]], file_name: str, has_declared_activities: bool) -> None:
    constraint_matches = []
    for line_number, statement in statements:
        if statement.startswith("/"):
            raise RuleError(
                f"{file_name}, line {line_number}: comments start with #. One that starts with / marks {_ALLOY_HINT}"
            )
        if match := _CONSTRAINT_PATTERN.match(statement):
            constraint_matches.append((line_number, match))
    # Without such a comment, the signs are declared activities, names such as ChainResponse, and no `|` fields.
    has_camel_case = any(re.fullmatch(r"(?:[A-Z][a-z]+){2,}", match[1]) for _, match in constraint_matches)
    if has_declared_activities and has_camel_case:
        for line_number, match in constraint_matches:
            if match[1].endswith("Precedence") and "|" not in match[2]:
                raise RuleError(
                    f"{file_name}, line {line_number}: "
                    f"CamelCase template names and a Precedence without bars mark {_ALLOY_HINT}"
                )


def _parse_label(line: str) -> str | None:
    match = _LABEL_PATTERN.fullmatch(line.strip())
    return unquote(match[1], match[0], match.start(1)) if match else None


def _parse_constraint(statement: str, declared_activities: Collection[str]) -> Constraint | MPDeclareConstraint:
    match = _CONSTRAINT_PATTERN.match(statement)
    if match is None:
        raise RuleError(
            f"{statement[:60]!r} is not a constraint such as Response[a, b] | | |, an activity or bind line, or the "
            "values of an attribute that a bind line names. A file of formulas needs a name that ends in .ltl"
        )
    check_size(character_count=len(statement))
    template_spelling = match[1].strip()
    remainder = match[2]  # the text after the opening bracket
    template, _ = declare.parse_template_name(template_spelling)
    arity = 2 if template in declare.BINARY_TEMPLATES else 1
    bracket_offsets = [bracket.start() for bracket in _CLOSING_BRACKET_PATTERN.finditer(remainder)]
    candidates = [
        (names, remainder[offset + 1 :])
        for offset in {*bracket_offsets[:1], *bracket_offsets[-1:]}  # a comment may have brackets too
        for names in _iter_argument_splits(remainder[:offset], arity)
        if all(name in declared_activities for name in names)
    ]
    if len(candidates) > 1:
        raise RuleError(f"the names are ambiguous: they can be read as {candidates[0][0]} or as {candidates[1][0]}")
    if candidates:
        names, suffix = candidates[0]
    else:
        names = _parse_undeclared_arguments(remainder, arity, declared_activities)
        suffix = remainder.partition("]")[2]
    constraint = declare.create_constraint(template_spelling, names)
    fields = _COMMENT_PATTERN.split(suffix)[0].split("|")[1:]
    return _add_clauses(constraint, fields)


def _add_clauses(constraint: Constraint, fields: list[str]) -> Constraint | MPDeclareConstraint:
    """Apply the `|`-separated `fields`: the activation, the correlation if the template is binary, and the window."""
    fields = [field.strip() for field in fields]
    if not any(fields):
        return constraint
    if len(constraint.activities) == 1 and not any(fields[2:]):  # some tools write an empty correlation
        fields.insert(1, "")
    fields += ["", ""]  # trailing fields are optional
    activation_field, correlation_field, window_field, *extra_fields = fields
    if any(extra_fields):
        raise RuleError("too many bars. The conditions are as in Response[a, b] |A.cost > 1 |same org:group |0,5,d")
    with add_error_context("in the conditions"):
        activation = parse_unquoted_condition(activation_field)
        correlation = parse_unquoted_condition(correlation_field)
        window = _parse_window_field(window_field)
    if activation or correlation or window:
        return MPDeclareConstraint(constraint, activation, correlation, window)
    return constraint


def _parse_window_field(field: str) -> TimeWindow | None:
    if not field:
        return None
    match = _WINDOW_PATTERN.fullmatch(field)
    if not match:
        raise RuleError(
            f"a window is a lower bound, an upper bound and a unit of s, m, h or d, as in 0,5,d, not {field[:60]!r}"
        )
    lower, upper, unit = match.groups()
    window = parse_window(f"{lower}..{upper}{unit.lower()}")
    return window if window.upper else None  # RuM reads 0,0 as no window


def _iter_argument_splits(argument_text: str, arity: int) -> Iterator[list[str]]:
    """Yield every split of `argument_text` into `arity` names."""
    if arity == 1:
        yield [argument_text.strip()]
    else:
        for comma in re.finditer(",", argument_text):
            yield [argument_text[: comma.start()].strip(), argument_text[comma.end() :].strip()]


def _parse_undeclared_arguments(remainder: str, arity: int, declared_activities: Collection[str]) -> list[str]:
    """Parse the names in `remainder`, the text after the opening bracket, if no split has only declared names."""
    argument_text, bracket, suffix = remainder.partition("]")
    if not bracket:
        raise RuleError("the closing bracket is missing")
    names = [name.strip() for name in argument_text.split(",")]
    if arity == 1 and len(names) == 2 and names[1].isdecimal():
        raise RuleError(
            f"a count goes after the template, as in Existence2[a]. One in the brackets marks {_ALLOY_HINT}"
        )
    if re.match(r"\s*(?i:if|where|within)\b", suffix) or (len(names) > arity and "{" in argument_text):
        raise RuleError("sets, `if`, `where` and `within` are for a file whose name ends in .ltl")
    has_valid_suffix = _CLOSING_BRACKET_PATTERN.match(bracket + suffix)
    if "[" not in argument_text and "]" not in suffix and not has_valid_suffix:
        raise RuleError(f"unexpected {suffix.strip()[:60]!r} after the constraint")
    if len(names) > arity or "[" in argument_text or not has_valid_suffix:
        raise RuleError(
            "the names are ambiguous. If one has a comma or a bracket in it, give each an activity line; "
            "a file of formulas needs a name that ends in .ltl"
        )
    for name in names:
        if name in declared_activities:
            continue
        if re.search(r'^"|"$', name):
            raise RuleError(
                f"names are not quoted in .decl; remove the quotes from {name}, or give it an activity line"
            )
        if name[:-1].endswith(" ") and name[:-1].strip() in declared_activities:
            raise RuleError(
                f"{name!r} has no activity line. Add one, unless {name[-1]} is an alias, which marks {_ALLOY_HINT}"
            )
    return names
