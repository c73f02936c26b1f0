import pytest

from hf_ltl import Rules
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from tests.cli.runner import run_json
from tests.models.tiny import write_log


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def claims():
    return simulate_claims(80, noise=0.05).traces


@pytest.fixture(scope="session")
def log(claims, tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log") / "claims.csv", claims)


@pytest.fixture(scope="session")
def rules(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "claims.ltl"
    Rules(CLAIM_RULES).save(path)
    return path


@pytest.fixture(scope="session")
def training(log, rules, tmp_path_factory):
    """The directory of a briefly trained model, and what `train --json` printed."""
    model_directory = tmp_path_factory.mktemp("trained") / "model"
    return model_directory, run_json("train", log, "--output-dir", model_directory, "--rules", rules, "--max-steps", 60)


@pytest.fixture(scope="session")
def model(training):
    return training[0]
