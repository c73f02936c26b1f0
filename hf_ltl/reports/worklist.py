"""The worklist and its output formats."""

import os
from pathlib import Path

from hf_ltl.errors import InputError
from hf_ltl.reports.page import render_page
from hf_ltl.reports.tables import render_csv, render_workbook
from hf_ltl.reports.terminal import render_lines
from hf_ltl.reports.worklist_data import WorklistData
from hf_ltl.writing import write_bytes

_RENDERERS = {".xlsx": render_workbook, ".csv": render_csv, ".html": render_page}


class Worklist(WorklistData):
    """The running cases, the most urgent first, with methods to render them. See `WorklistData` for the arguments."""

    SUFFIXES = tuple(_RENDERERS)

    def format_lines(self, width: int = 120, limit: int | None = None) -> list[str]:
        """Render the worklist as a table for a terminal.

        Args:
            width: The maximum width of the table, in terminal columns.
            limit: The maximum number of cases. By default, all.

        Returns:
            The lines, without `summary`.
        """
        return list(render_lines(self, width, limit))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the worklist to a file.

        Args:
            path: The output file. Its extension, one of `SUFFIXES`, selects the format.

        Raises:
            InputError: If the extension is unknown, a sheet exceeds Excel's row limit, or the file cannot be written.
        """
        output_path = Path(path)
        render = _RENDERERS.get(output_path.suffix.lower())
        if render is None:
            raise InputError(f"a worklist is written as .xlsx, .csv or .html, not as {output_path.name}")
        write_bytes(output_path, render(self))
