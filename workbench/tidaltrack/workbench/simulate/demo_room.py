"""A small treatment room: two tubes under the floor that look up through the patient, from left and right."""

from pathlib import Path
from typing import Any

import numpy as np

from tidaltrack.protocol.geometry import View


def _view_table(source_mm: tuple[float, float, float]) -> dict[str, Any]:
    """A panel square to the beam at a magnification of 1.6, with the head at the top of the image."""
    source = np.array(source_mm)
    beam = -source / np.linalg.norm(source)
    u_axis = np.cross([0, 1, 0], beam)
    u_axis /= np.linalg.norm(u_axis)
    return {
        "source_mm": source.tolist(),
        "panel_centre_mm": (-0.6 * source).tolist(),
        "u_axis": u_axis.tolist(),
        "v_axis": np.cross(u_axis, beam).tolist(),
        "pixel_mm": 0.7,
        "shape": [384, 416],
    }


_TABLES = {"a": _view_table((760.0, -150.0, -1000.0)), "b": _view_table((-900.0, -150.0, -880.0))}
DEMO_ROOM = {name: View.from_vectors(**{**table, "shape": tuple(table["shape"])}) for name, table in _TABLES.items()}


def write_demo_room(path: Path) -> None:
    lines = []
    for name, table in _TABLES.items():
        lines += [f"[views.{name}]", *(f"{key} = {value}" for key, value in table.items()), ""]
    path.write_text("\n".join(lines))
