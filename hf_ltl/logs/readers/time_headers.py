"""Normalization of time column headers to the spellings that `time_kinds` recognizes."""

import re
from collections.abc import Sequence

from hf_ltl.logs.readers.time_kinds import HeaderRank, ValueKind, classify_values, rank_header

_START_WORDS = frozenset(["start", "started", "begin", "begun", "began"])
_END_WORDS = frozenset(["end", "ended", "finish", "finished", "stop", "stopped", "complete", "completed", "completion"])
_TIME_WORDS = frozenset(["time", "timestamp", "stamp", "datetime", "date", "ts", "dt", "at", "on"])
_NEUTRAL_WORDS = frozenset(["event", "activity", "task", "step", "actual", "of", "utc", "gmt", "local"])


def get_standard_header(name: str, values: Sequence[str], all_names: Sequence[str]) -> str:
    """Return the header by which to rank a column as the event time.

    Args:
        name: The column's own header.
        values: Its first values.
        all_names: Every header of the table.

    Returns:
        `end time` for `time_end` and the like, `clock` for `Posted At` beside `Posted On`, or else `name`.
    """
    words = _split_words(name)
    if words[-1:] == ["at"] and classify_values("clock", values) is ValueKind.TIME_OF_DAY:
        date_headers = ([*words[:-1], "on"], [*words[:-1], "date"])
        if any(_split_words(other) in date_headers for other in all_names):
            return "clock"
    if rank_header(name) is not HeaderRank.UNRECOGNIZED or _TIME_WORDS.isdisjoint(words):
        return name
    match [word for word in words if word not in _TIME_WORDS | _NEUTRAL_WORDS]:
        case [word] if word in _END_WORDS | _START_WORDS and classify_values(name, values) is not ValueKind.OTHER:
            suffix = "date" if classify_values(name, values) is ValueKind.DATE else "time"
            return f"{'end' if word in _END_WORDS else 'start'} {suffix}"
    return name


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
