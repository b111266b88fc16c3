from importlib import import_module
from pathlib import Path

import pytest

NAMES = sorted(path.stem for path in Path(__file__).parent.parent.glob("bench/*.py"))


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_still_finds_what_it_imports(name):
    if name == "render":
        pytest.importorskip("itk", reason="needs the bench extra")
    assert import_module(f"bench.{name}").__doc__
