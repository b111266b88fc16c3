from dataclasses import replace

import numpy as np
import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.raycast import attenuation
from tidaltrack.trainer.drr.registration import targets_by_phase
from tidaltrack.trainer.drr.tissues import resampled, split
from tidaltrack.trainer.planning.patient import Volume
from tidaltrack.workbench.simulate.phantom import breathing_chest


@pytest.fixture(scope="module")
def chest():
    return breathing_chest(phases=2, voxel_mm=2.5, tumour_at_mm=(-78, 22, 10), motion_mm=(1.6, -3.3, -17.2))


@pytest.fixture
def planned(chest):
    return chest.phases[chest.planned_phase]


def with_inhale(chest, **changes):
    return replace(chest, phases=[replace(chest.phases[0], **changes), chest.phases[1]])


def test_the_contour_follows_the_tumour_to_the_other_phase(chest):
    targets = targets_by_phase(chest)
    assert targets[0].centroid_mm() - targets[1].centroid_mm() == pytest.approx([1.6, -3.3, -17.2], abs=0.3)


def test_a_phase_keeps_a_contour_of_its_own(chest, planned):
    own = replace(planned.target, origin_mm=planned.target.origin_mm - 5)
    assert targets_by_phase(with_inhale(chest, target=own))[0] is own


def test_a_phase_without_the_tumour_is_left_out(chest):
    empty = replace(chest.phases[0].hu, values=np.full_like(chest.phases[0].hu.values, -800))
    assert list(targets_by_phase(with_inhale(chest, hu=empty))) == [1]


def one_slice_target(hu, index):
    return Volume(np.ones((1, 2, 2), np.float32), hu.origin_mm + hu.spacing_mm * index, hu.spacing_mm)


def test_one_contour_on_the_first_slice_stays_on_its_own_phase(chest):
    phases = [replace(phase, hu=replace(phase.hu, spacing_mm=np.array([2.5, 2.5, 3]))) for phase in chest.phases]
    phases[1] = replace(phases[1], target=one_slice_target(phases[1].hu, (40, 58, 0)))
    assert list(targets_by_phase(replace(chest, phases=phases))) == [1]


@pytest.mark.parametrize("index", [(14, 14, 50), (-40, 50, 50), (200, 50, 50)])
def test_a_target_outside_the_body_is_refused(planned, index):
    target = one_slice_target(planned.hu, index)
    with pytest.raises(InputError, match=r"outside the body.*--target"):
        split(body_only(planned.hu, target.centroid_mm()), target)


def test_a_ct_of_air_is_refused(planned):
    with pytest.raises(InputError, match="no body"):
        body_only(replace(planned.hu, values=np.full((4, 9, 9), -1000, np.float32)), planned.hu.origin_mm)


def test_the_couch_goes_and_the_lungs_stay(planned):
    with_couch = planned.hu.values.copy()
    with_couch[:, -2] = 200
    body = body_only(replace(planned.hu, values=with_couch), planned.target.centroid_mm())
    assert attenuation(body).values.sum() == pytest.approx(attenuation(planned.hu).values.sum(), rel=0.003)
    assert attenuation(replace(body, values=with_couch)).values.sum() > 1.02 * attenuation(body).values.sum()


def test_a_phantoms_thin_wall_and_lid_stay_and_the_hollow_couch_under_it_goes():
    z, y, x = np.ogrid[:60, :160, :140]
    radius = np.hypot(x - 70, y - 60)
    wall = (radius < 50) & (z >= 10) & (z < 50) & ((radius >= 47) | (z < 13))
    bead, post = np.hypot(np.hypot(x - 80, y - 55), z - 30) < 5, (abs(y - 55) < 2) & (abs(z - 30) < 9) & (radius < 50)
    phantom = np.where(wall | bead | post, np.float32(0), np.float32(-1000))
    scan = phantom.copy()
    scan[:, 122:150, 5:135] = 200
    scan[:, 124:148, 7:133] = -1000
    kept = body_only(Volume(scan, np.zeros(3), np.ones(3)), np.array([80.0, 55, 30]))
    assert (kept.values + 1000).sum() == pytest.approx((phantom + 1000).sum(), rel=0.001)


def test_a_lung_stays_where_the_field_of_view_cuts_the_chest_wall(planned):
    cut = planned.hu.values.copy()
    cut[..., :28] = -1000
    cut = replace(planned.hu, values=cut)
    assert attenuation(body_only(cut, planned.target.centroid_mm())).values.sum() == pytest.approx(
        attenuation(cut).values.sum(), rel=0.005
    )


def test_the_layers_add_up_to_the_ct_and_the_tumour_leaves_lung_behind(planned):
    tissues = split(planned.hu, planned.target)
    rest = tissues.bone.values + tissues.soft.values + tissues.lung.values
    assert np.abs(rest + resampled(tissues.tumour, planned.hu) - attenuation(planned.hu).values).max() < 1e-5
    assert rest[resampled(planned.target, planned.hu) > 0.5].mean() < 0.3 * 0.02
    assert tissues.tumour.centroid_mm() == pytest.approx([-78, 22, 10], abs=0.3)
