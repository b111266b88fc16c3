"""From a starting room file and images of balls to a calibrated room file and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.protocol.output import whole_file
from tidaltrack.protocol.room import Room, open_room, room_text
from tidaltrack.workbench.calibration import page
from tidaltrack.workbench.calibration.match import Shadows
from tidaltrack.workbench.calibration.phantom import Phantom
from tidaltrack.workbench.calibration.view import calibrate_view
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.poses import geometry_files
from tidaltrack.workbench.qa.ball_shots import fixed_shots, gantry_shots, image_paths, open_images
from tidaltrack.workbench.qa.checks import Result, check_report_name, write_results


@dataclass(frozen=True)
class Calibration:
    room: Room
    results: list[Result]
    report: Path
    notes: list[str]  # on how the files were read


def calibrate_room(
    start: Path,
    images: Sequence[str],
    phantom: Phantom,
    out: Path,
    given_deg: Floats | None = None,
    declared: Declared = UNDECLARED,
    accept_flips: bool = False,
    accept_sag: bool = False,
) -> Calibration:
    """`images` are VIEW=FILE. The report goes beside `out`, and is written for a fit that is refused too."""
    if out.suffix.lower() != ".toml" or out.exists():
        raise InputError(f"Cannot write the room to {out}. Give --out a new name that ends in .toml.")
    room, report, notes, calibrated = open_room(start), out.with_suffix(".calibration.html"), list[str](), {}
    check_report_name(report, page.TITLE)
    paths, rtk = image_paths(room, images, given_deg, several=True), geometry_files(declared, room, room)
    for name, view in room.items():
        shadows = _shadows(name, view, paths[name], phantom, given_deg, declared, rtk.get(name), notes)
        calibrated[name] = calibrate_view(name, room, list(shadows), accept_flips, accept_sag)
    results = [page.result(name, each) for name, each in calibrated.items()]
    failed = [(name, *pair) for name, each in calibrated.items() for pair in each.checks if not pair[0].passed]
    facts = {"Started from": start.name, "Room file": "not written" if failed else out.name}
    write_results(report, page.TITLE, page.SUBTITLE, results, facts, [page.PLACED])
    if failed:
        name, check, cure = failed[0]
        raise InputError(
            f"View {name} fails: {check.name} is {check.value} (needs {check.limit}). {cure}. "
            f"No room was written; {report} shows the fit."
        )
    remarks = [f"Written by `tidaltrack calibrate` on {date.today()}. Lengths are at the isocentre's scale."]
    remarks += [f"{result.title}. {check.name}: {check.value}" for result in results for check in result.checks]
    views = Room({name: each.view for name, each in calibrated.items()}, room.machine)
    with whole_file(out) as draft:
        draft.write_text(room_text(views, remarks), encoding="utf-8")
    return Calibration(views, results, report, notes)


def _shadows(
    name: str,
    view: View,
    paths: Sequence[Path],
    phantom: Phantom,
    given_deg: Floats | None,
    declared: Declared,
    geometry: Path | None,
    notes: list[str],
) -> Iterator[Shadows]:
    """There is a couch position for each file, or for each frame of the only one."""
    sources, couch_mm = [open_images(name, path, view) for path in paths], phantom.couch_mm
    by_frame = len(sources) == 1 and len(couch_mm) == sources[0].count
    if couch_mm and not by_frame and len(couch_mm) != len(sources):
        has = f"{len(sources)} files" if len(sources) > 1 else f"one file of {sources[0].count} frames"
        raise InputError(
            f"couch_mm has {len(couch_mm)} rows, but view {name} has {has}. "
            "Give a row for each --image, in their order, or for each frame of the only one."
        )
    if view.on_gantry:
        shots, remarks = gantry_shots(view, sources, given_deg, declared, geometry, by_frame)
        notes += remarks
    else:
        shots = (shot for frames in sources for shot in fixed_shots(view, frames, by_frame))
    for shot in shots:
        row = shot.frame if by_frame else [frames.path for frames in sources].index(shot.path)
        label = shot.path.name + f", frame {shot.frame + 1}" * (len(sources) == 1 and sources[0].count > 1)
        label += f", at {(shot.pose.gantry_deg or 0) % 360:.1f}°" * view.on_gantry
        yield Shadows.in_shot(label, shot, np.add(phantom.balls_mm, couch_mm[row] if couch_mm else 0.0))
