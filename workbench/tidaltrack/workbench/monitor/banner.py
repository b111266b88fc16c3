"""What the page says about the gate, and for how long it may say it."""

from typing import Literal

import msgspec

from tidaltrack.protocol.decision import LIFETIME_NS, Decision
from tidaltrack.protocol.holds import DRY_RUN, Hold
from tidaltrack.protocol.messages import MAX_AHEAD_NS, Published
from tidaltrack.workbench.evaluate.reasons import ROUTINE, causes

# A busy machine brings decisions to the page late. Only past this does the page say that there are none.
PATIENCE_NS = 1_000_000_000

State = Literal["open", "held", "off-plan", "fault", "silent"]


class Banner(msgspec.Struct, frozen=True):
    state: State
    words: str
    good_for_ms: float = 0  # until the decision expires; negative once it has
    dry_run: str = ""  # what the page puts first, if no beam is permitted whatever the gate would say


def banner(published: Published, now_ns: int, heard_ago_ns: int, imaged: bool = True, off_plan: str = "") -> Banner:
    """`heard_ago_ns` is from a monotonic clock, so silence shows even when the wall clock has been set back.

    `imaged` says that the session has had an image. `off_plan` says how far off the patient is, if that matters.
    """
    if heard_ago_ns >= LIFETIME_NS + PATIENCE_NS:
        return Banner("silent", f"The daemon's last decision came {heard_ago_ns / 1e9:.0f} s ago.")
    if published.sent_ns > now_ns + MAX_AHEAD_NS:
        return Banner("silent", "The daemon's clock is ahead of this machine's, so its decisions cannot be dated.")
    if published.expires_ns + PATIENCE_NS <= now_ns - heard_ago_ns:
        return Banner("silent", "Decisions arrive already expired: a machine is overloaded, or the clocks differ.")
    good_for_ms = min(published.expires_ns - now_ns, LIFETIME_NS - heard_ago_ns) / 1e6
    lacking = [f"{each.words}." for each in DRY_RUN if each in published.decision.reasons and not published.replay]
    dry_run = "REPLAY" if published.replay else "NO BEAM" if lacking else ""
    state, words = _verdict(published.tracked, imaged, off_plan, bool(dry_run))
    return Banner(state, " ".join([*lacking, words]), good_for_ms, dry_run)


def _verdict(decision: Decision, imaged: bool, off_plan: str, dry_run: bool) -> tuple[State, str]:
    if decision.gate and not decision.reasons:
        allowed = "The beam would be allowed." if dry_run else "The beam may be on."
        return "open", f"{allowed} The tumour is forecast inside the window."
    # A recovery still names the old image that it has got over.
    old_news = not imaged or Hold.RECOVERING in decision.reasons
    reasons = [each for each in causes(decision.reasons) if not (each is Hold.STALE_IMAGE and old_news)]
    if not ROUTINE.issuperset(reasons):
        faults_first = sorted(reasons, key=lambda reason: reason in ROUTINE)
        return "fault", " ".join(f"{reason.words}." for reason in faults_first)
    if Hold.OFF_PLAN in reasons or (off_plan and Hold.OUTSIDE_WINDOW in reasons):
        words = off_plan or f"{Hold.OFF_PLAN.words}."
        return "off-plan", f"{words} See the couch correction."
    if reasons == [Hold.RECOVERING] or not reasons:
        return "held", "Checking the images." if imaged else "Waiting for the first image."
    return "held", " ".join(f"{reason.words}." for reason in reasons)
