"""Turn the bytes that senders send into events, and count what is refused."""

import math
from collections.abc import Sequence

from tidaltrack.protocol import messages as m
from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.daemon.health import Health
from tidaltrack.runtime.daemon.session import Session
from tidaltrack.runtime.inputs.events import Arrival, ClockOff, CouchMoved, DroppedFrame, Frame, MarkerSample, Unusable
from tidaltrack.runtime.inputs.room import RoomState

Input = m.FrameHeader | m.Markers | m.Couch | m.Beam
_decoder = m.Decoder[Input](Input)


def admit(
    parts: Sequence[memoryview], now_ns: int, session: Session | None, health: Health, room: RoomState
) -> list[Arrival]:
    """The events that one message gives rise to. `room` keeps what is live of the couch, with or without a session."""
    unreadable: list[Arrival] = [Unusable(now_ns, Hold.BAD_MESSAGE)] if session else []
    if len(parts) > 1:
        health.refuse("malformed", "A message had several parts. Send each as one.")
        return unreadable
    if len(parts[0]) > m.MAX_MESSAGE_BYTES:
        health.refuse("oversized", f"A message had {len(parts[0])} bytes, and the limit is {m.MAX_MESSAGE_BYTES}.")
        return unreadable
    try:
        message, pixels = _decoder.decode(parts[0])
    except m.WireError as error:
        health.refuse("malformed", f"A message could not be read: {error}.")
        return unreadable
    if isinstance(message, m.Couch | m.FrameHeader) and not message.replay:
        room.couch_at(message.couch_deg)
        if isinstance(message, m.Couch):
            room.couch_moved(now_ns, message.moving)
    if session is None:
        health.refuse("unexpected", "Messages are arriving, but no bundle is loaded. Run `tidaltrack load BUNDLE`.")
        return []
    if message.replay != session.loaded.replay:
        session.wanted_live |= isinstance(message, m.FrameHeader) and not message.replay
        health.refuse("unexpected", "A replay and a live sender are both sending. Their messages are never mixed.")
        return []
    session.in_use |= not message.replay
    if not -m.MAX_AHEAD_NS <= (age_ns := now_ns - message.time_ns) <= m.MAX_AGE_NS:
        health.refuse("mistimed", _clock_words(age_ns))
        return _mistimed(message, now_ns)
    match message:
        case m.Beam():
            return [message]
        case m.Couch():
            return [CouchMoved(message.time_ns, message.moving, message.couch_deg)]
        case m.Markers():
            health.counters.markers += 1
            return [MarkerSample(message.time_ns, {k: math.nan if v is None else v for k, v in message.values.items()})]
    assert pixels is not None
    if complaint := session.loaded.complaint(message.view, (message.rows, message.columns)):
        health.refuse("unexpected", complaint)
        # A room may have a view that the bundle does without. It matters if it may be a missing view, misnamed.
        matters = message.view in session.loaded.views or session.inbox.lacks_a_view(now_ns)
        dropped = DroppedFrame(message.time_ns, message.view, message.dose)
        return [dropped, Unusable(now_ns, Hold.WRONG_FRAME)] if matters else []
    if age_ns > session.settings.limits.image_age_s * 1e9:  # still tracked, but the tracker will hold
        health.note("late", _clock_words(age_ns))
    # Every frame carries the angle that stands, so a new session learns it, and so does a rerun of its recording.
    couch_deg = message.couch_deg if message.replay else room.couch_deg
    return [Frame(message.time_ns, message.view, pixels, message.pose, couch_deg, dose=message.dose)]


def _mistimed(message: Input, now_ns: int) -> list[Arrival]:
    """Whatever its sender's clock says, the couch did move, the beam did switch, and the patient was exposed."""
    tag = str(message.__struct_config__.tag)
    match message:
        case m.Beam():
            return [ClockOff(now_ns, tag, message.on, message.following)]
        case m.Couch():
            return [CouchMoved(now_ns, message.moving, message.couch_deg), ClockOff(now_ns, tag)]
        case m.FrameHeader():
            return [DroppedFrame(message.time_ns, message.view, message.dose), ClockOff(now_ns, tag)]
    return [ClockOff(now_ns, tag)]


def _clock_words(age_ns: int) -> str:
    if age_ns < 0:
        return f"A message was stamped {-age_ns / 1e9:.3f} s in the future. Synchronise the sender's clock."
    return (
        f"A message was {age_ns / 1e9:.3f} s old on arrival. "
        "It was held up, or the sender's clock is behind or is not in Unix nanoseconds."
    )
