"""Parsing of non-ISO dates. A `strptime` format is inferred from one value, and Arrow parses all values in that format.

pandas cannot replace this: it infers no format for a two-digit year, and without a format it decides the order of day
and month separately for each value.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.logs.arrays import to_arrow, to_numpy
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY, SECOND

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]{2,6}|[ely])?"
_SEPARATOR = r"(?:st|nd|rd|th|(?<=sep)t)?(?:[-/.,\s]{1,3}|(?<=[a-z])|(?=[a-z]))"
_DATETIME = re.compile(
    rf"""(?:(?P<a>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),?\s+)?
    (?: (?P<first>\d{{4}}|\d\d?|{_MONTH}) {_SEPARATOR} (?P<second>\d\d?|{_MONTH}) {_SEPARATOR}
        (?P<third>\d{{4}}|\d\d?)
      | (?P<Y>(?:19|20|99)\d\d)(?P<m>\d\d)(?P<d>\d\d) )
    (?: (?:[t_/:-]|,?\s+(?:at\s|-\s)?|(?(Y)|(?!))) (?P<H>\d\d?) (?:[:.h]?(?P<M>\d\d) (?:[:.]?(?P<S>\d\d))?)?
        (?:\s*(?P<meridiem>[ap])\.?\s?m\.?)? )?
    (?: \s*(?P<zone>z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)(?:\sutc)? )?""",
    re.IGNORECASE | re.VERBOSE,
)
_FRACTION = r"(?P<before>\d[:.]\d\d[:.]\d\d|\d{6})[.,:](?P<digits>\d+)(?P<after>(?:\s*[A-Za-z+-].*)?)$"
_OVERFLOW_MICROSECONDS = {("H", "24"): DAY, ("S", "60"): 60 * SECOND}  # field values that `strptime` rejects
_MAX_FORMATS_PER_COLUMN = 500


def match_datetime(text: str) -> re.Match[str] | None:
    """Return the fields of a date and its optional time of day as named groups, or None if `text` is not a date."""
    if len(text) > 100:
        return None
    match = _DATETIME.fullmatch(re.sub(_FRACTION, r"\1\3", text))
    is_version_number = match and match["first"] and len(match["first"]) != 4 and len(match["third"]) == 1  # 1.2.3
    return None if is_version_number else match


class DateParseError(Exception):
    """A value cannot be parsed. `args[0]` is its row index."""


@dataclass
class ParsedDates:
    """A column parsed with one order of day, month and year. Every array has shape (num_rows,)."""

    local_times: NDArray[np.int64]  # microseconds, or `NO_TIME`
    nanoseconds: NDArray[np.int32]  # within the second
    offset_minutes: NDArray[np.int16]  # ahead of UTC
    depends_on_order: NDArray[np.bool_]  # whether the row's value depends on the field order
    is_date_only: NDArray[np.bool_]
    date_format: str | None = None  # of the first row that depends on the field order
    row_with_offset: int | None = None  # any row that has a UTC offset
    row_without_zone: int | None = None  # any row that has a time of day but no time zone


def parse_dates(texts: pa.Array, field_order: str) -> ParsedDates:
    """Parse a column of dates, which may mix several formats.

    Args:
        texts: The values. Null gives `NO_TIME`.
        field_order: The order of day, month and year, such as `"dmy"`, for values that do not determine it.

    Returns:
        The local times and their UTC offsets.

    Raises:
        DateParseError: If a value is not a date, or the column has too many formats.
    """
    row_count = len(texts)
    dates = ParsedDates(
        local_times=np.full(row_count, NO_TIME),
        nanoseconds=np.zeros(row_count, np.int32),
        offset_minutes=np.zeros(row_count, np.int16),
        depends_on_order=np.zeros(row_count, bool),
        is_date_only=np.zeros(row_count, bool),
    )
    pending_rows = np.flatnonzero(to_numpy(texts.is_valid()))
    texts = texts.drop_null()
    format_count = 0
    while len(pending_rows):
        first_text = texts[0].as_py()
        if re.search(_FRACTION, first_text):
            digits = pc.utf8_slice_codeunits(pc.extract_regex(texts, _FRACTION).flatten()[1], 0, 9)
            dates.nanoseconds[pending_rows] += to_numpy(pc.utf8_rpad(digits, 9, "0").cast(pa.int32()))
            texts = pc.replace_substring_regex(texts, _FRACTION, r"\1\3")
        match = match_datetime(first_text)
        format_count += 1
        if not match or format_count > _MAX_FORMATS_PER_COLUMN:
            raise DateParseError(pending_rows[0])
        strptime_format, depends_on_order = _infer_format(match, field_order)
        seconds = to_numpy(pc.strptime(texts, strptime_format, "s", error_is_null=True).cast(pa.int64()), NO_TIME)
        is_parsed = seconds > -30_000_000_000  # from the year 1019 on, since %Y also accepts two digits
        if not is_parsed[0]:
            raise DateParseError(pending_rows[0])
        rows = pending_rows[is_parsed]
        pending_rows = pending_rows[~is_parsed]
        texts = texts.filter(to_arrow(~is_parsed))

        local_times = _apply_literal_fields(seconds[is_parsed] * SECOND, match)
        dates.local_times[rows] = local_times + dates.nanoseconds[rows] // 1000
        dates.depends_on_order[rows] = depends_on_order
        dates.is_date_only[rows] = not match["H"]
        if depends_on_order and not dates.date_format:
            directives = field_order.replace("y", "Y") if len(match["third"]) == 4 else field_order
            separator = match.string[match.end("first")]
            dates.date_format = separator.join(f"%{directive}" for directive in directives)
        if match["sign"]:
            dates.row_with_offset = rows[0]
            sign = -1 if match["sign"] == "-" else 1
            dates.offset_minutes[rows] = sign * (int(match["hours"]) * 60 + int(match["minutes"] or 0))
        elif match["H"] and not match["zone"]:
            dates.row_without_zone = rows[0]
    return dates


def _infer_format(match: re.Match[str], field_order: str) -> tuple[str, bool]:
    """Return the `strptime` format and whether it depends on `field_order`. Unsupported fields stay literal text."""
    directives = {name: name for name in "aYmdHMS" if match[name] and (name, match[name]) not in _OVERFLOW_MICROSECONDS}
    depends_on_order = False
    if match["first"]:
        fields = {name: match[name] for name in ("first", "second", "third")}
        is_month_name = [text.isalpha() for text in fields.values()]
        if len(fields["first"]) == 4 and not is_month_name[0]:
            if field_order != "ydm" or any(is_month_name):
                field_order = "ymd"
        elif is_month_name[0]:
            field_order = "mdy"
        elif any(is_month_name):
            field_order = "ymd" if field_order == "ymd" else "dmy"
        else:
            depends_on_order = True
        for (name, text), directive in zip(fields.items(), field_order, strict=True):
            if text.isalpha():
                directives[name] = "b"
            elif directive == "y" and len(text) == 4:
                directives[name] = "Y"
            else:
                directives[name] = directive
    result = match.string
    for name in sorted(directives, key=match.start, reverse=True):
        result = f"{result[: match.start(name)]}%{directives[name]}{result[match.end(name) :]}"
    return result, depends_on_order


def _apply_literal_fields(times: NDArray[np.int64], match: re.Match[str]) -> NDArray[np.int64]:
    """Apply the fields that `_infer_format` left as literal text: AM or PM, hour 24 and second 60."""
    if match["meridiem"]:
        hours = times % DAY // (3600 * SECOND)
        if match["meridiem"] in "pP":
            times = np.where(hours < 12, times + DAY // 2, times)
        else:
            times = np.where(hours == 12, times - DAY // 2, times)
    return times + sum(overflow for (name, text), overflow in _OVERFLOW_MICROSECONDS.items() if match[name] == text)
