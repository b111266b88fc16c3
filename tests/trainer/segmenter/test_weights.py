from dataclasses import replace

import numpy as np
import pytest
import torch

from tidaltrack.runtime.forecast.tcn import load_weights
from tidaltrack.trainer.segmenter import default_recipe
from tidaltrack.trainer.segmenter.network import Segmenter
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.weights import PRETRAINED, pretrained, save_learned
from tidaltrack.workbench.pretrain.__main__ import pretrain
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest


@pytest.mark.parametrize(("tumour_mm", "gantry_deg"), [(17, None), (40, 30.0)])
def test_the_shipped_weights_place_and_measure_a_tumour_before_any_training(tumour_mm, gantry_deg):
    chest = breathing_chest(phases=1, voxel_mm=3, tumour_mm=tumour_mm)
    scene = replace(prepare(chest, {"b": DEMO_ROOM["b"]}, torch.device("cpu")).scenes["b"][0], gantry_deg=gantry_deg)
    images, _, labels = default_recipe.draw(scene, 48, (80, 80), np.random.default_rng(0))
    with torch.no_grad():
        answer = default_recipe.new_network([scene]).stages(images[:, None], labels[:, :2].nan_to_num())[2]
    assert (answer.cells - labels[:, :2]).norm(dim=1).nanmedian() < 1
    assert abs((answer.log_sizes - labels[:, 2].log()).median()) < 0.1


def test_pretraining_writes_weights_like_the_shipped_ones_which_suit_another_patient(scene, tmp_path):
    learned = pretrain(steps=2, chests=1, tumours=2)
    save_learned(learned, tmp_path / "weights.npz")
    assert load_weights(tmp_path / "weights.npz").keys() == load_weights(PRETRAINED).keys()
    network = pretrained(Segmenter([scene]), tmp_path / "weights.npz")
    torch.testing.assert_close(dict(network.named_parameters()), dict(learned.named_parameters()), atol=1e-6, rtol=1e-3)
    assert learned.refiner.by_place.any()  # which starts at 0
