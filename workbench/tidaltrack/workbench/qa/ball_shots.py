"""The images of balls that the daily check and the calibration read: one for each place where the imager stood."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import msgspec
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import AS_DESCRIBED, Floats, Pose, View, turn_deg
from tidaltrack.runtime.backends import Image
from tidaltrack.workbench.files.arm import Declared
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.options import named_path
from tidaltrack.workbench.files.poses import read_poses
from tidaltrack.workbench.files.sources import open_frames
from tidaltrack.workbench.qa.ball import attenuation_image

MAX_AVERAGED = 16
MAX_SHOTS = 36  # of a file or a folder: an arc is sampled
# Frames within these of each other were taken at one place: a ball 100 mm off the axis moves by under 0.05 mm.
SAME_DEG, SAME_PX = 0.025, 0.1


@dataclass(frozen=True)
class Shot:
    path: Path
    frame: int  # the first of those that were averaged, from 0
    pose: Pose
    view: View  # as it stood
    attenuation: Image


def image_paths(
    room: Mapping[str, View], images: Sequence[str], given_deg: Floats | None, several: bool = False
) -> dict[str, list[Path]]:
    """From VIEW=FILE. A fixed view has one, unless it may have `several`."""
    if given_deg is not None and not any(view.on_gantry for view in room.values()):
        raise InputError("Gantry angles are for a view with on_gantry = true. Leave them out.")
    named = [named_path(image) for image in images]
    paths = {view: [path for name, path in named if name == view] for view, _ in named}
    if paths.keys() != room.keys() or any(
        len(paths[name]) > 1 and not (several or room[name].on_gantry) for name in room
    ):
        each = "position of the couch or the gantry" if several else "angle of a gantry"
        raise InputError(
            f"Give --image VIEW=FILE once for each view, or for each {each}: the room has {', '.join(room)}."
        )
    if len({path.resolve() for _, path in named}) < len(named):
        raise InputError("--image gives the same file twice. Give each view and angle its own.")
    return paths


def open_images(name: str, path: Path, view: View) -> Frames:
    frames = open_frames(path)
    if frames.shape != view.shape:
        raise InputError(
            f"{path} has {frames.shape[0]} rows and {frames.shape[1]} columns, but view {name} has {view.shape[0]} and "
            f"{view.shape[1]}. Take the image in the mode that tracking uses."
        )
    return frames


def fixed_shots(view: View, frames: Frames, apart: bool = False) -> Iterator[Shot]:
    """One, unless the frames are to be kept `apart` because the balls moved between them."""
    return _shots(view, frames, [AS_DESCRIBED] * (frames.count if apart else min(frames.count, MAX_AVERAGED)), apart)


def gantry_shots(
    view: View,
    sources: Sequence[Frames],
    given_deg: Floats | None,
    declared: Declared,
    geometry: Path | None,
    apart: bool = False,
) -> tuple[Iterator[Shot], list[str]]:
    """With notes for the user. There is a given angle for each source, or for each frame of the only one."""
    if geometry and len(sources) > 1:
        raise InputError("--geometry describes one scan. Give its frames as one --image.")
    posed, notes = [], []
    for frames, angles in zip(sources, _shared_out(sources, given_deg), strict=True):
        poses, remarks = read_poses(view, frames, declared, angles, geometry)
        if all(pose.gantry_deg is None for pose in poses):
            raise InputError(
                f"{frames.path} has no gantry angle. Give it with --gantry-deg, --frame-times or --geometry."
            )
        posed.append((frames, poses))
        notes += [*frames.notes, *remarks]
    return (shot for frames, poses in posed for shot in _shots(view, frames, poses, apart)), notes


def _shared_out(sources: Sequence[Frames], given_deg: Floats | None) -> Sequence[Floats | None]:
    if given_deg is None:
        return [None] * len(sources)
    if len(given_deg) == len(sources):
        return [np.full(frames.count, angle) for frames, angle in zip(sources, given_deg, strict=True)]
    if len(sources) > 1:
        raise InputError(f"There are {len(given_deg)} angles for {len(sources)} of --image. Give one for each.")
    return [given_deg[sources[0].rows_of("the list of angles", len(given_deg), "angles", "give one for all")]]


def _shots(view: View, frames: Frames, poses: Sequence[Pose], apart: bool) -> Iterator[Shot]:
    """Values are taken as the file describes them, where it does."""
    stated = msgspec.structs.replace(view, scale=frames.scale or view.scale, bright=frames.bright or view.bright)
    starts = [0]  # for each frame, the first that was taken at its place
    for index, pose in enumerate(poses[1:], 1):
        starts.append(starts[-1] if not apart and _same_place(poses[starts[-1]], pose) else index)
    known = sorted(start for start in set(starts) if poses[start].gantry_deg is not None or not view.on_gantry)
    chosen = set(known if apart else known[:: math.ceil(len(known) / MAX_SHOTS)])
    for start, group in groupby(zip(starts, frames, strict=False), key=lambda pair: pair[0]):
        if start in chosen:
            mean = np.mean([pixels for _, pixels in islice(group, MAX_AVERAGED)], axis=0).round().astype(np.uint16)
            yield Shot(frames.path, start, poses[start], view.posed(poses[start]), attenuation_image(mean, stated))


def _same_place(first: Pose, other: Pose) -> bool:
    if first.gantry_deg is None or other.gantry_deg is None:
        return first == other
    moved_px = math.dist(first.isocentre_px or (0, 0), other.isocentre_px or (0, 0))
    return abs(turn_deg(first.gantry_deg, other.gantry_deg)) <= SAME_DEG and moved_px <= SAME_PX
