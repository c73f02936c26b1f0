"""Conversion of cells to text, for ids, names and attributes whose type is not yet inferred."""

from typing import Any
from unicodedata import normalize
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import encode_dictionary, matches, to_string_array

# The missing-value markers of spreadsheets and databases. "NA" is excluded, because it occurs as a real id.
MISSING_VALUE = r"|(?-i:NULL|null|NaN|nan|N/A|n/a|\\N)|\((?:null|blank)\)|#(?:N/[AD]|NV|[A-Z]+[!?]|DIV/0!)"
# Placeholders for an unknown attribute value. They do not apply to ids and activities, which may be spelled the same.
PLACEHOLDER = (
    rf"{MISSING_VALUE}|\?+|[-\x{{2010}}-\x{{2015}}\x{{2212}}]+|[(<\[](?:none|empty|blank)[)>\]]"
    r"|[(<\[]?(?:null|n[./]a\.?|tb[acd]|t\.b\.d\.?|unknown|unassigned|not (?:set|assigned|available))[)>\]]?"
)


def cast_to_text(column: Any) -> Any:
    """Convert a column to strings.

    Args:
        column: An Arrow array or chunked array.

    Returns:
        Strings without surrounding whitespace, and null for null or NaN.

    Raises:
        LogError: If the column's type cannot be cast to a string.
    """
    value_type = column.type
    try:
        if pa.types.is_dictionary(value_type):
            return cast_to_text(column.cast(value_type.value_type))
        if value_type in (pa.uuid(), pa.binary(16)):
            return pa.array(
                [value and str(UUID(bytes=value)) for value in column.cast(pa.binary(16)).to_pylist()], pa.string()
            )
        if pa.types.is_floating(value_type):
            column = pc.if_else(pc.is_nan(column), None, column)
            if pc.all(pc.equal(column, pc.floor(column))).as_py():  # integers, upcast because of a null
                column = column.cast(pa.int64())
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException:
        raise LogError(f"{value_type} values cannot be read as text") from None


def encode_labels(column: Any, missing_pattern: str = MISSING_VALUE) -> tuple[pa.Array, NDArray]:
    """Dictionary-encode a column as text. A leading apostrophe that escapes a spreadsheet formula is removed.

    Args:
        column: An Arrow array or chunked array.
        missing_pattern: A regular expression for the texts that count as missing.

    Returns:
        The distinct texts, and each row's index among them or -1 if it is missing, of shape (num_rows,).

    Raises:
        LogError: If the column's type cannot be cast to a string.
    """
    is_encodable = pa.types.is_dictionary(column.type) or column.type in (pa.string(), pa.large_string())
    values, codes = encode_dictionary(column if is_encodable else cast_to_text(column))
    values = pc.replace_substring_regex(cast_to_text(values), "^'([-+=@])", r"\1")
    distinct_values, merged_codes = encode_dictionary(values)
    return distinct_values, np.r_[np.where(matches(values, missing_pattern), -1, merged_codes), -1].astype(np.int32)[
        codes
    ]


def merge_equivalent_names(names: pa.Array) -> pa.Array:
    """Replace each name that has no-break spaces or combining accents by its normal form, if that is in `names`."""
    texts = names.to_pylist()
    known_texts = set(texts)
    merged_texts = []
    for text in texts:
        normalized = normalize("NFC", text.replace("\xa0", " "))
        merged_texts.append(normalized if normalized in known_texts else text)
    return to_string_array(merged_texts)
