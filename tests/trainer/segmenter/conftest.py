import pytest
import torch

from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest


@pytest.fixture(scope="module")
def chest():
    return breathing_chest(phases=1, voxel_mm=2.5, tumour_mm=16)


@pytest.fixture(scope="module")
def scene(chest):
    return prepare(chest, {"b": DEMO_ROOM["b"]}, torch.device("cpu")).scenes["b"][0]
