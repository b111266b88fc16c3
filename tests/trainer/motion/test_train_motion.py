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
from tidaltrack.protocol.store import open_model, seal
from tidaltrack.runtime.forecast.forecaster import open_forecaster
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.runtime.forecast.tcn import save_weights, shipped_weights
from tidaltrack.runtime.forecast.trial import forecasts_at
from tidaltrack.trainer.motion import train, tune
from tidaltrack.trainer.motion.compare import SHIPPED, TUNED
from tidaltrack.workbench.cli import app

quick_train = partial(train.train_motion, steps=100)


def habit(time_s):
    """A catch before each breath, which no made-up patient has."""
    return np.sin(np.pi * time_s / 4) ** 6 + 0.4 * np.sin(np.pi * (time_s + 1.6) / 4) ** 30


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The command's output and its model, from a markers file and an earlier track with rows that have no position."""
    folder, recording = tmp_path_factory.mktemp("motion"), record(-60, 0, breath=habit)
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


def test_it_ends_by_comparing_the_forecasts_and_keeps_the_better(trained):
    rows = (line.strip().rsplit(maxsplit=4) for line in trained[0].splitlines() if line.startswith(" "))
    rmse_mm = {name: [float(cell) for cell in cells] for name, *cells in rows if name != "Forecast"}
    assert [name for name in rmse_mm if not name.endswith("markers only")] == ["No prediction", SHIPPED, TUNED]
    assert rmse_mm[TUNED][3] == pytest.approx(np.linalg.norm(rmse_mm[TUNED][:3]), abs=0.02)
    assert rmse_mm[TUNED][3] < min(rmse_mm[SHIPPED][3], 0.3 * rmse_mm["No prediction"][3])
    assert "Warning" not in trained[0]
    assert "motion/tuned.npz" in open_model(trained[1]).sha256


def spoiled(name, by):
    return {**shipped_weights(), name: by(shipped_weights()[name])}


MISLED = spoiled("out", np.negative)


@pytest.mark.parametrize("fault", ["misled", "overconfident"])
def test_a_tuned_tcn_that_fails_on_held_out_time_is_not_kept(model, monkeypatch, fault):
    good = read_rehearsal(model / "motion").tuned
    bad = MISLED if fault == "misled" else good | {"out_bias": good["out_bias"] - np.tile([0, 0, 0, 4], 17)}
    monkeypatch.setattr(tune, "tune", lambda *_: bad)
    assert train.train_motion(model, record(-60, 0, breath=habit), 0.4, print, steps=1).best == SHIPPED
    assert read_rehearsal(model / "motion").tuned is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (MISLED, "forecasts the rehearsal with an error of"),
        (spoiled("join", lambda values: values * np.nan), "does not hold the weights"),
        (spoiled("join", lambda values: values[1:]), "does not hold the weights"),
    ],
    ids=["misled", "not numbers", "another network"],
)
def test_export_refuses_a_tuned_tcn_that_does_not_work(model, tmp_path, weights, message):
    manifest = open_model(model)
    save_weights(model / "motion/tuned.npz", weights)
    seal(model, manifest)
    with pytest.raises(InputError, match=message):
        export_bundle(model, tmp_path / "bundle", Build())
    assert not (tmp_path / "bundle").exists()


def test_a_bundle_forecasts_at_another_lead_however_the_markers_were_put_back(model, tmp_path):
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build())
    time_s, rehearsal = np.arange(6, 12, 0.2), read_rehearsal(bundle.folder / "motion")

    def predicted_mm(forecaster, **markers):
        return np.array(
            [each.predicted_mm for each in forecasts_at(time_s, forecaster, record(0, 12, breath=habit, **markers))]
        )

    assert rehearsal.tuned
    plain_mm = predicted_mm(open_forecaster(rehearsal, 0.6))
    later_mm = tumour_mm(time_s + 0.6, habit)
    assert np.linalg.norm(plain_mm - later_mm) < 0.3 * np.linalg.norm(tumour_mm(time_s, habit) - later_mm)
    assert predicted_mm(open_forecaster(rehearsal, 0.6), gain=-2, offset=40) == pytest.approx(plain_mm, abs=1e-3)


def test_a_second_rehearsal_replaces_the_first_and_useless_markers_are_pointed_out(model):
    recording = record(0, 50, channel="belt")
    recording.markers[:, 1] = 7
    [warning] = train.train_motion(model, recording, 0.4, print, steps=3).warnings()
    assert "did not follow the tumour" in warning
    assert read_rehearsal(model / "motion").recording.channels == ("belt",)


def test_sparse_positions_that_end_in_a_burst_leave_some_to_compare_on(model):
    recording = record(0, 60)
    positions = np.vstack([recording.positions[:-60:15], recording.positions[-60:]])
    comparison = train.train_motion(model, replace(recording, positions=positions), 0.4, print, steps=1)
    assert len(comparison.held_out.time_s) >= 60
    assert comparison.tuned is None


def test_a_failure_while_writing_leaves_the_model_as_it_was(model, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    before = open_model(model)
    monkeypatch.setattr(train, "seal", full_disk)
    with pytest.raises(OSError, match="No space"):
        train.train_motion(model, record(0, 55, rate_hz=1), 0.4, print, steps=1)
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
