"""What the commissioning tests play their sessions on. With a gantry, each session opens with a set-up arc."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tidaltrack.protocol.geometry import Floats, Point, Pose
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.files.track import Track
from tidaltrack.workbench.pages.charts import Chart, Series, Spans, line_chart
from tidaltrack.workbench.simulate.breathing import Breathing, Stroke
from tidaltrack.workbench.simulate.conditions import Conditions
from tidaltrack.workbench.simulate.gantry import SET_UP_S, GantryPath

PERIOD_S = 4.0  # of a regular breath
SETTLED_S = 8.0  # by when the forecast has learned a regular breath
BREATHING_S = 45.0  # the longest that a test goes on after the set-up arc
GANTRY_FRAME_RATE = 7.0  # the low end of a linac's fluoroscopy


@dataclass(frozen=True)
class Run:
    """What came of one session, on the session's clock."""

    history: History  # with its truth
    beam_on_s: Floats  # rows of (start, end): when a client would have allowed the beam, between exposures too

    @property
    def track(self) -> Track:
        return self.history.track

    def since(self, start_s: float) -> "Run":
        return replace(self, history=self.history.since(start_s))


@dataclass(frozen=True)
class Rig:
    player: Callable[[str, Breathing, Conditions], Run]  # the text names the session
    planned_mm: Point
    stroke: Stroke
    trace: Breathing | None = None  # in place of the made-up breathing
    gantry: GantryPath | None = None

    @property
    def set_up_s(self) -> float:
        return SET_UP_S if self.gantry else 0.0

    @property
    def settled_s(self) -> float:
        return max(self.set_up_s, SETTLED_S)

    def play(self, name: str, breathing: Breathing, conditions: Conditions) -> Run:
        """The whole session, with any set-up arc. The treatment beam's scatter follows that arc."""
        if self.gantry:
            conditions = replace(conditions, frame_rate=GANTRY_FRAME_RATE, gantry=self.gantry, beam_from_s=SET_UP_S)
        return self.player(name, breathing, conditions)


def clearest_path(tracking: Tracking) -> GantryPath:
    """The usual arcs, turned so that the tests fall where training can see the tumour, if it cannot everywhere."""
    usual, judged_s = GantryPath.usual(SET_UP_S + BREATHING_S), np.arange(SET_UP_S - 2, SET_UP_S + BREATHING_S)
    paths = [replace(usual, angle_deg=tuple(each + by for each in usual.angle_deg)) for by in range(0, 360, 5)]

    def hidden(path: GantryPath) -> list[bool]:
        """Most tests are short, so an early blind angle counts for more than any later ones."""
        verdicts = (view.verdict_at(Pose(at)) for at in path.at(judged_s) for view in tracking.views.values())
        return [verdict is None or verdict.blind for verdict in verdicts]

    return min(paths, key=hidden)


def motion_chart(rig: Rig, run: Run) -> Chart:
    track, axis = run.track, int(np.argmax(np.abs(rig.stroke.inhaling_mm)))
    lead_s, planned_mm = run.history.lead_s, rig.planned_mm[axis]
    series = [
        Series("Truth", track.time_s, run.history.tumour_at(track.time_s)[:, axis] - planned_mm, "grey"),
        Series("Measured", track.time_s, track.position_mm[:, axis] - planned_mm, "blue", "dots"),
        Series(
            "Forecast for that time", track.time_s + lead_s, track.predicted_mm[:, axis] - planned_mm, "orange", "dots"
        ),
    ]
    shaded = Spans("Gate open", run.beam_on_s)
    return line_chart(series, "Time, s", f"{'xyz'[axis]} from planned, mm", shaded=shaded)
