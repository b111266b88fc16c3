import csv
import json
import os
import time

import numpy as np
import pytest
import zmq

from tests.linac_files import frames_xml, his, rtk_xml, truebeam, xim
from tests.live import answer, connected, next_published, send_exposure, tidaltrack, until
from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM, spot_frame, write_spot_bundle
from tidaltrack.protocol.connection import Sender
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.workbench import live
from tidaltrack.workbench.files.session import open_session

TIMES = [f"{100 + number / 15:.4f}" for number in range(12)]
FILES = ["--frames", "a=a.npy", "--frames", "b=b.npy", "--frame-times", "times.csv", "--markers", "markers.csv"]
SEEN = ["a_u_px", "a_v_px", "b_u_px", "b_v_px", "x_mm", "y_mm", "z_mm"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("session"), np.random.default_rng(0)
    write_spot_bundle(folder / "bundle")
    for name, view in ROOM.items():
        np.save(folder / f"{name}.npy", [spot_frame(view, (3, 0.3 * step, -2), rng) for step in range(len(TIMES))])
    np.save(folder / "small.npy", np.ones((len(TIMES), 64, 64), np.uint16))
    (folder / "times.csv").write_text("\n".join(["time_s", *TIMES]))
    (folder / "markers.csv").write_text("\n".join(["time_s,chest", *(f"{100 + n / 25},{n}" for n in range(20))]))
    return folder


@pytest.fixture(scope="module")
def started():
    with live.running_daemon(None) as daemon:
        yield daemon


@pytest.fixture
def daemon(started, folder):
    started.load(folder / "bundle")
    return started


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def replay(daemon, folder, out, files=FILES):
    return tidaltrack(
        "replay", *files, "--out", out, cwd=folder, env=os.environ | {"TIDALTRACK_ADDRESS": daemon.address}
    )


def test_replay_gives_every_frame_the_pixels_that_track_does_and_again_a_second_time(daemon, folder, tmp_path):
    assert tidaltrack("track", "bundle", *FILES, "--out", tmp_path / "track.csv", cwd=folder).returncode == 0
    tracked = rows(tmp_path / "track.csv")
    assert [float(row["y_mm"]) for row in tracked] == pytest.approx(0.3 * np.arange(12), abs=0.3)

    def undisturbed_replay():
        """A busy machine may stall the sender or the daemon, and frames are then rightly lost."""
        result = replay(daemon, folder, tmp_path / "live.csv")
        counters = daemon.status().counters
        if counters.dropped_frames or counters.mistimed:
            return None
        assert result.returncode == 0, result.stderr
        replayed = rows(tmp_path / "live.csv")
        return all(float(row["latency_ms"]) < 40 or row["mode"] == "stereo" for row in replayed) and replayed

    for _ in range(2):
        replayed = until(undisturbed_replay)
        assert [row["time_s"] for row in replayed] == TIMES
        assert [[row[name] for name in SEEN] for row in replayed] == [[row[name] for name in SEEN] for row in tracked]


@pytest.mark.parametrize(
    "options",
    [
        "--frames kv=varian",
        "--frames kv=elekta --angles iec",
        "--frames kv=kv.npy --geometry rtk.xml --frame-times times.csv",
    ],
)
def test_a_linacs_files_are_tracked_and_replayed_at_their_poses(started, tmp_path, options):
    view, rng = GANTRY_ROOM["kv"], np.random.default_rng(0)
    shifts_px = [3, 3, 3, 3, 3, 30]  # the last is more than an arm can flex
    poses = [Pose(40 + n / 4, (111.5 + shift, 95.5)) for n, shift in enumerate(shifts_px)]
    images, elekta, rtk = [spot_frame(view, (3, 1, -2), rng, pose) for pose in poses], [], []
    for name in ("varian", "elekta"):
        (tmp_path / name).mkdir()
    for n, (pose, pixels, shift) in enumerate(zip(poses, images, shifts_px, strict=True)):
        properties = truebeam(pose.gantry_deg, 10**18 + n * 10**8, KVDetectorLat=-0.06 * shift)
        (tmp_path / f"varian/Proj_{n}.xim").write_bytes(xim(pixels, **properties))
        (tmp_path / f"elekta/{n}.his").write_bytes(his(pixels))
        elekta.append({"Seq": n, "DeltaMs": 100 * n, "GantryAngle": 40 + n / 4, "UCentre": 0.61 * shift, "VCentre": 0})
        rtk.append({"GantryAngle": 310 + n / 4, "ProjectionOffsetX": -0.6 * shift})
    (tmp_path / "elekta/_Frames.xml").write_text(frames_xml(elekta))
    (tmp_path / "rtk.xml").write_text(rtk_xml(rtk))
    (tmp_path / "times.csv").write_text("\n".join(["time_s", *TIMES[:6]]))
    np.save(tmp_path / "kv.npy", images)
    started.load(write_spot_bundle(tmp_path / "bundle", GANTRY_ROOM))

    done = tidaltrack("track", "bundle", *options.split(), "--out", "track.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    *tracked, last = rows(tmp_path / "track.csv")
    assert last["kv_fault"] == "panel_moved"
    for row, pose in zip(tracked, poses[:-1], strict=True):
        assert float(row["gantry_deg"]) == pose.gantry_deg
        found_px = [float(row["kv_u_px"]), float(row["kv_v_px"])]
        assert found_px == pytest.approx(view.posed(pose).pixel_from_room((3, 1, -2)), abs=1)
    until(lambda: replay(started, tmp_path, "live.csv", options.split()).returncode == 0)
    replayed = {row["gantry_deg"] for row in rows(tmp_path / "live.csv")} - {""}
    assert set() < replayed <= {row["gantry_deg"] for row in rows(tmp_path / "track.csv")}


def test_frames_of_the_wrong_size_are_refused_before_anything_is_sent(daemon, folder, tmp_path):
    result = replay(daemon, folder, tmp_path / "live.csv", ["--frames", "a=small.npy", "--frame-times", "times.csv"])
    assert result.returncode == 1
    assert "64 rows" in result.stderr
    assert not list(tmp_path.iterdir())


def test_track_says_how_to_declare_one_image_a_second(folder, tmp_path):
    (tmp_path / "times.csv").write_text("\n".join(["time_s", *map(str, range(len(TIMES)))]))
    files = [*FILES[:5], tmp_path / "times.csv"]
    done = tidaltrack("track", "bundle", *files, "--out", tmp_path / "track.csv", cwd=folder)
    assert "`image_interval_s = 1.0`" in done.stdout


def test_track_never_writes_over_an_input(folder):
    result = tidaltrack("track", "bundle", *FILES, "--out", "markers.csv", cwd=folder)
    assert "one of the inputs" in result.stderr
    assert (folder / "markers.csv").read_text().startswith("time_s,chest")


def test_a_daemon_without_a_bundle_is_named(daemon):
    daemon.end()
    with pytest.raises(InputError, match="tidaltrack load"):
        live.await_loaded(daemon)


def test_an_absent_daemon_is_named(started):
    with pytest.raises(InputError, match="tidaltrack serve"):
        live.Daemon(f"{started.address}/absent").status(timeout_s=0.1)


def test_a_session_that_ends_under_a_replay_leaves_no_track(daemon, folder, tmp_path):
    session = open_session([f"a={folder}/a.npy"], [folder / "times.csv"])
    with pytest.raises(InputError, match="ended during the replay"):
        live.replay(session, daemon, live.fresh_session(daemon), tmp_path / "live.csv", lambda _: daemon.end())
    assert not list(tmp_path.iterdir())


def test_a_replay_does_not_end_a_live_session_whose_imager_has_paused(daemon, folder, tmp_path):
    with connected(daemon) as (sender, feed):
        session = answer(sender, feed).session
    result = replay(daemon, folder, tmp_path / "live.csv")
    assert (result.returncode, "live session" in result.stderr) == (1, True)
    assert daemon.status().loaded.session == session


def test_a_replay_permits_no_beam_but_its_track_has_the_gate(daemon, tmp_path):
    rng = np.random.default_rng(0)
    for name, view in ROOM.items():
        np.save(tmp_path / f"{name}.npy", [spot_frame(view, PLANNED_MM, rng) for _ in range(80)])
    (tmp_path / "times.csv").write_text("\n".join(["time_s", *(str(n / 10) for n in range(80))]))
    session = open_session([f"{name}={tmp_path}/{name}.npy" for name in ROOM], [tmp_path / "times.csv"])

    def opens():
        live.replay(session, daemon, live.fresh_session(daemon), tmp_path / "live.csv", lambda _: None)
        return any(row["gate"] == "1" and not row["reasons"] for row in rows(tmp_path / "live.csv"))

    with daemon.connect("decisions", zmq.SUB, {zmq.SUBSCRIBE: b"", zmq.RCVHWM: 0}) as beam_client:
        until(opens)
        daemon.end()
        heard = []
        while ["no_bundle"] not in heard[-1:] or ["replay"] not in heard:
            decision = json.loads(beam_client.recv())["decision"]
            assert decision["gate"] is False
            heard.append(decision["reasons"])


def test_a_live_session_takes_nothing_from_a_replay(daemon):
    with Sender(daemon, replay=True) as sender:
        until(lambda: sender.wait_until_ready(1))
        send_exposure(sender)
        assert sender.send_markers({"chest": 1}, time.time_ns())
        counters = until(lambda: (counters := daemon.status().counters).unexpected >= 3 and counters)
    assert (counters.frames, counters.markers) == (0, 0)


def test_a_live_imager_takes_the_daemon_back_after_a_replay(daemon):
    assert live.fresh_session(daemon).replay
    with connected(daemon) as (sender, feed):
        assert next_published(feed).replay
        assert not answer(sender, feed).replay
    assert not daemon.status().loaded.replay


def test_a_daemon_that_cannot_start_says_why(tmp_path):
    with pytest.raises(InputError, match="is not a bundle"):
        live.running_daemon(tmp_path).__enter__()
