import pytest

from tests.generation.models import train_model
from tests.models.tiny import MODEL_KINDS


@pytest.fixture(scope="module", params=MODEL_KINDS)
def model(request, tmp_path_factory):
    return train_model(request.param, tmp_path_factory.mktemp("model"))
