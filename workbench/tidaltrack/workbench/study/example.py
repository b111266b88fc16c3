"""A small study of digital chests, with each kind of truth."""

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tidaltrack.protocol.output import whole_folder
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench.files.traces import read_positions
from tidaltrack.workbench.simulate.breathing import own_breathing
from tidaltrack.workbench.simulate.conditions import Conditions, Posture
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM, write_demo_room
from tidaltrack.workbench.simulate.phantom import TARGET, breathing_chest
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import write_session, write_trace

TABLE = "study.csv"
MARKER_MM = (9, -12, 4)
CLICK_EVERY, CLICK_ERROR_PX = 10, 0.5
_CHESTS = {"marker": 22.0, "clicks": 18.0, "one-axis": 14.0}  # the kind of truth, and the tumour's diameter


def write_example(out: Path, seconds: float, on_progress: Callable[[str, float], None]) -> Path:
    """Gives the table."""
    with whole_folder(out) as folder, (folder / TABLE).open("w", newline="") as file:
        write_demo_room(folder / "room.toml")
        table, files = csv.writer(file), ["a.tif", "b.tif", "frame_times.csv", "markers.csv"]
        of_fraction = ["frames_a", "frames_b", "frame_times", "markers", "truth", "truth_offset"]
        table.writerow(["patient", "planning", "target", "room", *of_fraction])
        for seed, (truth, tumour_mm) in enumerate(_CHESTS.items(), 1):
            on_progress("Making digital chests", (seed - 1) / len(_CHESTS))
            patient, name = breathing_chest(seed, voxel_mm=2.5, tumour_mm=tumour_mm), f"chest-{seed}"
            write_planning_set(patient, folder / name / "planning")
            scene, breathing = Scene(patient, DEMO_ROOM, Posture()), own_breathing(patient, seconds, seed)
            session = write_session(folder / name / "day-1", scene, breathing, Conditions(seconds, 10, seed=seed))
            _write_truths(session.truth, np.random.default_rng(seed))
            paths = [f"{name}/day-1/{each}" for each in (*files, f"{truth}.csv")]
            offset = " ".join(map(str, MARKER_MM)) if truth == "marker" else ""
            table.writerow([name, f"{name}/planning", TARGET, "room.toml", *paths, offset])
        on_progress("Making digital chests", 1)
    return out / TABLE


def _write_truths(whole: Path, rng: np.random.Generator) -> None:
    true = read_positions(whole)
    write_trace(whole.with_name("marker.csv"), true.time_s, true.values + MARKER_MM, true.channels)
    write_trace(whole.with_name("one-axis.csv"), true.time_s, true.values[:, 1], ["y_mm"])
    clicks_px = rng.normal(DEMO_ROOM["a"].pixel_from_room(true.values[::CLICK_EVERY]), CLICK_ERROR_PX)
    write_trace(whole.with_name("clicks.csv"), true.time_s[::CLICK_EVERY], clicks_px, ["a_u_px", "a_v_px"])
