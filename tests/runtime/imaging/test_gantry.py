import math

import numpy as np
import pytest
from msgspec.structs import replace

from tests.spot import GANTRY_ROOM, GOOD, spot_frame, write_spot_bundle
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging import anatomy
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import Frame

KV = GANTRY_ROOM["kv"]
PLANNED_MM = (9.0, 2.0, -4.0)


class Arc:
    """Five frames a second."""

    def __init__(self, folder, view=KV, planned_mm=PLANNED_MM, **gantry):
        bundle = open_bundle(write_spot_bundle(folder / "bundle", {"kv": view}, planned_mm=planned_mm, **gantry))
        self.view, self.point_mm = bundle.manifest.tracking.views["kv"], planned_mm
        self.locator, self.rng, self.time_ns = Locator(bundle, open_backend(bundle, {})), np.random.default_rng(0), 0

    def frame(self, pose):
        return spot_frame(self.view.geometry, self.point_mm, self.rng, pose)

    def send(self, pixels, pose, step_s=0.2):
        self.time_ns += round(step_s * 1e9)
        return self.locator.locate([Frame(self.time_ns, "kv", pixels[self.view.area_at(pose).window], pose)])["kv"]

    def turn(self, true_deg, sent=lambda deg: deg, step_s=0.2):
        return [self.send(self.frame(Pose(deg)), Pose(sent(deg)), step_s) for deg in true_deg]


def faults(sightings):
    return {sighting.fault for sighting in sightings}


def test_the_spot_is_found_all_the_way_round_and_past_360(tmp_path):
    sightings = Arc(tmp_path).turn(range(0, 400, 5), lambda deg: deg % 360)
    assert faults(sightings) == {None}
    # At 90° the source is overhead, and the columns grow along x: 9 mm and 2 mm, magnified 1500 / 1004.
    assert sightings[18].pixel == pytest.approx((111.5 + 22.4, 95.5 - 5.0), abs=0.8)
    assert sightings[0].pixel == pytest.approx((111.5 - 9.9, 95.5 - 5.0), abs=0.8)


@pytest.mark.parametrize("missing", [None, math.nan, math.inf, 1.79e308])
def test_a_frame_without_an_angle_gets_a_hint(tmp_path, missing):
    [sighting] = Arc(tmp_path).turn([0], lambda deg: missing)
    assert (sighting.pixel, sighting.fault) == (None, Hold.WRONG_ANGLE)
    assert "no angle" in sighting.hint


def test_an_angle_that_jumps_is_refused_but_one_after_a_pause_is_not(tmp_path):
    arc = Arc(tmp_path)
    good, jumped = arc.turn([10, 30])
    assert (good.fault, jumped.fault) == (None, Hold.WRONG_ANGLE)
    assert "jumped" in jumped.hint
    assert faults(arc.turn([200], step_s=30)) == {None}


def test_an_angle_that_sticks_holds_until_it_is_right_again(tmp_path):
    arc = Arc(tmp_path)
    sightings = arc.turn(range(30, 120, 2), lambda deg: min(deg, 40))
    assert faults(sightings[:6]) == {None}
    assert faults(sightings[10:]) == {Hold.WRONG_ANGLE}
    assert all("stuck" in sighting.hint for sighting in sightings[10:])
    assert faults(arc.turn(range(120, 130, 2))[1:]) == {None}


def test_an_angle_that_sticks_holds_though_each_image_is_like_one_that_passed(tmp_path, monkeypatch):
    monkeypatch.setattr(anatomy, "SAME_IMAGE", -1)
    sightings = Arc(tmp_path).turn(range(30, 70, 2), lambda deg: min(deg, 40))
    assert faults(sightings[:6]) == {None}
    assert faults(sightings[12:]) == {Hold.WRONG_ANGLE}


def test_an_angle_that_was_never_right_is_named_at_once(tmp_path):
    assert faults(Arc(tmp_path).turn([137] * 3, lambda deg: 10)) == {Hold.WRONG_ANGLE}


def test_a_lasting_jump_holds_though_the_anatomy_changes_little_with_the_angle(tmp_path):
    arc = Arc(tmp_path)

    def send(true_deg, sent_deg):
        """Nearly half of the image is the same from both angles."""
        frames = [arc.frame(Pose(deg)) for deg in (true_deg, sent_deg)]
        return arc.send(np.average(frames, 0, [0.58, 0.42]).astype("u2"), Pose(sent_deg))

    assert faults([send(deg, deg) for deg in (30, 31)]) == {None}
    assert faults([send(deg, deg + 42) for deg in range(32, 40)]) == {Hold.WRONG_ANGLE}


def test_a_rolled_patient_is_not_taken_for_another_convention(tmp_path):
    assert faults(Arc(tmp_path).turn([*range(-10, 10)], lambda deg: deg - 3.5)) == {None}


def test_the_treatment_beams_bright_rows_do_not_make_an_image_blank(tmp_path):
    arc = Arc(tmp_path)
    rows = 1 + 0.3 * (np.arange(192) % 8 < 4)[:, None]
    assert arc.send((arc.frame(Pose(40)) * rows).astype("u2"), Pose(40)).fault != Hold.BLANK_IMAGE


@pytest.mark.parametrize(
    ("sent", "hint"),
    [
        (lambda deg: 180 - deg, "--angles varian"),
        (lambda deg: deg - 90, "--angles source"),
        (lambda deg: -deg, "--angles reversed"),
        (lambda deg: 270 - deg, "the kV source's, on Varian's scale"),
    ],
)
def test_another_convention_is_named_and_holds_even_where_the_two_agree(tmp_path, sent, hint):
    sightings = Arc(tmp_path).turn(range(30, 210, 5), sent)
    assert faults(sightings) == {Hold.WRONG_ANGLE}
    assert np.mean([hint in sighting.hint for sighting in sightings]) > 0.75


def test_a_frozen_image_is_noticed_though_the_search_area_moves_on(tmp_path):
    arc = Arc(tmp_path)
    frame = arc.frame(Pose(20))
    assert arc.view.area_at(Pose(20)) != arc.view.area_at(Pose(25))
    assert [arc.send(frame, Pose(deg)).fault for deg in (20, 25)] == [None, Hold.FROZEN_IMAGE]


def test_a_blind_sector_holds_there_and_nowhere_else(tmp_path):
    sectors = (GOOD, replace(GOOD, trackable=False, held=0.7), replace(GOOD, trackable=False, held=0.6))
    sightings = Arc(tmp_path, sectors=sectors).turn([119, 120, 239, 240, -1], step_s=30)
    assert [sighting.fault for sighting in sightings] == [None, Hold.BLIND_SECTOR, Hold.BLIND_SECTOR, None, None]


def test_an_offset_panel_loses_the_target_for_part_of_the_turn(tmp_path):
    offset = View.from_vectors([-1000, 0, 0], [500, 0, 55], [0, 0, 1], [0, -1, 0], 0.6, (192, 224))
    sightings = Arc(tmp_path, replace(offset, on_gantry=True), (20, 0, 0)).turn([90, 270], step_s=30)
    assert sightings[0].pixel == pytest.approx((111.5 - 55 / 0.6 + 50, 95.5), abs=0.8)
    assert sightings[1].fault == Hold.OUT_OF_VIEW


def test_flex_is_allowed_for_but_a_panel_in_another_place_holds(tmp_path):
    arc, flexed, moved = Arc(tmp_path), Pose(90, (114.5, 93.5)), Pose(90, (151.5, 95.5))
    assert arc.send(arc.frame(flexed), flexed).pixel == pytest.approx((114.5 + 22.4, 93.5 - 5.0), abs=0.8)
    assert arc.send(arc.frame(moved), moved).fault == Hold.PANEL_MOVED
