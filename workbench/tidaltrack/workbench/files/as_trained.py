"""Check that frames and plans are those that a bundle was trained for."""

import math
from dataclasses import replace

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View, turn_deg
from tidaltrack.protocol.manifest import Identity, Tracking
from tidaltrack.protocol.messages import Loaded
from tidaltrack.workbench.files.frames import Frames

SAME_MM, SAME_DEG = 0.1, 0.1  # a planning system rounds them
MAX_DISAGREEMENT_DEG = 1.0
MAX_SCALE_ERROR = 0.02


def same_plan(one: Identity, other: Identity) -> bool:
    """What either does not know is no difference. Version 1 stored less, and `export --isocentre` drops the plan."""
    labels, uids = {one.plan, other.plan} - {""}, {one.plan_uid, other.plan_uid} - {""}
    moved = one.isocentre_mm and other.isocentre_mm and math.dist(one.isocentre_mm, other.isocentre_mm) > SAME_MM
    angles_deg = [each.couch_deg for each in (one, other) if each.couch_deg is not None]
    turned = len(angles_deg) == 2 and abs(turn_deg(*angles_deg)) > SAME_DEG
    named_alike = (one.patient_id, one.target) == (other.patient_id, other.target)
    return named_alike and len(labels) < 2 and len(uids) < 2 and not moved and not turned


def of_another_patient(source: Frames, tracking: Tracking | Loaded) -> bool:
    return source.patient_id.casefold() not in ("", tracking.identity.patient_id.strip().casefold())


def check_imager(view: View, source: Frames) -> None:
    """Refuse frames whose files describe another imager, or this one at another distance or binning."""
    if not (arm := source.arm):
        return
    stated_deg = arm.source_deg if view.on_gantry else None
    if stated_deg is not None and abs(turn_deg(stated_deg, view.source_deg)) > MAX_DISAGREEMENT_DEG:
        raise InputError(
            f"{source.path} is from a linac whose kV source is at {stated_deg:g}° when the gantry is at 0°, but "
            f"room.toml has it at {view.source_deg:.0f}°. Correct room.toml, then train again or `export --room`."
        )
    if arm.pixel_rad is None or arm.source_mm is None:
        return
    room_mm = view.projection[2, 3]
    pixel_mm = arm.pixel_rad * np.where(arm.source_mm > 0, arm.source_mm, room_mm)[:, None]
    wrong = abs(pixel_mm / view.mm_per_px - 1) > MAX_SCALE_ERROR
    if not view.on_gantry:  # the file may give the linac's distance to the isocentre, in place of its own tube's
        wrong &= abs(arm.pixel_rad * room_mm / view.mm_per_px - 1) > MAX_SCALE_ERROR
    if wrong.any():
        raise InputError(
            f"{source.path} has pixels of {pixel_mm[wrong][0]:.3f} mm at the isocentre, but room.toml has "
            f"{view.mm_per_px:.3f} mm. Take the frames with the panel's distance and binning that room.toml describes."
        )


def as_trained(view: str, source: Frames, tracking: Tracking | Loaded) -> Frames:
    geometry = tracking.views[view].geometry
    if source.shape != geometry.shape:
        turned = " They look transposed or turned." if source.shape[::-1] == geometry.shape else ""
        raise InputError(
            f"{source.path} has frames of {source.shape[0]} rows and {source.shape[1]} columns, but view {view} has "
            f"{geometry.shape[0]} and {geometry.shape[1]}.{turned} "
            "Give that view's frames, or fit the model to the right room.toml with `export --room`."
        )
    if of_another_patient(source, tracking):
        raise InputError(
            f'{source.path} is of patient "{source.patient_id}", but the bundle is of '
            f'"{tracking.identity.patient_id}". Give the bundle and the frames of one patient.'
        )
    check_imager(geometry, source)
    if source.scale not in (None, geometry.scale):
        raise InputError(
            f"{source.path} says that its values are {source.scale}, but view {view} is {geometry.scale}. "
            f'Export {geometry.scale} frames, or set scale = "{source.scale}" in room.toml '
            "and give it to `export --room`."
        )
    if source.bright in (None, geometry.bright):
        return source
    note = f"{source.path} says that {source.bright} is bright. It is inverted to suit view {view}."
    return replace(
        source,
        stored=lambda: (np.maximum(source.full_scale - frame.astype(np.int32), 0) for frame in source),
        bright=geometry.bright,
        notes=(*source.notes, note),
    )
