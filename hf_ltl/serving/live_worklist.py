"""A worklist that follows a log file, and keeps its last good version while the file is unreadable."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Thread

from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Prediction, Predictor
from hf_ltl.errors import InputError, LogError
from hf_ltl.logs import EventLog, LogOptions
from hf_ltl.logs.snapshot import NOW
from hf_ltl.reports.page import render_page
from hf_ltl.storage.reading import read_log_for_model
from hf_ltl.workflows.predict import PredictOptions, predict_log

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_CLOCK_UPDATE_SECONDS = 300  # With the cutoff time "now", the worklist changes even if the file does not.
_LINE_BASED_SUFFIXES = (".csv", ".tsv", ".txt")

type _FileSignature = tuple[int, int, int] | None


@dataclass(frozen=True)
class WorklistVersion:
    """What the server shows of one version of the file. `notice` says why a later version was not used."""

    as_of: str | None
    page: bytes
    predictions_by_id: dict[str, Prediction]
    notice: str | None = None


class LiveWorklist:
    """Predicts the log at `path`, and again whenever it changes.

    Args:
        predictor: The model and its rules. No other thread may use it.
        path: The log file.
        log_options: How to read it.
        options: What to predict and to list.
        decoding: The decoding options.

    Attributes:
        version: The last good version. It is replaced as a whole, so any thread may read it.

    Raises:
        InputError: If the file cannot be predicted at first.
    """

    def __init__(
        self,
        predictor: Predictor,
        path: Path,
        log_options: LogOptions | None,
        options: PredictOptions,
        decoding: DecodingOptions,
    ) -> None:
        self._predictor = predictor
        self._path = path
        self._log_options = log_options
        self._options = options
        self._decoding = decoding
        self._polled_signature = self._read_signature()
        self._handled_signature = self._polled_signature
        self._log = self._read_log()
        self._content = path.read_bytes()
        self.version = self._predict(self._log)

    @contextmanager
    def watch_file(self) -> Iterator[None]:
        """Call `poll` in a background thread for the duration of the block."""
        is_stopped = Event()

        def poll_until_stopped() -> None:
            while not is_stopped.wait(_POLL_SECONDS):
                self.poll()

        Thread(target=poll_until_stopped, daemon=True, context=copy_context()).start()
        try:
            yield
        finally:
            is_stopped.set()

    def poll(self) -> None:
        """Update `version` if the file has changed, and has then stayed the same since the previous call."""
        signature = self._read_signature()
        is_stable = signature == self._polled_signature
        self._polled_signature = signature
        try:
            if is_stable and signature != self._handled_signature:
                self._handled_signature = signature
                self._load_file(signature)
            elif self._options.as_of == NOW and time.monotonic() - self._prediction_time > _CLOCK_UPDATE_SECONDS:
                self.version = replace(self._predict(self._log), notice=self.version.notice)
        except Exception as error:  # The thread must outlive any fault, or the page would go stale without a notice.
            notice = f"This is the last good worklist, because the current {self._path.name} cannot be used: {error}"
            logger.warning("%s", notice, exc_info=not isinstance(error, InputError | OSError))
            self.version = replace(self.version, notice=notice)

    def _load_file(self, signature: _FileSignature) -> None:
        content = self._path.read_bytes()
        self._check_complete(content)
        log = self._read_log()
        if self._read_signature() == signature:  # Otherwise it was written to meanwhile, and a later poll reads it.
            self.version = self._predict(log)
            self._log = log
            self._content = content

    def _check_complete(self, content: bytes) -> None:
        """Refuse a half-written table. Unlike the other formats, it would parse."""
        if self._path.suffix.lower() not in _LINE_BASED_SUFFIXES:
            return
        if len(content.rstrip()) < len(self._content.rstrip()) and self._content.startswith(content):
            raise LogError("it is only the beginning of the previous version. If that is intended, restart the server")
        if _ends_with_line_break(self._content) and not _ends_with_line_break(content):
            raise LogError("its last line has no line break, so it is probably half-written")

    def _read_signature(self) -> _FileSignature:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _read_log(self) -> EventLog:
        reads_attributes = self._predictor.reads_attributes or bool(self._options.show)
        return read_log_for_model(self._path, self._log_options, self._predictor.model.manifest, reads_attributes)

    def _predict(self, log: EventLog) -> WorklistVersion:
        self._prediction_time = time.monotonic()
        result = predict_log(self._predictor, log, self._options, self._decoding)
        predictions_by_id = {prediction["case_id"]: prediction for prediction in result["predictions"]}
        return WorklistVersion(result["as_of"], render_page(result.worklist), predictions_by_id)


def _ends_with_line_break(content: bytes) -> bool:
    return content.endswith((b"\n", b"\r", b"\n\0"))  # The last is in UTF-16.
