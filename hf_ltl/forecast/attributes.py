"""Encoding of the values of attributes as small integer codes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax.conditions import NUMBER_PATTERN
from hf_ltl.logs.arrays import encode_dictionary, to_arrow, to_numpy
from hf_ltl.logs.event_log import EventLog
from hf_ltl.prng import hash_texts

# The reserved codes, and the code of the first category or bin.
MISSING = 0
OTHER = 1
FIRST_VALUE_CODE = 2

MIN_IDENTIFIER = 100_000  # A column of integers of at least this value, all with one digit count, holds identifiers.


@dataclass(frozen=True, eq=False)
class AttributeEncoder:
    """Maps an attribute's values to codes, with one code for each category or each bin of numbers.

    Categories are stored only as hashes, because a model may be published.

    Attributes:
        name: The attribute's name.
        is_forecast: Whether its values are sampled for future events.
        keys: In ascending order, the hashes of the categories (uint64) or the lower edges of the bins (float64).
        levels: For a numeric attribute that is forecast, a representative value of each bin. Otherwise empty.
    """

    name: str
    is_forecast: bool
    keys: NDArray
    levels: NDArray[np.float64]

    @property
    def is_numeric(self) -> bool:
        return self.keys.dtype == np.float64

    @property
    def size(self) -> int:
        """The number of codes, including `MISSING` and `OTHER`."""
        return FIRST_VALUE_CODE + len(self.keys)

    def encode(self, column: pa.Array) -> NDArray[np.int16]:
        """Return the code of each value in `column`."""
        if self.is_numeric:
            values = parse_numbers(column)
            codes = FIRST_VALUE_CODE - 1 + self.keys.searchsorted(values, "right")
            return np.where(np.isnan(values), MISSING, codes).astype(np.int16)
        dictionary, value_indices = encode_dictionary(column)
        hashes = _hash_categories(dictionary)
        key_indices = self.keys.searchsorted(hashes)
        is_known = self.keys.searchsorted(hashes, "right") > key_indices
        codes = np.where(is_known, FIRST_VALUE_CODE + key_indices, OTHER)
        return np.append(codes, MISSING).astype(np.int16)[value_indices]


class AttributeUse(NamedTuple):
    """The constants and operators with which the rules compare an attribute."""

    constants: Sequence[str] = ()
    operators: frozenset[str] = frozenset()

    @property
    def is_ordered(self) -> bool:
        return not self.operators <= {"=", "!="}


def get_attribute_uses(rules: Iterable[Rule]) -> dict[str, AttributeUse]:
    """Collect the attributes that conditions read.

    Args:
        rules: The rules. Those without conditions are ignored.

    Returns:
        The use of each attribute, by name.
    """
    uses: dict[str, AttributeUse] = {}
    for criterion in (criterion for rule in rules for criterion in rule.criteria):
        constants = criterion.right if isinstance(criterion.right, tuple) else ()
        for attribute in criterion.attributes:
            use = uses.get(attribute.name, AttributeUse())
            uses[attribute.name] = AttributeUse([*use.constants, *constants], use.operators | {criterion.op})
    return uses


def get_event_column(log: EventLog, name: str) -> pa.Array:
    """Return the event attribute `name`, or else the case attribute repeated for each event, or else nulls."""
    if name in log.attributes or name not in log.case_attributes:
        return log.attributes.get(name, pa.nulls(len(log.activities), pa.string()))
    return log.case_attributes[name].take(to_arrow(np.repeat(np.arange(len(log)), log.lengths)))


def get_first_values(log: EventLog, name: str) -> pa.Array:
    """Return each case's first value of the attribute `name`, or null."""
    column = get_event_column(log, name)
    event_indices = np.append(np.flatnonzero(encode_dictionary(column)[1] >= 0), len(column))
    first_indices = event_indices[event_indices.searchsorted(log.case_offsets[:-1])]
    return column.take(pa.array(first_indices, mask=first_indices >= log.case_offsets[1:]))


def parse_numbers(column: pa.Array) -> NDArray[np.float64]:
    """Convert `column` to floats, with NaN for missing and non-numeric values."""
    if has_numeric_type(column):
        return to_numpy(column.cast(pa.float64(), safe=False), np.nan)
    dictionary, value_indices = encode_dictionary(column)
    return np.array([*map(_parse_number, dictionary.cast(pa.string()).to_pylist()), np.nan])[value_indices]


def _parse_number(text: str) -> float:
    return float(text) if NUMBER_PATTERN.fullmatch(text) else np.nan


def has_numeric_type(column: pa.Array) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)


def format_categories(values: pa.Array) -> pa.Array:
    """Convert `values` to text. An integer has the same text if a blank cell has made its column floating-point."""
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    return pa.array([repr(value).removesuffix(".0") for value in values.to_pylist()], pa.string())


def _hash_categories(values: pa.Array) -> NDArray[np.uint64]:
    texts = format_categories(values).to_pylist()
    return hash_texts([text.lower() if text.lower() in ("true", "false") else text for text in texts])


def _parse_finite_numbers(column: pa.Array) -> NDArray[np.float64]:
    values = parse_numbers(column)
    return values[np.isfinite(values)]


def is_quantity(column: pa.Array, use: AttributeUse | None = None) -> bool:
    """Return whether the order of the values matters. Any other column is categorical, and stored only as hashes."""
    if not has_numeric_type(column):
        return False
    if use and use.operators:
        return use.is_ordered
    values = _parse_finite_numbers(column)
    if not len(values) or values.min() < MIN_IDENTIFIER or (values % 1).any():
        return True
    return len(str(int(values.min()))) != len(str(int(values.max())))  # Identifiers have a fixed width.


def fit_encoder(
    name: str, column: pa.Array, is_forecast: bool, use: AttributeUse, config: ForecasterConfig
) -> AttributeEncoder:
    """Choose the categories or the bins for the values in `column`, and for the constants of `use`."""
    if not is_quantity(column, use):
        return AttributeEncoder(name, is_forecast, _select_category_hashes(column, use.constants, config), np.zeros(0))
    sorted_values = np.sort(_parse_finite_numbers(column))
    bin_edges = _compute_bin_edges(sorted_values, use.constants, config.num_attribute_bins)
    levels = _compute_bin_levels(sorted_values, bin_edges) if is_forecast else np.zeros(0)
    return AttributeEncoder(name, is_forecast, bin_edges, levels)


def _select_category_hashes(column: pa.Array, constants: Sequence[str], config: ForecasterConfig) -> NDArray[np.uint64]:
    """Return the sorted hashes of the most frequent values in `column` and of `constants`."""
    dictionary, value_indices = encode_dictionary(column)
    counts = np.bincount(value_indices + 1, minlength=len(dictionary) + 1)[1:]
    frequent_indices = np.flatnonzero(counts >= config.min_category_count)
    hashes = _hash_categories(dictionary.take(to_arrow(frequent_indices)))
    hashes = hashes[np.lexsort((hashes, -counts[frequent_indices]))[: config.max_categories]]
    return np.union1d(hashes, _hash_categories(pa.array(constants, pa.string())))


def _compute_bin_edges(sorted_values: NDArray, constants: Sequence[str], num_bins: int) -> NDArray[np.float64]:
    """Return the lower edges of quantile bins. Each number in `constants` gets a bin that holds no other value."""
    distinct_values = np.unique(sorted_values)
    bin_minima = distinct_values[1:]
    if len(bin_minima) >= num_bins:
        quantile_indices = len(sorted_values) * np.arange(1, num_bins) // num_bins
        bin_minima = np.setdiff1d(sorted_values[quantile_indices], distinct_values[0])
    exact_values = np.array([number for number in map(_parse_number, constants) if np.isfinite(number)])
    midpoints = bin_minima / 2 + distinct_values[distinct_values.searchsorted(bin_minima) - 1] / 2
    return np.unique(np.r_[-np.inf, midpoints, exact_values, np.nextafter(exact_values, np.inf)])


def _compute_bin_levels(sorted_values: NDArray, bin_edges: NDArray) -> NDArray[np.float64]:
    """Return each bin's mean to 4 significant digits, or the lower edge of an empty bin."""
    values_by_bin = np.split(sorted_values, sorted_values.searchsorted(bin_edges[1:]))
    levels = []
    for values, lower_edge in zip(values_by_bin, np.r_[np.nan, bin_edges[1:]], strict=True):
        if len(values):
            rounded_mean = float(f"{(values / len(values)).sum():.4g}")
            levels.append(np.clip(rounded_mean, values[0], values[-1]))
        else:
            levels.append(lower_edge)
    return np.array(levels, np.float64)


def is_informative(encoder: AttributeEncoder, column: pa.Array) -> bool:
    """Return False for ids and free text, in which almost no value recurs."""
    if encoder.is_numeric:
        values = _parse_finite_numbers(column)
        # Whole amounts may all differ too, but unlike serial numbers they are in no order.
        is_serial = len(values) > 1 and abs(np.corrcoef(values.argsort().argsort(), np.arange(len(values)))[0, 1]) > 0.9
        return bool(
            (values % 1).any() or len(np.unique(values)) < 0.95 * len(values) or (len(values) and not is_serial)
        )
    codes = encoder.encode(column)
    return bool(np.count_nonzero(codes >= FIRST_VALUE_CODE) > np.count_nonzero(codes == OTHER))
