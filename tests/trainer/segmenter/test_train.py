import csv
import math
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import tensorrt_rtx
import tifffile
import torch
from scipy import ndimage

from tests import fake_gpu
from tests.spot import GANTRY_ROOM
from tests.spot import ROOM as SPOT_ROOM
from tidaltrack.export.precision import convert
from tidaltrack.protocol import manifest as files
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.store import open_model
from tidaltrack.protocol.verdict import HardDay, SessionVerdict, Verdict
from tidaltrack.runtime.backends.cpu import cpu_session, segment
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.drr.tissues import split
from tidaltrack.trainer.segmenter import default_recipe, hardships, paper_recipe
from tidaltrack.trainer.segmenter.area import UNJUDGED, aimed
from tidaltrack.trainer.segmenter.day import draw_days, draw_tumours
from tidaltrack.trainer.segmenter.detector import expose
from tidaltrack.trainer.segmenter.drr_set import write_drr_set
from tidaltrack.trainer.segmenter.finder import Finder, write_onnx
from tidaltrack.trainer.segmenter.fit import fit
from tidaltrack.trainer.segmenter.held_out import NO_HARDSHIP, Examples
from tidaltrack.trainer.segmenter.layers import cast_layers, sharpening
from tidaltrack.trainer.segmenter.radiographs import paint_contours, radiographs
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.trainer.segmenter.train import train_model
from tidaltrack.trainer.segmenter.verdict import Answers, judge, judged
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM

ROOM = {"b": DEMO_ROOM["b"]}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def scene(chest):
    return prepare(chest, ROOM, torch.device("cpu")).scenes["b"][0]


def fitted(scene, recipe, steps, seed=0, seconds=1e6):
    torch.manual_seed(seed)
    network = recipe.new_network([scene])
    return network, fit(network, recipe, [scene], steps, seconds, np.random.default_rng(seed), lambda share: None)


@pytest.fixture(scope="module")
def network(scene):
    return fitted(scene, default_recipe, 700)[0]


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
    images, true_mm = drawn(scene, hardships.SWOLLEN, 1.3, 24, 3)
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


def test_a_lobe_or_a_cavity_moves_the_label_with_the_shadow(scene):
    phase, count, rng = scene.phases[0], 12, np.random.default_rng(0)
    amounts = hardships.ordinary(count) | {hardships.LOBE: np.full(count, 0.65), hardships.SWOLLEN: np.full(count, 1.3)}
    tumours = draw_tumours(Poses(phase.centroid_mm, np.zeros((1, 3)), np.eye(3)[None]), scene.path, amounts, rng)
    shadows = torch.zeros(count, *scene.view.shape)
    for part in tumours.parts:
        paint(shadows, scene.view, np.zeros((count, 2)), phase.contour, part.poses, part.gains)
    centres = np.array([ndimage.center_of_mass(shadow)[::-1] for shadow in shadows.numpy()])
    assert centres == pytest.approx(scene.view.pixel_from_room(tumours.centroids_mm), abs=0.15)


def test_a_bend_changes_a_tumours_shape_and_leaves_its_centroid_on_the_label(scene):
    count, phase, corners = 40, scene.phases[0], np.zeros((40, 2))
    bent = draw_days(phase.centroid_mm, scene.path, hardships.ordinary(count), np.random.default_rng(0), 0.3).tumours
    straight = replace(bent, parts=tuple(replace(part, bends=None) for part in bent.parts))
    shadows = torch.zeros(2, count, *scene.view.shape)
    for shadow, tumours in zip(shadows, (bent, straight), strict=True):
        paint_contours(shadow, scene.view, corners, phase, tumours, np.ones(count, bool))
    centres = np.array([ndimage.center_of_mass(shadow)[::-1] for shadow in shadows[0].numpy()])
    assert centres == pytest.approx(scene.view.pixel_from_room(bent.centroids_mm), abs=0.15)
    assert ((shadows[0] - shadows[1]).abs().sum(dim=(1, 2)) / shadows[1].sum(dim=(1, 2))).max() > 0.1


def test_a_tumour_without_contrast_keeps_its_outline(chest, scene):
    target = chest.phases[0].target
    tissues = split(chest.phases[0].hu, target)
    tissues = replace(tissues, tumour=replace(tissues.tumour, values=0 * tissues.tumour.values))
    layers = cast_layers(chest, tissues, sharpening(target, tissues.tumour), scene.view, scene.device)
    assert not layers.edge.slabs.any()
    assert float(layers.contour.slabs.max()) == pytest.approx(15, abs=1.5)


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


def test_the_paper_recipe_labels_the_projected_tumour(scene):
    batch = paper_recipe.draw(scene, 4, scene.view.shape, np.random.default_rng(0))
    for mask, cell in zip(batch.masks.numpy(), batch.labels[:, :2].numpy(), strict=True):
        assert np.argwhere(mask)[:, ::-1].mean(axis=0) == pytest.approx(cell, abs=0.3)


def test_a_verdict_counts_a_tumour_that_was_not_found_as_a_miss():
    true = np.array([[1, 1], [2, 2], [3, 3], [4, 4], [np.nan] * 2, [np.nan] * 2])
    found = np.array([[1, 2], [2, 2], [6, 7], [np.nan] * 2, [np.nan] * 2, [5, 5]])
    verdict = judge(true, found, np.full(6, 0.3), cell_mm=0.6)
    assert (verdict.trackable, verdict.within_1mm, verdict.false_sightings) == (False, 0.5, 0.5)
    assert (verdict.mean_error_mm, verdict.within_error) == pytest.approx((1.2, 2 / 3))


@pytest.mark.parametrize(("others", "trackable"), [(np.nan, True), (5, False)])
def test_a_view_may_miss_a_few_images_but_not_misplace_them(others, trackable):
    true = np.array([[0, 0]] * 100 + [[np.nan] * 2])
    found = np.array([[0, 0]] * 92 + [[others] * 2] * 8 + [[np.nan] * 2])
    verdict = judge(true, found, np.full(101, 0.3), cell_mm=1)
    assert (verdict.within_1mm, verdict.trackable, verdict.misleading) == (0.92, trackable, not trackable)


@pytest.mark.parametrize(("foreseen_mm", "misleading"), [(1.1, False), (0.3, True), (np.nan, True)])
def test_errors_a_little_over_2_mm_mislead_unless_they_are_foreseen(foreseen_mm, misleading):
    true = np.array([[0, 0]] * 10 + [[np.nan] * 2])
    found = np.array([[0, 0]] * 7 + [[2.5, 0]] * 3 + [[np.nan] * 2])
    assert judge(true, found, np.full(11, foreseen_mm), cell_mm=1).misleading == misleading


@pytest.mark.parametrize(("good", "trackable"), [(6, True), (5, False)])
def test_sectors_that_mislead_are_blind_and_do_not_spoil_a_quarter_turn_of_good_ones(good, trackable):
    sectors, true = np.repeat(np.arange(20), 3), np.tile([[0, 0], [0, 0], [np.nan] * 2], (20, 1))
    found = true + 9 * (sectors >= good)[:, None]
    kv = files.TrainedView(GANTRY_ROOM["kv"], files.SearchArea(0, 0, 1, (8, 8)), UNJUDGED)
    view = judged(
        kv, Examples(None, true, sectors, np.full(60, NO_HARDSHIP)), Answers(None, found, np.ones(60), []), False
    )
    assert (view.verdict.trackable, view.verdict.misleading) == (trackable, False)
    assert view.poor_sectors == [
        f"At {15 * good}° to 300°: blind, so the beam is held.",
        "At 300° to 360°: off the panel, so the beam is held.",
    ]


@pytest.mark.parametrize("short", [False, True])
def test_hard_days_are_given_apart_with_the_worst_first_and_a_short_training_is_inconclusive(short):
    wire, dose = (hardships.HARDSHIPS.index(each) for each in (hardships.WIRE, hardships.STARVED))
    kinds = np.array([NO_HARDSHIP] * 5 + [wire] * 4 + [dose] * 4)
    true = np.array([[np.nan] * 2] + [[0, 0]] * 12)
    found_mm = np.array([np.nan, 0.1, np.nan, np.nan, np.nan, 0.5, 0.5, 0.5, 1.5, 0.5, np.nan, np.nan, 3])
    view = files.TrainedView(SPOT_ROOM["a"], files.SearchArea(0, 0, 1, (8, 8)), UNJUDGED)
    answers = Answers(None, np.outer(found_mm / 0.4, [1, 0]), np.full(13, 0.3), [])
    verdict = judged(view, Examples(None, true, np.zeros(13), kinds), answers, short).verdict
    assert (verdict.within_1mm, verdict.held, verdict.trackable, verdict.inconclusive) == (0.25, 0.75, False, short)
    assert verdict.hard_days == (HardDay("a low dose", 0.25, 0.5, 0.25), HardDay("a wire", 0.75, 0, 0))
    assert verdict.words.startswith("INCONCLUSIVE" if short else "NOT TRACKABLE")


@pytest.mark.parametrize(
    ("within_2mm", "wrong", "alone", "advice"),
    [(0.95, 0.01, 0.3, None), (0.5, 0, 0.3, "View b shows"), (0.85, 0.15, 0.3, "View b shows"), (0.5, 0, 0.95, "dose")],
)
def test_the_sessions_decide_whether_a_model_can_gate_and_say_what_would_help(within_2mm, wrong, alone, advice):
    verdicts = {"a": Verdict(True, 1.0, 0.1, 0.2, 0.0), "b": Verdict(alone > 0.9, alone, 0.9, 1.9, 0.0)}
    area = files.SearchArea(0, 0, 1, (8, 8))
    views = {name: files.TrainedView(SPOT_ROOM[name], area, each) for name, each in verdicts.items()}
    sessions = SessionVerdict(within_2mm, wrong, {"a": 1.0, "b": 0.6})
    tracking = files.Tracking(files.Identity("", "", ""), (0, 0, 0), "default", views, sessions=sessions)
    assert bool(tracking.why_no_go) == bool(advice)
    assert bool(tracking.why_it_cannot_gate) == (wrong > 0.1)
    assert advice in tracking.advice[0] if advice else not tracking.advice


def test_an_untrained_view_is_not_trackable_and_the_model_records_its_settings(chest, tmp_path):
    train_model(chest, ROOM, tmp_path / "model", Training(recipe="paper", seed=3, steps=2, device="cpu"))
    model = open_model(tmp_path / "model")
    assert not model.tracking.views["b"].verdict.trackable
    assert model.tracking.why_it_cannot_gate
    assert model.tracking.advice[0].startswith("Train for longer")
    assert [model.training[key] for key in ("recipe", "seed", "steps")] == ["paper", 3, 2]
    assert f"views/b/{files.CONTACT_SHEET}" in model.sha256
    graph = (tmp_path / "model/views/b" / files.SEGMENTER).read_bytes()
    assert str(Path(default_recipe.__file__).parent).encode() not in graph


def test_a_gantry_is_learned_and_judged_by_sector_except_where_its_offset_panel_loses_the_target(chest, tmp_path):
    # The target is 40 mm along x. It is on the panel while it projects above -20 mm: from 329° round to 209°.
    kv = View.from_vectors([-1000, 0, 0], [500, 0, 45], [0, 0, 1], [0, -1, 0], 1.5, (100, 101))
    off_centre = replace(chest, isocentre_mm=chest.isocentre_mm - [40, 0, 0])
    room = {"kv": msgspec.structs.replace(kv, on_gantry=True)}
    train_model(off_centre, room, tmp_path / "model", Training(minutes=60, steps=700, device="cpu"))
    model = open_model(tmp_path / "model")
    view = model.tracking.views["kv"]
    unseen = {15 * number for number, verdict in enumerate(view.sectors) if not verdict}
    assert unseen - {315} == set(range(210, 315, 15))  # set-up errors decide whether its last degree has an image
    assert f"At 210° to {max(unseen) + 15}°: off the panel, so the beam is held." in view.poor_sectors
    assert not any(verdict.blind for verdict in view.sectors[4:10])
    assert np.mean([verdict.within_1mm for verdict in view.sectors[4:10]]) > 0.9  # from the front
    assert model.tracking.sessions.within_2mm > 0.5 > 0.1 > model.tracking.sessions.wrong
    assert model.tracking.path_mm == (pytest.approx((40, 0, 0), abs=0.3),)
    assert f"views/kv/{files.SECTOR_PLOT}" in model.sha256


@needs_gpu
def test_a_gpu_renders_and_learns(chest, tmp_path):
    model = train_model(chest, DEMO_ROOM, tmp_path / "model", Training(steps=700))
    assert model.training["device"] == torch.cuda.get_device_name()
    assert all(view.verdict.trackable for view in model.tracking.views.values())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_refused_and_nothing_is_written(chest, tmp_path):
    with pytest.raises(InputError, match="cannot use a GPU"):
        train_model(chest, ROOM, tmp_path / "model", Training(device="cuda"))
    assert not list(tmp_path.iterdir())


def test_a_drr_set_shows_the_same_moment_in_each_view(chest, tmp_path):
    write_drr_set(chest, DEMO_ROOM, tmp_path / "set", 3, 0, lambda share: None)
    labels = {name: list(csv.DictReader((tmp_path / "set" / name / "labels.csv").read_text().split())) for name in "ab"}
    assert [row["y_mm"] for row in labels["a"]] == [row["y_mm"] for row in labels["b"]]
    images, masks = (tifffile.imread(tmp_path / "set/a" / name) for name in ("images.tif", "masks.tif"))
    assert images.shape == masks.shape
    for mask, row in zip(masks, labels["a"], strict=True):
        assert np.argwhere(mask).mean(axis=0) == pytest.approx([float(row["v_px"]), float(row["u_px"])], abs=0.3)
