"""Send decisions, statuses and previews. A PUB socket never waits for its readers, and takes nothing from them."""

import time

from msgspec.structs import replace

from tidaltrack.protocol import messages as m
from tidaltrack.protocol.decision import Decision
from tidaltrack.runtime.daemon.health import Health
from tidaltrack.runtime.daemon.session import Session
from tidaltrack.runtime.daemon.sockets import Sockets
from tidaltrack.runtime.inputs.events import Frame

PREVIEW_EVERY_S = 0.1


class Publisher:
    def __init__(self, sockets: Sockets) -> None:
        self._sockets = sockets
        self._sequence = 0
        self._preview_after_s: dict[str, float] = {}

    def decision(self, decision: Decision, session: Session | None) -> m.Published:
        self._sequence += 1
        if session and session.dry_run:
            decision = replace(decision, gate=False, reasons=(*session.dry_run, *decision.reasons))
        published = m.Published(
            sequence=self._sequence,
            session=session.loaded.session if session else None,
            identity=session.loaded.identity if session else None,
            bundle=session.loaded.bundle if session else None,
            sent_ns=time.time_ns(),
            expires_ns=decision.expires_ns,
            recording=session.recording if session else m.Recording.OFF,
            decision=decision,
        )
        data = m.encode(published)
        self._sockets.decisions.send(data)
        self._sockets.monitor.send(data)
        return published

    def status(self, session: Session | None, health: Health) -> None:
        self._sockets.monitor.send(m.encode(status_of(session, health)))

    def preview(self, frame: Frame, session: Session) -> None:
        if (now_s := time.monotonic()) < self._preview_after_s.get(frame.view, 0):
            return
        self._preview_after_s[frame.view] = now_s + PREVIEW_EVERY_S
        pixels, area = session.search_area(frame), session.loaded.views[frame.view].area_at(frame.pose)
        header = m.PreviewHeader(
            view=frame.view,
            time_ns=frame.time_ns,
            rows=pixels.shape[0],
            columns=pixels.shape[1],
            gantry_deg=frame.pose.gantry_deg,
            isocentre_px=frame.pose.isocentre_px,
            session=session.loaded.session,
            left_px=area.left_px,
            top_px=area.top_px,
        )
        self._sockets.monitor.send(m.encode(header, pixels))


def status_of(session: Session | None, health: Health) -> m.Status:
    exposures_per_s, latency_ms = health.recent()
    return m.Status(
        sent_ns=time.time_ns(),
        loaded=session.loaded if session else None,
        recording=session.recording if session else m.Recording.OFF,
        counters=health.counters,
        exposures_per_s=exposures_per_s,
        latency_ms=latency_ms,
        problem=health.problem or (session.problem if session else ""),
        following=bool(session and session.following),
    )
