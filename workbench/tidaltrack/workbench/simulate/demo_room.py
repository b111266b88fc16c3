"""Two small treatment rooms: one with a pair of fixed imagers, and a linac with one imager on its gantry."""

import json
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


# Two tubes under the floor look up through the patient, from left and right.
_FIXED = {"a": _view_table((760.0, -150.0, -1000.0)), "b": _view_table((-900.0, -150.0, -880.0))}
_LINAC = {"kv": _view_table((-1000.0, 0.0, 0.0)) | {"on_gantry": True}}  # a quarter turn behind the treatment head
DEMO_ROOM = {name: View.from_vectors(**{**table, "shape": tuple(table["shape"])}) for name, table in _FIXED.items()}


def write_demo_room(path: Path, gantry: bool = False) -> None:
    lines = []
    for name, table in (_LINAC if gantry else _FIXED).items():
        lines += [f"[views.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items()), ""]
    path.write_text("\n".join(lines))
