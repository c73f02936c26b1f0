"""Integer ids for the values that an attribute can take at future events."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import (
    FIRST_VALUE_CODE,
    MISSING,
    OTHER,
    AttributeEncoder,
    format_categories,
    has_numeric_type,
    parse_numbers,
)
from hf_ltl.logic.syntax.conditions import NUMBER_PATTERN
from hf_ltl.logs.arrays import decode_dictionary, encode_dictionary, to_arrow


class ValueVocabulary:
    """Maps between an attribute's values, their ids, and the model's codes.

    The ids are, in order: the literal values of the log and the rules, one value for each code, and new values. The id
    of a missing value is -1. The model stores only hashes, so a category that is no literal gets a placeholder name.

    Args:
        attribute: The model's encoder for the attribute.
        column: The attribute's value at each event of the log.
        constants: The values with which the rules compare it.

    Attributes:
        event_value_ids: `(num_events,)` the id of each value in `column`.
        code_by_id: The model's code for each known id, then `OTHER` for all new values, and `MISSING` at index -1.
        id_by_code: The id for each sampled code, with -1 for `MISSING` and `OTHER`.
    """

    def __init__(self, attribute: AttributeEncoder, column: pa.Array, constants: Sequence[str]) -> None:
        self.attribute = attribute
        self._is_boolean_column = pa.types.is_boolean(column.type)
        self._is_numeric_column = has_numeric_type(column)
        dictionary, self.event_value_ids = encode_dictionary(column)
        if attribute.is_numeric:
            self._value_by_id = to_arrow(np.r_[parse_numbers(dictionary), np.nan, np.nan, attribute.levels])
        else:
            placeholders = [f"(value {code})" for code in range(attribute.size)]
            self._value_by_id = pa.concat_arrays(
                [format_categories(dictionary), pa.array([*constants, *placeholders], pa.string())]
            )
        num_literals = len(self._value_by_id) - attribute.size
        literal_codes = attribute.encode(self._value_by_id[:num_literals])
        self.code_by_id = np.r_[literal_codes, np.arange(attribute.size), OTHER, MISSING]
        self.id_by_code = num_literals + np.arange(attribute.size)
        if not attribute.is_numeric:
            codes, first_ids = np.unique(literal_codes, return_index=True)
            self.id_by_code[codes] = first_ids
        self.id_by_code[:FIRST_VALUE_CODE] = -1

    def decode_to_arrow(self, value_ids: NDArray) -> pa.Array:
        """Return the value of each id: a float for a numeric attribute, and otherwise text."""
        if self.attribute.is_numeric:
            return decode_dictionary(self._value_by_id, value_ids)
        num_known = len(self._value_by_id)
        unique_ids, inverse_indices = np.unique(np.append(value_ids, -1), return_inverse=True)
        known_ids = unique_ids[(unique_ids >= 0) & (unique_ids < num_known)]
        known_values = self._value_by_id.take(to_arrow(known_ids)).to_pylist()
        new_values = [f"(new value {value_id - num_known + 1})" for value_id in unique_ids[unique_ids >= num_known]]
        dictionary = pa.array([*known_values, *new_values], pa.string()).dictionary_encode()
        return decode_dictionary(dictionary, inverse_indices[:-1] - 1)

    def decode_to_list(self, value_ids: NDArray) -> list[float | str | bool | None]:
        """Return the value of each id, with categories converted back to the type of the log's column."""
        values = self.decode_to_arrow(value_ids).to_pylist()
        if self._is_numeric_column and not self.attribute.is_numeric:
            return [_parse_number(value) if value and NUMBER_PATTERN.fullmatch(value) else value for value in values]
        if self._is_boolean_column:
            return [value and value.lower() == "true" for value in values]
        return values


def _parse_number(text: str) -> float:
    """Keep an identifier an integer, so that it is written as in the log."""
    number = float(text)
    return int(number) if number.is_integer() else number
