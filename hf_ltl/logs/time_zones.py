"""Time zones, as tables of UTC offsets that convert arrays of times.

Times are in microseconds since 1970. UTC offsets are in minutes.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import InputError, suggest_names

MINUTE = 60_000_000

_TABLE_SECONDS = range(-70 * 31_557_600, 230 * 31_557_600, 6 * 86_400)  # 1900 to 2200. No offset lasts under 6 days.
_MIN_INFERRED_PERIOD = 6 * 1440 * MINUTE
_OFFSET_RANGE = 4096  # exceeds the difference of any two offsets


@dataclass(frozen=True)
class TimeZone:
    """A piecewise constant UTC offset.

    Attributes:
        transitions: The times at which the offset changes, in ascending order.
        offsets: The offset before each transition, and then the one after the last.
        name: The IANA name, or None if the offsets were inferred from a log.
    """

    transitions: tuple[int, ...] = ()
    offsets: tuple[int, ...] = (0,)
    name: str | None = None

    def find_offsets(self, times: NDArray) -> NDArray[np.int64]:
        """Return the offset at each of `times`, which are in UTC."""
        return self._offsets[self._transitions.searchsorted(times, "right")]

    def find_local_offsets(self, local_times: NDArray) -> NDArray[np.int64]:
        """Return the offset of each local time. One that a transition repeats or skips has the earlier offset."""
        return self._offsets[self._find_local_periods(local_times)]

    def to_local(self, times: NDArray) -> NDArray[np.int64]:
        """Convert UTC to local time."""
        return times + self.find_offsets(times) * MINUTE

    def to_utc(self, local_times: NDArray) -> NDArray[np.int64]:
        """Return the first instant at which the local time reaches each of `local_times`."""
        periods = self._find_local_periods(local_times)
        period_ends = np.append(self._transitions, np.iinfo(np.int64).max)
        return np.minimum(local_times - self._offsets[periods] * MINUTE, period_ends[periods])

    @property
    def is_ambiguous(self) -> bool:
        """Whether the offset changes more often than in any real zone, as in a log from several zones."""
        return bool((np.diff(self._transitions) < _MIN_INFERRED_PERIOD).any())

    def _find_local_periods(self, local_times: NDArray) -> NDArray[np.intp]:
        local_transitions = self._transitions + np.maximum(self._offsets[:-1], self._offsets[1:]) * MINUTE
        return local_transitions.searchsorted(local_times, "right")

    @cached_property
    def _transitions(self) -> NDArray[np.int64]:
        return np.array(self.transitions, np.int64)

    @cached_property
    def _offsets(self) -> NDArray[np.int64]:
        return np.array(self.offsets, np.int64)


UTC_ZONE = TimeZone(name="UTC")


def check_zone_name(name: str) -> None:
    """Raise an `InputError` with the nearest names, unless `name` is an IANA time zone."""
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError, TypeError:
        if re.search(r"[-+]\s*\d", str(name)):  # The nearest names would be such as Etc/GMT+1, whose sign is inverted.
            raise InputError(
                f"{name!r:.60} is an offset, which has no clock changes. Name a zone, such as Europe/Rome"
            ) from None
        names = sorted(available_timezones())
        city = str(name).rpartition("/")[2].replace(" ", "_").casefold()
        matches = [candidate for candidate in names if candidate.rpartition("/")[2].casefold() == city]
        raise InputError(
            f"unknown time zone {name!r:.60}; the nearest IANA names are {suggest_names(str(name), matches or names)}"
        ) from None


@cache
def load_time_zone(name: str) -> TimeZone:
    """Tabulate the IANA zone `name` from 1900 to 2200. Outside those years, its offset is taken to be constant."""
    zone = ZoneInfo(name)

    def get_offset(seconds: int) -> timedelta:
        return datetime.fromtimestamp(seconds, zone).utcoffset() or timedelta()

    samples = [(seconds, get_offset(seconds)) for seconds in _TABLE_SECONDS]
    transitions = []
    offsets = [samples[0][1]]
    for (start, offset), (end, next_offset) in pairwise(samples):
        if offset != next_offset:
            index = bisect_left(range(start, end), True, key=lambda seconds: get_offset(seconds) == next_offset)
            transitions.append((start + index) * 1_000_000)
            offsets.append(next_offset)
    return TimeZone(tuple(transitions), tuple(round(offset / timedelta(minutes=1)) for offset in offsets), name)


def infer_time_zone(times: NDArray[np.int64], offsets: NDArray) -> TimeZone:
    """Infer a zone from the first and the last event of each day. A transition is halfway between two of them.

    Args:
        times: `(num_events,)` in UTC, in any order and with none missing.
        offsets: `(num_events,)` each event's offset.

    Returns:
        The zone, which keeps the last event's offset from then on.
    """
    if not len(offsets) or offsets.min() == offsets.max():
        return TimeZone(offsets=(int(offsets[0]) if len(offsets) else 0,))
    minutes = times // MINUTE
    keys = minutes * _OFFSET_RANGE + offsets + _OFFSET_RANGE // 2
    days = (minutes - minutes.min()) // 1440
    first_keys = np.full(days.max() + 1, keys.max())
    last_keys = np.full(days.max() + 1, keys.min())
    np.minimum.at(first_keys, days, keys)
    np.maximum.at(last_keys, days, keys)
    minutes, shifted_offsets = np.divmod(np.union1d(first_keys, last_keys), _OFFSET_RANGE)
    changes = np.flatnonzero(np.diff(shifted_offsets))
    transitions = (minutes[changes] + minutes[changes + 1] + 1) // 2 * MINUTE
    period_offsets = shifted_offsets[np.append(changes, -1)] - _OFFSET_RANGE // 2
    return TimeZone(tuple(transitions.tolist()), tuple(period_offsets.tolist()))
