"""The entry point of `hf-ltl` and `python -m hf_ltl`."""

import atexit
import os
import sys

from hf_ltl.cli import main


def run() -> None:
    """Run the CLI, and end the process right after the exit handlers. Interpreter teardown would take seconds."""
    exit_status = None

    def exit_without_teardown() -> None:
        if exit_status is not None:  # It is None if `main` raised.
            os._exit(exit_status)

    atexit.register(exit_without_teardown)  # Handlers run in reverse order, so this follows the libraries' handlers.
    exit_status = main()
    sys.exit(exit_status)


if __name__ == "__main__":
    run()
