"""From DICOM to a report, by way of the demo's real commands and a live daemon."""

import subprocess

import cv2
import numpy as np
import pytest

from tests.bead import bead_patient, write_bead_bundle
from tests.live import TIDALTRACK, tidaltrack
from tests.spot import GANTRY_ROOM
from tidaltrack.workbench.evaluate.accuracy import accuracy
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.evaluate.motion import forecast_errors
from tidaltrack.workbench.files.track import read_track
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.simulate.breathing import patient_like, usual_stroke
from tidaltrack.workbench.simulate.conditions import Conditions, Posture
from tidaltrack.workbench.simulate.picture import draw_session
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import SessionFiles, write_session


def test_the_demo_learns_a_tumour_from_dicom_and_gates_on_it_live(tmp_path):
    # Steps, not minutes, end the training, so that a slow machine learns as much as a fast one.
    options = ["--steps", "400", "--minutes", "60", "--seconds", "15"]
    demo = subprocess.run([*TIDALTRACK, "demo", *options], cwd=tmp_path, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "Within 1 mm of the truth" in demo.stdout
    (out,) = tmp_path.iterdir()
    assert cv2.imread(out / "demo.png").std() > 20
    assert "PHANTOM-0" in (out / "report.html").read_text()

    # A busy machine makes the daemon drop frames, so the figures come from `track`, and the daemon must agree.
    files = SessionFiles(out / "session", "ab")
    done = tidaltrack("track", out / "bundle", *files.track_options, "--out", tmp_path / "track.csv")
    assert done.returncode == 0, done.stderr
    history, live = read_history(tmp_path / "track.csv", files.truth), read_track(out / "track.csv")
    track = history.track
    found = accuracy(track.position_mm, history.tumour_at(track.time_s))
    assert (found.count, len(live.time_s)) == (225, 225)
    assert found.within_2mm > 0.9
    assert found.distance_mm.mean < 1
    assert forecast_errors(history).ratio < 0.8
    assert track.gate.mean() > 0.1
    assert np.nanmax(np.linalg.norm(history.tumour_at(track.time_s + 0.4)[track.gate], axis=1)) < 5
    for view, pixels in track.pixels.items():
        both = np.isfinite(pixels + live.pixels[view])
        assert both.any()
        assert live.pixels[view][both] == pytest.approx(pixels[both], abs=1e-3)


def test_a_simulated_arc_goes_through_a_live_daemon_to_a_report_and_a_picture(tmp_path):
    """With a bundle that needs no training, since one that sees from every angle takes minutes."""
    scene, breathing = Scene(bead_patient(), GANTRY_ROOM, Posture()), patient_like(usual_stroke(bead_patient()), 24, 0)
    files = write_session(tmp_path / "session", scene, breathing, Conditions(24, frame_rate=7).on_usual_arcs())
    with running_daemon(write_bead_bundle(tmp_path / "bundle", GANTRY_ROOM), recordings=tmp_path / "kept") as daemon:
        done = tidaltrack("replay", *files.track_options, "--address", daemon.address, "--out", tmp_path / "track.csv")
    assert done.returncode == 0, done.stderr
    (recording,) = (tmp_path / "kept").rglob("*.mcap")
    done = tidaltrack("report", recording, "--truth", files.truth, "--out", tmp_path / "report.html")
    assert "Depth was learned in the first" in done.stdout, done.stdout + done.stderr
    assert "240°\xa0to\xa0270°" in (tmp_path / "report.html").read_text()

    history = read_history(tmp_path / "track.csv", files.truth)
    assert np.nanmean(history.since(history.depth_known_s).error_mm) < 1
    draw_session(tmp_path / "demo.png", files, GANTRY_ROOM, history, recording)
    assert cv2.imread(tmp_path / "demo.png").std() > 20
