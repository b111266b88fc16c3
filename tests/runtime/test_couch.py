import numpy as np
import pytest

from tidaltrack.runtime.couch import CouchCorrection

HEAD_FIRST, FEET_FIRST = (0, 1, -0.3), (0, -1, -0.3)


def correction(path, exhale_direction=HEAD_FIRST, seconds=12):
    couch = CouchCorrection((1, 2, 3), exhale_direction)
    for time_s in np.arange(0, seconds, 0.1):
        couch.add(time_s, tuple(path(time_s)))
    return couch.move_mm


def depth(time_s):
    return np.sin(np.pi * time_s / 4) ** 4


@pytest.mark.parametrize(
    ("inhale_mm", "exhale_direction"),
    [((1, -12, 2), HEAD_FIRST), ((1, 12, 2), FEET_FIRST), ((0, 0, 6), HEAD_FIRST), ((0, 0, 0), HEAD_FIRST)],
    ids=["head first", "feet first", "moves with the chest wall", "still"],
)
def test_it_moves_exhalation_onto_the_planned_position(inhale_mm, exhale_direction):
    move_mm = correction(lambda at_s: np.add((5, -4, 4), np.multiply(inhale_mm, depth(at_s))), exhale_direction)
    assert move_mm == pytest.approx((-4, 6, -1), abs=0.1)


def test_it_follows_a_baseline_that_has_shifted():
    move_mm = correction(lambda at_s: (1, 2 - 10 * depth(at_s) - 3 * (at_s > 20), 3), seconds=42)
    assert move_mm == pytest.approx((0, 3, 0), abs=0.1)


def test_it_waits_for_a_whole_breath():
    assert correction(lambda at_s: (1, 2 - 10 * depth(at_s + 1), 3), seconds=2) is None
