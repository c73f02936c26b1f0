"""Options for reading a log."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from hf_ltl.errors import InputError, LogError
from hf_ltl.logs.time_zones import check_zone_name
from hf_ltl.options import format_option

NAME_SEPARATOR = "+"  # between the attributes of one activity, as in an XES classifier, or of one time
LEGACY_READER = 1  # the reader_version of models in storage formats 1 and 2
CURRENT_READER = 2

_CHOICES: dict[str, tuple[str | int, ...]] = {
    "lifecycle": ("fold", "all"),
    "order": ("time", "document"),
    "decimal": (".", ","),
    "reader_version": (LEGACY_READER, CURRENT_READER),
}
_DETECTED_OPTIONS = ("date_format", "decimal")  # None in a log that was read means that no value needed the option


@dataclass(frozen=True)
class LogOptions:
    """Options for reading a log. Those that are None are detected from the log.

    `LogOptions(**dataclasses.asdict(options))` round-trips through JSON.

    Raises:
        LogError: If an option is not one of its allowed values, or `encoding` or `timezone` is unknown.
    """

    case: str | None = None
    """The column, or XES trace attribute, that names the case."""
    activity: str | Sequence[str] | None = None
    """The column or event attribute that names the activity, or several to join with `+`. Stored as a tuple."""
    timestamp: str | None = None
    """The column or event attribute with the time, `"Date+Time"` for two columns, or `"none"` for file order."""
    encoding: str | None = None
    """The text encoding, where it is not UTF-8 or what an XES file declares."""
    date_format: str | None = None
    """The format of the times, in `strptime` directives."""
    end_activities: str | Sequence[str] | None = None
    """Keep only the cases that end in one of these. Stored as a tuple."""
    lifecycle: str | None = None
    """`"fold"`, the default, makes one event of an activity's start and completion. `"all"` keeps every row."""
    order: str | None = None
    """`"time"`, the default. `"document"` keeps XES events in file order, and never reverses a table's ties."""
    folded: Sequence[str] | None = None
    """Activities to fold even if this log has no completion of them, as stored with a model. Stored as a tuple."""
    decimal: str | None = None
    """The decimal mark, `"."` or `","`, of values such as `1,400` whose own column does not show it."""
    reader_version: int | None = None
    """`1` gives the events, order and attribute values that models in storage formats 1 and 2 were trained on."""
    timezone: str | None = None
    """The IANA zone in which times without a UTC offset are read, and in which all times are written."""

    def __post_init__(self) -> None:
        for field_name in ("activity", "end_activities", "folded"):
            names = getattr(self, field_name)
            if isinstance(names, str):
                names = (names,)
            object.__setattr__(self, field_name, tuple(names or ()) or None)
        for field_name, choices in _CHOICES.items():
            value = getattr(self, field_name)
            if value not in (None, *choices):
                expected = " or ".join(map(repr, choices))
                raise LogError(f"{format_option(field_name)} must be {expected}, not {value!r}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            option = format_option("encoding", self.encoding)
            raise LogError(f"{option} is unknown. Common encodings are cp1252 and utf-16") from None
        if self.timezone is not None:
            try:
                check_zone_name(self.timezone)
            except InputError as error:
                raise LogError(f"{format_option('timezone')}: {error}") from None

    @property
    def ignores_time(self) -> bool:
        """Whether `timestamp` is `"none"`, in any letter case."""
        return self.timestamp is not None and self.timestamp.lower() == "none"

    @property
    def is_legacy(self) -> bool:
        """Whether `reader_version` selects the legacy reader."""
        return self.reader_version == LEGACY_READER


def merge_options(parts: Sequence[LogOptions]) -> LogOptions:
    """Return the options of a log that was concatenated from several.

    Args:
        parts: The options that each log was read with.

    Returns:
        The options on which the parts agree, with the union of their `folded`. `end_activities` marks every case as
        finished, so it is the union only if every part has it.
    """
    merged: dict[str, Any] = {}
    for field in fields(LogOptions):
        values = {getattr(part, field.name) for part in parts}
        if len(values) == 1:
            merged[field.name] = values.pop()
        elif field.name == "folded" or (field.name == "end_activities" and None not in values):
            merged[field.name] = sorted({name for names in values for name in names or ()})
        elif field.name in _DETECTED_OPTIONS and len(values - {None}) == 1:
            merged[field.name] = (values - {None}).pop()
    return LogOptions(**merged)
