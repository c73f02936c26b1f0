"""A counter-based pseudorandom number generator: each number is a pure function of a key.

With a stateful generator, a case's numbers would depend on the batch, the process rank and any restarts. Keys are
int64, and the functions use only operators, so they take numpy arrays and tensors on any device.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Keys = NDArray[np.int64]

_UNIFORM_BITS = 23  # With one more bit for the midpoint of each interval, a number is exact in float32.


def wrap_to_int64(value: int) -> int:
    """Return the signed 64-bit integer that equals `value` modulo 2**64."""
    return (value + 2**63) % 2**64 - 2**63


# The constants of SplitMix64.
_INCREMENT = wrap_to_int64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = wrap_to_int64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = wrap_to_int64(0x94D049BB133111EB)


def make_key(*parts: object) -> Keys:
    """Hash values into one key.

    Args:
        *parts: Values whose `repr` is the same in every process.

    Returns:
        The key, with shape [1].
    """
    return hash_texts([repr(parts)]).view(np.int64)


def hash_texts(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Hash each string into 64 bits.

    Args:
        texts: The strings.

    Returns:
        The hashes, [num_texts].
    """
    return np.frombuffer(b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts), "<u8")


def fold_in(keys: Any, counters: Any) -> Any:
    """Derive a new key from each key and counter, with SplitMix64's mixing function.

    Args:
        keys: An int64 array or tensor of any shape.
        counters: An int, or int64 values of the same kind as `keys` that broadcast with them.

    Returns:
        Keys with the broadcast shape.
    """
    offsets = (counters + 1) * _INCREMENT
    mixed = keys + (wrap_to_int64(offsets) if isinstance(offsets, int) else offsets)
    mixed ^= get_random_bits(mixed, 34)
    mixed *= _FIRST_MULTIPLIER
    mixed ^= get_random_bits(mixed, 37)
    mixed *= _SECOND_MULTIPLIER
    mixed ^= get_random_bits(mixed, 33)
    return mixed


def extend_keys(keys: Any, symbols: Any) -> Any:
    """Derive the key of each sequence from its parent's key and its last symbol, more cheaply than `fold_in`.

    Args:
        keys: An int64 array or tensor of random keys.
        symbols: Integers of the same kind and shape.

    Returns:
        Keys whose high bits are uniform, and independent of those of `keys`.
    """
    mixed = keys >> 32
    mixed ^= keys
    mixed += symbols
    mixed *= _FIRST_MULTIPLIER
    return mixed


def get_random_bits(keys: Any, bit_count: int) -> Any:
    """Return the highest `bit_count` bits of each key, as an integer from 0 to 2**bit_count − 1."""
    bits = keys >> 64 - bit_count
    bits &= (1 << bit_count) - 1
    return bits


def sample_uniform(keys: Any) -> Any:
    """Convert each key to a uniform sample from the open interval (0, 1).

    Args:
        keys: An int64 array or tensor of any shape.

    Returns:
        The samples, with the shape of `keys`: float64 for an array, and float32 for a tensor.
    """
    return (get_random_bits(keys, _UNIFORM_BITS) + 0.5) / 2**_UNIFORM_BITS
