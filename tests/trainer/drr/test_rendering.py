import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tidaltrack.protocol.geometry import View
from tidaltrack.trainer.drr import slabs
from tidaltrack.trainer.drr.bends import Bends, cell_basis
from tidaltrack.trainer.drr.camera import Poses, cast, cast_moved, regridded
from tidaltrack.trainer.drr.raycast import attenuation, line_integrals
from tidaltrack.trainer.drr.warp import add_sampled
from tidaltrack.trainer.planning.patient import ROOM_AXES, Patient, Volume
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest

ANTERIOR = View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 1.5, (61, 81))
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def ball(centre_mm, radius_mm):
    spacing, origin = np.array([0.8, 1.0, 1.25]), np.array([-32.0, -30, -30])
    points = origin + spacing * np.indices((49, 61, 81))[::-1].transpose(1, 2, 3, 0)
    inside = np.clip(radius_mm - np.linalg.norm(points - centre_mm, axis=-1) + 0.5, 0, 1)
    return Volume(inside.astype("f4"), origin, spacing)


def centroid_px(image):
    return (np.indices(image.shape)[::-1] * image).sum(axis=(1, 2)) / image.sum()


def test_rays_through_a_ball_measure_its_chords():
    directions = np.array([[0, 1, 0], [0.006, 1, 0], [0.02, 1, 0]])
    chords_mm = line_integrals(ball([4, 0, -7], 10), [4, -1000, -7], directions)
    assert chords_mm == pytest.approx([20, 16, 0], abs=0.15)


def test_a_ball_to_the_left_and_towards_the_head_shows_right_and_up():
    patient = Patient(None, [], 0, np.array([1.0, 0, 2]), ROOM_AXES["HFS"])
    image = cast(patient, ball([5, 0, 12], 6), ANTERIOR)[0]
    assert centroid_px(image) == pytest.approx([40 + 4, 30 - 10], abs=0.03)


def test_a_moved_ball_is_turned_about_the_pivot_and_then_shifted():
    patient = Patient(None, [], 0, np.zeros(3), ROOM_AXES["HFS"])
    quarter_turn = Rotation.from_euler("z", [[90]], degrees=True).as_matrix()
    poses = Poses(np.array([2.0, 0, 0]), np.array([[3.0, -1, 0]]), quarter_turn)
    image = cast_moved(patient, ball([12, 0, 0], 6), ANTERIOR, poses)[0]
    assert centroid_px(image) == pytest.approx([40 + 5, 30 - 9], abs=0.03)


def test_a_cell_is_centred_on_the_pixels_that_it_bins():
    cells = regridded(ANTERIOR, 10, 4, 4, (8, 8))
    assert cells.pixel_from_room([0, 0, 0]) == pytest.approx([(40 - 11.5) / 4, (30 - 5.5) / 4])


@pytest.fixture(scope="module")
def posed_chest():
    patient, rng = breathing_chest(phases=1, voxel_mm=3), np.random.default_rng(0)
    turns = Rotation.from_euler("xyz", rng.uniform(-2, 2, (4, 3)), degrees=True).as_matrix()
    poses = Poses(np.zeros(3), rng.uniform(-6, 6, (4, 3)), turns)
    return patient, attenuation(patient.phases[0].hu), regridded(DEMO_ROOM["a"], 0, 0, 3, (128, 136)), poses


def painted(posed_chest, device, bends=None):
    patient, mu, wide, poses = posed_chest
    images, stack = torch.zeros(4, 56, 64, device=device), slabs.cast_stack(patient, mu, wide, torch.device(device))
    slabs.paint(images, wide, np.tile([30.0, 38], (4, 1)), stack, poses, np.array([1, 2, 0.5, 1]), bends)
    return images.cpu().numpy() / np.array([1, 2, 0.5, 1])[:, None, None]


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_the_fast_path_agrees_with_the_ray_caster(posed_chest, device):
    patient, mu, wide, poses = posed_chest
    reference = cast_moved(patient, mu, wide, poses)[:, 38:94, 30:94]
    assert np.sqrt(np.mean((painted(posed_chest, device) - reference) ** 2)) < 0.012 * reference.mean()
    assert np.sqrt(np.mean((reference[0] - reference[1]) ** 2)) > 0.036 * reference.mean()


@pytest.mark.parametrize("add", [slabs.add_warped, add_sampled])
def test_an_image_with_no_gain_is_left_alone_and_the_others_keep_their_places(posed_chest, monkeypatch, add):
    monkeypatch.setattr(slabs, "add_warped", add)
    (patient, mu, wide, poses), images, gains = posed_chest, torch.ones(4, 56, 64), np.array([0, 1, 0, -2.0])
    stack = slabs.cast_stack(patient, mu, wide, torch.device("cpu"))
    slabs.paint(images, wide, np.tile([30.0, 38], (4, 1)), stack, poses, gains)
    assert np.allclose(images, 1 + gains[:, None, None] * painted(posed_chest, "cpu"), atol=1e-4)


@pytest.mark.parametrize("bend_mm", [0, 3])
def test_the_gpu_formula_agrees_with_the_numba_kernel(posed_chest, monkeypatch, bend_mm):
    bends = Bends.drawn(np.full(4, bend_mm), np.zeros(4), np.random.default_rng(0))
    by_numba, straight = painted(posed_chest, "cpu", bends), painted(posed_chest, "cpu")
    monkeypatch.setattr(slabs, "add_warped", add_sampled)
    assert np.sqrt(np.mean((painted(posed_chest, "cpu", bends) - by_numba) ** 2)) < 0.005 * by_numba.mean()
    assert (np.sqrt(np.mean((straight - by_numba) ** 2)) > 0.01 * by_numba.mean()) == bool(bend_mm)


def test_a_bend_has_the_size_that_was_asked_for_and_leaves_its_pivot_in_place():
    count, pivot = 2000, 20
    bends = Bends.drawn(np.full(count, 2.0), np.zeros(count), np.random.default_rng(0))
    terms, shifts = bends.in_cells(np.arange(count), np.full((count, 2), pivot), np.array([0.0, 60]), 0.5)
    by_cell = (cell_basis(200, 0.5)[:, 1:] @ terms).sum(axis=1)  # along the diagonal
    assert by_cell[:, pivot] + shifts[:, 0] == pytest.approx(0, abs=1e-9)
    assert 0.5 * (by_cell[:, pivot + 120] + shifts[:, 1]).std() == pytest.approx(2.0 * 1.8, rel=0.1)
