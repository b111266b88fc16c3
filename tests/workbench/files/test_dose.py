"""A frame's imaging dose, from its file or the room file to the track and the report."""

import time

import numpy as np
import pytest
from msgspec.structs import replace

from tests.linac_files import dataset, frames_xml, his, write_rt_image
from tests.live import answer, connected, ready_settings
from tests.spot import ROOM, write_spot_bundle
from tests.workbench.files.test_machine import IMAGE, as_dicom, as_xim, exposure, series, stereo
from tidaltrack.protocol.dose import NO_DOSE_KNOWN, Basis, Dose
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.room import read_room, room_text
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench import api, live, offline
from tidaltrack.workbench.evaluate.report import headlines, make_report
from tidaltrack.workbench.files.sources import open_frames
from tidaltrack.workbench.files.track import read_track

# 0.5 mAs at 120 kV, 850 mm from the source: 0.116 × 0.5 × 1.44 / 0.7225.
ESTIMATE = pytest.approx(0.1156, abs=1e-4), Basis.ESTIMATED
UNKNOWN = None, Basis.UNKNOWN
MEASURED = {name: replace(view, dose_mgy_per_frame=0.25) for name, view in ROOM.items()}
XIM = {"KVKiloVolts": 120.0, "KVMilliAmperes": 50.0, "KVMilliSeconds": 10.0}
KERMA = {"KVAirKermaStart": 5.0, "KVAirKermaStop": 5.03}


def doses(path):
    return [(dose.mgy, dose.basis) for dose in (each.tube.dose(ROOM["a"]) for each in open_frames(path).machine)]


@pytest.mark.parametrize(
    ("write", "facts", "expected"),
    [
        (as_xim, XIM | KERMA, (pytest.approx(0.03), Basis.STATED)),
        (as_xim, XIM | dict.fromkeys(KERMA, 0.0), ESTIMATE),
        (as_xim, XIM | {"KVMilliSeconds": 3.4e38}, UNKNOWN),
        (as_dicom, {"KVP": 120, "XRayTubeCurrent": 50, "ExposureTime": 10, "Exposure": 1}, ESTIMATE),
        (as_dicom, {"KVP": 120, "ExposureInuAs": 500}, ESTIMATE),
        (as_dicom, exposure(KVP=120, XRayTubeCurrentInmA=40, ExposureTimeInms=12.5), ESTIMATE),
        (as_dicom, {"EntranceDoseInmGy": 0.4}, (0.4, Basis.STATED)),
        (as_dicom, {"ExposureInuAs": 500}, UNKNOWN),
        (as_dicom, {}, UNKNOWN),
    ],
)
def test_a_frames_file_gives_its_dose_or_leaves_it_unknown(tmp_path, write, facts, expected):
    assert doses(series(tmp_path / "a", write, [facts] * 2)) == [expected] * 2


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"XRayTubeCurrent": 50, "ExposureTime": 20}, [ESTIMATE] * 2),
        ({"XRayTubeCurrent": 50, "AveragePulseWidth": 10, "ExposureTime": 9000}, [ESTIMATE] * 2),
        ({"ExposureSequence": [dataset(ReferencedFrameNumber=2, ExposureInuAs=500)]}, [UNKNOWN, ESTIMATE]),
    ],
)
def test_the_totals_of_a_run_are_shared_by_its_frames(tmp_path, facts, expected):
    assert doses(write_rt_image(tmp_path / "run.dcm", np.stack([IMAGE] * 2), KVP=120, **facts)) == expected


@pytest.mark.parametrize(("ma", "expected"), [(50, ESTIMATE), ("n/a", UNKNOWN)])
def test_an_elekta_scan_gives_its_technique(tmp_path, ma, expected):
    (tmp_path / "00001.his").write_bytes(his(IMAGE))
    (tmp_path / "_Frames.xml").write_text(frames_xml([{"Seq": 1}], image=f"<kV>120</kV><mA>{ma}</mA><ms>10</ms>"))
    assert doses(tmp_path) == [expected]


def test_a_real_xim_frame_states_its_kerma(shared):
    assert doses(shared / "data/linac/bowtie.xim") == [(pytest.approx(0.00901, abs=1e-5), Basis.STATED)]


def test_the_room_file_keeps_its_dose_and_refuses_an_impossible_one(tmp_path):
    (path := tmp_path / "room.toml").write_text(text := room_text(MEASURED))
    assert read_room(path)["b"].dose_mgy_per_frame == 0.25
    for wrong in ("dose_mgy_per_frame = 0", "dose_mgy_per_frame = nan", "dose_mgy_per_frame = 250", "dose = 0.25"):
        path.write_text(text.replace("dose_mgy_per_frame = 0.25", wrong))
        with pytest.raises(InputError, match="dose_mgy_per_frame"):
            read_room(path)


@pytest.mark.parametrize(
    ("room", "words"),
    [
        (MEASURED, "1.06 mGy (air kerma, stated by the imager, from the room file)"),
        (ROOM, "at least 0.291 mGy (air kerma, stated by the imager, estimated from kV and mAs)"),
    ],
)
def test_the_imagers_figure_comes_before_the_rooms_and_that_before_an_estimate(tmp_path, room, words):
    bundle = open_bundle(write_spot_bundle(tmp_path / "bundle", room))
    api.track(bundle, stereo(bundle, tmp_path, as_xim, [XIM | KERMA, XIM, {}]), tmp_path / "track.csv")
    assert f"Imaging dose: {words}" in headlines(make_report([tmp_path / "track.csv"], tmp_path / "report.html"))


def test_a_daemon_records_the_dose_of_each_frame_even_of_one_that_it_refuses(tmp_path):
    bundle, settings = write_spot_bundle(tmp_path / "bundle"), ready_settings(tmp_path)
    (tmp_path / "room.toml").write_text(room_text(MEASURED))  # newer than the bundle
    with live.running_daemon(bundle, settings, tmp_path / "recordings") as daemon, connected(daemon) as (sender, feed):
        answer(sender, feed)
        time.sleep(0.7)
        sender.send_frame("a", IMAGE, time.time_ns() - 600_000_000, dose_mgy=2)
        answer(sender, feed)
    (path,) = (tmp_path / "recordings").iterdir()
    recording = read_recording(path)
    frames = list(recording.items(["frame", "dropped_frame"]))
    assert {each.dose for each in frames} == {NO_DOSE_KNOWN, Dose(2, Basis.STATED)}
    figures = make_report([path]).sessions[0].figures
    assert figures.imaging_dose.known_mgy == pytest.approx(2 + 0.25 * (len(frames) - 1))
    assert figures.exposures.dropped >= 1

    again = tmp_path / "again.csv"
    rerun = offline.track_recording(open_bundle(bundle), recording.opening.settings, recording, again, lambda _: None)
    assert rerun.different == 0
    assert np.nansum([*read_track(again).dose_mgy.values()]) == pytest.approx(figures.imaging_dose.known_mgy)
