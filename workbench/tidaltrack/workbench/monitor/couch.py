"""The couch correction, in the words that a therapist uses at the couch."""

import math
from collections.abc import Collection

import msgspec

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Point, room_axes_from_exhale
from tidaltrack.protocol.messages import Loaded
from tidaltrack.workbench.evaluate.findings import NOTABLE_SHIFT_MM
from tidaltrack.workbench.evaluate.words import by_axis

LEAST_MM = 0.5  # a smaller move is not named


class Correction(msgspec.Struct, frozen=True):
    moves: list[str]  # empty if it is not known
    note: str
    warn: bool = False


def correction(move_mm: Point | None, loaded: Loaded | None, reasons: Collection[Hold] = ()) -> Correction:
    if Hold.WRONG_BREATH in reasons:
        return Correction([], f"No advice. {Hold.WRONG_BREATH.words}.")
    if move_mm is None or loaded is None:
        return Correction([], "Not known. It needs a few breaths of recent images.")
    moves = [
        f"{abs(mm):.1f} mm {ways[mm < 0]}"
        for mm, ways in _for_the_patient(move_mm, loaded.exhale_direction)
        if abs(mm) >= LEAST_MM
    ]
    note = "From a replay: do not move a patient by this." if loaded.replay else f"In the room: {by_axis(move_mm)} mm"
    return Correction(moves or ["No move needed"], note, math.hypot(*move_mm) > NOTABLE_SHIFT_MM)


def _for_the_patient(move_mm: Point, exhale_direction: Point) -> list[tuple[float, tuple[str, str]]]:
    left, _, head = room_axes_from_exhale(exhale_direction).T
    return [
        (float(left @ move_mm), ("to their left", "to their right")),
        (float(head @ move_mm), ("towards the head", "towards the feet")),
        (move_mm[2], ("up", "down")),
    ]
