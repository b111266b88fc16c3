import shlex
import time

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.live import answer, connected, next_published, ready_settings, send_exposure, tidaltrack, until
from tests.spot import GANTRY_ROOM, ROOM, write_spot_bundle, write_spot_model
from tidaltrack.protocol.client import Client
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.room import Room, room_text
from tidaltrack.protocol.store import open_bundle, open_model, seal
from tidaltrack.runtime.daemon.readiness import check_room, lacking
from tidaltrack.runtime.daemon.settings import DaemonSettings
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench import api
from tidaltrack.workbench.cli import app
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.offline import track_recording

KV = GANTRY_ROOM["kv"]
SAG = ((0, 0, 0), (90, 0, 0), (180, 0, 0), (225, 0.3, 0.4), (270, 0, 0))


def moved(by_mm):
    """The room, with the source and the panel of view b further along y."""
    return ROOM | {"b": View.from_vectors([1000, by_mm, 0], [-500, by_mm, 0], [0, 0, -1], [0, -1, 0], 0.6, (192, 224))}


def check(folder, room, beside):
    (beside / "room.toml").write_text(room_text(room))
    check_room(open_bundle(folder), Settings(daemon=DaemonSettings(room=str(beside / "room.toml"))))


@pytest.mark.parametrize(
    ("trained", "room", "words"),
    [
        (ROOM, moved(3.5), r"view b is off by up to 3\.[5-7]\d mm.*tidaltrack export"),
        (ROOM, moved(0.05), "view b is off by up to 0.05 mm"),
        (ROOM, ROOM | {"a": replace(ROOM["a"], bright="dense")}, "view a has another `scale` or `bright`"),
        (ROOM, ROOM | {"a": replace(ROOM["a"], shape=(192, 200))}, "view a has frames of another size"),
        (ROOM, {"a": ROOM["b"], "b": ROOM["a"]}, "view a is off by"),
        (ROOM, {"a": ROOM["a"], "c": ROOM["b"]}, "no fixed view b. Train again"),
        (GANTRY_ROOM, {"kv": ROOM["b"], "a": ROOM["a"]}, "no view kv on the gantry. Train again"),
        (GANTRY_ROOM, {"kv": replace(KV, flex_mm=SAG)}, "off by up to 0.50 mm"),
        (GANTRY_ROOM, {"kv": replace(KV, offset_error_mm=SAG)}, "off by up to 0.50 mm"),
        (GANTRY_ROOM, {"kv": replace(KV, nominal_source_deg=-89)}, "nominal_source_deg"),
    ],
)
def test_a_bundle_for_another_room_or_calibration_is_refused(tmp_path, trained, room, words):
    with pytest.raises(InputError, match=words):
        check(write_spot_bundle(tmp_path / "bundle", trained), room, tmp_path)


@pytest.mark.parametrize("room", [moved(1e-6), Room(ROOM, "Linac 2"), ROOM | GANTRY_ROOM])
def test_rounding_a_name_and_a_spare_view_make_no_other_room(bundle, tmp_path, room):
    check(bundle, room, tmp_path)


@pytest.mark.parametrize(
    ("room", "words"),
    [(Room(moved(3.5) | GANTRY_ROOM, "LINAC 1"), "another calibration"), (Room(ROOM, "Linac 2"), 'machine "Linac 1"')],
)
def test_the_command_in_the_refusal_mends_it_and_keeps_the_bundles_other_choices(tmp_path, room, words):
    manifest, bundle = open_model(model := write_spot_model(tmp_path / "a model")), tmp_path / "a bundle"
    tracking = replace(manifest.tracking, machine="Linac 1")
    seal(model, replace(manifest, tracking=tracking, training={"isocentre_mm": (-10, 20, 30)}))
    before = api.export(model, bundle, precision="fp16", isocentre_mm=(-11, 20, 30)).bundle.manifest
    with pytest.raises(InputError, match=words) as refusal:
        check(bundle, room, tmp_path)
    command = str(refusal.value).split("`")[-2].replace("MODEL", shlex.quote(str(model)))
    done = CliRunner().invoke(app, shlex.split(command)[1:])
    assert done.exit_code == 0, done.exception
    check(bundle, room, tmp_path)
    after = open_bundle(bundle).manifest
    assert (after.precision, after.tracking.identity) == ("fp16", before.tracking.identity)
    assert after.tracking.machine == room.machine


def test_a_new_calibration_counts_from_the_next_load(bundle, tmp_path):
    with running_daemon(bundle, ready_settings(tmp_path)) as daemon:
        (tmp_path / "room.toml").write_text(room_text(moved(3.5)))
        with pytest.raises(InputError, match=r"another calibration.*No bundle is loaded now"):
            daemon.load(bundle)
    started = tidaltrack("serve", bundle, "--room", "room.toml", "--address", daemon.address, cwd=tmp_path)
    assert f"--room {tmp_path}/room.toml`" in started.stderr


@pytest.mark.parametrize(
    ("settings", "holds"),
    [
        (Settings(beam_on_ms=400, beam_off_ms=400), (Hold.NO_ROOM,)),
        (Settings(lead_ms=300, daemon=DaemonSettings(room="r")), (Hold.NO_DELAYS,)),
        (Settings(beam_on_ms=300, daemon=DaemonSettings(room="r")), (Hold.NO_DELAYS,)),
        (Settings(beam_off_ms=300, daemon=DaemonSettings(room="r")), (Hold.NO_DELAYS,)),
        (Settings(beam_on_ms=400, beam_off_ms=400, daemon=DaemonSettings(room="r")), ()),
    ],
)
def test_a_beam_needs_the_room_and_both_delays(settings, holds):
    assert lacking(settings) == holds


def test_without_them_it_shows_what_the_gate_would_say_and_permits_no_beam(bundle):
    def would_open():
        client.send_beam(True, send_exposure(client))  # it follows another gate, so it shows no wrong delay
        permit = client.permit(0.05)
        assert not permit
        assert not permit.published or not permit.published.decision.may_follow
        return permit.reasons == ("no_room", "no_delays") and permit.published

    with running_daemon(bundle) as daemon, Client("SPOT-1", "GTV", daemon.address) as client:
        decision = until(would_open, pause_s=0.05).decision
        for words in (daemon.status().problem, daemon.log.read_text()):
            assert "--room" in words
            assert "beam_on_ms and beam_off_ms" in words
    assert decision.predicted_mm
    assert not decision.gate


@pytest.mark.parametrize("told", ["in the last session", "between sessions", "by a frame"])
def test_the_couchs_angle_outlasts_a_session(daemon, bundle, tmp_path, told):
    if told == "between sessions":
        daemon.end()
    with connected(daemon) as (sender, feed):
        if told == "by a frame":
            sender.send_frame("a", np.ones(ROOM["a"].shape, "u2"), time.time_ns(), couch_deg=10)
        else:
            sender.send_couch_moved(time.time_ns(), False, couch_deg=10)
        sender.send_markers({"chest": 0}, 0)  # it is refused, which shows that the last message was read
        until(lambda: (counters := daemon.status().counters).mistimed or counters.unexpected == 2)
        session = daemon.load(bundle).loaded.session
        turned = answer(sender, feed).decision
        sender.send_couch_moved(time.time_ns(), False, couch_deg=0)
        next_published(feed, lambda published: Hold.COUCH_MOVED in published.decision.reasons)
        daemon.load(bundle)
        straight = answer(sender, feed).decision
    assert Hold.WRONG_COUCH_ANGLE in turned.reasons
    assert Hold.WRONG_COUCH_ANGLE not in straight.reasons
    recording = read_recording(daemon.recordings / f"{session}.mcap")
    rerun = track_recording(open_bundle(bundle), recording.opening.settings, recording, tmp_path / "t.csv", print)
    assert rerun.different == 0
