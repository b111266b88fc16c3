"""Read the plan and the window that `export` is given. That package cannot, as it reads no DICOM."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from tidaltrack.export.bundle import is_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point, View
from tidaltrack.protocol.manifest import ModelManifest, Refitted, Tracking
from tidaltrack.protocol.room import Room
from tidaltrack.protocol.store import open_bundle
from tidaltrack.protocol.window import Window
from tidaltrack.trainer.planning.plans import xyz_text
from tidaltrack.trainer.planning.replan import Replan, read_replan
from tidaltrack.workbench.assess.treatment import blind_arcs, planned_beam


def new_plan(path: Path, trained: Tracking, room: Mapping[str, View] | None, isocentre_mm: Point | None) -> Replan:
    """From an RTPLAN, or from a bundle that was given one."""
    if not is_bundle(path):
        return read_replan(path, trained, isocentre_mm, Room.of(room or {}).machine or trained.machine)
    kept = _earlier_export(path, trained, "plan")
    if isocentre_mm not in (None, kept.identity.isocentre_mm):
        raise InputError(f"The plan of {path} has another isocentre. Leave out --isocentre, or give the new RTPLAN.")
    if room is None and kept.machine != trained.machine and "room" in open_bundle(path).manifest.refitted:
        raise InputError(f'The plan of {path} is for the machine "{kept.machine}". Add --room {path}.')
    return Replan(kept.identity, kept.machine)


def own_window(
    model: ModelManifest, window: Window | Path | None, offset_mm: Point | None, ptv: str | None, sets: Sequence[Path]
) -> Window | None:
    """`window` may be a bundle, for the one in it. `sets` has the target's and the PTV's contours."""
    if (ptv is None) != (not sets):
        raise InputError("--ptv and --structures go together: a PTV's name, and the RTSTRUCT or folder that has it.")
    if ptv is not None:
        if window is not None:
            raise InputError("Give the window with --window or with --ptv, not both.")
        from tidaltrack.trainer.planning.ptv import window_in_ptv

        window = window_in_ptv(ptv, sets, model, offset_mm)
    elif isinstance(window, Path):
        if offset_mm is not None:
            raise InputError(f"The window of {window} has its own offset. Give --window in millimetres.")
        return _earlier_export(window, model.tracking, "window").window
    elif window is None and offset_mm is None:
        return None
    else:
        window = window or Window()
        window = replace(window, offset_mm=offset_mm or window.offset_mm, source="bundle")
    if not window.clearance_mm((0, 0, 0)) >= 0:
        raise InputError(
            f"The planned position lies outside this window, {window.words}, so the patient would always be off the "
            "plan. Give a smaller offset, or a larger window."
        )
    return window


def plan_notes(plan: Replan) -> list[str]:
    identity = plan.identity
    assert identity.isocentre_mm
    notes = [f'Plan: "{identity.plan}" ({identity.plan_uid}), at {xyz_text(identity.isocentre_mm)} mm (DICOM patient).']
    if plan.beams:
        notes.append(f"Beams: {', '.join(each.name or 'unnamed' for each in plan.beams)}.")
    if plan.other_beams:
        notes.append(
            f"The bundle is not for {plan.other_beams} of its beams, which have another isocentre or couch angle."
        )
    return notes


def plan_cautions(plan: Replan, tracking: Tracking) -> list[str]:
    return [
        f"Beam {beam.name} has {beam.blind:.0%} of its monitor units where the tumour is hidden, at "
        f"{', '.join(blind_arcs(tracking))}. Run `tidaltrack assess` on this bundle."
        for beam in (planned_beam(each, tracking, None) for each in plan.beams)
        if beam.blind > 0
    ]


def _earlier_export(folder: Path, trained: Tracking, wanted: Refitted) -> Tracking:
    manifest = open_bundle(folder).manifest
    if wanted not in manifest.refitted:
        raise InputError(f"{folder} was exported with no {wanted} of its own. Leave out --{wanted}.")
    if _trained_on(manifest.tracking) != _trained_on(trained):
        raise InputError(f"{folder} is of another patient, CT, target or couch angle. Give the {wanted} itself.")
    return manifest.tracking


def _trained_on(tracking: Tracking) -> tuple[object, ...]:
    identity = tracking.identity
    return identity.patient_id, tracking.ct_uids[:1], identity.target, identity.couch_deg, tracking.planned_breath
