from pathlib import Path

from tidaltrack.runtime.daemon.settings import DaemonSettings


def test_relative_folders_are_beside_the_settings_file():
    settings = DaemonSettings(keys="keys/daemon", recordings="/data").beside(Path("/etc/room/settings.toml"))
    assert (settings.keys, settings.recordings) == ("/etc/room/keys/daemon", "/data")
