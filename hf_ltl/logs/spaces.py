"""Normalization of Unicode spaces, which pasted text contains and which look like the ASCII space or like nothing."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.logs.arrays import encode_dictionary, to_numpy

_SPACES = re.compile("[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_ZERO_WIDTH_SPACES = re.compile("[\u200b\u2060\ufeff]")


def normalize_spaces(text: str) -> str:
    """Return `text` with the ASCII space for every Unicode space, and without zero-width spaces."""
    if text.isascii():
        return text
    return _ZERO_WIDTH_SPACES.sub("", _SPACES.sub(" ", text))


def normalize_labels(texts: pa.Array, codes: NDArray) -> tuple[pa.Array, NDArray]:
    """Apply `normalize_spaces` to a dictionary-encoded column, and merge the values that become equal.

    Args:
        texts: The distinct values, without nulls.
        codes: Each row's index in `texts`, or -1.

    Returns:
        The new `texts` and `codes`.
    """
    if to_numpy(pc.string_is_ascii(texts)).all():
        return texts, codes
    texts = pc.replace_substring_regex(texts, _SPACES.pattern, " ")
    texts = pc.replace_substring_regex(texts, _ZERO_WIDTH_SPACES.pattern, "")
    distinct, new_codes = encode_dictionary(pc.utf8_trim_whitespace(texts))
    return distinct, np.append(new_codes, np.int32(-1))[codes]
