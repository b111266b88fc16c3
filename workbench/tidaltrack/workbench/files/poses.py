"""Each frame's pose, from what its files say and what the user declares."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MAX_ANGLE_DEG, Floats, Pose, View
from tidaltrack.workbench.files.arm import ANGLE_WORDS, Angles, Arm, Declared, Offsets, signed_deg
from tidaltrack.workbench.files.as_trained import MAX_DISAGREEMENT_DEG, check_imager
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.options import paths_for_views
from tidaltrack.workbench.files.rtk import read_rtk

SIGNS = {Offsets.REVERSE_U: (-1, 1), Offsets.REVERSE_V: (1, -1), Offsets.REVERSE_BOTH: (-1, -1)}
ANGLE_CHOICES = ", ".join(f"{name} ({words})" for name, words in ANGLE_WORDS.items())


def geometry_files(declared: Declared, room: Mapping[str, View], views: Collection[str]) -> dict[str, Path]:
    """The RTK file of each view that has one."""
    turning = [name for name in views if room[name].on_gantry]
    if not turning and (declared.angles or declared.offsets or declared.geometry):
        raise InputError("--angles, --offsets and --geometry are for a view with on_gantry = true. Leave them out.")
    paths = paths_for_views("--geometry", declared.geometry, turning) if declared.geometry else {}
    if paths.keys() - set(turning) or len(set(paths.values())) < len(paths):
        raise InputError(f"Give --geometry VIEW=FILE a file of its own for each of: {', '.join(turning)}.")
    return paths


def read_poses(
    view: View, frames: Frames, declared: Declared, given_deg: Floats | None = None, geometry: Path | None = None
) -> tuple[list[Pose], list[str]]:
    """For a view on the gantry, with notes for the user. Given angles come first, then RTK's, then the files'."""
    arm, origin = frames.arm or Arm(np.full(frames.count, np.nan), np.full((frames.count, 2), np.nan)), frames.path
    check_imager(view, frames)
    if geometry:
        arm, origin = read_rtk(geometry, view, frames.as_acquired), geometry
        rows = frames.rows_of(geometry, len(arm.angle_deg), "projections", "give the geometry of these frames")
        arm = replace(arm, angle_deg=arm.angle_deg[rows], isocentre_mm=arm.isocentre_mm[rows])
    if given_deg is None:
        convention = _convention(arm, declared, origin)
        gantry_deg = _gantry_deg(view, arm.angle_deg, convention)
    else:
        gantry_deg = _gantry_deg(view, given_deg, convention := declared.angles or Angles.IEC)
        # RTK's angles have another zero, but they must turn with the given ones, or the offsets are of other frames.
        apart_deg = (gantry_deg - arm.angle_deg)[np.isfinite(gantry_deg)]
        if geometry and (abs(signed_deg(apart_deg - apart_deg[:1])) > MAX_DISAGREEMENT_DEG).any():
            raise InputError(f"{geometry} does not turn as the given angles do. Give one scan's, and check --angles.")
    notes = [f"The angles for {frames.path} are read as {ANGLE_WORDS[convention]}."]
    isocentre_px = _isocentre_px(view, arm, declared.offsets, origin)
    if shifted := bool(np.isfinite(isocentre_px).all(axis=1).any()):
        gantry_deg[~np.isfinite(isocentre_px).all(axis=1)] = np.nan
        off_mm = np.nanmax(np.hypot(*(isocentre_px - view.pixel_from_room([0, 0, 0])).T)) * view.mm_per_px
        notes.append(
            f"The panel offsets in {origin} move the isocentre by up to {off_mm:.1f} mm from where room.toml has it."
        )
    else:
        notes.append(f"The panel is taken to be where room.toml has it: no offsets are read from {origin}.")
    if missing := int(np.isnan(gantry_deg).sum()):
        notes.append(f"{missing} frames of {frames.path} lack their angle or their offset.")
    poses = [
        Pose() if math.isnan(angle) else Pose(angle, (u, v) if shifted else None)
        for angle, (u, v) in zip(gantry_deg.tolist(), isocentre_px.tolist(), strict=True)
    ]
    return poses, notes


def _convention(arm: Arm, declared: Declared, origin: Path) -> Angles:
    if arm.convention is Angles.VARIAN and declared.angles not in (None, Angles.VARIAN):
        raise InputError(f"The angles in {origin} are always on Varian's scale. Leave out --angles.")
    if not (convention := declared.angles or arm.convention) and np.isfinite(arm.angle_deg).any():
        raise InputError(f"{origin} does not say which angle it holds. Declare it with --angles: {ANGLE_CHOICES}.")
    return convention or Angles.IEC


def _gantry_deg(view: View, angle_deg: Floats, convention: Angles) -> Floats:
    angle_deg = np.where(abs(angle_deg) <= MAX_ANGLE_DEG, angle_deg, np.nan)
    if convention is Angles.IEC:
        return angle_deg
    if convention in (Angles.VARIAN, Angles.VARIAN_SOURCE):
        angle_deg = 180 - angle_deg
    if convention in (Angles.SOURCE, Angles.VARIAN_SOURCE):
        angle_deg = angle_deg - view.source_deg
    return (-angle_deg if convention is Angles.REVERSED else angle_deg) % 360


def _isocentre_px(view: View, arm: Arm, offsets: Offsets | None, origin: Path) -> Floats:
    if offsets is Offsets.IGNORE:
        return np.full_like(arm.isocentre_mm, np.nan)
    if arm.doubt and not offsets:
        raise InputError(
            f"{origin} has a panel offset, but {arm.doubt}. Find it with `daily-check`, and declare it with "
            f"--offsets: {', '.join(Offsets)}."
        )
    signed_mm = np.where(abs(arm.isocentre_mm) < 1000, arm.isocentre_mm, np.nan) * SIGNS.get(
        offsets or Offsets.AS_READ, 1
    )
    return np.asarray((np.array(view.shape[::-1]) - 1) / 2 + signed_mm / view.mm_per_px)
