"""Progress bars."""

import sys
from typing import Any

from tqdm.auto import tqdm

_REDIRECTED_REFRESH_SECONDS = 15  # A file or a pipe keeps the text of every refresh.


def create_progress_bar(title: str, unit: str, total: int, enabled: bool, initial: int = 0) -> Any:
    """Create a progress bar on standard error. It refreshes less often outside a terminal or a notebook.

    Args:
        title: The text before the bar.
        unit: The name of one item, such as `"step"`.
        total: The number of items.
        enabled: Whether to display the bar.
        initial: The number of items that are already complete.

    Returns:
        A `tqdm` instance, which clears its line when it is closed.
    """
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    intervals = {} if is_interactive else {"mininterval": _REDIRECTED_REFRESH_SECONDS, "maxinterval": 60, "delay": 2}
    return tqdm(desc=title, unit=unit, total=total, initial=initial, disable=not enabled, leave=False, **intervals)
