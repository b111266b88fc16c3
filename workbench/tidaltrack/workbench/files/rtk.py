"""RTK's geometry XML: each frame's source angle and panel offset."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View, turn_deg
from tidaltrack.workbench.files.arm import Angles, Arm
from tidaltrack.workbench.files.xml_file import number, read_xml

# A pose is an angle and a shift of the panel. These are the most of anything else that may be passed over.
NEGLIGIBLE_DEG = {"InPlaneAngle": 0.2, "OutOfPlaneAngle": 0.2}
NEGLIGIBLE_MM = {"SourceOffsetX": 0.3, "SourceOffsetY": 0.3, "RadiusCylindricalDetector": 0}
NEEDED = ["GantryAngle", "SourceToIsocenterDistance", "SourceToDetectorDistance"]
OLDER = {"Angle": "GantryAngle"}
OPTIONAL = ["ProjectionOffsetX", "ProjectionOffsetY", *NEGLIGIBLE_DEG, *NEGLIGIBLE_MM]


def read_rtk(path: Path, view: View, as_acquired: bool) -> Arm:
    """RTK reads a machine's own files as they are stored. Any others may have been mirrored since, as `view` says."""
    root = read_xml(path)
    if root.tag != "RTKThreeDCircularGeometry" or root.get("version") not in ("2", "3"):
        raise InputError(f"{path} is not an RTKThreeDCircularGeometry of version 2 or 3. Give one that RTK wrote.")
    shared = dict.fromkeys(OPTIONAL, 0.0) | _parameters(root, str(path))
    rows = [
        _projection(each, shared, view, f"{path}, projection {index}")
        for index, each in enumerate(root.findall("Projection"), 1)
    ]
    table = np.array(rows).reshape(-1, 3)
    if as_acquired:
        return Arm(table[:, 0], table[:, 1:], Angles.SOURCE)
    across = np.cross([0, 1, 0], view.source_mm / np.linalg.norm(view.source_mm))
    pixel_from_rtk = view.pixel_from_room(np.array([across, [0, 1, 0]])) - view.pixel_from_room([0, 0, 0])
    return Arm(table[:, 0], table[:, 1:] @ pixel_from_rtk * view.mm_per_px, Angles.SOURCE)


def _parameters(element: Element, where: str) -> dict[str, float]:
    wanted = [(name, child) for child in element if (name := OLDER.get(child.tag, child.tag)) in NEEDED + OPTIONAL]
    return {name: number(child.text or "", f"{where}: {child.tag}") for name, child in wanted}


def _projection(element: Element, shared: dict[str, float], view: View, where: str) -> tuple[float, float, float]:
    """The source's angle, and where the isocentre falls along RTK's two axes, at the isocentre's scale."""
    values = shared | _parameters(element, where)
    if missing := [name for name in NEEDED if name not in values]:
        raise InputError(f"{where} has no {missing[0]}. Give the file as RTK wrote it.")
    angle_deg, source_mm, panel_mm = (values[name] for name in NEEDED)
    sizes = values | {name: turn_deg(0, values[name]) for name in NEGLIGIBLE_DEG}
    for name, limit in (NEGLIGIBLE_DEG | NEGLIGIBLE_MM).items():
        if abs(sizes[name]) > limit:
            raise InputError(
                f"{where} has {name} {sizes[name]:g}. Only the angle and the panel's offset can change from frame "
                "to frame: describe the rest in room.toml, and give the angles with --frame-times."
            )
    if not abs(source_mm / (room_mm := np.linalg.norm(view.source_mm)) - 1) <= 0.05 or not panel_mm > source_mm:
        raise InputError(
            f"{where} has the source {source_mm:g} mm from the isocentre and {panel_mm:g} mm from the panel, but "
            f"room.toml has it {room_mm:.0f} mm from the isocentre. Give this imager's geometry."
        )
    isocentre_mm = -np.array([values["ProjectionOffsetX"], values["ProjectionOffsetY"]])
    if (text := element.findtext("Matrix")) is not None:
        matrix = np.array([number(word, f"{where}: Matrix") for word in text.split(maxsplit=12)])
        towards_source = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
        if not (
            len(matrix) == 12
            and abs(matrix[[8, 10]] - towards_source).max() < 0.001
            and abs(matrix[[3, 7]] + source_mm * isocentre_mm).max() < 0.5 * source_mm
        ):
            raise InputError(f"{where} has a Matrix that does not fit its angle and offsets. Write it again with RTK.")
    across_mm, along_mm = isocentre_mm * source_mm / panel_mm
    return angle_deg, across_mm, along_mm
