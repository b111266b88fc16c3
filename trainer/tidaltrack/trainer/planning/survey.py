"""Say what a folder holds, what `train` would use, and what it still needs, by the steps that `train` takes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point, as_point
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.folder import Contents, read_folder
from tidaltrack.trainer.planning.load import patient_from
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.planning.plans import choose_setup
from tidaltrack.trainer.planning.scans import Scan, phases_with
from tidaltrack.trainer.planning.stack import check_stack
from tidaltrack.trainer.planning.structures import Structure
from tidaltrack.trainer.planning.target import Target, candidate_structures, choose_target
from tidaltrack.trainer.planning.voxels import binning_for, read_volume


@dataclass(frozen=True)
class ScanRow:
    series: str
    description: str
    phase: str | None  # a label that --phase takes, or "average or MIP"
    slices: int
    used: bool


@dataclass(frozen=True)
class StructureRow:
    name: str
    volume_cc: float | None  # None if it cannot be measured
    centroid_mm: Point | None  # DICOM patient
    structure_set: str
    file: str
    drawn_on: str | None


@dataclass(frozen=True)
class PlanRow:
    label: str
    file: str
    isocentres_mm: tuple[Point, ...]
    couch_deg: list[float]


@dataclass(frozen=True)
class Survey:
    """The fields of `inspect --json`."""

    patient_id: str
    phases: int
    scans: list[ScanRow]
    structures: list[StructureRow]
    plans: list[PlanRow]
    passed_over: dict[str, int]
    target: str | None  # as asked, or the only structure that looks like a tumour
    planned_mm: Point | None  # in the room
    notes: tuple[str, ...]
    ct_faults: list[str]
    missing: list[str]  # with `ct_faults`, all that keeps `train` from starting


def survey_folder(folder: Path, target_name: str | None, choices: Choices) -> Survey:
    contents = read_folder(folder, choices.patient)
    ct_faults: list[str] = []
    missing: list[str] = []
    target: Target | None = None
    patient: Patient | None = None
    with _noted_in(missing):
        target_name = _likely_target(contents, choices) if target_name is None else target_name
        target = choose_target(contents, target_name, choices)
        patient = patient_from(contents, target, choices)
    used = target.phases if target else _likely_phases(contents, ct_faults)
    if patient is None:
        # Loading stops at the first obstacle. Look for the others too, so that one new export mends them all.
        for scan in used:
            with _noted_in(ct_faults):
                check_stack(scan, used)
                read_volume(scan, binning_for([scan]))
        if used:
            with _noted_in(missing):
                choose_setup(contents.plans, contents.structures, target.scan if target else used[0], choices)
        elif not ct_faults:
            missing.append("There is no CT other than an average or MIP. Export the planning CT's phases.")
    return Survey(
        patient_id=contents.patient_id,
        phases=len(used),
        scans=[_scan_row(scan, scan in used) for scan in contents.scans],
        structures=[_structure_row(structure, contents.scans) for structure in contents.structures],
        plans=[
            PlanRow(p.document.label, str(p.document.path), p.isocentres_mm, sorted(p.couch_deg))
            for p in contents.plans
        ],
        passed_over=contents.passed_over,
        target=target.structure.name if target else target_name,
        planned_mm=_planned_mm(patient) if patient else None,
        notes=patient.notes if patient else (),
        ct_faults=ct_faults,
        missing=[message for message in missing if message not in ct_faults],
    )


@contextmanager
def _noted_in(messages: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(error) not in messages:
            messages.append(str(error))


def _likely_target(contents: Contents, choices: Choices) -> str:
    drawn = [each for each in candidate_structures(contents, choices) if each.is_drawn]
    names = {each.name.casefold(): each.name for each in [s for s in drawn if s.looks_like_a_tumour] or drawn}
    if len(names) != 1:
        raise InputError("The target is not chosen. Pass the tumour's structure with --target.")
    return names.popitem()[1]


def _likely_phases(contents: Contents, faults: list[str]) -> list[Scan]:
    """With no target to go by: the largest 4D set in a frame of reference that has contours."""
    frames = {structure.frame for structure in contents.structures}
    homes = {structure.drawn_on(contents.scans) for structure in contents.structures}
    scans = [scan for scan in contents.scans if not scan.is_blend]
    scans = [scan for scan in scans if scan.series.frame in frames] or scans
    sets, refusals = [], list[str]()
    for scan in [scan for scan in scans if scan in homes] or [scan for scan in scans if scan.bin] or scans:
        with _noted_in(refusals):
            sets.append(phases_with(scan, contents.scans))
    if not sets:
        faults += refusals
    return max(sets, key=lambda phases: (len(phases), len(phases[0].slices)), default=[])


def _planned_mm(patient: Patient) -> Point:
    target = patient.phases[patient.planned_phase].target
    assert target is not None
    return as_point(patient.room_from_patient(target.centroid_mm()).round(3) + 0)


def _scan_row(scan: Scan, used: bool) -> ScanRow:
    phase = scan.bin.label if scan.bin else "average or MIP" if scan.is_blend else None
    return ScanRow(scan.images[0].series_number, scan.images[0].description, phase, len(scan.slices), used)


def _structure_row(structure: Structure, scans: list[Scan]) -> StructureRow:
    home = structure.drawn_on(scans)
    grid = home or next((scan for scan in scans if scan.series.frame == structure.frame), None)
    volume_cc, centroid_mm = None, None
    with suppress(InputError):  # `load_patient` gives the reason if it is the target
        if solid := structure.solid(grid):
            # Nothing gives a lone contour a thickness but its CT.
            volume_cc = float(f"{solid.volume_cc:.6g}") if grid or len(solid.slabs) > 1 else None
            centroid_mm = as_point(solid.centroid_mm.round(3) + 0)
        else:
            points = [points for _, points in structure.contours]
            volume_cc, centroid_mm = 0.0, as_point(np.concatenate(points).mean(axis=0)) if points else None
    document = structure.document
    return StructureRow(
        structure.name, volume_cc, centroid_mm, document.label, str(document.path), str(home) if home else None
    )
