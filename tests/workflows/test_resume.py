import random
import shutil
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import pytest
import torch

from hf_ltl import InputError, LTLModel, Rules, SuffixPipeline, activity_tokenizer
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from hf_ltl.manifest import Manifest, list_model_files
from hf_ltl.models.adapt import adapt_model
from hf_ltl.storage.checkpoints import list_checkpoints
from hf_ltl.storage.model_directory import save_model_directory
from hf_ltl.workflows.train import train
from tests.models.tiny import MODEL_KINDS, create_tiny_model, flatten_weights, run_command, write_log
from tests.workflows.fault_injection import fill_disk, kill, run_with_fault, send_sigint, send_sigterm

TRACES = simulate_claims(44).traces
RULES = Rules(CLAIM_RULES)
# An epoch has four steps, so checkpoints fall inside epochs and at their ends.
SETTINGS = {"max_steps": 8, "save_steps": 2, "per_device_train_batch_size": 8, "logic_loss": "gumbel"}


def load_weights(model_directory):
    return flatten_weights(LTLModel.from_pretrained(model_directory))


def read_files(model_directory):
    return {
        path: path.read_bytes() for path in model_directory.rglob("*") if path.is_file() and path.name != ".hf-ltl-lock"
    }


class ReferenceRun:
    """A `train` command with dropout, rollouts and validation, and its result without interruption."""

    def __init__(self, directory, kind):
        self.log = write_log(directory / "log.csv", TRACES)
        self.initial_model = directory / "initial"
        self.model = directory / "trained"
        tokenizer = activity_tokenizer(TRACES)
        model = LTLModel(create_tiny_model(kind, tokenizer, dropout=0.2), tokenizer)
        save_model_directory(self.initial_model, model, Manifest(rules=list(RULES)))
        (status, output), self.operations = run_with_fault(self.create_command(self.model), self.model)
        assert status == 0, output

    def create_command(self, model_directory, *flags):
        settings = [f"--{name}={value}" for name, value in SETTINGS.items()]
        return partial(
            run_command,
            "train",
            self.log,
            "--output-dir",
            model_directory,
            "--model",
            self.initial_model,
            *settings,
            *flags,
        )

    def find_operation(self, text):
        return next(index for index, operation in enumerate(self.operations) if text in operation)

    def assert_resumes(self, model_directory):
        for checkpoint in list_checkpoints(model_directory):
            LTLModel.from_pretrained(checkpoint)
        status, output = self.create_command(model_directory, "--resume")()
        assert status == 0, output
        assert torch.equal(load_weights(model_directory), load_weights(self.model))
        assert Manifest.load(model_directory).results == Manifest.load(self.model).results
        assert set(model_directory.iterdir()) == set(list_model_files(model_directory))
        return output


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {kind: ReferenceRun(tmp_path_factory.mktemp(kind), kind) for kind in MODEL_KINDS}


@pytest.fixture(scope="module")
def lstm(runs):
    return runs["lstm"]


@pytest.fixture(scope="module")
def unfinished(lstm, tmp_path_factory):
    """The output directory of a run that was killed while it wrote its third checkpoint."""
    model_directory = tmp_path_factory.mktemp("killed") / "model"
    with pytest.raises(BrokenProcessPool):
        run_with_fault(
            lstm.create_command(model_directory), model_directory, kill, lstm.find_operation("checkpoint-6/hf_ltl.json")
        )
    return model_directory


@pytest.mark.parametrize("seed", range(10))
def test_killed_at_a_random_operation_and_resumed_it_ends_with_the_same_weights(runs, seed, tmp_path):
    reference_run = runs[MODEL_KINDS[seed % 2]]
    rng = random.Random(seed)
    model_directory = tmp_path / "model"
    is_forward_pass = seed % 3 == 0  # otherwise a file operation, which is rarer and riskier
    operations = [
        index for index, operation in enumerate(reference_run.operations) if (operation == "forward") == is_forward_pass
    ]
    index = operations[int((seed + rng.random()) / 10 * len(operations))]  # one in each tenth of the run
    with pytest.raises(BrokenProcessPool):
        run_with_fault(reference_run.create_command(model_directory), model_directory, kill, index)
    reference_run.assert_resumes(model_directory)


def test_a_run_resumes_from_its_last_intact_checkpoint_even_if_moved(lstm, unfinished, tmp_path):
    model_directory = shutil.copytree(unfinished, tmp_path / "moved")
    assert f"Resuming from {model_directory / 'checkpoint-4'}" in lstm.assert_resumes(model_directory)


def test_a_run_killed_after_its_last_step_takes_no_more(lstm, tmp_path):
    model_directory = tmp_path / "model"
    with pytest.raises(BrokenProcessPool):
        run_with_fault(
            lstm.create_command(model_directory), model_directory, kill, lstm.find_operation("draft/config.json")
        )
    assert "checkpoint-8" in lstm.assert_resumes(model_directory)
    assert Manifest.load(model_directory).training["steps"] == 8
    assert "already holds this run's model" in lstm.assert_resumes(model_directory)


def test_ctrl_c_says_how_to_resume(lstm, tmp_path):
    model_directory = tmp_path / "model"
    (status, output), _ = run_with_fault(
        lstm.create_command(model_directory),
        model_directory,
        send_sigint,
        lstm.find_operation("checkpoint-4/hf_ltl.json"),
    )
    assert status == 130
    assert "--resume to continue" in output
    assert [path.name for path in model_directory.iterdir()] == ["checkpoint-2"]
    lstm.assert_resumes(model_directory)


@pytest.mark.parametrize("file", ["checkpoint-4/generation_config.json", "checkpoint-4/hf_ltl.json"])
def test_a_full_disk_leaves_the_last_checkpoint(lstm, file, tmp_path):
    model_directory = tmp_path / "model"
    (status, output), _ = run_with_fault(
        lstm.create_command(model_directory), model_directory, fill_disk, lstm.find_operation(file)
    )
    assert status == 2
    assert f"cannot save in {model_directory}" in output
    assert [path.name for path in model_directory.iterdir()] == ["checkpoint-2"]
    lstm.assert_resumes(model_directory)


@pytest.mark.parametrize("fraction", [0.1, 0.45, 0.6])
def test_sigterm_leaves_a_checkpoint_that_resumes_to_the_weights_of_an_uninterrupted_run(lstm, fraction, tmp_path):
    model_directory = tmp_path / "model"
    forward_indices = [
        index
        for index, operation in enumerate(lstm.operations[: lstm.find_operation("checkpoint-8")])
        if operation == "forward"
    ]
    index = forward_indices[int(fraction * len(forward_indices))]
    (status, output), _ = run_with_fault(
        lstm.create_command(model_directory, "--enable-jit-checkpoint"), model_directory, send_sigterm, index
    )
    assert status == 143
    assert "--resume to continue" in output
    assert set(model_directory.iterdir()) == set(list_checkpoints(model_directory))
    assert "Resuming from" in lstm.assert_resumes(model_directory)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("file", "corrupt_file"),
    [("model.safetensors", truncate_file), ("optimizer.pt", truncate_file), ("trainer_state.json", truncate_file)]
    + [(file, Path.unlink) for file in ("scheduler.pt", "rng_state.pth")],
)
def test_a_damaged_checkpoint_falls_back_to_the_previous_one(lstm, unfinished, file, corrupt_file, tmp_path):
    model_directory = shutil.copytree(unfinished, tmp_path / "model")
    corrupt_file(model_directory / "checkpoint-4" / file)
    status, output = lstm.create_command(
        model_directory, "--resume-from-checkpoint", model_directory / "checkpoint-4"
    )()
    assert status == 2 and f"{file} is damaged or missing" in output
    status, output = lstm.create_command(model_directory, "--resume")()
    assert f"Resuming from {model_directory / 'checkpoint-2'}" in output
    assert torch.equal(load_weights(model_directory), load_weights(lstm.model))


def test_with_no_intact_checkpoint_resuming_is_refused(lstm, unfinished, tmp_path):
    model_directory = shutil.copytree(unfinished, tmp_path / "model")
    for path in model_directory.glob("checkpoint-*/scheduler.pt"):
        path.unlink()
    status, output = lstm.create_command(model_directory, "--resume")()
    assert status == 2 and "scheduler.pt is damaged or missing" in output


@pytest.mark.parametrize("limit", [1, 2])
def test_directories_that_are_only_named_like_checkpoints_stay(lstm, unfinished, limit, tmp_path):
    model_directory = shutil.copytree(lstm.model, tmp_path / "model")
    shutil.copytree(unfinished / "checkpoint-2", model_directory / "checkpoint-2025")
    (model_directory / "checkpoint-2024").mkdir()
    (model_directory / "checkpoint-2024/notes.txt").write_text("mine")
    before = {path: content for path, content in read_files(model_directory).items() if path.parent != model_directory}
    assert lstm.create_command(model_directory, "--overwrite", "--save-total-limit", limit)()[0] == 0
    assert {
        path: content for path, content in read_files(model_directory).items() if path.parent != model_directory
    } == before


def test_a_directory_that_has_a_checkpoint_s_name_is_not_replaced(lstm, tmp_path):
    (tmp_path / "checkpoint-4").mkdir()
    (tmp_path / "checkpoint-4/notes.txt").write_text("mine")
    status, output = lstm.create_command(tmp_path, "--overwrite")()
    assert status == 2 and "has no hf-ltl checksum manifest" in output
    assert (tmp_path / "checkpoint-4/notes.txt").read_text() == "mine"


def test_a_second_run_is_refused_until_the_first_is_gone(lstm, tmp_path):
    arguments = ["train", lstm.log, "--output-dir", tmp_path, "--max-steps", 10**6, "--save-steps", 2]
    with subprocess.Popen([sys.executable, "-m", "hf_ltl", *map(str, arguments)], stderr=subprocess.DEVNULL) as first:
        try:
            while not list(tmp_path.glob("checkpoint-*")):
                with pytest.raises(subprocess.TimeoutExpired):
                    first.wait(0.1)
            for flags in ([], ["--overwrite"], ["--resume"]):
                status, output = lstm.create_command(tmp_path, *flags)()
                assert status == 2 and "another run is writing" in output
            with pytest.raises(InputError, match="another run is writing"):
                SuffixPipeline.from_pretrained(lstm.model).save_pretrained(tmp_path)
        finally:
            first.kill()
    assert lstm.create_command(tmp_path, "--overwrite")()[0] == 0
    assert set(tmp_path.iterdir()) == set(list_model_files(tmp_path))


def copy_model(source, target):
    model = LTLModel.from_pretrained(source)
    save_model_directory(target, model, model.manifest)


@pytest.mark.parametrize(("inject_fault", "error"), [(kill, BrokenProcessPool), (fill_disk, OSError)])
def test_replacing_a_model_leaves_the_old_one_or_the_new_one(runs, inject_fault, error, tmp_path):
    old_model = runs["lstm"].model
    new_model = runs["gpt"].model
    model_directory = shutil.copytree(old_model, tmp_path / "model")
    _, operations = run_with_fault(partial(copy_model, new_model, model_directory), model_directory)
    last_write = operations.index("open /model.safetensors")
    survivors = set()
    for index in range(last_write, 0, -9):
        shutil.rmtree(model_directory)
        shutil.copytree(old_model, model_directory)
        with pytest.raises(error):
            run_with_fault(partial(copy_model, new_model, model_directory), model_directory, inject_fault, index)
        [survivor] = [
            model for model in (old_model, new_model) if torch.equal(load_weights(model_directory), load_weights(model))
        ]
        assert Manifest.load(model_directory) == Manifest.load(survivor)
        survivors.add(survivor)
    assert survivors == {old_model, new_model}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "unfinished run. Pass --resume"),
        (["--resume", "--learning-rate", 0.123], "with learning_rate at its default, not 0.123"),
        (["--resume", "--rules", "discover"], "with other rules"),
        (["--resume", "--test-size", 0.1], "with --test-size 0.2"),
        (["--resume-from-checkpoint", "absent"], "is not a checkpoint"),
    ],
)
def test_an_unfinished_run_is_not_mixed_with_another(lstm, unfinished, flags, message):
    before = read_files(unfinished)
    status, output = lstm.create_command(unfinished, *flags)()
    assert (status, read_files(unfinished)) == (2, before)
    assert message in output


def test_a_run_is_not_resumed_on_another_log_or_from_another_model(lstm, unfinished, tmp_path):
    with pytest.raises(InputError, match="with model #"):
        train(lstm.log, unfinished, model=lstm.model, resume=True, **SETTINGS)
    with pytest.raises(InputError, match="on another log"):
        train(
            write_log(tmp_path / "log.csv", TRACES[1:]), unfinished, model=lstm.initial_model, resume=True, **SETTINGS
        )


def test_a_model_is_replaced_only_when_told_and_other_files_stay(lstm, tmp_path):
    model_directory = shutil.copytree(lstm.model, tmp_path / "model")
    (model_directory / "notes.txt").write_text("mine")
    before = read_files(model_directory)
    for flags in ([], ["--resume", "--seed", 1]):
        status, output = lstm.create_command(model_directory, *flags)()
        assert (status, read_files(model_directory)) == (2, before)
        assert "already holds a model" in output

    assert lstm.create_command(model_directory, "--overwrite", "--seed", 1)()[0] == 0
    assert not torch.equal(load_weights(model_directory), load_weights(lstm.model))
    assert (model_directory / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=str)
@pytest.mark.parametrize("file", ["config.json", "README.md"])
def test_a_directory_with_files_of_the_same_names_is_refused(lstm, file, flags, tmp_path):
    (tmp_path / file).write_text("mine")
    status, output = lstm.create_command(tmp_path, *flags)()
    assert (status, read_files(tmp_path)) == (2, {tmp_path / file: b"mine"})
    assert file in output


def test_a_run_that_diverges_leaves_the_model_it_would_replace(lstm, tmp_path):
    model_directory = shutil.copytree(lstm.model, tmp_path / "model")
    flags = ["--overwrite", "--learning-rate", "1e30", "--logic-loss", "none", "--eval-strategy", "no"]
    status, output = lstm.create_command(model_directory, *flags)()
    assert status == 2
    assert "diverged" in output
    assert torch.equal(load_weights(model_directory), load_weights(lstm.model))


NEWER_TRACES = [[*trace[:-1], "Audit", trace[-1]] for trace in simulate_claims(20, seed=1).traces]


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_new_activities_leave_the_logits_of_the_known_ones(runs, kind):
    pipeline = SuffixPipeline.from_pretrained(runs[kind].model)
    model = pipeline.model
    tokenizer = pipeline.tokenizer
    tokens = list(tokenizer.get_vocab().keys() - {tokenizer.unk_token})

    def compute_logits(tokenizer):
        output = model(**tokenizer([TRACES[0]], is_split_into_words=True, return_tensors="pt"))
        return output.logits[..., tokenizer.convert_tokens_to_ids(tokens)]

    before = compute_logits(tokenizer)
    extended_tokenizer = adapt_model(model, tokenizer, NEWER_TRACES)
    assert extended_tokenizer.get_vocab().keys() == tokenizer.get_vocab().keys() | {"Audit"}
    torch.testing.assert_close(compute_logits(extended_tokenizer), before)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("rules", [None, Rules(["Chain Precedence[Audit, Close claim]"])], ids=["same", "other"])
def test_fine_tuning_learns_newer_cases_and_keeps_or_replaces_the_rules(runs, kind, rules, tmp_path):
    log = write_log(tmp_path / "newer.csv", NEWER_TRACES)
    before = read_files(runs[kind].model)
    settings = {"max_steps": 120, "learning_rate": 0.05, "logic_loss": "local", "save_strategy": "no"}
    train(log, tmp_path / "tuned", rules, runs[kind].model, **settings)

    predict = SuffixPipeline.from_pretrained(tmp_path / "tuned")
    assert list(predict.rules) == list(rules or RULES)
    assert predict(NEWER_TRACES[0][:-2], enforce=False)["suffix"][-2:] == ["Audit", "Close claim"]
    assert read_files(runs[kind].model) == before


def test_fine_tuning_does_not_test_on_cases_already_learnt(lstm, tmp_path):
    with pytest.raises(InputError, match=r"Pass test_size=0\.2"):
        train(lstm.log, tmp_path / "tuned", model=lstm.model, test_size=0.5)


def test_a_model_to_start_from_must_exist(lstm, tmp_path):
    with pytest.raises(InputError, match="must be lstm, gpt, a model directory or a repository"):
        train(lstm.log, tmp_path / "tuned", model="rnn")
