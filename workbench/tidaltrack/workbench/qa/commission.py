"""Play the commissioning sessions to a private daemon, and write the report."""

import platform
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from tidaltrack.protocol.connection import Daemon
from tidaltrack.protocol.decision import LIFETIME_NS, Decision
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.daemon.readiness import check_room, lacking_words
from tidaltrack.runtime.settings import lead_words, read_settings
from tidaltrack.runtime.target.couch import PlannedPhase
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.workbench import live
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.track import NO_DECISION, Track
from tidaltrack.workbench.qa.checks import Result, check_report_name, write_results
from tidaltrack.workbench.qa.rig import BREATHING_S, Rig, Run, clearest_path
from tidaltrack.workbench.qa.trials import NEEDS_GANTRY, TRIALS
from tidaltrack.workbench.simulate.as_planned import check_same_plan
from tidaltrack.workbench.simulate.breathing import USUAL_BREATH_MM, Breathing, Stroke, recorded, usual_stroke
from tidaltrack.workbench.simulate.conditions import Conditions, Posture, turns
from tidaltrack.workbench.simulate.gantry import SET_UP_S
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import write_session

TITLE = "Commissioning report"
SIMULATED = (
    "The images are simulated from the planning CT and the room file. They test the software and this computer, "
    "not the imager, the room file or the accuracy on a patient. Run tidaltrack daily-check for the room."
)


class Scope:
    """What to test, checked before any time is spent. `room` is simulated in place of the bundle's own."""

    def __init__(
        self,
        out: Path,
        only: Sequence[str],
        settings_file: Path | None,
        room: Mapping[str, View] | None,
        trace: Path | None,
    ) -> None:
        wanted = {name.strip().lower() for name in only}
        if unknown := wanted - TRIALS.keys():
            raise InputError(f'There is no test "{min(unknown)}". Give --only one of: {", ".join(TRIALS)}.')
        self.wanted = wanted
        self.out, self.room, self.trace = check_report_name(out, TITLE), room, trace
        self.settings_file, self.settings = settings_file, read_settings(settings_file)
        if settings_file:
            self.settings = structs.replace(self.settings, daemon=self.settings.daemon.beside(settings_file))
        self.breathing(Stroke(np.zeros(3), USUAL_BREATH_MM), turns(room or {}))

    def breathing(self, stroke: Stroke, gantry: bool) -> Breathing | None:
        return recorded(self.trace, stroke, SET_UP_S * gantry + BREATHING_S) if self.trace else None


def commission(
    bundle: Bundle, patient: Patient, scope: Scope, on_progress: Callable[[str, float], None]
) -> list[Result]:
    """Never a daemon that is in use: simulated images must not reach a real beam."""
    tracking, settings = bundle.manifest.tracking, scope.settings.for_patient(bundle.manifest.tracking)
    stroke = _as_planned(usual_stroke(patient), tracking)
    room = scope.room or {name: view.geometry for name, view in tracking.views.items()}
    trace, gantry = scope.breathing(stroke, turns(room)), clearest_path(tracking) if turns(room) else None
    possible = [name for name in TRIALS if gantry or name not in NEEDS_GANTRY]
    if unfit := scope.wanted.difference(possible):
        raise InputError(f'The test "{min(unfit)}" needs a view on the gantry, and this room has none. Leave it out.')
    trials = [name for name in possible if name in scope.wanted or not scope.wanted]
    check_same_plan(bundle.folder, tracking, patient)
    _check_same_views(bundle, room)
    check_room(bundle, settings)
    scene = Scene(patient, room, Posture())
    with live.running_daemon(bundle.folder, scope.settings_file) as daemon:
        rig = Rig(partial(_play, daemon, scene, on_progress), tracking.planned_mm, stroke, trace, gantry)
        results = [TRIALS[name](rig) for name in trials]
    left_out = [name for name in possible if name not in trials]
    facts = {
        "Patient": tracking.identity.patient_id,
        "Target": tracking.identity.target,
        "Bundle": f"{bundle.id}, {bundle.manifest.precision} on {bundle.manifest.backend}",
        "Computer": platform.node(),
        "Window": settings.window.words_with_source,
        "Lead": lead_words(settings.lead_ms, *settings.delays_ms),
        "Settings": scope.settings_file.name if scope.settings_file else "the defaults",
        "Daemon's room": Path(settings.daemon.room).name if settings.daemon.room else "not in the settings",
        "Breathing": scope.trace.name if scope.trace else "made up",
    }
    caveats = [f"This is not a whole commissioning. Left out: {', '.join(left_out)}."] if left_out else []
    if words := lacking_words(settings):
        caveats.append(f"These settings are not complete. {words}")
    if gantry:
        start, set_up, end = gantry.at([0, SET_UP_S, SET_UP_S + BREATHING_S])
        caveats.append(
            f"Each session opens with a set-up arc from {start:g}° to {set_up:g}°, and is judged as the gantry turns "
            f"on towards {end:g}°. Where it can, that arc avoids angles at which training cannot see the tumour."
        )
        caveats += [f"View {name}. {words}" for name, view in tracking.views.items() for words in view.poor_sectors]
    subtitle = "Simulated sessions through a live daemon"
    write_results(scope.out, TITLE, subtitle, results, facts, [*caveats, SIMULATED])
    return results


def beam_on_s(arrivals: Sequence[tuple[Decision, int]], start_ns: int) -> Floats:
    """An open decision allows the beam from its arrival until it expires or the next one comes."""
    ends_ns = [arrived_ns for _, arrived_ns in arrivals[1:]] + [arrivals[-1][1] + LIFETIME_NS]
    spans: list[list[int]] = []
    for (decision, arrived_ns), next_ns in zip(arrivals, ends_ns, strict=True):
        if decision.gate and arrived_ns < decision.expires_ns:
            if not spans or spans[-1][1] < arrived_ns:
                spans.append([arrived_ns, arrived_ns])
            spans[-1][1] = min(next_ns, decision.expires_ns)
    return (np.array(spans, np.int64).reshape(-1, 2) - start_ns) / 1e9


def _as_planned(stroke: Stroke, tracking: Tracking) -> Stroke:
    """Placed so that the patient is well set up, whichever phase the plan is on."""
    phase = PlannedPhase.of(tracking)
    exhaled_mm = phase.position_mm - tracking.planned_mm - phase.depth * stroke.inhaling_mm
    return stroke if stroke.held else replace(stroke, exhaled_mm=exhaled_mm)


def _check_same_views(bundle: Bundle, room: Mapping[str, View]) -> None:
    views = bundle.manifest.tracking.views
    trained = {name: (view.geometry.shape, view.geometry.on_gantry) for name, view in views.items()}
    if {name: (view.shape, view.on_gantry) for name, view in room.items()} != trained:
        raise InputError(
            f"The room has other views or image sizes than {bundle.folder}. "
            "Fit the model to it with `export --room`, or train again."
        )


def _play(
    daemon: Daemon,
    scene: Scene,
    on_progress: Callable[[str, float], None],
    name: str,
    breathing: Breathing,
    conditions: Conditions,
) -> Run:
    """The images are made first, so that making them takes no time from the daemon."""
    arrivals: list[tuple[Decision, int]] = []

    def note(decision: Decision) -> None:
        arrivals.append((decision, time.time_ns()))
        on_progress(name, (1 + 2 * (arrivals[-1][1] - arrivals[0][1]) / 1e9 / conditions.seconds) / 3)

    with tempfile.TemporaryDirectory(prefix="tidaltrack-qa-") as scratch:
        files = write_session(
            Path(scratch, "session"), scene, breathing, conditions, lambda share: on_progress(name, share / 3)
        )
        session = open_session(files.frame_options, [files.frame_times], [files.markers])
        live.replay(session, daemon, live.fresh_session(daemon), Path(scratch, "track.csv"), note)
        history = read_history(Path(scratch, "track.csv"), files.truth)
    return Run(history, beam_on_s(arrivals, _start_ns(history.track, arrivals)))


def _start_ns(track: Track, arrivals: Sequence[tuple[Decision, int]]) -> int:
    """The wall clock at the session's time 0, from the first exposure that was answered."""
    first_s = next(
        time_s for time_s, reasons in zip(track.time_s, track.reasons, strict=True) if NO_DECISION not in reasons
    )
    return next(decision.exposure_ns for decision, _ in arrivals if decision.exposure_ns) - round(float(first_s) * 1e9)
