from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

from tidaltrack.protocol import manifest as files
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.room import Room
from tidaltrack.protocol.store import open_model
from tidaltrack.trainer.segmenter import default_recipe
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.trainer.segmenter.train import train_model
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM

ROOM = {"b": DEMO_ROOM["b"]}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_an_untrained_view_is_not_trackable_and_the_model_records_its_settings(chest, tmp_path):
    train_model(
        chest, Room(ROOM, "Linac 2"), tmp_path / "model", Training(recipe="paper", seed=3, steps=2, device="cpu")
    )
    model = open_model(tmp_path / "model")
    assert model.tracking.machine == "Linac 2"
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
    train_model(off_centre, room, tmp_path / "model", Training(minutes=60, steps=200, device="cpu"))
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


def test_a_plan_for_another_machine_is_refused(chest, tmp_path):
    with pytest.raises(InputError, match='for the machine "Linac 1"'):
        train_model(replace(chest, machines=("Linac 1",)), Room(ROOM, "Linac 2"), tmp_path / "model", Training(steps=2))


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
