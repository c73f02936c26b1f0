"""Classification of a candidate time column by its header and by its values."""

import re
from collections.abc import Sequence
from enum import Enum, IntEnum, auto

import numpy as np

from hf_ltl.logs.dates import match_datetime
from hf_ltl.logs.readers.names import normalize_name
from hf_ltl.logs.times import MISSING_DATE, NUMBER, ODATA, are_serial_dates

_HOUR = r"(?:[01]?\d|2[0-4])"
_MINUTE = r"[0-5]\d"  # also matches seconds
_MERIDIEM = r"\s*[ap]\.?m\.?"
_TIME_OF_DAY = (
    rf"{_HOUR}(?:[:h]{_MINUTE}(?::{_MINUTE}(?:[.,]\d+)?)?(?:{_MERIDIEM})?|{_MERIDIEM})"
    r"(?:\s*(?:z|[+-][\d:]+))?"
)
# Such as 07.40, 0740, 74000, or 5 for five seconds.
_NUMERIC_TIME_OF_DAY = rf"{_HOUR}(?:[.,]{_MINUTE}){{1,2}}|{_HOUR}?(?:{_MINUTE}){{1,2}}|\d"
_LATE_HOUR_MINUTE = r"(?:0?[6-9]|[12]\d)(?:[.,]\d\d|\d\d)"  # from 06.00 on, which exceeds most durations
_UNIX_TIME = r"(?:[89]\d{8}|[12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?"  # from 1995 to 2065
DUMMY_DATE = r"^(?:1899-12-3[01]|1900-01-01|1970-01-01)[T ]"  # precedes a time of day in Access, Excel and pandas
# A year with a time of day, in any format or language. Or a spreadsheet serial date with one, from 2000 to 2036.
_UNKNOWN_FORMAT = r"(?=.*(?:19|20)\d\d).{0,30}\d:\d\d.{0,30}|(?:3[6-9]|4\d)\d{3}[.,]\d{3,}"

_DURATION_HEADER = re.compile(
    "elapsed|duration|dauer|duree|wait|spent|lead|cycle|process|work|service|total|hours|minutes|secs|seconds|days"
)
_TIME_OF_DAY_HEADER = re.compile("tim|hour|clock|zeit|zet$|uhr|heure|hora|^ora|tijd|tid$|tm$|godz")
_NUMBER_HEADER = re.compile("id$|no$|nr$|num|key|code|phone|amount|cost|price|quantity|qty|account|seq")
_OTHER_DATE_HEADER = re.compile(
    r"^case\W|due|deadline|plan|birth|dob$|expir|valid|target|promis|expect|estimat|export|load|extract"
)


class ValueKind(Enum):
    """What the values of a column represent."""

    DATETIME = auto()  # a date with its time of day, or a Unix time
    DATE = auto()
    TIME_OF_DAY = auto()
    AMBIGUOUS_TIME_OF_DAY = auto()  # may also be a duration or a plain number
    DIGITS = auto()  # numbers that are valid times of day, under a header that does not indicate a time
    UNKNOWN_FORMAT = auto()  # apparently times, but in a format that is not parsed unless the column is named
    OTHER = auto()


class HeaderRank(IntEnum):
    """How strongly a header indicates that its column is the event time. Lower values have priority."""

    EVENT = auto()
    END = auto()
    GENERAL = auto()
    START = auto()
    UNRECOGNIZED = auto()
    OTHER_DATE = auto()


_HEADER_PATTERNS = {
    HeaderRank.EVENT: (
        "(?:event)?(?:(?:time)?timestamp|datetime)|eventtime|complet(?:e|ion)time(?:stamp)?|timecompleted"
    ),
    HeaderRank.END: "(?:end(?:ed)?|finish(?:ed)?|stop(?:ped)?|complet(?:e|ed|ion))(?:date)?(?:time|timestamp|at)?",
    HeaderRank.GENERAL: "time|(?:event)?date",
    HeaderRank.START: "(?:start|started|begin)(?:date)?(?:time|timestamp|at)?",
}


def rank_header(name: str) -> HeaderRank:
    """Return the rank of the header `name`, ignoring a bracketed suffix and a time zone suffix."""
    normalized_name = normalize_name(re.sub(r"\(.*\)$|\[.*\]$", "", name))
    for rank, pattern in _HEADER_PATTERNS.items():
        if re.fullmatch(f"(?:{pattern})(?:utc|gmt|local)?", normalized_name) and not name.lower().startswith("(case"):
            return rank
    return HeaderRank.OTHER_DATE if _OTHER_DATE_HEADER.search(name.casefold().lstrip("(")) else HeaderRank.UNRECOGNIZED


def may_hold_times(name: str, values: Sequence[str], requested_name: str | None) -> bool:
    """Return whether a column is a candidate for the event time.

    Args:
        name: The column's header.
        values: Its non-blank values in the first rows. There may be none.
        requested_name: The `timestamp` option.

    Returns:
        True if the header or the values indicate a date or a time of day.
    """
    normalized_name = normalize_name(name)
    if rank_header(name) < HeaderRank.UNRECOGNIZED:
        return True
    if requested_name and normalized_name in normalize_name(requested_name):
        return True
    if not values and (re.search("dat|stamp|_at$", name.casefold()) or _TIME_OF_DAY_HEADER.search(normalized_name)):
        return True
    return classify_values(name, values) is not ValueKind.OTHER


def classify_values(name: str, values: Sequence[str]) -> ValueKind:
    """Classify a column by the majority of its values, so that a typo is reported and does not exclude the column.

    Args:
        name: The column's header.
        values: A sample of its values.

    Returns:
        What the values represent.
    """
    normalized_name = normalize_name(name)
    values = [value for value in values if not re.fullmatch(MISSING_DATE, value, re.IGNORECASE)]
    if all(re.match(DUMMY_DATE, value) for value in values):
        values = [re.sub(DUMMY_DATE, "", value) for value in values]
    dates = [date for date in map(match_datetime, values) if date and not (date["Y"] and int(date["m"]) > 12)]
    is_plain_number = bool(_NUMBER_HEADER.search(normalized_name)) and _matches_majority(values, NUMBER)
    if 2 * len(dates) > len(values) and not is_plain_number:
        has_time_of_day = any(int(date[field] or 0) for date in dates for field in "HMS")
        return ValueKind.DATETIME if has_time_of_day else ValueKind.DATE
    if _matches_majority(values, f"{_UNIX_TIME}|{ODATA}") and not is_plain_number:
        return ValueKind.DATETIME
    if values and all(re.fullmatch(NUMBER, value) for value in values) and re.search("dat|stamp", normalized_name):
        numbers = np.array([float(value.replace(",", ".")) for value in values])
        if are_serial_dates(numbers):
            return ValueKind.DATETIME if (numbers % 1).any() else ValueKind.DATE
    if _DURATION_HEADER.search(normalized_name) or is_plain_number:
        return ValueKind.OTHER
    return _classify_non_dates(normalized_name, values)


def _classify_non_dates(normalized_name: str, values: Sequence[str]) -> ValueKind:
    has_time_header = bool(_TIME_OF_DAY_HEADER.search(normalized_name))
    if _matches_majority(values, _TIME_OF_DAY):
        # Most durations are under six hours.
        is_short = normalized_name != "clock" and all(re.fullmatch(r"0?[0-5]:[\d:.]+", value) for value in values)
        if (has_time_header and not is_short) or _matches_majority(values, r".*m\.?"):
            return ValueKind.TIME_OF_DAY
        return ValueKind.AMBIGUOUS_TIME_OF_DAY
    if values and all(re.fullmatch(_NUMERIC_TIME_OF_DAY, value) for value in values):
        is_late = any(re.fullmatch(r"(?:0?[6-9]|[12]\d)(?:[.,].*|\d{4})", value) for value in values)
        is_padded = all(len(value) == 4 and value.isdigit() for value in values) and max(values) >= "06"
        if has_time_header and (is_late or is_padded):
            return ValueKind.TIME_OF_DAY
        if _matches_majority(values, r"\d{6}") and any(value.startswith("0") for value in values):
            return ValueKind.AMBIGUOUS_TIME_OF_DAY
        if not has_time_header and _matches_majority(values, rf"{_LATE_HOUR_MINUTE}(?:\.?\d\d)?"):
            return ValueKind.DIGITS
    if _matches_majority(values, _UNKNOWN_FORMAT) or (normalized_name == "day" and values):
        return ValueKind.UNKNOWN_FORMAT
    if has_time_header and _matches_majority(values, NUMBER):
        return ValueKind.AMBIGUOUS_TIME_OF_DAY
    return ValueKind.OTHER


def _matches_majority(values: Sequence[str], pattern: str) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, value, re.IGNORECASE)) for value in values) > len(values)
