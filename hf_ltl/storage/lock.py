"""An exclusive write lock on a directory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_ltl.errors import InputError
from hf_ltl.options import format_option

_LOCK_NAME = ".hf-ltl-lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock inside the block. It is an operating system lock, so it is released when its process ends.

    Args:
        directory: If it has to be created for the lock and stays empty, it is removed afterwards.

    Raises:
        InputError: If another process or thread holds the lock, or `directory` is not writable.
    """
    directory = directory.resolve()
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    lock = FileLock(directory / _LOCK_NAME, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another run is writing to {directory}. Wait for it, or choose another {format_option('output_dir')}"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {directory}: {error.strerror}. Choose another {format_option('output_dir')}"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if lock.lock_counter == 1:
                (directory / _LOCK_NAME).unlink()
                for path in created_directories:
                    path.rmdir()
        lock.release()
