"""A session's imaging dose, summed over its frames. It is never taken as zero where it is not known."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.dose import MGY_PER_MAS, SKIN_MM, Basis
from tidaltrack.workbench.files.track import Track

UNKNOWN_DOSE = "unknown"
CURE = "Set dose_mgy_per_frame for each view in the room file, and give that to serve or export with --room."
METHOD = (
    "The dose is the air kerma where the X-rays enter the patient, summed over every frame, used or not. Views enter "
    "through different skin, so their total is more than any one place gets. It leaves out backscatter, CBCT and other "
    "images that tidaltrack never received."
)
BASES: dict[str, str] = {
    Basis.STATED: "stated by the imager",
    Basis.ROOM: "from the room file",
    Basis.ESTIMATED: "estimated from kV and mAs",
    Basis.UNKNOWN: "not known",
}
ESTIMATE = (
    f"An estimate is {MGY_PER_MAS:g} mGy × mAs × (kV / 100)² × (1 m / d)², where d is from the source to "
    f"{SKIN_MM:g} mm before the isocentre. That suits a lightly filtered tube. An added filter can halve it."
)


@dataclass(frozen=True)
class ViewDose:
    known_mgy: float
    frames: dict[str, int]  # by what their dose rests on


@dataclass(frozen=True)
class ImagingDose:
    total_mgy: float  # NaN unless every frame's dose is known
    known_mgy: float
    views: dict[str, ViewDose]

    @classmethod
    def of(cls, track: Track, whole: bool) -> "ImagingDose":
        """`whole` says that no frame is missing from the track."""
        views = {}
        for view, mgy in track.dose_mgy.items():
            bases, known = np.array(track.dose_basis[view]), mgy > 0
            exposed = known | (bases != "") | np.isfinite(track.confidence[view])  # an older track has only the last
            frames = Counter(np.where(known, bases, Basis.UNKNOWN)[exposed].tolist())
            views[view] = ViewDose(float(mgy[known].sum()), dict(frames))
        return cls._of_views(views, whole)

    @classmethod
    def summed(cls, doses: Iterable["ImagingDose"]) -> "ImagingDose":
        views, whole = dict[str, ViewDose](), True
        for dose in doses:
            whole &= math.isfinite(dose.total_mgy)
            for name, view in dose.views.items():
                before = views.get(name, ViewDose(0, {}))
                frames = Counter(before.frames) + Counter(view.frames)
                views[name] = ViewDose(before.known_mgy + view.known_mgy, dict(frames))
        return cls._of_views(views, whole)

    @classmethod
    def _of_views(cls, views: dict[str, ViewDose], whole: bool) -> "ImagingDose":
        known_mgy = sum(each.known_mgy for each in views.values())
        whole = whole and known_mgy > 0 and not any(Basis.UNKNOWN in each.frames for each in views.values())
        return cls(known_mgy if whole else math.nan, known_mgy, views)

    @property
    def bases(self) -> list[str]:
        return [basis for basis in BASES if any(basis in each.frames for each in self.views.values())]

    @property
    def words(self) -> str:
        return dose_words(self.known_mgy, math.isfinite(self.total_mgy))


def dose_words(mgy: float, whole: bool = True) -> str:
    if not mgy > 0:
        return UNKNOWN_DOSE
    digits = max(0, 2 - math.floor(math.log10(mgy)))
    return f"{'at least ' * (not whole)}{mgy:,.{digits}f} mGy"
