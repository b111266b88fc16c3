"""What the page says about the gate, and for how long it may say it."""

import math
from typing import Literal

import msgspec

from tidaltrack.protocol.decision import LIFETIME_NS, Decision
from tidaltrack.protocol.holds import DRY_RUN, Hold
from tidaltrack.protocol.messages import MAX_AHEAD_NS, Published
from tidaltrack.workbench.evaluate.reasons import ROUTINE, causes

# A busy machine brings decisions to the page late. Only this long after the last expired does it say there are none.
SILENCE_NS = 1_000_000_000
MAX_REASONS = 3  # the list of faults has the rest

State = Literal["open", "held", "off-plan", "fault", "silent"]
Title = Literal["GATE OPEN", "MAY FOLLOW", "GATE CLOSED", "BEAM HELD"]
_IN_A_DRY_RUN: dict[Title, str] = {
    "GATE OPEN": "WOULD OPEN",
    "MAY FOLLOW": "WOULD FOLLOW",
    "GATE CLOSED": "WOULD CLOSE",
    "BEAM HELD": "WOULD HOLD",
}


class Banner(msgspec.Struct, frozen=True):
    state: State  # "open" is a permit for the beam that the machine delivers, gated or following
    words: str
    title: str = ""
    good_for_ms: float = 0  # until the decision expires; negative once it has
    dry_run: str = ""  # what the title begins with, if no beam is permitted whatever the gate would say


def banner(published: Published, now_ns: int, age_ns: int, imaged: bool = True, following: bool = False) -> Banner:
    """`age_ns` is since it arrived, by a monotonic clock, so silence shows even when the wall clock has been set back.

    `imaged` says that the session has had an image, and `following` that the machine's beam follows the tumour.
    """
    if age_ns >= LIFETIME_NS + SILENCE_NS:
        return Banner("silent", f"The daemon's last decision came {age_ns / 1e9:.0f} s ago.")
    if published.sent_ns > now_ns + MAX_AHEAD_NS:
        return Banner("silent", "The daemon's clock is ahead of this machine's, so its decisions cannot be dated.")
    if published.expires_ns + SILENCE_NS <= now_ns - age_ns:
        return Banner("silent", "Decisions arrive already expired: a machine is overloaded, or the clocks differ.")
    good_for_ms = min(published.expires_ns - now_ns, LIFETIME_NS - age_ns) / 1e6
    lacking = [f"{each.words}." for each in DRY_RUN if each in published.decision.reasons and not published.replay]
    dry_run = "REPLAY" if published.replay else "NO BEAM" if lacking else ""
    state, title, words = _verdict(published.tracked, imaged, following, "would be allowed" if dry_run else "may be on")
    shown = f"{dry_run}: {_IN_A_DRY_RUN[title]}" if dry_run else title
    return Banner(state, " ".join([*lacking, words]), shown, good_for_ms, dry_run)


def _verdict(decision: Decision, imaged: bool, following: bool, allowed: str) -> tuple[State, Title, str]:
    if following and decision.may_follow:
        off_plan = f" {_off_plan_words(decision)}" if Hold.OFF_PLAN in decision.reasons else ""
        return "open", "MAY FOLLOW", f"A beam that follows the tumour {allowed}.{off_plan}"
    if decision.gate and not decision.reasons:
        return (
            "open",
            "GATE OPEN",
            f"{'Only a gated' if following else 'The'} beam {allowed}. The tumour is forecast inside the window.",
        )
    state, words = _hold(decision, imaged)
    if decision.may_follow:  # the machine may be about to deliver such a beam, or may not report its beam at all
        return state, "GATE CLOSED", f"{words} Only a beam that follows the tumour {allowed}."
    return state, "BEAM HELD", words


def _hold(decision: Decision, imaged: bool) -> tuple[State, str]:
    # No image is overdue before the first. During a recovery they are arriving again, though the reason is still named.
    overdue = imaged and Hold.RECOVERING not in decision.reasons
    reasons = [each for each in causes(decision.reasons) if overdue or each is not Hold.STALE_IMAGE]
    if reasons == [Hold.RECOVERING] or not reasons:
        return "held", "Checking the images." if imaged else "Waiting for the first image."
    if ROUTINE.issuperset(reasons) and Hold.OFF_PLAN in reasons:
        return "off-plan", _off_plan_words(decision)
    reasons.sort(key=lambda reason: reason in ROUTINE)
    words = " ".join(f"{reason.words}." for reason in reasons[:MAX_REASONS])
    more = f" And {len(reasons) - MAX_REASONS} more." if len(reasons) > MAX_REASONS else ""
    return "held" if reasons[0] in ROUTINE else "fault", words + more


def _off_plan_words(decision: Decision) -> str:
    distance = f" {math.hypot(*move_mm):.0f} mm" if (move_mm := decision.couch_correction_mm) else ""
    return f"The patient is{distance} off the plan: see the couch correction."
