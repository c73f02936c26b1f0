"""Counts and tables for text output."""

from collections.abc import Iterator

from hf_ltl.columns import align_cells, measure_width
from hf_ltl.writing import escape_unprintable

_MAX_COLUMN_WIDTH = 70


def format_count(count: int, plural: str) -> str:
    """Return `count` and the noun `plural`, in the singular if `count` is 1."""
    singular = {"activities": "activity", "prefixes": "prefix"}.get(plural, plural[:-1])
    return f"{count:,} {singular if count == 1 else plural}"


def format_table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    """Align the cells by their printed width, escapes included. One very long cell widens no column."""
    cells = [list(map(escape_unprintable, row)) for row in (header, *rows)]
    widths = [min(max(map(measure_width, column)), _MAX_COLUMN_WIDTH) for column in zip(*cells, strict=True)]
    for row in cells:
        yield align_cells(row, widths)


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def format_all_rules(count: int) -> str:
    return "the rule" if count == 1 else f"all {count:,} rules"


def format_proportion(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / max(total, 1):.1%})"
