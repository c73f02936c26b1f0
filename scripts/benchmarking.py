"""Helpers that the benchmarks share: the command line, paths in the data directory, timing, and Markdown tables."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

lazy from hf_ltl import load_log


def create_parser(description: str | None, parts: Mapping[str, Any]) -> argparse.ArgumentParser:
    """Return a parser whose positional arguments select among the benchmark's `parts`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=parts)
    return parser


def run_parts(parts: Mapping[str, Callable[[argparse.Namespace], None]], options: argparse.Namespace) -> None:
    """Call the parts that `options` selects, or else all of them, with the package's warnings turned off."""
    logging.getLogger("hf_ltl").setLevel(logging.ERROR)
    for name in options.parts or parts:
        parts[name](options)


def get_data_path(relative_path: str) -> Path:
    """Return `relative_path` under the directory `HF_LTL_DATA`. Exit if that variable is not set."""
    data_directory = os.environ.get("HF_LTL_DATA")
    if not data_directory:
        sys.exit(f"set HF_LTL_DATA to the directory that contains {relative_path}")
    return Path(data_directory, relative_path)


def load_public_log(name: str) -> Any:
    """Load a public log with every lifecycle row as an event, as in the published results for BPIC 2012."""
    return load_log(get_data_path(f"logs/{name}.xes.gz"), lifecycle="all")


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result of `function(*arguments)`, and its wall time in seconds."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start_time


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells: str) -> None:
    """Print a blank line and the header of a Markdown table."""
    print(f"\n| {' | '.join(cells)} |\n|{'---|' * len(cells)}")
