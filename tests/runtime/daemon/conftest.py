import pytest

from tests.spot import write_spot_bundle
from tidaltrack.workbench.live import running_daemon


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return write_spot_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def started():
    with running_daemon(None) as daemon:
        yield daemon


@pytest.fixture
def daemon(started, bundle):
    """One process for the module, with a new session for each test."""
    started.load(bundle)
    return started
