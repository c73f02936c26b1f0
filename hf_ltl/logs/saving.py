"""Writing a log as XES or CSV, with the names that pm4py and ProM use."""

import gzip
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_ltl.errors import LogError, add_error_context
from hf_ltl.logs.arrays import decode_dictionary, encode_dictionary, to_arrow
from hf_ltl.logs.dataset import as_log
from hf_ltl.logs.event_log import TIMESTAMP_TYPE, EventLog, shift_times, to_timestamp_array
from hf_ltl.writing import write_bytes

_NAME_KEY = "concept:name"
_TIME_KEY = "time:timestamp"
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_EXTENSIONS = {"Concept": "concept", "Time": "time", "Lifecycle": "lifecycle", "Organizational": "org"}


def save_log(log: Any, path: str | os.PathLike[str]) -> None:
    """Write a log as XES or CSV.

    Args:
        log: A log from `load_log` or `read_log`, or a list of traces.
        path: The output file. It ends in `.xes`, `.csv`, `.xes.gz` or `.csv.gz`.

    Raises:
        LogError: If `path` has another extension or cannot be written, or the format cannot represent `log`.
    """
    file_name = Path(path).name.lower()
    with add_error_context(os.fspath(path)):
        extension = Path(file_name.removesuffix(".gz")).suffix
        serialize = {".xes": _serialize_xes, ".csv": _serialize_csv}.get(extension)
        if serialize is None:
            raise LogError("a log is written as .xes or .csv, either of which may be followed by .gz")
        log = as_log(log)
        log.check_durations()
        if log.metadata.is_transcript and log.attributes:
            raise LogError(
                "in XES and CSV, a call's arguments would be carried forward. Save transcripts with to_parquet"
            )
        case_columns = {_NAME_KEY: log.ids}
        event_columns = {_NAME_KEY: log.activities}
        if log.times is not None:
            event_columns[_TIME_KEY] = _format_iso_times(log.times, log.utc_offset_minutes)
        case_columns |= _rename_reserved_keys(log.case_attributes)
        event_columns |= _rename_reserved_keys(log.attributes)
        content = serialize(log, case_columns, event_columns)
    if file_name.endswith(".gz"):
        content = gzip.compress(content, 6, mtime=0)
    write_bytes(Path(path), content, LogError)


def _rename_reserved_keys(attributes: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    return {f"original {key}" if key in (_NAME_KEY, _TIME_KEY) else key: column for key, column in attributes.items()}


def _format_iso_times(times: np.ndarray, offset_minutes: np.ndarray | None) -> pa.Array:
    """Format each time in ISO 8601, as a local time with its UTC offset."""
    if offset_minutes is None:
        offset_minutes = np.zeros(len(times), np.int16)
    distinct_offsets, codes = encode_dictionary(to_arrow(offset_minutes))
    suffixes = [
        f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
        for minutes in distinct_offsets.to_pylist()
    ]
    local_times = pc.strftime(to_timestamp_array(shift_times(times, offset_minutes)), "%Y-%m-%dT%H:%M:%S")
    return pc.binary_join_element_wise(local_times, pa.array(suffixes, pa.string()).take(codes), "")


def _format_values(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return pc.strftime(column.cast(TIMESTAMP_TYPE), "%Y-%m-%dT%H:%M:%S+00:00")
    text = column.cast(pa.string())
    if not pa.types.is_floating(column.type):
        return text
    text = pc.replace_substring_regex(text, r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\10")  # 1.125 could be read as 1125
    return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")


def _get_xes_type(key: str, column: pa.Array) -> str:
    if key == _TIME_KEY:
        return "date"
    predicates = {
        "date": pa.types.is_timestamp,
        "boolean": pa.types.is_boolean,
        "int": pa.types.is_integer,
        "float": pa.types.is_floating,
    }
    return next((xes_type for xes_type, has_type in predicates.items() if has_type(column.type)), "string")


def _serialize_csv(log: EventLog, case_columns: dict[str, pa.Array], event_columns: dict[str, pa.Array]) -> bytes:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. `encode_labels` removes it."""
    if len(set(log.case_ids)) < len(log) or not log.lengths.all():
        raise LogError("CSV cannot hold two cases of one id, or a case without events. Write .xes")
    case_indices = np.repeat(np.arange(len(log)), log.lengths)
    columns = {f"case:{key}": column.take(case_indices) for key, column in case_columns.items()}
    columns = {f"case:{_NAME_KEY}": None, **event_columns, **columns}

    def format_cells(key: str, column: pa.Array) -> pa.Array:
        is_text = _get_xes_type(key, column) == "string"
        return (
            pc.replace_substring_regex(_format_values(column), "^([-+=@])", r"'\1")
            if is_text
            else _format_values(column)
        )

    header = format_cells("", pa.array(list(columns))).to_pylist()
    table = pa.table([format_cells(key, column) for key, column in columns.items()], header)
    file = io.BytesIO()
    pyarrow.csv.write_csv(table, file)
    return file.getvalue()


def _serialize_xes(log: EventLog, case_columns: dict[str, pa.Array], event_columns: dict[str, pa.Array]) -> bytes:
    def concatenate(*parts: Any) -> pa.Array:
        return pc.binary_join_element_wise(
            *(pc.cast(part, pa.large_string()) for part in (*parts, "")), null_handling="skip"
        )

    events = concatenate("<event>", *(_format_elements(*item) for item in event_columns.items()), "</event>\n")
    case_events = pc.binary_join(
        pa.LargeListArray.from_arrays(log.case_offsets, events), pa.scalar("", pa.large_string())
    )
    traces = concatenate(
        "<trace>", *(_format_elements(*item) for item in case_columns.items()), "\n", case_events, "</trace>\n"
    )
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<log xes.version="1.0" xmlns="http://www.xes-standard.org/">\n'
    for name, prefix in _EXTENSIONS.items():
        head += f'<extension name="{name}" prefix="{prefix}" uri="http://www.xes-standard.org/{prefix}.xesext"/>\n'
    return b"".join([head.encode(), *traces.cast(pa.large_binary()).to_pylist(), b"</log>\n"])


def _format_elements(key: str, column: pa.Array) -> pa.Array:
    """Return an XES attribute element for each value of `column`, or null for a missing value."""
    values, codes = encode_dictionary(_format_values(column))
    texts = values.to_pylist()
    invalid_text = next(filter(_INVALID_XML_CHARACTER.search, (key, *texts)), None)
    if invalid_text is not None:
        raise LogError(f"XML cannot hold the control character in {invalid_text[:60]!r}. Write .csv")
    prefix = f"<{_get_xes_type(key, column)} key={quoteattr(key)} value="
    return decode_dictionary(pa.array([f"{prefix}{quoteattr(text)}/>" for text in texts], pa.large_string()), codes)
