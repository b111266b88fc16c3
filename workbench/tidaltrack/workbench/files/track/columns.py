"""What a track's row says of a decision, and of what it was made for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.dose import Dose
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.messages import Loaded
from tidaltrack.protocol.window import Window

VERSION = 1
NO_DECISION = "no_decision"  # the reason for an exposure that the daemon never answered


def axes(prefix: str) -> list[str]:
    return [f"{prefix}{axis}_mm" for axis in "xyz"]


@dataclass(frozen=True)
class Setup:
    """What the decisions were made for. Every row repeats it, so that any part of a track explains itself."""

    identity: Identity
    bundle: str
    planned_mm: Point
    lead_ms: float
    window_mm: float | Point  # a sphere's radius, or a box's half-widths
    replay: bool = False  # the gate is then what it would have been, and permitted no beam
    beam_on_ms: float | None = None  # this and the next are the lead where a track does not give them
    beam_off_ms: float | None = None
    window_offset_mm: Point = (0.0, 0.0, 0.0)
    window_source: str = "settings"

    @classmethod
    def of(cls, loaded: Loaded) -> Self:
        gate = loaded.planned_mm, loaded.lead_ms, loaded.window_mm, loaded.replay
        later = loaded.beam_on_ms, loaded.beam_off_ms, loaded.window_offset_mm, loaded.window_source
        return cls(loaded.identity, loaded.bundle, *(gate + later))

    @property
    def window(self) -> Window:
        return Window.of(self.window_mm, self.window_offset_mm, self.window_source)


def row_cells(views: Sequence[str], time_s: str, decision: Decision, latency_ms: float | None) -> dict[str, str]:
    row = {"time_s": time_s}
    sightings = {view: decision.sightings.get(view) for view in views}
    for view, seen in sightings.items():
        row |= cells([f"{view}_u_px", f"{view}_v_px"], seen.pixel if seen else None)
    row |= cells(axes(""), decision.position_mm) | cells(axes("predicted_"), decision.predicted_mm)
    row |= {"gate": str(int(decision.gate)), "reasons": "|".join(decision.reasons), "mode": decision.mode}
    row |= cells(["uncertainty_mm", "margin_mm"], [decision.uncertainty_mm, decision.margin_mm])
    row |= cells(axes("couch_"), decision.couch_correction_mm) | cells(["latency_ms"], [latency_ms])
    for view, seen in sightings.items():
        row |= cells([f"{view}_confidence"], [seen.confidence] if seen else None)
        row[f"{view}_fault"] = seen.fault if seen and seen.fault else ""
    hints = [f"View {view}: {seen.hint}" for view, seen in sightings.items() if seen and seen.hint]
    row["hint"] = "|".join(hints)
    row |= cells(
        ["gantry_deg", "position_uncertainty_mm", "size_ratio"],
        [decision.gantry_deg, decision.position_uncertainty_mm, decision.size_ratio],
    )
    return row | {"closed_after_s": "", "clock_added_s": "", "beam_on": ""} | dose_cells(dict.fromkeys(views))


def dose_cells(doses: Mapping[str, Dose | None]) -> dict[str, str]:
    """None is a view that had no frame."""
    row = {}
    for view, dose in doses.items():
        row[f"{view}_dose_mgy"] = f"{dose.mgy:.6f}" if dose and dose.mgy else ""
        row[f"{view}_dose_basis"] = dose.basis if dose else ""
    return row


def cells(names: Sequence[str], values: Sequence[float | None] | None) -> dict[str, str]:
    pairs = zip(names, values or [None] * len(names), strict=True)
    return {name: f"{value:z.4f}" if value is not None and math.isfinite(value) else "" for name, value in pairs}


def as_text(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text


def setup_cells(setup: Setup | None) -> dict[str, str]:
    if setup is None:
        return {"version": str(VERSION)}
    identity, window = setup.identity, setup.window_mm
    texts = {
        "patient_id": identity.patient_id,
        "plan": identity.plan,
        "target": identity.target,
        "bundle": setup.bundle,
        "plan_uid": identity.plan_uid,
    }
    return {
        **cells([*axes("planned_"), "lead_ms"], [*setup.planned_mm, setup.lead_ms]),
        **(cells(axes("window_"), window) if isinstance(window, tuple) else cells(["window_mm"], [window])),
        **cells(axes("window_offset_"), setup.window_offset_mm),
        "window_source": as_text(setup.window_source),
        **cells(["beam_on_ms", "beam_off_ms"], [setup.beam_on_ms, setup.beam_off_ms]),
        **{name: as_text(text) for name, text in texts.items()},
        **({"patient_id_length": str(len(number))} if (number := identity.patient_id).startswith("0") else {}),
        **cells(axes("isocentre_"), identity.isocentre_mm),
        **cells(["couch_deg"], [identity.couch_deg]),
        "replay": str(int(setup.replay)),
        "version": str(VERSION),
    }
