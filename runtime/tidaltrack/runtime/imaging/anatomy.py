"""Check that an image shows this patient, from this view and this gantry angle, the right way round.

A mirrored tumour still looks like a tumour, and a mirror along the line between the views still triangulates.
Only the anatomy around it can tell.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import Pose, turn_deg
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.matching import Expected, Matcher, best
from tidaltrack.runtime.imaging.readings import NEAR_DEG, TURNS, Reading, misreadings_of_angle, misreadings_of_image
from tidaltrack.runtime.imaging.stripes import unstriped
from tidaltrack.runtime.inputs.events import Frame

SHRINK = 2  # cells to a pixel of the compared images
DETAIL_PX = 2.0  # ribs and vessels are finer than this, and they tell one place from another
EDGE_STEPS, EDGE_WIDTH = 8, np.ones((7, 7), np.uint8)  # an edge is this many times the median step
REACH_CELLS = 28  # about 25 mm of set-up error
MIN_LEAD = 0.04  # by which the image as given must match better than every other reading of it
CLEAR_LEAD = 0.07
SAME_IMAGE = 0.8  # an image that correlates this well with one that passed clearly needs no new check
CLEAR_IMAGES = 32  # enough for a whole breath
GANTRY_CLEAR_NS = 300_000_000  # if its angle sticks, the images stay that alike through a turn of over 10°
SEARCH_DEG = 6  # between the angles that are tried all round the turn
BREAK_NS = 1_000_000_000

UNKNOWN = Sighting(
    fault=Hold.WRONG_ANATOMY, hint="does not match the planning CT: check the patient, the set-up and room.toml"
)


class _Passed(NamedTuple):
    time_ns: int
    deg: float
    lead: float


class AnatomyCheck:
    """The wrong readings of an image show how well it matches by chance, whatever its noise and contrast."""

    def __init__(self, name: str, views: Mapping[str, TrainedView], panels: Mapping[str, Image]) -> None:
        """`panels` has, for each view, the planning CT's attenuation over its whole panel in each pose."""
        view = views[name]
        self._name, self._view, self._views = name, view, views
        self._panels = {other: stack.reshape(-1, *stack.shape[-2:]) for other, stack in panels.items()}
        self._readings = misreadings_of_image(panels) + misreadings_of_angle(name, view.geometry)
        offsets_deg = range(NEAR_DEG, 360 - NEAR_DEG, SEARCH_DEG) if view.geometry.on_gantry else []
        self._far_angles = [Reading(name, offset_deg=offset_deg) for offset_deg in offsets_deg]
        self._matcher = Matcher(_shrunk(np.zeros(view.area.shape, np.float32), SHRINK).shape, 2 * REACH_CELLS // SHRINK)
        # Enough for the last pose, this one and the next, and for a search all round.
        self._expected = lru_cache(3 * len(self._readings) + len(self._far_angles))(self._expect)
        self._sent_deg = 0.0
        self._next_deg: float | None = None  # where the gantry is heading, until that has been anticipated
        self._clear: deque[tuple[int, int, Image]] = deque(maxlen=CLEAR_IMAGES)  # with the time and pose of each
        self._last: _Passed | None = None
        self._suspects: list[Reading] = []  # other angles that have won, and have not been beaten since

    def complaint(self, frame: Frame, attenuation: Image, normalised: Image) -> Sighting | None:
        sent_deg, likeness = frame.pose.gantry_deg or 0, _likeness(normalised)
        index, last = self._index(self._name, sent_deg), self._last
        if self._view.geometry.on_gantry and (turned_deg := turn_deg(self._sent_deg, sent_deg)):
            self._sent_deg = sent_deg
            self._next_deg = sent_deg + math.copysign(360 / len(self._panels[self._name]), turned_deg)
        since_ns = frame.time_ns - GANTRY_CLEAR_NS if self._view.geometry.on_gantry else -math.inf
        clears = (clear for time_ns, at, clear in self._clear if at == index and time_ns >= since_ns)
        if last and any(np.vdot(clear, likeness) >= SAME_IMAGE for clear in clears):
            self._last = _Passed(frame.time_ns, sent_deg, last.lead)
            return None
        # An angle that drifts must pass a near one. After a break it could be anywhere.
        unbroken = last and frame.time_ns - last.time_ns < BREAK_NS and abs(turn_deg(last.deg, sent_deg)) < SEARCH_DEG
        readings = [*self._readings, *([] if unbroken else self._far_angles), *self._suspects]
        readings = [each for each in readings if each.view == self._name or self._apart(each.view, frame.pose)]
        small = _shrunk(unstriped(attenuation), SHRINK)
        scores = self._scores(_detail(small, _clear_of_edges(small)), sent_deg, readings)
        as_given = scores.pop(Reading(self._name))
        lead = as_given - max(score for reading, score in scores.items() if not reading.of_angle)
        # Noise may take one image's lead nearly to nothing, so the one before counts too.
        leads = lead > 0 and max(lead, (lead + last.lead) / 2 if last else 0) >= MIN_LEAD
        # At some angles two conventions agree, and a phantom may look alike from several. So another angle counts
        # against the image only if it wins, but then it stands until it is beaten.
        self._suspects = [each for each in self._suspects if not (leads and as_given - scores[each] >= MIN_LEAD)]
        if leads and max(scores.values()) - as_given < MIN_LEAD and not self._suspects:
            self._last = _Passed(frame.time_ns, sent_deg, lead)
            if lead >= CLEAR_LEAD and as_given >= max(scores.values()):
                self._clear.appendleft((frame.time_ns, index, likeness))
            return None
        self._last = None
        self._clear.clear()
        winner = _winner(scores, as_given)
        if winner and winner.of_angle and winner not in self._suspects:
            self._suspects.append(winner)
        blamed = winner or next(iter(self._suspects), None)
        return blamed.complaint(self._name) if blamed else UNKNOWN

    def anticipate(self) -> None:
        """Work out what the next pose should look like, which takes longer than matching an image with it."""
        if self._next_deg is not None:
            for reading in self._readings:
                self._expected_of(reading, self._next_deg)
            self._next_deg = None

    def _scores(self, detail: Image, sent_deg: float, readings: Iterable[Reading]) -> dict[Reading, float]:
        seen, scores = self._matcher.seen(detail), {}
        for reading in dict.fromkeys(readings):
            correlations = self._matcher.correlations(self._expected_of(reading, sent_deg), seen)
            scores[reading] = best(correlations)
            if not reading.of_angle:
                scores[reading._replace(inverted=True)] = best(-correlations)
        return scores

    def _apart(self, other: str, pose: Pose) -> bool:
        """A gantry may line up with a fixed view, which then rightly looks the same."""
        ours, theirs = self._view.geometry, self._views[other].geometry
        if ours.on_gantry == theirs.on_gantry:
            return True
        one, two = (view.posed(pose).source_mm for view in (ours, theirs))
        return bool(abs(one @ two) < math.cos(math.radians(2 * NEAR_DEG)) * math.hypot(*one) * math.hypot(*two))

    def _index(self, view: str, gantry_deg: float) -> int:
        count = len(self._panels[view])
        return round(gantry_deg % 360 * count / 360) % count if count > 1 else 0

    def _expected_of(self, reading: Reading, sent_deg: float) -> Expected:
        """The CT was drawn at some angles only. The nearest stands for the one that was sent."""
        count = len(self._panels[self._name])
        drawn_deg = self._index(self._name, sent_deg) * 360 / count
        index = self._index(reading.view, reading.true_deg(drawn_deg if count > 1 else sent_deg))
        return self._expected(reading.view, index, reading.turn, drawn_deg)

    def _expect(self, view: str, index: int, turn: str, drawn_deg: float) -> Expected:
        panel, area = TURNS[turn](self._panels[view][index]), self._view.area_at(Pose(drawn_deg))
        return self._matcher.expected(_detail(_around_area(panel, self._view.geometry.shape, area)))


def _winner(scores: Mapping[Reading, float], as_given: float) -> Reading | None:
    """The reading that is clearly better than chance. A named mistake goes before an angle that is merely near it."""
    winner = max(
        scores, key=lambda reading: scores[reading] + CLEAR_LEAD * (bool(reading.convention) or not reading.of_angle)
    )
    chance = max(score for reading, score in scores.items() if not reading.of_angle and reading != winner)
    return winner if scores[winner] - max(chance, as_given) >= (CLEAR_LEAD if winner.of_angle else MIN_LEAD) else None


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
    """0 near a collimator's edge, which is far steeper than anatomy and would dominate it."""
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
