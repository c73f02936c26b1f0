"""`EventLog`, the columnar representation of cases, events, times and attributes that every package uses."""

import hashlib
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import batched, chain, pairwise
from numbers import Real
from typing import Self
from uuid import uuid4

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy from datasets import Dataset, DatasetInfo

from hf_ltl.errors import InputError, LogError, suggest_names
from hf_ltl.logs.arrays import encode_dictionary, to_arrow, to_numpy, to_string_array
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.logs.time_zones import TimeZone
from hf_ltl.options import format_option

NO_TIME = np.iinfo(np.int64).min  # numpy's NaT
DESCRIPTION_PREFIX = "An event log, read by hf-ltl with "  # precedes the JSON options in a Dataset's description
EVENT_TIMES = "timestamps"  # the name of the event times among `naive_columns`
TIMESTAMP_TYPE = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class ParseMetadata:
    """What a reader detected, skipped and assumed.

    Attributes:
        columns: The column name for each role, such as `"timestamp"`.
        skipped: Counts of skipped items by reason, such as `{"empty traces": 2}`.
        options: The given options plus the detected ones, with which to read a later export.
        date_ambiguity_message: Set if day and month are ambiguous. The event order is then valid, but not durations.
        warnings: Assumptions that can affect a verdict.
        naive_columns: The attributes, and `EVENT_TIMES`, whose times state no zone and stand as if they were in UTC.
        time_zone: For a log that is derived from another, the zone of that one.
        is_transcript: Whether an event's attributes are its own, like a call's arguments, and are not carried forward.
        has_times_of_day: Whether the times are known to be instants, even if all of them are midnights.
    """

    columns: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    options: LogOptions | None = None
    date_ambiguity_message: str | None = None
    warnings: tuple[str, ...] = ()
    naive_columns: frozenset[str] = frozenset()
    time_zone: TimeZone | None = None
    is_transcript: bool = False
    has_times_of_day: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """A log as columns with an entry per case, and columns with the concatenated events of all cases.

    Times are microseconds since 1970 in UTC, or `NO_TIME`. A case has no event if its first activity has only started.
    """

    ids: pa.Array
    """The case ids, of shape (num_cases,)."""
    case_offsets: NDArray[np.int64]
    """The index of each case's first event, followed by num_events, of shape (num_cases + 1,)."""
    activities: pa.DictionaryArray
    """The activity names, of shape (num_events,)."""
    times: NDArray[np.int64] | None = None
    """The event times, of shape (num_events,)."""
    utc_offset_minutes: NDArray[np.int16] | None = None
    """The minutes by which each event's local time is ahead of UTC, of shape (num_events,)."""
    attributes: Mapping[str, pa.Array] = field(default_factory=dict)
    """Columns of shape (num_events,), by name."""
    case_attributes: Mapping[str, pa.Array] = field(default_factory=dict)
    """Columns of shape (num_cases,), by name."""
    last_started: NDArray[np.int64] | None = None
    """The time of an activity start after each case's last event, of shape (num_cases,)."""
    metadata: ParseMetadata = ParseMetadata()

    @classmethod
    def from_traces(cls, ids: Sequence[str], traces: Sequence[Sequence[str]], times: NDArray | None = None) -> Self:
        """Build a log without attributes.

        Args:
            ids: Each case's id.
            traces: Each case's activities.
            times: The times of the concatenated events in microseconds, of shape (num_events,).

        Returns:
            The log.
        """
        activities = to_string_array(list(chain.from_iterable(traces))).dictionary_encode()
        return cls(to_string_array(ids), np.cumsum([0, *map(len, traces)]), activities, times)

    @classmethod
    def create_empty(cls, skipped: dict[str, int] | None = None) -> Self:
        """Return a log without cases, with `skipped` in its metadata."""
        return replace(cls.from_traces([], []), metadata=ParseMetadata(skipped=skipped or {}))

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[list[str]]:
        return iter(self.traces)

    def __repr__(self) -> str:
        return f"EventLog({len(self):,} cases)"

    @cached_property
    def case_ids(self) -> list[str]:
        return self.ids.to_pylist()

    @cached_property
    def traces(self) -> list[list[str]]:
        """Each case's activities."""
        names, codes = encode_dictionary(self.activities)
        events = np.array(list(map(sys.intern, names.to_pylist())), object)[codes].tolist()
        return [events[start:end] for start, end in pairwise(self.case_offsets.tolist())]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each case's number of events, of shape (num_cases,)."""
        return np.diff(self.case_offsets)

    def counts(self) -> dict[str, int]:
        """Return the numbers of `cases`, `events`, distinct `activities` and `variants`."""
        variants = set(map(tuple, self.traces))
        return {
            "cases": len(self),
            "events": len(self.activities),
            "activities": len(set(chain.from_iterable(variants))),
            "variants": len(variants),
        }

    def select(self, case_indices: Sequence[int] | NDArray, lengths: NDArray | None = None) -> Self:
        """Select cases, or their prefixes.

        Args:
            case_indices: The cases to select, of shape (num_selected,). Repeats are allowed.
            lengths: The prefix lengths, of shape (num_selected,). If given, `last_started` is dropped.

        Returns:
            A log with the cases in the order of `case_indices`.
        """
        case_indices = np.asarray(case_indices, np.int64)
        last_started = self.last_started if lengths is None else None
        if lengths is None:
            lengths = self.case_offsets[case_indices + 1] - self.case_offsets[case_indices]
        event_indices = concatenate_ranges(self.case_offsets[case_indices], lengths)
        arrow_cases = to_arrow(case_indices)
        arrow_events = to_arrow(event_indices)
        return replace(
            self,
            ids=self.ids.take(arrow_cases),
            case_offsets=np.r_[0, lengths.cumsum()],
            activities=self.activities.take(arrow_events),
            times=None if self.times is None else self.times[event_indices],
            utc_offset_minutes=None if self.utc_offset_minutes is None else self.utc_offset_minutes[event_indices],
            attributes={name: column.take(arrow_events) for name, column in self.attributes.items()},
            case_attributes={name: column.take(arrow_cases) for name, column in self.case_attributes.items()},
            last_started=None if last_started is None else last_started[case_indices],
        )

    def drop_repeated_cases(self) -> Self:
        """Return the first case with each id. A training case is repeated only to give it more weight."""
        first_indices = np.unique(encode_dictionary(self.ids)[1], return_index=True)[1]
        return self if len(first_indices) == len(self) else self.select(first_indices)

    def drop_empty_cases(self) -> Self:
        """Return the log without its empty cases, which can be neither checked nor trained on."""
        return self if self.lengths.all() else self.select(np.flatnonzero(self.lengths))

    def select_ending_in(self, activities: Sequence[str]) -> Self:
        """Select cases by their last activity.

        Args:
            activities: The end activities to keep.

        Returns:
            The selected cases. Their metadata records `activities` and the number of skipped cases.

        Raises:
            LogError: If one of `activities` is not in the log, or no case is selected.
        """
        option = format_option("end_activities", flag="--end-activity")
        known_names = sorted(set(chain.from_iterable(self.traces)))
        activities = [name if name in known_names else normalize_spaces(name) for name in activities]
        for name in activities:
            if name not in known_names:
                raise LogError(
                    f"{option} {name!r} is not in the log. The nearest are {suggest_names(name, known_names)}"
                )
        case_indices = [index for index, trace in enumerate(self.traces) if trace and trace[-1] in activities]
        if not case_indices:
            raise LogError(f"no case ends in {' or '.join(map(repr, activities))}. Set {option} to another activity")
        skipped = dict(self.metadata.skipped)
        if len(case_indices) < len(self):
            skipped["cases that end in another activity"] = len(self) - len(case_indices)
        options = replace(self.metadata.options or LogOptions(), end_activities=activities)
        return replace(self.select(case_indices), metadata=replace(self.metadata, skipped=skipped, options=options))

    def sort_by_start(self) -> NDArray[np.intp]:
        """Return the case indices, stably sorted by start time. Cases without any time come first."""
        if self.times is None:
            return np.arange(len(self))
        return np.argsort(get_earliest_times(self.times, self.case_offsets), kind="stable")

    def split(self, test_size: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Split the cases chronologically.

        Args:
            test_size: The fraction of the cases to hold out. They are those that start last.

        Returns:
            The indices of the training cases and of the test cases, both sorted by start time.

        Raises:
            InputError: If `test_size` is not in [0, 1), or leaves no training case.
        """
        if not isinstance(test_size, Real) or not 0 <= test_size < 1:
            raise InputError(
                f"{format_option('test_size')} is a fraction of the cases, at least 0 and below 1, such as 0.2. "
                f"Got {test_size!r}"
            )
        # In floating point, 10 * (1 - 0.9) is just below 1.
        test_fraction = Fraction(float(test_size)).limit_denominator(10**9)
        train_count = math.floor(len(self) * (1 - test_fraction))
        if not train_count:
            option = format_option("test_size", float(test_size))
            raise InputError(f"{option} leaves none of the log's {len(self)} cases to train on")
        order = self.sort_by_start()
        return order[:train_count], order[train_count:]

    def compute_fingerprint(self) -> str:
        """Return a hash of the case ids and activities in order of start time. It is independent of the file format."""
        digest = hashlib.sha256()
        for cases in batched(self.sort_by_start().tolist(), 10_000, strict=False):
            digest.update(json.dumps([(self.case_ids[case], self.traces[case]) for case in cases]).encode())
        return digest.hexdigest()

    def check_durations(self) -> None:
        """Check that the times are valid as durations, and not only as an order.

        Raises:
            LogError: If the order of day and month is ambiguous.
        """
        if self.metadata.date_ambiguity_message:
            raise LogError(self.metadata.date_ambiguity_message)

    def to_dataset(self) -> Dataset:
        """Convert the log to a `Dataset`.

        Returns:
            A row per case. Columns for which the log has no data are omitted.

        Raises:
            LogError: If the order of day and month is ambiguous.
        """
        self.check_durations()

        def group_by_case(column: pa.Array) -> pa.Array:
            return pa.ListArray.from_arrays(to_arrow(self.case_offsets.astype(np.int32)), _to_plain_type(column))

        columns = {"case_id": _to_plain_type(self.ids), "activities": group_by_case(self.activities)}
        if self.times is not None:
            columns["timestamps"] = group_by_case(to_timestamp_array(self.times))
        if self.utc_offset_minutes is not None:
            columns["utc_offsets"] = group_by_case(to_arrow(self.utc_offset_minutes))
        for name, values, convert_column in (
            ("attributes", self.attributes, group_by_case),
            ("case_attributes", self.case_attributes, _to_plain_type),
        ):
            if values:
                columns[name] = pa.StructArray.from_arrays(list(map(convert_column, values.values())), list(values))
        if self.last_started is not None:
            columns["last_started"] = to_timestamp_array(self.last_started)
        # A column, unlike the description, survives indexing by row, `to_parquet` and the Hub.
        if naive_columns := self.metadata.naive_columns & {*columns, *self.attributes, *self.case_attributes}:
            columns["naive_columns"] = pa.repeat(sorted(naive_columns), len(self))
        if self.metadata.is_transcript:
            columns["is_transcript"] = pa.repeat(True, len(self))
        options = self.metadata.options
        info = DatasetInfo(DESCRIPTION_PREFIX + json.dumps(asdict(options)) if options else "")
        # Without a fingerprint, Dataset makes one by pickling the whole table.
        return Dataset(pa.table(columns), info, fingerprint=uuid4().hex)


def concatenate_ranges(starts: NDArray, lengths: NDArray) -> NDArray[np.int64]:
    """Concatenate `range(start, start + length)` for each pair of `starts` and `lengths`.

    Args:
        starts: The first index of each range, of shape (num_ranges,).
        lengths: The length of each range, of shape (num_ranges,).

    Returns:
        Indices of shape (lengths.sum(),).
    """
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def get_latest_times(times: NDArray[np.int64], case_offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each case's latest time.

    Args:
        times: The event times, of shape (num_events,).
        case_offsets: The index of each case's first event, followed by num_events, of shape (num_cases + 1,).

    Returns:
        Times of shape (num_cases,), with `NO_TIME` for a case without any.
    """
    has_events = case_offsets[:-1] < case_offsets[1:]
    return np.where(has_events, np.maximum.reduceat(np.append(times, NO_TIME), case_offsets[:-1]), NO_TIME)


def get_earliest_times(times: NDArray[np.int64], case_offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each case's earliest time, or `NO_TIME`. The arguments are those of `get_latest_times`."""
    return -get_latest_times(-times, case_offsets)  # -NO_TIME overflows to NO_TIME


def shift_times(times: NDArray[np.int64], minutes: NDArray) -> NDArray[np.int64]:
    """Add UTC offsets to times. This converts UTC to local time, and negated offsets convert it back.

    Args:
        times: Microseconds of shape (num_times,).
        minutes: Offsets that broadcast to that shape.

    Returns:
        The shifted times. `NO_TIME` is preserved.
    """
    return np.where(times == NO_TIME, NO_TIME, times + minutes * np.int64(60_000_000))


def to_timestamp_array(times: NDArray[np.int64]) -> pa.Array:
    """Convert microseconds to Arrow timestamps in UTC, with null for `NO_TIME`."""
    return to_arrow(times, times != NO_TIME).cast(TIMESTAMP_TYPE)


def to_microseconds(column: pa.Array) -> NDArray[np.int64]:
    """Convert any column of timestamps or dates to microseconds, with `NO_TIME` for null."""
    times = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
    return to_numpy(times.cast(pa.int64()), NO_TIME)


def _to_plain_type(column: pa.Array) -> pa.Array:
    is_text = pa.types.is_dictionary(column.type) or pa.types.is_large_string(column.type)
    return column.cast(pa.string()) if is_text else column
