"""The position's bound, against the truth."""

import pickle

import numpy as np
import pytest

from bench.depth import SLOW, STEADY, WANDERING, Condition, sweep
from tests.runtime import scene as s
from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM


def made_up_patient(rng):
    """Breaths of any direction, loop and pace, a wander from none to several millimetres, and a set-up error."""
    breath_mm, loop_mm = rng.normal([0, -8, 1], [1.5, 3, 2]), rng.normal(0, 0.7, 3)
    pace, off_mm = rng.uniform(0.8, 1.3), rng.normal(0, 4, 3)
    waves_mm = rng.normal(0, np.exp(rng.uniform(np.log(0.05), np.log(1.2))), (3, 6))
    rates, phases = np.geomspace(0.05, 1.5, 6) * rng.uniform(0.7, 1.4, 6), rng.uniform(0, 7, 6)

    def path(time_s):
        now, earlier = s.depth(pace * time_s), s.depth(pace * time_s - 0.4)
        return (
            PLANNED_MM
            + off_mm
            + breath_mm * now
            + loop_mm * (now - earlier)
            + waves_mm @ np.sin(rates * time_s + phases)
        )

    return path


@pytest.mark.parametrize(("room", "seconds"), [(ROOM, 10), (GANTRY_ROOM, 50)], ids=["fixed", "gantry"])
def test_the_bound_covers_the_error_about_as_often_as_it_says(room, seconds):
    rng, shares = np.random.default_rng(0), []
    for _ in range(12):
        path, start_deg, deg_per_s = made_up_patient(rng), rng.uniform(0, 360), rng.choice([-6, -3, 2, 6])
        gantry_deg = np.polynomial.Polynomial([start_deg, deg_per_s])
        frames = s.arc(0, seconds, path, gantry_deg, room=room, error_mm=rng.uniform(0.15, 0.4))
        placed = [decision for decision in s.play(s.new_tracker(room=room), frames) if decision.position_mm]
        shares += list(s.errors_mm(placed, path) / [decision.position_uncertainty_mm for decision in placed])
    assert len(shares) > 0.35 * 12 * 7 * seconds  # slow arcs and restless tumours give fewer positions
    assert np.mean(np.array(shares) <= 1) >= 0.92
    assert np.mean(np.array(shares) <= 0.5) < 0.9  # and one of half the size would not


@pytest.mark.parametrize("condition", [Condition(), Condition(error_mm=0.35, claimed=0.5)], ids=["usual", "noisy"])
def test_patients_with_a_steady_path_are_tracked_and_get_beam(shared, condition):
    error_mm, _, _, _, gate, off_plan_mm = sweep(shared / "data", STEADY, condition, starts=1, seed=1).T
    assert np.mean(error_mm < 2) >= 0.98
    assert np.nanmean(error_mm) <= 0.8
    assert gate[off_plan_mm < 3].mean() >= 0.65


def test_the_bounds_hold_for_a_patient_whose_tumour_wanders(shared):
    error_mm, bound_mm, miss_mm, uncertainty_mm, gate, off_plan_mm = sweep(
        shared / "data", [WANDERING], Condition(), 4, 1
    ).T
    assert np.mean((error_mm <= bound_mm)[np.isfinite(error_mm)]) >= 0.9
    assert np.mean((miss_mm <= uncertainty_mm)[np.isfinite(miss_mm)]) >= 0.9
    assert not gate[off_plan_mm > 5].any()


def test_a_tumour_that_strays_along_its_own_path_gets_a_narrow_bound_on_a_slow_gantry(shared):
    error_mm, bound_mm, _, _, gate, off_plan_mm = sweep(shared / "data", ["lung-sydney/*"], SLOW, starts=1, seed=0).T
    assert np.mean(error_mm < 2) >= 0.94
    assert np.nanmedian(bound_mm) <= 2.5
    assert np.mean((error_mm <= bound_mm)[np.isfinite(error_mm)]) >= 0.95
    assert gate[off_plan_mm < 3].mean() >= 0.45


def test_the_estimators_memory_does_not_grow():
    tracker = s.set_up_tracker()
    s.play(tracker, s.arc(32, 42), s.markers(32, 42))
    early = len(pickle.dumps(tracker))
    s.play(tracker, s.arc(42, 100), s.markers(42, 100))
    assert len(pickle.dumps(tracker)) < 1.1 * early
