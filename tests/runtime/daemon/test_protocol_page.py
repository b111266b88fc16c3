"""docs/protocol.md is all that an integrator has, so its examples run and its tables are complete."""

import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.live import PATIENCE_S, until
from tests.spot import PLANNED_MM, ROOM, spot_frame, write_spot_bundle
from tidaltrack.protocol import messages as m
from tidaltrack.protocol.client import Client
from tidaltrack.protocol.decision import CurvePoint, Decision, Sighting
from tidaltrack.runtime.recording.items import TOPICS

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "protocol.md").read_text()
HAS_CPP = shutil.which("g++") and all(Path("/usr/include", name).exists() for name in ("zmq.h", "nlohmann"))
rng = np.random.default_rng(0)


def example(language, page=PAGE):
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


IDENTITY = msgspec.json.decode(example("json"), type=m.Published).identity


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_spot_bundle(tmp_path_factory.mktemp("planned"), identity=IDENTITY)


class Room:
    """An imager that runs until the beam has come on, and the beam."""

    gantry_deg, collimator_deg, couch_deg = 90, 0, 0

    def __init__(self, point_mm=PLANNED_MM):
        self._point_mm = point_mm
        self.states, self._due_s, self._deadline_s = [], 0, time.monotonic() + PATIENCE_S

    @property
    def running(self):
        return True not in self.states and time.monotonic() < self._deadline_s

    def new_frames(self):
        if time.monotonic() < self._due_s:
            return []
        self._due_s, time_ns = time.monotonic() + 1 / 15, time.time_ns()
        return [(name, spot_frame(view, self._point_mm, rng), time_ns) for name, view in ROOM.items()]

    def set(self, on, _reasons):
        self.states.append(on)

    def shift_aperture(self, *shift_mm):
        self.shift_mm = shift_mm


def test_the_python_example_gates_a_beam_in_ten_lines(daemon, monkeypatch):
    monkeypatch.setenv("TIDALTRACK_ADDRESS", daemon.address)
    exec(example("python"), {"imager": (room := Room()), "beam": room})
    assert [room.states[0], *room.states[-2:]] == [False, True, False]
    assert len(example("python").splitlines()) <= 10


def test_the_tracking_example_follows_a_tumour_that_lies_outside_the_window(daemon):
    room, code = Room(np.add(PLANNED_MM, [1, 5, 2])), example("python", (DOCS / "tracking.md").read_text())
    plan = {name: getattr(IDENTITY, name) for name in ("plan_uid", "isocentre_mm", "couch_deg")}
    with Client(IDENTITY.patient_id, IDENTITY.target, daemon.address, **plan) as client:
        while room.running:
            for frame in room.new_frames():
                client.send_frame(*frame)
            assert not client.permit(0.01)
            exec(code, {"client": client, "linac": room})
    assert room.shift_mm == pytest.approx((-2, 5), abs=0.5)


@pytest.mark.skipif(not HAS_CPP, reason="needs g++, libzmq3-dev and nlohmann-json3-dev")
def test_the_cpp_example_gates_a_beam_and_holds_it_when_the_session_ends(daemon, tmp_path):
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", DOCS / "client.cpp", "-lzmq"], cwd=tmp_path, check=True)
    said, others_said = tmp_path / "said", tmp_path / "others said"

    def start(out, **changes):
        identity = msgspec.json.encode(msgspec.structs.replace(IDENTITY, **changes))
        command = [tmp_path / "a.out", daemon.address, identity, "192", "224"]
        return stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stack.enter_context(out.open("a")))
        )

    with ExitStack() as stack:
        for other in ({"plan_uid": "2.25.2"}, {"isocentre_mm": (-61, 12.5, 141)}, {"couch_deg": 10}):
            start(others_said, **other)
        client = start(said, couch_deg=360)

        def expose():
            client.stdin.writelines(spot_frame(view, PLANNED_MM, rng).tobytes() for view in ROOM.values())
            client.stdin.flush()
            return said.read_text()

        assert until(expose, pause_s=1 / 15).startswith("beam on")
        daemon.end()
        until(lambda: expose().endswith("beam off\n"))
    assert others_said.read_text() == "beam off\n" * 3


def test_the_example_decision_is_one():
    published, _ = m.Decoder(m.Published).decode(example("json").replace("\n", "").encode())
    assert msgspec.json.decode(m.encode(published)) == msgspec.json.decode(example("json"))
    assert published.expires_ns == published.decision.expires_ns


def test_every_key_and_value_on_the_wire_is_on_the_page():
    messages = [kind for kind in vars(m).values() if isinstance(kind, type) and issubclass(kind, m.Message)]
    names = {kind.__struct_config__.tag for kind in messages if not kind.__subclasses__()}
    for kind in [*messages, m.Loaded, m.Counters, Decision, Sighting, CurvePoint]:
        names |= set(kind.__struct_fields__)
    names |= {*m.Recording, *TOPICS}
    assert not [name for name in names if not re.search(rf'[`"]{name}[`"]', PAGE)]
