"""What a live beam needs besides the images: a bundle that was made for this room, and the beam's measured delays."""

from itertools import product
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose, View, turn_deg
from tidaltrack.protocol.holds import Hold
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.room import read_room, same_machine
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.export_command import export_command
from tidaltrack.runtime.settings import Settings

SAME_MM, SAME_DEG = 0.01, 0.01  # two computers may round one file differently
_CORNERS_MM = np.array(list(product((-50, 50), repeat=3)))
_CURES = {
    Hold.NO_ROOM: "the room file, as --room or as `room` under [daemon]",
    Hold.NO_DELAYS: "the measured beam_on_ms and beam_off_ms in its settings",
}


def lacking(settings: Settings) -> tuple[Hold, ...]:
    stated = {Hold.NO_ROOM: settings.daemon.room, Hold.NO_DELAYS: settings.beam_on_ms and settings.beam_off_ms}
    return tuple(hold for hold, value in stated.items() if not value)


def lacking_words(settings: Settings) -> str:
    """Empty if the daemon may permit a beam."""
    cures = ", and ".join(_CURES[hold] for hold in lacking(settings))
    return cures and f"No live beam is permitted, whatever the gate would say. `serve` needs {cures}."


def check_room(bundle: Bundle, settings: Settings) -> None:
    """The file is read for each session, so that a new calibration counts at once."""
    if not settings.daemon.room:
        return
    room, tracking = read_room(path := Path(settings.daemon.room)), bundle.manifest.tracking
    views, command = tracking.views.items(), export_command(bundle, settings.gpus, path)
    for name, view in views:
        if name not in room or room[name].on_gantry != view.geometry.on_gantry:
            kind = f"view {name} on the gantry" if view.geometry.on_gantry else f"fixed view {name}"
            raise InputError(f"{bundle.folder} is for another room: {path} has no {kind}. Train again for this room.")
    if not same_machine(tracking.machine, room.machine):
        raise InputError(
            f'{bundle.folder} is for the machine "{tracking.machine}", and this is "{room.machine}". '
            f"If the patient is to be treated here, fit it to this room with `{command}`."
        )
    for name, view in views:
        if difference := _difference(view.geometry, room[name]):
            raise InputError(
                f"{bundle.folder} is for another calibration than {path}: view {name} {difference}. "
                f"Fit it to this one with `{command}`."
            )


def with_rooms_doses(tracking: Tracking, settings: Settings) -> Tracking:
    """The daemon's room file may be newer than the bundle, and a new dose is no reason to export again."""
    room, views = read_room(Path(settings.daemon.room)) if settings.daemon.room else {}, dict(tracking.views)
    for name, view in tracking.views.items():
        if name in room and (mgy := room[name].dose_mgy_per_frame):
            views[name] = replace(view, geometry=replace(view.geometry, dose_mgy_per_frame=mgy))
    return replace(tracking, views=views)


def _difference(then: View, now: View) -> str:
    if then.shape != now.shape:
        return "has frames of another size"
    if (then.scale, then.bright) != (now.scale, now.bright):
        return "has another `scale` or `bright`"
    # A frame that says where the isocentre falls takes another table of flex than one that does not.
    tables = (then.flex_mm, then.offset_error_mm, now.flex_mm, now.offset_error_mm)
    angles_deg = {0.0, *(row[0] for table in tables for row in table)}
    apart_px = [
        now.posed(pose).pixel_from_room(_CORNERS_MM) - then.posed(pose).pixel_from_room(_CORNERS_MM)
        for pose in (Pose(*each) for each in product(angles_deg, [None, (0.0, 0.0)]))
    ]
    if not (apart_mm := np.linalg.norm(apart_px, axis=-1).max() * now.mm_per_px) <= SAME_MM:
        return f"is off by up to {apart_mm:.2f} mm"
    return "" if abs(turn_deg(then.source_deg, now.source_deg)) <= SAME_DEG else "has another `nominal_source_deg`"
