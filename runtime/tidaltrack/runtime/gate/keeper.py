"""Make each decision: forecast from what is known, measure that against the window, and step the gate."""

import math

from msgspec.structs import replace

from tidaltrack.protocol.decision import Decision, Hold, Mode
from tidaltrack.protocol.geometry import Point, as_point
from tidaltrack.runtime.estimate.estimator import State
from tidaltrack.runtime.evidence.beam import BeamWatch
from tidaltrack.runtime.forecast.forecaster import Forecast
from tidaltrack.runtime.gate.foresight import Foresight
from tidaltrack.runtime.gate.machine import Evidence, Gate, margin_mm, step
from tidaltrack.runtime.gate.outlook import Outlook
from tidaltrack.runtime.knowledge import Knowledge
from tidaltrack.runtime.settings import Settings


class Keeper:
    def __init__(self, known: Knowledge, planned_mm: Point, settings: Settings) -> None:
        self.gate, self.beam = Gate(), BeamWatch(settings)
        self._known, self._settings = known, settings
        self._foresight = Foresight(known.forecaster, planned_mm, settings)

    def decide(self, now_ns: int, now_s: float, arrived_s: float, measured: bool) -> Decision:
        """The latest exposure came at `arrived_s`, and `measured` says that its fix is new."""
        known, freshness = self._known, self._known.freshness
        faults, fresh, outlook = known.faults(now_s) | self.beam.faults(now_s), measured, None
        decision = Decision(time_ns=now_ns, couch_correction_mm=known.set_up.move_mm(now_s))
        if fix := known.usable_fix(now_s, measured):
            # The beam's delays already hold the images', so a tick looks no further ahead than an exposure would.
            state = fix.state
            for_s = state.time_s if measured else max(state.time_s, now_s - freshness.delay_s)
            ahead = self._foresight.look(for_s, freshness.late_s, self.beam.starts_s, state, measured)
            recent = measured or freshness.recent(state.time_s, now_s)
            if isinstance(ahead, Hold):
                faults.add(ahead)
            elif ahead and (recent or ahead[0].uses_markers):
                forecast, outlook = ahead
                fresh |= freshness.sparse and known.new_markers and forecast.uses_markers
                decision = self._with_forecast(decision, state, forecast, outlook, for_s)
            if recent:
                decision = replace(decision, mode=fix.mode)
            if measured:
                position_mm = as_point(state.position_mm)
                decision = replace(decision, position_mm=position_mm, position_uncertainty_mm=state.bound95_mm)
        evidence = Evidence(
            time_s=now_s,
            faults=faults,
            anchored_s=freshness.anchored_s,
            fresh=fresh,
            outlook=outlook,
            set_up=known.set_up.hold,
            imaged=math.isfinite(arrived_s),
        )
        self.gate = step(self.gate, evidence, self._settings)
        self.beam.follow(freshness.delays_from_s(max(now_s, arrived_s)), self.gate.open)
        known.decided()
        return replace(decision, gate=self.gate.open, reasons=self.gate.reasons)

    def _with_forecast(
        self, decision: Decision, state: State, forecast: Forecast, outlook: Outlook, for_s: float
    ) -> Decision:
        """Between exposures the position is a forecast too, and takes on its error over the lead."""
        carried_mm = forecast.bound95_mm * min(1.0, (for_s - state.time_s) / (self._settings.lead_ms / 1000))
        return replace(
            decision,
            mode=Mode.MARKERS,
            position_mm=as_point(forecast.position_mm),
            position_uncertainty_mm=math.hypot(state.bound95_mm, carried_mm),
            predicted_mm=as_point(forecast.predicted_mm),
            uncertainty_mm=math.hypot(forecast.bound95_mm, state.depth95_mm),
            margin_mm=margin_mm(outlook.whole_bound95_mm, self._settings.margin),
        )
