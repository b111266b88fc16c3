from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.segmenter import default_recipe, detector, early_stop, learn
from tidaltrack.trainer.segmenter.muon import Muon
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.trainer.segmenter.train import train_model
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM


@pytest.fixture(scope="module")
def scenes(chest):
    return prepare(chest, DEMO_ROOM, torch.device("cpu")).scenes


def test_a_lone_view_learns_on_one_thread_and_the_callers_threads_are_left_as_they_were(scenes):
    torch.set_num_threads(2)
    seen, training, rng = [], Training(steps=1), np.random.default_rng(0)
    learn.learn_views({"a": scenes["a"]}, training, 1e6, rng, lambda *_: seen.append(torch.get_num_threads()))
    seen.append(torch.get_num_threads())
    torch.set_num_threads(1)
    assert seen == [1, 2]


@pytest.mark.parametrize(("shares", "steps"), [({"a": 1.0, "b": 0.9}, 6), ({"a": 1.0, "b": 0.8}, 8)])
def test_training_stops_early_only_if_every_view_has_learned(scenes, shares, steps, monkeypatch):
    monkeypatch.setattr(early_stop, "STEPS_APART", {False: 2})
    monkeypatch.setattr(early_stop, "_within_1mm", lambda network, view, share, recipe: share)
    early = early_stop.EarlyStop(
        {name: SimpleNamespace(geometry=DEMO_ROOM[name]) for name in shares}, shares, "default"
    )
    progress, rng = [], np.random.default_rng(0)
    learned = learn.learn_views(scenes, Training(steps=8), 1e6, rng, lambda _, share: progress.append(share), early)
    assert {(each.effort.steps, each.effort.stopped_early) for each in learned.values()} == {(steps, steps < 8)}
    assert sorted(progress)[::2] == pytest.approx([1 / 8, *np.linspace(2 / 8, 1, steps - 1)])


@pytest.mark.parametrize(("minutes", "spent_s", "least"), [(0.5, 0, 1), (1, 100, 3)])
def test_too_few_minutes_are_refused_with_the_least_that_would_do(chest, tmp_path, minutes, spent_s, least):
    with pytest.raises(InputError, match=f"time to learn.*Give at least [{least}-{2 * least - 1}]"):
        train_model(chest, {"a": DEMO_ROOM["a"]}, tmp_path / "model", Training(minutes, device="cpu"), spent_s=spent_s)
    assert not list(tmp_path.iterdir())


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
    network = default_recipe.new_network([replace(scenes["a"][0], gantry_deg=40.0)]).to("meta")
    [pose] = prepare(chest, {"a": DEMO_ROOM["a"]}, torch.device("meta")).scenes["a"]
    batch = default_recipe.draw(pose, 200, pose.view.shape, np.random.default_rng(0))
    default_recipe.loss(network, batch).backward()
    Muon([layer.weight for layer in network.refiner.layers], lr=0.1).step()
    assert network.merge.by_angle.grad.is_meta
