"""Turn the bytes that senders send into events, and count what is refused."""

import math

from tidaltrack.protocol import messages as m
from tidaltrack.runtime.daemon.health import Health
from tidaltrack.runtime.daemon.session import Session
from tidaltrack.runtime.events import ClockOff, CouchMoved, Event, Frame, MarkerSample

MAX_AGE_NS = 500_000_000

Input = m.FrameHeader | m.Markers | m.Couch | m.Beam
_decoder = m.Decoder[Input](Input)


def admit(data: memoryview, now_ns: int, session: Session | None, health: Health) -> list[Event]:
    """The events that one message gives rise to."""
    if len(data) > m.MAX_MESSAGE_BYTES:
        health.refuse("oversized", f"A message had {len(data)} bytes, and the limit is {m.MAX_MESSAGE_BYTES}.")
        return []
    try:
        message, pixels = _decoder.decode(data)
    except m.WireError as error:
        health.refuse("malformed", f"A message could not be read: {error}.")
        return []
    if session is None:
        health.refuse("unexpected", "Messages are arriving, but no bundle is loaded. Run `tidaltrack load BUNDLE`.")
        return []
    if isinstance(message, m.Beam):
        session.record(message)
        return []
    if not -m.MAX_AHEAD_NS <= (age_ns := now_ns - message.time_ns) <= MAX_AGE_NS:
        health.refuse("mistimed", _clock_words(age_ns))
        # Whatever its sender's clock says, the couch did move.
        return [CouchMoved(now_ns), ClockOff(now_ns)] if isinstance(message, m.Couch) else [ClockOff(now_ns)]
    if isinstance(message, m.Couch):
        return [CouchMoved(message.time_ns)]
    if isinstance(message, m.Markers):
        health.counters.markers += 1
        return [MarkerSample(message.time_ns, {k: math.nan if v is None else v for k, v in message.values.items()})]
    assert pixels is not None
    if complaint := session.loaded.complaint(message.view, (message.rows, message.columns)):
        health.refuse("unexpected", complaint)
        return []
    if age_ns > session.settings.limits.image_age_s * 1e9:  # still tracked, but the tracker will hold
        health.note("late", _clock_words(age_ns))
    return [Frame(message.time_ns, message.view, pixels, message.pose)]


def _clock_words(age_ns: int) -> str:
    if age_ns < 0:
        return f"A message was stamped {-age_ns / 1e9:.3f} s in the future. Synchronise the sender's clock."
    return (
        f"A message was {age_ns / 1e9:.3f} s old on arrival. "
        "It was held up, or the sender's clock is behind or is not in Unix nanoseconds."
    )
