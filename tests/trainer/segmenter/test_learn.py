from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs

from tests.spot import GOOD, write_spot_model
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_model
from tidaltrack.protocol.verdict import SessionVerdict, Verdict
from tidaltrack.trainer.segmenter import default_recipe, detector, learn, train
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
    next(learn.learn_in_rounds(scenes, training, 1e6, rng, lambda *_: seen.append(torch.get_num_threads())))
    seen.append(torch.get_num_threads())
    torch.set_num_threads(1)
    assert seen == [1, 1, 2]


@pytest.mark.parametrize(
    ("training", "seconds", "rounds"),
    [
        (Training(7 / STEPS_A_MINUTE), 1e6, [(2, True), (7, False)]),
        (Training(3 / STEPS_A_MINUTE), 1e6, [(3, False)]),
        (Training(steps=7), 1e6, [(7, False)]),
        (Training(7 / STEPS_A_MINUTE), 1e-3, [(1, False)]),
    ],
    ids=["usual", "too few steps for two", "steps given", "out of time"],
)
def test_a_short_round_comes_first_if_a_long_one_can_follow(scenes, training, seconds, rounds, monkeypatch):
    monkeypatch.setattr(learn, "FIRST_ROUND", {False: 2})
    monkeypatch.setattr(fitting, "DRAWS", 1)
    learned = learn.learn_in_rounds({"a": scenes["a"]}, training, seconds, np.random.default_rng(0), lambda *_: None)
    assert [(each["a"].effort.steps, each["a"].effort.stopped_early) for each in learned] == rounds


GO, BLIND = SessionVerdict(0.95, 0.0, {}), Verdict(False, 0.1, 0.4, 0.9, 0.0, held=0.9)


@pytest.mark.parametrize(
    ("changes", "sessions", "stops"),
    [
        ({}, GO, True),
        ({}, SessionVerdict(0.8, 0.0, {}), False),
        ({"verdict": structs.replace(GOOD, within_1mm=0.8)}, GO, False),
        ({"verdict": structs.replace(GOOD, mean_error_mm=0.45)}, GO, False),
        ({"verdict": structs.replace(GOOD, trackable=False)}, GO, False),
        ({"sectors": (GOOD, None)}, GO, True),
        ({"sectors": (GOOD, BLIND)}, GO, False),
    ],
    ids=["learned", "no-go", "weak view", "rough view", "failed view", "off the panel", "blind sector"],
)
def test_training_stops_early_only_at_a_go_with_every_view_learned(tmp_path, changes, sessions, stops):
    tracking = open_model(write_spot_model(tmp_path / "model")).tracking
    views = tracking.views | {"b": structs.replace(tracking.views["b"], **changes)}
    assert train._is_learned(structs.replace(tracking, views=views, sessions=sessions)) == stops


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
