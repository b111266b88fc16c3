import lzma
import re

import numpy as np
import pytest
from msgspec.structs import replace

from tests.linac_files import dataset, gantry_view, rtk_xml, write_rt_image
from tests.spot import write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.store import open_bundle
from tidaltrack.workbench.files.arm import Angles, Declared
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.poses import read_poses
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.sources import open_frames

VIEW = gantry_view((5, 9))
IMAGE = np.ones((5, 9), "u2")
IEC = Declared(Angles.IEC)


def blank(count, view=VIEW):
    return Frames("frames", count, view.shape, iter)


@pytest.mark.parametrize(
    ("angles", "source_x", "expected"),
    [
        (None, -1000, 30),
        ("reversed", -1000, 330),
        ("varian", -1000, 150),
        ("source", -1000, 120),
        ("source", 1000, 300),
        ("varian-source", -1000, 240),
    ],
)
def test_a_declared_angle_becomes_the_treatment_gantrys(angles, source_x, expected):
    view, declared = gantry_view((5, 9), source_x=source_x), Declared(angles and Angles(angles))
    assert read_poses(view, blank(2), declared, np.array([30, np.nan]))[0] == [Pose(expected), Pose()]


@pytest.mark.parametrize("v_axis", [(0, -1, 0), (0, 1, 0)])
@pytest.mark.parametrize(("name", "source_x", "panel_mm"), [("varian", -1000, 500), ("elekta", 1000, 536)])
def test_a_real_arcs_poses_project_as_its_own_matrices_do(shared, tmp_path, name, source_x, panel_mm, v_axis):
    text = lzma.decompress((shared / f"data/linac/rtk-{name}.xml.xz").read_bytes()).decode()
    (tmp_path / "rtk.xml").write_text(text)
    matrices = np.array([each.split() for each in re.findall(r"<Matrix>(.*?)<", text, re.S)], float).reshape(-1, 3, 4)
    view = gantry_view((768, 1024), 0.4, source_x, panel_mm, offset_mm=100, v_axis=v_axis)
    poses, _ = read_poses(view, blank(len(matrices), view), Declared(), geometry=tmp_path / "rtk.xml")
    scaled = matrices @ [31, -47, 18, 1]
    expected = [511.5, 383.5] + scaled[:, :2] / scaled[:, 2:] * [1, v_axis[1]] / 0.4
    found = [view.posed(pose).pixel_from_room([31, -47, 18]) for pose in poses]
    assert np.array(found) == pytest.approx(expected, abs=0.001)


def from_rtk(folder, text, given_deg=None):
    (folder / "rtk.xml").write_text(text)
    return read_poses(VIEW, blank(2), Declared(), given_deg and np.array(given_deg), folder / "rtk.xml")[0]


TWO = [{"GantryAngle": 0}, {"GantryAngle": 10, "ProjectionOffsetY": 0.6}]


def test_a_constant_offset_stands_once_and_given_angles_keep_rtks_offsets(tmp_path):
    poses = from_rtk(tmp_path, rtk_xml(TWO, ProjectionOffsetX=1.2), [5.0, 15.0])
    found = [[pose.gantry_deg, *pose.isocentre_px] for pose in poses]
    assert np.array(found) == pytest.approx(np.array([[5, 2, 2], [15, 2, 3]]), abs=1e-4)
    with pytest.raises(InputError, match="does not turn as"):
        from_rtk(tmp_path, rtk_xml(TWO), [15.0, 5.0])


def test_the_older_tag_for_the_angle_is_read(tmp_path):
    assert [pose.gantry_deg for pose in from_rtk(tmp_path, rtk_xml([{"Angle": 0}, {"Angle": 10}]))] == [90, 100]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rtk_xml(TWO[:1]), "2 frames, but .* 1 projections"),
        (rtk_xml([{}, {}]), "projection 1 has no GantryAngle"),
        (rtk_xml(TWO, OutOfPlaneAngle=357), "OutOfPlaneAngle -3"),
        (rtk_xml(TWO, SourceToIsocenterDistance=100), "source 100 mm"),
        (rtk_xml(TWO, ProjectionOffsetX="nan"), "not a plain number"),
        (rtk_xml([{"GantryAngle": 9, "Matrix": "-1500 0 0 0 0 -1500 0 0 0 0 1 -1000"}] * 2), "Matrix"),
        ("<ProjectionSet/>", "not an RTK"),
    ],
    ids=lambda value: value[:20],
)
def test_a_geometry_that_no_pose_can_stand_for_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_rtk(tmp_path, text)


def test_a_real_rt_image_gives_its_angle_once_the_convention_is_declared(shared, tmp_path):
    (tmp_path / "leeds").write_bytes(lzma.decompress((shared / "data/rt-image/leeds.dcm.xz").read_bytes()))
    frames, view = open_frames(tmp_path / "leeds"), gantry_view((768, 1024), 0.388)
    assert read_poses(view, frames, Declared(Angles.SOURCE))[0] == [Pose(0)]
    with pytest.raises(InputError, match="--angles"):
        read_poses(view, frames, Declared())


@pytest.mark.parametrize(
    ("exposures", "expected"),
    [
        ([], [7, 7, 7]),
        ([{"KVP": 100}], [7, 7, 7]),
        ([{"GantryAngle": angle} for angle in (1, 2, 3)], [1, 2, 3]),
        ([{"GantryAngle": 10 * n, "ReferencedFrameNumber": n} for n in (3, 1)], [10, None, 30]),
        ([{"GantryAngle": 1}, {"GantryAngle": 2}], [None] * 3),
        ([{"GantryAngle": 7, "ReferencedFrameNumber": 1}], [7, 7, 7]),
        ([{"GantryAngle": 7}, {"GantryAngle": 367}], [7, 7, 7]),
        ([{"GantryAngle": None}], [7, 7, 7]),
        ([{"GantryAngle": 6 + n, "ReferencedFrameNumber": n} for n in (1, 2)], [7, 8, None]),
        ([{"GantryAngle": angle, "ReferencedFrameNumber": 1} for angle in (7, 9)], [None] * 3),
    ],
)
def test_each_frame_of_an_rt_image_takes_the_angle_of_its_exposure(tmp_path, exposures, expected):
    sequence = [dataset(**each) for each in exposures]
    path = write_rt_image(tmp_path / "RI", np.array([IMAGE] * 3), GantryAngle=7, ExposureSequence=sequence)
    assert [pose.gantry_deg for pose in read_poses(VIEW, open_frames(path), IEC)[0]] == expected


@pytest.mark.parametrize(
    ("more", "pixel"),
    [
        ({}, (2, 3)),  # the panel moves right and towards the gantry, so the isocentre falls left and low
        ({"RTImagePosition": [-3.0, 1.2]}, (3, 3)),
        ({"RTImageOrientation": [-1, 0, 0, 0, -1, 0]}, (6, 3)),
        ({"XRayImageReceptorAngle": 90}, (3, 0)),
    ],
)
def test_a_receptors_translation_moves_the_isocentre_in_the_image(tmp_path, more, pixel):
    panel = {"RadiationMachineSAD": 1000, "RTImageSID": 1500, "ImagePlanePixelSpacing": [0.6, 0.6], "GantryAngle": 0}
    path = write_rt_image(tmp_path / "RI", IMAGE, XRayImageReceptorTranslation=[1.2, 0.6, -500], **panel, **more)
    assert read_poses(VIEW, open_frames(path), IEC)[0][0].isocentre_px == pytest.approx(pixel)


def test_a_gantry_needs_angles_and_a_fixed_view_passes_them_over(tmp_path):
    fixed = open_bundle(write_spot_bundle(tmp_path / "bundle")).manifest.tracking
    turning = replace(fixed, views={"a": replace(fixed.views["a"], geometry=gantry_view((192, 224)))})
    write_rt_image(tmp_path / "RI", np.ones((192, 224), "u2"), XRayImageReceptorTranslation=[9, 9, 9])
    (tmp_path / "t.csv").write_text("time_s,gantry\n0,parked")
    frames = [f"a={tmp_path}/RI"]
    assert open_session(frames, [tmp_path / "t.csv"], tracking=fixed).poses == {"a": [Pose()]}
    with pytest.raises(InputError, match="on_gantry = true"):
        open_session(frames, tracking=fixed, declared=IEC)
    with pytest.raises(InputError, match="no angles"):
        open_session(frames, tracking=turning)
