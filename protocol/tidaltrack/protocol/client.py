"""What an integrator uses: send frames and markers, and ask whether the beam may be on, and where to aim it."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from tidaltrack.protocol.aim import DEFAULT_TOLERANCE, Aim, Tolerance, aim_at
from tidaltrack.protocol.beams_eye import BeamsEyeView
from tidaltrack.protocol.connection import Daemon, Feed, Sender
from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.geometry import Point, as_point, turn_deg
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.messages import MAX_AHEAD_NS, Published, WireError

SAME_ISOCENTRE_MM, SAME_COUCH_DEG = 0.2, 0.5  # a treatment record rounds them


@dataclass(frozen=True)
class Permit:
    beam_on: bool
    reasons: tuple[str, ...]  # the daemon's, or one of the client's own in docs/protocol.md
    published: Published | None  # the latest decision, only if it is fresh and for this treatment

    def __bool__(self) -> bool:
        return self.beam_on


def judge(published: Published | None, treatment: Identity, now_ns: int) -> Permit:
    """Whether the latest decision lets this treatment's beam be on now."""
    if published is None:
        return _held("silence")
    if published.sent_ns > now_ns + MAX_AHEAD_NS:
        return _held("clock_off")
    if not now_ns < published.expires_ns:
        return _held("expired")
    if published.identity is None:
        return _held("no_bundle")
    if mismatch := _mismatch(published.identity, treatment):
        return _held(mismatch)
    decision = published.decision
    return Permit(decision.gate and not decision.reasons, tuple(map(str, decision.reasons)), published)


def _mismatch(loaded: Identity, treatment: Identity) -> str | None:
    """A part of the plan that only one side knows cannot be confirmed, so it holds too."""
    if loaded.patient_id != treatment.patient_id:
        return "wrong_patient"
    if loaded.target.casefold() != treatment.target.casefold():
        return "wrong_target"
    for ours, theirs in zip(_plan(treatment), _plan(loaded), strict=True):
        if (ours is None) != (theirs is None):
            return "plan_not_given" if ours is None else "plan_not_in_bundle"
    for ours, theirs in ((treatment.plan_uid, loaded.plan_uid), (treatment.plan, loaded.plan)):
        if ours and ours not in (theirs, *theirs.split(" + ")):  # plans that share an isocentre share a bundle
            return "wrong_plan"
    if not math.dist(treatment.isocentre_mm or (), loaded.isocentre_mm or ()) <= SAME_ISOCENTRE_MM:
        return "wrong_isocentre"
    return None if _same_couch(loaded, treatment.couch_deg) else "wrong_couch_angle"


def _same_couch(loaded: Identity, couch_deg: float | None) -> bool:
    return abs(turn_deg(couch_deg or 0, loaded.couch_deg or 0)) <= SAME_COUCH_DEG


def _plan(identity: Identity) -> tuple[object, ...]:
    return identity.plan_uid or None, identity.isocentre_mm, identity.couch_deg


def _held(reason: str) -> Permit:
    return Permit(False, (reason,), None)


class Client(Sender):
    """Use it from one thread. To send from another, give that thread a `Sender` of its own."""

    def __init__(
        self,
        patient_id: str,
        target: str,
        address: str | None = None,
        keys: Path | None = None,
        wait_s: float = 1,
        *,
        plan_uid: str = "",
        isocentre_mm: Point | None = None,
        couch_deg: float | None = None,
        plan: str = "",
    ) -> None:
        """Give each part of the plan that the bundle knows, from the treatment record. `plan` is its label.

        Waits up to `wait_s` for the daemon, so that the first frame is not lost. Without one it holds.
        """
        isocentre_mm = None if isocentre_mm is None else as_point(isocentre_mm)
        self._treatment = Identity(patient_id, plan, target, plan_uid, isocentre_mm, couch_deg)
        daemon = Daemon(address, keys)
        super().__init__(daemon)
        self._feed = Feed(daemon)
        self._latest: Published | None = None
        self._heard_ns = 0
        if self.wait_until_ready(wait_s):
            self.permit(wait_s)

    def permit(self, wait_s: float = 0) -> Permit:
        """The answer for this instant. With `wait_s` it waits for a new decision, but never outlasts a good one."""
        if self._latest is not None and (left_s := (self._latest.expires_ns - time.time_ns()) / 1e9) > 0:
            wait_s = min(wait_s, left_s + 0.001)
        while self._take(wait_s):
            wait_s = 0
        # The monotonic clock still notices silence when the wall clock has been set back.
        silent = time.monotonic_ns() - self._heard_ns > LIFETIME_NS
        return judge(None if silent else self._latest, self._treatment, time.time_ns())

    def aim(
        self,
        ahead_s: float,
        view: BeamsEyeView | None = None,
        tolerance: Tolerance = DEFAULT_TOLERANCE,
        wait_s: float = 0,
    ) -> Aim:
        """Where the target will be `ahead_s` from now, which is your own delay: the images' is allowed for.

        The rules and `wait_s` are those of `permit`, but the window plays no part.
        """
        if not 0 <= ahead_s < math.inf:
            raise ValueError(f"ahead_s is {ahead_s}. Give the seconds from now until the beam is in place.")
        published = (permit := self.permit(wait_s)).published
        if published is None or published.identity is None:
            return Aim(permit.reasons)
        if view and not _same_couch(published.identity, view.couch_deg):
            return Aim(("wrong_couch_angle",))
        return aim_at(published.decision, time.time_ns() + round(1e9 * ahead_s), view, tolerance)

    def close(self) -> None:
        self._feed.close()
        super().close()

    def _take(self, wait_s: float) -> bool:
        try:
            message = self._feed.receive(wait_s)
        except WireError:
            self._latest = None  # it may have been a hold
            return True
        if isinstance(message, Published):
            self._latest, self._heard_ns = message, time.monotonic_ns()
        return message is not None
