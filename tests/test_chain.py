"""From a vendor's figures to the report on a course, by way of the real commands and a live daemon."""

import inspect
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from tests.bead import bead_patient, write_bead_bundle
from tests.live import tidaltrack
from tests.spot import GANTRY_ROOM
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_model
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench import api
from tidaltrack.workbench.calibration.simulate import spiral_phantom, write_ball_images
from tidaltrack.workbench.cli import app
from tidaltrack.workbench.evaluate.accuracy import accuracy
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.evaluate.motion import forecast_errors
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.simulate.breathing import patient_like, usual_stroke
from tidaltrack.workbench.simulate.conditions import Conditions, Posture
from tidaltrack.workbench.simulate.phantom import breathing_chest
from tidaltrack.workbench.simulate.picture import draw_session
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import SessionFiles, write_session

VIEW = """
[views.{}]
source_deg = {}
source_tilt_deg = -7
source_to_isocentre_mm = 1265
source_to_panel_mm = 2025
shape = [320, 320]
pixel_mm = 0.7
panel_offset_mm = [0, {}]
panel_turn_deg = {}
"""
NOMINAL = VIEW.format("a", 143, 0, 0) + VIEW.format("b", 226, 0, 0)
AS_BUILT = VIEW.format("a", 143.3, 4, 0.8) + VIEW.format("b", 225.8, -3, -0.5)
SERVICED = VIEW.format("a", 143.3, 8, 0.8) + VIEW.format(
    "b", 225.8, 1, 0
)  # both panels are 2.5 mm on, at the isocentre
PATIENT = ("planning", "--target", "GTV")


def run(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def calibrate(start, true_text, out):
    """The true room makes the images, and no command that treats the patient reads it."""
    (folder := Path(f"true-{Path(out).stem}")).mkdir()
    (true := folder / "room.toml").write_text(true_text)
    (folder / "phantom.toml").write_text(f"balls_mm = {json.dumps(spiral_phantom().balls_mm)}")
    images = [f"--image={each}" for each in write_ball_images(folder, read_room(true), spiral_phantom())]
    run("calibrate", start, *images, "--phantom", folder / "phantom.toml", "--out", out)
    return true


def simulate(out, true_room, seed, size_ratio):
    options = ["--seconds", 15, "--seed", seed, "--tumour-size", size_ratio]
    run("simulate", *PATIENT, "--room", true_room, *options, "--out", out)
    return SessionFiles(Path(out), "ab")


def treat(bundle, files, out):
    run("track", bundle, *files.track_options, "--out", out)
    history = read_history(Path(out), files.truth)
    return history, accuracy(history.track.position_mm, history.tumour_at(history.track.time_s))


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A calibrated room and a trained model, and the first fraction as a live daemon recorded it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("clinic"))
        Path("nominal.toml").write_text(NOMINAL)
        true_room = calibrate("nominal.toml", AS_BUILT, "room.toml")
        write_planning_set(breathing_chest(voxel_mm=2.5, phases=2, tumour_mm=18), Path("planning"))
        # Steps, not minutes, end the training, so that a slow machine learns as much as a fast one.
        run("train", *PATIENT, "--room", "room.toml", "--steps", 250, "--minutes", 120, "--out", "model")
        run("export", "model", "--out", "bundle")
        files = simulate("session", true_room, seed=0, size_ratio=1)
        with running_daemon(Path("bundle").resolve(), recordings=Path("recordings").resolve()) as daemon:
            done = tidaltrack("replay", *files.track_options, "--address", daemon.address, "--out", "live.csv")
        assert done.returncode == 0, done.stderr
        shutil.copy(max(Path("recordings").rglob("*.mcap")), "session.mcap")
        yield true_room


def test_a_patient_goes_through_a_course_with_a_recalibration_and_a_shrinking_tumour(clinic):
    assert "GO" in run("assess", "model", "planning", "--seconds", 10, "--frame-rate", 10, "--out", "go.html")
    assert "<h2>Go</h2>" in Path("go.html").read_text()

    serviced = calibrate("room.toml", SERVICED, "room-2.toml")
    run("export", "model", "--room", "room-2.toml", "--out", "bundle-2")
    days = [
        SessionFiles(Path("session"), "ab"),
        simulate("day-2", serviced, 1, 0.88),
        simulate("day-3", serviced, 2, 0.75),
    ]
    for number, (bundle, files) in enumerate(zip(["bundle", "bundle-2", "bundle-2"], days, strict=True), 1):
        history, found = treat(bundle, files, f"fraction-{number}.csv")
        track = history.track
        assert found.count == 225
        assert found.within_2mm > 0.9
        assert found.distance_mm.mean < 1
        assert forecast_errors(history).ratio < 0.8
        assert track.gate.mean() > 0.1
        assert np.linalg.norm(history.tumour_at(track.time_s + 0.4)[track.gate][:-6], axis=1).max() < 5
    assert not treat("bundle", days[1], "not-refitted.csv")[1].distance_mm.mean < 2

    tracks = [f"fraction-{number}.csv" for number in (1, 2, 3)]
    course = json.loads(run("report", *tracks, "--out", "course.html", "--json"))
    assert course["by_fraction"]["size_percent"] == pytest.approx([100, 88, 75], abs=8)
    assert course["by_fraction"]["set_up_y_mm"] == pytest.approx([0, 0, 0], abs=1.5)
    assert "size" in [each["kind"] for each in course["findings"]]
    assert "Consider a new CT and plan" in Path("course.html").read_text()


@pytest.mark.usefixtures("clinic")
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_tracks_the_first_fraction_too(precision):
    run("export", "model", "--precision", precision, "--out", precision)
    _, found = treat(precision, SessionFiles(Path("session"), "ab"), f"{precision}.csv")
    assert found.within_2mm > 0.9
    assert found.distance_mm.mean < 1


@pytest.mark.usefixtures("clinic")
def test_the_example_in_the_docs_runs_and_finds_what_the_live_daemon_found(monkeypatch):
    def as_already_trained(*arguments, **options):
        """The command called the real function with this plan and room, and a second training would take minutes."""
        shutil.copytree("model", out := train.bind(*arguments, **options).arguments["out"])
        return open_model(Path(out))

    train, names = inspect.signature(api.train), {}
    monkeypatch.setattr(api, "train", as_already_trained)
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/python.md").read_text(), re.S)
    exec(example, names)

    track, wider, recording, live = names["track"], names["wider"], names["recording"], api.read_track("live.csv")
    np.testing.assert_array_equal(wider.position_mm, track.position_mm)
    assert wider.gate.mean() > track.gate.mean() > 0
    assert recording.loss == ""
    assert names["pixels"].shape[:1] == names["time_s"].shape
    assert names["figures"].accuracy.within_2mm > 0.9
    assert np.ptp(recording.markers["chest_mm"]) == pytest.approx(7, abs=2)
    # A busy machine makes the daemon drop frames, so only those that it answered are compared.
    for view, pixels in track.pixels.items():
        both = np.isfinite(pixels + live.pixels[view])
        assert both.any()
        assert live.pixels[view][both] == pytest.approx(pixels[both], abs=1e-3)

    files = SessionFiles(Path("session"), "ab")
    history = read_history(Path("live.csv"), files.truth)
    draw_session(Path("demo.png"), files, read_room(Path("room.toml")), history, Path("session.mcap"))
    assert cv2.imread("demo.png").std() > 20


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
