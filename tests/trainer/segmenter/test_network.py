import math

import numpy as np
import pytest
import tensorrt_rtx
import torch

from tests import fake_gpu
from tidaltrack.export.precision import convert
from tidaltrack.runtime.backends.cpu import cpu_session, segment
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.segmenter import default_recipe, hardships
from tidaltrack.trainer.segmenter.area import aimed
from tidaltrack.trainer.segmenter.day import draw_days
from tidaltrack.trainer.segmenter.detector import expose
from tidaltrack.trainer.segmenter.finder import Finder, write_onnx
from tidaltrack.trainer.segmenter.fit import fit
from tidaltrack.trainer.segmenter.radiographs import radiographs
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM

ROOM = {"b": DEMO_ROOM["b"]}


def fitted(scene, recipe, steps, seed=0, seconds=1e6):
    torch.manual_seed(seed)
    network = recipe.new_network([scene])
    return network, fit(network, recipe, [scene], steps, seconds, np.random.default_rng(seed), lambda share: None)


@pytest.fixture(scope="module")
def network(scene):
    return fitted(scene, default_recipe, 400)[0]


def readings(network, attenuations):
    with torch.no_grad():
        scores = network(torch.from_numpy(normalise(attenuations))[:, None]).numpy()
    return [read_scores(each, "default") for each in scores]


def errors_mm(network, scene, shift_mm, nodules_mm, shade=False):
    """The patient is shifted, with a copy of the tumour at each of these offsets from its place."""
    phase, integrals = scene.phases[0], torch.zeros(1, *scene.view.shape)
    layers = [(stack, 0) for stack in phase.chest] + [(phase.tumour, n) for n in nodules_mm]
    for stack, offset_mm in layers:
        poses = Poses(phase.centroid_mm, np.add([shift_mm], offset_mm, dtype=float), np.eye(3)[None])
        paint(integrals, scene.view, np.zeros((1, 2)), stack, poses, np.ones(1))
    integrals[..., :20] += 3 * shade
    images = expose(
        integrals.repeat(4, 1, 1), None, scene.view.mm_per_px, hardships.ordinary(4), np.random.default_rng(1)
    )
    cells = np.array([reading.cell or (np.nan, np.nan) for reading in readings(network, images.numpy())])
    return scene.view.mm_per_px * np.linalg.norm(
        cells - scene.view.pixel_from_room(phase.centroid_mm + shift_mm), axis=1
    )


@pytest.mark.parametrize("shift_mm", [(0, 0, 0), (9, 9, -8), (-5, -14, 0)])
def test_the_tumour_is_found_15_mm_off_its_path(network, scene, shift_mm):
    assert (errors_mm(network, scene, shift_mm, [0]) < 1).all()


def test_the_tumour_is_found_beside_a_collimator_edge(network, scene):
    assert (errors_mm(network, scene, (0, 0, 0), [0], shade=True) < 1).all()


def test_an_absent_tumour_is_not_found(network, scene):
    assert np.isnan(errors_mm(network, scene, (2, -3, 1), [])).all()


@pytest.mark.parametrize("nodule_mm", [(0, 20, 0), (0, -20, 0), (14, 0, -14), (-14, 0, 14)])
def test_a_second_nodule_does_not_capture_the_position(network, scene, nodule_mm):
    assert not (errors_mm(network, scene, (0, 0, 0), [0, nodule_mm]) > 1.5).any()


def drawn(scene, hardship, amount, count, seed):
    rng, amounts = np.random.default_rng(seed), hardships.ordinary(count) | {hardship: np.full(count, amount)}
    days = draw_days(scene.path.planned_mm, scene.path, amounts, rng, reach=0.5)
    return radiographs(scene, days, amounts, np.ones(count, bool), rng).numpy(), days.tumours.centroids_mm


def on_days(network, scene, hardship, amount):
    """Each image's miss and what the network made of it."""
    images, true_mm = drawn(scene, hardship, amount, 24, 2)
    found = readings(network, images)
    cells = np.array([each.cell or (np.nan, np.nan) for each in found])
    return scene.view.mm_per_px * np.linalg.norm(cells - scene.view.pixel_from_room(true_mm), axis=1), found


@pytest.mark.parametrize("size_ratio", [0.7, 1.0, 1.3])
def test_a_tumour_of_another_size_is_placed_and_measured(network, scene, size_ratio):
    misses_mm, found = on_days(network, scene, hardships.SWOLLEN, size_ratio)
    assert np.mean(misses_mm < 1) > 0.8
    assert np.median([each.peaks[0].size_ratio for each in found if each.cell]) == pytest.approx(size_ratio, rel=0.1)


@pytest.mark.parametrize(
    ("hardship", "amount"),
    [(hardships.SWOLLEN, 0.3), (hardships.SWOLLEN, 2.2), (hardships.FADED, 0.03), (hardships.STARVED, 1.0)],
    ids=["tiny", "huge", "faded", "starved"],
)
def test_far_past_training_no_position_is_believed(network, scene, hardship, amount):
    _, found = on_days(network, scene, hardship, amount)
    assert all(each.fault(aimed("b", ROOM["b"], scene.path)) for each in found)


def test_a_noisier_image_is_given_a_larger_error(network, scene):
    clean, noisy = (on_days(network, scene, hardships.STARVED, photons)[1] for photons in (3000, 100))
    errors = [np.median([each.peaks[0].error_cells for each in found if each.cell]) for found in (clean, noisy)]
    assert errors[1] > 1.2 * errors[0]


def test_the_refiner_places_a_swollen_tumour_better_than_the_finder(network, scene):
    images, true_mm = drawn(scene, hardships.SWOLLEN, 1.3, 96, 3)
    true = scene.view.pixel_from_room(true_mm)
    with torch.no_grad():
        stages = network.stages(torch.from_numpy(normalise(images))[:, None], torch.from_numpy(true).float())[1:3]
    rough, fine = (np.linalg.norm(each.cells.numpy() - true, axis=1) for each in stages)
    assert np.median(fine) < 0.8 * np.median(rough)
    # The runtime reads the refiner's own answer from the scores.
    for reading, cell, error, size, odds in zip(readings(network, images), *stages[1], strict=True):
        if reading.confidence > 0.95:  # a faint second peak may lie on its flank
            assert math.log(reading.confidence / reading.absent) == pytest.approx(float(odds), abs=0.02)
            assert reading.cell == pytest.approx(cell.tolist(), abs=0.06)
            assert reading.peaks[0][2:] == pytest.approx([math.exp(error), math.exp(size)], rel=0.05)


def test_each_precision_keeps_the_refiners_positions_and_tensorrt_builds_it(network, scene, tmp_path):
    images = default_recipe.draw(scene, 32, scene.view.shape, np.random.default_rng(4)).images
    write_onnx(network, scene.view.shape, tmp_path / "graph")
    with torch.no_grad():
        expected = [read_scores(scores, "default").cell for scores in network(images[:, None]).numpy()]
    assert sum(map(bool, expected)) > 8
    for precision, limit in ("fp32", 0.001), ("fp16", 0.01), ("int8", 0.1):
        session = cpu_session(convert(tmp_path / "graph", precision, "cpu", images.numpy()))
        found = [read_scores(segment(session, image), "default").peaks for image in images.numpy()]
        assert (
            np.mean([math.dist(cell, own[0].cell) for cell, own in zip(expected, found, strict=True) if cell]) < limit
        )
        with fake_gpu.installed(tensorrt_rtx):
            from tidaltrack.export.engines import build_plan

            assert len(build_plan(convert(tmp_path / "graph", precision, "tensorrt", images.numpy()))) > 50_000


def test_a_gantrys_network_reads_the_angle_and_360_degrees_on_is_the_same():
    torch.manual_seed(0)
    network, image = Finder((0.0, 0.0), turns=True).eval(), torch.randn(1, 1, 96, 96)
    network.merge.by_angle.data.normal_()
    first, again, other = (network(mark_angle(image.clone(), deg))[..., 64:, 64:] for deg in (40, 400, 130))
    assert torch.allclose(first, again)
    assert not torch.allclose(first, other, atol=0.01)


def test_the_seed_decides_the_weights(scene):
    first, again, other = (fitted(scene, default_recipe, 4, seed)[0].head.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_clock_cuts_a_schedule_short(scene):
    _, effort = fitted(scene, default_recipe, 10**6, seconds=0.2)
    assert effort.cut_short
    assert effort.steps < 10**3
