"""Follow the daemon's feed, and tell each page what is new since it last asked."""

import threading
import time
from collections import deque
from typing import Any

from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import LIFETIME_NS, Decision, Sighting
from tidaltrack.protocol.messages import Loaded, Published, Status
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.monitor.banner import PATIENCE_NS, Banner, banner
from tidaltrack.workbench.monitor.couch import correction, off_plan_words
from tidaltrack.workbench.monitor.faults import FaultLog
from tidaltrack.workbench.monitor.history import SPAN_S, History
from tidaltrack.workbench.monitor.pictures import Backdrop, backdrop, picture
from tidaltrack.workbench.monitor.readouts import Readout, readouts

WAIT_S = 0.2  # for news, before a page is told that there is none


class _Session:
    """All that is shown of one session but its faults. It is dropped whole when the daemon's session changes."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.history = History()
        self.imaged = False
        self.loaded: Loaded | None = None
        self.backdrops: dict[str, Backdrop] = {}
        self.readouts: list[Readout] = []
        self.problem = ""
        self.status_serial = 0
        self.sightings: deque[tuple[int, str, Sighting]] = deque(maxlen=64)
        self.previews: dict[str, tuple[int, Preview, Sighting | None]] = {}

    def add_decision(self, serial: int, decision: Decision) -> None:
        self.imaged |= bool(decision.sightings)
        self.history.add(serial, decision, self.imaged)
        if decision.exposure_ns is not None:
            self.sightings.extend((decision.exposure_ns, *each) for each in decision.sightings.items())
            # A frame that waits for a partner is answered after its preview.
            for _, preview, sighting in list(self.previews.values()):
                if sighting is None and abs(decision.exposure_ns - preview.header.time_ns) <= SAME_EXPOSURE_NS:
                    self.add_preview(serial, preview)

    def add_status(self, serial: int, status: Status, decision: Decision) -> None:
        self.imaged |= status.counters.frames > 0  # perhaps before the monitor started
        if status.loaded and not self.loaded:
            self.loaded = status.loaded
            self.backdrops = {name: backdrop(view) for name, view in status.loaded.views.items()}
        self.readouts, self.problem = readouts(status, decision, self.history), status.problem
        self.status_serial = serial

    def add_preview(self, serial: int, preview: Preview) -> None:
        """An outline is drawn only on the image that it was found in."""
        header = preview.header
        own = (
            sighting
            for time_ns, view, sighting in reversed(self.sightings)
            if view == header.view and abs(time_ns - header.time_ns) <= SAME_EXPOSURE_NS
        )
        self.previews[header.view] = serial, preview, next(own, None)


class Watch:
    """One thread adds messages; the pages' threads ask for news."""

    def __init__(self, address: str) -> None:
        self._changed = threading.Condition()
        self._serial = 0  # of the latest message
        self._banner_serial = 0  # of the latest one that a page must not wait for
        self._session, self._faults = _Session(None), FaultLog()
        self._latest: Published | None = None
        self._heard_ns = 0
        self._why_silent = (
            f"Nothing has come from a daemon at {address}. Is `tidaltrack serve` running, and does it need --keys?"
        )

    def add(self, message: Published | Status | Preview) -> None:
        with self._changed:
            self._serial += 1
            session = self._session
            if isinstance(message, Published):
                if message.session != session.name:
                    self._session = _Session(message.session)
                self._session.add_decision(self._serial, message.tracked)
                self._faults.add(message, self._session.imaged)
                self._set_latest(message)
            elif isinstance(message, Preview):
                if message.header.session == session.name:
                    session.add_preview(self._serial, message)
            elif self._latest and (message.loaded.session if message.loaded else None) == session.name:
                session.add_status(self._serial, message, self._latest.tracked)

    def add_unreadable(self, cause: str) -> None:
        """It may have been a hold, so the decision before it no longer counts."""
        with self._changed:
            self._serial += 1
            self._why_silent = f"Cannot read the daemon's messages: {cause}. Use the same release of both."
            self._set_latest(None)

    def news(self, after: int) -> dict[str, Any]:
        """Waits briefly for a decision later than serial number `after`."""
        asked_ns = time.monotonic_ns()
        with self._changed:
            self._changed.wait_for(lambda: self._banner_serial > after, WAIT_S)
            session, latest, now_ns, steady_ns = self._session, self._latest, time.time_ns(), time.monotonic_ns()
            loaded, heard_ago_ns = session.loaded, steady_ns - self._heard_ns
            move_mm = latest.tracked.couch_correction_mm if latest else None
            shown = Banner("silent", self._why_silent)
            if latest:
                shown = banner(latest, now_ns, heard_ago_ns, session.imaged, off_plan_words(move_mm, loaded))
            silent_ns = heard_ago_ns - LIFETIME_NS
            previews = {view: each[1:] for view, each in session.previews.items() if each[0] > after}
            news: dict[str, Any] = {
                "serial": self._serial,
                "now_s": now_ns / 1e9,
                "span_s": SPAN_S,
                "waited_ms": (steady_ns - asked_ns) / 1e6,
                "patience_ms": PATIENCE_NS / 1e6,
                "banner": shown,
                "couch": correction(move_mm, loaded, latest.decision.reasons if latest else ()),
                "session": session.name,
                "identity": latest and latest.identity,
                "bundle": latest and latest.bundle,
                "samples": [sample for sample in session.history.samples if sample.serial > after],
            }
            if session.status_serial > after or shown.state == "silent":
                news["faults"] = self._faults.entries(silent_ns / 1e9 if silent_ns > PATIENCE_NS else 0)
            if session.status_serial > after:
                news |= {"readouts": session.readouts, "problem": session.problem}
                if loaded:
                    news["setup"] = {
                        "planned_mm": loaded.planned_mm,
                        "window_mm": loaded.window_mm,
                        "lead_s": loaded.lead_ms / 1000,
                        "delays_s": [(ms or loaded.lead_ms) / 1000 for ms in (loaded.beam_on_ms, loaded.beam_off_ms)],
                        "views": session.backdrops,
                    }
        if loaded:
            news["pictures"] = {view: picture(loaded, *each) for view, each in previews.items()}
        return news

    def _set_latest(self, published: Published | None) -> None:
        self._latest, self._heard_ns, self._banner_serial = published, time.monotonic_ns(), self._serial
        self._changed.notify_all()
