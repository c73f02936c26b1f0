"""Control and format characters from users' files never reach the terminal."""

import io
import logging
import sys
import warnings
from pathlib import Path

import pytest
from tqdm import tqdm

from hf_ltl import InputError
from hf_ltl.cli import commands
from hf_ltl.cli.terminal import EscapingStream
from tests.cli.runner import run
from tests.models.tiny import write_log

UNSAFE = "a\u202eb\x1b[2J\x9b\rc\u200b"
ESCAPED = r"a\u202eb\x1b[2J\x9b\rc\u200b"


def test_every_output_channel_is_escaped(monkeypatch):
    def write_everywhere():
        print(UNSAFE)
        print(UNSAFE, file=sys.stderr)
        sys.stderr.write(warnings.formatwarning(UNSAFE, UserWarning, "reader.py", 1))
        logging.getLogger("hf_ltl.reader").warning("%s\nforged", UNSAFE)
        raise InputError(f"{UNSAFE}:\n  a second line")

    monkeypatch.setattr(commands, "run_demo", write_everywhere)
    status, _, error_output = run("demo")
    assert (status, error_output.count(ESCAPED)) == (2, 5)
    assert r"\nforged" in error_output and "\n  a second line" in error_output


@pytest.mark.parametrize(
    "command",
    [
        ["train", "log.csv", "--rules", "rules.ltl", "--max-steps", 2, "--output-dir", f"{UNSAFE}\n"],
        ["check", "log.csv", "--rules", "rules.ltl", "--output", f"{UNSAFE}\n.csv"],
        ["discover", "log.csv", "--output", f"{UNSAFE}\n.ltl"],
    ],
    ids=lambda command: command[0],
)
def test_results_are_escaped(command, claims):
    write_log("log.csv", [[name.replace("Pay", "Pay\u202e") for name in trace] for trace in claims])
    Path("rules.ltl").write_text('Absence["Pay\u202e"]', "utf-8")
    status, output, error_output = run(*command)
    assert status == 0, error_output
    assert rf"{ESCAPED}\n" in output
    assert (output + error_output).replace("\n", "").replace("\r", "").isprintable()


def test_progress_bars_keep_their_cursor_moves():
    terminal = io.StringIO()
    stream = EscapingStream(terminal)
    with tqdm(desc="outer", total=1, file=stream), tqdm(desc=UNSAFE, total=1, file=stream):
        pass
    assert "\router" in terminal.getvalue() and "\x1b[A" in terminal.getvalue()
    assert ESCAPED in terminal.getvalue()
