"""Say whether a patient's set is whole. No sender says so, so follow each plan to its structure set and its slices."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.folder import Contents, read_folder
from tidaltrack.trainer.planning.plans import Plan
from tidaltrack.trainer.planning.scans import Scan, phases_with
from tidaltrack.trainer.planning.stack import check_stack
from tidaltrack.trainer.planning.structures import Structure

UNEVEN = 1.6  # a step between phases that is this much longer than the shortest has lost one


def verdicts(folder: Path) -> list[str]:
    """One for each plan. They name neither the patient nor a plan's label, which often holds the patient's name."""
    try:
        contents = read_folder(folder, None)
    except InputError as error:
        return [f"{folder} is incomplete.\n  {error}"]
    plans = [plan for plan in contents.plans if not plan.unfit] or contents.plans
    if len(plans) > 1:
        return [_verdict(f"{folder}, for the plan {plan.document.path},", plan, contents) for plan in plans]
    return [_verdict(str(folder), plans[0] if plans else None, contents)]


def _verdict(subject: str, plan: Plan | None, contents: Contents) -> str:
    structures = [each for each in contents.structures if plan is None or _belongs(each, plan)]
    frames = {each.frame for each in structures} or ({plan.frame} - {""} if plan else set())
    scans = [scan for scan in contents.scans if scan.series.frame in frames or not frames]
    homes = {each.drawn_on(scans) for each in structures}
    used = [scan for scan in scans if scan.bin or scan in homes or not structures]
    listed = {uid for each in structures for uid in each.set_image_uids | each.image_uids}

    lacks = []
    if plan is None:
        lacks.append("It lacks a plan (RTPLAN). Send it, or give `train` the isocentre.")
    elif plan.unfit:
        lacks.append(f"It lacks a plan to treat with: this one {plan.unfit}.")
    if not structures:
        lacks.append(f"It lacks a structure set (RTSTRUCT){' for the plan' if plan else ''}.")
    if absent := listed.difference(*(scan.image_uids for scan in contents.scans)):
        lacks.append(f"It lacks {len(absent)} of the {len(listed)} CT slices that the structure set lists.")
    elif not used:
        lacks.append(f"It lacks a CT{' for the structure set' if structures else ''}.")
    else:
        lacks += dict.fromkeys(_faults(used, scans))
    if lacks:
        return "\n  ".join([f"{subject} is incomplete.", *lacks])

    slices, phases = sum(len(scan.slices) for scan in used), [scan.bin.label for scan in used if scan.bin]
    lines = [f"{subject} is whole: a plan, its structure set, and {slices} CT slices in {len(used)} series."]
    if len(phases) == 1:
        lines.append(f"Only the {phases[0]} phase is here. If the 4D-CT has others, send them too.")
    elif phases:
        lines.append(f"The phases are {', '.join(phases)}.")
    if not any(scan.image_uids <= listed for scan in used):
        lines.append("The structure set does not list every slice, so check that none is missing from an end.")
    return "\n  ".join(lines)


def _belongs(structure: Structure, plan: Plan) -> bool:
    if named := plan.structure_set_uids - {""}:
        return structure.document.uid in named
    return structure.frame == plan.frame


def _faults(used: list[Scan], scans: list[Scan]) -> Iterator[str]:
    if all(scan.is_blend for scan in used):
        yield "It lacks the CT's phases: only an average or a MIP is here."
    for scan in used:
        try:
            phases = phases_with(scan, scans)
            if len(scan.slices) < (most := max(len(each.slices) for each in phases)):
                yield f"It lacks slices of {scan}, which has {len(scan.slices)} where another phase has {most}."
            else:
                check_stack(scan, phases)
            yield from _missing_phases(phases)
        except InputError as error:
            yield str(error)


def _missing_phases(phases: list[Scan]) -> Iterator[str]:
    """Phases that are sorted by time divide the breath evenly. Those sorted by depth need not."""
    if bins := [scan.bin for scan in phases if scan.bin and scan.bin.label.endswith("%")]:
        steps = np.diff([*(each.percent for each in bins), bins[0].percent + 100])
        for before, after, step in zip(bins, [*bins[1:], bins[0]], steps, strict=True):
            if step > UNEVEN * steps[steps > 0].min():
                yield f"It lacks the phases between {before.label} and {after.label}."
