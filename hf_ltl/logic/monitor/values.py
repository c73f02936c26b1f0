"""The value of each attribute at each event, and the evaluation of conditions on those values."""

import logging
import unicodedata
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.errors import RuleError, suggest_names
from hf_ltl.logic.syntax.conditions import (
    NUMBER_PATTERN,
    AttributeReference,
    Condition,
    Criterion,
    Junction,
    get_attribute_references,
)
from hf_ltl.logs.arrays import drop_unused_values, encode_dictionary, to_numpy, to_string_array
from hf_ltl.logs.attributes import PERFORMER, find_placeholders
from hf_ltl.logs.event_log import NO_TIME, EventLog, to_microseconds
from hf_ltl.logs.numbers import ParsedNumbers, parse_numbers
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.options import format_option
lazy from hf_ltl.logs.dates import match_datetime

logger = logging.getLogger(__name__)

_MAX_EXACT_DIGITS = 15  # As floats, two longer identifiers could be equal.
_BOOLEAN_SPELLINGS = {"true": "1", "false": "0", "1": "true", "0": "false"}
ORDERING_OPERATORS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


@dataclass(frozen=True)
class EncodedValues:
    """An array of attribute values. `numbers` holds a number, the id of a text, or NaN for a missing value."""

    numbers: NDArray[np.float64]
    is_text: NDArray[np.bool_]

    def __getitem__(self, indices: NDArray) -> EncodedValues:
        return EncodedValues(self.numbers[indices], self.is_text[indices])

    def __add__(self, other: EncodedValues) -> EncodedValues:
        return EncodedValues(np.r_[self.numbers, other.numbers], np.r_[self.is_text, other.is_text])

    @property
    def is_present(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.numbers)

    def compute_codes(self) -> NDArray[np.intp]:
        """Return small non-negative integers that are equal exactly where the values are."""
        return np.unique(self.numbers, return_inverse=True)[1] * 2 + self.is_text


class AttributeTable:
    """The attribute values of a log, encoded on first use.

    There is one row per event, followed by one per case. Row `num_events + case_index` holds only case attributes.

    Args:
        log: The event log.
        case_indices: Shape (num_events,). The case index of each event.
    """

    def __init__(self, log: EventLog, case_indices: NDArray) -> None:
        self._log = log
        self._case_indices = case_indices
        self._values_by_name: dict[str, EncodedValues] = {}
        self._text_ids: dict[str, int] = {}
        self._decimal_mark = log.metadata.options.decimal if log.metadata.options else None
        self._number_errors: dict[str, str] = {}  # by attribute: why the numbers in its text cannot be compared
        self._numeric_text_attributes: set[str] = set()  # the attributes whose text was parsed as numbers

    def __getitem__(self, name: str) -> EncodedValues:
        """Return the values of the attribute `name`, with shape (num_events + num_cases,)."""
        if name not in self._values_by_name:
            self._values_by_name[name] = self._forward_fill(name)
        return self._values_by_name[name]

    def validate_criterion(self, criterion: Criterion) -> None:
        """Reject a comparison whose result in this log would not depend on the meaning of the values.

        Raises:
            RuleError: If an attribute is absent, or its values cannot be compared as `criterion` requires.
        """
        constants = criterion.right if isinstance(criterion.right, tuple) else ()
        compares_numbers = criterion.op in ORDERING_OPERATORS or any(map(NUMBER_PATTERN.fullmatch, constants))
        for name in (attribute.name for attribute in criterion.attributes):
            column = self._require_column(name)
            values = self[name]
            if compares_numbers and name in self._number_errors:
                raise RuleError(f"{name!r} {self._number_errors[name]}")
            if criterion.op in ORDERING_OPERATORS:
                self._check_ordering(criterion.op, name, values)
            if constants and pa.types.is_temporal(column.type):
                raise RuleError(f"{name!r} holds dates, which can only be compared with another attribute")

    def validate_dates(self, name: str) -> None:
        """Raise a `RuleError` unless the attribute `name` holds dates or times, for a `by` clause."""
        column = self._require_column(name)
        if pa.types.is_temporal(column.type) or column.null_count == len(column):
            return
        texts = self.list_texts(name)
        columns = {**self._log.case_attributes, **self._log.attributes}
        date_names = [other for other, values in columns.items() if pa.types.is_temporal(values.type)]
        if invalid_text := next((text for text in texts if text.isdigit() or not match_datetime(text)), None):
            hint = (
                f". The nearest with dates are {suggest_names(name, date_names)}"
                if date_names
                else ". Correct or blank them"
            )
            raise RuleError(f"`by` needs dates, but {name!r} has values such as {invalid_text[:60]!r}{hint}")
        raise RuleError(
            f"`by` needs dates, but {name!r} was read as text, such as {texts[0][:60]!r}. It is declared as a string, "
            f"has an invalid date, or does not show whether the day comes first: see {format_option('date_format')}"
        )

    def _require_column(self, name: str) -> pa.Array:
        column = self._get_column(name)
        if column is None:
            known_attributes = {**self._log.case_attributes, **self._log.attributes}
            hint = (
                f"; the nearest are {suggest_names(name, known_attributes)}" if known_attributes else ", nor any other"
            )
            raise RuleError(f"the log has no attribute {name!r}{hint}")
        return column

    def _check_ordering(self, op: str, name: str, values: EncodedValues) -> None:
        if not values.is_text.any():
            return
        example = list(self._text_ids)[int(values.numbers[values.is_text.argmax()])][:60]
        if name not in self._numeric_text_attributes:
            raise RuleError(f"{op} compares numbers, but {name!r} holds text, such as {example!r}")
        _warn_once(
            f"{name!r} has values that are no number, such as {example!r}. Ordering comparisons on them are false"
        )

    def find_unseen(self, name: str, texts: tuple[str, ...]) -> list[str]:
        """Return the `texts` that are not numbers or placeholders, and never occur in the attribute `name`."""
        values = self[name]
        unseen_texts = []
        for text in texts:
            expected = self._encode_constants((text,))
            is_seen = np.isin(expected.numbers, values.numbers[values.is_text]).any()
            if expected.is_text.all() and not is_seen and not self._is_placeholder(name, text):
                unseen_texts.append(text)
        return unseen_texts

    def list_texts(self, name: str) -> list[str]:
        """Return the distinct non-null values of the attribute `name`, as strings."""
        column = self._get_column(name)
        return [] if column is None else column.unique().drop_null().cast(pa.large_string()).to_pylist()

    def evaluate_condition(
        self,
        condition: Condition | None,
        activation_rows: NDArray,
        target_rows: NDArray | None = None,
        unknown_side: str = "",
    ) -> NDArray:
        """Evaluate a condition on pairs of rows.

        Args:
            condition: The condition. None is always true.
            activation_rows: The rows that `A.` reads, in any shape.
            target_rows: The rows that `T.` reads, in the same shape. Defaults to `activation_rows`.
            unknown_side: `"A"` or `"T"` if that side's event is unknown. The result is then whether the condition
                can still be true.

        Returns:
            A Boolean array with the shape of `activation_rows`.
        """
        if target_rows is None:
            target_rows = activation_rows
        if condition is None:
            return np.ones(activation_rows.shape, bool)
        if isinstance(condition, Junction):
            results = [
                self.evaluate_condition(operand, activation_rows, target_rows, unknown_side)
                for operand in condition.operands
            ]
            return np.all(results, axis=0) if condition.op == "and" else np.any(results, axis=0)

        def is_known(attribute: AttributeReference) -> bool:
            return attribute.side != unknown_side or _normalize_text(attribute.name) not in self._event_columns

        operands = [
            self[attribute.name][activation_rows if attribute.side == "A" else target_rows]
            for attribute in condition.attributes
            if is_known(attribute)
        ]
        masks = [np.ones(activation_rows.shape, bool), *(operand.is_present for operand in operands)]
        are_present = np.all(masks, axis=0)
        if len(operands) < len(condition.attributes):
            return are_present
        left = operands[0]
        if condition.op in ORDERING_OPERATORS:
            right = self._encode_texts(condition.right) if isinstance(condition.right, tuple) else operands[1]
            return ORDERING_OPERATORS[condition.op](left.numbers, right.numbers) & ~left.is_text & ~right.is_text
        if isinstance(condition.right, tuple):
            right = self._encode_constants(condition.right)
            matches_text = np.isin(left.numbers, right.numbers[right.is_text])
            matches_number = np.isin(left.numbers, right.numbers[~right.is_text])
            is_equal = np.where(left.is_text, matches_text, matches_number)
            if condition.op == "=" and any(self._is_placeholder(condition.left.name, text) for text in condition.right):
                return is_equal | ~are_present
        else:
            right = operands[1]
            is_equal = (left.numbers == right.numbers) & (left.is_text == right.is_text)
        return are_present & (is_equal == (condition.op == "="))

    def evaluate_scope(self, scope: Condition) -> NDArray[np.bool_]:
        """Evaluate `scope` on each attribute's first value in each case, with shape (num_cases,)."""
        names = {attribute.name for attribute in get_attribute_references(scope)}
        first_values = copy(self)
        first_values._values_by_name = {name: self.get_first_values(name) for name in names}
        return first_values.evaluate_condition(scope, np.arange(len(self._log)))

    def get_first_values(self, name: str) -> EncodedValues:
        """Return the first value of the attribute `name` in each case, with shape (num_cases,)."""
        values = self[name]
        event_count = len(self._case_indices)
        case_offsets = self._log.case_offsets
        present_rows = np.append(np.flatnonzero(values.is_present[:event_count]), event_count)
        first_rows = present_rows[present_rows.searchsorted(case_offsets[:-1])]
        return values[np.where(first_rows < case_offsets[1:], first_rows, event_count + np.arange(len(self._log)))]

    @cached_property
    def _event_columns(self) -> dict[str, pa.Array]:
        return {_normalize_text(name): column for name, column in self._log.attributes.items()}

    @cached_property
    def _case_columns(self) -> dict[str, pa.Array]:
        return {_normalize_text(name): column for name, column in self._log.case_attributes.items()}

    def _get_column(self, name: str) -> pa.Array | None:
        key = _normalize_text(name)
        return self._event_columns.get(key, self._case_columns.get(key))

    def _is_placeholder(self, name: str, constant: str) -> bool:
        """Return whether a rule's `constant`, such as `?`, is read as a missing value of this attribute."""
        if not _matches_placeholder_pattern(name, constant):
            return False
        values = self[name]
        return self._text_ids.get(_normalize_text(constant), -1) not in values.numbers[values.is_text]

    def _forward_fill(self, name: str) -> EncodedValues:
        """Give each event the last value so far in its case, or else the case attribute.

        A resource, or the argument of a tool call, is not filled.
        """
        log = self._log
        event_count = len(self._case_indices)
        key = _normalize_text(name)
        event_values = self._encode_column(name, self._event_columns.get(key), event_count)
        source_rows = np.where(event_values.is_present, np.arange(event_count), -1)
        if not (PERFORMER.fullmatch(name) or log.metadata.is_transcript):
            source_rows = np.maximum.accumulate(source_rows)
        has_no_event_value = source_rows < log.case_offsets[self._case_indices]
        source_rows = np.where(has_no_event_value, event_count + self._case_indices, source_rows)
        case_values = self._encode_column(name, self._case_columns.get(key), len(log))
        return (event_values + case_values)[np.r_[source_rows, event_count + np.arange(len(log))]]

    def _encode_column(self, name: str, column: pa.Array | None, row_count: int) -> EncodedValues:
        if column is None or column.null_count == row_count:
            numbers = np.full(row_count, np.nan)
        elif pa.types.is_temporal(column.type):
            times = to_microseconds(column)
            numbers = np.where(times == NO_TIME, np.nan, times)
        elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            numbers = to_numpy(column.cast(pa.float64(), safe=False), np.nan)
        else:
            return self._encode_text_column(name, column)
        return EncodedValues(numbers, np.zeros(row_count, bool))

    def _encode_text_column(self, name: str, column: pa.Array) -> EncodedValues:
        """Apply the reader's rules for placeholders and amounts, which a hand-built or legacy log has not had."""
        texts, codes = drop_unused_values(*encode_dictionary(column))
        texts = to_string_array([_normalize_text(text or "") for text in texts.cast(pa.large_string()).to_pylist()])
        values = self._encode_texts((*texts.to_pylist(), None))
        is_missing = np.append(find_placeholders(name, texts), True)
        numbers = np.where(is_missing, np.nan, values.numbers)
        is_text = values.is_text & ~is_missing
        parsed = parse_numbers(texts, codes, self._decimal_mark)
        if parsed and parsed.error:
            self._number_errors[name] = parsed.error
        elif parsed:
            self._numeric_text_attributes.add(name)
            number_indices = np.flatnonzero(~np.isnan(parsed.values))
            numbers[number_indices] = parsed.values[number_indices]
            is_text[number_indices] = False
        return EncodedValues(numbers, is_text)[codes]

    def _encode_constants(self, constants: tuple[str, ...]) -> EncodedValues:
        """Return every value that equals one of `constants`: `$10` is also the amount 10, and `true` is also 1."""
        keys = tuple(map(_normalize_text, constants))
        keys += tuple(_BOOLEAN_SPELLINGS[key.lower()] for key in keys if key.lower() in _BOOLEAN_SPELLINGS)
        parsed = (_parse_constant(key, self._decimal_mark) for key in keys if not NUMBER_PATTERN.fullmatch(key))
        amounts = np.array([amount.values[0] for amount in parsed if amount and not amount.error], float)
        return self._encode_texts(keys) + EncodedValues(amounts, np.zeros(len(amounts), bool))

    def _encode_texts(self, texts: tuple[str | None, ...]) -> EncodedValues:
        """Encode the texts of a rule or a log. A numeric literal becomes a number, and `TRUE` equals `true`."""
        numbers = np.full(len(texts), np.nan)
        is_text = np.zeros(len(texts), bool)
        for index, text in enumerate(texts):
            if text and NUMBER_PATTERN.fullmatch(text) and not (text.isdigit() and len(text) > _MAX_EXACT_DIGITS):
                numbers[index] = float(text)
            elif text:
                key = text.lower() if text.lower() in ("true", "false") else text
                numbers[index] = self._text_ids.setdefault(key, len(self._text_ids))
                is_text[index] = True
        return EncodedValues(numbers, is_text)


def _normalize_text(text: str) -> str:
    """Return the form in which names and values are compared, so that texts that look alike are equal."""
    return text if text.isascii() else unicodedata.normalize("NFC", normalize_spaces(text)).strip()


@lru_cache(1024)
def _parse_constant(text: str, decimal_mark: str | None) -> ParsedNumbers | None:
    return parse_numbers(to_string_array([text]), np.zeros(1, np.int32), decimal_mark)


@lru_cache(1024)
def _matches_placeholder_pattern(name: str, text: str) -> bool:
    return bool(find_placeholders(name, to_string_array([text]))[0])


@cache
def _warn_once(message: str) -> None:
    """Log `message` once per process, because a prediction validates its rules on every batch of samples."""
    logger.warning(message)
