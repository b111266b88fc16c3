"""Sessions whose every figure is known, as a daemon would have decided and recorded them."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from msgspec.structs import replace

from tests.spot import GOOD, IDENTITY, PLANNED_MM, ROOM
from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.dose import Dose
from tidaltrack.protocol.manifest import Identity, SearchArea, Tracking, TrainedView
from tidaltrack.protocol.messages import Beam, Counters, Published, Recording
from tidaltrack.runtime.inputs.events import DroppedFrame, Frame
from tidaltrack.runtime.recording.items import Closing, Opening
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.files.track import Setup, write_track

EPOCH_NS = 1_767_225_600 * 10**9  # 2026-01-01
LEAD_S, RECOVERY_S, OPENS_WITHIN_MM = 0.4, 0.5, 2.0
DIRECTION = np.array([0.0, -0.96, 0.28])


@dataclass(frozen=True)
class Made:
    seconds: float = 60
    rate_hz: float = 15
    period_s: float = 4
    breath_mm: float = 10
    drift_mm_per_min: tuple = (0, 0, 0)
    set_up_mm: tuple = (0, 0, 0)
    size_ratio: float | None = None
    faults: tuple = ()  # of (start, end, hold); with a stale image, none comes
    beam: tuple | None = None  # what the machine reports, as (start, end)
    set_back: tuple = (np.inf, 0)  # when, and by how much; negative is forward
    dropped: tuple = ()  # of (start, end), in which the daemon answers no exposure
    dose: Dose | None = None  # of each frame; without it, a recording has no frames
    day: int = 0
    identity: Identity = IDENTITY
    replay: bool = False
    lacks: tuple = ()  # the holds of a daemon that was not told enough to permit a beam
    latency_s: float = 0.012
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)

    def offset_mm(self, time_s):
        depth_mm = self.breath_mm * np.sin(np.pi * np.asarray(time_s) / self.period_s) ** 4
        drift_mm = np.multiply.outer(time_s, self.drift_mm_per_min) / 60
        return np.multiply.outer(depth_mm, DIRECTION) + drift_mm + self.set_up_mm

    def ns(self, time_s, read_s=None):
        back_s = self.set_back[1] * ((time_s if read_s is None else read_s) >= self.set_back[0])
        return EPOCH_NS + round((self.day * 86400 + time_s - back_s) * 1e9)

    def moments(self):
        """Each exposure, and a tick whenever 40 ms pass with no decision."""
        for exposed_s in np.arange(round(self.seconds * self.rate_hz)) / self.rate_hz:
            yield exposed_s, True
            yield from ((exposed_s + later_s, False) for later_s in np.arange(0.04, 1 / self.rate_hz - 0.005, 0.04))

    def decisions(self):
        held = ()
        for time_s, exposed in self.moments():
            present = [hold for start_s, end_s, hold in self.faults if start_s <= time_s + 1e-9 < end_s]
            past = [hold for _, end_s, hold in self.faults if end_s <= time_s + 1e-9 < end_s + RECOVERY_S]
            exposed &= Hold.STALE_IMAGE not in present
            exposed &= not self.is_dropped(time_s)
            decision = Decision(time_ns=self.ns(time_s), exposure_ns=self.ns(time_s) if exposed else None)
            if present:
                held = tuple(dict.fromkeys([Hold.STALE_IMAGE, *present]))
                yield time_s, replace(decision, reasons=held, sightings=self._seen(exposed, fault=present[0]))
                continue
            now_mm, later_mm = self.offset_mm([time_s, time_s + LEAD_S])
            sparse = not exposed and self.rate_hz < 3
            if exposed or sparse or not held:  # between exposures the gate may close
                held = () if np.linalg.norm(later_mm) <= OPENS_WITHIN_MM else (Hold.OUTSIDE_WINDOW,)
                held = (*past[:1], Hold.RECOVERING) if past else held
            yield (
                time_s,
                replace(
                    decision,
                    sightings=self._seen(exposed, pixel=(1, 2), confidence=0.9, size_ratio=self.size_ratio),
                    mode=Mode.MARKERS if sparse else Mode.STEREO,
                    position_mm=tuple((now_mm + PLANNED_MM).tolist()),
                    predicted_mm=tuple((later_mm + PLANNED_MM).tolist()),
                    margin_mm=0.5,
                    couch_correction_mm=tuple(-float(each) for each in self.set_up_mm) if time_s > 6 else None,
                    may_follow=not past,
                    gate=not held,
                    reasons=held,
                ),
            )

    def is_dropped(self, time_s):
        return any(start_s <= time_s < end_s for start_s, end_s in self.dropped)

    def beam_s(self):
        """The last exposure ends the session."""
        beam = np.minimum(self.gate_s() + self.settings.delays_s, self.seconds - 1 / self.rate_hz)
        return np.diff(beam).clip(0).sum()

    def gate_s(self):
        time_s, gate = np.array([(time_s, each.gate) for time_s, each in self.decisions()]).T
        return np.append(time_s, self.seconds)[np.flatnonzero(np.diff([0, *gate, 0]))].reshape(-1, 2)

    def opening(self):
        views = {name: TrainedView(view, SearchArea(0, 0, 1, (8, 8)), GOOD) for name, view in ROOM.items()}
        tracking = Tracking(self.identity, PLANNED_MM, "default", views)
        return Opening(
            tidaltrack="0", session="s", bundle="b", tracking=tracking, settings=self.settings, replay=self.replay
        )

    def track(self, path):
        with write_track(path, list(ROOM), None, Setup.of(self.opening().loaded())) as track:
            for _, item in self._in_order([*self._frames(), *self.decisions()]):
                track.add(item) if isinstance(item, Decision) else track.add_frame(item, None)
        return path

    def recording(self, path, switch=lambda time_ns, on: Beam(time_ns=time_ns, on=on)):
        items = [*self._frames(), *((time_s, self.published(decision)) for time_s, decision in self.decisions())]
        for span in self.beam if self.beam is not None else ():
            items += [(at_s + 0.001, switch(self.ns(at_s), on)) for at_s, on in zip(span, (True, False), strict=True)]
        recorder = Recorder(path, self.opening())
        for _, item in self._in_order(items):
            recorder.add(item)
        recorder.add(Closing(counters=Counters()))
        recorder.close()
        return path

    def _in_order(self, items):
        return sorted(items, key=lambda pair: pair[0])

    def _frames(self):
        for time_s, view in product([at_s for at_s, exposed in self.moments() if exposed and self.dose], ROOM):
            if self.is_dropped(time_s):
                yield time_s, DroppedFrame(self.ns(time_s), view, self.dose)
            else:
                yield time_s, Frame(self.ns(time_s), view, np.zeros((1, 1), "u2"), dose=self.dose)

    def _seen(self, exposed, **fields):
        return dict.fromkeys(ROOM if exposed else (), Sighting(**fields))

    def published(self, decision):
        late_ns = round(self.latency_s * 1e9)
        if dry_run := (Hold.REPLAY,) if self.replay else self.lacks:
            decision = replace(decision, gate=False, reasons=(*dry_run, *decision.reasons))
        stamps = {"sent_ns": decision.time_ns + late_ns, "expires_ns": decision.expires_ns}
        decision = replace(decision, time_ns=decision.time_ns + late_ns - 10**6)  # ticks came meanwhile
        whose = {"session": "s", "identity": self.identity, "bundle": "b"}
        return Published(sequence=0, recording=Recording.ON, decision=decision, **stamps, **whose)
