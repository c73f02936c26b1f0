"""Runs `hf-ltl` in this process, and captures its exit code and output."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from hf_ltl.cli import main


def run(*arguments, encoding="utf-8"):
    """Return the exit code, standard output and standard error."""
    with (
        io.TextIOWrapper(io.BytesIO(), encoding) as stdout,
        redirect_stdout(stdout),
        redirect_stderr(io.StringIO()) as stderr,
    ):
        try:
            status = main([*map(str, arguments)])
        except SystemExit as exit_request:
            status = exit_request.code
        stdout.seek(0)
        return status, stdout.read(), stderr.getvalue()


def run_text(*arguments, **options):
    status, stdout, stderr = run(*arguments, **options)
    assert status == 0, stderr
    return stdout


def run_json(*arguments):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    result = json.loads(run_text(*arguments, "--json"), parse_constant=reject_constant)
    assert isinstance(result, dict)
    return result


def run_refused(*arguments):
    """Assert that the command exits with code 2 and one error message, and return that message."""
    status, stdout, stderr = run(*arguments)
    assert (status, stdout) == (2, "")
    assert "Traceback" not in stderr and "usage:" not in stderr
    [message] = stderr.split(f"hf-ltl {arguments[0]}: ")[1:]
    return message


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}
