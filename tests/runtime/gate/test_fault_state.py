import pytest

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.holds import RULES, Hold
from tidaltrack.runtime.gate.fault_state import FaultState


def settle(state, time_s, *holds, anchored_s=None):
    return state.settle(time_s, set(holds), time_s if anchored_s is None else anchored_s, imaged=True)


def test_every_hold_has_its_row():
    assert list(RULES) == list(Hold)


def test_recovery_counts_from_the_first_stereo_position_after_the_fault():
    state = FaultState(0.5)
    assert settle(state, 1.0, Hold.JUMP) == (Hold.JUMP,)
    assert settle(state, 5.0, anchored_s=0.9) == (Hold.JUMP, Hold.RECOVERING)
    assert settle(state, 6.0) == settle(state, 6.49) == (Hold.JUMP, Hold.RECOVERING)
    assert settle(state, 6.5) == ()


def test_a_second_fault_starts_recovery_again():
    state = FaultState(0.5)
    for time_s, *holds in [(1.0, Hold.JUMP), (1.1,), (1.5, Hold.COUGH)]:
        settle(state, time_s, *holds)
    assert settle(state, 1.7) == (Hold.JUMP, Hold.COUGH, Hold.RECOVERING)


def test_a_wait_gives_way_to_a_fault_and_needs_no_recovery():
    assert settle(FaultState(0.5), 1.0, Hold.OFF_PLAN, Hold.COUGH) == (Hold.COUGH,)
    state = FaultState(0.5)
    assert [settle(state, 1.0, Hold.OFF_PLAN), settle(state, 1.1)] == [(Hold.OFF_PLAN,), ()]


@pytest.mark.parametrize(("fault", "decisions"), [(Hold.CLOCK_OFF, 1), (Hold.BAD_MESSAGE, 2), (Hold.WRONG_DELAY, 3)])
def test_a_reported_fault_stands_for_its_lifetime(fault, decisions):
    state = FaultState(0.5)
    state.report(1.0, [fault])
    assert [settle(state, time_s) for time_s in (1.0, 3.4, 900)].count((fault,)) == decisions


def test_a_silent_views_fault_ends_unless_it_contradicted_the_target():
    state = FaultState(0.5)
    state.report_frames(1.0, {"a": Sighting(fault=Hold.FROZEN_IMAGE), "b": Sighting(fault=Hold.JUMP)})
    assert [state.frame_faults(at_s, 2) for at_s in (3.4, 3.6)] == [{Hold.FROZEN_IMAGE, Hold.JUMP}, {Hold.JUMP}]
    state.end_target()
    assert state.frame_faults(1.0, 2) == {Hold.FROZEN_IMAGE}
