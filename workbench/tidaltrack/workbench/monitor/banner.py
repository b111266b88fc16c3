"""What the page says about the gate, and for how long it may say it."""

from typing import Literal

import msgspec

from tidaltrack.protocol.decision import LIFETIME_NS, Hold
from tidaltrack.protocol.messages import MAX_AHEAD_NS, Published
from tidaltrack.workbench.evaluate.reasons import UNSEEN, causes

# Holds that come with a sound session. Any other is a fault.
ROUTINE = frozenset(
    {Hold.NO_BUNDLE, Hold.LEARNING, Hold.RECOVERING, Hold.COUCH_MOVED, Hold.OUTSIDE_WINDOW}
    | {Hold.DEPTH_UNKNOWN, *UNSEEN}
)


class Banner(msgspec.Struct, frozen=True):
    state: Literal["open", "held", "fault", "silent"]
    words: str
    good_for_ms: float = 0


def banner(published: Published, now_ns: int, heard_ago_ns: int) -> Banner:
    """`heard_ago_ns` is from a monotonic clock, so silence shows even when the wall clock has been set back."""
    if heard_ago_ns >= LIFETIME_NS:
        return Banner("silent", f"The daemon's last decision came {heard_ago_ns / 1e9:.1f} s ago.")
    if published.sent_ns > now_ns + MAX_AHEAD_NS:
        return Banner("silent", "The daemon's clock is ahead of this machine's, so its decisions cannot be dated.")
    if published.expires_ns <= now_ns - heard_ago_ns:
        return Banner("silent", "Decisions arrive already expired: a machine is overloaded, or the clocks differ.")
    good_for_ms = min(published.expires_ns - now_ns, LIFETIME_NS - heard_ago_ns) / 1e6
    if good_for_ms <= 0:
        return Banner("silent", "The last decision has expired.")
    decision = published.decision
    if decision.gate and not decision.reasons:
        return Banner("open", "The beam may be on. The tumour is forecast inside the window.", good_for_ms)
    faults_first = sorted(causes(decision.reasons), key=lambda reason: reason in ROUTINE)
    words = " ".join(f"{reason.words}." for reason in faults_first)
    return Banner("held" if ROUTINE.issuperset(faults_first) else "fault", words, good_for_ms)
