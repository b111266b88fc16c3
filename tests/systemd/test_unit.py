import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tidaltrack.runtime.settings import read_settings

SYSTEMD = Path(__file__).parents[2] / "systemd"
UNIT = (SYSTEMD / "tidaltrack.service").read_text()

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze") and not os.environ.get("CI"), reason="needs systemd-analyze"
)


def analyse(folder, text, *arguments):
    """With the unit pointed at this installation."""
    (folder / "tidaltrack.service").write_text(text.replace("/opt/tidaltrack", sys.prefix))
    command = ["systemd-analyze", *arguments, folder / "tidaltrack.service"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@needs_systemd
@pytest.mark.parametrize("drop_in", ["", (SYSTEMD / "tcp.conf").read_text()], ids=["ipc", "tcp"])
def test_the_unit_is_valid_and_hardened(tmp_path, drop_in):
    verified = analyse(tmp_path, UNIT + drop_in, "verify", "--recursive-errors=no")
    assert verified.returncode == 0, verified.stderr
    judged = analyse(tmp_path, UNIT + drop_in, "security", "--offline=true", "--threshold=20")
    assert judged.returncode == 0, judged.stdout


@needs_systemd
def test_the_check_notices_a_misspelt_key(tmp_path):
    assert analyse(tmp_path, UNIT.replace("WatchdogSec", "WatchdogSecs"), "verify", "--recursive-errors=no").returncode


def test_the_example_settings_use_the_folders_that_the_unit_makes():
    daemon = read_settings(SYSTEMD / "settings.toml").daemon
    assert f"RuntimeDirectory={daemon.address.removeprefix('ipc:///run/')}\n" in UNIT
    assert f"StateDirectory={daemon.recordings.removeprefix('/var/lib/')}\n" in UNIT
