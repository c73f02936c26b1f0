"""Entry points for reading a log. They select the reader, and log what it skipped."""

import gzip
import io
import logging
import os
import re
import zlib
from pathlib import Path
from typing import Any

lazy from datasets import Dataset

from hf_ltl.errors import EncodingError, LogError, add_error_context
from hf_ltl.logs.dataset import from_dataset, has_row_per_case
from hf_ltl.logs.event_log import NO_TIME, EventLog
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.decompression import LimitedGzipFile
from hf_ltl.logs.readers.object_centric import reject_json_and_sqlite
from hf_ltl.logs.readers.xml_tags import detect_xml_encoding
from hf_ltl.logs.sources import resolve_source
from hf_ltl.options import format_option
lazy from hf_ltl.logs.assembly import LIFECYCLE_SKIP_KEY
lazy from hf_ltl.logs.localization import localize_log
lazy from hf_ltl.logs.readers.delimited import read_delimited
lazy from hf_ltl.logs.readers.excel import read_excel
lazy from hf_ltl.logs.readers.frames import read_frame, read_parquet
lazy from hf_ltl.logs.readers.json_lines import read_json_lines
lazy from hf_ltl.logs.readers.xes import read_xes

logger = logging.getLogger("hf_ltl")

_ERRORS_BY_SIGNATURE = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the log itself. Fetch the log with `git lfs pull`",
    b"\xd0\xcf\x11\xe0": "this is an old or password-protected Office file. Save it as .xlsx or CSV, with no password",
    b"%PDF-": "this is a PDF, not an event log",
    b"\x89PNG": "this is an image, not an event log",
    b"\xff\xd8\xff": "this is an image, not an event log",
}


def load_log(source: Any, **options: Any) -> Dataset:
    """Load an event log as a `Dataset`.

    Args:
        source: An XES, CSV, TSV, Parquet, Excel or JSON Lines file, as a path or an `hf://` URI; a dataset's repository
            id or `save_to_disk` directory; or a pandas frame, Arrow table, `Dataset` or list of dictionaries. A row is
            an event, a transcript with `messages`, or a case of a loaded log.
        **options: The fields of `LogOptions`.

    Returns:
        A row per case, with `case_id`, `activities`, and the times and attributes if the log has any.

    Raises:
        LogError: If `source` cannot be read, has no events, or has dates whose day and month are ambiguous.
    """
    log = read_log(source, LogOptions(**options))
    with add_error_context(_describe_source(source)):
        return log.to_dataset()


def read_log(source: Any, options: LogOptions | None = None, attributes: bool = True) -> EventLog:
    """Read an event log as `load_log` does, without importing `datasets`.

    Args:
        source: Any source that `load_log` accepts, or a loaded log.
        options: How to read it. By default, every option is detected.
        attributes: Whether to read the attributes too.

    Returns:
        The log, with at least one case.

    Raises:
        LogError: If `source` cannot be read, or has no events.
    """
    log = parse_log(source, options or LogOptions(), attributes)
    if log is not source:
        _log_metadata(_describe_source(source), log)
    return log


def parse_log(source: Any, options: LogOptions, attributes: bool) -> EventLog:
    """Read a log as `read_log` does, without logging what was chosen or skipped.

    Args:
        source: A path, a table with a row per event, or a loaded log.
        options: How to read it.
        attributes: Whether to read the attributes too.

    Returns:
        The log, with at least one case.

    Raises:
        LogError: If `source` cannot be read, or has no events.
    """
    with add_error_context(_describe_source(source)):
        if isinstance(source, str | os.PathLike):
            source = resolve_source(source)
        if isinstance(source, Path):
            log = _read_file(source, options, attributes)
        elif isinstance(source, EventLog):
            log = source
        elif has_row_per_case(source):
            log = from_dataset(source, attributes)
        else:
            log = read_frame(source, options, attributes)
        if not len(log):
            skipped = log.metadata.skipped
            raise LogError("the log has no events" + (f" (skipped {_format_skipped(skipped)})" if skipped else ""))
        if options.timezone:
            log = localize_log(log, options.timezone)
        if options.end_activities:
            log = log.select_ending_in(options.end_activities)
    return log


def _describe_source(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def _log_metadata(source_name: str, log: EventLog) -> None:
    """Log the selected columns, the skipped items and the reader's warnings."""
    metadata = log.metadata
    if metadata.columns:
        roles = ", ".join(f"{role} {column!r}" for role, column in metadata.columns.items())
        logger.info("%s: %s%s", source_name, roles, "" if "timestamp" in metadata.columns else ", no times")
    if metadata.skipped:
        logger.warning("%s: skipped %s", source_name, _format_skipped(metadata.skipped))
    for warning in metadata.warnings:
        logger.warning("%s: %s", source_name, warning)
    if metadata.date_ambiguity_message:
        logger.warning("%s: %s. The order is the same either way", source_name, metadata.date_ambiguity_message)
    untimed_count = 0 if log.times is None else int((log.times == NO_TIME).sum())
    if untimed_count:
        logger.warning("%s: events without a time keep their position in the file: %d", source_name, untimed_count)


def _format_skipped(skipped: dict[str, int]) -> str:
    text = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
    lifecycle_reason = f"lifecycle rows other than complete ({format_option('lifecycle', 'all')} keeps them)"
    return text.replace(LIFECYCLE_SKIP_KEY, lifecycle_reason)


def _read_file(path: Path, options: LogOptions, attributes: bool) -> EventLog:
    try:
        with path.open("rb") as file:
            if not file.peek().startswith(b"\x1f\x8b"):
                return _read_stream(file, options, attributes)
            seekable_file = file if file.seekable() else io.BytesIO(file.read())
            return _read_stream(LimitedGzipFile(seekable_file), options, attributes)
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise LogError("the gzip data is truncated or corrupt. Download or export the log again") from None
    except OSError as error:
        raise LogError(f"cannot read the file: {error.strerror or error}") from None
    except UnicodeError as error:
        encoding = options.encoding or getattr(error, "encoding", "utf-8")
        raise EncodingError(
            f"the file is not {encoding} text. The default encoding is UTF-8: "
            f"try {format_option('encoding', 'cp1252')} for a file from Windows, "
            f"or {format_option('encoding', 'utf-16')} for Excel's Unicode text"
        ) from None


def _read_stream(stream: Any, options: LogOptions, attributes: bool) -> EventLog:
    """Detect the format from the content, since downloaded files are often decompressed or renamed."""
    head = stream.peek(1024)[:1024]
    for signature, message in _ERRORS_BY_SIGNATURE.items():
        if head.startswith(signature):
            raise LogError(message)
    if re.match(rb'(?:\xef\xbb\xbf)?\s*\{ *"', head):  # An indented document has a line break after its brace.
        return read_json_lines(io.TextIOWrapper(stream, options.encoding or "utf-8"), options, attributes)
    reject_json_and_sqlite(head, stream)
    if head.startswith(b"PAR1"):
        return read_parquet(stream, options, attributes)
    if head.startswith(b"PK\x03\x04"):
        return read_excel(stream, options, attributes)
    if declared_encoding := detect_xml_encoding(head):
        return read_xes(io.TextIOWrapper(stream, options.encoding or declared_encoding), options, attributes)
    return read_delimited(io.TextIOWrapper(stream, options.encoding or "utf-8"), options, attributes)
