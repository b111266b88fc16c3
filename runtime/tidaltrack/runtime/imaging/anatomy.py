"""Check that an image shows this patient, from this view and this gantry angle, the right way round.

A mirrored tumour still looks like a tumour, and a mirror along the line between the views still triangulates.
Only the anatomy around it can tell.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import cycle

import cv2
import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.readings import TURNS, Reading, misreadings_of_angle, misreadings_of_image

SHRINK = 2  # cells to a pixel of the compared images
DETAIL_PX = 2.0  # ribs and vessels are finer than this, and they tell one place from another
PATCHES = 3  # along each side; ribs, lung and diaphragm slide past each other, so each patch finds its own shift
PATCH_PLAY = np.ones((5, 5), np.uint8)
EDGE_STEPS, EDGE_WIDTH = 8, np.ones((7, 7), np.uint8)  # an edge is this many times the median step
REACH_CELLS = 28  # about 25 mm of set-up error
MIN_LEAD = 0.04  # by which the image as given must match better than every other reading of it
CLEAR_LEAD = 0.07
SAME_IMAGE = 0.8  # an image that correlates this well with one that passed clearly needs no new check
PASSED_IMAGES = 32  # enough for a whole breath
SEARCH_DEG, SEARCH_FRAMES = 6, 4  # an image that fails is tried at angles this far apart, over so many frames

UNKNOWN = Sighting(
    fault=Hold.WRONG_ANATOMY, hint="does not match the planning CT: check the patient, the set-up and room.toml"
)


class AnatomyCheck:
    """The wrong readings of an image show how well it matches by chance, whatever its noise and contrast."""

    def __init__(self, name: str, view: TrainedView, panels: Mapping[str, Image]) -> None:
        """`panels` has, for each view, the planning CT's attenuation over its whole panel in each pose."""
        self._name, self._view = name, view
        self._panels = {other: stack.reshape(-1, *stack.shape[-2:]) for other, stack in panels.items()}
        self._readings = misreadings_of_image(panels) + misreadings_of_angle(name, view.geometry)
        offsets_deg = range(2 * SEARCH_DEG, 360 - SEARCH_DEG, SEARCH_DEG) if view.geometry.on_gantry else []
        searched = [Reading(name, offset_deg=offset_deg) for offset_deg in offsets_deg]
        self._searches = cycle([searched[first::SEARCH_FRAMES] for first in range(SEARCH_FRAMES)])
        self._expected = lru_cache(2 * len(self._readings))(self._expect)
        self._passed: deque[tuple[int, Image]] = deque(maxlen=PASSED_IMAGES)  # with the pose that each was in
        self._last_lead: float | None = None  # of the last image that was checked, if it passed
        self._suspect: Reading | None = None  # a wrong angle that has won, and has not been beaten since

    def complaint(self, attenuation: Image, normalised: Image, pose: Pose) -> Sighting | None:
        likeness, index = _likeness(normalised), self._index(self._name, pose.gantry_deg or 0)
        if any(at == index and np.vdot(passed, likeness) >= SAME_IMAGE for at, passed in self._passed):
            return None
        small = _shrunk(attenuation, SHRINK)
        seen = _detail(small, _clear_of_edges(small))
        scores = self._scores(seen, pose, [*self._readings, *filter(None, [self._suspect])])
        as_given = scores.pop(Reading(self._name))
        lead = as_given - max(score for reading, score in scores.items() if not reading.of_angle)
        # Noise may take one image's lead nearly to nothing, so it may borrow from the one before.
        leads = lead > 0 and max(lead, (lead + (self._last_lead or lead)) / 2) >= MIN_LEAD
        # At some angles two conventions agree, and a phantom may look alike from several. So another angle counts
        # against the image only if it wins, but then it stands until it is beaten.
        if self._suspect and as_given - scores[self._suspect] >= MIN_LEAD and leads:
            self._suspect = None
        if leads and max(scores.values()) - as_given < MIN_LEAD and not self._suspect:
            self._last_lead = lead
            if lead >= CLEAR_LEAD and as_given > max(scores.values()):
                self._passed.appendleft((index, likeness))
            return None
        self._passed.clear()
        self._last_lead = None
        if winner := _winner(scores | self._scores(seen, pose, next(self._searches)), as_given):
            self._suspect = winner if winner.of_angle else None
        blamed = winner or self._suspect
        return blamed.complaint(self._name) if blamed else UNKNOWN

    def _scores(self, seen: Image, pose: Pose, readings: Iterable[Reading]) -> dict[Reading, float]:
        area, scores = self._view.area_at(pose), {}
        for reading in readings:
            index = self._index(reading.view, reading.true_deg(pose.gantry_deg or 0))
            scores[reading], inverted = _matches(self._expected(reading.view, index, reading.turn, area), seen)
            if not reading.of_angle:
                scores[reading._replace(inverted=True)] = inverted
        return scores

    def _index(self, view: str, gantry_deg: float) -> int:
        count = len(self._panels[view])
        return round(gantry_deg % 360 * count / 360) % count if count > 1 else 0

    def _expect(self, view: str, index: int, turn: str, area: SearchArea) -> Image:
        return _detail(_around_area(TURNS[turn](self._panels[view][index]), self._view.geometry.shape, area))


def _winner(scores: Mapping[Reading, float], as_given: float) -> Reading | None:
    """The reading that is clearly better than chance. A named mistake goes before an angle that is merely near it."""
    best = max(
        scores, key=lambda reading: scores[reading] + CLEAR_LEAD * (bool(reading.convention) or not reading.of_angle)
    )
    chance = max(score for reading, score in scores.items() if not reading.of_angle and reading != best)
    return best if scores[best] - max(chance, as_given) >= (CLEAR_LEAD if best.of_angle else MIN_LEAD) else None


def _matches(expected: Image, seen: Image) -> tuple[float, float]:
    """The patches' mean correlation at the best common shift, as seen and with the grey levels inverted."""
    height, width = (size // PATCHES for size in seen.shape)
    reach = 2 * REACH_CELLS // SHRINK
    maps = [
        cv2.matchTemplate(
            expected[top : top + height + reach, left : left + width + reach],
            seen[top : top + height, left : left + width],
            cv2.TM_CCOEFF_NORMED,
        )
        for top in range(0, PATCHES * height, height)
        for left in range(0, PATCHES * width, width)
    ]
    highest = np.mean([cv2.dilate(each, PATCH_PLAY) for each in maps], axis=0).max()
    lowest = np.mean([cv2.erode(each, PATCH_PLAY) for each in maps], axis=0).min()
    return float(highest), -float(lowest)


def _around_area(panel: Image, panel_px: tuple[int, int], area: SearchArea) -> Image:
    """`panel` covers a view of `panel_px` from edge to edge, at any resolution."""
    step_px, scale = SHRINK * area.binning, np.divide(panel.shape, panel_px)[::-1]
    first = (np.array([area.left_px, area.top_px]) - REACH_CELLS * area.binning + step_px / 2) * scale - 0.5
    size = [(cells + 2 * REACH_CELLS) // SHRINK for cells in area.shape[::-1]]
    around = cv2.warpAffine(
        np.ascontiguousarray(panel, np.float32),
        np.column_stack([np.diag(step_px * scale), first]),
        size,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(around, np.float32)


def _clear_of_edges(small: Image) -> Image:
    """0 near a collimator's edge, which is far steeper than anatomy and would drown it."""
    steps = np.asarray(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)), np.float32)
    edges = (steps > EDGE_STEPS * np.sort(steps, axis=None)[steps.size // 2]).view(np.uint8)
    return np.asarray(cv2.dilate(edges, EDGE_WIDTH) == 0, np.float32)


def _detail(small: Image, weights: Image | float = 1.0) -> Image:
    detail = weights * (small - cv2.GaussianBlur(small, (0, 0), DETAIL_PX))
    local = np.asarray(cv2.GaussianBlur(abs(detail), (0, 0), 2 * DETAIL_PX), np.float32)
    return np.asarray(detail / (local + 0.3 * local.mean() + 1e-9), np.float32)


def _likeness(normalised: Image) -> Image:
    """A thumbnail of unit length, so that a dot product is a correlation."""
    small = _shrunk(normalised, 2 * SHRINK)
    return np.asarray(small / (np.linalg.norm(small) + 1e-9), np.float32)


def _shrunk(image: Image, factor: int) -> Image:
    return np.asarray(cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA), np.float32)
