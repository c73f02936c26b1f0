"""The parser of a line such as `calendar support: Mon-Fri 09:00-17:00; zone Europe/Rome; holidays IT`."""

import re
from contextlib import suppress
from datetime import date
from itertools import pairwise

lazy from holidays import country_holidays, registry

from hf_ltl.errors import InputError, LimitError, RuleError, suggest_names
from hf_ltl.logic.syntax.limits import check_size
from hf_ltl.logic.syntax.statement import parse_statement
from hf_ltl.logic.syntax.text import QUOTED_PATTERN, add_error_location, create_syntax_error, unquote
from hf_ltl.logs.calendars import MINUTES_PER_DAY, Calendar, MinuteRange
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.logs.time_zones import check_zone_name

MAX_RANGES_PER_DAY = 8
MAX_CLOSED_DATES = 10_000
MAX_HOLIDAY_REGIONS = 10

_WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_HEADER_PATTERN = re.compile(rf'\s*+(?i:calendar)\s++({QUOTED_PATTERN}|[^\s:"#\[\]][^:"#\[\]]*+)\s*+:')
_DASH_PATTERN = r"\s*+[-\u2010-\u2015\u2212]\s*+"
_DAYS_PATTERN = re.compile(rf"[\s,]*+([^\W\d]++)(?:{_DASH_PATTERN}([^\W\d]++))?")
_TIME_PATTERN = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
_HOURS_PATTERN = re.compile(rf"[\s,]*+{_TIME_PATTERN}{_DASH_PATTERN}{_TIME_PATTERN}(?![\w:])")
_EXAMPLE = "Mon-Fri 09:00-12:30 13:30-17:00"


def is_calendar_line(text: str) -> bool:
    """Return whether `text` defines a calendar. `calendar check: F a` does not: it is a rule with that label."""
    header = _HEADER_PATTERN.match(text)
    if not header or re.match(r'[^#]*[\["(]', text[header.end() :]):
        return False
    if not re.match(r"[^#]*\d:\d", text[header.end() :]):
        with suppress(RuleError):
            parse_statement(text)
            return False
    return True


def parse_calendar(text: str) -> Calendar:
    """Parse a line for which `is_calendar_line` is true.

    Args:
        text: After `calendar NAME:`, parts that are separated by semicolons: weekdays with their hours, `zone`,
            `holidays` and `closed`.

    Returns:
        The calendar.

    Raises:
        RuleError: If a part is invalid, hours overlap, or there are none. The message marks the column.
        LimitError: If the calendar exceeds a size limit.
    """
    check_size(character_count=len(text))
    text = normalize_spaces(text)
    header = _HEADER_PATTERN.match(text)
    assert header
    text = text[: header.end()] + text[header.end() :].partition("#")[0]
    weekly_hours: list[list[MinuteRange]] = [[] for _ in _WEEKDAY_NAMES]
    zone_name = None
    regions: dict[str, None] = {}
    closed_dates: set[int] = set()
    for part in re.compile(r"[^;\s][^;]*").finditer(text, header.end()):
        keyword, *values = re.findall(r"[^\s,]+", part[0]) or [","]
        with add_error_location(text, part.start()):
            match keyword.lower(), values:
                case "zone", [name] if zone_name is None:
                    zone_name = _parse_zone_name(name)
                case "zone" | "timezone" | "tz", _:
                    raise RuleError("a calendar has one zone, which is written as in `; zone Europe/Rome;`")
                case "holidays", [_, *_]:
                    regions |= dict.fromkeys(map(_parse_region, values[: MAX_HOLIDAY_REGIONS + 1]))
                    _check_limit(max(len(values), len(regions)), MAX_HOLIDAY_REGIONS, "holiday regions")
                case "holidays" | "holiday", _:
                    raise RuleError("holidays are written as in `holidays IT` or `holidays DE-BY`")
                case "closed", _:
                    for value in values or [""]:
                        closed_dates.update(_parse_dates(value))
                        _check_limit(len(closed_dates), MAX_CLOSED_DATES, "closed dates")
                case _:
                    _add_hours(weekly_hours, part[0].rstrip())
    if not any(weekly_hours):
        raise create_syntax_error(text, header.end(), f"this calendar never opens. Give it hours, as in {_EXAMPLE}")
    return Calendar(
        unquote(header[1], text, header.start(1)),
        tuple(tuple(sorted(ranges)) for ranges in weekly_hours),
        zone_name,
        tuple(regions),
        tuple(sorted(closed_dates)),
        " ".join(text.split()) if not text.strip().isprintable() else text.strip(),
    )


def _check_limit(count: int, limit: int, subject: str) -> None:
    if count > limit:
        raise LimitError(f"the calendar has more than {limit:,} {subject}, which is the limit")


def _parse_zone_name(name: str) -> str:
    try:
        check_zone_name(name)
    except InputError as error:
        raise RuleError(str(error)) from None
    return name


def _parse_region(text: str) -> str:
    """Validate a country's code, with an optional subdivision."""
    country, _, subdivision = text.partition("-")
    codes_by_name = {name: code for name, code, *_ in registry.COUNTRIES.values()}
    if not any(country.upper() in codes for _, *codes in registry.COUNTRIES.values()):
        candidates = [f"{code} ({name})" for name, code in codes_by_name.items()]
        hint = f"the nearest are {suggest_names(country, candidates)}"
        if re.match(r"\d", text):
            hint = f"a date goes after `closed`, as in closed {text[:10]}"
        raise RuleError(f"unknown country {country[:60]!r} for holidays; {hint}")
    country = country.upper()
    if not subdivision:
        return country
    regions = [f"{country}-{code}" for code in country_holidays(country).subdivisions]
    for region in regions:
        if region.casefold() == text.casefold():
            return region
    raise RuleError(f"unknown region {text[:60]!r} for holidays; choose from {', '.join([country, *regions])}")


def _parse_dates(text: str) -> range:
    """Parse a date, or an inclusive range such as `2024-12-24..2025-01-02`, into days since 1970."""
    try:
        first, last = (date.fromisoformat(part).toordinal() for part in (text.split("..") * 2)[:2])
    except ValueError:
        raise RuleError(
            f"`closed` takes dates such as 2024-12-24 or 2024-12-24..2025-01-02, not {text[:60]!r}"
        ) from None
    if first > last or text.count("..") > 1:
        raise RuleError(f"the range {text[:60]} must go from one date to a later one")
    _check_limit(last - first + 1, MAX_CLOSED_DATES, "closed dates")
    epoch = date(1970, 1, 1).toordinal()
    return range(first - epoch, last - epoch + 1)


def _parse_weekday(name: str) -> int:
    for weekday, full_name in enumerate(_WEEKDAY_NAMES):
        if len(name) >= 2 and full_name.lower().startswith(name.lower()):
            return weekday
    raise RuleError(
        f"expected zone, holidays, closed or a weekday (Mon, Tue, Wed, Thu, Fri, Sat, Sun), not {name[:60]!r}"
    )


def _add_hours(weekly_hours: list[list[MinuteRange]], text: str) -> None:
    """Add the ranges of a part such as `Mon-Thu, Sat 09:00-12:30 13:30-17:00` to its weekdays."""
    offset = 0
    weekdays: set[int] = set()
    while match := _DAYS_PATTERN.match(text, offset):
        first, last = map(_parse_weekday, (match[1], match[2] or match[1]))
        weekdays.update((first + step) % 7 for step in range((last - first) % 7 + 1))
        offset = match.end()
    ranges = []
    while match := _HOURS_PATTERN.match(text, offset):
        start, end = (60 * int(match[group]) + int(match[group + 1]) for group in (1, 3))
        if start in (end, MINUTES_PER_DAY):
            raise RuleError(f"the hours {match[0].strip(' ,')} are empty. A whole day is 00:00-24:00")
        ranges.append((start, end if end > start else end + MINUTES_PER_DAY))
        offset = match.end()
    if not (weekdays and ranges) or offset < len(text):
        raise RuleError(f"expected hours such as {_EXAMPLE} and then a semicolon, not {text[:80]!r}")
    for weekday in weekdays:
        weekly_hours[weekday] += ranges
        _check_limit(len(weekly_hours[weekday]), MAX_RANGES_PER_DAY, "ranges of hours in a day")
    _check_overlaps(weekly_hours)


def _check_overlaps(weekly_hours: list[list[MinuteRange]]) -> None:
    """Compare neighbouring ranges through the week, and from Sunday night into Monday."""
    ranges = [
        (day * MINUTES_PER_DAY + start, day * MINUTES_PER_DAY + end)
        for day in range(8)
        for start, end in sorted(weekly_hours[day % 7])
    ]
    for earlier, later in pairwise(ranges):
        if later[0] < earlier[1]:
            raise RuleError(f"the hours {_format_range(*earlier)} and {_format_range(*later)} overlap")


def _format_range(start: int, end: int) -> str:
    times = (f"{minutes // 60 % 24:02}:{minutes % 60:02}" for minutes in (start, end))
    return f"{_WEEKDAY_NAMES[start // MINUTES_PER_DAY % 7][:3]} {'-'.join(times)}"
