"""Type inference for attributes. It uses the values, so that a CSV file gives the same types as an XES file."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import (
    all_match,
    combine_chunks,
    decode_dictionary,
    drop_unused_values,
    mask_matches,
    matches,
    to_arrow,
    to_dictionary_array,
)
from hf_ltl.logs.dates import match_datetime
from hf_ltl.logs.event_log import to_timestamp_array
from hf_ltl.logs.legacy import convert_legacy_numbers, find_legacy_decimal_mark
from hf_ltl.logs.local_time import DAY
from hf_ltl.logs.numbers import INTEGER, MISSING_NUMBER, ParsedNumbers, parse_numbers
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.spaces import normalize_labels
from hf_ltl.logs.times import MISSING_DATE, ParsedTimes, parse_times
from hf_ltl.logs.values import MISSING_VALUE, PLACEHOLDER, encode_labels

PERFORMER = re.compile("org:.*|resource", re.IGNORECASE)  # numeric resource ids stay categorical

_IDENTIFIER_NAME = re.compile(r"(?:^|[\W_]|(?-i:(?<=[a-z])(?=[A-Z])))(?:id|code|key|no|nr|number)\W*$", re.IGNORECASE)
_LEGACY_PLACEHOLDER = r"na|none|nat|-+|\?"


@dataclass(frozen=True)
class RawColumn:
    """An attribute column before type inference."""

    name: str
    values: Any
    declared_types: Collection[str] = ()  # the XES element names that it occurs under
    is_typed_number: NDArray[np.bool_] | None = None  # (num_rows,): whether the text came from a floating-point cell


def find_placeholders(name: str, texts: pa.Array) -> NDArray[np.bool_]:
    """Return which of an attribute's distinct `texts` stand for a missing value.

    Args:
        name: The attribute's name. `none` is a placeholder for a person, and otherwise an ordinary category.
        texts: Its distinct values. `-` is an ordinary category if `+` is among them.

    Returns:
        A mask of shape (len(texts),).
    """
    is_placeholder = matches(texts, f"{PLACEHOLDER}|none" if PERFORMER.fullmatch(name) else PLACEHOLDER)
    if is_placeholder.any() and matches(texts, r"\++").any():
        return is_placeholder & ~matches(texts, "-+")
    return is_placeholder


@dataclass
class AttributeParser:
    """Converts the attributes of one log, and collects their warnings and counts of skipped values."""

    options: LogOptions
    date_format: str | None
    skipped: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _detected_marks: set[str] = field(default_factory=set)

    @property
    def decimal_mark(self) -> str | None:
        """The `decimal` option, or else the mark on which the columns so far agree."""
        return self.options.decimal or (min(self._detected_marks) if len(self._detected_marks) == 1 else None)

    def parse_columns(self, columns: Iterable[RawColumn]) -> list[pa.Array | None]:
        """Convert each column to integers, floats, Booleans, instants or dictionary-encoded text.

        Args:
            columns: The raw columns. They are consumed one at a time, so a generator can release each one's memory.

        Returns:
            An array for each column, or None if it has no value or holds lists, structs or bytes.
        """
        if self.options.is_legacy:
            columns = list(columns)
            table_columns = (column.values for column in columns if not column.declared_types)
            mark = find_legacy_decimal_mark(table_columns)
            return [self._parse_legacy_column(column, mark) for column in columns]

        results: list[pa.Array | None] = []
        ambiguous_columns = {}
        for index, column in enumerate(columns):
            try:
                results.append(self._parse_column(column, self.options.decimal, is_final=False))
            except _AmbiguousDecimalMarkError:
                results.append(None)
                ambiguous_columns[index] = column
        for index, column in ambiguous_columns.items():
            results[index] = self._parse_column(column, self.decimal_mark, is_final=True)
        return results

    def _parse_column(self, column: RawColumn, decimal_mark: str | None, is_final: bool) -> pa.Array | None:
        is_performer = bool(PERFORMER.fullmatch(column.name))
        if not _needs_text_parsing(column.values, is_performer):
            return _convert_typed(column.values)
        try:
            texts, codes = normalize_labels(*drop_unused_values(*encode_labels(column.values)))
        except LogError:  # bytes
            return None
        if not is_performer:
            if (booleans := _convert_booleans(column, texts)) is not None:
                return decode_dictionary(booleans, codes)
            if (numbers := self._convert_numbers(column, texts, codes, decimal_mark, is_final)) is not None:
                return numbers
        if (is_placeholder := find_placeholders(column.name, texts)).any():
            texts, codes = drop_unused_values(texts, np.where(is_placeholder[codes], np.int32(-1), codes))
        if not len(texts):
            return None
        dates = None if is_performer or _is_declared_text(column) else _convert_dates(texts, self.date_format)
        return to_dictionary_array(texts, codes) if dates is None else decode_dictionary(dates, codes)

    def _convert_numbers(
        self, column: RawColumn, texts: pa.Array, codes: NDArray, decimal_mark: str | None, is_final: bool
    ) -> pa.Array | None:
        """Return a number or null for each row, or None if the column stays text."""
        is_declared_float = "float" in column.declared_types
        if _is_declared_text(column) and not is_declared_float and all_match(texts, f"[-+]?{INTEGER}"):
            return None
        if column.is_typed_number is not None:
            texts, codes = _append_exponents(texts, codes, column.is_typed_number)
        if (parsed := parse_numbers(texts, codes, "." if is_declared_float else decimal_mark)) is None:
            return None
        is_number = ~np.isnan(parsed.values)
        non_numbers = texts.filter(to_arrow(~is_number))
        if len(non_numbers) and _IDENTIFIER_NAME.search(column.name) and not all_match(non_numbers, MISSING_NUMBER):
            return None
        if parsed.is_ambiguous and not is_final:
            raise _AmbiguousDecimalMarkError
        if parsed.error:
            self.warnings.append(f"{column.name!r} is read as text, because it {parsed.error}")
            return None
        if parsed.decimal_mark and not is_declared_float:  # XES writes its floats with a point in every locale
            self._detected_marks.add(parsed.decimal_mark)
        if len(non_numbers):
            reason = f"values of {column.name!r} that are no number, such as {non_numbers[0].as_py()[:40]!r}"
            self.skipped[reason] = int(np.count_nonzero(np.append(~is_number, False)[codes]))
        return decode_dictionary(_to_array(parsed), codes)

    def _parse_legacy_column(self, column: RawColumn, decimal_mark: str) -> pa.Array | None:
        is_text = _is_declared_text(column) or bool(PERFORMER.fullmatch(column.name))
        if not _needs_text_parsing(column.values, is_text):
            return _convert_typed(column.values)
        try:
            texts, codes = drop_unused_values(*encode_labels(column.values, "" if is_text else MISSING_VALUE))
        except LogError:  # bytes
            return None
        if not len(texts):
            return None
        non_missing = mask_matches(texts, _LEGACY_PLACEHOLDER)
        if is_text or non_missing.null_count == len(non_missing):
            return to_dictionary_array(texts, codes)
        if all_match(non_missing, "true|false"):
            return decode_dictionary(non_missing.cast(pa.bool_()), codes)
        converted = convert_legacy_numbers(non_missing, decimal_mark)
        if converted is None:
            converted = _convert_dates(non_missing, self.date_format)
        return to_dictionary_array(texts, codes) if converted is None else decode_dictionary(converted, codes)


class _AmbiguousDecimalMarkError(Exception):
    """A column has to be parsed again, once the other columns have shown their decimal marks."""


def _is_declared_text(column: RawColumn) -> bool:
    return "string" in column.declared_types or "id" in column.declared_types


def _needs_text_parsing(values: Any, is_text: bool) -> bool:
    value_type = values.type
    if pa.types.is_nested(value_type) or values.null_count == len(values):
        return False
    if pa.types.is_timestamp(value_type) or pa.types.is_date(value_type):
        return False
    return is_text or not (pa.types.is_floating(value_type) or pa.types.is_decimal(value_type))


def _convert_typed(values: Any) -> pa.Array | None:
    if pa.types.is_nested(values.type) or values.null_count == len(values):
        return None
    if pa.types.is_temporal(values.type):
        return _to_time_column(parse_times(values, None, str)[0])
    numbers = combine_chunks(values).cast(pa.float64())
    return pc.if_else(pc.is_nan(numbers), None, numbers)


def _convert_booleans(column: RawColumn, texts: pa.Array) -> pa.Array | None:
    """XES, like XML Schema, allows 1 and 0 for a value that is declared as a Boolean."""
    is_declared = "boolean" in column.declared_types
    pattern = "true|false|1|0" if is_declared else "true|false"
    if (_is_declared_text(column) and not is_declared) or not matches(texts[:100], pattern).any():
        return None
    non_missing = mask_matches(texts, MISSING_NUMBER)
    return non_missing.cast(pa.bool_()) if all_match(non_missing, pattern) else None


def _convert_dates(texts: pa.Array, date_format: str | None) -> pa.Array | None:
    if not matches(texts[:100], r"(?s).*\d.*").any():
        return None
    texts = mask_matches(texts, "na")
    sample = mask_matches(texts[:100], MISSING_DATE).drop_null()[:20].to_pylist()
    if sample and all(match_datetime(text) and not text.isdigit() for text in sample):
        with suppress(pa.ArrowInvalid, LogError):
            first, *alternatives = parse_times(texts, date_format, str)
            if all((other.instants == first.instants).all() for other in alternatives):
                return _to_time_column(first)
    return None


def _to_time_column(times: ParsedTimes) -> pa.Array:
    """Return timestamps, whose type has no zone if the values state none. A date among times is the end of its day."""
    day_ends = 0 if times.is_date_only is None else times.is_date_only * (DAY - 1)
    column = to_timestamp_array(times.instants + day_ends)
    return column.cast(pa.timestamp("us")) if times.is_naive else column


def _append_exponents(texts: pa.Array, codes: NDArray, is_typed: NDArray[np.bool_]) -> tuple[pa.Array, NDArray]:
    """Write typed numbers such as 1.125 as `1.125e0`, which has one meaning under either decimal mark."""
    with_exponents = pc.replace_substring_regex(texts, r"^(-?\d+\.\d+)$", r"\1e0")
    codes = np.where(is_typed & (codes >= 0), codes + len(texts), codes)
    return drop_unused_values(pa.concat_arrays([texts, with_exponents]), codes)


def _to_array(parsed: ParsedNumbers) -> pa.Array:
    is_number = ~np.isnan(parsed.values)
    values = np.nan_to_num(parsed.values).astype(np.int64) if parsed.is_integer else parsed.values
    return to_arrow(values, is_number)
