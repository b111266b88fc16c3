"""Follow the daemon's feed, and tell each page what is new since it last asked."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import LIFETIME_NS, Decision, Sighting
from tidaltrack.protocol.messages import Loaded, Published, Status
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.runtime.settings import Limits, lead_words
from tidaltrack.workbench.monitor.banner import SILENCE_NS, Banner, banner
from tidaltrack.workbench.monitor.couch import correction
from tidaltrack.workbench.monitor.faults import FaultLog
from tidaltrack.workbench.monitor.history import SPAN_S, History
from tidaltrack.workbench.monitor.pictures import picture, view_setup
from tidaltrack.workbench.monitor.readouts import Readout, readouts

RESEND_S = 0.25  # how often a banner that permits nothing is sent again


class _Session:
    """All that is shown of one session. It is dropped when the daemon's session changes."""

    def __init__(self, name: str | None, faults: FaultLog) -> None:
        self.name, self.faults = name, faults
        self.history = History()
        self.imaged = self.following = False
        self.loaded: Loaded | None = None
        self.setup: dict[str, Any] | None = None
        self.readouts: list[Readout] = []
        self.problem = ""
        self.status_serial = 0
        self.sightings: deque[tuple[int, str, Sighting]] = deque(maxlen=64)
        self.previews: dict[str, tuple[int, Preview, Sighting | None]] = {}
        self._unanswered: dict[str, Preview] = {}  # by view

    def add_decision(self, serial: int, published: Published) -> None:
        decision = published.tracked
        self.imaged |= bool(decision.sightings)
        self.history.add(serial, decision, self.imaged, self.following)
        self.faults.add(published, self.imaged, self.loaded.image_life_s if self.loaded else Limits().image_age_s)
        if decision.exposure_ns is not None:
            self.sightings.extend((decision.exposure_ns, *each) for each in decision.sightings.items())
            # A frame that waits for a partner is answered after its preview.
            for preview in list(self._unanswered.values()):
                if abs(decision.exposure_ns - preview.header.time_ns) <= SAME_EXPOSURE_NS:
                    self.add_preview(serial, preview)

    def add_status(self, serial: int, status: Status, decision: Decision) -> None:
        self.imaged |= status.counters.frames > 0  # perhaps before the monitor started
        if status.loaded and not self.loaded:
            self.loaded, self.setup = status.loaded, _setup(status.loaded)
        self.following = status.following
        self.readouts, self.problem = readouts(status, decision, self.history), status.problem
        self.status_serial = serial

    def add_preview(self, serial: int, preview: Preview) -> None:
        """An outline is drawn only on the image that it was found in, so a new image waits for its result."""
        header = preview.header
        own = (
            sighting
            for time_ns, view, sighting in reversed(self.sightings)
            if view == header.view and abs(time_ns - header.time_ns) <= SAME_EXPOSURE_NS
        )
        sighting, overdue = next(own, None), self._unanswered.pop(header.view, None)
        if sighting is None:
            self._unanswered[header.view] = preview
        if sighting or overdue or header.view not in self.previews:
            self.previews[header.view] = serial, preview, sighting


def _setup(loaded: Loaded) -> dict[str, Any]:
    lead = lead_words(loaded.lead_ms, loaded.beam_on_ms, loaded.beam_off_ms)
    return {
        "words": f"Window: {loaded.window.words_with_source}. Lead: {lead}. Bundle: {loaded.bundle}.",
        "planned_mm": loaded.planned_mm,
        "window_mm": loaded.window_mm,
        "window_offset_mm": loaded.window_offset_mm,
        "lead_s": loaded.lead_ms / 1000,
        "beam_off_s": loaded.delays_s[1],
        "views": {name: view_setup(view) for name, view in loaded.views.items()},
    }


class Watch:
    """One thread adds messages; the pages' threads read banners and updates."""

    def __init__(self, address: str) -> None:
        self._changed = threading.Condition()
        self._serial = 0  # of the latest message
        self._session = _Session(None, FaultLog())
        self._latest: Published | None = None
        self._received_ns = 0
        self._why_silent = (
            f"Nothing has come from a daemon at {address}. Is `tidaltrack serve` running, and does it need --keys?"
        )

    def add(self, message: Published | Status | Preview) -> None:
        with self._changed:
            self._serial += 1
            session = self._session
            if isinstance(message, Published):
                if message.session != session.name:  # its faults stay to be read until the next one begins
                    self._session = _Session(message.session, FaultLog() if message.session else session.faults)
                self._session.add_decision(self._serial, message)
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

    def banner(self) -> dict[str, Any]:
        """`clock_ms` is this process's monotonic clock, which the page relates to its own through `update`."""
        with self._changed:
            session, clock_ns, shown = self._session, time.monotonic_ns(), Banner("silent", self._why_silent)
            if self._latest:
                age_ns = clock_ns - self._received_ns
                shown = banner(self._latest, time.time_ns(), age_ns, session.imaged, session.following)
        return {"banner": shown, "session": session.name, "clock_ms": clock_ns / 1e6, "silence_ms": SILENCE_NS / 1e6}

    def banners(self) -> Iterator[dict[str, Any]]:
        """Each permit and each change as it comes, for ever."""
        seen, sent, sent_s = None, None, 0.0
        while True:
            with self._changed:
                if self._latest is seen:
                    self._changed.wait(RESEND_S)
                seen, current = self._latest, self.banner()
            shown: Banner = current["banner"]
            if shown.state == "open" or (shown.state, shown.words) != sent or time.monotonic() - sent_s >= RESEND_S:
                sent, sent_s = (shown.state, shown.words), time.monotonic()
                yield current

    def update(self, after: int) -> dict[str, Any]:
        """All but the banner, leaving out what a page had by serial number `after`."""
        with self._changed:
            session, latest, clock_ns = self._session, self._latest, time.monotonic_ns()
            loaded, silent_ns = session.loaded, clock_ns - self._received_ns - LIFETIME_NS
            decision = latest.tracked if latest else Decision(time_ns=0)
            previews = {view: each[1:] for view, each in session.previews.items() if each[0] > after}
            update: dict[str, Any] = {
                "serial": self._serial,
                "clock_ms": clock_ns / 1e6,
                "now_s": time.time(),
                "span_s": SPAN_S,
                "couch": correction(decision.couch_correction_mm, loaded, decision.reasons),
                "session": session.name,
                "following": session.following,
                "identity": latest and latest.identity,
                "samples": [sample for sample in session.history.samples if sample.serial > after],
                "faults": session.faults.entries(silent_ns / 1e9 if silent_ns > SILENCE_NS else 0),
            }
            if loaded:
                update["timeline"] = {k: v.tolist() for k, v in session.history.timeline(*loaded.delays_s).items()}
            if session.status_serial > after:
                update |= {"readouts": session.readouts, "problem": session.problem, "setup": session.setup}
        if loaded:
            update["pictures"] = {view: picture(loaded, *each) for view, each in previews.items()}
        return update

    def _set_latest(self, published: Published | None) -> None:
        self._latest, self._received_ns = published, time.monotonic_ns()
        self._changed.notify_all()
