import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of public logs and rule files."""
    if not os.environ.get("HF_LTL_DATA"):
        pytest.skip("HF_LTL_DATA is not set")
    return Path(os.environ["HF_LTL_DATA"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")
