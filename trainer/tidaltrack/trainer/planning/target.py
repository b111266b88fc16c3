"""Choose the target's contour, the phase that the gate is centred on, and the 4D set around it."""

import re
from dataclasses import dataclass

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.choices import Choices, same_name
from tidaltrack.trainer.planning.folder import Contents, counted
from tidaltrack.trainer.planning.phases import Bin, bin_in, named_bin
from tidaltrack.trainer.planning.plans import candidate_plans
from tidaltrack.trainer.planning.scans import Scan, phases_with
from tidaltrack.trainer.planning.structures import Structure


@dataclass(frozen=True)
class Target:
    structure: Structure
    scan: Scan  # the planned phase
    phases: list[Scan]
    borrowed: bool  # the contour is not of this phase's tumour alone, and the user named the phase
    elsewhere: dict[Scan, Structure]  # the same target, as drawn on other phases


def choose_target(contents: Contents, name: str, choices: Choices) -> Target:
    wanted = None if choices.phase is None else named_bin(choices.phase)
    structure = _choose_structure(contents, name, wanted, choices)
    scans = [scan for scan in contents.scans if scan.series.frame == structure.frame]
    if not scans:
        cause = "its frame of reference matches no CT here" if contents.scans else "the folder has no CT slices"
        if contents.passed_over:
            cause += f" (files passed over: {counted(contents.passed_over)})"
        raise InputError(
            f'"{structure.name}" cannot be placed: {cause}. '
            "Export the CT that it was drawn on, in HU, with one file a slice rather than as multi-frame CT."
        )
    drawn_on = structure.drawn_on(scans)
    doubt = _doubt(structure, drawn_on, scans)
    scan = _named_phase(structure, scans, wanted, doubt) if doubt else drawn_on or scans[0]
    if wanted and scan.bin != wanted:
        raise InputError(
            f'"{structure.name}" is drawn on {scan}, not on a {wanted.label} phase. '
            "Leave out --phase, or contour the tumour on that phase."
        )
    phases = phases_with(scan, scans)
    # Clinics copy "GTV_50" to the average CT. Its name and --phase then agree on where it came from.
    borrowed = bool(doubt) and (structure.is_envelope or not _is_named_for(structure, scan))
    return Target(structure, scan, phases, borrowed, {} if doubt else _elsewhere(structure, scan, phases, contents))


def candidate_structures(contents: Contents, choices: Choices) -> list[Structure]:
    if not contents.structures:
        raise InputError("There is no structure set. Export the RTSTRUCT that has the tumour's contour.")
    if choices.structure_set is None:
        return contents.structures
    if named := [each for each in contents.structures if each.document.is_named(choices.structure_set)]:
        return named
    raise InputError(
        f'No structure set is called "{choices.structure_set}". '
        f"The folder has: {_documents(contents.structures)}. Pass one with --structure-set."
    )


def _documents(structures: list[Structure]) -> str:
    return ", ".join(dict.fromkeys(str(each.document) for each in structures))


def _choose_structure(contents: Contents, name: str, wanted: Bin | None, choices: Choices) -> Structure:
    candidates = candidate_structures(contents, choices)
    found = [each for each in candidates if same_name(each.name, name)]
    if not found:
        names = ", ".join(dict.fromkeys(each.name for each in candidates))
        raise InputError(
            f'No structure is named "{name}" in {_documents(candidates)}. It has: {names}. Pass one with --target.'
        )
    # Spelling decides only within one structure set: across sets, "GTV" and "gtv" are rivals.
    exact_in = {each.document for each in found if each.name == name.strip()}
    found = [each for each in found if each.name == name.strip() or each.document not in exact_in]
    homes = {each: each.drawn_on(contents.scans) for each in found}
    frames = {scan.series.frame for scan in contents.scans}
    planned_on = {uid for plan in candidate_plans(contents.plans, choices) for uid in plan.structure_set_uids}
    for preferred in (
        [each for each, home in homes.items() if wanted and home and home.bin == wanted],
        [each for each in found if each.document.uid in planned_on],
        [each for each in found if each.is_drawn and each.frame in frames],
    ):
        found = [each for each in found if each in preferred] or found
    if len({(each.digest, homes[each]) for each in found}) == 1:
        return found[0]
    if len({each.document for each in found}) == 1:
        raise InputError(
            f'{len(found)} structures are named "{name}" in {found[0].document}. '
            "Pass the exact spelling with --target, or rename one."
        )
    places = "; ".join(f"{each.document} on {homes[each] or 'a CT that is not here'}" for each in found)
    by_phase = len({home.bin for each in found if (home := homes[each]) and home.bin}) > 1
    cure = "Name the phase to gate on with --phase, or choose" if by_phase else "Choose"
    raise InputError(f'"{name}" is in several structure sets: {places}. {cure} one with --structure-set.')


def _doubt(structure: Structure, drawn_on: Scan | None, scans: list[Scan]) -> str | None:
    """Why the contour cannot be taken as the tumour on one known phase."""
    if structure.is_envelope:
        return "is an ITV or a like volume that covers the whole breath, so its centre is where the tumour is fastest"
    if drawn_on is None:
        # Anonymisers break references. The frame of reference is enough for a lone CT that is not a phase.
        if len(scans) == 1 and scans[0].series.breathing is None:
            return None
        return "is drawn on a CT series that is not here, or does not say on which; that may be the average CT"
    if drawn_on.is_blend:
        return f"is drawn on {drawn_on}, so its centre is where the tumour is fastest"
    phases = [scan for scan in scans if scan.bin]
    if phases and not drawn_on.bin and drawn_on.images[0].breath != "breath-hold":
        return (
            f"is drawn on {drawn_on}, which is no phase of the 4D-CT here and may be its average "
            "(if it is a breath-hold, move the 4D-CT out of the folder)"
        )
    if drawn_on.bin and not _is_named_for(structure, drawn_on):
        claims = [bin_in(structure.name), *(scan.bin for scan in phases if _is_named_for(structure, scan))]
        if claimed := next(filter(None, claims), None):
            return f"seems named for the {claimed.label} phase, but is attached to {drawn_on}"
    return None


def _is_named_for(structure: Structure, scan: Scan) -> bool:
    return bin_in(structure.name) == scan.bin or _unnumbered(structure.name, scan) != structure.name.casefold()


def _named_phase(structure: Structure, scans: list[Scan], wanted: Bin | None, doubt: str) -> Scan:
    labels = ", ".join(dict.fromkeys(scan.bin.label for scan in scans if scan.bin))
    if not labels:
        raise InputError(
            f'"{structure.name}" {doubt}. Choose a GTV drawn on one phase and export that CT, '
            "or export the 4D-CT's phases and name one with --phase."
        )
    if wanted is None:
        raise InputError(
            f'"{structure.name}" {doubt}. Choose a GTV drawn on one phase, '
            f"or name the phase to gate on with --phase: {labels}."
        )
    named = [scan for scan in scans if scan.bin == wanted]
    if not named:
        raise InputError(f"There is no {wanted.label} phase. Pass one of these with --phase: {labels}.")
    if len(named) > 1:
        raise InputError(f"Two series hold that phase: {named[0]} and {named[1]}. Move one 4D-CT out of the folder.")
    return named[0]


def _elsewhere(structure: Structure, planned: Scan, phases: list[Scan], contents: Contents) -> dict[Scan, Structure]:
    drawings: dict[Scan, dict[bytes, Structure]] = {}
    for other in contents.structures:
        scan = other.drawn_on(contents.scans)
        if scan and scan in phases and scan is not planned and other.is_drawn and not _doubt(other, scan, phases):
            numbered = _unnumbered(other.name, scan) == _unnumbered(structure.name, planned)
            if numbered or same_name(other.name, structure.name):
                drawings.setdefault(scan, {})[other.digest] = other
    # A contour that was copied to another phase unchanged says nothing about that phase.
    digests = [structure.digest, *(digest for found in drawings.values() for digest in found)]
    return {
        scan: other
        for scan, found in drawings.items()
        for digest, other in found.items()
        if len(found) == 1 and digests.count(digest) == 1
    }


def _unnumbered(name: str, scan: Scan) -> str:
    """GTV_50 on the 50% phase and GTV_00 on the 0% phase are one target. GTV_50Gy names a dose."""
    return re.sub(rf"(?<!\d)0*{scan.bin.percent:g}(?!\d|([.,]\d+)?[ _]?gy)", "#", name.casefold()) if scan.bin else name
