"""Runs the code blocks of the documentation, and checks that its links resolve.

A page's blocks run in order, in one namespace and one working directory. The directory starts empty: a log, a rule file
or a model is created only when a command reads one that does not exist. Every training run is limited to a few steps.
"""

import re
import shlex
import shutil
import socket
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from hf_ltl import LTLTrainingArguments, Rules, save_log
from hf_ltl.cli.arguments import parse_arguments
from hf_ltl.cli.commands import _parse_trainer_flags
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims, simulate_export
from hf_ltl.workflows.train import train
from tests.models.tiny import run_command

ROOT = Path(__file__).parents[1]
PAGES = [path.relative_to(ROOT).as_posix() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
MARKDOWN = MarkdownIt("commonmark").enable("table")

MAX_TRAINING_STEPS = 2
NUM_CASES = 28  # enough for rule discovery, and too few for validation, which is slow
SHELL_LANGUAGES = ("sh", "bash", "shell")
NON_EXECUTABLE_LANGUAGES = ("", "text", "json", "csv", "yaml", "bibtex")
SETUP_PROGRAMS = ("apt", "cd", "export", "git", "hf", "pip", "source", "sudo", ".")


def parse_page(page):
    return MARKDOWN.parse(page.read_text("utf-8"))


def write_log(path):
    """Write simulated claims in the format of the suffix of `path`. If its name has `running`, truncate the cases."""
    log = simulate_claims(NUM_CASES, seed=path.name.startswith("newer"))
    max_length = 3 if "running" in path.name else None
    if path.name.startswith("export"):
        save_log(simulate_export(NUM_CASES), path)
        return
    rows = [(case, name) for case, trace in zip(log.case_ids, log.traces, strict=True) for name in trace[:max_length]]
    events = pd.DataFrame(rows, columns=["case", "activity"])
    if ".xes" not in path.suffixes:
        events.to_csv(path, index=False)
        return
    format_name = '<string key="concept:name" value="{}"/>'.format
    traces = (
        f"<trace>{format_name(case)}{''.join(f'<event>{format_name(name)}</event>' for name in names)}</trace>"
        for case, names in events.groupby("case", sort=False)["activity"]
    )
    path.write_text(f"<log>{''.join(traces)}</log>", "utf-8")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs")
    write_log(directory / "log.xes")
    train(
        directory / "log.xes", directory / "model", Rules(CLAIM_RULES), max_steps=MAX_TRAINING_STEPS, save_strategy="no"
    )
    return directory / "model"


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """Use an empty working directory, block the network, and limit the training steps and the size of an export."""
    original_post_init = LTLTrainingArguments.__post_init__

    def limit_training_steps(args):
        original_post_init(args)
        args.max_steps = MAX_TRAINING_STEPS

    def fail_on_network_access(*arguments, **_):
        pytest.fail(f"a snippet used the network: {arguments}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LTLTrainingArguments, "__post_init__", limit_training_steps)
    monkeypatch.setattr("hf_ltl.logs.simulate.simulate_export", lambda _: simulate_export(NUM_CASES))
    monkeypatch.setattr(socket, "getaddrinfo", fail_on_network_access)
    monkeypatch.setattr(socket.socket, "connect", fail_on_network_access)


def iter_commands(block):
    """Yield the words of each shell command, without comments, variable assignments, pipes and redirections."""
    for line in block.replace("\\\n", " ").splitlines():
        words = []
        for word in [*shlex.split(line, comments=True), "&&"]:
            if word == "&&":
                if words:
                    yield list(takewhile(lambda argument: argument not in ("|", ">"), words))
                words = []
            elif words or not re.match(r"[A-Z_]+=", word):
                words.append(word)


def parse_options(arguments):
    options = parse_arguments(arguments)
    return options | _parse_trainer_flags(options["trainer_flags"]) if "trainer_flags" in options else options


def run_hf_ltl(arguments, model):
    if "--help" in arguments:
        with pytest.raises(SystemExit, match=r"^0$"):
            parse_arguments(arguments)
        return
    options = parse_options(arguments)
    if options["command"] in ("push", "serve") or options.get("push_to_hub"):
        return

    def is_missing(key, *keywords):
        return options.get(key) not in (None, *keywords) and not Path(options[key]).exists()

    for key in ("source", "train_source"):
        if is_missing(key):
            write_log(Path(options[key]))
    if is_missing("rules", "discover"):
        Rules([rule for rule in CLAIM_RULES if rule.endswith("]")]).save(options["rules"])  # .decl takes no formula
    if is_missing("model", "lstm", "gpt"):
        shutil.copytree(model, options["model"])
    status, output = run_command(*arguments)
    assert status == 0, f"hf-ltl {shlex.join(arguments)}\n{output}"


def check_without_running(words):
    """Assert that the repository paths in the command `words` exist, and that its flags are defined."""
    for path in (word.partition("::")[0] for word in words if word.startswith(("scripts/", "tests/"))):
        assert (ROOT / path).exists(), f"there is no {path}"
    script = next((word for word in words if re.fullmatch(r"scripts/.*\.py", word)), None)
    if "hf_ltl" in words:
        parse_options(words[words.index("hf_ltl") + 1 :])
    elif script == "scripts/train.py":
        parse_options(["train", *words[words.index(script) + 1 :]])
    elif script:
        source = (ROOT / script).read_text("utf-8")
        for flag in (word.partition("=")[0] for word in words[words.index(script) :] if word.startswith("--")):
            assert f'"{flag}"' in source, f"{script} has no {flag}"


def run_shell_block(block, model):
    for words in iter_commands(block):
        match [Path(words[0]).name or words[0], *words[1:]]:
            case ["hf-ltl", *arguments] | ["python" | "python3", "-m", "hf_ltl", *arguments]:
                run_hf_ltl(arguments, model)
            case ["accelerate", "launch", "-m", "hf_ltl", *arguments]:
                run_hf_ltl(arguments, model)
            case ["make", *arguments]:
                targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
                assert {word for word in arguments if "=" not in word} <= set(targets)
            case ["python" | "python3" | "accelerate" | "torchrun" | "pytest", *_]:
                check_without_running(words)
            case [program, *_]:
                assert program in SETUP_PROGRAMS, f"no check for: {shlex.join(words)}"


@pytest.mark.parametrize("page", PAGES)
def test_the_snippets_run(page, model, sandbox):
    namespace = {"__name__": "__main__"}
    for block in (token for token in parse_page(ROOT / page) if token.type == "fence"):
        if block.info == "python":
            source = "\n" * (block.map[0] + 1) + block.content  # so that a traceback shows the page's line numbers
            exec(compile(source, ROOT / page, "exec"), namespace)
        elif block.info in SHELL_LANGUAGES:
            run_shell_block(block.content, model)
        else:
            assert block.info in NON_EXECUTABLE_LANGUAGES, (
                f"line {block.map[0] + 1}: no check for a block of {block.info}"
            )


def iter_links(page):
    for token in (part for block in parse_page(page) for part in (block, *(block.children or ()))):
        if token.type in ("link_open", "image"):
            yield token.attrs.get("href") or token.attrs["src"]
        elif token.type.startswith("html"):
            yield from re.findall(r'(?:href|src)="([^"]+)"', token.content)


def get_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    tokens = parse_page(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    def is_broken(link):
        target = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
        has_anchor = link.fragment and target.suffix == ".md"
        return not target.exists() or (has_anchor and unquote(link.fragment) not in get_anchors(target))

    links = map(urlsplit, iter_links(ROOT / page))
    assert [link.geturl() for link in links if not link.scheme and is_broken(link)] == []
