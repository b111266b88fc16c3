"""Load the planning set that `train` and `simulate` work from. docs/planning.md gives the rules."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import as_point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.trainer.planning.breath import planned_breath
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.contours import Solid
from tidaltrack.trainer.planning.envelope import tumour_within
from tidaltrack.trainer.planning.folder import Contents, counted, read_folder
from tidaltrack.trainer.planning.patient import Patient, Phase, Volume
from tidaltrack.trainer.planning.plans import choose_setup, xyz_text
from tidaltrack.trainer.planning.scans import Scan
from tidaltrack.trainer.planning.stack import check_stack
from tidaltrack.trainer.planning.structures import Structure
from tidaltrack.trainer.planning.target import Target, choose_target
from tidaltrack.trainer.planning.voxels import binning_for, read_volume

__all__ = ["Choices", "load_patient", "patient_from"]

MAX_TARGET_MM = 200
MAX_FROM_ISOCENTRE_MM = 250
SPECK_SHARE, SPECK_PULL_MM = 0.05, 0.5  # of the volume, and on the centroid, up to which stray contours do no harm


def load_patient(folder: Path, target: str, choices: Choices | None = None) -> Patient:
    choices = choices or Choices()
    contents = read_folder(folder, choices.patient)
    return patient_from(contents, choose_target(contents, target, choices), choices)


def patient_from(contents: Contents, target: Target, choices: Choices) -> Patient:
    """Everything that can be refused from the headers is refused before any pixels are read."""
    for scan in target.phases:
        check_stack(scan, target.phases)
    drawn = {target.scan: target.structure, **target.elsewhere}
    solids = {scan: _solid(each, each.drawn_on(contents.scans) or scan) for scan, each in drawn.items()}
    if not choices.allow_separate_nodules:
        for scan, each in drawn.items():
            _refuse_separate_nodules(each, solids[scan])
    solid = solids[target.scan]
    setup = choose_setup(contents.plans, contents.structures, target.scan, choices, solid)
    if not (distance_mm := np.linalg.norm(solid.centroid_mm - setup.isocentre_mm)) <= MAX_FROM_ISOCENTRE_MM:
        raise InputError(
            f'The isocentre, {xyz_text(setup.isocentre_mm)}, is {distance_mm:.0f} mm from "{target.structure.name}" at '
            f"{xyz_text(solid.centroid_mm)}. Check the target, and that the isocentre is in DICOM patient millimetres."
        )

    binning = binning_for(target.phases)
    notes = _describe(contents, target, solid)
    phases = []
    for scan in target.phases:
        hu = read_volume(scan, binning)
        share = _shares(drawn[scan], solids[scan], scan, hu) if scan in drawn else None
        if share and target.borrowed:
            share, note = _on_named_phase(share, hu)
            notes.append(note)
        phases.append(Phase(scan.bin.percent if scan.bin else None, hu, share))
    if binning != (1, 1):
        voxel = " × ".join(f"{mm:.3g}" for mm in phases[0].hu.spacing_mm)
        notes.append(f"The CT is averaged to voxels of {voxel} mm, to fit in memory.")
    identity = Identity(
        patient_id=contents.patient_id,
        plan=setup.plan_label,
        target=target.structure.name,
        plan_uid=setup.plan_uid,
        isocentre_mm=as_point(setup.isocentre_mm),
        couch_deg=setup.couch_deg,
    )
    planned = target.phases.index(target.scan)
    if breath := choices.breath:
        notes.append(f"Planned breath: {breath}, from --breath.")
    else:
        breath, reason = planned_breath(phases, planned, target.scan.images[0].breath, setup.breath)
        notes.append(f"Planned breath: {breath}, as {reason}. The couch correction rests on it; --breath changes it.")
    notes += setup.notes
    return Patient(
        identity,
        phases,
        planned,
        setup.isocentre_mm,
        setup.room_axes,
        tuple(notes),
        breath,
        setup.doses,
        setup.machines,
        setup.ct_uids,
    )


def _solid(structure: Structure, scan: Scan) -> Solid:
    solid = structure.solid(scan)
    if solid is None:
        raise InputError(
            f'"{structure.name}" in {structure.document} encloses no volume: it is empty, or only points and lines. '
            "Contour the tumour, or pass another structure with --target."
        )
    if (size_mm := np.ptp(solid.bounds_mm, axis=0).max()) > MAX_TARGET_MM:
        raise InputError(
            f'"{structure.name}" is {size_mm:.0f} mm across, and the limit is {MAX_TARGET_MM}. '
            "Pass the tumour with --target, and remove any stray contours from it."
        )
    return solid


def _refuse_separate_nodules(structure: Structure, solid: Solid) -> None:
    nodules = solid.nodules()
    volumes_cc, centres_mm = [each.volume_cc for each in nodules], [each.centroid_mm for each in nodules]
    pull_mm = math.dist(np.average(centres_mm, axis=0, weights=volumes_cc), centres_mm[0])
    if sum(volumes_cc[1:]) > SPECK_SHARE * sum(volumes_cc) or pull_mm > SPECK_PULL_MM:
        raise InputError(
            f'"{structure.name}" in {structure.document} has {len(nodules)} separate parts, and the gate would be '
            f"centred between them. The largest two lie {math.dist(*centres_mm[:2]):.0f} mm apart, at "
            f"{xyz_text(centres_mm[0].round())} and {xyz_text(centres_mm[1].round())}. Give each nodule a structure of "
            "its own, and remove stray contours. If the parts move as one, add --allow-separate-nodules."
        )


def _shares(structure: Structure, solid: Solid, scan: Scan, hu: Volume) -> Volume:
    reach_mm = solid.bounds_mm
    reach_mm[:, 2] = solid.slabs[0].z_mm, solid.slabs[-1].z_mm
    places = (reach_mm - hu.origin_mm) / hu.spacing_mm
    if (places[0] < -0.51).any() or (places[1] > np.array(hu.values.shape[::-1]) - 0.49).any():
        raise InputError(
            f'"{structure.name}" reaches outside {scan}, so slices are missing or it was drawn on another CT. '
            "Export the whole series with its own structure set."
        )
    return solid.shares(hu)


def _on_named_phase(contour: Volume, hu: Volume) -> tuple[Volume, str]:
    tumour = tumour_within(contour, hu)
    if tumour is None:
        return contour, "Nothing in the contour stands out from its surroundings on that phase, so it is used as drawn."
    if tumour is contour:
        return contour, "The contour is centred on the tumour on that phase, so it is used as drawn."
    volume_cc = tumour.values.sum() * tumour.spacing_mm.prod() / 1000
    return tumour, (
        f"The contour is not centred on the tumour on that phase. The target is the dense body found in it there: "
        f"{volume_cc:.3g} cc at {xyz_text(tumour.centroid_mm())} mm. Check that in the planning system."
    )


def _describe(contents: Contents, target: Target, solid: Solid) -> list[str]:
    structure = target.structure
    labels = [scan.bin.label for scan in target.phases if scan.bin]
    notes = [
        f"Patient: {contents.patient_id or 'no ID in the files'}.",
        f"CT: {len(labels)} phases, {', '.join(labels)}." if len(labels) > 1 else f"CT: one phase, {target.scan}.",
    ]
    if unused := [str(scan) for scan in contents.scans if scan not in target.phases]:
        notes.append(f"Not used: {'; '.join(unused)}.")
    if contents.passed_over:
        notes.append(f"Files passed over: {counted(contents.passed_over)}.")
    if np.ptp(steps_mm := np.diff(target.scan.levels_mm)) > 0.2:
        notes.append(f"The slices are {steps_mm.min():.3g} to {steps_mm.max():.3g} mm apart, and are resampled evenly.")
    notes.append(
        f'Target: "{structure.name}" in {structure.document}, {solid.volume_cc:.3g} cc at '
        f"{xyz_text(solid.centroid_mm)} mm (DICOM patient). The gate is centred on {target.scan}."
    )
    if gaps := [f"{a.z_mm:g} to {b.z_mm:g}" for a, b in pairwise(solid.slabs) if b.bottom_mm - a.top_mm > 0.2]:
        notes.append(f"It is not contoured between z = {' and '.join(gaps)} mm. That part counts as outside it.")
    if hollow_mm := solid.hollow_mm:
        notes.append(f"A contour within another makes a hole in it at z = {', '.join(f'{z:g}' for z in hollow_mm)} mm.")
    if others := [scan.bin.label for scan in target.phases if scan.bin and scan in target.elsewhere]:
        notes.append(f"It also has contours of its own on {', '.join(others)}.")
    return notes
