from dataclasses import replace

import numpy as np
import pytest
import tensorrt_rtx
import torch

from tests import fake_gpu
from tidaltrack.export.precision import convert
from tidaltrack.protocol import manifest as files
from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.backends.cpu import cpu_session, segment
from tidaltrack.runtime.imaging.prepare import mark_angle
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.trainer.drr.camera import regridded
from tidaltrack.trainer.segmenter import default_recipe, detector, learn
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.muon import Muon
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.trainer.segmenter.train import train_model
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM


@pytest.fixture(scope="module")
def scenes(chest):
    return prepare(chest, DEMO_ROOM, torch.device("cpu")).scenes


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(learn, "SHARED_ON", {"cpu"})


def learned(scenes, recipe="default"):
    return learn.learn_views(scenes, Training(recipe=recipe, steps=1), 1e6, np.random.default_rng(0), lambda *_: None)


def sharing(learned):
    groups = {}
    for name, each in learned.items():
        groups.setdefault(each.network.head, []).append(name)
    return sorted(map(sorted, groups.values()))


def test_on_a_cpu_each_view_has_its_own_network(scenes):
    assert sharing(learned(scenes)) == [["a"], ["b"]]


def test_a_lone_view_learns_on_one_thread_and_the_callers_threads_are_left_as_they_were(scenes):
    torch.set_num_threads(2)
    seen, training, rng = [], Training(steps=1), np.random.default_rng(0)
    learn.learn_views({"a": scenes["a"]}, training, 1e6, rng, lambda *_: seen.append(torch.get_num_threads()))
    seen.append(torch.get_num_threads())
    torch.set_num_threads(1)
    assert seen == [1, 2]


@pytest.mark.usefixtures("as_on_a_gpu")
def test_on_a_gpu_only_fixed_views_of_one_shape_share_a_network(scenes):
    scene = scenes["a"][0]
    narrow, gantry = replace(scene, view=regridded(scene.view, 8, 0, 1, (112, 96))), replace(scene, gantry_deg=0.0)
    assert sharing(learned({"a": [scene], "c": [narrow], "kv": [gantry], "b": scenes["b"]})) == [
        ["a", "b"],
        ["c"],
        ["kv"],
    ]
    assert sharing(learned(scenes, "paper")) == [["a"], ["b"]]


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_view_that_shares_a_network_answers_unmarked_images_as_it_learned_to_answer_marked_ones(scenes):
    views = learned(scenes)
    shared = views["a"].network.fixed_at(None)
    shared.merge.by_angle.data.normal_()
    shared.refiner.by_place.data.normal_()
    for name, pose in zip(views, learn.as_poses(scenes, list(views)), strict=True):
        images = default_recipe.draw(pose, 2, pose.view.shape, np.random.default_rng(0)).images[:, None]
        for view, each in views.items():
            assert torch.allclose(each.network(images), shared(images), atol=1e-4) == (view == name)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_views_that_share_a_network_are_each_learned_and_export_in_every_precision(chest, tmp_path):
    model = train_model(chest, DEMO_ROOM, tmp_path / "model", Training(minutes=60, steps=700, device="cpu"))
    assert [view.verdict.within_1mm > 0.8 for view in model.tracking.views.values()] == [True, True]
    folder, area = files.view_folder(tmp_path / "model", "b"), model.tracking.views["b"].area
    images, pixels = (np.load(folder / name)[:24] for name in (files.HELD_OUT_IMAGES, files.HELD_OUT_PIXELS))
    calibration = np.load(folder / files.CALIBRATION_IMAGES).astype("f4")
    for precision, limit in ("fp32", 0.001), ("fp16", 0.01), ("int8", 0.1):
        session = cpu_session(convert(folder / files.SEGMENTER, precision, "cpu", calibration))
        cells = [read_scores(segment(session, image), "default").cell or [np.nan] * 2 for image in images.astype("f4")]
        assert np.nanmean(np.linalg.norm(cells - area.cell_from_pixel(pixels), axis=1)) < limit
    with fake_gpu.installed(tensorrt_rtx):
        from tidaltrack.export.engines import build_plan

        assert len(build_plan(convert(folder / files.SEGMENTER, "fp16", "tensorrt", calibration))) > 50_000


@pytest.mark.parametrize(("deg", "view"), [(0, 0), (120, 1), (240, 2)])
def test_each_of_three_views_that_share_a_network_has_its_own_likely_places(deg, view):
    network, image = Finder((0.0, 0.0), (32, 48), turns=True, views=3), mark_angle(torch.randn(1, 1, 32, 48), deg)
    for each in network, network.fixed_at(deg):
        network.zero_grad()
        each(image)[:, 0].sum().backward()
        assert network.places.grad.flatten(1).any(dim=1).nonzero().tolist() == [[view]]


def test_a_full_gpu_is_named_and_nothing_is_written(chest, tmp_path, monkeypatch):
    def draw(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(default_recipe, "draw", draw)
    with pytest.raises(InputError, match=r"too little free memory.*--device cpu"):
        train_model(chest, {"a": DEMO_ROOM["a"]}, tmp_path / "model", Training(device="cpu"))
    assert not list(tmp_path.iterdir())


def test_a_step_leaves_no_tensor_on_the_cpu_and_reads_none_back(chest, scenes, monkeypatch):
    """torch's meta device refuses both, as a GPU refuses the first and is stalled by the second."""
    monkeypatch.setattr(detector, "standard_noise", lambda like, rng: torch.randn_like(like))
    network = default_recipe.new_network(learn.as_poses(scenes, "ab"), 2).to("meta")
    pose = learn.as_poses(prepare(chest, DEMO_ROOM, torch.device("meta")).scenes, "ab")[1]
    batch = default_recipe.draw(pose, 200, pose.view.shape, np.random.default_rng(0))
    default_recipe.loss(network, batch).backward()
    Muon([layer.weight for layer in network.refiner.layers], lr=0.1).step()
    assert network.merge.by_angle.grad.is_meta
