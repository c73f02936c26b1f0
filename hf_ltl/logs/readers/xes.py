"""Reader for XES. Depth 1 is the log, 2 a trace, 3 a trace's attribute or event, and 4 an event's attribute."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import repeat
from typing import TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import (
    decode_dictionary,
    encode_dictionary,
    to_arrow,
    to_dictionary_array,
    to_numpy,
    to_string_array,
)
from hf_ltl.logs.assembly import ParsedAttribute, RawEvents, assemble_log
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.options import NAME_SEPARATOR, LogOptions
from hf_ltl.logs.readers.names import format_names
from hf_ltl.logs.readers.object_centric import XML_SECTIONS, create_ocel_error
from hf_ltl.logs.readers.xml_tags import StartTags, iter_start_tags
from hf_ltl.logs.spaces import normalize_spaces
from hf_ltl.logs.times import parse_times
from hf_ltl.logs.values import encode_labels
from hf_ltl.options import format_option
lazy from hf_ltl.logs.attributes import AttributeParser, RawColumn

MAX_ATTRIBUTE_KEYS = 1000  # each key needs a column with one entry per event

_LIFECYCLE_KEY = "lifecycle:transition"
_INSTANCE_KEY = "concept:instance"
_TRACE_DEPTH = 2
_EVENT_DEPTH = 3


class _DistinctTags:
    """The element name, `key` and `value` of each distinct start tag of a chunk."""

    def __init__(self, tags: StartTags) -> None:
        def get_xml_attribute(name: str) -> pa.Array:
            return to_string_array(list(map(dict.get, tags.attributes, repeat(name), repeat(""))))

        self.names, self.name_codes = encode_dictionary(to_string_array(tags.names))
        self.keys, self.key_codes = encode_dictionary(get_xml_attribute("key"))
        self.values = get_xml_attribute("value")
        self.local_names = np.array([name.rpartition(":")[2] for name in self.names.to_pylist()], object)

    def has_name(self, *names: str) -> NDArray[np.bool_]:
        """Return for each distinct tag whether its name, without a namespace prefix, is in `names`."""
        return np.array([name in names for name in self.local_names], bool)[self.name_codes]


class _ElementTable:
    """The traces or the events of a log, with the attributes that are their direct children.

    Args:
        depth: The depth of the elements.
        selected_keys: The attributes whose values are stored, or None for all.
    """

    def __init__(self, depth: int, selected_keys: Collection[str] | None) -> None:
        self.depth = depth
        self.selected_keys = selected_keys
        self.row_count = 0
        self.types_by_key: dict[str, set[str]] = {}  # every key, with its declared types
        self.chunks_by_key: dict[str, list[tuple[NDArray, pa.Array]]] = defaultdict(list)  # row indices and values

    def add_chunk(self, tags: StartTags, distinct: _DistinctTags, is_element: NDArray, is_inside: NDArray) -> NDArray:
        """Append a row for each tag in `is_element`. Return for each tag the index of the latest row."""
        row_indices = is_element.cumsum(dtype=np.int32) + (self.row_count - 1)
        self.row_count += int(np.count_nonzero(is_element))
        child_indices = np.flatnonzero(is_inside & (tags.depths == self.depth + 1))
        key_codes = distinct.key_codes[tags.codes[child_indices]]
        for key_code in np.flatnonzero(np.bincount(key_codes)).tolist():
            key = distinct.keys[key_code].as_py()
            if not key:
                continue
            self.types_by_key.setdefault(key, set())
            if len(self.types_by_key) > MAX_ATTRIBUTE_KEYS:
                raise LogError(f"the log has over {MAX_ATTRIBUTE_KEYS:,} different attributes, which is the limit")
            if self.selected_keys is None or key in self.selected_keys:
                tag_indices = child_indices[np.flatnonzero(key_codes == key_code)]
                used_tags, codes = encode_dictionary(to_arrow(tags.codes[tag_indices]))
                self.types_by_key[key].update(distinct.local_names[np.unique(distinct.name_codes[to_numpy(used_tags)])])
                values = to_dictionary_array(distinct.values.take(used_tags), codes)
                self.chunks_by_key[key].append((row_indices[tag_indices], values))
        return row_indices

    def build_column(self, key: str, rows: NDArray) -> pa.DictionaryArray:
        """Return the value of the attribute `key` for each of `rows`, or null."""
        values = to_string_array([])
        codes = np.full(self.row_count, -1, np.int32)
        if self.chunks_by_key[key]:
            row_chunks, value_chunks = zip(*self.chunks_by_key[key], strict=True)
            values, value_codes = encode_dictionary(pa.chunked_array(value_chunks))
            codes[np.concatenate(row_chunks)] = value_codes
        return to_dictionary_array(values, codes[rows])

    def require_key(self, key: str, element_name: str, option_name: str) -> None:
        if key not in self.types_by_key:
            raise LogError(
                f"no {element_name} has a value for the attribute {key!r}. Name one with the "
                f"{format_option(option_name)} option. There are: {format_names(self.types_by_key) or 'none'}"
            )


def read_xes(text: TextIO, options: LogOptions, attributes: bool) -> EventLog:
    """Read an XES document.

    Args:
        text: The decoded file.
        options: How to read the log.
        attributes: Whether to read the attributes too.

    Returns:
        The log, which may be empty.

    Raises:
        LogError: If the document is malformed, is not XES or exceeds a limit, if it lacks an attribute that `options`
            names, or if its times cannot be read.
    """
    case_key = options.case or "concept:name"
    activity_keys = options.activity or ("concept:name",)
    time_key = None if options.ignores_time else options.timestamp or "time:timestamp"
    event_keys = {*activity_keys, time_key or "", _LIFECYCLE_KEY, _INSTANCE_KEY}
    traces = _ElementTable(_TRACE_DEPTH, None if attributes else {case_key})
    events = _ElementTable(_EVENT_DEPTH, None if attributes else event_keys)
    trace_indices, line_numbers, skipped = _scan_document(text, traces, events)
    pa.default_memory_pool().release_unused()
    if events.row_count:
        for key in activity_keys:
            events.require_key(key, "event", "activity")
        if options.case:
            traces.require_key(case_key, "trace", "case")
        if options.timestamp and time_key:
            events.require_key(time_key, "event", "timestamp")

    activity_parts = [
        encode_labels(events.build_column(key, np.arange(events.row_count)), missing_pattern="")
        for key in activity_keys
    ]
    rows = np.flatnonzero(activity_parts[0][1] >= 0)
    trace_rows, case_indices = np.unique(trace_indices[rows], return_inverse=True)
    skipped += Counter(
        {"empty traces": traces.row_count - len(trace_rows), "events without an activity": events.row_count - len(rows)}
    )
    if not len(rows):
        return EventLog.create_empty(dict(skipped))
    case_ids = decode_dictionary(*encode_labels(traces.build_column(case_key, trace_rows), missing_pattern=""))
    if case_ids.null_count:
        case_ids = to_string_array([name or f"trace {number}" for number, name in enumerate(case_ids.to_pylist(), 1)])

    def locate_row(row: int) -> str:
        return f"line {line_numbers[rows[row]]}"

    time_candidates = []
    if time_key in events.types_by_key:
        time_candidates = parse_times(events.build_column(time_key, rows), options.date_format, locate_row)
    activity_parts = [(names, codes[rows]) for names, codes in activity_parts]
    roles = {
        "case": case_key,
        "activity": NAME_SEPARATOR.join(activity_keys),
        "timestamp": time_key if time_candidates else None,
    }
    raw_events = RawEvents(
        case_ids, case_indices, activity_parts, time_candidates, locate_row, roles, skipped, is_document=True
    )
    if options.lifecycle != "all" and _LIFECYCLE_KEY in events.types_by_key and _LIFECYCLE_KEY not in activity_keys:
        raw_events.columns["lifecycle"] = _LIFECYCLE_KEY
        raw_events.lifecycle = events.build_column(_LIFECYCLE_KEY, rows)
        if _INSTANCE_KEY in events.types_by_key:
            raw_events.instance_ids = events.build_column(_INSTANCE_KEY, rows)
    if attributes:
        tables: list[tuple[_ElementTable, NDArray, Collection[str | None]]]
        tables = [(events, rows, {*activity_keys, time_key}), (traces, trace_rows, {case_key})]
        raw_events.parse_attributes = partial(_parse_attributes, tables)
    return assemble_log(raw_events, options)


def _parse_attributes(
    tables: list[tuple[_ElementTable, NDArray, Collection[str | None]]], parser: AttributeParser
) -> Iterator[ParsedAttribute]:
    """Each of `tables` comes with its rows to keep, and with the keys that have another role."""
    column_labels: list[tuple[str, bool]] = []  # each column's name, and whether it belongs to the case

    def generate_columns() -> Iterator[RawColumn]:
        for table, rows, role_keys in tables:
            for key, declared_types in table.types_by_key.items():
                if key in role_keys:
                    continue
                name = normalize_spaces(key)
                if parser.options.is_legacy or name in table.types_by_key:
                    name = key
                column_labels.append((name, table.depth == _TRACE_DEPTH))
                yield RawColumn(name, table.build_column(key, rows), declared_types)
                del table.chunks_by_key[key]  # frees memory for the next column
                pa.default_memory_pool().release_unused()

    columns = parser.parse_columns(generate_columns())
    for name, is_case_attribute in column_labels:
        column = columns.pop(0)
        if column is not None:
            yield name, column, is_case_attribute


def _scan_document(text: TextIO, traces: _ElementTable, events: _ElementTable) -> tuple[NDArray, NDArray, Counter[str]]:
    """Fill `traces` and `events`. Return each event's trace index and line number, and the skipped counts."""
    trace_indices = [np.zeros(0, np.int32)]
    line_numbers = [np.zeros(0, np.int32)]
    skipped = Counter[str]()
    in_trace = np.zeros(1, bool)
    in_event = np.zeros(1, bool)
    for tags in iter_start_tags(text):
        distinct = _DistinctTags(tags)
        if tags.depths[:1].tolist() == [1] and not distinct.has_name("log")[tags.codes[0]]:
            raise LogError(f"this is no XES log: it starts with <{tags.names[0][:40]}>, not <log>")
        if distinct.has_name(*XML_SECTIONS)[tags.codes[tags.depths == _TRACE_DEPTH]].any():
            raise create_ocel_error()
        is_trace = (tags.depths == _TRACE_DEPTH) & distinct.has_name("trace")[tags.codes]
        is_any_event = distinct.has_name("event")[tags.codes]
        in_trace = _forward_fill(is_trace, tags.depths <= _TRACE_DEPTH, in_trace[-1])
        is_event = (tags.depths == _EVENT_DEPTH) & is_any_event & in_trace[1:]
        in_event = _forward_fill(is_event, tags.depths <= _EVENT_DEPTH, in_event[-1])
        trace_indices.append(traces.add_chunk(tags, distinct, is_trace, in_trace[1:])[is_event])
        events.add_chunk(tags, distinct, is_event, in_event[1:])
        line_numbers.append(tags.line_numbers[is_event])
        skipped["events outside any trace"] += int(((tags.depths == _TRACE_DEPTH) & is_any_event).sum())
    return np.concatenate(trace_indices), np.concatenate(line_numbers), skipped


def _forward_fill(values: NDArray, is_source: NDArray, initial: np.bool_) -> NDArray[np.bool_]:
    """Return `initial`, followed for each index by the value at the latest index where `is_source` is true."""
    return np.repeat(np.r_[initial, values[is_source]], np.diff(np.r_[-1, np.flatnonzero(is_source), len(values)]))
