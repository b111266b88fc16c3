"""Simulate each dry run's images and find the tumour in them, once for all windows."""

from collections.abc import Callable, Mapping
from contextlib import closing

import numpy as np

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.workbench.simulate.breathing import Breathing
from tidaltrack.workbench.simulate.conditions import Conditions, Posture
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import simulated_frames

Seen = tuple[int, Pose, dict[str, Sighting]]  # one exposure: its time in nanoseconds, and what each view found


def find_tumour(
    bundle: Bundle,
    gpus: Mapping[str, int],
    patient: Patient,
    breathings: Mapping[str, Breathing],
    conditions: Conditions,
    on_progress: Callable[[float], None],
) -> dict[str, list[Seen]]:
    """The runs advance together, so that they share each cast of the anatomy as the gantry turns."""
    views, times_s = bundle.manifest.tracking.views, conditions.frame_times_s
    angles_deg = conditions.gantry.at(times_s).tolist() if conditions.gantry else [None] * len(times_s)
    poses = [Pose(each) for each in angles_deg]
    crops = {name: cropped(view, poses) for name, view in views.items()}
    scene = Scene(patient, {name: view for name, (view, _, _) in crops.items()}, Posture())
    rng = np.random.default_rng(conditions.seed)
    streams = {
        (run, name): simulated_frames(scene, name, breathing.offset_mm(times_s), conditions, rng)
        for run, breathing in breathings.items()
        for name in views
    }

    def frame(run: str, name: str, time_ns: int, pose: Pose) -> Frame:
        (rows, columns), (_, left, top) = views[name].area_at(pose).window, crops[name]
        pixels = next(streams[run, name])[
            rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
        ]
        return Frame(time_ns, name, np.ascontiguousarray(pixels), pose)

    seen: dict[str, list[Seen]] = {run: [] for run in breathings}
    with closing(open_backend(bundle, gpus)) as backend:
        locators = {run: Locator(bundle, backend) for run in breathings}
        for done, (time_s, pose) in enumerate(zip(times_s, poses, strict=True), 1):
            time_ns = round(time_s * 1e9)
            for run, locator in locators.items():
                seen[run].append((time_ns, pose, locator.locate([frame(run, name, time_ns, pose) for name in views])))
            on_progress(done / len(times_s))
    return seen


def cropped(view: TrainedView, poses: list[Pose]) -> tuple[View, int, int]:
    """Only the part of the panel that is ever searched, with its left and top. The rest need not be rendered."""
    areas = [view.area_at(pose) for pose in poses]
    corners_px = np.array([(area.left_px, area.top_px) for area in areas])
    left, top = corners_px.min(axis=0).tolist()
    columns, rows = (np.ptp(corners_px, axis=0) + view.area.size_px).tolist()
    moved = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ view.geometry.projection
    return view.geometry.with_matrix(moved, (rows, columns)), left, top
