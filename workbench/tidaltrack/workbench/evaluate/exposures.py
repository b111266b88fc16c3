"""What came of the exposures: in all, for each view, and at each gantry angle."""

import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.evaluate.accuracy import Spread, share, spread
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.files.track import Track

SECTOR_DEG = 30
FINGERPRINT_SIZE = 16


@dataclass(frozen=True)
class Fingerprint:
    """A MinHash of where the tumour was seen. One bundle finds the very same pixel only in the same image."""

    hashes: tuple[int, ...]

    @classmethod
    def of(cls, track: Track) -> "Fingerprint":
        seen = (pixel for each in track.pixels.values() for pixel in each[np.isfinite(each).all(axis=1)])
        return cls(tuple(sorted({zlib.crc32(pixel.tobytes()) for pixel in seen})[:FINGERPRINT_SIZE]))

    def matches(self, other: "Fingerprint") -> bool:
        """Either may lack many of the other's exposures."""
        return len(set(self.hashes) & set(other.hashes)) >= FINGERPRINT_SIZE / 4


@dataclass(frozen=True)
class ViewUse:
    frames: int
    seen: int
    not_used: dict[str, int]  # by reason, the commonest first
    confidence: Spread  # where the tumour was seen


@dataclass(frozen=True)
class Exposures:
    count: int
    located: int
    dropped: int  # by the daemon, so that they got no decision
    modes: dict[str, int]  # of those with a position
    views: dict[str, ViewUse]
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Sector:
    start_deg: int | None  # None gathers the angles that were missing or wrong
    exposures: int
    seen: float  # this and the next two are shares of them
    gate_open: float
    holds: dict[str, float]
    bound_mm: Spread  # this and the next leave out the time spent learning depth
    error_mm: Spread


def exposures(track: Track) -> Exposures:
    located, views = np.isfinite(track.position_mm).all(axis=1), {}
    for view, pixels in track.pixels.items():
        seen, faults = np.isfinite(pixels).all(axis=1), Counter(filter(None, track.faults[view]))
        count, confidence = int(seen.sum()), spread(track.confidence[view][seen])
        weak = np.isfinite(track.confidence[view]) & ~seen & np.equal(track.faults[view], "")
        faults[Hold.POOR_IMAGE] += int(weak.sum())  # too faint to use, though no fault
        views[view] = ViewUse(count + faults.total(), count, dict((+faults).most_common()), confidence)
    modes = Counter(track.mode[row] for row in np.flatnonzero(located) if track.mode[row])
    return Exposures(
        len(track.time_s),
        int(located.sum()),
        int(track.dropped.sum()),
        dict(modes.most_common()),
        views,
        Fingerprint.of(track),
    )


def believed_angles_deg(track: Track) -> Floats:
    wrong = np.any(
        [np.isnan(track.gantry_deg), *(np.equal(each, Hold.WRONG_ANGLE) for each in track.faults.values())], 0
    )
    return np.where(wrong, np.nan, track.gantry_deg % 360)


def sectors(history: History) -> list[Sector]:
    """Those that the gantry was in. None, if no frame had an angle."""
    track = history.track
    if np.isnan(track.gantry_deg).all():
        return []
    starts_deg, judged = believed_angles_deg(track) // SECTOR_DEG * SECTOR_DEG, track.time_s >= history.depth_known_s
    seen = [np.isfinite(each).all(axis=1) for each in track.pixels.values()]

    def sector(start_deg: int | None, rows: NDArray[np.bool_]) -> Sector:
        holds = Counter(reason for row in np.flatnonzero(rows) for reason in track.reasons[row])
        return Sector(
            start_deg=start_deg,
            exposures=int(rows.sum()),
            seen=share(np.any(seen, axis=0)[rows]) if seen else np.nan,
            gate_open=share(track.gate[rows]),
            holds={reason: count / int(rows.sum()) for reason, count in holds.most_common()},
            bound_mm=spread(track.position_uncertainty_mm[rows & judged]),
            error_mm=spread(history.error_mm[rows & judged]),
        )

    groups = [
        *((start, starts_deg == start) for start in range(0, 360, SECTOR_DEG)),
        (None, np.isnan(starts_deg) & ~track.dropped),
    ]
    return [sector(start, rows) for start, rows in groups if rows.any()]
