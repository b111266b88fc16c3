import math

import pytest
from msgspec.structs import replace

from tidaltrack.protocol.aim import Aim, Tolerance, aim_at
from tidaltrack.protocol.beams_eye import BeamsEyeView
from tidaltrack.protocol.decision import CurvePoint, Decision, Hold

MS = 1_000_000
CURVE = (
    CurvePoint(980 * MS, (1, 2, 3), 0.5),
    CurvePoint(1180 * MS, (2, -2, 3), 1.0),
    CurvePoint(1680 * MS, (4, -12, 4), 6.0),
)
FOLLOWED = Decision(
    time_ns=1000 * MS, planned_mm=(1, 0, -1), curve=CURVE, may_follow=True, reasons=(Hold.OUTSIDE_WINDOW,)
)
OFF_PLAN = replace(FOLLOWED, reasons=(Hold.OFF_PLAN,), couch_correction_mm=(0, 6, -7))


def test_the_curve_is_read_by_its_own_times():
    aim = aim_at(FOLLOWED, 1305 * MS)
    assert aim.beam_on
    assert aim.position_mm == pytest.approx((2.5, -4.5, 3.25))
    assert aim.shift_mm == pytest.approx((1.5, -4.5, 4.25))
    assert aim.velocity_mm_per_s == pytest.approx((4, -20, 2))
    assert aim.uncertainty_mm == pytest.approx(2.25)


@pytest.mark.parametrize(
    ("view", "room_mm", "expected_mm"),
    [
        (BeamsEyeView(0, 0, 0), (4, 8, 200), (5, 10, 200)),
        (BeamsEyeView(90, 0, 0, 800), (-200, 5, 10), (-8, 4, -200)),
        (BeamsEyeView(0, 90, 0), (4, 7, 0), (7, -4, 0)),
        # 3 mm left, 4 to the front and 10 to the head, in a patient whom the couch has turned by 10°.
        (BeamsEyeView(60, 30, 10, math.inf), (1.218, 10.369, 4), (2.712, 10.407, 3.055)),
        (BeamsEyeView(60, 30, 10), (1.218, 10.369, 4), (2.720, 10.439, 3.055)),
    ],
)
def test_the_beams_eye_view(view, room_mm, expected_mm):
    assert view.from_room(room_mm) == pytest.approx(expected_mm, abs=0.001)


def test_a_move_towards_the_source_shifts_the_aperture_of_a_target_that_is_off_the_axis():
    curve = CurvePoint(0, (0, 40, 5), 1.0), CurvePoint(500 * MS, (200, 40, 5), 2.0)
    aim = aim_at(replace(FOLLOWED, planned_mm=(0, 40, 5), curve=curve), 500 * MS, BeamsEyeView(90, 0, 0))
    assert aim.shift_mm == pytest.approx((-1.25, 10, 200))
    assert aim.uncertainty_mm == pytest.approx(2.5)


@pytest.mark.parametrize("values", [(math.nan, 0, 0), (0, 9999, 0), (0, 0, math.inf), (0, 0, 0, 100)])
def test_a_missing_angle_or_a_distance_in_centimetres_is_refused(values):
    with pytest.raises(ValueError, match="Give"):
        BeamsEyeView(*values)


@pytest.mark.parametrize(
    ("decision", "at_ms", "reason"),
    [
        (replace(FOLLOWED, reasons=(Hold.COUGH, Hold.OUTSIDE_WINDOW)), 1100, "cough"),
        (replace(FOLLOWED, may_follow=False), 1100, "no_curve"),
        (Decision(time_ns=1000 * MS, gate=True), 1100, "no_curve"),
        (FOLLOWED, 1681, "beyond_curve"),
        (FOLLOWED, 1590, "too_uncertain"),
        (replace(FOLLOWED, couch_correction_mm=(0, 8, -7)), 1100, "baseline_shifted"),
        (replace(OFF_PLAN, couch_correction_mm=None), 1100, "baseline_shifted"),
    ],
)
def test_a_hold_has_its_reason_and_no_figures(decision, at_ms, reason):
    assert (aim := aim_at(decision, at_ms * MS)) == Aim((reason,))
    assert not aim


def test_the_tolerances_are_the_readers():
    assert aim_at(OFF_PLAN, 1570 * MS)
    assert aim_at(OFF_PLAN, 1680 * MS, tolerance=Tolerance(uncertainty_mm=6))
    for tolerance in (Tolerance(baseline_mm=9), Tolerance(math.nan), Tolerance(baseline_mm=math.nan)):
        assert not aim_at(OFF_PLAN, 1100 * MS, tolerance=tolerance)
