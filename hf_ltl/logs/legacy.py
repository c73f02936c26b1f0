"""Number parsing of `reader_version` 1. Stored models depend on these exact results, so they must not change."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_ltl.logs.arrays import all_match, mask_matches, matches
from hf_ltl.logs.values import MISSING_VALUE, encode_labels

_INTEGER = r"[-+]?(?:0|[1-9]\d{0,14})"
_NEGATIVE = r"^(?:\x{2212}(.+)|(.+)-|\((.+)\))$"
_WITH_POINT = rf"(?:{_INTEGER}|[-+]?[1-9]\d{{0,2}}(?:,\d{{3}})+|[-+]?)(?:\.\d+)?(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
_WITH_COMMA = rf"(?:{_INTEGER}|[-+]?[1-9]\d{{0,2}}(?:[. ]\d{{3}})+)(?:,\d+)?(?:e[-+]?\d+)?"


def find_legacy_decimal_mark(columns: Iterable[Any]) -> str:
    """Return the decimal mark on which the first 1,000 rows of the text `columns` agree, or `""`."""
    samples = (encode_labels(column[:1000]) for column in columns if "string" in str(column.type))
    marks = {_get_possible_marks(mask_matches(texts, MISSING_VALUE)) for texts, _ in samples} & {".", ","}
    return marks.pop() if len(marks) == 1 else ""


def convert_legacy_numbers(texts: pa.Array, decimal_mark: str) -> pa.Array | None:
    """Return `texts` as numbers, or None unless every one is a number. `decimal_mark` decides values such as 1,400."""
    if not all_match(texts, r"[-+(\x{2212}]?(?:[\p{Nd}.,]|inf).*"):
        return None
    if not all_match(texts, r"[-+]?[\d.,]*\d"):
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), _NEGATIVE, r"-\1\2\3")
    if not all_match(texts, _INTEGER):
        mark = _get_possible_marks(texts)
        if mark == ".,":
            mark = decimal_mark or ("" if matches(texts, ".*,.*").any() else ".")
        if not mark:
            return None
        texts = pc.replace_substring_regex(texts, "," if mark == "." else "[. ]", "")
        texts = pc.replace_substring(texts, ",", ".")
    try:
        return pc.ascii_ltrim(texts, "+").cast(pa.int64() if all_match(texts, _INTEGER) else pa.float64())
    except pa.ArrowInvalid:
        return None


def _get_possible_marks(texts: pa.Array) -> str:
    return "".join(mark for mark, pattern in ((".", _WITH_POINT), (",", _WITH_COMMA)) if all_match(texts, pattern))
