"""What each version stored must open whole, and its model and bundle must still track.

Each archive is from the demo's digital chest on small panels: 900 steps of `train` with few held-out images, then
`train-motion`, `export`, and six simulated seconds through `serve` and `replay`. Commit aab194b (0.1.0) wrote
version 1, and 27a29d7 version 2. Never write one again with later code. Add an archive for each new version.
The first also has a set from `drr`.
"""

import csv
import json
import tarfile
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import pytest
import tifffile

from tests.live import tidaltrack
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_bundle, open_model
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench.files.track import read_track

OPEN_EXPOSURES = {1: 15, 2: 11}  # by version


@pytest.fixture(scope="module", params=[1, 2], ids="version-{}".format)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def stored(tmp_path_factory, version):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(f"version-{version}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def holds_all_of(opened, written):
    if isinstance(written, dict):
        return all(key in opened and holds_all_of(opened[key], value) for key, value in written.items())
    return opened == written


def succeeds(*arguments):
    done = tidaltrack(*arguments)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["model", "bundle"])
def test_every_value_of_a_manifest_is_read(stored, version, name):
    manifest = open_model(stored / name) if name == "model" else open_bundle(stored / name).manifest
    written = json.loads((stored / name / "manifest.json").read_text())
    assert written["version"] == version
    assert holds_all_of(json.loads(msgspec.json.encode(manifest)), written)


def test_the_room_file_gives_the_geometry_that_it_gave_then(stored):
    views = open_bundle(stored / "bundle").manifest.tracking.views
    room = read_room(stored / "room.toml")
    assert list(room) == ["a", "b"]
    for name, view in room.items():
        assert view.projection == pytest.approx(views[name].geometry.projection)
        assert not view.on_gantry


def test_every_item_of_the_recording_is_read(stored, version):
    recording = read_recording(stored / "session.mcap")
    kinds = Counter(type(item).__name__ for item in recording.items())
    assert (kinds["Opening"], kinds["Frame"], kinds["MarkerSample"], kinds["Closing"]) == (1, 90, 147, 1)
    answers = [each.tracked for each in recording.decisions() if each.decision.exposure_ns]
    assert (len(answers), sum(decision.gate for decision in answers)) == (45, OPEN_EXPOSURES[version])
    assert recording.opening.settings.limits.ray_gap_mm == 2.5


def test_every_row_of_the_track_is_read(stored, version):
    track, rows = (
        read_track(stored / "track.csv"),
        list(csv.DictReader((stored / "track.csv").read_text().splitlines())),
    )
    assert track.position_mm.tolist() == [[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows]
    assert (len(rows), track.gate.sum(), track.setup.identity.patient_id) == (45, OPEN_EXPOSURES[version], "PHANTOM-0")


@pytest.mark.parametrize("name", ["track.csv", "session.mcap"])
def test_a_report_is_made(stored, tmp_path, name):
    succeeds("report", stored / name, "--out", tmp_path / "report.html")
    assert "PHANTOM-0" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("version", [1], indirect=True)  # a DRR set has only one
def test_the_labels_of_the_drr_set_fit_its_geometry(stored):
    for name, written in json.loads((stored / "drr/set.json").read_text())["views"].items():
        view = msgspec.convert(written, View)
        labels = np.loadtxt(stored / "drr" / name / "labels.csv", delimiter=",", skiprows=1)
        assert view.pixel_from_room(labels[:, 3:]) == pytest.approx(labels[:, 1:3], abs=0.01)
        assert tifffile.imread(stored / "drr" / name / "images.tif").shape == (2, *view.shape)


@pytest.mark.parametrize("exported_again", [False, True], ids=["bundle", "model"])
def test_it_still_tracks_and_gates(stored, version, tmp_path, exported_again):
    bundle = tmp_path / "bundle" if exported_again else stored / "bundle"
    if exported_again:
        succeeds("export", stored / "model", "--out", bundle)
    succeeds("track", bundle, "--recording", stored / "session.mcap", "--out", tmp_path / "track.csv")
    track, truth = read_track(tmp_path / "track.csv"), np.loadtxt(stored / "truth.csv", delimiter=",", skiprows=1)
    assert np.linalg.norm(track.position_mm - truth[::2, 1:], axis=1).max() < 1
    assert track.gate.sum() >= OPEN_EXPOSURES[version] * 2 // 3
