import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.breaths import record, tumour_mm
from tests.spot import write_spot_model
from tidaltrack.export.bundle import Build, export_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_model
from tidaltrack.runtime.backends.cpu import cpu_session
from tidaltrack.runtime.forecast.forecaster import open_forecaster
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.trainer.motion import train
from tidaltrack.trainer.motion.compare import forecasts_at
from tidaltrack.trainer.motion.fit import Predictor
from tidaltrack.workbench.cli import app

quick_train = partial(train.train_motion, steps=100)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The command's output and its model, from a markers file and an earlier track with rows that have no position."""
    folder, recording = tmp_path_factory.mktemp("motion"), record(-60, 0)
    model = write_spot_model(folder / "model")
    np.savetxt(folder / "markers.csv", recording.markers, delimiter=",", header="time_s,chest_mm", comments="")
    rows = [f"{t},,,,0" if -50 < t < -49 else f"{t},{x},{y},{z},1" for t, x, y, z in recording.positions]
    (folder / "track.csv").write_text("\n".join(["time_s,x_mm,y_mm,z_mm,gate", *rows]))
    files = ["--markers", f"{folder}/markers.csv", "--positions", f"{folder}/track.csv"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "train_motion", quick_train)
        return CliRunner().invoke(app, ["train-motion", str(model), *files], catch_exceptions=False).output, model


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained[1], tmp_path / "model")


def test_it_ends_by_comparing_the_forecasts(trained):
    rows = (line.strip().rsplit(maxsplit=4) for line in trained[0].splitlines() if line.startswith(" "))
    rmse_mm = {name: [float(cell) for cell in cells] for name, *cells in rows if name != "Forecast"}
    assert list(rmse_mm) == ["No prediction", "Linear", "LSTM", "TCN", "Default"]
    assert rmse_mm["Default"][3] == pytest.approx(np.linalg.norm(rmse_mm["Default"][:3]), abs=0.02)
    assert rmse_mm["Default"][3] < 0.3 * rmse_mm["No prediction"][3]
    assert "Warning" not in trained[0]


def test_the_stored_tcn_forecasts_from_the_markers(model):
    tcn, markers = cpu_session(model / "motion/tcn.onnx"), record(0, 10).markers
    time_s = np.arange(2, 9, 0.25)
    windows = np.interp(time_s[:, None] - np.arange(15)[::-1] / 25, *markers.T).astype("f4")
    later_mm = np.vstack([tcn.run(None, {"markers": pair})[0] for pair in windows.reshape(-1, 2, 1, 15)])
    true_mm = tumour_mm(time_s + 0.4)
    assert np.linalg.norm(later_mm - true_mm) < 0.7 * np.linalg.norm(tumour_mm(time_s) - true_mm)


def test_a_bundle_forecasts_at_another_lead_however_the_markers_were_put_back(model, tmp_path):
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build())
    time_s, rehearsal = np.arange(6, 12, 0.2), read_rehearsal(bundle.folder / "motion")

    def predicted_mm(forecaster, **markers):
        return np.array([each.predicted_mm for each in forecasts_at(time_s, forecaster, record(0, 12, **markers))])

    plain_mm = predicted_mm(open_forecaster(rehearsal, 0.6))
    later_mm = tumour_mm(time_s + 0.6)
    assert np.linalg.norm(plain_mm - later_mm) < 0.3 * np.linalg.norm(tumour_mm(time_s) - later_mm)
    assert predicted_mm(open_forecaster(rehearsal, 0.6), gain=-2, offset=40) == pytest.approx(plain_mm, abs=1e-3)


def test_a_second_rehearsal_replaces_the_first_and_useless_markers_are_pointed_out(model, monkeypatch):
    recording = record(0, 50, channel="belt")
    recording.markers[:, 1] = 7
    monkeypatch.setattr(Predictor, "to_onnx", lambda _: b"")  # saves seconds
    [warning] = quick_train(model, recording, 0.4, print).warnings()
    assert "did not follow the tumour" in warning
    assert read_rehearsal(model / "motion").recording.channels == ("belt",)
    assert "motion/tcn.onnx" in open_model(model).sha256


def test_sparse_positions_that_end_in_a_burst_leave_some_to_compare_on(model, monkeypatch):
    recording = record(0, 60)
    positions = np.vstack([recording.positions[:-60:15], recording.positions[-60:]])
    monkeypatch.setattr(Predictor, "to_onnx", lambda _: b"")
    comparison = train.train_motion(model, replace(recording, positions=positions), 0.4, print, steps=1)
    assert len(comparison.held_out.time_s) >= 60


def test_a_failure_while_writing_leaves_the_model_as_it_was(model, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    before = open_model(model)
    monkeypatch.setattr(Predictor, "to_onnx", lambda _: b"")
    monkeypatch.setattr(train, "seal", full_disk)
    with pytest.raises(OSError, match="No space"):
        train.train_motion(model, record(0, 50), 0.4, print, steps=1)
    assert open_model(model) == before
    assert list(model.parent.iterdir()) == [model]


def with_a_wild_position():
    recording = record(0, 60)
    recording.positions[150, 2] = -9999
    return recording


@pytest.mark.parametrize(
    ("recording", "message"),
    [
        (record(0, 20), "over 19 s"),
        (replace(record(0, 60), markers=record(500, 560).markers), "markers run from 500.0 .* --marker-offset-s"),
        (with_a_wild_position(), "position at 10.00 s .* further than a tumour moves"),
    ],
    ids=["short", "another clock", "wild"],
)
def test_an_unusable_recording_is_refused_with_its_cause(model, recording, message):
    with pytest.raises(InputError, match=message):
        quick_train(model, recording, 0.4, print)


def test_a_motion_folder_of_another_version_is_refused(model):
    header = model / "motion" / "motion.json"
    header.write_text(header.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="train-motion"):
        read_rehearsal(model / "motion")
