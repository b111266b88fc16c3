import numpy as np
import pytest
from msgspec.structs import replace

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.trainer.segmenter.area import Path, aimed

VIEW = View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.45, (768, 900))


def path(planned_mm, radius_mm=10):
    phases_mm = np.add(planned_mm, [[0, 0, 0], [2, -20, 0]])
    return Path(np.array(planned_mm, float), phases_mm, np.array([0, -1.0, 0]), radius_mm)


def test_the_area_holds_the_whole_tumour_15_mm_beyond_a_breath_twice_as_deep():
    area = aimed("a", VIEW, path([10, 20, 0])).area
    assert area.binning == 3
    corners = area.cell_from_pixel(VIEW.pixel_from_room([[10 - 25, 20 + 25, 0], [14 + 25, -20 - 25, 0]]))
    assert (corners > 0).all()
    assert (corners < area.shape[::-1]).all()


def test_the_area_stays_on_the_panel():
    area = aimed("a", VIEW, path([125, -100, 0])).area
    assert (area.window[0].stop, area.window[1].stop) == (768, 900)


def test_on_a_gantry_the_area_follows_the_target_round():
    view = aimed("kv", replace(VIEW, on_gantry=True), path([60, 20, 0]))
    for gantry_deg, across_px in ((0, 203), (90, 0), (180, -203)):
        area = view.area_at(Pose(gantry_deg))
        assert area.pixel_from_cell((np.array(area.shape[::-1]) - 1) / 2)[0] == pytest.approx(449.5 + across_px, abs=5)


def test_a_large_tumour_gets_larger_cells():
    assert aimed("a", VIEW, path([0, 0, 0], radius_mm=50)).area.binning == 8


def test_a_target_off_the_panel_is_refused():
    with pytest.raises(InputError, match=r"outside view a.*--isocentre"):
        aimed("a", VIEW, path([0, 200, 0]))
