"""Reader for CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import to_arrow, to_numpy, to_string_array
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.columns import HEADER_ROWS, ColumnRoles, find_columns, find_header_index, score_header
from hf_ltl.logs.readers.table import build_log_from_table
from hf_ltl.options import format_option

MAX_LINE_LENGTH = 1 << 17  # characters; the csv module's limit for one field

_BLOCK_SIZE = 1 << 20
_DELIMITERS = ",;\t|"


def read_delimited(text: TextIO, options: LogOptions, attributes: bool) -> EventLog:
    """Read delimited text. The delimiter and the header row are detected.

    Args:
        text: The decoded file.
        options: How to read the log.
        attributes: Whether to read the attributes too.

    Returns:
        The log, which may be empty.

    Raises:
        LogError: If the text is malformed, or its cases, activities or times cannot be read.
    """
    lines = _iter_lines(text)
    first_lines = [line.lstrip("\ufeff") for line in islice(lines, HEADER_ROWS)]
    delimiter, lines_read, columns = _detect_layout(first_lines, options, attributes)

    tables = []
    line_number_blocks = []
    blank_row_count = 0
    block = "".join(first_lines[lines_read:])
    while True:
        block = block + text.read(_BLOCK_SIZE) + next(lines, "")
        if not block:
            break
        table = _read_regular_block(block, delimiter, columns)
        if table is not None:
            line_numbers = np.arange(lines_read + 1, lines_read + 1 + len(table))
            lines_read += len(table)
        else:
            table, line_numbers, lines_read = _read_irregular_block(block, lines, delimiter, columns, lines_read)
        has_value = np.logical_or.reduce([to_numpy(pc.binary_length(column)) > 0 for column in table.columns])
        if not has_value.all():  # blank rows are dropped per block, since their number is unbounded
            table = table.filter(to_arrow(has_value))
            line_numbers = line_numbers[has_value]
            blank_row_count += len(has_value) - len(table)
        tables.append(table)
        line_number_blocks.append(line_numbers)
        block = ""
    if not tables:
        return EventLog.create_empty()

    def locate_row(row: int) -> str:
        return f"line {np.concatenate(line_number_blocks)[row]}"

    data = dict(zip(columns.used_indices, pa.concat_tables(tables).columns, strict=True))
    return build_log_from_table(data, columns, options, locate_row, blank_row_count)


def _iter_lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise LogError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters. This is not an event log")
        yield line


def _detect_layout(first_lines: list[str], options: LogOptions, attributes: bool) -> tuple[str, int, ColumnRoles]:
    """Return the delimiter with the best header score, the header's last line number, and the column roles."""
    head = "".join(first_lines).lstrip()
    if not head:
        raise LogError("the file is empty")
    if "\0" in head[:100]:
        option = format_option("encoding", "utf-16")
        raise LogError(f"this is not a text file, or not UTF-8. If it is Excel's Unicode text, set {option}")
    candidates = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(first_lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows, end_lines = zip(*((row, reader.line_num) for row in reader), strict=True)
        except csv.Error:
            continue
        header_index = find_header_index(rows, options)
        score = score_header(rows[header_index], options)
        candidates.append((score, delimiter, end_lines[header_index], rows[header_index:]))
    if not candidates:
        raise LogError(f"a quote in the first {HEADER_ROWS} lines is never closed")
    _, delimiter, header_end_line, (header, *sample_rows) = max(candidates, key=lambda candidate: candidate[0])
    names = [name.strip() for name in header]
    return delimiter, header_end_line, find_columns(names, sample_rows, options, attributes)


def _read_regular_block(block: str, delimiter: str, columns: ColumnRoles) -> pa.Table | None:
    """Parse the used columns with Arrow's fast parser. Return None unless every line of `block` is one full row."""
    if '"' in block and f"{delimiter} " in block and re.search(rf'{re.escape(delimiter)} +"', block):
        return None  # Arrow would keep these quotes as part of the value
    used_names = [str(index) for index in columns.used_indices]
    block = block.removesuffix("\n") + "\n\n"  # an unclosed quote consumes the extra line, which changes the row count
    data = block.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(index) for index in range(len(columns.names))],
                use_threads=False,
                block_size=len(data) + 1,
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(include_columns=used_names, column_types=dict.fromkeys(used_names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table[:-1] if len(table) == block.count("\n") else None


def _read_irregular_block(
    block: str, later_lines: Iterator[str], delimiter: str, columns: ColumnRoles, lines_read: int
) -> tuple[pa.Table, np.ndarray, int]:
    """Return the used columns, each row's line number, and the new `lines_read`. A quoted value may exceed `block`."""
    lines = io.StringIO(block).readlines()
    reader = csv.reader(chain(lines, later_lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    width = len(columns.names)
    values: dict[int, list[str]] = {index: [] for index in columns.used_indices}
    line_numbers: list[int] = []
    short_row_count = 0
    while reader.line_num < len(lines):
        line_number = lines_read + reader.line_num + 1
        try:
            row = next(reader)
        except csv.Error:
            raise LogError(
                f"line {line_number}: a quote is not closed where its value ends. "
                'Close it, and write a quote inside as ""'
            ) from None
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise LogError(
                    f"line {line_number} has {len(row)} values, but the header has {width}. "
                    f"Put double quotes around a value that contains {delimiter!r}"
                )
            if 1 < len(row) < width:
                short_row_count += 1
                if short_row_count == 1 and line_numbers and reader.line_num == len(lines) and not block.endswith("\n"):
                    raise LogError(
                        f"line {line_number} stops after {len(row)} of {width} values, so the file seems truncated. "
                        "Export it again, or finish the line"
                    )
            row += [""] * (width - len(row))
        line_numbers.append(line_number)
        for index, column in values.items():
            column.append(row[index])
    table = pa.table({str(index): to_string_array(column).cast(pa.string()) for index, column in values.items()})
    return table, np.array(line_numbers), lines_read + reader.line_num
