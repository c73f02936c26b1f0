"""How a message names an option: as a keyword for a Python caller, and as a flag on the command line."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_uses_flags = ContextVar("uses_flags", default=False)


@contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_option` return command-line flags inside the block."""
    with _uses_flags.set(True):
        yield


def format_option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """Spell an option as the current caller would type it.

    Args:
        name: The Python keyword, such as `date_format`.
        value: A value to show with it. True stands for a flag that takes no value.
        flag: The flag, if it is not `name` with hyphens. A Boolean `value` is then not shown with it.

    Returns:
        For example `timestamp='none'`, or on the command line `--timestamp none`.
    """
    if not _uses_flags.get():
        return name if value is None else f"{name}={value!r}"
    flag = flag or f"--{name.replace('_', '-')}"
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"
