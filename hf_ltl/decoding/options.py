"""The decoding configuration."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from math import inf
from numbers import Integral
from typing import Any

from hf_ltl.errors import InputError, suggest_names
from hf_ltl.logic.syntax.durations import parse_window
from hf_ltl.logs.local_time import DAY, SECOND
from hf_ltl.options import format_option

DEFAULT_HORIZON = 7 * DAY
MAX_HORIZON_DAYS = 3650
DECODINGS = ("consensus", "greedy", "sample", "beam")
_MIN_INTEGER_VALUES = {"max_events": 0, "num_samples": 1, "num_beams": 1, "num_alternatives": 0, "seed": -inf}
_MAX_ROWS_PER_REQUEST = 50_000  # Minimum Bayes risk decoding is quadratic in the number of samples.


@dataclass(frozen=True)
class DecodingOptions:
    """How suffixes are decoded.

    Args:
        decoding: "consensus" for minimum Bayes risk decoding, "greedy", "sample" or "beam".
        enforce: Whether to mask the choices after which the rules cannot be satisfied.
        max_events: The maximum length of a suffix. Defaults to the length of the longest training case.
        num_samples: The number of samples for "consensus", and for the risk forecast.
        num_beams: The beam width for "beam".
        num_alternatives: The number of candidate suffixes that a prediction lists.
        temperature: The sampling temperature.
        seed: The random seed.

    Raises:
        InputError: If a value has the wrong type or is out of range.
    """

    decoding: str = "consensus"
    enforce: bool = True
    max_events: int | None = None
    num_samples: int = 64
    num_beams: int = 4
    num_alternatives: int = 3
    temperature: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.decoding not in DECODINGS:
            raise InputError(f"unknown decoding {self.decoding!r}; choose one of {', '.join(DECODINGS)}")
        for name, min_value in _MIN_INTEGER_VALUES.items():
            value = getattr(self, name)
            if value is None and name == "max_events":
                continue
            if not isinstance(value, Integral):
                raise InputError(f"{format_option(name)} must be an integer, not {value!r}")
            if int(value) < min_value:
                raise InputError(f"{format_option(name)} must be {min_value} or more, not {value}")
            object.__setattr__(self, name, int(value))  # A numpy integer must give the same random key as an int.
        for name in ("num_samples", "num_beams"):
            value = getattr(self, name)
            if value > _MAX_ROWS_PER_REQUEST:
                raise InputError(f"{format_option(name)} can be at most {_MAX_ROWS_PER_REQUEST:,}, not {value:,}")
        if not 1e-6 <= self.temperature < inf:
            raise InputError(
                f"{format_option('temperature')} must be 1e-6 or more, not {self.temperature}; or choose greedy"
            )

    def override(self, other_names: Sequence[str] = (), /, **options: Any) -> DecodingOptions:
        """Return a copy with the fields in `options` replaced. A misspelt name may be one of `other_names`.

        Raises:
            InputError: If a name is no field, or a value is invalid.
        """
        field_names = [field.name for field in fields(self)]
        if unknown_names := [name for name in options if name not in field_names]:
            suggestions = suggest_names(unknown_names[0], [*field_names, *other_names])
            raise InputError(f"unknown option {unknown_names[0]!r}; the nearest are {suggestions}")
        return replace(self, **options)

    @property
    def rows_per_request(self) -> int:
        """The maximum number of distinct sequences that one prefix has in a decoding step."""
        return {"consensus": self.num_samples, "beam": self.num_beams}.get(self.decoding, 1)

    @property
    def for_samples(self) -> DecodingOptions:
        """A copy that generates `num_samples` samples for each prefix."""
        return replace(self, decoding="consensus")


def parse_horizon(horizon: str | timedelta | None) -> int:
    """Convert a duration such as `"7d"` or `"36h"` to microseconds. None gives the default.

    Raises:
        InputError: If `horizon` is no duration from one second to `MAX_HORIZON_DAYS`.
    """
    if horizon is None:
        return DEFAULT_HORIZON
    microseconds = 0
    if isinstance(horizon, timedelta):
        microseconds = horizon // timedelta(microseconds=1)
    else:
        with suppress(InputError):
            window = parse_window(str(horizon)[:200])
            microseconds = (window.upper or 0) if window.is_plain and not window.lower else 0
    if not SECOND <= microseconds <= MAX_HORIZON_DAYS * DAY:
        raise InputError(
            f"{format_option('horizon')} must be a duration such as 7d or 36h, of at most {MAX_HORIZON_DAYS}d, "
            f"not {horizon!r:.60}"
        )
    return microseconds
