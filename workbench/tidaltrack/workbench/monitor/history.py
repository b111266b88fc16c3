"""The recent decisions of one session: the motion, the size, and how the forecast and the gate did."""

import math
from collections import deque

import msgspec
import numpy as np

from tidaltrack.protocol.decision import LIFETIME_NS, Decision, Mode
from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.workbench.evaluate.accuracy import KNOWN_DEPTH_MM
from tidaltrack.workbench.evaluate.beam import beam_of_spans
from tidaltrack.workbench.evaluate.reasons import present_faults
from tidaltrack.workbench.evaluate.size import lasting_ratio
from tidaltrack.workbench.evaluate.spans import joined, lengths_s

SPAN_S = 30.0
LONGEST_GAP_S = 0.25  # measured positions further apart say nothing of the time between them


class Sample(msgspec.Struct, frozen=True):
    serial: int
    time_s: float
    measured_mm: Point | None  # only at an exposure in which the tumour was seen
    in_3d: bool
    predicted_mm: Point | None
    permit: bool  # for the beam that the machine delivers, gated or following
    fault: bool
    size_ratio: float | None


def in_3d(decision: Decision) -> bool:
    """Whether the images give its position's depth: from two views at once, or from one that has turned enough."""
    known = decision.position_uncertainty_mm is not None and decision.position_uncertainty_mm <= KNOWN_DEPTH_MM
    return decision.mode is Mode.STEREO or (decision.mode is Mode.GANTRY and known)


class History:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=10_000)
        self.located: Decision | None = None  # the latest with a position
        self._first_image_s, self._last_image_s = math.inf, -math.inf

    def add(self, serial: int, decision: Decision, imaged: bool = True, following: bool = False) -> None:
        time_s = (decision.exposure_ns or decision.time_ns) / 1e9
        self.located = decision if decision.position_mm else self.located
        seen = any(sighting.pixel for sighting in decision.sightings.values())
        if decision.sightings:
            self._first_image_s, self._last_image_s = min(self._first_image_s, time_s), time_s
        gate = decision.may_follow if following else decision.gate, imaged and bool(present_faults(decision.reasons))
        measured_mm = decision.position_mm if seen else None
        self.samples.append(
            Sample(serial, time_s, measured_mm, in_3d(decision), decision.predicted_mm, *gate, decision.size_ratio)
        )
        while abs(time_s - self.samples[0].time_s) > SPAN_S:
            self.samples.popleft()

    def timeline(self, on_s: float, off_s: float) -> dict[str, Floats]:
        """Spans of time as the beam meets them, after its delays: with a decision, with a fault, and with the beam."""
        rows = np.reshape([(each.time_s, each.permit, each.fault) for each in self.samples], (-1, 3))
        start_s = np.maximum.accumulate(rows[:, 0])
        spans = np.column_stack([start_s, np.minimum(np.append(start_s, np.inf)[1:], start_s + LIFETIME_NS / 1e9)])
        return {
            "held": joined(spans) + off_s,
            "fault": joined(spans[rows[:, 2] > 0]) + off_s,
            "beam": beam_of_spans(joined(spans[rows[:, 1] > 0]), on_s, off_s),
        }

    def duty_cycle(self, on_s: float, off_s: float) -> float | None:
        """The beam's share of the time from the first image to the latest."""
        first_s = max(self._first_image_s, self.samples[0].time_s if self.samples else math.inf)
        if not (imaged_s := self._last_image_s - first_s) >= 1:
            return None
        beam = np.clip(self.timeline(on_s, off_s)["beam"] - off_s, first_s, self._last_image_s)
        return float(lengths_s(beam).sum() / imaged_s)

    def size_ratio(self) -> float:
        return lasting_ratio(
            [each.time_s for each in self.samples], [each.size_ratio or np.nan for each in self.samples]
        )

    def forecast_error_mm(self, lead_s: float) -> float | None:
        """The RMS distance of each forecast from where the tumour was then measured in 3D."""
        measured = np.array(sorted((s.time_s, *s.measured_mm) for s in self.samples if s.measured_mm and s.in_3d))
        forecast = np.array([(s.time_s + lead_s, *s.predicted_mm) for s in self.samples if s.predicted_mm])
        if not (len(measured) and len(forecast)):
            return None
        # A forecast before the first or after the last measurement falls in an endless gap.
        gaps_s = np.diff(measured[:, 0], prepend=-np.inf, append=np.inf)
        forecast = forecast[gaps_s[np.searchsorted(measured[:, 0], forecast[:, 0])] <= LONGEST_GAP_S]
        errors = [
            forecast[:, axis] - np.interp(forecast[:, 0], measured[:, 0], measured[:, axis]) for axis in (1, 2, 3)
        ]
        return float(np.sqrt(np.square(errors).sum(axis=0).mean())) if len(forecast) else None
