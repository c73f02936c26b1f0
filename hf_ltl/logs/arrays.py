"""Arrow and numpy conversions. Those of pyarrow import pandas, which takes longer than checking a small log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def to_arrow(values: NDArray, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Convert a numpy array to Arrow.

    Args:
        values: Numbers or Booleans of shape (num_rows,).
        valid: False for each row that is null, of shape (num_rows,).

    Returns:
        An array that shares the memory of `values` where possible.
    """
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [mask, pa.py_buffer(data)])


def to_string_array(texts: Sequence[str]) -> pa.Array:
    """Return `texts` as a `large_string` array."""
    data = "".join(texts).encode()
    byte_counts = map(len, texts) if data.isascii() else map(len, map(str.encode, texts))
    offsets = np.r_[0, np.fromiter(byte_counts, np.int64, len(texts)).cumsum()]
    return to_binary_array(data, offsets).view(pa.large_string())


def to_binary_array(data: Any, offsets: NDArray[np.int64]) -> pa.Array:
    """View a buffer as a `large_binary` array, without a copy.

    Args:
        data: The buffer.
        offsets: Byte offsets of shape (num_values + 1,).

    Returns:
        An array whose value `i` is `data[offsets[i] : offsets[i + 1]]`.
    """
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def to_numpy(column: Any, missing: Any = 0) -> NDArray:
    """Convert an Arrow column to numpy.

    Args:
        column: An array or chunked array of numbers or Booleans.
        missing: The value that replaces null.

    Returns:
        An array of shape (num_rows,), which may share the memory of `column`.
    """
    column = combine_chunks(column)
    if column.null_count:
        column = column.fill_null(to_arrow(np.array([missing])).cast(column.type)[0])
    if pa.types.is_boolean(column.type):
        return np.from_dlpack(column.cast(pa.uint8())).view(bool)
    return np.from_dlpack(column)


def combine_chunks(column: Any) -> pa.Array:
    """Return `column` as one contiguous array."""
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def matches(texts: Any, pattern: str) -> NDArray[np.bool_]:
    """Return whether each of `texts` fully matches `pattern`, ignoring case. Null does not match."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True), False)


def mask_matches(texts: pa.Array, pattern: str) -> pa.Array:
    """Return `texts` with null for each value that fully matches `pattern`."""
    is_match = matches(texts, pattern)
    if not is_match.any():
        return texts
    return texts.take(to_arrow(np.arange(len(texts)), ~is_match))


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Return whether every non-null value fully matches `pattern`. A mismatch in the first 100 returns early."""
    return all(matches(part.drop_null(), pattern).all() for part in (texts[:100], texts))


def encode_dictionary(column: Any) -> tuple[pa.Array, NDArray]:
    """Dictionary-encode a column.

    Args:
        column: An array or chunked array.

    Returns:
        The distinct values, and the codes of shape (num_rows,): each row's index among those values, or -1 for null.
    """
    column = combine_chunks(column.dictionary_encode())
    return column.dictionary, to_numpy(column.indices.cast(pa.int32()), -1)


def drop_unused_values(values: pa.Array, codes: NDArray) -> tuple[pa.Array, NDArray]:
    """Remove the dictionary values that no row refers to.

    Args:
        values: The dictionary.
        codes: Each row's index in `values`, or -1, of shape (num_rows,).

    Returns:
        The new `values` and `codes`.
    """
    is_used = np.bincount(codes + 1, minlength=len(values) + 1)[1:] > 0
    return values.filter(to_arrow(is_used)), np.r_[is_used.cumsum() - 1, -1].astype(np.int32)[codes]


def to_dictionary_array(values: pa.Array, codes: NDArray) -> pa.DictionaryArray:
    """Return the result of `encode_dictionary` as a `DictionaryArray`, with null where `codes` is -1."""
    return pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), values)


def decode_dictionary(values: pa.Array, codes: NDArray) -> pa.Array:
    """Return `values[codes]` as a plain array, with null where `codes` is -1."""
    return values.take(to_arrow(codes, codes >= 0))
