"""Recognition of object-centric event logs (OCEL 1 and 2), which have no single case id and are rejected."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import encode_dictionary, matches

XML_SECTIONS = ("events", "objects", "event-types", "object-types")
"""The children of an OCEL file's <log>."""

_MESSAGE = (
    "this is an object-centric log (OCEL), whose events can belong to several objects. Flatten it to a table with a "
    "row per event and object of one type, with that object's id as the case, as pm4py.ocel_flattening does"
)
_HEADER = re.compile("ocel[:_]|ot:", re.IGNORECASE)
_JSON_KEY = re.compile(rb'"(?:ocel:[\w-]+|objectTypes|eventTypes|objectId)"\s*:')
_SQLITE_TABLE = re.compile(rb"event_object|event_map_type|object_map_type|ocel:")
_LIST_CELL = r"""[\[{]\s*(?:['"].*|.*,.*|)[\]}]"""  # as Python and JSON print a list of ids
_SCANNED_BYTES = 1 << 20


def create_ocel_error() -> LogError:
    """Return the error that rejects an object-centric log and says how to flatten it."""
    return LogError(_MESSAGE)


def has_ocel_headers(names: Iterable[str]) -> bool:
    """Return whether any of a table's column `names` is one of OCEL's."""
    return any(_HEADER.match(name) for name in names)


def has_ocel_keys(document: Mapping[str, Any]) -> bool:
    """Return whether the top-level keys of a JSON `document` are those of OCEL."""
    return any(key.startswith("ocel:") or key in ("objectTypes", "eventTypes") for key in document)


def has_list_cells(name: str, column: Any) -> bool:
    """Return whether the case column with this `name` holds lists of object ids."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return True
    if "string" not in str(column.type):
        return False
    pattern = rf"{_LIST_CELL}|\[.*\]|.*[,;].*" if has_ocel_headers([name]) else _LIST_CELL
    return bool(matches(encode_dictionary(column)[0], pattern).any())


def reject_json_and_sqlite(head: bytes, stream: Any) -> None:
    """Reject a JSON document or an SQLite database, with the OCEL error if it is object-centric.

    Args:
        head: The first bytes of `stream`.
        stream: The file. It is read only if it is rejected.

    Raises:
        LogError: If the file is in either format.
    """
    if head.startswith(b"SQLite format 3\0"):
        marker = _SQLITE_TABLE
        message = "this is an SQLite database. Export its table of events as CSV or Parquet"
    elif re.match(rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"', head):
        marker = _JSON_KEY
        message = "this is one JSON document. Write it as JSON Lines, with an object on each line"
    else:
        return
    raise create_ocel_error() if marker.search(stream.read(_SCANNED_BYTES)) else LogError(message)
