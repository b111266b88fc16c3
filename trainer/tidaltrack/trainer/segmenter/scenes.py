"""Prepare a patient for training: the search areas, and the phases cast into layers for each pose of each view."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.imaging.anatomy import SHRINK
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.camera import cast, resized
from tidaltrack.trainer.drr.registration import targets_by_phase
from tidaltrack.trainer.drr.tissues import Tissues, split
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.area import Path, aimed, breathing_path, cell_view, poses_of
from tidaltrack.trainer.segmenter.layers import Layers, cast_layers, sharpening
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.threads import CORES

MAX_PHASES_AT_ONCE = 4  # each takes some six times its own memory
PANEL_POSES = 120  # the check on the anatomy takes the nearest, which is at most 1.5° off


@dataclass(frozen=True)
class Prepared:
    path: Path
    views: dict[str, TrainedView]  # without their verdicts
    scenes: dict[str, list[Scene]]  # one for each pose that shows the target
    planned: Tissues
    phases: list[int]  # those that are used, as indices into the patient's


def prepare(
    patient: Patient,
    room: Mapping[str, View],
    device: torch.device,
    until: float = np.inf,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Prepared:
    """Phases that are not ready by the monotonic time `until` are left out, so the most different ones go first."""
    targets = targets_by_phase(patient)
    path = breathing_path(patient, targets)
    views = {name: aimed(name, view, path) for name, view in room.items()}
    scenes = {name: _empty_scenes(view, path) for name, view in views.items()}
    centroids_mm = {index: target.centroid_mm() for index, target in targets.items()}

    def novelty_mm(index: int) -> float:
        return min(float(np.linalg.norm(centroids_mm[index] - centroids_mm[other])) for other in order)

    order = [patient.planned_phase]
    while len(order) < len(targets):
        order.append(max((index for index in targets if index not in order), key=novelty_mm))

    def cast_phase(place: int, index: int) -> tuple[Tissues | None, list[tuple[Scene, Layers]]]:
        if place and time.monotonic() >= until:
            return None, []
        tissues = split(body_only(patient.phases[index].hu, centroids_mm[index]), targets[index])
        sharp, showing = sharpening(targets[index], tissues.tumour), []
        for poses in scenes.values():
            # Every pose has the planned phase. To bound the memory, a gantry's poses share the others between them.
            step = min(len(targets) - 1, len(poses)) if place else 1
            showing += poses[place % step :: step]
        layers = [(scene, cast_layers(patient, tissues, sharp, scene.view, device)) for scene in showing]
        return None if place else tissues, layers

    planned, used = None, list[int]()
    with ThreadPoolExecutor(min(MAX_PHASES_AT_ONCE, CORES)) as pool:
        for index, (tissues, layers) in zip(order, pool.map(cast_phase, range(len(order)), order), strict=True):
            for scene, phase in layers:
                scene.phases.append(phase)
            planned, used = planned or tissues, used + [index] * bool(layers)
            on_progress(len(used) / len(targets))
    assert planned
    return Prepared(path, views, scenes, planned, used)


def whole_panels(patient: Patient, tissues: Tissues, view: TrainedView) -> NDArray[np.float16]:
    """[pose, rows, columns]: the planned attenuation over all of a view, for the runtime's check on the anatomy."""
    rest = replace(tissues.soft, values=tissues.bone.values + tissues.soft.values + tissues.lung.values)
    rows, columns = (math.ceil(pixels / (SHRINK * view.area.binning)) for pixels in view.geometry.shape)
    panels = []
    for pose in poses_of(view.geometry, PANEL_POSES):
        cells = resized(view.geometry.posed(pose), (rows, columns))
        panels.append(cast(patient, rest, cells)[0] + cast(patient, tissues.tumour, cells)[0])
    return np.array(panels, np.float16)


def _empty_scenes(view: TrainedView, path: Path) -> list[Scene]:
    scenes = (Scene(cell_view(view, pose), path, [], pose.gantry_deg) for pose in poses_of(view.geometry))
    return [scene for scene in scenes if scene.view.shows(path.planned_mm)]
