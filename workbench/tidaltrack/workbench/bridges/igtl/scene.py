"""What a viewer may show at a given moment. It does no I/O and reads no clock.

A viewer keeps the last message of each device on its screen for ever, so whatever has expired must be overwritten.
"""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import msgspec
import numpy as np

from tidaltrack.protocol.client import judge
from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.messages import Loaded, Published, Status
from tidaltrack.workbench.bridges.igtl import codec
from tidaltrack.workbench.bridges.igtl.codec import Message
from tidaltrack.workbench.bridges.igtl.ras import Ras

NOWHERE_MM = np.full(3, 10_000.0)  # a TRANSFORM cannot say "unknown", and a viewer cannot draw NaN
IMAGE_LIFETIME_NS = 1_000_000_000
HEARTBEAT_NS = 250_000_000


class Now(NamedTuple):
    wall_ns: int
    steady_ns: int  # monotonic, so that silence shows even when the wall clock has been set back


@dataclass(frozen=True)
class _Heard:
    published: Published
    steady_ns: int


@dataclass(frozen=True)
class _Picture:
    message: Message
    blank: Message
    steady_ns: int
    session: str


class Scene:
    def __init__(self, patient_id: str | None) -> None:
        """Without a patient it keeps to the first that it sees, whose CT is the one that a viewer has open."""
        self._patient_id = patient_id
        self._loaded: Loaded | None = None
        self._ras: Ras | None = None
        self._latest: _Heard | None = None
        self._located: _Heard | None = None  # the decision whose position stands
        self._pictures: dict[str, _Picture] = {}

    def add(self, message: Published | Status | Preview, now: Now) -> None:
        if isinstance(message, Published):
            if self._patient_id is None and message.identity:
                self._patient_id = message.identity.patient_id
            self._latest = _Heard(message, now.steady_ns)
            if not (self._located and _adds_nothing(message, self._located.published)):
                self._located = self._latest
        elif isinstance(message, Status):
            self._loaded, self._ras = message.loaded, None
            if message.loaded and (isocentre_mm := message.loaded.identity.isocentre_mm):
                self._ras = Ras.of(isocentre_mm, message.loaded.exhale_direction)
        else:
            self._add_preview(message, now)

    def forget_decisions(self) -> None:
        self._latest = self._located = None

    def messages(self, now: Now) -> list[Message]:
        """The latest of every device."""
        latest, reasons = self._judge(self._latest, now)
        located = self._judge(self._located, now)[0] if latest else None
        why_not = self._why_not(latest, located) if latest else reasons
        beat_ns = now.wall_ns - now.wall_ns % HEARTBEAT_NS
        if self._latest:  # time never runs backwards as a decision expires
            beat_ns = max(beat_ns, min(self._latest.published.expires_ns, now.wall_ns))
        gate_ns = latest.decision.time_ns if latest else beat_ns
        gate = "OPEN" if latest and latest.decision.gate and not reasons else f"HELD: {', '.join(reasons)}"

        status: dict[str, object] = {"position": "none", "why": why_not}
        time_ns, position_mm, predicted_mm = gate_ns, None, None
        if located and self._loaded and not why_not:
            decision = located.decision
            time_ns, position_mm, predicted_mm = decision.time_ns, decision.position_mm, decision.predicted_mm
            status = {
                "position": "replay" if located.replay else "live",
                "expires": datetime.fromtimestamp(located.expires_ns / 1e9).astimezone().isoformat("T", "milliseconds"),
                "position_uncertainty_mm": _rounded(decision.position_uncertainty_mm),
                "uncertainty_mm": _rounded(decision.uncertainty_mm),
                "lead_ms": self._loaded.lead_ms,
            }
        session = latest.session if latest else None
        return [
            Message("STRING", "Gate", gate_ns, codec.string(gate)),
            Message("STRING", "Status", time_ns, codec.string(json.dumps(status))),
            Message("TRANSFORM", "Position", time_ns, self._transform(position_mm)),
            Message("TRANSFORM", "Forecast", time_ns, self._transform(predicted_mm)),
            *(
                each.message
                if each.session == session and now.steady_ns - each.steady_ns < IMAGE_LIFETIME_NS
                else each.blank
                for each in self._pictures.values()
            ),
        ]

    def _judge(self, heard: _Heard | None, now: Now) -> tuple[Published | None, tuple[str, ...]]:
        """By a client's own rules. A viewer has only the CT, which serves any of the patient's plans."""
        published = heard.published if heard and now.steady_ns - heard.steady_ns <= LIFETIME_NS else None
        identity = (published and published.identity) or Identity("", "", "")
        permit = judge(published, msgspec.structs.replace(identity, patient_id=self._patient_id), now.wall_ns)
        return permit.published, permit.reasons

    def _why_not(self, latest: Published, located: Published | None) -> tuple[str, ...]:
        if not self._loaded or self._loaded.session != latest.session:
            return ("starting",)
        if not self._ras:
            return ("no_isocentre",)
        reasons = latest.tracked.reasons
        if located and located.decision.position_mm and not any(each.rule.taints for each in reasons):
            return ()
        return tuple(map(str, reasons)) or ("expired",)

    def _transform(self, point_mm: Point | None) -> bytes:
        return codec.transform(self._ras.from_room(point_mm) if self._ras and point_mm else NOWHERE_MM)

    def _add_preview(self, preview: Preview, now: Now) -> None:
        header, loaded = preview.header, self._loaded
        if not (loaded and self._ras and header.session == loaded.session):
            return
        unplaced = loaded.views[header.view].geometry.on_gantry and header.pose.gantry_deg is None
        old = now.wall_ns - header.time_ns > IMAGE_LIFETIME_NS
        if unplaced or old or loaded.identity.patient_id != self._patient_id:
            return
        if len(device := f"View {header.view}") > codec.NAME_BYTES:
            device = f"View #{list(loaded.views).index(header.view) + 1}"
        placing = self._ras.placing(header, loaded)
        message = Message("IMAGE", device, header.time_ns, codec.image(preview.pixels, placing))
        blank = replace(message, content=codec.image(np.zeros_like(preview.pixels), placing))
        self._pictures[device] = _Picture(message, blank, now.steady_ns, header.session)


def _adds_nothing(new: Published, old: Published) -> bool:
    """Until there is a forecast, the decisions between two exposures have no position, though the last one stands."""
    decision = new.decision
    unchanged = new.session == old.session and set(decision.reasons) <= set(old.decision.reasons)
    return unchanged and decision.exposure_ns is None and not decision.sightings and decision.position_mm is None


def _rounded(mm: float | None) -> float | None:
    return None if mm is None else round(mm, 2)
