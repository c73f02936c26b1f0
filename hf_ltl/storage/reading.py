"""Reading a new log the way that a model's training log was read."""

import logging
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_ltl.errors import EncodingError, LogError
from hf_ltl.logs import EventLog, LogOptions, read_log
from hf_ltl.logs.dataset import has_row_per_case
from hf_ltl.logs.options import CURRENT_READER
from hf_ltl.logs.reading import parse_log
from hf_ltl.manifest import Manifest

logger = logging.getLogger(__name__)


def read_log_for_model(source: Any, given: LogOptions | None, manifest: Manifest, attributes: bool = True) -> EventLog:
    """The model's options fill in those not given, as far as they fit this file.

    What makes an event always carries over. The filter on end activities never does: it is only for finished cases.
    """
    stored = replace(LogOptions(**manifest.log_options), end_activities=None)
    joined = stored.activity if len(stored.activity or ()) > 1 else None
    unnamed = replace(stored, case=None, activity=joined, timestamp=None, encoding=None)
    # The encoding comes second, because a UTF-8 file would read as cp1252 too, and be garbled.
    inherited = [replace(stored, encoding=None), stored, unnamed]
    inherited += [replace(options, date_format=None) for options in inherited]
    explicit = {name: value for name, value in asdict(given or LogOptions()).items() if value is not None}
    errors = []
    for options in dict.fromkeys(replace(options, **explicit) for options in inherited):
        try:
            log = read_log(source, options, attributes)
        except LogError as error:
            errors.append(error)
            continue
        if options.is_legacy and (difference := _compare_with_current_reader(source, log, options, attributes)):
            logger.warning(
                "The log is read with reader_version 1, as the model's training log was. Rule verdicts can be wrong, "
                "because the current reader %s. Use `hf-ltl check` for verdicts, or train a new model",
                difference,
            )
        return _add_null_attributes(log, source) if attributes and isinstance(source, list) else log
    raise next((error for error in errors if not isinstance(error, EncodingError)), errors[0])


def _add_null_attributes(log: EventLog, events: list[Any]) -> EventLog:
    """Restore the keys that are null in all `events`. A reader drops them, but a few events can well lack a value."""
    names = {name for event in events for name, value in event.items() if value in (None, "")}
    names -= {name for event in events for name, value in event.items() if value not in (None, "")}
    nulls = pa.nulls(len(log.activities), pa.string())
    return replace(log, attributes={**dict.fromkeys(sorted(map(str, names)), nulls), **log.attributes})


def _compare_with_current_reader(source: Any, log: EventLog, options: LogOptions, attributes: bool) -> str | None:
    """Describe how the current reader's result for `source` differs from `log`. Return None if it does not."""
    if isinstance(source, EventLog) or has_row_per_case(source):
        return None
    if isinstance(source, str | os.PathLike) and not Path(source).expanduser().is_file():
        return "may give other events or values, and a pipe cannot be read twice to compare them"
    try:
        current_log = parse_log(source, replace(options, reader_version=CURRENT_READER), attributes)
    except LogError as error:
        return f"refuses it ({error})"
    if len(current_log.activities) != len(log.activities):
        return f"gives {len(current_log.activities):,} events, not {len(log.activities):,}"
    if current_log.traces != log.traces or not np.array_equal(current_log.times, log.times):
        return "gives other activities, times or another order"
    legacy_columns = {**log.case_attributes, **log.attributes}
    current_columns = {**current_log.case_attributes, **current_log.attributes}
    for name in legacy_columns | current_columns:
        if not _has_equal_values(legacy_columns.get(name), current_columns.get(name)):
            return f"gives other values of {name!r}"
    return None


def _has_equal_values(first: pa.Array | None, second: pa.Array | None) -> bool:
    if first is None or second is None:
        return False
    return first.equals(second) or first.to_pylist() == second.to_pylist()
