import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
IMPORTERS = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts[1:])
    for path in ROOT.glob("*/tidaltrack/**/*.py")
    if re.search(r"^\s*(import|from) onnxruntime", path.read_text(), re.MULTILINE)
)
# Stop at the import, so that nothing is sent even when the test fails.
PROBE = """
import importlib, os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
importlib.import_module(sys.argv[1])
"""


@pytest.mark.parametrize("module", IMPORTERS)
def test_telemetry_is_off_before_onnxruntime_loads(module):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", PROBE, module], env=environment) == b"1\n"
