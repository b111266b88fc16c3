import pytest

from tests.runtime import scene as s
from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.inputs.events import CouchMoved, Tick
from tidaltrack.runtime.inputs.room import RoomState


@pytest.mark.parametrize(
    ("move", "reason"),
    [(CouchMoved(s.ns(0), False, 10.0), Hold.WRONG_COUCH_ANGLE), (CouchMoved(s.ns(0), True), Hold.COUCH_MOVED)],
)
def test_what_one_session_heard_of_the_couch_holds_the_next(move, reason):
    room = RoomState()
    s.play(s.new_tracker(state=room), [move])
    assert s.held_for(reason, s.play(s.new_tracker(state=room), s.frames(100, 101)))


def test_a_clock_that_is_set_back_does_not_lengthen_a_move():
    tracker = s.new_tracker()
    s.feed(tracker, [CouchMoved(s.ns(3600)), Tick(s.ns(0))])
    decisions = s.play(tracker, s.frames(19, 21))  # the step counts as 10 s of the 30
    assert [Hold.COUCH_MOVED in decisions[at].reasons for at in (0, -1)] == [True, False]
