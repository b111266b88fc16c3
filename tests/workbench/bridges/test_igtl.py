"""The bridge between a real daemon, pyigtl and the examples of Debian's OpenIGTLink library."""

import io
import re
import signal
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, suppress

import numpy as np
import pyigtl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.live import PATIENCE_S, ready_settings, until
from tests.spot import IDENTITY, PLANNED_MM, ROOM, spot_frame, write_spot_bundle
from tests.workbench.bridges.running import bridge, installed, started
from tidaltrack.protocol.connection import Feed, Preview
from tidaltrack.workbench.bridges.igtl import codec
from tidaltrack.workbench.live import running_daemon

PLACED = replace(IDENTITY, isocentre_mm=(-60.0, 12.0, 140.0))
PLANNED_RAS_MM = [60 - 1, -12 - 1, 140 + 2]
PIXELS = np.array([[1, 2, 10], [100, 0, 127]])
rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with running_daemon(None, ready_settings(tmp_path_factory.mktemp("daemon"))) as daemon:
        yield daemon


def example(name, folder):
    source = installed(f"/usr/share/doc/openigtlink-examples/examples/{name}.cxx", "openigtlink-examples")
    subprocess.run(["g++", source, "-I/usr/include/openigtlink", "-lOpenIGTLink", "-o", folder / "peer"], check=True)
    return folder / "peer"


def packed(message, **metadata):
    message.header_version, message.metadata = 2 if metadata else 1, metadata
    return message.pack()


def read(data):
    return codec.read_message(io.BytesIO(data))


def exposure(imager):
    frames = {name: spot_frame(view, PLANNED_MM, rng)[None] for name, view in ROOM.items()}
    time_s = time.time()
    imager.sendall(b"".join(packed(pyigtl.ImageMessage(frames[v], timestamp=time_s, device_name=v)) for v in frames))


def test_frames_go_in_and_both_viewers_show_the_tumour_until_the_daemon_or_the_bridge_stops(daemon, tmp_path):
    receiver = example("Receiver/ReceiveClient", tmp_path)
    daemon.load(write_spot_bundle(tmp_path / "bundle", identity=PLACED))
    with ExitStack() as stack:
        running = stack.enter_context(bridge(tmp_path / "log", "igtl", "--address", daemon.address, "--frames-port", 0))
        port, seen = running.port("Viewers connect to"), {}
        imager = stack.enter_context(socket.create_connection(("127.0.0.1", running.port("Imagers connect to"))))
        stack.enter_context(socket.create_connection(("127.0.0.1", port)))  # a viewer that never reads
        debian = stack.enter_context(started(tmp_path / "debian", [receiver, "127.0.0.1", port]))
        stack.callback((viewer := pyigtl.OpenIGTLinkClient("127.0.0.1", port)).stop)

        def shows(point_mm):
            seen.update({message.device_name: message for message in viewer.get_latest_messages()})
            return "Position" in seen and np.allclose(seen["Position"].matrix[:3, 3], point_mm, atol=0.4)

        def tracks():
            exposure(imager)
            time.sleep(0.06)
            return shows(PLANNED_RAS_MM) and "View b" in seen and seen["View b"].image.any()

        until(tracks, 0)
        image = seen["View b"]
        _, row, column = np.unravel_index(image.image[:, 30:-30, 30:-30].argmin(), (1, 100, 100))
        assert (image.ijk_to_world_matrix @ (column + 30, row + 30, 0, 1))[:3] == pytest.approx(PLANNED_RAS_MM, abs=1.5)

        daemon.process.send_signal(signal.SIGSTOP)
        stack.callback(daemon.process.send_signal, signal.SIGCONT)
        until(lambda: shows(10_000) and seen["Gate"].string == "HELD: silence" and not seen["View b"].image.any())
        daemon.process.send_signal(signal.SIGCONT)
        until(tracks, 0)
        running.process.terminate()
        debian.process.wait(PATIENCE_S)

    # That library prints a message only if its checksum is right.
    printed = debian.log.read_text()
    places = np.array(re.findall(r"=\n1, 0, 0, (\S+)\n0, 1, 0, (\S+)\n0, 0, 1, (\S+)\n", printed), float)
    assert np.isclose(places, PLANNED_RAS_MM, atol=0.4).all(axis=1).any()
    assert (places[-2:] == 10_000).all()
    assert re.search(r"View b\n.*: 5\nDimensions +: \(160, 160, 1\)\nSpacing +: \(0.39\d*, 0.39\d*, 1\)", printed)
    assert re.findall(r"String: ([A-Z].*)", printed)[-1] == "HELD: silence"
    assert "Traceback" not in running.log.read_text()


def test_a_frame_takes_its_own_time_and_angle_to_the_daemon(daemon, tmp_path):
    unstamped = example("Imager/ImagerClient", tmp_path)
    (tmp_path / "igtlTestImage1.raw").write_bytes(bytes(256 * 256))
    daemon.load(write_spot_bundle(tmp_path / "bundle", identity=PLACED))
    with ExitStack() as stack:
        running = stack.enter_context(bridge(tmp_path / "log", "igtl", "--address", daemon.address, "--frames-port", 0))
        port = running.port("Imagers connect to")
        with started(tmp_path / "debian", [unstamped, "127.0.0.1", port, 0.01, tmp_path]):
            running.says("It has no timestamp")
        assert daemon.status().counters.frames == 0
        imager = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        feed = stack.enter_context(Feed(daemon, "monitor"))
        pixels = spot_frame(ROOM["a"], PLANNED_MM, rng)

        def arrives(angle_before_s=None, **metadata):
            time_s = round(time.time() * 512) / 512  # which every format holds exactly
            if angle_before_s is not None:
                imager.sendall(packed(pyigtl.StringMessage("181.5", time_s - angle_before_s, "gantry_deg")))
            imager.sendall(packed(pyigtl.ImageMessage(pixels[None], timestamp=time_s, device_name="a"), **metadata))
            while time.time() < time_s + 1:
                if isinstance(heard := feed.receive(0.1), Preview) and abs(heard.header.time_ns - time_s * 1e9) < 1e3:
                    assert (heard.pixels == pixels[16:176, 32:192]).all()
                    time.sleep(0.1)  # until the daemon would show another
                    return heard.header
            return None

        assert until(lambda: arrives(gantry_deg="-12.25")).gantry_deg == -12.25
        assert until(lambda: arrives(angle_before_s=0)).gantry_deg == 181.5
        assert until(lambda: arrives(angle_before_s=0.05)).gantry_deg is None

        def markers_arrive():
            chest = codec.Message("SENSOR", "chest", time.time_ns(), struct.pack(">BBQd", 1, 0, 0, 12.5))
            imager.sendall(codec.encode(chest))
            return daemon.status().counters.markers

        imager.sendall(packed(pyigtl.StringMessage("hello"))[:-1] + b"!")
        running.says("checksum is wrong")
        until(markers_arrive)
        imager.sendall(b"GET / HTTP/1.1\r\n".ljust(58))
        running.says("Closed the connection of an imager. It does not speak OpenIGTLink")


@pytest.mark.parametrize("dtype", ["u1", "<u2", "<i2", "i4"])
@pytest.mark.parametrize("shape", [(1, 2, 3), (2, 3)])
def test_pixels_keep_their_places_and_values(dtype, shape):
    data = packed(pyigtl.ImageMessage(PIXELS.astype(dtype).reshape(shape)), one="1", other="two")
    assert codec.pixels_of(read(data)).tolist() == PIXELS.tolist()
    assert read(data).metadata == {"one": "1", "other": "two"}


def test_big_endian_pixels_are_read():
    content = bytearray(read(packed(pyigtl.ImageMessage(PIXELS.astype("u2")[None]))).content)
    content[4] = 1
    assert codec.pixels_of(codec.Message("IMAGE", "a", 1, bytes(content))).tolist() == (256 * PIXELS).tolist()


@pytest.mark.parametrize(
    ("pixels", "words"),
    [
        (PIXELS.astype("f4"), "whole numbers"),
        (-PIXELS.astype("i2"), "from 0 to 65535"),
        (1000 * PIXELS.astype("i4"), "from 0 to 65535"),
        (np.zeros((2, 2, 3), "u2"), "one whole grey frame"),
        (np.zeros((1, 2, 3, 3), "u1"), "one whole grey frame"),
    ],
)
def test_what_is_not_a_frame_is_refused(pixels, words):
    with pytest.raises(codec.BadMessageError, match=words):
        codec.pixels_of(read(packed(pyigtl.ImageMessage(pixels))))


def test_a_message_past_the_limit_is_not_read():
    with pytest.raises(codec.BadStreamError, match="limit"):
        read(struct.pack(">H12s20sQQQ", 1, b"IMAGE", b"a", 1, 2**40, 0))


@given(st.integers(0, 120), st.binary(max_size=4), st.integers(0, 120))
def test_a_damaged_body_is_read_or_refused_in_words(at, noise, size):
    body = packed(pyigtl.ImageMessage(PIXELS.astype("i2")), key="value")[58:]
    data = codec.encode(codec.Message("IMAGE", "a", 1, (body[:at] + noise + body[at + len(noise) :])[:size]))
    for reader in (codec.pixels_of, codec.values_of, codec.text_of):
        with suppress(codec.BadMessageError):
            reader(read(b"\0\2" + data[2:]))
