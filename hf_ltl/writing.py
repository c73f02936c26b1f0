"""Safe output: atomic file writes, and escapes for text that a spreadsheet or a terminal would interpret."""

import csv
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hf_ltl.errors import InputError

# In locales whose delimiter is a semicolon, a spreadsheet starts a new cell after one and ignores the CSV quoting.
_FORMULA_START = re.compile(r"^(?=\s*[-=+@])|(?<=[;\t\r\n])(?=[-=+@])")


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` expanded. Unlike `Path.expanduser`, it accepts a name such as `~$log.xlsx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def escape_unprintable(text: str) -> str:
    """Return `text` with each control, format or other unprintable character as its Python escape sequence."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    """Serialize rows as CSV, with an apostrophe before any text that a spreadsheet would evaluate as a formula.

    Args:
        rows: The cells of each row, including any header row.

    Returns:
        UTF-8 with a byte order mark, which Excel needs to detect the encoding.
    """
    return "".join(iter_csv_lines(rows)).encode("utf-8-sig")


def iter_csv_lines(rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Yield each row as `format_csv` writes it, with its line terminator."""
    writer = csv.writer(SimpleNamespace(write=str))  # `writerow` returns what `write` returns.
    for row in rows:
        yield writer.writerow([_FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell for cell in row])


def write_text(path: Path, text: str, error_type: type[InputError] = InputError) -> None:
    """Write `text` as UTF-8. The other arguments and the errors are those of `write_bytes`."""
    write_bytes(path, text.encode(), error_type)


def write_bytes(path: Path, content: bytes, error_type: type[InputError] = InputError) -> None:
    """Write a file atomically. An existing file keeps its permissions, and a symbolic link is followed.

    Args:
        path: The destination. A pipe or a device is written to directly.
        content: The complete content.
        error_type: The exception class to raise on failure.

    Raises:
        InputError: An `error_type`, if the operating system reports an error.
    """
    try:
        if path.exists() and not path.is_file():  # A rename would replace the pipe or device with a regular file.
            path.write_bytes(content)
            return
        target_file = path.resolve()
        with tempfile.TemporaryDirectory(dir=target_file.parent) as staging_directory:
            staged_file = Path(staging_directory, target_file.name)
            staged_file.write_bytes(content)
            if target_file.exists():
                shutil.copymode(target_file, staged_file)
            staged_file.replace(target_file)
    except OSError as error:
        raise error_type(f"cannot write {path}: {error.strerror}") from None
