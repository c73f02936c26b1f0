import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest

import hf_ltl
from hf_ltl.cli import commands, main
from hf_ltl.logs.simulate import CLAIM_RULES
from hf_ltl.workflows import demo
from tests.cli.runner import run, run_json, run_refused, run_text
from tests.models.tiny import write_log

COMMANDS = ["demo", "check", "discover", "train", "predict", "evaluate", "push"]


def list_imported_packages(*arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hf_ltl", *map(str, arguments)],
        cwd=Path(hf_ltl.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    assert process.stdout
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}


def test_help_check_and_discover_import_neither_torch_nor_pydantic(log, rules, tmp_path):
    for arguments in [
        ["--help"],
        ["train", "--help"],
        ["check", log, "--rules", rules],
        ["discover", log, "--output", tmp_path / "found.ltl"],
    ]:
        packages = list_imported_packages(*arguments)
        assert "hf_ltl" in packages
        assert not packages & {"torch", "transformers", "pydantic"}, arguments


def test_a_command_that_has_loaded_triton_ends_with_a_clean_standard_error(model, log):
    program = "import importlib.util as u, hf_ltl.__main__; u.find_spec('triton') and __import__('triton'); "
    arguments = [sys.executable, "-c", program + "hf_ltl.__main__.run()", "predict", model, log]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "leaked" not in process.stderr


@pytest.mark.parametrize(("command", "status"), [("0", 0), ("143", 143), ("exit(2)", 2), ("1 / 0", 1)])
def test_leaving_quickly_keeps_the_status_and_runs_the_exit_handlers(command, status):
    main = f"lambda: atexit.register(print, 'tidied', flush=True) and {command}"
    program = f"import atexit, hf_ltl.__main__ as program; program.main = {main}; program.run()"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (status, "tidied\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert name in run_text("--help")
    flags = [] if name in ("demo", "push") else ["--case", "--activity", "--timestamp", "--encoding", "--date-format"]
    output = run_text(name, "--help")
    assert all(flag in output for flag in ["--json", *flags])


@pytest.mark.parametrize("arguments", [[], ["trian"]])
def test_a_missing_or_unknown_command_points_to_help(arguments):
    status, stdout, stderr = run(*arguments)
    assert (status, stdout) == (2, "")
    assert "hf-ltl --help" in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check", "required: LOG"),
        ("train log.csv", "required: --output-dir"),
        ("check log.csv --rule=r.ltl", "unknown argument --rule; the nearest flags are '--rules'"),
        ("check my log.csv", "unexpected argument 'log.csv'"),
        ("predict model log.csv --decodng beam", "the nearest flags are '--decoding'"),
        ("predict model log.csv --decoding best", "consensus"),
        ("evaluate model log.csv --prefix-lengths 6-8", "such as 6,7,8"),
        ("train log.csv --output-dir out --max-step 3", "the nearest flags are '--max-steps'"),
        ("train log.csv --output-dir out --tset-size 0", "the nearest flags are '--test-size'"),
        ("train log.csv --output-dir out --max-steps many", "invalid int value: 'many'"),
        ("train log.csv --output-dir out --logic-loss global", "gumbel"),
        ("train log.csv --output-dir out --coverage 0.9", "--coverage goes with --rules discover"),
    ],
)
def test_an_error_on_the_command_line_gets_one_line(arguments, message):
    [line] = run_refused(*arguments.split()).splitlines()
    assert message in line


def test_what_a_library_prints_stays_off_standard_output(monkeypatch):
    monkeypatch.setattr(commands, "run_demo", lambda: print("chatter") or {"answer": 1})
    assert run("demo", "--json") == (0, '{"answer": 1}\n', "chatter\n")


def test_an_interruption_says_how_to_resume(monkeypatch):
    def raise_interrupt(**flags):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "run_train", raise_interrupt)
    status, stdout, stderr = run("train", "log.csv", "--output-dir", "out")
    assert (status, stdout) == (130, "")
    assert "--resume" in stderr


def test_a_terminal_that_lacks_a_script_gets_escapes():
    Path("rules.ltl").write_text("Absence[支払]", "utf-8")
    output = run_text("check", write_log("log.csv", [["支払"]]), "--rules", "rules.ltl", encoding="ascii")
    assert r"Absence[\u652f\u6255]" in output


def test_the_demo_compares_both_losses_and_ends_with_a_worklist(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(demo, "demo", partial(demo.demo, steps=20))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("demo")))
    output = run_text("demo")
    result = run_json("demo")
    assert all(rule in output for rule in CLAIM_RULES) and output.endswith("worklist.html\n")
    compliance = {(row["logic_loss"], row["enforce"]): row["compliance"] for row in result["comparison"]}
    for loss in ("none", "gumbel"):
        assert compliance[loss, False] < compliance[loss, True] == 1
    assert 0 < sum(row["running_probability"] > 0.5 for row in result["predictions"]) < result["cases"]
    assert not list(Path().iterdir()) and Path(result["page"]).exists()


def test_the_version_is_that_of_the_installed_package(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.split() == ["hf-ltl", hf_ltl.__version__] == ["hf-ltl", version("hf-ltl")]
