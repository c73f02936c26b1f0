"""The reader for JSON Lines, whose objects are events, transcripts, or the rows of a loaded log."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from hf_ltl.errors import LogError
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.object_centric import create_ocel_error, has_ocel_keys
lazy from hf_ltl.logs.readers.frames import read_records

MAX_LINE_CHARACTERS = 1 << 26


def read_json_lines(file: TextIO, options: LogOptions, attributes: bool) -> EventLog:
    """Read a file with a JSON object on each line. Blank lines are skipped.

    Raises:
        LogError: If a line is no JSON object or is too long, or as `read_records` does.
    """
    rows = _iter_rows(file)
    location, first_row = next(rows)
    if has_ocel_keys(first_row):
        raise create_ocel_error()
    return read_records(chain([(location, first_row)], rows), options, attributes)


def _iter_rows(file: TextIO) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise LogError(f"line {number} has over {MAX_LINE_CHARACTERS:,} characters, which is the limit")
        if not (line := line.removeprefix("\ufeff").strip()):
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise LogError(f"line {number} is not valid JSON: {cause}") from None
        if not isinstance(row, dict):
            raise LogError(f"line {number} must be a JSON object, not {line:.40}")
        yield f"line {number}", row
