import pytest

from tests.trainer.planning.clinic import Clinic


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path)
