"""The markers as a measurement of the breath, through a sector of poor images."""

from dataclasses import replace
from functools import cache

import numpy as np
from msgspec import structs

from tests.runtime import scene as s
from tests.spot import GANTRY_ROOM
from tidaltrack.protocol.decision import Hold


def stated(start_s, end_s, error_mm, path=s.breathing):
    frames = s.arc(start_s, end_s, path, error_mm=error_mm)
    return [replace(each, pixels=structs.replace(each.pixels, error_mm=error_mm)) for each in frames]


@cache
def poor_sector(with_markers, error_mm=1.1):
    frames, markers = (stated(0, 40, 0.2), stated(40, 48, error_mm)), s.markers(0, 48, lambda at_s: s.depth(at_s - 0.1))
    return s.between(s.play(s.new_tracker(room=GANTRY_ROOM), *frames, markers * with_markers), 41, 48)


def test_with_markers_poor_images_still_give_positions_and_their_noise_is_no_cough():
    alone = [each for each in poor_sector(False) if each.position_mm]
    assert s.worst_error_mm(poor_sector(True), s.breathing) < 1.5 < s.worst_error_mm(alone, s.breathing)
    assert not any(Hold.COUGH in each.reasons for each in poor_sector(True))


def test_without_markers_poorer_ones_give_few_and_no_beam():
    assert np.mean([each.position_mm is not None for each in poor_sector(False, 1.3)]) < 0.2
    assert not any(each.gate for each in poor_sector(False, 1.3))
    assert s.held_for(Hold.POOR_IMAGE, s.between(poor_sector(False, 1.3), 45, 47))


def test_markers_that_slip_do_not_move_a_position_from_clear_images():
    slipping = s.markers(0, 46, lambda at_s: s.depth(at_s) + 0.3 * np.clip((at_s - 40) / 2, 0, 1))
    decisions = s.between(s.play(s.new_tracker(room=GANTRY_ROOM), stated(0, 46, 0.15), slipping), 40, 46)
    assert max(abs(each.position_mm[1] - s.breathing(s.seconds(each))[1]) for each in decisions) < 0.5


def test_a_tumour_that_drifts_from_its_markers_in_poor_images_stays_within_its_bound():
    def drifting(time_s):
        return s.breathing(time_s) + np.array([0, 4, 0]) * np.clip((time_s - 42) / 8, 0, 1)

    frames = stated(0, 40, 0.2), stated(40, 58, 0.8, drifting)
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM), *frames, s.markers(0, 58))
    placed = [each for each in s.between(decisions, 42, 58) if each.position_mm]
    errors_mm = s.errors_mm(placed, drifting)
    assert np.mean(errors_mm <= [each.position_uncertainty_mm for each in placed]) >= 0.9
    assert errors_mm.max() < 2
