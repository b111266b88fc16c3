"""The daily check: a ball bearing at a known place must appear where the room's geometry says."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, View, triangulate
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import Image
from tidaltrack.workbench.evaluate.charts import Series, plane_chart
from tidaltrack.workbench.evaluate.page import SideBySide, Table, figure
from tidaltrack.workbench.files.options import paths_by_view
from tidaltrack.workbench.files.sources import open_frames
from tidaltrack.workbench.qa.ball import DIAMETERS_MM, SEARCH_MM, Ball, attenuation_image, find_balls
from tidaltrack.workbench.qa.checks import Check, Result, at_most, check_report_name, write_results

TOLERANCE_MM = 1.0
MAX_AVERAGED = 16
RIVAL_SHARE = 0.5  # a second ball with this much of the first one's contrast leaves doubt about which is meant
AT_ISOCENTRE = (
    "A ball at the isocentre cannot show an image that is mirrored, turned or scaled about it, or swapped views. "
    "After any change to the room or its file, repeat the check with the ball moved and --at X,Y,Z."
)


def daily_check(
    geometry: Path, images: Sequence[str], at_mm: Point, out: Path | None
) -> tuple[list[Result], list[str]]:
    """The results, and what they leave unchecked. `geometry` is a room file or a bundle, and `images` are VIEW=FILE."""
    if geometry.is_dir():
        room = {name: view.geometry for name, view in open_bundle(geometry).manifest.tracking.views.items()}
    else:
        room = read_room(geometry)
    results = _check(room, images, at_mm)
    caveats = [AT_ISOCENTRE] if np.linalg.norm(at_mm) < 5 * TOLERANCE_MM else []
    if out:
        facts = {"Geometry": str(geometry), "Ball at": "x {:g}, y {:g}, z {:g} mm".format(*at_mm)}
        write_results(check_report_name(out), "Daily check", "A ball bearing in each view", results, facts, caveats)
    return results, caveats


def _check(room: Mapping[str, View], images: Sequence[str], at_mm: Point) -> list[Result]:
    """There is a result for each view, and one in 3D if all of them show the ball."""
    paths = paths_by_view("--image", images)
    if paths.keys() != room.keys():
        raise InputError(f"Give --image VIEW=FILE once for each view: the room has {', '.join(room)}.")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("--image gives the same file for two views. Give each view its own.")
    results, sightings = [], []
    for name, view in room.items():
        expected_px = view.pixel_from_room(at_mm)
        if not np.all((expected_px >= 0) & (expected_px < view.shape[::-1])):
            raise InputError(f"A ball at {at_mm} mm is outside the image of view {name}. Check --at.")
        ball = _the_ball(_read(name, paths[name], view), expected_px, view.mm_per_px)
        if isinstance(ball, str):
            results.append(Result(f"View {name}", f"{paths[name].name}: {ball}", [Check("Balls", ball, "one", False)]))
        else:
            results.append(_in_view(name, paths[name], view, ball, expected_px))
            sightings.append((view, ball.pixel))
    if len(sightings) == len(room):
        point_mm, gap_mm = triangulate(sightings)
        x, y, z = (figure(mm, signed=True) for mm in point_mm - at_mm)
        checks = [
            at_most("Distance from its place", float(np.linalg.norm(point_mm - at_mm)), TOLERANCE_MM, "mm"),
            at_most("Gap between the rays", gap_mm, TOLERANCE_MM, "mm"),
        ]
        results.append(Result("In the room", f"The views put the ball x {x}, y {y}, z {z} mm from its place.", checks))
    return results


def _read(name: str, path: Path, view: View) -> Image:
    """As the file describes its values, where it does. The first frames of a sequence are averaged."""
    frames = open_frames(path)
    if frames.shape != view.shape:
        raise InputError(
            f"{path} has {frames.shape[0]} rows and {frames.shape[1]} columns, but view {name} has {view.shape[0]} and "
            f"{view.shape[1]}. Take the image in the mode that tracking uses."
        )
    stated = msgspec.structs.replace(view, scale=frames.scale or view.scale, bright=frames.bright or view.bright)
    return attenuation_image(np.mean(list(islice(frames, MAX_AVERAGED)), axis=0).round().astype(np.uint16), stated)


def _the_ball(attenuation: Image, expected_px: Floats, mm_per_px: float) -> Ball | str:
    """The ball, or why there is none."""
    balls = find_balls(attenuation, expected_px, mm_per_px)
    if not balls and find_balls(-attenuation, expected_px, mm_per_px):
        return "a ball with the wrong polarity: check `bright` in room.toml"
    if not balls:
        return "none of {:g} to {:g} mm within {:g} mm of its place".format(*DIAMETERS_MM, SEARCH_MM)
    if (rivals := sum(ball.contrast >= RIVAL_SHARE * balls[0].contrast for ball in balls)) > 1:
        return f"{rivals} within {SEARCH_MM:g} mm: use a phantom with one there"
    return balls[0]


def _in_view(name: str, path: Path, view: View, ball: Ball, expected_px: Floats) -> Result:
    right_mm, down_mm = offset_mm = (ball.pixel - expected_px) * view.mm_per_px
    distance_mm = float(np.linalg.norm(offset_mm))
    x, y = np.cos(angles := np.linspace(0, 2 * np.pi, 60)), np.sin(angles)
    series = [
        Series("Limit", TOLERANCE_MM * x, TOLERANCE_MM * y, "grey", "dashed"),
        Series("The ball's centre", [right_mm], [-down_mm], "blue", "dots"),
    ]
    pixels = [[label, figure(u), figure(v)] for label, (u, v) in (("Expected", expected_px), ("Found", ball.pixel))]
    return Result(
        f"View {name}",
        f"{path.name} shows a ball of about {ball.diameter_mm:.1f} mm, {figure(right_mm, 'mm', signed=True)} across "
        f"and {figure(down_mm, 'mm', signed=True)} down from its place, at the isocentre's scale.",
        [at_most("Distance from its place", distance_mm, TOLERANCE_MM, "mm")],
        [
            Table(["Centre", "Column", "Row"], pixels),
            SideBySide([plane_chart(series, "Across, mm", "Up, mm", 1.3 * max(TOLERANCE_MM, distance_mm))]),
        ],
    )
