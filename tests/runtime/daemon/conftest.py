import pytest

from tests.live import ready_settings
from tests.spot import write_spot_bundle
from tidaltrack.workbench.live import running_daemon


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return write_spot_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with running_daemon(None, ready_settings(tmp_path_factory.mktemp("room"))) as daemon:
        yield daemon


@pytest.fixture
def daemon(started, bundle):
    """One process for the module, with a new session for each test."""
    started.load(bundle)
    return started
