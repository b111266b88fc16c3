"""Gather the evidence for one patient's go or no-go."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tidaltrack.export.bundle import Build, is_bundle, write_bundle
from tidaltrack.export.refit import refit
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.store import Bundle, open_bundle, open_model
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.threads import use_one_thread
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.workbench.assess import findings as rules
from tidaltrack.workbench.assess.dry_runs import HABITS, DryRun, dry_conditions, dry_run
from tidaltrack.workbench.assess.image_rates import ImageRate, image_rates
from tidaltrack.workbench.assess.imaging import find_tumour
from tidaltrack.workbench.assess.treatment import PlannedBeam, planned_beam
from tidaltrack.workbench.evaluate.findings import Finding
from tidaltrack.workbench.simulate.as_planned import check_same_plan, load_as_planned
from tidaltrack.workbench.simulate.breathing import Stroke, centres_by_phase, patient_like, recorded, stroke_through
from tidaltrack.workbench.simulate.conditions import Conditions


@dataclass(frozen=True)
class Trial:
    """How the patient is tried. None is the default for the room, or the plan's own dose rate."""

    seconds: float | None = None  # that are judged, of each dry run
    frame_rate: float | None = None
    mu_per_min: float | None = None
    trace: Path | None = None  # one more kind of breathing

    def __post_init__(self) -> None:
        for option, value, low, high in (
            ("--seconds", self.seconds, 10, 600),
            ("--frame-rate", self.frame_rate, 3.5, 30),
            ("--dose-rate", self.mu_per_min, 20, 5000),
        ):
            if value is not None and not low <= value <= high:
                raise InputError(f"{option} is {value:g}. Give from {low} to {high}.")


@dataclass(frozen=True)
class Assessment:
    source: str  # the model or the bundle, in words
    tracking: Tracking
    settings: Settings
    trial: Trial
    conditions: Conditions
    phases: list[tuple[float | None, Floats | None]]  # percent, and the tumour's room position if it was found there
    stroke: Stroke
    runs: list[DryRun]  # the first has regular breathing
    beams: list[PlannedBeam]
    image_rates: list[ImageRate]  # the first is that of the runs
    findings: list[Finding]  # the most serious first
    notes: list[str]

    @property
    def go(self) -> bool:
        return all(each.level != "bad" for each in self.findings)


def assess(
    folder: Path,
    dicom: Path,
    choices: Choices,
    settings: Settings,
    trial: Trial,
    on_progress: Callable[[str, float], None] = lambda stage, share: None,
) -> Assessment:
    """`folder` is a model or a bundle, and `dicom` the planning set that it was trained on."""
    if settings.image_interval_s:
        raise InputError("The dry runs do not cover sparse imaging. Leave image_interval_s out of the settings.")
    with _runnable(folder) as (bundle, warnings):
        tracking = bundle.manifest.tracking
        settings = settings.for_patient(tracking)
        gantry = any(view.geometry.on_gantry for view in tracking.views.values())
        conditions = dry_conditions(gantry, trial.seconds, trial.frame_rate)
        on_progress("Reading the CT", 0)
        patient = load_as_planned(dicom, tracking, choices)
        check_same_plan(folder, tracking, patient)
        stroke = stroke_through(patient, centres_mm := centres_by_phase(patient))
        on_progress("Reading the CT", 1)

        breathings = {
            name: patient_like(stroke, conditions.seconds, seed, habit)
            for seed, (name, habit) in enumerate(HABITS.items())
        }
        notes = []
        if trial.trace:
            breathings["Recorded"] = recorded(trial.trace, stroke, conditions.seconds)
            notes.append(f"The recorded breathing is {trial.trace.name}, at its own depth and direction.")
        if warnings is None:
            notes.append("Training's warnings about the CT are not shown: only a model that recorded them has them.")
        use_one_thread()
        gpus = {} if bundle.manifest.backend == "cpu" else settings.gpus
        seen = find_tumour(bundle, gpus, patient, breathings, conditions, lambda share: on_progress("Imaging", share))
        runs = []
        for name, breathing in breathings.items():
            runs.append(dry_run(name, bundle, settings, breathing, seen[name], conditions))
            on_progress("Gating", len(runs) / len(breathings))

    beams = [planned_beam(each, tracking, trial.mu_per_min) for each in patient.beams]
    found = [
        *rules.of_training(tracking, warnings or ()),
        *rules.of_angles(beams, tracking),
        *rules.of_plan(beams, runs[0].chosen.duty_cycle),
        *rules.of_dry_runs(runs),
    ]
    if not (stroke.measured or stroke.held):
        found.append(Finding("motion", "warn", "The CT does not show the motion, so the dry runs assume a usual one."))
    return Assessment(
        source=f"bundle {bundle.id}" if bundle.folder == folder else f'the model in "{folder.resolve().name}"',
        tracking=tracking,
        settings=settings,
        trial=trial,
        conditions=conditions,
        phases=[(phase.percent, centres_mm.get(index)) for index, phase in enumerate(patient.phases)],
        stroke=stroke,
        runs=runs,
        beams=beams,
        image_rates=image_rates(runs, tracking, beams, conditions.beam_from_s),
        findings=sorted(found, key=lambda each: each.level != "bad"),
        notes=notes,
    )


@contextmanager
def _runnable(folder: Path) -> Iterator[tuple[Bundle, list[str] | None]]:
    """With training's warnings, if they are known. A model that `export` would refuse still gets its page."""
    if is_bundle(folder):
        yield open_bundle(folder), None
        return
    model = open_model(folder)
    with tempfile.TemporaryDirectory(prefix="tidaltrack-assess-") as scratch:
        bundle = write_bundle(folder, model, Path(scratch), Build(), refit(model, None, None))
        yield bundle, model.training.get("warnings")
