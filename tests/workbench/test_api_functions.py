"""Each function of the API refuses a wrong kind of argument, and those that wrap a command do its work."""

import inspect
from dataclasses import fields

import numpy as np
import pytest
from msgspec.structs import replace

from tests.bead import BEAD_MM, bead_patient, write_bead_bundle
from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM, spot_frame, write_spot_bundle, write_spot_model
from tests.workbench.evaluate.made import EPOCH_NS, Made
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.protocol.room import room_text
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.tracker import open_tracker
from tidaltrack.workbench import api
from tidaltrack.workbench.calibration.simulate import spiral_phantom, write_ball_images

FUNCTIONS = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_wrong_kind_of_any_argument_is_refused_by_its_name(name):
    function = getattr(api, name)
    parameters = inspect.signature(function).parameters
    required = [each for each in parameters if parameters[each].default is inspect.Parameter.empty]
    session = api.Session({}, {}, {}, None, ())
    right = {"plan": bead_patient(), "session": session, "frames": {}, "images": {}, "time_s": [1], "position_mm": [1]}
    for parameter in parameters:
        for wrong in (object(), 1j, [[1], object()], {1: 2}, *[None] * (parameter in required)):
            with pytest.raises(api.InputError, match=f"^{parameter} is of type"):
                function(**{each: right.get(each, "a name") for each in required} | {parameter: wrong})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: api.train("planning", ROOM, "model"), 'plan is "planning". Give a Patient'),
        (lambda: api.train(bead_patient(), ROOM, "model", minutes="10"), "Give a number or None"),
        (lambda: api.train(bead_patient(), {"a": ROOM["a"]}, "model"), "one fixed view gives no depth"),
        (lambda: api.train(bead_patient(), {"a": ROOM["a"], "b": ROOM["a"]}, "model"), "along the same line"),
        (lambda: api.train(bead_patient(), {"../a": GANTRY_ROOM["kv"]}, "model"), "cannot name a view"),
        (lambda: api.load_plan("planning", "GTV", api.Settings()), "Give a Choices"),
        (lambda: api.Choices(couch_deg="90"), "Give degrees"),
        (lambda: api.study("study.csv", "out", settings=api.Settings(lead_ms="400")), "got `str`.*lead_ms"),
        (lambda: api.Window(radius_mm=3, half_widths_mm=(1, 2, 3)), "not both"),
        (lambda: api.read_track("track.csv"), "track.csv: No such file"),
        (lambda: api.report([]), "sources is empty"),
        (lambda: api.train_motion("model", markers="a.csv", positions="b.csv", lead_ms=0.4), "lead_ms"),
        (lambda: api.train_motion("model", "a.mcap", markers="a.csv"), "either recordings"),
        (lambda: api.study("study.csv", "out", steps=0), "at least 1"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, monkeypatch, call, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.InputError, match=words):
        call()
    assert not list(tmp_path.iterdir())


def test_a_simulated_session_is_tracked_and_reported(tmp_path):
    bundle = write_bead_bundle(tmp_path / "bundle")
    day = api.simulate(bead_patient(), ROOM, tmp_path / "day", seconds=np.int64(2), frame_rate=5, shift_mm=[2, 0, -1])
    api.track(bundle, api.session_from_files(bundle, day.frames, day.frame_times, day.markers), tmp_path / "track.csv")
    figures = api.report(tmp_path / "track.csv", truth=day.truth, truth_offset=np.array([0, 3, 0])).sessions[0].figures
    assert [each.mean for each in figures.accuracy.axes_mm] == pytest.approx([0, 3, 0], abs=0.5)
    assert np.nanmean(api.table(tmp_path / "track.csv")["x_mm"]) == pytest.approx(BEAD_MM[0] + 2, abs=1)


def test_a_room_is_calibrated(tmp_path):
    def view_a(panel_x_mm):
        return View.from_vectors([0, 0, 1000], [panel_x_mm, 0, -500], [1, 0, 0], [0, -1, 0], 0.6, (280, 280))

    view_b = View.from_vectors([1000, 0, 0], [-500, 0, 0], [0, 0, -1], [0, -1, 0], 0.6, (280, 280))
    nominal, true = ({"a": view_a(panel_x_mm), "b": view_b} for panel_x_mm in (0, 3))
    (tmp_path / "nominal.toml").write_text(room_text(nominal))
    (tmp_path / "phantom.toml").write_text(f"balls_mm = {np.array(spiral_phantom().balls_mm).tolist()}")
    images = dict(each.split("=") for each in write_ball_images(tmp_path, true, spiral_phantom()))
    done = api.calibrate(tmp_path / "nominal.toml", images, tmp_path / "phantom.toml", tmp_path / "room.toml")
    assert done.room["a"].pixel_from_room([0, 0, 0]) == pytest.approx([134.5, 139.5], abs=0.3)


def test_a_rehearsal_that_is_too_short_is_read_and_refused(tmp_path):
    notes, time_s = [], np.arange(100) / 10
    rows = np.column_stack([time_s, *[np.sin(time_s)] * 3])
    np.savetxt(trace := tmp_path / "trace.csv", rows, delimiter=",", header="time_s,x_mm,y_mm,z_mm", comments="")
    with pytest.raises(api.InputError, match="It takes 50 over 45 s"):
        api.train_motion(
            write_spot_model(tmp_path / "m"), markers=f"{trace}:y_mm", positions=trace, on_note=notes.append
        )
    assert notes[0].startswith("Marker channels: y_mm.")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A turning view, whose search area moves, as a daemon would record it."""
    folder, rng, made = tmp_path_factory.mktemp("recorded"), np.random.default_rng(0), Made()
    planned_mm = np.add(PLANNED_MM, [8, 0, 0])
    bundle = open_bundle(write_spot_bundle(folder / "bundle", GANTRY_ROOM, planned_mm=planned_mm.tolist()))
    tracking = bundle.manifest.tracking
    recorder = Recorder(folder / "session.mcap", replace(made.opening(), tracking=tracking, bundle=bundle.id))
    with open_tracker(bundle, made.settings) as tracker:
        for step in range(12):
            view, pose = tracking.views["kv"], Pose(step / 1.5)
            pixels = spot_frame(view.geometry, planned_mm, rng, pose)[view.area_at(pose).window]
            recorder.add(frame := Frame(EPOCH_NS + step * 10**8, "kv", pixels, pose))
            for decision in tracker.handle(frame):
                recorder.add(replace(made.published(decision), decision=decision, sent_ns=decision.time_ns))
    recorder.close()
    return bundle, api.read_recording(folder / "session.mcap")


def test_the_tracks_pixels_can_be_drawn_on_a_recordings_frames(recorded):
    _, recording = recorded
    corners_px, seen_px = recording.corners_px("kv"), recording.sightings_px("kv")
    assert np.ptp(corners_px[:, 0]) >= 2
    assert seen_px + corners_px == pytest.approx(recording.track.pixels["kv"])
    for frame, (u, v) in zip(recording.frames("kv")[1], seen_px.round().astype(int), strict=True):
        assert frame[v, u] < 0.9 * np.mean([frame[v - 10, u], frame[v + 10, u], frame[v, u - 10], frame[v, u + 10]])


def test_a_recording_is_run_again_with_its_own_settings_or_others(recorded):
    bundle, recording = recorded
    again = api.rerun(bundle, recording.path)
    assert (again.recorded, again.different) == (12, 0)
    assert again.loss
    np.testing.assert_array_equal(again.track.position_mm, recording.track.position_mm)
    assert api.rerun(bundle, recording.path, settings=api.Settings(lead_ms=200)).track.setup.lead_ms == 200


def test_a_table_has_the_columns_of_a_track_and_reads_back_as_one(recorded, tmp_path):
    bundle, recording = recorded
    columns = api.table(recording.path, tmp_path / "table.csv")
    api.rerun(bundle, recording.path, tmp_path / "track.csv")
    assert set(columns) < set((tmp_path / "track.csv").read_text().partition("\n")[0].split(","))
    assert {each.shape for each in columns.values()} == {(12,)}
    back = api.read_track(tmp_path / "table.csv")
    for field in fields(back):
        np.testing.assert_equal(getattr(back, field.name), getattr(recording.track, field.name))
