"""The docs' example, with a trained model and a recording, is in tests/test_chain.py."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.bead import bead_patient
from tests.breaths import record, tumour_mm
from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM, spot_frame, write_spot_bundle, write_spot_model
from tidaltrack.workbench import api

TIME_S = 100 + np.arange(8) / 10
POINTS_MM = np.add(PLANNED_MM, np.outer(np.arange(8), [0.1, -0.3, 0.2]))
_rng = np.random.default_rng(0)
FRAMES = {name: np.array([spot_frame(view, at, _rng) for at in POINTS_MM]) for name, view in ROOM.items()}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    return api.export(str(write_spot_model(folder / "model")), str(folder / "bundle")).bundle


def test_a_simulation_does_not_wait_for_torch():
    code = "import sys, tidaltrack.workbench.assess.page, tidaltrack.workbench.qa.commission; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_importing_it_needs_no_extra():
    code = "import sys, tidaltrack.workbench.api; print({'torch', 'scipy', 'numba', 'onnx'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_arrays_and_files_give_the_same_track(bundle, tmp_path):
    for name, frames in FRAMES.items():
        np.save(tmp_path / f"{name}.npy", frames)
    np.savetxt(tmp_path / "times.csv", TIME_S, "%.1f", header="time_s", comments="")
    files = api.session_from_files(bundle, {name: tmp_path / f"{name}.npy" for name in ROOM}, tmp_path / "times.csv")
    floats = {name: frames.astype(float) for name, frames in FRAMES.items()}
    arrays = api.session_from_arrays(bundle.folder, floats, TIME_S, markers={"time_s": TIME_S, "Chest (mm)": TIME_S})

    api.track(bundle, files, tmp_path / "track.csv")
    track = api.track(str(bundle.folder), arrays)

    assert arrays.notes == ("Marker channels: chest_mm.",)
    assert track.time_s == pytest.approx(TIME_S)
    assert track.position_mm == pytest.approx(POINTS_MM, abs=0.4)
    np.testing.assert_array_equal(track.position_mm, api.read_track(tmp_path / "track.csv").position_mm)


def test_a_gantry_needs_its_angles(tmp_path):
    bundle, frames = write_spot_bundle(tmp_path / "bundle", GANTRY_ROOM), {"kv": FRAMES["a"]}
    with pytest.raises(api.InputError, match="Give gantry_deg"):
        api.session_from_arrays(bundle, frames, TIME_S)
    session = api.session_from_arrays(bundle, frames, TIME_S, gantry_deg=np.arange(8) / 2)
    assert api.track(bundle, session).gantry_deg == pytest.approx(np.arange(8) / 2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"frames": {"c": FRAMES["a"]}}, "Use its names"),
        ({"frames": {"a": FRAMES["a"][1:]}}, "with 8 as time_s has"),
        ({"frames": {"a": FRAMES["a"].transpose(0, 2, 1)}}, "transposed"),
        ({"frames": {"a": FRAMES["a"] / 65535}}, "whole numbers"),
        ({"time_s": TIME_S[::-1]}, "each later"),
        ({"time_s": TIME_S * 1000}, "not fluoroscopy"),
        ({"time_s": TIME_S.astype("timedelta64[s]")}, "8 numbers"),
        ({"markers": {"chest_mm": TIME_S}}, 'Give "time_s"'),
        ({"markers": {"time_s": TIME_S - 100, "chest_mm": TIME_S}}, "this session's markers"),
    ],
)
def test_bad_arrays_are_refused_and_nothing_is_written(bundle, tmp_path, changes, words):
    arrays = {"frames": FRAMES, "time_s": TIME_S} | changes
    with pytest.raises(api.InputError, match=words):
        api.track(bundle, api.session_from_arrays(bundle, **arrays), tmp_path / "track.csv")
    assert not list(tmp_path.iterdir())


def test_settings_and_choices_made_in_python_are_checked(bundle, tmp_path):
    session = api.session_from_arrays(bundle, FRAMES, TIME_S)
    with pytest.raises(api.InputError, match=r"window\.radius_mm"):
        api.track(bundle, session, settings=api.Settings(window=api.Window(radius_mm=300)))
    track = api.track(bundle, session, settings=api.Settings(window=api.Window(radius_mm=np.float32(4))))
    assert track.setup.window_mm == 4
    with pytest.raises(api.InputError, match='device is "gpu"'):
        api.train(bead_patient(), ROOM, tmp_path / "model", device="gpu")


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"breath": "inhale"}, "'inhale'.*breath"),
        ({"phase": 50}, "str.*phase"),
        ({"isocentre_mm": (1, 2)}, "length 3.*isocentre_mm"),
        ({"isocentre_mm": np.array([1, 2, np.nan])}, "three numbers"),
        ({"couch_deg": np.nan}, "from 0 to 360"),
    ],
)
def test_planning_choices_are_checked_before_the_ct_is_read(choice, words):
    with pytest.raises(api.InputError, match=words):
        api.load_plan("no such folder", "GTV", api.Choices(**choice))


def test_a_masked_value_is_a_missing_one(bundle):
    chest = np.ma.masked_equal([1, 2, -999, 4, 5, 6, 7, 8], -999)
    session = api.session_from_arrays(bundle, FRAMES, TIME_S, markers={"time_s": TIME_S, "chest": chest})
    np.testing.assert_equal(session.markers.values[:4, 0], [1, 2, np.nan, 4])


def test_frames_opened_for_a_bundle_of_the_other_brightness_are_inverted(bundle):
    session = api.session_from_arrays(bundle, {name: 65535 - each for name, each in FRAMES.items()}, TIME_S)
    session = replace(session, frames={name: replace(each, bright="dense") for name, each in session.frames.items()})
    assert api.track(bundle, session).position_mm == pytest.approx(POINTS_MM, abs=0.4)


def test_a_page_in_the_tracks_place_is_refused_before_the_first_frame(bundle, tmp_path):
    (out := tmp_path / "report.html").write_text("<!doctype html><title>Session report</title>")
    with pytest.raises(api.InputError, match="another kind of file"):
        api.track(bundle, api.session_from_arrays(bundle, FRAMES, TIME_S), out, on_decision=pytest.fail)


def test_a_trace_is_forecast_from_its_past_alone_through_a_gap():
    trace = record(0, 16)
    time_s, position_mm = 1.8e9 + trace.positions[:, 0], trace.positions[:, 1:]
    position_mm[135:150] = np.nan
    whole, cut = api.forecast(time_s, position_mm), api.forecast(time_s[:180].tolist(), position_mm[:180].tolist())
    np.testing.assert_equal(cut.predicted_mm, whole.predicted_mm[:180])
    assert np.isfinite(whole.uncertainty_mm[[10, 75, 134, 145, 165]]).tolist() == [False, True, True, False, True]
    assert whole.predicted_mm[180:] == pytest.approx(tumour_mm(trace.positions[180:, 0] + 0.4), abs=1.5)


def test_markers_carry_a_sparse_trace_at_any_lead():
    trace = record(0, 30, rate_hz=1)
    markers = {"time_s": trace.markers[:, 0], "chest_mm": trace.markers[:, 1]}
    forecasts = api.forecast(trace.positions[:, 0], trace.positions[:, 1:], lead_ms=200, markers=markers)
    assert forecasts.predicted_mm[20:] == pytest.approx(tumour_mm(np.arange(20, 30) + 0.2), abs=1.5)


@pytest.mark.parametrize(
    ("time_s", "position_mm", "options", "message"),
    [
        (TIME_S, POINTS_MM.T, {}, "shape"),
        (TIME_S[::-1], POINTS_MM, {}, "later than the one before"),
        (TIME_S, 1000 * POINTS_MM, {}, "Give millimetres"),
        (TIME_S, np.inf * np.ones((8, 3)), {}, "Give millimetres"),
        (TIME_S, POINTS_MM, {"lead_ms": 0.4}, "lead_ms"),
    ],
)
def test_what_is_no_trace_is_refused(time_s, position_mm, options, message):
    with pytest.raises(api.InputError, match=message):
        api.forecast(time_s, position_mm, **options)
