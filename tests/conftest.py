import os
from pathlib import Path

import pytest
from hypothesis import settings

# The workers fill the cores, and a library's own pool would then spend its time waiting. numpy is not yet imported.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LONGEST = ("test_chain.py", "test_train.py", "test_trials.py", "test_page.py", "test_live.py")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that the workers end together."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(scope="session")
def shared():
    """The real data that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder
