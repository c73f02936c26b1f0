"""The reader for an agent's transcripts. Each transcript is a case, and each tool call is an event."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from hf_ltl.errors import LogError, add_error_context
from hf_ltl.logs.attributes import AttributeParser, RawColumn
from hf_ltl.logs.event_log import TIMESTAMP_TYPE, EventLog, ParseMetadata
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.tool_calls import iter_tool_calls
from hf_ltl.options import format_option

MESSAGES_KEY = "messages"
MAX_ATTRIBUTES = 1000


def read_transcripts(rows: Iterable[tuple[str, Mapping[str, Any]]], options: LogOptions, attributes: bool) -> EventLog:
    """Read transcripts as a log without times.

    Args:
        rows: Each row's location for error messages, and the row, which has `messages`.
        options: `case` names the column of ids, by default `id`. A row without an id gets its number, from 1.
        attributes: Whether to read the calls' scalar arguments, and the rows' other scalar columns.

    Returns:
        The log. A transcript without a call is a case without events.

    Raises:
        LogError: If a row is malformed, or two rows have the same id.
    """
    id_key = options.case or "id"
    locations_by_id: dict[str, str] = {}
    traces = []
    event_values = []
    case_values = []
    for number, (location, row) in enumerate(rows, 1):
        with add_error_context(location):
            if not isinstance(row.get(MESSAGES_KEY), list):
                raise LogError(f"{MESSAGES_KEY!r} must be a list, not {row.get(MESSAGES_KEY)!r:.60}")
            if options.case and options.case not in row:
                raise LogError(f"there is no column {options.case!r} for {format_option('case')}")
            case_id = str(number if row.get(id_key) in (None, "") else row[id_key])
            if case_id in locations_by_id:
                raise LogError(
                    f"the id {case_id!r:.60} is also that of {locations_by_id[case_id]}. "
                    f"Make the ids unique, or name another column with {format_option('case')}"
                )
            calls = list(iter_tool_calls(row[MESSAGES_KEY]))
        locations_by_id[case_id] = location
        traces.append([call.name for call in calls])
        if attributes:
            event_values += [call.arguments for call in calls]
            case_values.append({key: value for key, value in row.items() if key != id_key})
    parser = AttributeParser(options, options.date_format)
    try:
        log = EventLog.from_traces(list(locations_by_id), traces)
        log = replace(
            log, attributes=parse_scalars(event_values, parser), case_attributes=parse_scalars(case_values, parser)
        )
    except UnicodeError:
        raise LogError("a name or a value has an escape for half of a surrogate pair, which is no text") from None
    columns = {"case": id_key, "activity": "tool_calls"}
    metadata = ParseMetadata(columns, parser.skipped, options, warnings=tuple(parser.warnings), is_transcript=True)
    return replace(log, metadata=metadata)


def parse_scalars(records: Sequence[Mapping[str, Any]], parser: AttributeParser) -> dict[str, pa.Array]:
    """Convert one mapping per row to columns, with types inferred as for a table. Only scalars are kept."""
    cells_by_name: dict[str, dict[int, Any]] = {}
    for row, record in enumerate(records):
        for name, value in record.items():
            if isinstance(value, str | Number | date):
                cells_by_name.setdefault(name, {})[row] = value
    if len(cells_by_name) > MAX_ATTRIBUTES:
        raise LogError(f"there are {len(cells_by_name):,} attribute names, and the limit is {MAX_ATTRIBUTES:,}")

    def create_column(name: str, cells: Mapping[int, Any]) -> RawColumn:
        texts = np.full(len(records), None)
        texts[list(cells)] = list(map(str, cells.values()))
        is_float = np.zeros(len(records), bool)
        is_float[[row for row, value in cells.items() if isinstance(value, float)]] = True
        return RawColumn(name, pa.chunked_array([texts.tolist()], pa.string()), is_typed_number=is_float)

    columns = parser.parse_columns(create_column(name, cells) for name, cells in cells_by_name.items())
    return {
        name: column.cast(TIMESTAMP_TYPE) if pa.types.is_timestamp(column.type) else column
        for name, column in zip(cells_by_name, columns, strict=True)
        if column is not None
    }
