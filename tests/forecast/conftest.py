import json
import os

import pytest
from filelock import FileLock

from hf_ltl import Rules, SuffixPipeline
from hf_ltl.workflows.train import train
from tests.forecast import approvals


@pytest.fixture(scope="session")
def censored_events():
    """Completed and running cases, right-censored at day 365."""
    events = approvals.sample_events(9000)
    return events[events["time:timestamp"] <= approvals.format_day(365)]


@pytest.fixture(scope="session")
def training_run(censored_events, tmp_path_factory):
    """The model directory and the result of `train`. The workers of pytest-xdist share one run."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "approvals"
    result_path = directory / "result.json"
    with FileLock(directory / "lock"):
        if not result_path.exists():
            result_path.write_text(json.dumps(train(censored_events, directory / "model", Rules(approvals.RULES))))
    return directory / "model", json.loads(result_path.read_text())


@pytest.fixture(scope="session")
def pipeline(training_run):
    return SuffixPipeline.from_pretrained(training_run[0], num_samples=1000)


@pytest.fixture(scope="session")
def true_days():
    return approvals.compute_days_after_request(approvals.sample_events(30_000, seed=1))
