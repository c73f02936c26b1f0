"""Reader for Excel workbooks."""

import warnings
import zlib
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import openpyxl
import pyarrow as pa

from hf_ltl.errors import LogError
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.columns import HEADER_ROWS, find_columns, find_header_index, score_header
from hf_ltl.logs.readers.decompression import check_decompressed_size
from hf_ltl.logs.readers.table import build_log_from_table

MAX_ROWS = 1_048_576  # Excel's own limit

# openpyxl has no exception class for a corrupt file. The XML parsers raise subclasses of SyntaxError.
_CORRUPT_FILE_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    SyntaxError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


def read_excel(file: BinaryIO, options: LogOptions, attributes: bool) -> EventLog:
    """Read the sheet of a workbook that holds the log.

    Args:
        file: An .xlsx file.
        options: How to read the log.
        attributes: Whether to read the attributes too.

    Returns:
        The log, which may be empty.

    Raises:
        LogError: If the workbook is corrupt, empty or too large, or its log cannot be identified or read.
    """
    try:
        _check_sizes(ZipFile(file))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which don't matter here
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            title, sample_rows, rows = _select_log_sheet(workbook, options)
            header_index = find_header_index(sample_rows, options)
            columns = find_columns(sample_rows[header_index], sample_rows[header_index + 1 :], options, attributes)
            values: dict[int, list[str]] = {index: [] for index in columns.used_indices}
            is_float = {index: bytearray() for index in columns.used_indices}
            for row in islice(rows, header_index + 1, len(sample_rows) + MAX_ROWS):
                for index, column in values.items():
                    cell = row[index] if index < len(row) else None
                    column.append(_format_cell(cell))
                    is_float[index].append(type(cell) is float)
            if next(rows, None) is not None:
                raise LogError(f"sheet {title!r} is over Excel's limit of {MAX_ROWS:,} rows")
    except LogError:
        raise
    except _CORRUPT_FILE_ERRORS:
        raise LogError(
            "this is a corrupt Excel workbook, or another kind of zip file. Extract it, or save it as .xlsx or CSV"
        ) from None
    data = {index: pa.chunked_array([column], pa.string()) for index, column in values.items()}
    float_cells = {index: np.frombuffer(flags, bool) for index, flags in is_float.items() if any(flags)}

    def locate_row(row: int) -> str:
        return f"sheet {title!r}, row {header_index + row + 2}"

    return build_log_from_table(data, columns, options, locate_row, float_cells=float_cells)


def _check_sizes(archive: ZipFile) -> None:
    """Check the sizes before openpyxl loads the workbook, since it keeps several copies of each cell."""
    parts = archive.infolist()  # no more of a part is ever read than its stated size
    check_decompressed_size(sum(part.compress_size for part in parts), sum(part.file_size for part in parts))
    for part in parts:
        if not (part.filename.endswith(".xml") and part.filename.startswith("xl/")):
            continue
        with archive.open(part) as content:
            while block := content.read(1 << 20):
                if len(block) == 1 << 20 and b"<" not in block:
                    raise LogError("a cell holds over 1 MiB, far more than Excel allows. Shorten it")


class _Sheet(NamedTuple):
    rank: tuple[int, bool]  # how many of the case and activity columns it has, and whether it is visible
    header_width: int
    title: str
    sample_rows: list[list[str]]
    rows: Iterator[list[Any]]


def _select_log_sheet(workbook: Any, options: LogOptions) -> tuple[str, list[list[str]], Iterator[list[Any]]]:
    """Return the title, the first rows as text, and all rows of the sheet that holds the log."""
    sheets = []
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # some writers declare wrong dimensions, at which openpyxl would stop
        rows: Iterator[list[Any]] = ([_get_value(cell, options) for cell in row] for row in worksheet.iter_rows())
        first_rows = list(islice(rows, HEADER_ROWS))
        sample_rows = [[_format_cell(cell) for cell in row] for row in first_rows]
        if any(map(any, sample_rows)):
            role_count, width = score_header(sample_rows[find_header_index(sample_rows, options)], options)
            rank = (role_count, worksheet.sheet_state == "visible")
            sheets.append(_Sheet(rank, width, worksheet.title, sample_rows, chain(first_rows, rows)))
    if not sheets:
        raise LogError("the workbook is empty")
    best = max(sheets, key=lambda sheet: (sheet.rank, sheet.header_width))
    tied_titles = [repr(sheet.title) for sheet in sheets if sheet.rank == best.rank]
    if best.rank[0] == 2 and len(tied_titles) > 1:
        raise LogError(f"sheets {', '.join(tied_titles)} each hold a log. Save the one to read as a separate file")
    return best.title, best.sample_rows, best.rows


def _get_value(cell: Any, options: LogOptions) -> Any:
    """Excel stores a date as its midnight, so only the cell's format distinguishes the two."""
    value = cell.value
    is_midnight = isinstance(value, datetime) and value.time() == time()
    if is_midnight and (options.is_legacy or "h" not in cell.number_format.lower()):
        return value.date()
    return value


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()
