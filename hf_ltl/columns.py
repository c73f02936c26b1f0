"""Text in terminal columns.

rich measures the characters. Its `Table` is not used: it takes 3 s for the 3,873 rows of a large rule set.
"""

from collections.abc import Iterable, Sequence

lazy from rich.cells import cell_len, set_cell_size

COLUMN_SEPARATOR = "  "
ELLIPSIS = ".."


def measure_width(text: str) -> int:
    """Return the width of `text` in terminal columns. ASCII text does not import rich."""
    return len(text) if text.isascii() else cell_len(text)


def truncate_text(text: str, width: int) -> str:
    """Return `text` if it fits in `width` terminal columns, or else its start and an ellipsis."""
    return text if measure_width(text) <= width else set_cell_size(text, width - len(ELLIPSIS)) + ELLIPSIS


def align_cells(cells: Iterable[str], widths: Sequence[int]) -> str:
    """Join one row of a table. Each cell is padded to its width, and a longer one is left whole."""
    padded_cells = (cell + " " * (width - measure_width(cell)) for cell, width in zip(cells, widths, strict=True))
    return COLUMN_SEPARATOR.join(padded_cells).rstrip()
