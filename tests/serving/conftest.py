import pytest

from hf_ltl import Rules
from hf_ltl.logs import save_log
from hf_ltl.logs.simulate import CLAIM_RULES, OBLIGATIONS, simulate_export
from hf_ltl.workflows.train import train


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served") / "model"
    train(simulate_export(80), directory, Rules([*OBLIGATIONS, *CLAIM_RULES]), max_steps=5, test_size=0)
    return directory


@pytest.fixture
def log_path(tmp_path):
    save_log(simulate_export(12, seed=1), tmp_path / "export.csv")
    return tmp_path / "export.csv"
