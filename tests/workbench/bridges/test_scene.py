"""What a viewer is sent, as pyigtl reads it."""

import json

import numpy as np
import pyigtl
import pytest
from msgspec.structs import replace

from tests.spot import GANTRY_ROOM, GOOD, ROOM
from tidaltrack.protocol import messages as m
from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import Decision, Hold
from tidaltrack.protocol.manifest import Identity, SearchArea, TrainedView
from tidaltrack.workbench.bridges.igtl import codec
from tidaltrack.workbench.bridges.igtl.scene import Now, Scene

START_NS, MS = 1_800_000_000_125_000_000, 1_000_000
IDENTITY = Identity("Hidden", "Plan", "GTV", isocentre_mm=(-60.0, 12.0, 140.0))
NOWHERE = [10_000] * 3
LONG_NAME = "the_imager_on_the_gantry"


def at(ms, steady_ms=None):
    return Now(START_NS + ms * MS, (ms if steady_ms is None else steady_ms) * MS)


def status(session="one", identity=IDENTITY, **changes):
    area = SearchArea(0, 0, 1, (8, 8))
    views = {"a": TrainedView(ROOM["a"], area, GOOD), LONG_NAME: TrainedView(GANTRY_ROOM["kv"], area, GOOD)}
    own = {"session": session, "identity": identity, "bundle": "b", "views": views, **changes}
    loaded = m.Loaded(planned_mm=(0, 0, 100), window_mm=3, lead_ms=400, **own)
    figures = {"counters": m.Counters(), "exposures_per_s": 15, "latency_ms": None}
    return m.Status(sent_ns=START_NS, loaded=loaded, recording=m.Recording.OFF, problem="", **figures)


def published(ms=0, session="one", identity=IDENTITY, **changes):
    time_ns = START_NS + ms * MS
    usual = {
        "exposure_ns": time_ns,
        "position_mm": (2, 5, 3),
        "predicted_mm": (2, 7, 3),
        "position_uncertainty_mm": 0.5,
    }
    decision = Decision(time_ns=time_ns, gate=not changes.get("reasons"), **usual | changes)
    whose = {"session": session, "identity": identity, "bundle": "b", "recording": m.Recording.OFF}
    return m.Published(sequence=1, sent_ns=time_ns, expires_ns=decision.expires_ns, decision=decision, **whose)


def preview(view="a", gantry_deg=None):
    place = {"rows": 4, "columns": 6, "left_px": 110, "top_px": 90}
    header = m.PreviewHeader(view=view, time_ns=START_NS, session="one", gantry_deg=gantry_deg, **place)
    return Preview(header, np.arange(1000, 1024, dtype="u2").reshape(4, 6))


def shown(*messages, now=None, patient=None):
    scene, seen = Scene(patient), {}
    for message in messages:
        scene.add(message, at((getattr(message, "sent_ns", START_NS) - START_NS) // MS))
    for data in map(codec.encode, scene.messages(now or at(100))):
        assert b"Hidden" not in data
        header = pyigtl.MessageBase.parse_header(data[:58])
        seen[header["device_name"]] = message = pyigtl.MessageBase.create_message(header["message_type"])
        message.unpack(header, data[58:])
    return seen


def place(transform):
    assert (transform.matrix[:3, :3] == np.eye(3)).all()
    return transform.matrix[:3, 3].tolist()


@pytest.mark.parametrize(
    ("exhale_direction", "room_mm"),
    [
        ((0, 1, -0.3), (2, 5, 3)),  # HFS
        ((0, 1, 0.3), (-2, 5, -3)),  # HFP
        ((0, -1, -0.3), (-2, -5, 3)),  # FFS
        ((0, -1, 0.3), (2, -5, -3)),  # FFP
        ((-1, 0, -0.3), (-5, 2, 3)),  # HFS, with the couch at 90°
    ],
)
def test_2_mm_left_3_to_the_front_and_5_up_is_the_same_ras_however_the_patient_lies(exhale_direction, room_mm):
    seen = shown(status(exhale_direction=exhale_direction), published(position_mm=room_mm))
    assert place(seen["Position"]) == [60 - 2, -12 + 3, 140 + 5]


def test_a_fresh_decision_is_shown_under_its_own_time():
    seen = shown(status(), published())
    assert place(seen["Forecast"]) == [58, -9, 147]
    assert seen["Gate"].string == "OPEN"
    assert json.loads(seen["Status"].string).items() >= {"position": "live", "position_uncertainty_mm": 0.5}.items()
    assert {each.timestamp for each in seen.values()} == {1_800_000_000.125}


OTHER = replace(IDENTITY, patient_id="Another")
NO_ISOCENTRE = replace(IDENTITY, isocentre_mm=None)
TICK = {"exposure_ns": None, "position_mm": None, "predicted_mm": None}


@pytest.mark.parametrize(
    ("messages", "now", "why"),
    [
        ([], at(0), "silence"),
        ([published()], at(150), "expired"),
        ([published()], at(100, steady_ms=5000), "silence"),
        ([published()], at(-1000, steady_ms=10), "clock_off"),
        ([published(), published(50, reasons=(Hold.BLANK_IMAGE,), **TICK)], at(60), "blank_image"),
        ([published(reasons=(Hold.WRONG_COUCH_ANGLE,))], at(10), "wrong_couch_angle"),
        ([published(), published(50, "two")], at(60), "starting"),
        ([published(), status("two", OTHER), published(50, "two", OTHER)], at(60), "wrong_patient"),
        ([status("two", NO_ISOCENTRE), published(0, "two", NO_ISOCENTRE)], at(10), "no_isocentre"),
    ],
)
def test_a_position_that_is_not_live_is_taken_off_the_screen(messages, now, why):
    seen = shown(status(), *messages, now=now)
    assert place(seen["Position"]) == place(seen["Forecast"]) == NOWHERE
    assert json.loads(seen["Status"].string) == {"position": "none", "why": [why]}
    assert seen["Gate"].string == ("OPEN" if why in ("starting", "no_isocentre") else f"HELD: {why}")


def test_a_position_stands_between_exposures_only_until_it_expires():
    messages = status(), published(reasons=(Hold.LEARNING,)), published(90, reasons=(Hold.LEARNING,), **TICK)
    assert [place(shown(*messages, now=at(ms))["Position"]) for ms in (149, 150)] == [[58, -9, 145], NOWHERE]


def test_a_replay_is_not_called_live_and_never_opens_the_gate():
    seen = shown(status(), published(reasons=(Hold.REPLAY,)))
    assert (json.loads(seen["Status"].string)["position"], seen["Gate"].string) == ("replay", "HELD: replay")


def test_an_image_is_laid_through_the_planned_target():
    seen = shown(status(), published(), preview(), preview(LONG_NAME, 90))
    assert (seen["View a"].image == preview().pixels[None]).all()
    assert seen["View a"].world_coordinate_system == "ras"
    # 900 mm from the source, a pixel is 0.36 mm. The first is 1.5 to the right of the beam, and 5.5 towards the head.
    first = [60 + 0.36 * 1.5, -12 + 100, 140 + 0.36 * 5.5]
    expected = np.array([[-0.36, 0, 0], [0, 0, -0.36], [0, -1, 0], first]).T
    assert seen["View a"].ijk_to_world_matrix[:3] == pytest.approx(expected, abs=1e-4)
    # At 90° the gantry's imager stands where that one does.
    assert seen["View #2"].ijk_to_world_matrix[:3] == pytest.approx(expected, abs=1e-4)


def test_an_image_that_is_old_or_has_no_place_or_is_another_patients_is_not_shown():
    assert not shown(status(), published(), preview(), published(1000), now=at(1001))["View a"].image.any()
    assert not shown(status(), published(), preview(), published(50, "two"))["View a"].image.any()
    assert "View #2" not in shown(status(), published(), preview(LONG_NAME))
    assert "View a" not in shown(status(), published(), preview(), patient="Another")
