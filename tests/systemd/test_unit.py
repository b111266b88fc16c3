import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tidaltrack.protocol.holds import Hold
from tidaltrack.runtime.daemon.readiness import lacking
from tidaltrack.runtime.settings import read_settings

SYSTEMD = Path(__file__).parents[2] / "systemd"
UNIT = (SYSTEMD / "tidaltrack.service").read_text()
TCP = (SYSTEMD / "tcp.conf").read_text()

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze") and not os.environ.get("CI"), reason="needs systemd-analyze"
)


def values(text, key):
    return {word for line in re.findall(f"^{key}=(.*)", text, re.MULTILINE) for word in line.split()}


def analyse(folder, text, *arguments):
    """With the unit pointed at this installation."""
    (folder / "tidaltrack.service").write_text(text.replace("/opt/tidaltrack", sys.prefix))
    command = ["systemd-analyze", *arguments, folder / "tidaltrack.service"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@needs_systemd
@pytest.mark.parametrize("drop_in", ["", TCP], ids=["ipc", "tcp"])
def test_the_unit_is_valid_and_hardened(tmp_path, drop_in):
    verified = analyse(tmp_path, UNIT + drop_in, "verify", "--recursive-errors=no")
    assert verified.returncode == 0, verified.stderr
    judged = analyse(tmp_path, UNIT + drop_in, "security", "--offline=true", "--threshold=20")
    assert judged.returncode == 0, judged.stdout


@needs_systemd
def test_the_check_notices_a_misspelt_key(tmp_path):
    assert analyse(tmp_path, UNIT.replace("WatchdogSec", "WatchdogSecs"), "verify", "--recursive-errors=no").returncode


def test_the_gpus_device_files_are_made_by_root_after_their_module_is_loaded():
    assert "modprobe@nvidia_uvm.service" in values(UNIT, "Wants") & values(UNIT, "After")
    assert {"-+nvidia-modprobe", "--unified-memory", "-+nvidia-smi"} <= values(UNIT, "ExecStartPre")
    assert values(UNIT, "DeviceAllow") == {"char-nvidia*", "rwm"}


def test_tcp_waits_for_the_network_and_outlasts_a_late_address():
    assert "network-online.target" in values(TCP, "Wants") & values(TCP, "After")
    assert values(TCP, "StartLimitIntervalSec") == {"0"}


def test_the_example_settings_use_the_folders_that_the_unit_makes():
    daemon = read_settings(SYSTEMD / "settings.toml").daemon
    assert f"RuntimeDirectory={daemon.address.removeprefix('ipc:///run/')}\n" in UNIT
    assert f"StateDirectory={daemon.recordings.removeprefix('/var/lib/')}\n" in UNIT


def test_the_example_settings_name_the_room_and_permit_no_beam_until_the_delays_are_measured():
    assert lacking(read_settings(SYSTEMD / "settings.toml")) == (Hold.NO_DELAYS,)
