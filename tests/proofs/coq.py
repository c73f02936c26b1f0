"""Compiles the .v files in this directory against a Steps.v that is generated from `hf_ltl.signals.steps`."""

import shutil
import subprocess
from pathlib import Path

from tests.proofs.printer import generate_steps_source

_STEPS_INDEPENDENT_FILES = ("Logic.v", "Quantifiers.v")  # These are compiled only once per build directory.


class CommandError(Exception):
    """A command exited with a nonzero status. The message is its standard error."""


def run_command(directory, *command):
    """Run `command` in `directory`, and return its standard output."""
    result = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise CommandError(result.stderr)
    return result.stdout


def compile_proof(build_directory, steps_module, file_name):
    """Compile `file_name` after its dependencies, and return its standard output."""
    assert shutil.which("coqc"), "the proofs need Coq and Coquelicot: apt install coq libcoq-coquelicot"
    for path in Path(__file__).parent.glob("*.v"):
        shutil.copy(path, build_directory)
    (build_directory / "Steps.v").write_text(generate_steps_source(steps_module), "utf-8")
    outputs = []
    for source in run_command(build_directory, "coqdep", "-sort", "-Q", ".", "", file_name).split():
        is_cached = Path(source).name in _STEPS_INDEPENDENT_FILES and (build_directory / f"{source}o").exists()
        if not is_cached:
            outputs.append(run_command(build_directory, "coqc", "-w", "-ambiguous-paths", source))
    return outputs[-1]
