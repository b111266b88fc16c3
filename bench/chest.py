"""Rebuild the accuracy table for the digital chest. It needs nothing but this repository.

It trains on the demo's chest, learns one rehearsal, and then tracks simulated days with markers and default settings.
An exposure with no position counts as a miss. Usable time is that with the tumour inside the window, and a breach is
beam with the tumour over 2 mm outside it. Each fault lasts 2 s. On a gantry, the figures start once depth is known.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numba
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point, View
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_model
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.runtime.threads import use_one_thread
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench import api
from tidaltrack.workbench.assess.dry_runs import HABITS
from tidaltrack.workbench.evaluate.figures import Figures, session_figures
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.files.traces import read_markers, read_positions
from tidaltrack.workbench.pages.page import figure, percent
from tidaltrack.workbench.simulate.breathing import Habit, Stroke, own_stroke, patient_like
from tidaltrack.workbench.simulate.conditions import Conditions, Posture, turns
from tidaltrack.workbench.simulate.demo_room import write_demo_room
from tidaltrack.workbench.simulate.faults import Fault, Kind
from tidaltrack.workbench.simulate.gantry import SET_UP_S
from tidaltrack.workbench.simulate.phantom import TARGET, breathing_chest
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import SessionFiles, write_session

FAULT_S = 2.0
COLUMNS = ["Day", "With a position", "Within 1 mm", "Mean error", "Worst error", "Usable time used", "Breaches"]


@dataclass(frozen=True)
class Day:
    habit: Habit = HABITS["Regular"]
    posture: Posture = field(default_factory=Posture)
    dose: float = 1.0
    shift_mm: Point = (0.0, 0.0, 0.0)
    faults: tuple[Kind, ...] = ()


DAYS = {
    "Regular breathing": Day(),
    "Irregular breathing, drifting by 2 mm": Day(HABITS["Irregular"]),
    "Fast breathing": Day(HABITS["Fast"]),
    "Set up 2 mm off, with the bones 7 mm off": Day(posture=Posture((4, -5, 3), (2, -2, 1)), shift_mm=(1.2, 1.2, -1)),
    "A quarter of the dose": Day(dose=0.25),
    "Tumour shrunk to 80% across": Day(posture=Posture(size_ratio=0.8)),
    "Tumour swollen to 120% across": Day(posture=Posture(size_ratio=1.2)),
    "Blocked, frozen and empty images; lost markers": Day(
        faults=(Kind.BLOCKED, Kind.FROZEN, Kind.NO_TUMOUR, Kind.MARKERS_LOST)
    ),
    "Three coughs": Day(faults=(Kind.COUGH,) * 3),
}


@dataclass(frozen=True)
class Course:
    """What all the days share."""

    patient: Patient
    stroke: Stroke
    room: dict[str, View]
    seconds: float  # of each day, after any set-up arc
    scratch: Path

    def simulate(self, day: Day, seed: int) -> SessionFiles:
        start_s = SET_UP_S * turns(self.room)
        onsets_s = np.linspace(start_s, start_s + self.seconds, len(day.faults) + 2)[1:-1].tolist()
        faults = tuple(Fault(kind, at_s, at_s + FAULT_S) for kind, at_s in zip(day.faults, onsets_s, strict=True))
        conditions = Conditions(start_s + self.seconds, dose=day.dose, shift_mm=day.shift_mm, faults=faults, seed=seed)
        return self._write(day, conditions)

    def rehearsal(self) -> SessionFiles:
        """Of a day that is not tracked, so its breaths are unlike those of any that is."""
        return self._write(Day(), Conditions(seconds=1))

    def _write(self, day: Day, conditions: Conditions) -> SessionFiles:
        conditions = conditions.on_usual_arcs() if turns(self.room) else conditions
        breathing = patient_like(self.stroke, conditions.seconds, conditions.seed, day.habit)
        scene = Scene(self.patient, self.room, day.posture)
        return write_session(self.scratch / f"day-{conditions.seed}", scene, breathing, conditions)


def rehearsed_bundle(model: Path, course: Course) -> Path:
    from tidaltrack.trainer.motion.train import train_motion  # here, so that the days' processes load no torch

    markers, positions = course.rehearsal().rehearsal
    chest, tumour = read_markers([markers]), read_positions(positions)
    recording = Recording.of(chest.channels, chest.time_s, chest.values, tumour.time_s, tumour.values)
    copy = shutil.copytree(model, course.scratch / "rehearsed")
    train_motion(copy, recording, api.Settings().lead_ms / 1000, lambda stage: None)
    return api.export(copy, course.scratch / "bundle", allow_untrackable=True).bundle.folder


def tracked(course: Course, bundle: Path, day: Day, seed: int) -> Figures:
    use_one_thread()
    numba.set_num_threads(1)
    files = course.simulate(day, seed)
    session = api.session_from_files(
        bundle, {view: files.frames(view) for view in files.views}, files.frame_times, files.markers
    )
    api.track(bundle, session, track := files.folder / "track.csv")
    figures = session_figures(read_history(track, files.truth))
    shutil.rmtree(files.folder)  # over half a gigabyte
    return figures


def cells(figures: Figures) -> list[str]:
    position, beam = figures.accuracy, figures.delivery
    errors = (figure(mm, "mm") for mm in (position.distance_mm.mean, position.distance_mm.worst))
    breaches = figure(beam.far_outside_s, "s") if beam.far_outside_s else "None"
    return [percent(position.coverage), percent(position.within_1mm), *errors, percent(beam.usable_used), breaches]


def run(options: argparse.Namespace, scratch: Path) -> None:
    write_planning_set(breathing_chest(), scratch / "planning")
    write_demo_room(scratch / "room.toml", options.gantry)
    patient, room = api.load_plan(scratch / "planning", TARGET), read_room(scratch / "room.toml")
    model = (options.work or scratch) / ("gantry-model" if options.gantry else "model")
    if not model.exists():
        print(f"Training {model}.", file=sys.stderr)
        api.train(patient, room, model, minutes=options.minutes)
    manifest = open_model(model)
    steps = min(effort["steps"] for effort in manifest.training["effort"].values())
    print(f"The model had {steps} steps, in at most {manifest.training['minutes']:g} minutes.")
    for name, view in manifest.tracking.views.items():
        print(f"View {name}: {view.verdict.words}.")

    course = Course(patient, own_stroke(patient), room, options.seconds, scratch)
    track_day = partial(tracked, course, rehearsed_bundle(model, course))
    print(f"Each day has {options.seconds:g} s of simulated images{', after a set-up arc' * options.gantry}.\n")
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|", flush=True)
    cores = min(len(os.sched_getaffinity(0)), 4)
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        for name, figures in zip(DAYS, pool.map(track_day, DAYS.values(), range(1, len(DAYS) + 1)), strict=True):
            print("|", " | ".join([name, *cells(figures)]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gantry", action="store_true", help="one imager on a gantry, in place of two fixed ones")
    parser.add_argument("--minutes", type=float, help="for training; the default is that of `tidaltrack train`")
    parser.add_argument("--seconds", type=float, default=60, help="of each day, after any set-up arc (default: 60)")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep the model here, or use the one that is here")
    options, began = parser.parse_args(), time.monotonic()
    if not 10 <= options.seconds <= 600:
        parser.error("give --seconds from 10 to 600")
    with tempfile.TemporaryDirectory(prefix="tidaltrack-chest-") as scratch:
        try:
            run(options, Path(scratch))
        except InputError as error:
            sys.exit(str(error))
    print(f"\nThat took {(time.monotonic() - began) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
