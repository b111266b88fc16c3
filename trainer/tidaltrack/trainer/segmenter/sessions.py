"""Judge all the views together: run the whole tracker through simulated sessions, with markers and the beam on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Floats, Pose
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.verdict import SessionVerdict
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.imaging.evidence import evidence_of
from tidaltrack.runtime.imaging.pose import unseen
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.runtime.inputs.events import Frame, MarkerSample
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.tracker import Tracker
from tidaltrack.trainer.segmenter.area import GANTRY_POSES, Path
from tidaltrack.trainer.segmenter.day import draw_session
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.hardships import BEAM_SCATTER, ordinary
from tidaltrack.trainer.segmenter.held_out import prepared
from tidaltrack.trainer.segmenter.radiographs import radiographs
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.verdict import WRONG_MM, scores_of
from tidaltrack.trainer.threads import in_parallel

SCATTER_LEVEL = 0.3
MARKERS_AN_EXPOSURE, CHEST_LAG_S, CHEST_WANDER_MM = 3, 0.15, 0.5
BREATH_S, LEAST_STROKE_MM = 4.0, 12.0


class _Plan(NamedTuple):
    days: int
    rate_hz: float
    poses: int  # through which a gantry steps, at 6° a second
    a_pose: int  # exposures
    learning: int  # poses that are not scored


FIXED, GANTRY = _Plan(40, 12.0, 1, 48, 0), _Plan(3, 6.0, GANTRY_POSES, 4, GANTRY_POSES // 3)


def session_verdict(
    tracking: Tracking,
    scenes: Mapping[str, Sequence[Scene]],
    networks: Mapping[str, Finder],
    short: bool,
    rng: np.random.Generator,
) -> SessionVerdict:
    """`short` says that training had too few steps for a failure to mean much. Hidden angles are not scored."""
    plan = GANTRY if any(view.geometry.on_gantry for view in tracking.views.values()) else FIXED
    days = in_parallel(lambda own: list(_session(tracking, scenes, networks, plan, own)), rng.spawn(plan.days))
    errors_mm = np.array([error_mm for day in days for error_mm, _ in day] or [np.nan])
    used = [views for day in days for _, views in day]
    return SessionVerdict(
        within_2mm=float(np.mean(errors_mm < WRONG_MM)),
        wrong=float(np.mean(errors_mm >= WRONG_MM)),
        used={name: sum(name in views for views in used) / max(1, len(used)) for name in tracking.views},
        short=short,
    )


def _session(
    tracking: Tracking,
    scenes: Mapping[str, Sequence[Scene]],
    networks: Mapping[str, Finder],
    plan: _Plan,
    rng: np.random.Generator,
) -> Iterator[tuple[float, set[str]]]:
    """The error at each exposure, which is NaN without a position, and the views that it rests on."""
    path, first = next(iter(scenes.values()))[0].path, int(rng.integers(plan.poses))
    times_s = np.arange(plan.poses * plan.a_pose).reshape(plan.poses, -1) / plan.rate_hz
    amounts = ordinary(plan.a_pose) | {BEAM_SCATTER: np.full(plan.a_pose, SCATTER_LEVEL)}
    day, breathing_s, seen = draw_session(path, rng), rng.uniform(0, BREATH_S), dict[str, Sighting]()
    settings = Settings()
    forecaster = Forecaster(settings.lead_ms / 1000)
    tracker = Tracker(tracking, lambda frames: {each.view: seen[each.view] for each in frames}, forecaster, settings)
    for step, at_s in enumerate(times_s):
        pose = Pose(360 * ((first + step) % plan.poses) / plan.poses if plan is GANTRY else None)
        days, sightings = day(_breaths_mm(path, at_s + breathing_s)), {}
        hidden = {name: unseen(view, pose, tracking.planned_mm) for name, view in tracking.views.items()}
        for name, view in tracking.views.items():
            scene = next((each for each in scenes[name] if each.gantry_deg in (None, pose.gantry_deg)), None)
            if hidden[name] or not scene:
                sightings[name] = [Sighting(fault=hidden[name])] * len(at_s)
                continue
            attenuations = radiographs(scene, days, amounts, np.ones(len(at_s), bool), rng, one_imager=True)
            scores = scores_of(networks[name], prepared(attenuations.cpu().numpy(), scene.gantry_deg, tracking.recipe))
            sightings[name] = [evidence_of(read_scores(each, tracking.recipe), view, pose) for each in scores]
        scored = step >= plan.learning and not all(hidden.values())
        for index, (time_s, true_mm) in enumerate(zip(at_s, days.tumours.centroids_mm, strict=True)):
            seen |= {name: each[index] for name, each in sightings.items()}
            for sample_s in time_s - np.arange(MARKERS_AN_EXPOSURE)[::-1] / (MARKERS_AN_EXPOSURE * plan.rate_hz):
                tracker.handle(_marker(path, float(sample_s), breathing_s, rng))
            frames = (Frame(round(time_s * 1e9), name, np.empty((0, 0), np.uint16), pose) for name in seen)
            [decision] = [decision for frame in frames for decision in tracker.handle(frame)]
            if scored:
                error_mm = np.linalg.norm(np.subtract(decision.position_mm or np.nan, true_mm))
                yield float(error_mm), {name for name, each in decision.sightings.items() if each.pixel}


def _breaths_mm(path: Path, times_s: Floats) -> Floats:
    """From the planned position, over the stroke of the CT or a usual one."""
    along_mm = (path.phases_mm - path.planned_mm) @ path.inhale
    inhaled = np.sin(np.pi * times_s / BREATH_S) ** 4
    return np.outer(along_mm.min() + inhaled * max(np.ptp(along_mm), LEAST_STROKE_MM), path.inhale)


def _marker(path: Path, time_s: float, breathing_s: float, rng: np.random.Generator) -> MarkerSample:
    """A chest trails the tumour, and wanders from it."""
    inhaled_mm = _breaths_mm(path, np.array([time_s + breathing_s - CHEST_LAG_S]))[0] @ path.inhale
    wander_mm = CHEST_WANDER_MM * (np.sin(time_s / 1.3) + np.sin(time_s / 4.7) + rng.normal(0, 0.1))
    return MarkerSample(round(time_s * 1e9), {"chest": float(inhaled_mm + wander_mm)})
