"""Readers for typed tables: Parquet files, pandas frames, Arrow tables and `Dataset`s."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any, BinaryIO
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray
lazy import pandas as pd
lazy from datasets import ClassLabel, Dataset

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import decode_dictionary, to_numpy
from hf_ltl.logs.dataset import from_dataset, has_row_per_case
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.columns import HEADER_ROWS, find_columns
from hf_ltl.logs.readers.table import build_log_from_table
from hf_ltl.logs.readers.transcripts import MESSAGES_KEY, read_transcripts
from hf_ltl.logs.values import cast_to_text


def read_parquet(file: BinaryIO, options: LogOptions, attributes: bool) -> EventLog:
    """Read a Parquet file with a row per event.

    Args:
        file: The file.
        options: How to read the log.
        attributes: Whether to read the attributes too.

    Returns:
        The log, which may be empty.

    Raises:
        LogError: If the file is corrupt, or its cases, activities or times cannot be read.
    """
    try:
        # Spark's INT96 timestamps overflow in nanoseconds, the default unit, outside the years 1677 to 2262.
        parquet = pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit=None if options.is_legacy else "us")
        names = parquet.schema_arrow.names
        if _has_nested_rows(parquet.schema_arrow):
            return read_frame(parquet.read(), options, attributes)
        batch = next(parquet.iter_batches(HEADER_ROWS), None)
        if batch is None:
            return EventLog.create_empty()
        return _read_columns(
            names, batch.columns, lambda index: parquet.read([names[index]]).column(0), options, attributes
        )
    except pa.ArrowException, OSError:
        raise LogError("the Parquet file is truncated or corrupt. Download or export the log again") from None


def read_frame(source: Any, options: LogOptions, attributes: bool) -> EventLog:
    """Read an in-memory table with a row per event.

    Args:
        source: A pandas frame, an Arrow table, a `Dataset`, or a list with a dictionary for each event.
        options: How to read the log.
        attributes: Whether to read the attributes too.

    Returns:
        The log, which may be empty.

    Raises:
        LogError: If `source` has another type, or its cases, activities or times cannot be read.
    """
    if isinstance(source, list) and source and all(isinstance(event, Mapping) for event in source):
        return read_records(_enumerate_rows(source), options, attributes)
    if isinstance(source, pd.DataFrame):
        if MESSAGES_KEY in source and len(source) and isinstance(source[MESSAGES_KEY].iloc[0], list):
            return read_transcripts(_enumerate_rows(source.to_dict("records")), options, attributes)
        return _read_pandas(source, options, attributes, _locate_row)
    table = source if isinstance(source, pa.Table) else _from_dataset(source)
    if not _has_nested_rows(table.schema):
        return _read_columns(table.column_names, table[:HEADER_ROWS].columns, table.column, options, attributes)
    cases = source if isinstance(source, Dataset) else Dataset(table, fingerprint=uuid4().hex)
    if has_row_per_case(cases):
        return from_dataset(cases, attributes)
    return read_transcripts(_enumerate_rows(cases.with_format(None)), options, attributes)


def read_records(rows: Iterator[tuple[str, Mapping[str, Any]]], options: LogOptions, attributes: bool) -> EventLog:
    """Read dictionaries. The first shows whether they are transcripts, cases or events.

    Args:
        rows: Each dictionary after its location for error messages. There is at least one.
        options: How to read the log.
        attributes: Whether to read the attributes too.

    Raises:
        LogError: If the rows cannot be read as the first one's kind.
    """
    first_location, first_row = next(rows)
    rows = chain([(first_location, first_row)], rows)
    if str(first_row.get(MESSAGES_KEY)).startswith("["):  # a list, or JSON text that deserves a transcript's error
        return read_transcripts(rows, options, attributes)
    locations, records = zip(*rows, strict=True)
    if not isinstance(first_row.get("activities"), list):
        return _read_pandas(pd.DataFrame(records, dtype=object), options, attributes, locations.__getitem__)
    if not all(isinstance(time, datetime | None) for time in first_row.get("timestamps") or ()):
        raise LogError("JSON has not kept the types of this loaded log's times. Save it with to_parquet or save_log")
    try:
        return from_dataset(Dataset.from_list(list(records)), attributes)
    except pa.ArrowException as error:
        raise LogError(f"the cases do not have the same types: {error}") from None


def _has_nested_rows(schema: pa.Schema) -> bool:
    """Return whether a row is a transcript or a case, and not an event."""
    return any(field.name in (MESSAGES_KEY, "activities") and pa.types.is_nested(field.type) for field in schema)


def _enumerate_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    return ((_locate_row(index), row) for index, row in enumerate(rows))


def _locate_row(index: int) -> str:
    return f"row {index + 1}"


def _read_pandas(source: Any, options: LogOptions, attributes: bool, locate_row: Callable[[int], str]) -> EventLog:
    # A named index may be the case id or the time.
    index_names = [name for name in source.index.names if name is not None and name not in source.columns]
    frame = source.reset_index(index_names) if index_names else source
    head_columns = [_from_pandas(series) for _, series in frame.head(HEADER_ROWS).items()]
    names = list(map(str, frame.columns))
    float_cells = _find_float_cells(frame) if attributes else {}
    return _read_columns(
        names,
        head_columns,
        lambda index: _from_pandas(frame.iloc[:, index]),
        options,
        attributes,
        float_cells,
        locate_row,
    )


def _from_dataset(source: Any) -> pa.Table:
    if not isinstance(source, Dataset):
        raise LogError("a log is a file's path, or a pandas frame, Arrow table or Dataset with a row per event")
    table = source.with_format("arrow")[:]
    for index, name in enumerate(table.column_names):
        feature = source.features[name]
        if isinstance(feature, ClassLabel):
            class_names = decode_dictionary(pa.array(feature.names), to_numpy(table[name], -1))
            table = table.set_column(index, name, class_names)
    return table


def _from_pandas(series: Any) -> pa.ChunkedArray:
    try:
        column = pa.array(series) if series.dtype != object else pa.array(series.astype("str"))
    except pa.ArrowException, TypeError:
        column = pa.array(series.astype("str"))
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _find_float_cells(frame: Any) -> dict[int, NDArray[np.bool_]]:
    """For each object column that may hold numbers, which rows hold a float or a decimal."""
    return {
        index: np.array([isinstance(cell, float | np.floating | Decimal) for cell in series.array], bool)
        for index, (_, series) in enumerate(frame.items())
        if series.dtype == object and pd.api.types.infer_dtype(series) != "string"
    }


def _read_columns(
    names: Sequence[str],
    head_columns: Sequence[Any],
    load_column: Callable[[int], pa.ChunkedArray],
    options: LogOptions,
    attributes: bool,
    float_cells: Mapping[int, NDArray[np.bool_]] | None = None,
    locate_row: Callable[[int], str] = _locate_row,
) -> EventLog:
    """`head_columns` holds the first rows of every column, and `load_column` returns a full column by its index."""
    sample_rows = list(zip(*map(_to_text_list, head_columns), strict=True))
    columns = find_columns(names, sample_rows, options, attributes)
    data = {index: load_column(index) for index in columns.used_indices}
    return build_log_from_table(data, columns, options, locate_row, float_cells=float_cells)


def _to_text_list(column: Any) -> list[str]:
    try:
        return cast_to_text(column).fill_null("").to_pylist()
    except LogError:
        return [""] * len(column)
