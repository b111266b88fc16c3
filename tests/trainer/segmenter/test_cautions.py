from dataclasses import replace

import numpy as np
import pytest

from tidaltrack.protocol.geometry import View
from tidaltrack.trainer.drr.tissues import around, split
from tidaltrack.trainer.segmenter.area import aimed, breathing_path
from tidaltrack.trainer.segmenter.cautions import cautions
from tidaltrack.workbench.simulate.phantom import breathing_chest

ROOM = {
    "level": View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.9, (256, 256)),
    "steep": View.from_vectors([0, 960, 280], [0, -480, -140], [1, 0, 0], [0, -0.28, 0.96], 0.9, (256, 256)),
}


@pytest.fixture(scope="module")
def chest():
    return breathing_chest(phases=1, voxel_mm=4, tumour_mm=16)


def found(patient, names):
    phase = patient.phases[0]
    path = breathing_path(patient, {0: phase.target})
    return cautions(patient, split(phase.hu, phase.target), {name: aimed(name, ROOM[name], path) for name in names})


def test_only_a_view_whose_rays_leave_the_scan_is_named(chest):
    (sentence,) = found(chest, ROOM)
    assert "view steep leave the scanned length" in sentence


@pytest.mark.parametrize(("distance_mm", "count"), [(25, 1), (70, 0)])
def test_metal_is_named_only_near_the_target(chest, distance_mm, count):
    phase = chest.phases[0]
    hu = replace(phase.hu, values=np.array(phase.hu.values))
    around(hu, phase.target, distance_mm).values[0, 0, 0] = 3071
    sentences = found(replace(chest, phases=[replace(phase, hu=hu)]), ["level"])
    assert ["has metal" in each for each in sentences] == [True] * count
