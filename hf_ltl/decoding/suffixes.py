"""Suffixes as strings, with symbol `i` as `chr(i + 1)`. Edit distances are fastest on strings."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def encode_symbols(symbols: Iterable[int]) -> str:
    """Convert the symbols of one suffix to a string."""
    return "".join([chr(symbol + 1) for symbol in symbols])


def encode_symbol_matrix(symbols: NDArray) -> NDArray[np.str_]:
    """Convert `(num_suffixes, max_length)` symbols, padded on the right with -1, to `(num_suffixes,)` strings."""
    return (symbols + 1).astype(np.uint32).view(f"U{symbols.shape[1]}")[:, 0]


def decode_symbols(encoded_suffix: str) -> list[int]:
    """Invert `encode_symbols`."""
    return [ord(character) - 1 for character in encoded_suffix]


def concatenate_symbols(encoded_suffixes: Iterable[str]) -> NDArray[np.int64]:
    """Return the symbols of all suffixes, end to end."""
    return np.frombuffer("".join(encoded_suffixes).encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64) - 1
