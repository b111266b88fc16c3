"""Write a simulated session as the files that `track`, `replay`, `train-motion` and `report` read."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import ArrayLike

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Pose
from tidaltrack.protocol.output import whole_folder
from tidaltrack.runtime.inputs.events import Pixels
from tidaltrack.workbench.files.traces import AXES
from tidaltrack.workbench.simulate.breathing import Breathing
from tidaltrack.workbench.simulate.conditions import Conditions, sample_times
from tidaltrack.workbench.simulate.detector import Detector
from tidaltrack.workbench.simulate.faults import Kind, cough_mm, during, last_live
from tidaltrack.workbench.simulate.gantry import reported_deg
from tidaltrack.workbench.simulate.scene import Scene

MARKER_HZ = 25.0
MIN_REHEARSAL_S = 60.0
_MARKER_NOISE_MM = 0.03
_REHEARSAL_NOISE_MM = 0.3
_MARKER_OFFSET_MM, _MARKER_GAIN = 2.5, 1.1  # a marker is never put back quite where it was in the rehearsal
_OUTPUT = {Kind.BLOCKED: 0.001, Kind.SATURATED: 100.0}


@dataclass(frozen=True)
class SessionFiles:
    folder: Path
    views: Sequence[str]

    def frames(self, view: str) -> Path:
        return self.folder / f"{view}.tif"

    @property
    def frame_options(self) -> list[str]:
        return [f"{view}={self.frames(view)}" for view in self.views]

    @property
    def frame_times(self) -> Path:
        return self.folder / "frame_times.csv"

    @property
    def markers(self) -> Path:
        return self.folder / "markers.csv"

    @property
    def truth(self) -> Path:
        return self.folder / "truth.csv"

    @property
    def rehearsal(self) -> tuple[Path, Path]:
        """Its markers and its positions."""
        return self.folder / "rehearsal" / "markers.csv", self.folder / "rehearsal" / "target.csv"

    @property
    def track_options(self) -> list[str]:
        """As `track` and `replay` take the session."""
        frames = [word for option in self.frame_options for word in ("--frames", option)]
        return [*frames, "--frame-times", str(self.frame_times), "--markers", str(self.markers)]

    @property
    def motion_options(self) -> list[str]:
        """As `train-motion` takes the rehearsal."""
        return ["--markers", str(self.rehearsal[0]), "--positions", str(self.rehearsal[1])]


def write_session(
    out: Path,
    scene: Scene,
    breathing: Breathing,
    conditions: Conditions,
    on_progress: Callable[[float], None] = lambda share: None,
) -> SessionFiles:
    """The rehearsal is written only if the breathing has MIN_REHEARSAL_S before the session."""
    conditions.check_views(scene.room)
    rng, time_s = np.random.default_rng(conditions.seed), conditions.frame_times_s

    def breath_mm(at_s: Floats) -> Floats:
        return np.asarray(breathing.offset_mm(at_s) + np.outer(cough_mm(conditions.faults, at_s), scene.headwards))

    with whole_folder(out) as folder:
        _require_space(folder, len(time_s) * sum(2 * math.prod(view.shape) for view in scene.room.values()))
        files = SessionFiles(folder, list(scene.room))
        for index, view in enumerate(scene.room):
            with tifffile.TiffWriter(files.frames(view), bigtiff=True) as stack:
                for done, frame in enumerate(
                    simulated_frames(scene, view, breath_mm(time_s), conditions, rng), start=1
                ):
                    stack.write(frame, contiguous=True, photometric="minisblack")
                    on_progress((index + done / len(time_s)) / len(scene.room))
        if conditions.gantry:
            angle_deg = reported_deg(conditions.gantry.at(time_s), time_s, conditions.faults, scene.room)
            write_trace(files.frame_times, time_s, angle_deg, ["gantry_deg"])
        else:
            write_trace(files.frame_times, time_s)
        write_trace(files.markers, *_markers(breathing, conditions, rng), ["chest_mm"])
        # At every exposure, and often enough between sparse ones to judge a forecast.
        truth_s = sample_times(conditions.frame_rate * math.ceil(10 / conditions.frame_rate), 0, conditions.seconds)
        write_trace(files.truth, truth_s, scene.planned_mm + conditions.shift_mm + breath_mm(truth_s), AXES)
        if breathing.rehearsal_s >= MIN_REHEARSAL_S:
            _write_rehearsal(files, scene, breathing, rng)
    return SessionFiles(out, files.views)


def simulated_frames(
    scene: Scene, view: str, breath_mm: Floats, conditions: Conditions, rng: np.random.Generator
) -> Iterator[Pixels]:
    geometry, faults, times_s = scene.room[view], conditions.faults, conditions.frame_times_s
    angles_deg = conditions.gantry.at(times_s) if conditions.gantry else np.zeros(len(times_s))

    def target_px(gantry_deg: float) -> Floats:
        return geometry.posed(Pose(gantry_deg)).pixel_from_room(scene.planned_mm)

    first = scene.image(view, breath_mm[0], conditions.shift_mm, angles_deg[0])
    detector = Detector(geometry, first, target_px(angles_deg[0]), conditions.dose, rng)
    frame = None
    for time_s, offset_mm, gantry_deg in zip(times_s, breath_mm, angles_deg, strict=True):
        now = {kind for kind in Kind if during(faults, kind, time_s, view)}
        if frame is None or Kind.FROZEN not in now:
            image = scene.image(view, offset_mm, conditions.shift_mm, gantry_deg, tumour=Kind.NO_TUMOUR not in now)
            frame = detector.expose(
                image,
                output=math.prod(_OUTPUT.get(kind, 1.0) for kind in now),
                beam_scatter=conditions.beam_scatter if time_s >= conditions.beam_from_s else 0,
                follow_px=target_px(gantry_deg) if geometry.on_gantry else None,
            )
        yield frame


def _markers(breathing: Breathing, conditions: Conditions, rng: np.random.Generator) -> tuple[Floats, Floats]:
    time_s, faults = sample_times(MARKER_HZ, 0, conditions.seconds), conditions.faults
    chest_mm = _MARKER_OFFSET_MM + _MARKER_GAIN * (breathing.chest_mm(time_s) - cough_mm(faults, time_s))
    chest_mm += rng.normal(0, _MARKER_NOISE_MM, len(time_s))
    arrives = ~during(faults, Kind.MARKERS_LOST, time_s)
    return time_s[arrives], chest_mm[last_live(faults, Kind.MARKERS_FROZEN, time_s)][arrives]


def _write_rehearsal(files: SessionFiles, scene: Scene, breathing: Breathing, rng: np.random.Generator) -> None:
    markers, positions = files.rehearsal
    markers.parent.mkdir()
    time_s = sample_times(MARKER_HZ, -breathing.rehearsal_s, 0)
    write_trace(markers, time_s, rng.normal(breathing.chest_mm(time_s), _MARKER_NOISE_MM), ["chest_mm"])
    position_mm = scene.planned_mm + breathing.offset_mm(time_s)
    write_trace(positions, time_s, rng.normal(position_mm, _REHEARSAL_NOISE_MM), AXES)


def write_trace(path: Path, time_s: Floats, values: ArrayLike = (), names: Sequence[str] = ()) -> None:
    table = np.column_stack([time_s, np.reshape(values, (len(time_s), len(names)))])
    cells = np.where(np.isnan(table), "", np.char.mod("%.4f", table))
    np.savetxt(path, cells, "%s", ",", header=",".join(["time_s", *names]), comments="")


def _require_space(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The frames need {size / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free. "
            "Lower --seconds, or write to another disk."
        )
