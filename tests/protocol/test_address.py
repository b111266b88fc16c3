import os

import pytest

from tidaltrack.protocol.address import LocalAddress, parse_address
from tidaltrack.protocol.connection import Daemon
from tidaltrack.protocol.errors import InputError


def test_the_default_is_this_users_own_unless_the_environment_names_another(monkeypatch):
    monkeypatch.delenv("TIDALTRACK_ADDRESS", raising=False)
    assert parse_address().endpoint("input") == f"ipc:///tmp/tidaltrack-{os.geteuid()}/input"
    monkeypatch.setenv("TIDALTRACK_ADDRESS", "ipc:///run/tidaltrack/")
    assert parse_address().endpoint("monitor") == "ipc:///run/tidaltrack/monitor"
    assert str(parse_address("ipc:///elsewhere")) == "ipc:///elsewhere"


def test_tcp_ports_follow_one_another():
    address = parse_address("tcp://localhost:5800")
    endpoints = [address.endpoint(name) for name in ("input", "decisions", "control", "monitor")]
    assert endpoints == [f"tcp://127.0.0.1:{port}" for port in (5800, 5801, 5802, 5803)]


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "192.0.2.1", "eth0", "127.example.org", "localhost.example.org"])
def test_only_loopback_counts_as_this_machine(host):
    assert not parse_address(f"tcp://{host}:5800").is_loopback
    assert parse_address("tcp://127.0.0.1:5800").is_loopback


@pytest.mark.parametrize(
    "text", ["5800", "tcp://host", "tcp://host:0", "tcp://host:65533", "ipc://relative", "ipc:///" + "x" * 120]
)
def test_what_is_not_an_address_is_refused(text):
    with pytest.raises(InputError, match="address"):
        parse_address(text)


def test_a_folder_that_others_can_write_in_is_refused(tmp_path):
    tmp_path.chmod(0o750)
    LocalAddress(tmp_path).check_private()
    tmp_path.chmod(0o770)
    with pytest.raises(InputError, match="Other users"):
        LocalAddress(tmp_path).check_private()


def test_a_client_cannot_use_the_wildcard_that_a_daemon_listens_on():
    with pytest.raises(InputError, match="Only `serve`"):
        Daemon("tcp://*:5800").status()
