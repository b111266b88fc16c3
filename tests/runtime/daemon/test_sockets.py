import socket

import pytest
import zmq

from tests.live import PATIENCE_S, answer, connected, free_ports, next_published, serving, tidaltrack
from tidaltrack.protocol.address import LocalAddress, NetworkAddress
from tidaltrack.protocol.connection import Daemon, Feed, Sender
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.keys import write_keys
from tidaltrack.runtime.daemon.sockets import bound_sockets


def test_a_second_daemon_is_refused_and_the_first_goes_on(daemon):
    second = tidaltrack("serve", "--address", daemon.address)
    assert second.returncode == 1
    assert "already listening" in second.stderr
    with connected(daemon) as (sender, feed):
        assert answer(sender, feed).decision.position_mm


def test_a_tcp_port_in_use_is_refused():
    port = free_ports()
    with socket.create_server(("127.0.0.1", port + 2)), pytest.raises(InputError, match="already listening"):
        bound_sockets(NetworkAddress("127.0.0.1", port), None).__enter__()


def test_a_file_where_a_socket_would_go_is_left_alone(tmp_path):
    (tmp_path / "monitor").write_text("notes")
    with pytest.raises(InputError, match="in the way"):
        bound_sockets(LocalAddress(tmp_path), None).__enter__()
    assert (tmp_path / "monitor").read_text() == "notes"


def test_listening_beyond_this_machine_needs_keys():
    with pytest.raises(InputError, match="tidaltrack keys"):
        bound_sockets(NetworkAddress("0.0.0.0", free_ports()), None).__enter__()


@pytest.fixture(scope="module")
def keyed(bundle, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("keyed"), f"tcp://127.0.0.1:{free_ports()}"
    assert tidaltrack("keys", folder / "keys").returncode == 0
    with serving(bundle, "--address", address, "--keys", folder / "keys/daemon", "--recordings", folder):
        with Feed(Daemon(address, folder / "keys/client")) as feed:
            next_published(feed)
        yield address, folder / "keys"


def test_the_client_key_can_send_and_command(keyed):
    address, keys = keyed
    with connected(Daemon(address, keys / "client")) as (sender, feed):
        assert answer(sender, feed).decision.position_mm
    assert Daemon(address, keys / "client").status().loaded


def handshake(daemon, name, kind):
    """How the daemon answers the next attempt to connect."""
    outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
    with daemon.connect(name, kind, {}) as end, end.get_monitor_socket(outcomes) as events:
        end.connect(end.get_string(zmq.LAST_ENDPOINT).replace("127.0.0.1", "localhost"))  # now that events are watched
        assert events.poll(1000 * PATIENCE_S)
        outcome = int.from_bytes(events.recv_multipart()[0][:2], "little")
        end.disable_monitor()
    return outcome == zmq.EVENT_HANDSHAKE_SUCCEEDED


def test_the_monitor_key_can_read_but_neither_send_nor_command(keyed):
    monitor = Daemon(keyed[0], keyed[1] / "monitor")
    assert handshake(monitor, "monitor", zmq.SUB)
    assert handshake(monitor, "decisions", zmq.SUB)
    assert not handshake(monitor, "input", zmq.PUSH)
    assert not handshake(monitor, "control", zmq.REQ)


def test_a_stranger_who_knows_the_daemons_public_key_gets_nothing(keyed, tmp_path):
    address, keys = keyed
    write_keys(tmp_path / "own")
    (tmp_path / "own/client/daemon.key").write_bytes((keys / "client/daemon.key").read_bytes())
    for stranger in (Daemon(address, tmp_path / "own/client"), Daemon(address)):
        assert not handshake(stranger, "decisions", zmq.SUB)
        assert not handshake(stranger, "input", zmq.PUSH)


def test_keys_are_private_and_never_overwritten(keyed):
    keys = keyed[1]
    assert {path.stat().st_mode & 0o777 for path in keys.rglob("*.key_secret")} == {0o600}
    with pytest.raises(InputError, match="already exists"):
        write_keys(keys)


def test_the_wrong_folder_of_keys_is_named(keyed):
    address, keys = keyed
    with pytest.raises(InputError, match="`client` or `monitor` folder"):
        Sender(Daemon(address, keys))
    with pytest.raises(InputError, match="`daemon` folder"):
        bound_sockets(NetworkAddress("127.0.0.1", free_ports()), keys / "client").__enter__()
