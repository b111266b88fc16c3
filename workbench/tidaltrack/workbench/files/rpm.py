"""Read a Varian RPM export (.vxp)."""

from array import array
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.files.table import check_size

FIELDS = ("timestamp", "amplitude", "validflag")
IRREGULAR = -2  # a validflag: the block is tracked, but the breath has no phase. Any other below 0 has no block


def is_rpm(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".vxp" or b"[header]" in file.read(32).lower()


def read_rpm(path: Path) -> tuple[Floats, list[str]]:
    """A row of (line, seconds, millimetres) for each valid sample, and notes for the user."""
    check_size(path)
    header, numbers = {}, array("d")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, text) for number, line in enumerate(file, 1) if (text := line.strip().lower()))
        for _, line in lines:
            if line == "[data]":
                break
            key, _, value = line.partition("=")
            header[key.strip()] = value.strip()
        layout = [name.strip() for name in header.get("data_layout", "").split(",")]
        try:
            columns = [layout.index(field) for field in FIELDS]
            scale = float(header.get("scale_factor", "").replace(",", "."))
        except ValueError:
            scale = 0.0
        if not 0 < abs(scale) < np.inf:
            raise InputError(
                f"{path} is not a whole RPM export: its header needs a Scale_factor, and a Data_layout with "
                f"{', '.join(FIELDS)}. Export it again."
            )
        for number, line in lines:
            cells = line.split(",")
            try:
                row = [float(cells[column]) for column in columns] if len(cells) == len(layout) else []
            except ValueError:
                row = []
            if not row or not np.isfinite(row).all():
                raise InputError(
                    f"{path}, line {number}: it is not the {len(layout)} values that Data_layout lists. "
                    "Export the recording again, with decimal points."
                )
            numbers.extend([number, *row])
    rows = np.frombuffer(numbers).reshape(-1, 4)
    irregular = rows[:, 3] == IRREGULAR
    valid = (rows[:, 3] >= 0) | irregular
    if valid.sum() < 2 <= len(rows):
        raise InputError(f"The validflag of {path} says that the marker block was lost throughout. Record it again.")
    counts = {
        "are left out, as RPM had lost the marker block": (~valid).sum(),
        "are used, though RPM flags them as irregular breathing": irregular.sum(),
    }
    notes = [f"{path}: {count} of {len(rows)} samples {words}." for words, count in counts.items() if count]
    return rows[valid, :3] / [1, 1000, 1] * [1, 1, scale], notes
