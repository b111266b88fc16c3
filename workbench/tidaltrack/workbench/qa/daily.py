"""The daily check: a ball bearing at a known place must appear where the room's geometry says."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MAX_FLEX_MM, Floats, Point, View, triangulate
from tidaltrack.protocol.room import open_room
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.poses import geometry_files
from tidaltrack.workbench.pages.charts import Series, line_chart, plane_chart
from tidaltrack.workbench.pages.page import SideBySide, Table, Text, figure
from tidaltrack.workbench.qa.ball import DIAMETERS_MM, SEARCH_MM, Ball, find_balls
from tidaltrack.workbench.qa.ball_shots import Shot, fixed_shots, gantry_shots, image_paths, open_images
from tidaltrack.workbench.qa.checks import Check, Result, at_most, check_report_name, verdict, write_results

TITLE = "Daily check"
TOLERANCE_MM = 1.0
MIN_APART_DEG = 30.0  # of a gantry's rays, from one line; nearer ones magnify the finder's error into depth
RIVAL_SHARE = 0.5  # a second ball with this much of the first one's contrast leaves doubt about which is meant
AT_ISOCENTRE = (
    "A ball at the isocentre cannot show an image that is mirrored, turned or scaled about it, swapped views, or a "
    "wrong gantry angle. After any change to the room or its file, repeat the check with the ball moved and --at X,Y,Z."
)
NO_DEPTH = (
    f"The ball was not seen along two lines {MIN_APART_DEG:g}° apart, so its depth was not checked. "
    "Take images at 0°, 90°, 180° and 270°."
)


@dataclass(frozen=True)
class _Seen:
    gantry_deg: float
    view: View  # as it stood
    ball: Ball | str  # or why there is none
    expected_px: Floats

    @property
    def offset_mm(self) -> Floats:
        """Across and down from its place, at the isocentre's scale."""
        found_px = np.full(2, np.nan) if isinstance(self.ball, str) else self.ball.pixel
        return (found_px - self.expected_px) * self.view.mm_per_px


def daily_check(
    geometry: Path,
    images: Sequence[str],
    at_mm: Point,
    out: Path | None,
    given_deg: Floats | None = None,
    declared: Declared = UNDECLARED,
) -> tuple[list[Result], list[str]]:
    """The results, and what they leave unchecked. `geometry` is a room file or a bundle, and `images` are VIEW=FILE."""
    if out:
        check_report_name(out, TITLE)
    room = open_room(geometry)
    turning = any(view.on_gantry for view in room.values())
    paths, rtk = image_paths(room, images, given_deg), geometry_files(declared, room, room)
    results, seen, caveats = [], [], [AT_ISOCENTRE] if np.linalg.norm(at_mm) < 5 * TOLERANCE_MM else []
    for name, view in room.items():
        sources, notes = [open_images(name, path, view) for path in paths[name]], list[str]()
        if view.on_gantry:
            shots, notes = gantry_shots(view, sources, given_deg, declared, rtk.get(name))
        else:
            shots = fixed_shots(view, sources[0])
        shown, unseen = _look(name, shots, at_mm)
        result = _by_angle(name, view, shown, notes) if view.on_gantry else _in_view(name, sources[0].path, shown[0])
        results.append(result)
        seen += shown
        caveats += unseen
    sightings = [(each.view, each.ball.pixel) for each in seen if isinstance(each.ball, Ball)]
    if _gives_depth([view for view, _ in sightings]) if turning else len(sightings) == len(seen):
        results.append(_in_room(sightings, at_mm, turning))
    elif turning:
        caveats.append(NO_DEPTH)
    if out:
        facts = {"Geometry": str(geometry), "Ball at": "x {:g}, y {:g}, z {:g} mm".format(*at_mm)}
        write_results(out, TITLE, "A ball bearing in each view", results, facts, caveats)
    return results, caveats


def _look(name: str, shots: Iterable[Shot], at_mm: Point) -> tuple[list[_Seen], list[str]]:
    """What each image shows, and a caveat for those in which an offset panel cannot show the ball."""
    seen, outside = [], []
    for shot in shots:
        gantry_deg, expected_px = shot.pose.gantry_deg or 0, shot.view.pixel_from_room(at_mm)
        if shot.view.shows(at_mm):
            seen.append(_Seen(gantry_deg, shot.view, _the_ball(shot, expected_px), expected_px))
        else:
            outside.append(f"{gantry_deg:.0f}°")
    if not seen:
        raise InputError(f"A ball at {at_mm} mm is outside the image of view {name}. Check --at.")
    return seen, [f"View {name} was not checked at {', '.join(outside)}: the ball is off the panel."] * bool(outside)


def _the_ball(shot: Shot, expected_px: Floats) -> Ball | str:
    balls = find_balls(shot.attenuation, expected_px, shot.view.mm_per_px)
    if not balls and find_balls(-shot.attenuation, expected_px, shot.view.mm_per_px):
        return "a ball with the wrong polarity: check `bright` in room.toml"
    if not balls:
        return "none of {:g} to {:g} mm within {:g} mm of its place".format(*DIAMETERS_MM, SEARCH_MM)
    if (rivals := sum(ball.contrast >= RIVAL_SHARE * balls[0].contrast for ball in balls)) > 1:
        return f"{rivals} within {SEARCH_MM:g} mm: use a phantom with one there"
    return balls[0]


def _gives_depth(views: Sequence[View]) -> bool:
    beams = np.array([view.source_mm / np.linalg.norm(view.source_mm) for view in views])
    return len(views) > 1 and bool(abs(beams @ beams.T).min() <= np.cos(np.radians(MIN_APART_DEG - 0.01)))


def _in_room(sightings: Sequence[tuple[View, Floats]], at_mm: Point, turning: bool) -> Result:
    point_mm, gap_mm = triangulate(sightings)
    x, y, z = (figure(mm, signed=True) for mm in point_mm - at_mm)
    rays = ("Farthest ray from it", gap_mm / 2) if turning else ("Gap between the rays", gap_mm)
    checks = [
        at_most("Distance from its place", float(np.linalg.norm(point_mm - at_mm)), TOLERANCE_MM, "mm"),
        at_most(*rays, TOLERANCE_MM, "mm"),
    ]
    return Result("In the room", f"The images put the ball x {x}, y {y}, z {z} mm from its place.", checks)


def _in_view(name: str, path: Path, seen: _Seen) -> Result:
    if isinstance(ball := seen.ball, str):
        return Result(f"View {name}", f"{path.name}: {ball}", [Check("Balls", ball, "one", False)])
    right_mm, down_mm = seen.offset_mm
    distance_mm = float(np.hypot(right_mm, down_mm))
    x, y = np.cos(angles := np.linspace(0, 2 * np.pi, 60)), np.sin(angles)
    series = [
        Series("Limit", TOLERANCE_MM * x, TOLERANCE_MM * y, "grey", "dashed"),
        Series("The ball's centre", [right_mm], [-down_mm], "blue", "dots"),
    ]
    centres = {"Expected": seen.expected_px, "Found": ball.pixel}
    return Result(
        f"View {name}",
        f"{path.name} shows a ball of about {ball.diameter_mm:.1f} mm, {figure(right_mm, 'mm', signed=True)} across "
        f"and {figure(down_mm, 'mm', signed=True)} down from its place, at the isocentre's scale.",
        [at_most("Distance from its place", distance_mm, TOLERANCE_MM, "mm")],
        [
            Table(["Centre", "Column", "Row"], [[label, figure(u), figure(v)] for label, (u, v) in centres.items()]),
            SideBySide([plane_chart(series, "Across, mm", "Up, mm", 1.3 * max(TOLERANCE_MM, distance_mm))]),
        ],
    )


def _by_angle(name: str, view: View, seen: list[_Seen], notes: Sequence[str]) -> Result:
    seen = sorted(seen, key=lambda each: each.gantry_deg % 360)
    angles, offsets_mm = np.array([each.gantry_deg % 360 for each in seen]), np.array([each.offset_mm for each in seen])
    distances_mm = np.hypot(*offsets_mm.T)
    lost = [
        f"Balls at {angle:.1f}°: {each.ball}."
        for angle, each in zip(angles, seen, strict=True)
        if isinstance(each.ball, str)
    ]
    checks = [Check("Images with one ball", f"{len(seen) - len(lost)} of {len(seen)}", "all", not lost)]
    if len(lost) < len(seen):
        worst = int(np.nanargmax(distances_mm))
        checks.append(at_most(f"Largest distance, at {angles[worst]:.1f}°", distances_mm[worst], TOLERANCE_MM, "mm"))
    isocentres_px = np.array([each.view.pixel_from_room([0, 0, 0]) for each in seen]) - view.pixel_from_room([0, 0, 0])
    if (flex_mm := float(np.hypot(*isocentres_px.T).max()) * view.mm_per_px) > 1e-6:  # tracking holds beyond this
        checks.append(at_most("Panel's offset from room.toml", flex_mm, MAX_FLEX_MM, "mm"))
    series = [
        Series("Limit", [0, 360], [TOLERANCE_MM] * 2, "grey", "dashed"),
        Series("Distance", angles, distances_mm, "blue", "dots"),
        Series("Across", angles, offsets_mm[:, 0], "orange", "dots"),
        Series("Down", angles, offsets_mm[:, 1], "green", "dots"),
    ]
    passed = distances_mm <= TOLERANCE_MM
    rows = [
        [f"{angle:.1f}°", figure(across, signed=True), figure(down, signed=True), figure(distance), verdict(good)]
        for angle, (across, down), distance, good in zip(angles, offsets_mm, distances_mm, passed, strict=True)
    ]
    header = ["Gantry", "Across, mm", "Down, mm", "Distance, mm", "Result"]
    return Result(
        f"View {name}",
        " ".join(
            [f"Each image of view {name} is judged at its own angle, at the isocentre's scale.", *lost[:1], *notes[:3]]
        ),
        checks,
        [
            line_chart(series, "Gantry angle, °", "From its place, mm", x_range=(-5, 365), height=220),
            Table(header, rows, ["plain" if good else "bad" for good in passed]),
            *map(Text, [*lost[1:], *notes[3:]]),
        ],
    )
