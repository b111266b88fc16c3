from dataclasses import replace

import numpy as np
import pytest
import torch

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.segmenter import default_recipe, detector, learn
from tidaltrack.trainer.segmenter import fit as fitting
from tidaltrack.trainer.segmenter.muon import Muon
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.settings import STEPS_A_MINUTE, Training
from tidaltrack.trainer.segmenter.train import train_model
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM


@pytest.fixture(scope="module")
def scenes(chest):
    return prepare(chest, DEMO_ROOM, torch.device("cpu")).scenes


def test_a_view_learns_without_openmp_and_the_callers_threads_are_left_as_they_were(scenes):
    torch.set_num_threads(2)
    seen, training, rng = [], Training(steps=1), np.random.default_rng(0)
    learn.learn_views({"a": scenes["a"]}, training, 1e6, rng, lambda *_: seen.append(torch.get_num_threads()), None)
    seen.append(torch.get_num_threads())
    torch.set_num_threads(1)
    assert seen == [1, 2]


@pytest.mark.parametrize(
    ("learned", "training", "rounds", "stopped"),
    [
        ("ab", Training(7 / STEPS_A_MINUTE), [2], True),
        ("a", Training(7 / STEPS_A_MINUTE), [2, 5], False),
        ("ab", Training(3 / STEPS_A_MINUTE), [3], False),
        ("ab", Training(steps=7), [7], False),
    ],
    ids=["every view learned", "one did not", "too few steps for two rounds", "steps given"],
)
def test_a_second_round_follows_unless_every_view_has_learned(scenes, learned, training, rounds, stopped, monkeypatch):
    monkeypatch.setattr(learn, "FIRST_ROUND", {False: 2})
    monkeypatch.setattr(fitting, "DRAWS", 1)
    shares, rng = [], np.random.default_rng(0)

    def on_progress(stage, share):
        shares.extend([share] * ("view a" in stage))

    views = learn.learn_views(scenes, training, 1e6, rng, on_progress, lambda name, _: name in learned)
    assert {(each.effort.steps, each.effort.stopped_early) for each in views.values()} == {(sum(rounds), stopped)}
    assert shares == [(step + 1) / steps for steps in rounds for step in range(steps)]


def test_a_first_round_that_takes_all_the_time_gets_no_second_and_is_not_called_an_early_stop(scenes):
    lone, rng = {"a": scenes["a"]}, np.random.default_rng(0)
    [(_, effort)] = learn.learn_views(lone, Training(), 0.01, rng, lambda *_: None, lambda *_: True).values()
    assert (effort.steps, effort.cut_short, effort.stopped_early) == (1, True, False)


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
