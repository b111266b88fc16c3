import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainer.planning.clinic import Z, box, centroid, gtv, volume_mm3
from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.contours import solid_from
from tidaltrack.trainer.planning.patient import Volume

OUTER = box(-44, x=(-4, 6), y=(22, 28))  # 60 mm² at (1, 25)
HOLE = box(-44, x=(1, 5), y=(23, 26))  # 12 mm² at (3, 24.5)
ISLE = box(-44, x=(2, 4), y=(24, 25))  # 2 mm² at (3, 24.5)
KEYHOLE = [*OUTER, OUTER[0], HOLE[0], *HOLE[::-1]]


@pytest.mark.parametrize(
    ("rings", "mm3", "centre"),
    [
        pytest.param([HOLE, OUTER], 144, (0.5, 25.125, -44), id="hole"),
        pytest.param([OUTER, HOLE[::-1]], 144, (0.5, 25.125, -44), id="hole the other way round"),
        pytest.param([KEYHOLE], 144, (0.5, 25.125, -44), id="keyhole"),
        pytest.param([ISLE, OUTER, HOLE], 150, (0.6, 25.1, -44), id="island in a hole"),
        pytest.param([HOLE, box(-44, x=(-6, -4), y=(26, 28))], 48, (1, 25.125, -44), id="islands side by side"),
        pytest.param([HOLE, box(-35, x=(-6, -4), y=(26, 28))], 48, (1, 25.125, -41.75), id="islands one above"),
        pytest.param([HOLE, box(-44, x=(3, 7))], 54, (4, 24.5, -44), id="overlap"),
        pytest.param([HOLE, HOLE], 36, (3, 24.5, -44), id="repeated"),
        pytest.param([HOLE, HOLE[1:] + HOLE[:1]], 36, (3, 24.5, -44), id="repeated from another corner"),
        pytest.param([HOLE, box(-44, x=(1.02, 5.02))], 36.18, (3.01, 24.5, -44), id="repeated a little aside"),
        pytest.param([HOLE, box(-44, x=(1.1, 4.9), y=(23.1, 25.9))], 36, (3, 24.5, -44), id="repeated just inside"),
        pytest.param([OUTER, HOLE, box(-44, x=(1.1, 4.9))], 144, (0.5, 25.125, -44), id="a hole repeated"),
        pytest.param([[*HOLE, HOLE[0]]], 36, (3, 24.5, -44), id="closed explicitly"),
        pytest.param([[HOLE[i] for i in (0, 2, 1, 3)]], 18, (3, 24.5, -44), id="bow tie"),
        pytest.param([HOLE, box(-41)[:1], box(-47)[:2]], 36, (3, 24.5, -44), id="one and two points"),
        pytest.param([box(-44, x=(0.2, 0.7), y=(23.1, 23.5))], 0.6, (0.45, 23.3, -44), id="within one voxel"),
        pytest.param([box(z) for z in (-47, -41, -35)], 324, (1, 24.5, -41), id="every other slice"),
        pytest.param([box(z) for z in (-45, -44, -43, -42)], 72, (1, 24.5, -43.5), id="finer than the CT"),
        pytest.param([box(z) for z in (-47, -44, -42.5, -41, -38)], 216, (1, 24.5, -42.5), id="one between"),
    ],
)
def test_shapes(clinic, rings, mm3, centre):
    clinic.whole(clinic.ct(levels=-53 + 3 * np.arange(9)), {"GTV": rings})
    patient = clinic.load()
    assert volume_mm3(patient) == pytest.approx(mm3, rel=1e-4)
    assert centroid(patient) == pytest.approx(centre, abs=1e-3)


def test_exclusive_contours_cut_out_their_overlap(clinic):
    clinic.whole(rois={"GTV": [HOLE, box(-44, x=(3, 7))]}, geometry="CLOSEDPLANAR_XOR")
    assert volume_mm3(clinic.load()) == pytest.approx(36)


def test_a_voxel_holds_the_share_that_is_inside(clinic):
    clinic.whole(rois={"GTV": [box(-44, x=(-2, 2), y=(22.25, 23.75))]})
    target = clinic.load().phases[0].target
    first_mm = target.origin_mm + target.spacing_mm * np.argwhere(target.values > 0.01)[0, ::-1]
    assert first_mm == pytest.approx([-2, 23, -44])
    assert target.values[target.values > 0.01] == pytest.approx([0.5, 1, 0.5])


def test_a_slice_left_out_of_the_target_is_reported(clinic):
    clinic.whole(rois={"GTV": [box(-47), box(-44), box(-38)]})
    assert "not contoured between z = -44 to -38 mm" in " ".join(clinic.load().notes)


@pytest.mark.parametrize(
    ("rings", "cause"),
    [
        ([], "encloses no volume"),
        ([box(-44)[:1], box(-41)[:2]], "encloses no volume"),
        ([[(0, 23, -44), (1, 24, -44), (2, 25, -44)]], "encloses no volume"),
        ([[(0, 23, -44), (4, 23, -44), (4, 26, -41)]], "do not lie in transverse planes"),
        ([*gtv(), box(-32)], "reaches outside the CT"),
        (gtv(9), "reaches outside the CT"),
        ([box(-44, x=(-150, 150))], "300 mm across"),
    ],
)
def test_contours_that_are_no_target(clinic, rings, cause):
    clinic.whole(rois={"GTV": rings, "Lung": gtv()})
    with pytest.raises(InputError, match=cause):
        clinic.load()
    assert volume_mm3(clinic.load("Lung")) == pytest.approx(108)


@settings(max_examples=25)
@given(st.floats(-3, 3), st.floats(24, 26), st.floats(0.1, 2), st.floats(-46, -42))
def test_the_centroid_of_any_small_triangle_is_its_own(x, y, size, z):
    ring = np.array([(x, y, z), (x + size, y, z), (x, y + size / 2, z)])
    grid = Volume(np.zeros((6, 8, 10), np.float32), np.array([-8.0, 20, -50]), np.array([2, 1.5, 3]))
    shares = solid_from([ring], Z, exclusive=False).shares(grid)
    assert shares.centroid_mm() == pytest.approx([x + size / 3, y + size / 6, z], abs=0.01)


def test_a_hole_is_reported(clinic):
    clinic.whole(rois={"GTV": [OUTER, HOLE, box(-41)]})
    assert "hole in it at z = -44 mm" in " ".join(clinic.load().notes)


@pytest.mark.parametrize(
    ("slice_mm", "written"),
    [(2.5, np.round), (2.5, np.trunc), (1.25, np.floor), (0.625, lambda z: z.round(1)), (0.625, lambda z: z.round(2))],
)
@pytest.mark.parametrize("stride", [1, 2])
def test_levels_that_an_exporter_rounded_keep_the_volume(slice_mm, written, stride):
    levels = slice_mm * np.arange(-12, 12)
    drawn = levels[3 : 3 + 7 * stride : stride]
    solid = solid_from([np.array(box(z)) for z in written(drawn)], levels, exclusive=False)
    assert 1000 * solid.volume_cc == pytest.approx(18 * 7 * stride * slice_mm, rel=0.01)
    assert solid.centroid_mm[2] == pytest.approx(drawn.mean(), abs=0.01)


def test_so_do_a_cts_own_rounded_levels():
    levels = 0.625 * np.arange(20)
    solid = solid_from([np.array(box(z)) for z in levels[2:14]], levels.round(1), exclusive=False)
    assert 1000 * solid.volume_cc == pytest.approx(18 * 12 * 0.625, rel=0.01)


@pytest.mark.parametrize(
    "damage",
    [{"ContourData": [0, 23, -44, 4, 23]}, {"ContourData": [0, 23, 1e9] * 4}, {"NumberOfContourPoints": 40}],
)
def test_a_damaged_contour_stops_only_its_own_structure(clinic, damage):
    structures = clinic.structures(clinic.ct(), {"GTV": gtv(), "Body": gtv()})
    structures.ROIContourSequence[0].ContourSequence[1].update(damage)
    clinic.plan()
    assert volume_mm3(clinic.load()) == pytest.approx(108)
    with pytest.raises(InputError, match=r'"Body" in .* is damaged: its contour 2'):
        clinic.load("Body")
