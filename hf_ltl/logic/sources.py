"""Parsing of a list of rules together with the calendars that they name."""

from collections.abc import Callable, Iterable
from typing import Any

from hf_ltl.errors import RuleError, add_error_context
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax.calendar_parser import is_calendar_line, parse_calendar
from hf_ltl.logs.calendars import Calendar


def parse_sources(
    located_sources: Iterable[tuple[str, Any]], parse_rule: Callable[..., Rule] = Rule.from_source
) -> tuple[list[Rule], list[Calendar]]:
    """Parse rules and calendars. A calendar may stand before or after the rules that name it.

    Args:
        located_sources: Pairs of a location for error messages, and a calendar or a source for `Rule.from_source`.
        parse_rule: A function with the signature of `Rule.from_source`.

    Returns:
        The rules and the calendars, each in order.

    Raises:
        RuleError: If a source is invalid, or two different calendars have one name.
    """
    calendars: dict[str, Calendar] = {}
    rule_sources = []
    for location, source in located_sources:
        with add_error_context(location):
            if isinstance(source, Calendar) or (isinstance(source, str) and is_calendar_line(source)):
                calendar = source if isinstance(source, Calendar) else parse_calendar(source)
                if calendars.setdefault(calendar.name, calendar) != calendar:
                    raise RuleError(f"two calendars are called {calendar.name!r}. Give each a unique name")
            else:
                rule_sources.append((location, source))
    rules = []
    for location, source in rule_sources:
        with add_error_context(location):
            rules.append(parse_rule(source, calendars=calendars))
    return rules, list(calendars.values())
