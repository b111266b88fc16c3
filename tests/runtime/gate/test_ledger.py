import pytest

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.holds import RULES, Hold
from tidaltrack.runtime.gate.ledger import Ledger


def settle(ledger, time_s, *holds, anchored_s=None):
    return ledger.settle(time_s, set(holds), time_s if anchored_s is None else anchored_s, imaged=True)


def test_every_hold_has_its_row():
    assert list(RULES) == list(Hold)


def test_recovery_counts_from_the_first_stereo_position_after_the_fault():
    ledger = Ledger(0.5)
    assert settle(ledger, 1.0, Hold.JUMP) == (Hold.JUMP,)
    assert settle(ledger, 5.0, anchored_s=0.9) == (Hold.JUMP, Hold.RECOVERING)
    assert settle(ledger, 6.0) == settle(ledger, 6.49) == (Hold.JUMP, Hold.RECOVERING)
    assert settle(ledger, 6.5) == ()


def test_a_second_fault_starts_recovery_again():
    ledger = Ledger(0.5)
    for time_s, *holds in [(1.0, Hold.JUMP), (1.1,), (1.5, Hold.COUGH)]:
        settle(ledger, time_s, *holds)
    assert settle(ledger, 1.7) == (Hold.JUMP, Hold.COUGH, Hold.RECOVERING)


def test_a_wait_gives_way_to_a_fault_and_needs_no_recovery():
    assert settle(Ledger(0.5), 1.0, Hold.OFF_PLAN, Hold.COUGH) == (Hold.COUGH,)
    ledger = Ledger(0.5)
    assert [settle(ledger, 1.0, Hold.OFF_PLAN), settle(ledger, 1.1)] == [(Hold.OFF_PLAN,), ()]


@pytest.mark.parametrize(("fault", "decisions"), [(Hold.CLOCK_OFF, 1), (Hold.BAD_MESSAGE, 2), (Hold.WRONG_DELAY, 3)])
def test_a_reported_fault_stands_for_its_lifetime(fault, decisions):
    ledger = Ledger(0.5)
    ledger.report(1.0, [fault])
    assert [settle(ledger, time_s) for time_s in (1.0, 3.4, 900)].count((fault,)) == decisions


def test_a_silent_views_fault_ends_unless_it_contradicted_the_target():
    ledger = Ledger(0.5)
    ledger.report_frames(1.0, {"a": Sighting(fault=Hold.FROZEN_IMAGE), "b": Sighting(fault=Hold.JUMP)})
    assert [ledger.frame_faults(at_s, 2) for at_s in (3.4, 3.6)] == [{Hold.FROZEN_IMAGE, Hold.JUMP}, {Hold.JUMP}]
    ledger.end_target()
    assert ledger.frame_faults(1.0, 2) == {Hold.FROZEN_IMAGE}
