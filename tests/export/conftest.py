import shutil

import pytest

from tests.spot import write_spot_model


@pytest.fixture(scope="session")
def clean_model(tmp_path_factory):
    return write_spot_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def model(clean_model, tmp_path):
    return shutil.copytree(clean_model, tmp_path / "model")
