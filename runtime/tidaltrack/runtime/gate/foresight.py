"""Choose the moments that a decision answers for, given a beam that starts and stops with different delays.

The beam comes on one beam-on delay after the gate opens, unless the gate has closed again in time to stop it. So an
open gate answers for one beam-off delay ahead, or for the beam's start while that is still further off.
"""

import math

from tidaltrack.protocol.decision import LIFETIME_NS, Hold
from tidaltrack.protocol.geometry import Point
from tidaltrack.runtime.estimate.estimator import State
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.gate.outlook import Lookout, Outlook
from tidaltrack.runtime.settings import Settings

STEP_S = 0.25  # a tumour does not leave the window and come back between forecasts this close
REVOCABLE_S = LIFETIME_NS / 1e9  # a start this far beyond the beam-off delay can be called off by a later decision
ARRIVED_S = 0.2  # a start that is called off costs a whole delay, so it is aimed this long after the tumour's arrival


class Foresight:
    def __init__(self, forecaster: Forecaster, planned_mm: Point, settings: Settings) -> None:
        self._forecaster, self._lead_s = forecaster, settings.lead_ms / 1000
        self._on_s, self._off_s = settings.delays_s
        self._lookout = Lookout(planned_mm, settings.window, self._off_s)

    def look(
        self, for_s: float, late_s: float, starts_s: float | None, state: State, measured: bool
    ) -> tuple[Forecast, Outlook] | Hold | None:
        """The forecast for the lead, and the outlook for the beam. None while the forecaster learns.

        `starts_s` is when the beam of an open gate comes on, and `late_s` how much later than set this decision acts.
        """
        first_s, last_s = min(self._on_s, self._off_s), self._off_s + late_s
        steps = math.ceil((last_s - first_s) / STEP_S)
        running_s = [self._off_s, *(first_s + (last_s - first_s) * step / steps for step in range(steps)), last_s]
        start_s = self._on_s + late_s if starts_s is None else starts_s - for_s
        starting_s = [start_s] if start_s > last_s + 1e-6 else []
        revocable = start_s > last_s + REVOCABLE_S
        if revocable and starts_s is None:
            starting_s.append(max(last_s, start_s - ARRIVED_S))
        forecasts = {}
        for ahead_s in {self._lead_s, *running_s, *starting_s}:
            if (forecast := self._forecaster.forecast(for_s, ahead_s)) is None:
                return None
            if not math.isfinite(math.hypot(*forecast.position_mm, *forecast.predicted_mm, forecast.bound95_mm)):
                return Hold.NOT_A_NUMBER
            forecasts[ahead_s] = forecast
        running, starting = ([forecasts[ahead_s] for ahead_s in each] for each in (running_s, starting_s))
        return forecasts[self._lead_s], self._lookout.outlook(for_s, running, state, measured, starting, revocable)
