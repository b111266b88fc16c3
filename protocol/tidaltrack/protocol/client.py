"""What an integrator uses: send frames and markers, and ask whether the beam may be on."""

import time
from dataclasses import dataclass
from pathlib import Path

from tidaltrack.protocol.connection import Daemon, Feed, Sender
from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.messages import MAX_AHEAD_NS, Published, WireError


@dataclass(frozen=True)
class Permit:
    beam_on: bool
    reasons: tuple[str, ...]  # the daemon's, or one of silence, expired, clock_off, wrong_patient and wrong_target
    published: Published | None  # the latest decision, only if it is fresh and for this patient and target

    def __bool__(self) -> bool:
        return self.beam_on


def judge(published: Published | None, patient_id: str, target: str, now_ns: int) -> Permit:
    """Whether the latest decision lets this patient's beam be on now."""
    if published is None:
        return _held("silence")
    if published.sent_ns > now_ns + MAX_AHEAD_NS:
        return _held("clock_off")
    if not now_ns < published.expires_ns:
        return _held("expired")
    if published.identity is None:
        return _held("no_bundle")
    if published.identity.patient_id != patient_id:
        return _held("wrong_patient")
    if published.identity.target.casefold() != target.casefold():
        return _held("wrong_target")
    decision = published.decision
    return Permit(decision.gate and not decision.reasons, tuple(map(str, decision.reasons)), published)


def _held(reason: str) -> Permit:
    return Permit(False, (reason,), None)


class Client(Sender):
    """Use it from one thread. To send from another, give that thread a `Sender` of its own."""

    def __init__(
        self, patient_id: str, target: str, address: str | None = None, keys: Path | None = None, wait_s: float = 1
    ) -> None:
        """Waits up to `wait_s` for the daemon, so that the first frame is not lost. Without one it holds."""
        daemon = Daemon(address, keys)
        super().__init__(daemon)
        self._feed = Feed(daemon)
        self._patient_id, self._target = patient_id, target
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
        return judge(None if silent else self._latest, self._patient_id, self._target, time.time_ns())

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
