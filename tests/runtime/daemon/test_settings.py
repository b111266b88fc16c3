from pathlib import Path

import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.daemon.settings import DaemonSettings


def test_relative_folders_are_beside_the_settings_file():
    settings = DaemonSettings(keys="keys/daemon", recordings="/data").beside(Path("/etc/room/settings.toml"))
    assert (settings.keys, settings.recordings) == ("/etc/room/keys/daemon", "/data")


def test_the_home_of_an_unknown_user_is_refused():
    with pytest.raises(InputError, match="no known user"):
        DaemonSettings(room="~no-such-user/room.toml").beside(Path("settings.toml"))
