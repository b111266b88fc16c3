import sys

import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.bridges.listening import Listening
from tidaltrack.workbench.bridges.notices import Notices
from tidaltrack.workbench.cli import main


@pytest.mark.parametrize(
    ("host", "allowed", "words"),
    [
        ("0.0.0.0", [], "Name each one"),
        ("192.0.2.1", [], "Name each one"),
        ("192.0.2.1", ["0.0.0.0"], "names no machine"),
        ("192.0.2.1", ["192.0.2.0/24"], "one IPv4 address"),
        ("", [], "one IPv4 address"),
        ("localhost", ["192.0.2.7"], "with --listen"),
    ],
)
def test_beyond_loopback_each_peer_must_be_named(host, allowed, words):
    with pytest.raises(InputError, match=words):
        Listening.of(host, allowed)


def test_only_the_named_peers_are_admitted_and_a_refusal_is_said_once():
    listening, notices = Listening.of("192.0.2.1", ["192.0.2.7"]), Notices((said := []).append)
    peers = ["192.0.2.7", "192.0.2.70", "127.0.0.1"]
    assert [listening.admits(peer, notices) for peer in peers] == [True, False, False]
    assert said == ["Refused a connection from 192.0.2.70, which --allow does not name."]


@pytest.mark.parametrize(
    ("command", "library", "package"), [("receive", "pynetdicom", "dicom"), ("igtl", "anycrc", "igtl")]
)
def test_a_bridge_names_the_extra_that_it_lacks(monkeypatch, tmp_path, command, library, package):
    for name in [name for name in sys.modules if name.startswith(f"tidaltrack.workbench.bridges.{package}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    where = [str(tmp_path)] if command == "receive" else ["--address", f"ipc://{tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["tidaltrack", command, *where, "--port", "0"])
    with pytest.raises(SystemExit, match=f'needs the "{command}" extra'):
        main()
