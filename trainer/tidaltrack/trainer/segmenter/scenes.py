"""Prepare a patient for training: the search areas, and each phase cast into layers for each view."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.manifest import SearchArea
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.camera import cast, regridded
from tidaltrack.trainer.drr.registration import targets_by_phase
from tidaltrack.trainer.drr.tissues import Tissues, split
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.area import breathing_path, cell_view, search_area
from tidaltrack.trainer.segmenter.layers import cast_layers
from tidaltrack.trainer.segmenter.recipe import Scene


@dataclass(frozen=True)
class Prepared:
    areas: dict[str, SearchArea]
    scenes: dict[str, Scene]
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
    areas = {name: search_area(name, view, path) for name, view in room.items()}
    scenes = {name: Scene(cell_view(room[name], area), path, []) for name, area in areas.items()}
    centroids_mm = {index: target.centroid_mm() for index, target in targets.items()}

    def add(index: int) -> Tissues:
        tissues = split(body_only(patient.phases[index].hu), targets[index])
        for scene in scenes.values():
            scene.phases.append(cast_layers(patient, tissues, targets[index], scene.view, device))
        used.append(index)
        on_progress(len(used) / len(targets))
        return tissues

    def novelty_mm(index: int) -> float:
        return min(float(np.linalg.norm(centroids_mm[index] - centroids_mm[other])) for other in used)

    used: list[int] = []
    planned = add(patient.planned_phase)
    while len(used) < len(targets) and time.monotonic() < until:
        add(max((index for index in targets if index not in used), key=novelty_mm))
    return Prepared(areas, scenes, planned, used)


def whole_panel(patient: Patient, tissues: Tissues, view: View, binning: int) -> NDArray[np.float32]:
    """The planned attenuation over all of a view, for the runtime's check on the anatomy."""
    cells = regridded(view, 0, 0, binning, (view.shape[0] // binning, view.shape[1] // binning))
    layers = [cast(patient, mu, cells)[0] for mu in (tissues.bone, tissues.soft, tissues.lung, tissues.tumour)]
    return np.asarray(np.sum(layers, axis=0), np.float32)
