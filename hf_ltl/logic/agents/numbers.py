"""The arguments that a rule compares with a number. A model can write anything there."""

import math
from functools import lru_cache
from numbers import Number
from typing import Any

import pyarrow as pa

from hf_ltl.logic.monitor.values import ORDERING_OPERATORS
from hf_ltl.logic.rule import Rule
from hf_ltl.logs.attributes import AttributeParser
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.transcripts import parse_scalars


def get_numeric_attributes(rule: Rule) -> set[str]:
    """Return the attributes that `rule` compares by order with a constant."""
    return {
        criterion.left.name
        for criterion in rule.criteria
        if criterion.op in ORDERING_OPERATORS and isinstance(criterion.right, tuple)
    }


def parse_number(value: Any) -> float | None:
    """Return a finite number, also from text such as `$1,400`, or None if `value` is anything else."""
    return _parse_text(value) if isinstance(value, str) else _convert_number(value)


@lru_cache(1024)
def _parse_text(text: str) -> float | None:
    column = parse_scalars([{"value": text}], AttributeParser(LogOptions(decimal="."), None)).get("value", pa.nulls(1))
    return _convert_number(column[0].as_py())


def _convert_number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, Number):
        return None
    number = float(str(value))  # An integer that is too large becomes infinite.
    return number if math.isfinite(number) else None
