import json
import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file

from hf_ltl import InputError, LTLTrainingArguments, Rules, SuffixPipeline
from hf_ltl.logs import save_log
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims, simulate_export
from hf_ltl.manifest import list_model_files
from hf_ltl.training.launch import check_world_size
from tests.cli.runner import run_json
from tests.models.tiny import write_log
from tests.storage.test_model_directory import FIXTURES
from tests.training.updates import SCENARIOS, compute_update, create_trainer

ROOT = Path(__file__).parents[2]
CONFIG_DIRECTORY = ROOT / "scripts/accelerate"

# Python runs this as each process starts, so that every rank records which files it opens for writing.
RECORD_WRITES_SCRIPT = """
import os, sys

def record_write(event, args):
    is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write and str(args[0]).startswith(os.environ["WATCHED_DIRECTORY"]):
        print(args[0], file=record_file, flush=True)

if "RANK" in os.environ:
    record_file = open(os.path.join(os.path.dirname(__file__), "written-by-" + os.environ["RANK"]), "a")
    sys.addaudithook(record_write)
"""


def run_accelerate_launch(*arguments, **environment):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "--main_process_port", port]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "ACCELERATE_USE_CPU": "true"} | environment
    process = subprocess.run(
        [*map(str, [*command, *arguments])], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def rank_results(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("ranks")
    run_accelerate_launch(
        "--config_file", CONFIG_DIRECTORY / "cpu.yaml", "-m", "tests.training.updates", output_directory
    )
    results = [torch.load(output_directory / f"rank-{rank}.pt") for rank in range(2)]
    assert [(result["world_size"], result["backend"]) for result in results] == [(2, "gloo")] * 2
    return results


@pytest.fixture(scope="module")
def get_single_process_update(tmp_path_factory):
    return cache(lambda *scenario: compute_update(create_trainer(tmp_path_factory.mktemp("single_process"), *scenario)))


def assert_same_update(actual, expected):
    assert (actual - expected).abs().max() <= 1e-5
    assert expected.abs().max() > 1e-2


@pytest.mark.parametrize("scenario", SCENARIOS, ids="-".join)
def test_two_ranks_make_the_update_of_one_process(rank_results, get_single_process_update, scenario):
    assert torch.equal(rank_results[0][scenario]["update"], rank_results[1][scenario]["update"])
    assert_same_update(rank_results[0][scenario]["update"], get_single_process_update(*scenario))
    is_idle = "gumbel" in scenario[1] and scenario[2] == "one_rank_idle"
    assert [result[scenario]["term_count"] == 0 for result in rank_results] == [False, is_idle]


@pytest.mark.parametrize("scenario", SCENARIOS, ids="-".join)
def test_four_micro_batches_make_the_update_of_one_batch(get_single_process_update, scenario, tmp_path):
    trainer = create_trainer(tmp_path, *scenario, per_device_train_batch_size=2, gradient_accumulation_steps=4)
    assert_same_update(compute_update(trainer), get_single_process_update(*scenario))


@pytest.mark.parametrize("scenario", SCENARIOS, ids="-".join)
def test_these_comparisons_would_detect_a_missing_logic_loss(get_single_process_update, scenario, tmp_path):
    trainer = create_trainer(tmp_path, *scenario)
    trainer.logic_objective.compute_loss_sum = lambda model, batch, logits, *_: logits.new_zeros(())
    update_with_logic_loss = get_single_process_update(*scenario)
    assert (compute_update(trainer) - update_with_logic_loss).norm() > 0.01 * update_with_logic_loss.norm()


def test_ranks_and_accumulation_combine(rank_results, get_single_process_update):
    assert_same_update(rank_results[0]["accumulated"], get_single_process_update(*SCENARIOS[0]))


def test_two_ranks_resume_exactly(rank_results):
    assert all(torch.equal(result["resumed"], rank_results[0]["uninterrupted"]) for result in rank_results)


@pytest.mark.parametrize(
    "program",
    [
        ["--multi_gpu", "--num_processes", 2, "-m", "hf_ltl", "train"],
        ["--config_file", CONFIG_DIRECTORY / "cpu.yaml", "scripts/train.py"],
    ],
    ids=["module", "script"],
)
def test_the_command_trains_on_two_ranks_and_only_the_main_one_writes(program, tmp_path):
    log = write_log(tmp_path / "log.csv", simulate_claims(40).traces)
    output_directory = tmp_path / "results/model"
    Rules(CLAIM_RULES).save(tmp_path / "rules.ltl")
    (tmp_path / "sitecustomize.py").write_text(RECORD_WRITES_SCRIPT)
    flags = ["--output-dir", output_directory, "--rules", tmp_path / "rules.ltl", "--json"]
    flags += ["--max-steps", 4, "--save-steps", 2, "--per-device-train-batch-size", 4]

    stdout = run_accelerate_launch(
        *program, log, *flags, PYTHONPATH=str(tmp_path), WATCHED_DIRECTORY=str(output_directory.parent)
    )

    result = json.loads(stdout)  # fails unless exactly one rank printed
    assert (result["world_size"], result["steps"], result["test"]["compliance"]) == (2, 4, 1)
    main_rank_paths, other_rank_paths = (
        set((tmp_path / f"written-by-{rank}").read_text().splitlines()) for rank in range(2)
    )
    assert str(output_directory / "hf_ltl.json") in main_rank_paths
    assert {Path(path).name for path in other_rank_paths} <= {"rng_state_1.pth"}
    assert set(output_directory.iterdir()) == set(list_model_files(output_directory))
    assert SuffixPipeline.from_pretrained(output_directory)(["Register claim"])["compliant"]


def test_predict_on_two_ranks_gives_what_one_process_does(tmp_path):
    log = tmp_path / "log.csv"
    save_log(simulate_export(40), log)
    arguments = ["predict", FIXTURES / "format-2/lstm", log, "--num-samples", 8]
    stdout = run_accelerate_launch("--config_file", CONFIG_DIRECTORY / "cpu.yaml", "-m", "hf_ltl", *arguments, "--json")
    actual_predictions = json.loads(stdout)["predictions"]
    expected_predictions = run_json(*arguments)["predictions"]
    assert any(prediction["suffix"] for prediction in expected_predictions)
    for actual, expected in zip(actual_predictions, expected_predictions, strict=True):
        assert (actual["case_id"], actual["suffix"]) == (expected["case_id"], expected["suffix"])
        assert actual["risk"] == pytest.approx(expected["risk"], abs=1e-4)
        assert actual["remaining_seconds"] == pytest.approx(expected["remaining_seconds"], rel=1e-3)


def test_processes_that_are_not_connected_are_refused(monkeypatch, tmp_path):
    # As under `srun` without a launcher, which accelerate does not detect.
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(InputError, match=r"2 processes were launched, but they are not connected"):
        LTLTrainingArguments(str(tmp_path))


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_the_process_count_of_every_launcher_is_checked(variable, monkeypatch):
    monkeypatch.setenv(variable, "2")
    check_world_size(2)
    with pytest.raises(InputError, match=variable):
        check_world_size(1)


@pytest.mark.parametrize(
    ("name", "process_count", "machine_count"), [("cpu", 2, 1), ("multi_gpu", 4, 1), ("multi_node", 8, 2)]
)
def test_accelerate_reads_the_example_configs(name, process_count, machine_count):
    config = load_config_from_file(str(CONFIG_DIRECTORY / f"{name}.yaml"))
    assert config.distributed_type == "MULTI_GPU"
    assert config.num_processes == process_count
    assert config.num_machines == machine_count
