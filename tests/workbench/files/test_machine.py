"""What frames' files say of the couch, the beam and themselves."""

import numpy as np
import pytest

from tests.linac_files import dataset, frames_xml, his, truebeam, write_rt_image, xim
from tests.spot import PLANNED_MM, ROOM, spot_frame, write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.inputs.events import CouchMoved
from tidaltrack.workbench import api, live
from tidaltrack.workbench.files.machine import BeamSwitches, Machine
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.sources import open_frames

IMAGE = np.full(ROOM["a"].shape, 900, "u2")
PANEL = {"RadiationMachineSAD": 1000, "RTImageSID": 1500, "ImagePlanePixelSpacing": [0.6, 0.6]}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return open_bundle(write_spot_bundle(tmp_path_factory.mktemp("bundle")))


def as_xim(folder, number, pixels, facts):
    (folder / f"{number}.xim").write_bytes(xim(pixels, False, **truebeam(0, 10**18 + number * 10**8, **facts)))


def as_dicom(folder, number, pixels, facts):
    write_rt_image(folder / f"{number}.dcm", pixels, AcquisitionTime=f"1015{number / 10:04.1f}", **facts)


def series(folder, write, facts, view=None):
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for number, each in enumerate(facts):
        write(folder, number, spot_frame(ROOM[view], PLANNED_MM, rng) if view else IMAGE, each)
    return folder


def stereo(bundle, folder, write, facts):
    return api.session_from_files(bundle, {view: series(folder / view, write, facts, view) for view in ROOM})


def exposure(**facts):
    return {"ExposureSequence": [dataset(**facts)]}


@pytest.mark.parametrize(
    ("write", "facts", "couch_deg"),
    [
        (as_xim, {"CouchRtn": 170.0}, 10),
        (as_dicom, {"PatientSupportAngle": 350}, -10),
        (as_dicom, {"PatientSupportAngle": 0, "TableTopEccentricAngle": 4}, 4),
        (as_dicom, exposure(PatientSupportAngle=10), 10),
        (as_xim, {"CouchRtn": 3.4028234663852886e38}, None),
        (as_dicom, {"PatientSupportAngle": 359.9}, -0.1),
    ],
)
def test_a_turned_couch_holds_the_beam(bundle, tmp_path, write, facts, couch_deg):
    session = stereo(bundle, tmp_path, write, [facts] * 2)
    assert next(session.events(0)).couch_deg == pytest.approx(couch_deg)
    assert ("wrong_couch_angle" in api.track(bundle, session).reasons[0]) == (abs(couch_deg or 0) > 1)


@pytest.mark.parametrize(
    ("write", "key", "values", "moved_at"),
    [
        (as_xim, "CouchLng", [15.5, 15.501, 15.7, 15.7], [2]),
        (as_xim, "CouchVrt", [100.0, 100.01, 100.02, 100.03], [3]),
        (as_xim, "CouchPit", [359.99, 0.01, 3.4e38, 1.0], [3]),
        (as_dicom, "TableTopLateralPosition", [None, 3, 2, 1], [2, 3]),
        (as_dicom, "PatientSupportAngle", [359.95, 0, 0.5, 0.5], [2]),
    ],
)
def test_a_couch_that_moves_is_reported_before_the_frame_that_shows_it(tmp_path, write, key, values, moved_at):
    folders = [f"{view}={series(tmp_path / view, write, [{key: value} for value in values])}" for view in "ab"]
    events = list(open_session(folders).events(0))
    moves = [(event.time_ns, events[at + 1].view) for at, event in enumerate(events) if isinstance(event, CouchMoved)]
    assert moves == [(number * 10**8, "a") for number in moved_at]


def test_a_table_that_moves_during_an_xa_run_is_reported(tmp_path):
    path = write_rt_image(tmp_path / "run", np.array([IMAGE] * 3), FrameTime=100, TableVerticalIncrement=[0, 0, 2])
    events = open_session([f"a={path}"]).events(0)
    assert [event.time_ns for event in events if isinstance(event, CouchMoved)] == [2 * 10**8]


def test_track_and_replay_hold_for_a_move_and_note_the_beam_without_judging_it(bundle, tmp_path):
    facts = [{"CouchLat": 100.0 + (number >= 10), "MVBeamOn": int(number > 0)} for number in range(12)]
    session = stereo(bundle, tmp_path, as_xim, facts)
    tracks = [api.track(bundle, session)]
    with live.running_daemon(bundle.folder) as daemon:
        live.replay(session, daemon, live.fresh_session(daemon), tmp_path / "live.csv", (decisions := []).append)
    tracks.append(api.read_track(tmp_path / "live.csv"))
    assert ["couch_moved" in each for each in tracks[0].reasons].index(True) == 10
    assert any("couch_moved" in each.reasons for each in decisions)
    for track in tracks:
        assert track.beam_on.tolist() == [0] + [1] * 11
        assert not any("wrong_delay" in each for each in track.reasons)


def test_each_format_says_when_the_beam_is_on(tmp_path, shared):
    def beam_on(path):
        return [each.beam_on for each in open_frames(path).machine]

    facts = [{"MVBeamOn": 1}, {"MVBeamOn": 1, "MVBeamHold": 1}, {}]
    assert beam_on(series(tmp_path / "xim", as_xim, facts)) == [True, False, None]
    facts = [exposure(KVP=100, MetersetExposure=units) for units in (0.4, 0, None)]
    assert beam_on(series(tmp_path / "dicom", as_dicom, facts)) == [True, False, None]
    (scan := tmp_path / "his").mkdir()
    for number in (1, 2, 3):
        (scan / f"{number}.his").write_bytes(his(IMAGE))
    listed = frames_xml([{"Seq": 1, "MVOn": "True"}, {"Seq": 2, "MVOn": "False"}, {"Seq": 3}])
    (scan / "_Frames.xml").write_text(listed)
    assert beam_on(scan) == [True, False, None]
    (scan / "_Frames.xml").write_text((shared / "data/linac/elekta_Frames.xml").read_text())
    assert open_frames(scan).machine[0].couch_mm == (3.3, 655, -103)
    (real,) = open_frames(shared / "data/linac/bowtie.xim").machine
    assert (real.couch_mm, real.couch_deg, real.beam_on) == (pytest.approx((1000, 155, 1000), abs=0.02), 0, False)


def test_the_beam_is_on_only_from_the_first_frame_that_says_so_to_the_last():
    switches, frames = BeamSwitches(), [(0, False), (1, False), (2, True), (3, True), (4, False), (5, True), (20, True)]
    found = [each for tenths, on in frames for each in switches.before(tenths * 10**8, Machine(beam_on=on))]
    found += switches.lapsed(23 * 10**8) + switches.lapsed(25 * 10**8) + switches.end()
    expected = [(0, False), (2, True), (3, False), (5, True), (5, False), (20, True), (20, False)]
    assert [(each.time_ns // 10**8, each.on) for each in found] == expected


OTHER_KINDS = [
    (as_xim, {"KVKiloVolts": 2500.0}, "taken at 2500 kV"),
    (as_xim, {"KVBeamOn": 0}, "not exposed"),
    (as_xim, {"ImageSourceId": "MVModule"}, "treatment beam"),
    (as_dicom, exposure(KVP=6000), "taken at 6000 kV"),
    (as_dicom, {"KVP": 6}, "taken at 6 kV"),
    (as_dicom, exposure(MetersetExposure=2), "treatment beam"),
    (as_dicom, {"RTImageLabel": "MV_90_1a"}, "treatment beam"),
    (as_dicom, {"ImageType": ["DERIVED", "SECONDARY", "DRR"]}, "a DRR"),
    (as_dicom, {"ImageType": ["ORIGINAL", "PRIMARY", "PORTAL", "ACQUIRED_DOSE"]}, "map of dose"),
]


@pytest.mark.parametrize(("write", "facts", "words"), OTHER_KINDS)
def test_a_frame_of_another_energy_or_kind_is_refused_alone_and_left_out_of_a_series(tmp_path, write, facts, words):
    with pytest.raises(InputError, match=words):
        open_frames(series(tmp_path / "alone", write, [facts]))
    frames = open_frames(series(tmp_path / "among", write, [{}, facts, {}]))
    assert (np.diff(frames.times_ns).tolist(), words in frames.notes[-1]) == ([2 * 10**8], True)


def test_an_elekta_scan_at_another_energy_is_refused(tmp_path):
    (tmp_path / "1.his").write_bytes(his(IMAGE))
    (tmp_path / "_Frames.xml").write_text(frames_xml([{"Seq": 1}], image="<kV>6000</kV>"))
    with pytest.raises(InputError, match="taken at 6000 kV"):
        open_frames(tmp_path)


@pytest.mark.parametrize(
    ("write", "facts", "refused"),
    [
        (as_xim, {"PixelWidth": 0.03}, True),
        (as_xim, {"PixelHeight": 0.12}, True),
        (as_dicom, PANEL | {"RTImageSID": 1800}, True),
        (as_dicom, PANEL | {"ImagePlanePixelSpacing": [0.5, 0.7]}, True),
        (as_dicom, {"ImagerPixelSpacing": [0.3, 0.3], "DistanceSourceToDetector": 1500}, True),
        (as_dicom, PANEL | {"RadiationMachineSAD": 800}, False),
        (as_dicom, PANEL | {"RTImageSID": 1000, "ImagePlanePixelSpacing": [0.4, 0.4]}, False),
    ],
)
def test_a_fixed_views_frame_with_other_pixels_is_refused(bundle, tmp_path, write, facts, refused):
    session = open_session([f"a={series(tmp_path, write, [{}, facts])}"])
    if not refused:
        assert len(api.track(bundle, session).time_s) == 2
        return
    with pytest.raises(InputError, match=r"has pixels of .* 0\.400 mm"):
        api.track(bundle, session)
