import numpy as np
import pytest
import torch

from tidaltrack.trainer.drr.tissues import BONE_HU, split
from tidaltrack.trainer.planning.patient import Volume
from tidaltrack.trainer.segmenter.filters import derivatives, without_stripes
from tidaltrack.trainer.segmenter.layers import sharpening
from tidaltrack.trainer.segmenter.muon import Muon


def ball(radius_mm, spacing_mm=(1.0, 1.0, 1.0)):
    """The share of each voxel, with an edge as wide as a CT's."""
    spacing = np.array(spacing_mm)
    offsets_mm = (np.indices((41, 41, 41)) - 20) * spacing[::-1, None, None, None]
    share = np.clip(0.5 + (radius_mm - np.linalg.norm(offsets_mm, axis=0)) / spacing.max() / 2, 0, 1)
    return Volume(share.astype("f4"), -20 * spacing, spacing)


def test_only_the_smoothing_filter_sees_an_even_grey():
    assert derivatives(8, 1.8, 4)[1:].sum(axis=1) == pytest.approx(0, abs=1e-12)


def test_stripes_go_and_a_tumour_stays():
    tumour = torch.from_numpy(ball(9).values.sum(axis=0))[None, None] / 18
    striped = tumour.clone()
    striped[..., 3::7, :] += 1
    striped[..., 5::9] -= 1
    assert (without_stripes(tumour) - tumour).abs().max() < 0.1
    kinks = [(image - tumour).diff(dim=2).std() for image in (striped, without_stripes(striped))]
    assert kinks[1] < 0.15 * kinks[0]


@pytest.mark.parametrize("even", [True, False])
def test_sharpening_keeps_a_tumours_mass_and_replaces_only_an_even_one(even):
    target = ball(10, (1.0, 1.0, 2.5))
    tumour = Volume(target.values * (even | (np.arange(41) > 20)), target.origin_mm, target.spacing_mm)
    _, replaced, added = sharpening(target, tumour)
    assert replaced == even
    masses = [each.values.sum() * each.spacing_mm.prod() for each in (tumour, added)]
    assert masses[1] / masses[0] == pytest.approx(replaced, abs=1e-3 if even else 0.03)
    points_mm = added.origin_mm + added.spacing_mm * np.indices(added.values.shape).T[..., ::-1]
    radii_mm = np.linalg.norm(points_mm, axis=3).T
    inside, outside = (added.values[abs(radii_mm - mm) < 0.5].mean() for mm in (9, 11))
    assert inside > 0.1
    assert outside <= (0.01 if even else -0.05)


def test_a_generous_contour_draws_no_rim_where_the_tumour_has_none():
    def rim(contour_mm):
        edge = sharpening(ball(contour_mm), ball(8)).edge
        points_mm = edge.origin_mm + edge.spacing_mm * np.indices(edge.values.shape).T[..., ::-1]
        return edge.values[abs(np.linalg.norm(points_mm, axis=3).T - contour_mm + 0.5) < 0.5].mean()

    assert rim(11) < 0.05 < 0.5 < rim(8)


def test_a_dense_bead_leaves_no_ring_among_the_bones():
    blurred = ball(6, (2.0, 2.0, 2.0))
    hu = Volume(1500 * blurred.values + BONE_HU - 100, blurred.origin_mm, blurred.spacing_mm)
    assert split(hu, blurred).bone.values.max() < 1e-4


@pytest.mark.parametrize("shape", [(32, 24, 3, 3), (128, 48, 1, 1), (48, 48)])
def test_muon_steps_along_the_gradient_with_its_singular_values_evened_out(shape):
    torch.manual_seed(0)
    kernels = [torch.nn.Parameter(torch.zeros(each)) for each in (shape, (8, 20))]
    for kernel in kernels:
        kernel.grad = torch.randn(kernel.shape) * torch.linspace(0.2, 1, kernel.shape[-1]).flip(0)
    Muon(kernels, lr=1).step()
    for kernel in kernels:
        step, (left, values, right) = -kernel.detach().flatten(1), torch.linalg.svd(kernel.grad.flatten(1), False)
        along = (left.T @ step @ right.T).diagonal()[values > 0.05 * values[0]] / max(1, len(step) / len(step.T)) ** 0.5
        assert 0.65 < along.min() < along.max() < 1.25
