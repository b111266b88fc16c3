"""The section on the imaging dose, of a session or a course."""

from tidaltrack.protocol.dose import Basis
from tidaltrack.workbench.evaluate.dose import BASES, CURE, ESTIMATE, METHOD, ImagingDose, dose_words
from tidaltrack.workbench.pages.page import Part, Section, Table, Text, Tile


def tile(dose: ImagingDose) -> Tile:
    rests_on = ", ".join(BASES[each] for each in dose.bases if each != Basis.UNKNOWN)
    return Tile("Imaging dose", dose.words, f"air kerma, {rests_on}" if rests_on else "no frame or room file gives it")


def section(dose: ImagingDose) -> Section:
    if not dose.known_mgy:
        return Section("Imaging dose", [Text(f"The dose is unknown: no frame or room file gave it. {CURE}")])
    rows = [
        [
            name,
            ", ".join(f"{count:,} {BASES.get(basis, 'given in the track')}" for basis, count in view.frames.items()),
            dose_words(view.known_mgy, Basis.UNKNOWN not in view.frames),
        ]
        for name, view in dose.views.items()
        if view.frames
    ]
    parts: list[Part] = [
        Text(METHOD + f" {ESTIMATE}" * (Basis.ESTIMATED in dose.bases)),
        Table(["View", "Frames", "Air kerma"], [*rows, ["All views", "", dose.words]], text_columns=2),
    ]
    if Basis.UNKNOWN in dose.bases:
        parts.append(Text(f"The dose of some frames is unknown. {CURE}"))
    return Section("Imaging dose", parts)
