"""Tell in which part of the breath the plan has the tumour: exhalation, inhalation or a breath-hold."""

import re

import numpy as np
from pydicom import Dataset
from scipy import ndimage

from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.files import items, tags, text
from tidaltrack.trainer.planning.patient import Phase, Volume

# From the most particular to the least: one study often has a free-breathing series beside the breath-hold.
_CT_TEXTS = ("SeriesDescription", "ImageComments", "ProtocolName", "StudyDescription")
_TECHNIQUE = "RespiratoryMotionCompensationTechnique"
BREATH_TAGS = tags(*_CT_TEXTS, _TECHNIQUE)

_WORDS: dict[Breath | None, str] = {
    None: r"free ?breath\w*|fb|4d ?(ct)?|no[nt]? ?(breath ?hold|\w{0,2}bh)",  # any part of the breath
    "breath-hold": r"breath ?hold\w*|[mv]?(d?[ie]|ee|ei)?bh|deep in(sp|hal)\w*|(?-i:ABC)",
    "inhalation": r"insp|inspir\w*|inhal\w*",
    "exhalation": r"exp|expir\w*|exhal\w*",
}
_SPANS_A_BREATH = 50  # the widest gap between phases, in percent
_LEAST_SWING = 0.03  # of the lungs' volume; a quiet breath changes it by about a tenth
_LUNG_HU = -400


def breath_of_ct(image: Dataset) -> Breath | None:
    return _first_named([text(image, keyword) for keyword in (_TECHNIQUE, *_CT_TEXTS)])


def breath_of_plan(plan: Dataset) -> Breath | None:
    gating = items(plan, "PatientSetupSequence", "MotionSynchronizationSequence")
    return _first_named([*(text(each, _TECHNIQUE) for each in gating), text(plan, "RTPlanLabel")])


def _first_named(texts: list[str]) -> Breath | None:
    for each in texts:
        words = re.sub(r"[_\W]+", " ", each)
        for breath, pattern in _WORDS.items():
            if re.search(rf"(?<![a-z])({pattern})(?![a-z])", words, re.I):
                return breath
    return None


def planned_breath(
    phases: list[Phase], planned: int, by_ct: Breath | None, by_plan: Breath | None
) -> tuple[Breath, str]:
    """The breath, and how it is known. A phase in mid-breath counts as the nearer end."""
    percent = phases[planned].percent
    if (depth := _depth(phases, planned)) is not None:
        reason = f"the lungs on that phase are {depth:.0%} of the way from their emptiest to their fullest"
        return "inhalation" if depth > 0.5 else "exhalation", reason
    if len(phases) == 1:
        for source, breath in (("CT", by_ct), ("plan", by_plan)):
            if breath == "breath-hold":
                return breath, f"the {source} is described as one"
    if percent is not None:
        return "exhalation" if 25 <= percent <= 75 else "inhalation", f"that phase is {percent:g}% through the breath"
    if by_ct:
        return by_ct, "the CT is described so"
    return "exhalation", "that is usual for gating. THIS IS ASSUMED: the CT and the plan do not say"


def _depth(phases: list[Phase], planned: int) -> float | None:
    """From 0 at exhalation to 1 at inhalation, if the phases show a whole breath. Not every scanner begins it alike."""
    percents = [phase.percent or 0 for phase in phases]
    if np.diff(percents, append=percents[0] + 100).max() > _SPANS_A_BREATH:
        return None
    lungs_mm3 = np.array([_lungs_mm3(phase.hu) for phase in phases])
    if not np.ptp(lungs_mm3) > _LEAST_SWING * lungs_mm3.max():
        return None
    return float((lungs_mm3[planned] - lungs_mm3.min()) / np.ptp(lungs_mm3))


def _lungs_mm3(hu: Volume) -> float:
    """The air that the body encloses in each slice."""
    stride = max(1, round(3 / hu.spacing_mm[0]))
    air = hu.values[:, ::stride, ::stride] < _LUNG_HU
    in_slice = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
    parts, _ = ndimage.label(air, in_slice)
    outside = np.union1d(parts[:, [0, -1]], parts[:, :, [0, -1]])
    return float((air & ~np.isin(parts, outside)).sum() * stride**2 * hu.spacing_mm.prod())
