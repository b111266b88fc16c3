"""Read a track as checked arrays."""

import math
import re
import sys
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, as_point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.workbench.files.table import Table, column_name, open_table
from tidaltrack.workbench.files.track.columns import NO_DECISION, VERSION, Setup, axes

MAX_ID_LENGTH = 64
_NUMERIC = re.compile(
    r"time_s|gate|version|size_ratio|closed_after_s|clock_added_s|beam_on|replay|patient_id_length|.*_(px|mm|ms|deg|mgy|confidence)"
)


@dataclass(frozen=True)
class Track:
    """A row for each exposure, with NaN or an empty string where a value is unknown."""

    time_s: Floats
    position_mm: Floats
    predicted_mm: Floats
    gate: NDArray[np.bool_]
    reasons: list[tuple[str, ...]]
    mode: list[str]
    gantry_deg: Floats
    position_uncertainty_mm: Floats
    size_ratio: Floats
    uncertainty_mm: Floats
    margin_mm: Floats
    couch_correction_mm: Floats
    latency_ms: Floats
    closed_after_s: Floats  # where a decision between exposures closed the gate
    clock_added_s: Floats  # to the daemon's time, since its clock was set back
    beam_on: Floats  # 1 or 0, where a frame's file says whether the treatment beam was on
    pixels: dict[str, Floats]  # by view, like the next four
    confidence: dict[str, Floats]
    faults: dict[str, list[str]]
    dose_mgy: dict[str, Floats]
    dose_basis: dict[str, list[str]]  # empty where the view had no frame
    hints: list[str]  # each once
    setup: Setup | None  # None for a file with only the fixed columns

    @property
    def dropped(self) -> NDArray[np.bool_]:
        """Which exposures got no decision."""
        return np.array([NO_DECISION in each for each in self.reasons])


def read_track(path: Path) -> Track:
    with open_table(path) as table:
        return track_from_table(table)


def track_from_table(table: Table) -> Track:
    columns = _Columns(table)
    views = [heading[:-5] for heading, name in zip(table.headings, table.names, strict=True) if name.endswith("_u_px")]
    reasons = {text: tuple(filter(None, re.split(r"[|;,\s]+", text))) for text in set(columns.words("reasons"))}
    return Track(
        time_s=columns.floats("time_s")[:, 0],
        position_mm=columns.floats(*axes("")),
        predicted_mm=columns.floats(*axes("predicted_")),
        gate=columns.floats("gate")[:, 0] == 1,
        reasons=[reasons[text] for text in columns.words("reasons")],
        mode=columns.words("mode"),
        gantry_deg=columns.floats("gantry_deg")[:, 0],
        position_uncertainty_mm=columns.floats("position_uncertainty_mm")[:, 0],
        size_ratio=columns.floats("size_ratio")[:, 0],
        uncertainty_mm=columns.floats("uncertainty_mm")[:, 0],
        margin_mm=columns.floats("margin_mm")[:, 0],
        couch_correction_mm=columns.floats(*axes("couch_")),
        latency_ms=columns.floats("latency_ms")[:, 0],
        closed_after_s=columns.floats("closed_after_s")[:, 0],
        clock_added_s=columns.floats("clock_added_s")[:, 0],
        beam_on=columns.floats("beam_on")[:, 0],
        pixels={view: columns.floats(f"{view}_u_px", f"{view}_v_px") for view in views},
        confidence={view: columns.floats(f"{view}_confidence")[:, 0] for view in views},
        faults={view: columns.words(f"{view}_fault") for view in views},
        dose_mgy={view: columns.floats(f"{view}_dose_mgy")[:, 0] for view in views},
        dose_basis={view: columns.words(f"{view}_dose_basis") for view in views},
        hints=list(dict.fromkeys(hint for text in columns.words("hint") if text for hint in text.split("|"))),
        setup=_read_setup(table.path, columns) if "planned_x_mm" in table.names else None,
    )


class _Columns:
    """A track's checked columns. One that the file lacks is empty."""

    def __init__(self, table: Table) -> None:
        if missing := [name for name in ["time_s", *axes(""), *axes("predicted_"), "gate"] if name not in table.names]:
            raise InputError(
                f"{table.path} is not a track: it has no {', '.join(missing)}. Name one that `track` or `replay` wrote."
            )
        self._numbers = numbers = {name: array("d") for name in table.names if _NUMERIC.fullmatch(name)}
        self._texts: dict[str, list[str]] = {name: [] for name in table.names if name and name not in numbers}
        times = numbers["time_s"]
        for cells in table.rows():
            for column, name in enumerate(table.names):
                if name in numbers:
                    numbers[name].append(table.number(cells, column))
                elif name:
                    self._texts[name].append(sys.intern(cells[column]))
            if "version" in numbers and numbers["version"][-1] > VERSION:
                raise InputError(f"{table.path} is a track from a later tidaltrack. Upgrade.")
            if numbers["gate"][-1] not in (0, 1):
                raise table.error("the gate is neither 0 nor 1. Use the track as it was written.")
            if not times[-1] > (times[-2] if len(times) > 1 else -math.inf):
                raise table.error(
                    "the time is missing, or not after the one above. Keep one session, in time order, and with all "
                    "its decimals, which a spreadsheet may drop."
                )
        self._count = len(times)
        if not self._count:
            raise InputError(f"{table.path} has no exposures. Name a session that had frames.")

    def floats(self, *names: str) -> Floats:
        return np.column_stack([self._numbers.get(column_name(name), np.full(self._count, np.nan)) for name in names])

    def words(self, name: str) -> list[str]:
        return self._texts.get(column_name(name), [""] * self._count)


def _read_setup(path: Path, columns: _Columns) -> Setup:
    window = ["window_mm"] if np.isfinite(columns.floats("window_mm")).any() else axes("window_")
    values = columns.floats(*axes("planned_"), "lead_ms", *window)
    # These are empty before they were written, and the first four without a plan.
    optional = columns.floats(*axes("isocentre_"), "couch_deg", "beam_on_ms", "beam_off_ms", *axes("window_offset_"))
    labels = [set(columns.words(name)) for name in ("patient_id", "plan", "target", "bundle", "plan_uid")]
    constant = np.isclose(optional, optional[0], equal_nan=True).all()
    if not ((values == values[0]).all() and constant) or max(map(len, labels)) > 1:
        raise InputError(
            f"The rows of {path} do not all give one patient, bundle, planned position, lead and window. "
            "Keep one session in a file, with all its columns."
        )
    patient_id, plan, target, bundle, plan_uid = (label.pop().removeprefix("'") for label in labels)
    if "\ufffd" in patient_id + plan + target:
        raise InputError(
            f"{path} is in another encoding than UTF-8, so its names cannot be read. Save it as CSV UTF-8."
        )
    if (length := columns.floats("patient_id_length")[0, 0]) <= MAX_ID_LENGTH and patient_id.isdigit():
        patient_id = patient_id.zfill(int(length))  # a spreadsheet drops leading zeros
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", patient_id):
        raise InputError(f"A spreadsheet has rounded the patient's ID in {path}. Use the track as it was written.")
    isocentre_mm = as_point(optional[0, :3]) if np.isfinite(optional[0, :3]).all() else None
    couch_deg, on_ms, off_ms = (value if math.isfinite(value) else None for value in optional[0, 3:6].tolist())
    identity = Identity(patient_id, plan, target, plan_uid, isocentre_mm, couch_deg)
    window_mm = float(values[0, 4]) if len(window) == 1 else as_point(values[0, 4:])
    replay = bool((columns.floats("replay") == 1).any())
    later = on_ms, off_ms, as_point(np.nan_to_num(optional[0, 6:])), columns.words("window_source")[0] or "settings"
    return Setup(identity, bundle, as_point(values[0, :3]), float(values[0, 3]), window_mm, replay, *later)
