"""Parsing of a time column of any type or format into UTC times and their offsets."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy import pandas as pd

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import (
    all_match,
    combine_chunks,
    drop_unused_values,
    encode_dictionary,
    mask_matches,
    to_arrow,
    to_numpy,
    to_string_array,
)
from hf_ltl.logs.event_log import NO_TIME, shift_times, to_microseconds
from hf_ltl.logs.local_time import DAY, SECOND
from hf_ltl.logs.values import MISSING_VALUE, cast_to_text
from hf_ltl.options import format_option
lazy from hf_ltl.logs.dates import DateParseError, ParsedDates, parse_dates

type RowLocator = Callable[[int], str]  # formats a row index as a location for messages, such as "line 7"

_ZERO_DATE = r"00(?:00)?[-./]?00[-./]?00(?:00)?|0001-01-01|0?1[-./]0?1[-./]0001|0[01]?[-./]0[01]?[-./]1900|1/0/1900"
MISSING_DATE = rf"{MISSING_VALUE}|null|none|nat|nan|n[./]?a\.?|-+|\?|(?:{_ZERO_DATE})(?:[t ].*|0*)"
NUMBER = r"-?\d{1,18}(?:\.\d+)?|[1-8]\d{18}|\d{5,10},\d+"
ODATA = r"/Date\((\d+)(?:[+-]\d{4})?\)/"
_COMPACT_DATE = r"\d{8}|(?:19|20|99)\d{10}(?:\d\d)?"

# Sentinels that databases, spreadsheets and programs write for a missing date: an epoch, a minimum or maximum date, or
# any date before the year 2 or from 2999 on.
_MIN_SENTINEL_DATES = ["1601-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1969-12-31", "1970-01-01"]
_MAX_SENTINEL_DATES = ["2099-01-01", "2099-12-31", "2100-01-01", "2262-04-11"]
_SENTINEL_DAYS = np.array([*_MIN_SENTINEL_DATES, *_MAX_SENTINEL_DATES], "M8[D]").astype(np.int64)
_YEAR_2 = np.datetime64("0002-01-01", "us").astype(np.int64)
_YEAR_2999 = np.datetime64("2999-01-01", "us").astype(np.int64)


@dataclass(frozen=True)
class ParsedTimes:
    """One valid parse of a time column. Every array has shape (num_rows,)."""

    instants: NDArray[np.int64]  # microseconds since 1970 in UTC, or `NO_TIME`
    offset_minutes: NDArray[np.int16]  # ahead of UTC
    nanoseconds: NDArray[np.int16]  # within the microsecond. They only break ties
    date_format: str | None = None  # the option value that selects this parse, if the field order matters
    is_ordinal: bool = False  # whether the values are step numbers, which give an order but no times
    is_date_only: NDArray[np.bool_] | None = None  # None unless dates are mixed with timestamps
    is_naive: bool = False  # whether the values state no time zone, and stand as if they were in UTC

    @classmethod
    def from_instants(cls, instants: NDArray, offset_minutes: Any = 0, nanoseconds: Any = 0, **fields: Any) -> Self:
        """Construct an instance, broadcasting `offset_minutes` and `nanoseconds` to the shape of `instants`."""
        offset_minutes = np.broadcast_to(np.asarray(offset_minutes, np.int16), len(instants))
        nanoseconds = np.broadcast_to(np.asarray(nanoseconds, np.int16), len(instants))
        return cls(instants, offset_minutes, nanoseconds, **fields)

    @property
    def local_times(self) -> NDArray[np.int64]:
        return shift_times(self.instants, self.offset_minutes)

    def take(self, rows: NDArray) -> Self:
        """Return the times at the indices `rows`. The index -1 gives `NO_TIME`."""
        return replace(
            self,
            instants=np.append(self.instants, NO_TIME)[rows],
            offset_minutes=np.append(self.offset_minutes, np.int16(0))[rows],
            nanoseconds=np.append(self.nanoseconds, np.int16(0))[rows],
            is_date_only=None if self.is_date_only is None else np.append(self.is_date_only, False)[rows],
        )

    def mark_date_only(self, is_date_only: NDArray[np.bool_]) -> Self:
        """Return these times with `is_date_only`, if some but not all of the rows that have a time are marked."""
        has_time = self.instants != NO_TIME
        is_mixed = is_date_only[has_time].any() and not is_date_only[has_time].all()
        return replace(self, is_date_only=is_date_only & has_time if is_mixed else None)

    def fill_missing(self, fallback: ParsedTimes) -> ParsedTimes:
        """Return these times, with those of `fallback` in the rows that have none."""
        is_missing = self.instants == NO_TIME
        times = ParsedTimes.from_instants(
            np.where(is_missing, fallback.instants, self.instants),
            np.where(is_missing, fallback.offset_minutes, self.offset_minutes),
            np.where(is_missing, fallback.nanoseconds, self.nanoseconds),
            date_format=self.date_format or fallback.date_format,
            is_ordinal=self.is_ordinal,
            is_naive=self.is_naive,
        )
        is_date_only = False if self.is_date_only is None else self.is_date_only
        is_fallback_date_only = False if fallback.is_date_only is None else fallback.is_date_only
        return times.mark_date_only(np.where(is_missing, is_fallback_date_only, is_date_only))


def parse_times(column: Any, date_format: str | None, locate_row: RowLocator) -> list[ParsedTimes]:
    """Parse a time column.

    Args:
        column: An Arrow column of timestamps, dates, numbers or text.
        date_format: The `strptime` format, or None to infer it.
        locate_row: Formats a row's location for error messages.

    Returns:
        Every parse that is valid for the entire column. There are several if the order of day and month is ambiguous.

    Raises:
        LogError: If a value cannot be parsed, the values are inconsistent, or `date_format` is invalid.
    """
    if pa.types.is_dictionary(column.type) and column.null_count < len(column):
        values, codes = drop_unused_values(*encode_dictionary(column))
        candidates = parse_times(values, date_format, lambda code: locate_row(int((codes == code).argmax())))
        return [times.take(codes) for times in candidates]
    return list(map(_mask_placeholders, _parse_candidates(column, date_format, locate_row)))


def _parse_candidates(column: Any, date_format: str | None, locate_row: RowLocator) -> list[ParsedTimes]:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return [_convert_temporal(combine_chunks(column))]
    texts = combine_chunks(cast_to_text(column))
    if to_numpy(pc.starts_with(texts, "/Date("), False).any():  # Unix time, as OData and .NET write it
        texts = pc.replace_substring_regex(texts, f"^{ODATA}$", r"\1")
    texts = mask_matches(texts, MISSING_DATE)
    if not date_format and all_match(texts, NUMBER) and not all_match(texts, f"{_COMPACT_DATE}|0"):
        return [_parse_numeric_times(texts)]
    if to_numpy(pc.equal(texts, to_string_array(["0"])[0]), False).any():  # SAP's 00000000, from a spreadsheet
        texts = mask_matches(texts, "0")
    may_be_iso = not date_format or _get_field_order(date_format) != "ydm"
    if may_be_iso and (iso_times := _parse_iso_times(texts)):
        return [iso_times.mark_date_only(to_numpy(pc.binary_length(texts)) <= len("2024-03-31"))]
    parser = _DateColumnParser(texts, locate_row)
    return [parser.parse_with_format(date_format)] if date_format else parser.parse_candidates()


def _convert_temporal(column: pa.Array, local_column: pa.Array | None = None) -> ParsedTimes:
    """Convert timestamps or dates. The UTC offsets come from `local_column`, or else from the column's time zone."""
    instants = to_microseconds(column)
    nanoseconds = 0
    if getattr(column.type, "unit", None) == "ns":
        microseconds, nanoseconds = np.divmod(to_numpy(column.cast(pa.int64())), 1000)
        instants = np.where(instants == NO_TIME, NO_TIME, microseconds)
    if local_column is None and getattr(column.type, "tz", None):
        local_column = pc.local_timestamp(column)
    if local_column is None:
        return ParsedTimes.from_instants(instants, 0, nanoseconds, is_naive=True)
    offset_minutes = (to_microseconds(local_column) - to_microseconds(column)) // (60 * SECOND)
    return ParsedTimes.from_instants(instants, offset_minutes, nanoseconds)


def _parse_iso_times(texts: pa.Array) -> ParsedTimes | None:
    for unit in ("us", "ns"):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                texts[:100].cast(pa.timestamp(unit, zone))  # fails early for the wrong unit or zone
                column = texts.cast(pa.timestamp(unit, zone))
                local_texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0123456789:"), "+-Z") if zone else None
                return _convert_temporal(column, local_texts and local_texts.cast(pa.timestamp(unit)))
    return None


def _parse_numeric_times(texts: pa.Array) -> ParsedTimes:
    """Parse Unix times, spreadsheet serial dates or step numbers. Their magnitude determines the unit."""
    numbers = to_numpy(pc.replace_substring(texts, ",", ".").cast(pa.float64()), np.nan)
    is_missing = np.isnan(numbers)
    magnitude = np.nanmax(np.abs(numbers), initial=0)
    if magnitude > 1e17 and all_match(texts, r"-?\d+"):  # float64 would round these nanoseconds
        return replace(_convert_temporal(texts.cast(pa.int64()).cast(pa.timestamp("ns"))), is_naive=False)
    is_serial_date = are_serial_dates(numbers[~is_missing])
    if is_serial_date:
        microseconds = np.round((numbers - 25_569) * (DAY / 1000)) * 1000
    elif magnitude > 1e17:  # Unix time in nanoseconds
        microseconds = numbers * 1e-3
    elif magnitude > 1e14:  # in microseconds
        microseconds = numbers
    elif magnitude > 1e11:  # in milliseconds
        microseconds = numbers * 1e3
    else:
        microseconds = numbers * SECOND
    instants = np.where(is_missing, NO_TIME, np.round(microseconds)).astype(np.int64)
    times = ParsedTimes.from_instants(
        instants, is_ordinal=magnitude < 1e8 and not is_serial_date, is_naive=is_serial_date
    )
    return times.mark_date_only(is_serial_date & (instants % DAY == 0))


def are_serial_dates(numbers: NDArray) -> bool:
    """Return whether `numbers` can be spreadsheet serial dates, which count days since 30 December 1899."""
    return bool(len(numbers) and numbers.min() > 20_000 and numbers.max() < 80_000)


def _mask_placeholders(times: ParsedTimes) -> ParsedTimes:
    """Replace sentinel dates by `NO_TIME`. One within a year of the range of the other times is a real date."""
    local_times = times.local_times
    is_placeholder = (local_times >= _YEAR_2999) | (local_times < _YEAR_2)
    is_sentinel = np.isin(local_times // DAY, _SENTINEL_DAYS, kind="table")
    if is_sentinel.any():
        other_times = local_times[~is_sentinel & ~is_placeholder & (local_times != NO_TIME)]
        if len(other_times):
            is_distant = (local_times < other_times.min() - 366 * DAY) | (local_times > other_times.max() + 366 * DAY)
            is_placeholder |= is_sentinel & is_distant
    if times.is_ordinal:
        return times
    times = replace(times, instants=np.where(is_placeholder, NO_TIME, times.instants))
    return times if times.is_date_only is None else times.mark_date_only(times.is_date_only)


def _get_field_order(date_format: str) -> str:
    field_order = "".join(re.findall("%([dmbByY])", date_format)).lower().replace("b", "m")
    if sorted(field_order) != list("dmy"):
        option = format_option("date_format", date_format)
        raise LogError(f"{option} must give the year, month and day once each, as '%d/%m/%Y' does")
    return field_order


class _DateColumnParser:
    """Parses a text column whose dates are not all in ISO 8601."""

    def __init__(self, texts: pa.Array, locate_row: RowLocator) -> None:
        self.texts = texts
        self.locate_row = locate_row

    def parse_candidates(self) -> list[ParsedTimes]:
        """Return a parse for each plausible order of day, month and year."""
        dates_by_order = {}
        failed_rows = {}
        for field_order in ("dmy", "mdy"):
            try:
                dates = parse_dates(self.texts, field_order)
            except DateParseError as error:
                failed_rows[field_order] = error.args[0]
                continue
            if not dates.depends_on_order.any():
                return [self._convert_to_utc(dates)]
            dates_by_order[field_order] = dates
        # Days misparsed as years spread a log over decades, so year-first counts only if its time range is smaller.
        if all_match(self.texts, r"\d\d\D\d\d\D\d\d(?:\D.*)?"):
            with suppress(DateParseError):
                dates = parse_dates(self.texts, "ymd")
                preferred = next(iter(dates_by_order.values()), None)
                if preferred is None or _compute_time_range(dates) < _compute_time_range(preferred):
                    dates_by_order["ymd"] = dates
        if not dates_by_order:
            raise self._create_order_error(failed_rows["dmy"], failed_rows["mdy"])
        self._check_partial_conversion(next(iter(dates_by_order.values())))
        return list(map(self._convert_to_utc, dates_by_order.values()))

    def parse_with_format(self, date_format: str) -> ParsedTimes:
        """A common format sets only the field order, and accepts any time of day. pandas parses other formats."""
        failed_row = 0
        if not re.search("%[dm]%[yY]|%[HI].*%[dm]", date_format):
            try:
                return self._convert_to_utc(parse_dates(self.texts, _get_field_order(date_format)))
            except DateParseError as error:
                failed_row = error.args[0]
        try:
            column = pa.array(pd.to_datetime(self.texts.to_pandas(), format=date_format, errors="coerce", utc=True))
        except (ValueError, re.error) as error:
            raise LogError(f"{format_option('date_format', date_format)} cannot be used: {error}") from None
        has_failed = to_numpy(self.texts.is_valid()) & ~to_numpy(column.is_valid())
        if has_failed.any():
            raise self._create_parse_error(max(failed_row, int(has_failed.argmax())))
        return replace(_convert_temporal(column), is_naive="%z" not in date_format.lower())

    def _convert_to_utc(self, dates: ParsedDates) -> ParsedTimes:
        if dates.row_with_offset is not None and dates.row_without_zone is not None:
            raise LogError(
                f"{self._describe_row(dates.row_without_zone)} has no UTC offset, but "
                f"{self._describe_row(dates.row_with_offset)} has one, so their order is ambiguous. "
                "Give all times an offset, or none"
            )
        offset_minutes = dates.offset_minutes if dates.row_with_offset is None else _fill_date_offsets(dates)
        instants = shift_times(dates.local_times, -offset_minutes)
        has_only_dates = bool(dates.is_date_only[dates.local_times != NO_TIME].all())
        is_naive = dates.row_without_zone is not None or (has_only_dates and dates.row_with_offset is None)
        times = ParsedTimes.from_instants(
            instants, offset_minutes, dates.nanoseconds % 1000, date_format=dates.date_format, is_naive=is_naive
        )
        return times.mark_date_only(dates.is_date_only)

    def _check_partial_conversion(self, dates: ParsedDates) -> None:
        """A spreadsheet with the other field order swaps day and month where it can, and leaves the rest as text."""
        has_time = dates.local_times != NO_TIME
        is_unambiguous = has_time & ~dates.depends_on_order
        if not is_unambiguous.any():
            return
        timestamps = to_arrow(dates.local_times, has_time).cast(pa.timestamp("us"))
        days = to_numpy(pc.day(timestamps))
        months = to_numpy(pc.month(timestamps))
        is_swapped = is_unambiguous & (days != months)
        if is_swapped.any() and days[is_unambiguous].max() <= 12 < days[dates.depends_on_order].min():
            raise LogError(
                f"{self._describe_row(is_swapped.argmax())} and {self._describe_row(dates.depends_on_order.argmax())} "
                "have different formats, as when a spreadsheet has swapped day and month wherever it could. Use the "
                f"original export, or confirm the dates by setting {format_option('date_format')} to the second format"
            )

    def _create_order_error(self, dmy_failed_row: int, mdy_failed_row: int) -> LogError:
        """Return the error for a column that neither field order can parse, given the row at which each failed."""
        for row, other_order in ((dmy_failed_row, "mdy"), (mdy_failed_row, "dmy")):
            try:
                parse_dates(self.texts[row : row + 1], other_order)
            except DateParseError:
                return self._create_parse_error(row)
        return LogError(
            f"{self._describe_row(mdy_failed_row)} has the day first, but {self._describe_row(dmy_failed_row)} has "
            "the month first. Write all dates in one format"
        )

    def _create_parse_error(self, row: int) -> LogError:
        return LogError(
            f"{self.locate_row(int(row))}: cannot read the time {self.texts[row].as_py()[:60]!r}. Correct it, give "
            f"its format as in {format_option('date_format', '%d/%m/%Y %H:%M')}, or name another column with the "
            f"{format_option('timestamp')} option"
        )

    def _describe_row(self, row: Any) -> str:
        return f"{self.texts[int(row)].as_py()[:60]!r} ({self.locate_row(int(row))})"


def _fill_date_offsets(dates: ParsedDates) -> NDArray[np.int16]:
    """Give each date without a UTC offset that of the next timestamp in time, or else of the last."""
    timed_rows = np.flatnonzero((dates.local_times != NO_TIME) & ~dates.is_date_only)
    lacks_offset = dates.is_date_only & (dates.offset_minutes == 0)
    if not (len(timed_rows) and lacks_offset.any()):
        return dates.offset_minutes
    timed_rows = timed_rows[np.argsort(dates.local_times[timed_rows])]
    next_rows = timed_rows.take(dates.local_times[timed_rows].searchsorted(dates.local_times), mode="clip")
    return np.where(lacks_offset, dates.offset_minutes[next_rows], dates.offset_minutes)


def _compute_time_range(dates: ParsedDates) -> int:
    return int(np.ptp(dates.local_times[dates.local_times != NO_TIME]))
