"""Find what is wrong with a CT in ways that the verdict cannot show, because its images come from the same CT."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.trainer.drr.camera import cast
from tidaltrack.trainer.drr.raycast import WATER_PER_MM
from tidaltrack.trainer.drr.tissues import Tissues, around
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.area import cell_view, poses_of

METAL_HU = 2500  # bone stays under 2,000, and many scanners stop at 3,071
METAL_REACH_MM = 40.0
POSES = 12


def cautions(patient: Patient, tissues: Tissues, views: Mapping[str, TrainedView]) -> list[str]:
    found = [
        f"Rays through the search area of view {name} leave the scanned length, where the DRRs see air and the imager "
        "will see the patient. That can cost precision. Scan further towards the head and the feet if you can."
        for name, view in views.items()
        if _leaves_scan(patient, tissues, view)
    ]
    planned = patient.phases[patient.planned_phase]
    if planned.target and (around(planned.hu, planned.target, METAL_REACH_MM).values > METAL_HU).any():
        found.append(
            f"The CT has metal within about {METAL_REACH_MM:g} mm of the target. Its streaks are learned as anatomy, "
            "and an X-ray image has none. Use a CT with metal artefact reduction if there is one."
        )
    return found


def _leaves_scan(patient: Patient, tissues: Tissues, view: TrainedView) -> bool:
    """Whether a ray passes through flesh on the first or the last slice."""
    ends = np.zeros_like(tissues.soft.values)
    ends[[0, -1]] = tissues.soft.values[[0, -1]] > WATER_PER_MM / 2
    cut = replace(tissues.soft, values=ends)
    return any(cast(patient, cut, cell_view(view, pose)).any() for pose in poses_of(view.geometry, POSES))
