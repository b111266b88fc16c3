"""Tell in which part of the breath the plan has the tumour: exhalation, inhalation or a breath-hold."""

import numpy as np
from scipy import ndimage

from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.patient import Phase, Volume

_SPANS_A_BREATH = 50  # the widest gap between phases, in percent
_LEAST_SWING = 0.03  # of the lungs' volume; a quiet breath changes it by about a tenth
_LUNG_HU = -400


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
