"""Lookup of columns by name, ignoring letter case, spaces and punctuation."""

import re
from collections.abc import Iterable, Sequence

from hf_ltl.errors import LogError
from hf_ltl.options import format_option


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_column_index(names: Sequence[str], requested_name: str | None, default_names: str = "") -> int | None:
    """Find a column by its exact name, or else by its normalized name.

    Args:
        names: The column names.
        requested_name: The name to find, or None to try `default_names`.
        default_names: Normalized names, separated by whitespace, in order of priority.

    Returns:
        The column's index, or None if no name matches.
    """
    if requested_name in names:
        return names.index(requested_name)
    normalized_names = [normalize_name(name) for name in names]
    candidates = default_names.split() if requested_name is None else [normalize_name(requested_name)]
    return next((normalized_names.index(name) for name in candidates if name and name in normalized_names), None)


def require_column_index(names: Sequence[str], requested_name: str | None, default_names: str, role: str) -> int:
    """Find a column that must exist and be unique.

    Args:
        names: The column names.
        requested_name: The name to find, or None to try `default_names`.
        default_names: Normalized names, separated by whitespace, in order of priority.
        role: The field of `LogOptions` that names this column.

    Returns:
        The column's index.

    Raises:
        LogError: If no column matches, or several have the matching name.
    """
    index = find_column_index(names, requested_name, default_names)
    if index is None:
        cause = f"found no {role} column" if requested_name is None else f"there is no column {requested_name!r}"
        raise LogError(f"{cause}. Name it with the {format_option(role)} option. The columns are {format_names(names)}")
    if names.count(names[index]) > 1:
        raise LogError(f"several columns are called {names[index]!r}. Rename all but the {role} column")
    return index


def format_names(names: Iterable[str]) -> str:
    """Return the first 40 non-blank `names`, quoted and joined for a message."""
    quoted = [repr(name[:60]) for name in names if name.strip()]
    return ", ".join(quoted[:40]) + (f" and {len(quoted) - 40:,} more" if len(quoted) > 40 else "")
