"""The `hf-ltl` command: parses arguments, calls a workflow, and prints its result."""

import gc
import json
import logging
import os
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from hf_ltl.cli import check_text, commands, text
from hf_ltl.cli.arguments import parse_arguments
from hf_ltl.cli.terminal import EscapingStream, SingleLineFormatter, print_lines
from hf_ltl.errors import InputError, Terminated
from hf_ltl.options import use_flag_names

_RANK_EXIT_TIMEOUT_SECONDS = 20


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to the process's arguments, and return its exit code."""
    error_stream: Any = EscapingStream(sys.stderr)
    with redirect_stderr(error_stream), use_flag_names():
        return _run_command(parse_arguments(sys.argv[1:] if argv is None else argv))


def _run_command(options: dict[str, Any]) -> int:
    gc.set_threshold(100_000)  # imports and logs create millions of long-lived objects, which gc would rescan
    command = options.pop("command")
    as_json = options.pop("json", False)
    logger = logging.getLogger("hf_ltl")
    handler = logging.StreamHandler()
    handler.setFormatter(SingleLineFormatter())
    logger.addHandler(handler)
    is_main_process = os.environ.get("RANK", "0") == "0"
    logger.setLevel(logging.INFO if is_main_process else logging.ERROR)
    try:
        with redirect_stdout(sys.stderr):  # standard output holds only the result, even if a library prints
            result = getattr(commands, f"run_{command}")(**options)
        if result:
            format_result = getattr(check_text if command == "check" else text, f"format_{command}")
            lines = [json.dumps(result)] if as_json else format_result(result, options)
            print_lines(lines, sys.stdout)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would raise again
        return 141
    except (InputError, OSError) as error:
        if not is_main_process:
            # If the main process has the same error, it reports it, and the launcher terminates this process.
            time.sleep(_RANK_EXIT_TIMEOUT_SECONDS)
        print(f"hf-ltl {command}: {error}", file=sys.stderr)
        return 2
    except (KeyboardInterrupt, Terminated) as interruption:
        remedy = ". Repeat the command with --resume to continue" if command == "train" else ""
        if is_main_process:
            print(f"hf-ltl {command}: interrupted{remedy}", file=sys.stderr)
        return 143 if isinstance(interruption, Terminated) else 130
    finally:
        logger.removeHandler(handler)
    return 0
