"""Parsing of numbers in text: signs, currencies, digit grouping and either decimal mark."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.logs.arrays import encode_dictionary, matches, to_arrow, to_numpy
from hf_ltl.logs.currencies import get_currency_codes
from hf_ltl.logs.values import PLACEHOLDER
from hf_ltl.options import format_option

INTEGER = r"(?:0|[1-9]\d{0,14})"  # with a leading zero, or longer, it is an id
MISSING_NUMBER = rf"{PLACEHOLDER}|na|none|nat"  # the placeholders among numbers

_EXPONENT = r"(?:e[-+]?\d{1,3})"
_GROUPED = r"[1-9]\d{0,2}(?:[%s' ]\d{3}){1,4}"
_INDIAN = r"[1-9]\d?(?:,\d\d){1,5},\d{3}"
_INFINITY = "inf(?:inity)?"
_WITH_POINT = rf"-?(?:(?:{INTEGER}(?:\.\d+)?|\.\d+){_EXPONENT}?|(?:{_GROUPED % ','}|{_INDIAN})(?:\.\d+)?|{_INFINITY})"
_WITH_COMMA = rf"-?(?:{INTEGER}(?:,\d+)?{_EXPONENT}?|{_GROUPED % '.'}(?:,\d+)?|{_INFINITY})"
_WITH_AFFIXES = (
    r"^(?P<prefix>\D*[A-Za-z]\.|\D*[^\d.,]|)"
    rf"(?P<digits>\.?\d(?:[\d.,' ]*\d)?(?i:{_EXPONENT})?|(?i:{_INFINITY}))"
    r"(?:[.,]-+)?(?P<suffix>\D*)$"  # 12,- is an integer amount
)
_GROUPED_AFTER_SIGN = r"[-(]?[$£¥₹][- (]?\d+,\d{3}\)?"  # locales that put these signs first have a decimal point
_CODE = r"\S*\d\S*|[a-z]"  # such as A12, 007, 1.2.3 or X
_NUMBER_START = r"^\W*[A-Za-z]{0,4}\W*[\d\x{ff10}-\x{ff19}]|^[-+]?(?i:inf)"  # a cheap test, which most text fails
_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class ParsedNumbers:
    """The numbers in a column's distinct texts. The column must stay text if `is_ambiguous` or `error` is set."""

    values: NDArray[np.float64]  # NaN where a text is no number
    is_integer: bool = False
    decimal_mark: str | None = None  # the mark that the texts themselves show
    is_ambiguous: bool = False  # whether a decimal mark from elsewhere would resolve `error`
    error: str | None = None  # a phrase that follows the column's name


class _Affixes(NamedTuple):
    digits: pa.Array  # (num_texts,): without sign and currency
    factors: NDArray[np.float64]  # (num_texts,): 1, -1, or NaN if the affixes are no sign and no currency
    currencies: NDArray[np.object_]  # (num_texts,): as written, or ""


def parse_numbers(texts: pa.Array, codes: NDArray, decimal_mark: str | None = None) -> ParsedNumbers | None:
    """Parse a dictionary-encoded text column, if it holds numbers.

    It does if most of its values are numbers, not counting placeholders, and none of the others looks like a code.

    Args:
        texts: The distinct values, without nulls.
        codes: Each row's index in `texts`, or -1.
        decimal_mark: `"."` or `","`, for values such as `1,400` if no other value in `texts` shows the mark.

    Returns:
        The numbers, or None if the column holds text.
    """
    sample = texts[:_SAMPLE_SIZE]
    if not to_numpy(pc.match_substring_regex(sample, _NUMBER_START)).any():
        return None
    if len(sample) < len(texts) and np.isnan(_parse_texts(sample, ".")[0].values).mean() > 0.75:
        return None  # this only saves parsing every value of an id or a free text
    parsed, currencies = _parse_texts(texts, decimal_mark)
    if not _is_numeric_column(texts, codes, ~np.isnan(parsed.values), has_currency=bool(currencies)):
        return None
    if len(currencies) > 1 and not frozenset.intersection(*map(get_currency_codes, currencies)):
        names = ", ".join(repr(currency.strip()) for currency in currencies[:5])
        error = f"holds amounts in several currencies ({names}). Convert them to one, or put the currency in a column"
        return replace(parsed, is_ambiguous=False, error=error)
    return parsed


def _is_numeric_column(texts: pa.Array, codes: NDArray, is_number: NDArray[np.bool_], has_currency: bool) -> bool:
    if is_number.all():
        return True
    is_other = ~is_number
    is_other[~is_number] = ~matches(texts.filter(to_arrow(~is_number)), MISSING_NUMBER)
    row_counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    if row_counts[is_number].sum() <= row_counts[is_other].sum():
        return False
    if has_currency:
        return True
    return is_number.sum() >= is_other.sum() and not matches(texts.filter(to_arrow(is_other)), _CODE).any()


def _parse_texts(texts: pa.Array, decimal_mark: str | None) -> tuple[ParsedNumbers, list[str]]:
    """Return the number in each of `texts`, and the currencies that are written beside them."""
    digits, factors, currencies = _split_affixes(texts)
    fits_point = matches(digits, _WITH_POINT) & ~np.isnan(factors)
    fits_comma = matches(digits, _WITH_COMMA) & ~np.isnan(factors)
    is_number = fits_point | fits_comma
    # An exponent is how a typed number is passed as text, and says nothing about how the file's text is written.
    has_mark = matches(digits, "[^e]*[.,][^e]*")
    is_ambiguous = fits_point & fits_comma & has_mark
    shows_point = (has_mark & fits_point & ~fits_comma).any()
    shows_comma = (has_mark & fits_comma & ~fits_point).any()
    detected_mark = None if shows_point == shows_comma else "." if shows_point else ","

    decimal_mark = detected_mark or decimal_mark
    error = None
    if is_ambiguous.any() and not decimal_mark:
        ambiguous_texts = texts.filter(to_arrow(is_ambiguous))
        if not matches(ambiguous_texts, _GROUPED_AFTER_SIGN).all():
            error = (
                f"holds values such as {ambiguous_texts[0].as_py()!r}, whose decimal mark is ambiguous. "
                f"Set {format_option('decimal', '.')} or {format_option('decimal', ',')}"
            )
    has_decimal_comma = fits_comma & (~fits_point | (decimal_mark == ","))
    values = np.full(len(texts), np.nan)
    is_integer = True
    for is_selected, mark in ((is_number & ~has_decimal_comma, "."), (has_decimal_comma, ",")):
        ungrouped = _remove_grouping(digits.filter(to_arrow(is_selected)), mark)
        values[is_selected] = to_numpy(ungrouped.cast(pa.float64()))
        is_integer &= not to_numpy(pc.match_substring_regex(ungrouped, r"[^-\d]")).any()
    parsed = ParsedNumbers(values * factors, is_integer, detected_mark, error is not None, error)
    return parsed, sorted(set(currencies[is_number]) - {""})


def _remove_grouping(digits: pa.Array, decimal_mark: str) -> pa.Array:
    for separator in ",.' ".replace(decimal_mark, ""):
        digits = pc.replace_substring(digits, separator, "")
    return digits if decimal_mark == "." else pc.replace_substring(digits, ",", ".")


def _split_affixes(texts: pa.Array) -> _Affixes:
    factors = np.ones(len(texts))
    currencies = np.full(len(texts), "", object)
    has_affix = ~matches(texts, r"-?[\d.,]*\d")
    if not has_affix.any():
        return _Affixes(texts, factors, currencies)

    decorated = pc.utf8_normalize(texts.filter(to_arrow(has_affix)), "NFKC")
    decorated = pc.replace_substring_regex(decorated, "[\u2010-\u2014\u2212]", "-")
    decorated = pc.replace_substring_regex(decorated, "[\u2019\u02bc]", "'")
    prefixes, digits, suffixes = pc.extract_regex(decorated, _WITH_AFFIXES).flatten()
    prefixes, prefix_codes = encode_dictionary(prefixes)
    suffixes, suffix_codes = encode_dictionary(suffixes)
    is_matched = prefix_codes >= 0
    pair_keys = prefix_codes.astype(np.int64) * len(suffixes) + suffix_codes
    pairs, pair_codes = np.unique(pair_keys[is_matched], return_inverse=True)
    parsed_affixes = [
        _parse_affixes(prefixes[pair // len(suffixes)].as_py(), suffixes[pair % len(suffixes)].as_py())
        for pair in pairs.tolist()
    ]
    matched_indices = np.flatnonzero(has_affix)[is_matched]
    factors[has_affix] = np.nan
    factors[matched_indices] = np.array([factor for factor, _ in parsed_affixes])[pair_codes]
    currencies[matched_indices] = np.array([currency for _, currency in parsed_affixes], object)[pair_codes]
    return _Affixes(pc.replace_with_mask(texts, to_arrow(has_affix), digits.cast(texts.type)), factors, currencies)


def _parse_affixes(prefix: str, suffix: str) -> tuple[float, str]:
    """Return the sign (1 or -1) and the currency around some digits. The sign is NaN if they mean anything else."""
    affixes = prefix + suffix
    signs = re.sub(r"[^-+()]", "", affixes)
    currencies = [name for affix in (prefix, suffix) if (name := re.sub(r"[-+()]", "", affix)).strip()]
    is_bracketed = signs == "()" and "(" in prefix and ")" in suffix
    is_code = re.search(r"^\w+-$", prefix) or re.search(r"^-\w+$", suffix)  # such as EUR-12
    if is_code or not (signs in ("", "-") or (signs == "+" and "+" in prefix) or is_bracketed):
        return np.nan, ""
    if currencies and not frozenset.intersection(*map(get_currency_codes, currencies)):
        return np.nan, ""
    return (1.0 if signs in ("", "+") else -1.0), (currencies[-1] if currencies else "")
