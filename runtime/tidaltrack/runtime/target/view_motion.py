"""Test whether what one view shows moves with the breath: its sighting, or its image if the tumour hardly moves."""

import math
import statistics
from collections import deque
from typing import NamedTuple, Self

import cv2
import numpy as np

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.holds import Hold
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.evidence import Evidence
from tidaltrack.runtime.inputs.markers import MarkerSignal
from tidaltrack.runtime.target.rays import Ray

STEP_S, FEWEST = 0.09, 4  # between samples, and of them in a window
MOTION_S, BREATH_S = 1.5, 6.0  # the windows in which a sighting is judged, and an image
ONSET_S, ONSET_SHARE = 0.45, 0.12  # in which an inhalation shows, and the least of it that a live sighting shows
LAG_S = 0.2  # by which the chest may lead or trail
# A spread is the root mean square about a window's mean. The chest's is over its scale.
BREATHING = 0.5  # the chest's usual spread in the shorter window
MIN_USUAL_MM = 1.0  # for each of the chest's standard deviations, which makes a stroke of about 3 mm
STILL_SHARE = 0.3  # of the usual
NOISE_TIMES, MIN_CORRELATION = 1.5, 0.5
BLOCKS = (14, 14)
LIVE_F, FROZEN_F = 24.0, 12.0  # the F ratio that four of an image's blocks reach. Noise alone gives about 6


class Sample(NamedTuple):
    time_s: float
    chest: float  # in its own units; NaN if it is unknown
    offset_mm: Floats  # of the sighting from a fixed point, along the directions that the view always shows
    noise_mm: float  # the root mean square of that offset's error
    sure: bool  # whether the image would be believed alone
    image: Image | None  # of a fixed view

    @classmethod
    def of(cls, time_s: float, markers: MarkerSignal, offset_mm: Floats, ray: Ray, seen: Sighting, turns: bool) -> Self:
        """Every angle of a view that `turns` shows y."""
        offset_mm = offset_mm[1:2] if turns else offset_mm
        noise_mm, image = ray.error_mm * math.sqrt(2 - turns), None if turns else Evidence.in_sighting(seen).image
        return cls(time_s, markers.reading_at(time_s), offset_mm, noise_mm, bool(seen.pixel), image)


class ViewMotion:
    """A verdict stands until the breathing gives another, so neither time nor a new target clears a fault."""

    def __init__(self, earlier: "ViewMotion | None" = None) -> None:
        # The spreads in a usual breath, each with the chest's scale then, so that shallower breaths expect less.
        self._spreads: deque[tuple[float, float]] = earlier._spreads if earlier else deque(maxlen=300)
        self._direction: Floats | None = earlier._direction if earlier else None  # as the chest's reading rises
        self.usual_mm: float = earlier.usual_mm if earlier else 0.0  # 0 if it is too little to test against
        self.fault: Hold | None = earlier.fault if earlier else None
        self.faint = False  # whether the tumour was only weakly seen when it last moved
        self.live = False  # whether the image is known not to be frozen, as far as breathing can show that
        self._samples, self._first_s, self._moving = deque[Sample](), math.inf, False

    def moving(self, time_s: float, gap_s: float) -> bool:
        """Whether the latest sightings, with no gap longer than this, move as the tumour has."""
        return self._moving and time_s - self._samples[-1].time_s <= gap_s

    def unseen_mm(self, sample: Sample, markers: MarkerSignal) -> float:
        """How far the chest says that the tumour has just moved, if the sighting has hardly moved with it."""
        before = next((each for each in reversed(self._samples) if sample.time_s - each.time_s >= ONSET_S), sample)
        seen_mm = math.dist(sample.offset_mm.tolist(), before.offset_mm.tolist())
        return max(0.0, self.usual_mm * abs(sample.chest - before.chest) / markers.scale - seen_mm / ONSET_SHARE)

    def add(self, sample: Sample, markers: MarkerSignal, gap_s: float, believed: bool) -> None:
        """The usual motion is learned only from sightings that are `believed`."""
        samples, time_s = self._samples, sample.time_s
        if samples and time_s - samples[-1].time_s < STEP_S:
            return
        if samples and time_s - samples[-1].time_s > gap_s:
            samples.clear()
        blocks = None if sample.image is None else cv2.resize(sample.image, BLOCKS, interpolation=cv2.INTER_AREA)
        samples.append(sample._replace(image=blocks if blocks is None else np.ravel(blocks - blocks.mean())))
        while time_s - samples[0].time_s > BREATH_S:
            samples.popleft()
        self._first_s, self._moving = min(self._first_s, time_s), False
        if len(samples) >= FEWEST:
            count = max(FEWEST, sum(time_s - each.time_s <= MOTION_S for each in samples))
            self._judge(list(samples)[-count:], markers, believed)

    def _judge(self, recent: list[Sample], markers: MarkerSignal, believed: bool) -> None:
        """Without markers the chest's figures are NaN, and no comparison with them holds."""
        spread_mm, breathed, correlations = _motion(recent)
        breathed, direction = breathed / markers.scale, self._direction
        if direction is None:
            with_chest = math.isnan(breathed) or math.hypot(*correlations) >= MIN_CORRELATION
        else:
            with_chest = float(correlations @ direction) >= MIN_CORRELATION * math.hypot(*direction)
        clear = spread_mm >= NOISE_TIMES * recent[-1].noise_mm
        far = spread_mm >= STILL_SHARE * (self.usual_mm or MIN_USUAL_MM)
        self._moving = clear and far and with_chest
        if self._moving:  # by the earlier half, since the later may already be of something else
            self.faint = 4 * sum(each.sure for each in recent[: len(recent) // 2]) < len(recent)
        if self._moving or (not self.usual_mm and recent[-1].image is None):
            self.fault, self.live = None, True
        elif not self.usual_mm:
            self._judge_image(markers)
        elif breathed >= BREATHING and spread_mm < STILL_SHARE * self.usual_mm * breathed:
            self.fault = Hold.MARKERS_DISAGREE
        if believed and not self.fault:
            if self._moving and breathed >= BREATHING:
                self._direction = correlations if direction is None else direction + (correlations - direction) / 20
            if breathed >= BREATHING:
                self._spreads.append((clear * spread_mm / breathed, markers.scale))
            elif math.isnan(breathed) and (self._moving or not self.usual_mm):  # a rest is not the usual motion
                self._spreads.append((clear * spread_mm / BREATHING, math.nan))
        if len(self._spreads) >= FEWEST:
            spreads_mm = [mm for mm, _ in self._spreads]
            scaled_mm = [mm * share for mm, scale in self._spreads if (share := markers.scale / scale) > 0]
            self.usual_mm = statistics.median(scaled_mm or spreads_mm) * (statistics.median(spreads_mm) >= MIN_USUAL_MM)

    def _judge_image(self, markers: MarkerSignal) -> None:
        samples = [each for each in self._samples if each.image is not None and not math.isnan(each.chest)]
        chest = np.array([each.chest for each in samples]) / markers.scale
        if len(samples) < FEWEST or not chest.std() >= BREATHING or not markers.smooth:
            self.live |= self._samples[-1].time_s - self._first_s >= 2 * BREATH_S
        elif (ratio := _f_ratio(chest - chest.mean(), np.array([each.image for each in samples]))) >= LIVE_F:
            self.fault, self.live = None, True
        elif ratio < FROZEN_F and samples[-1].time_s - samples[0].time_s >= BREATH_S / 2:
            self.fault = Hold.FROZEN_IMAGE


def _motion(samples: list[Sample]) -> tuple[float, float, Floats]:
    """The sighting's spread, the chest's, and their correlation by axis. A swap, the largest step, is left out."""
    rows = np.array([(*each.offset_mm.tolist(), each.chest) for each in samples])
    steps = rows[1:] - rows[:-1]
    largest = np.vecdot(steps[:, :-1], steps[:, :-1]).argmax()
    rows[largest + 1 :] -= steps[largest]
    rows -= rows.mean(axis=0)
    offsets_mm, chest = rows[:, :-1], rows[:, -1]
    square_mm2 = float(np.vdot(offsets_mm, offsets_mm))
    correlations = chest @ offsets_mm / math.sqrt(square_mm2 * (chest @ chest) + 1e-30)
    inner = chest[[samples[0].time_s + LAG_S <= each.time_s <= samples[-1].time_s - LAG_S for each in samples]]
    return math.sqrt(square_mm2 / len(rows)), float((inner if len(inner) >= FEWEST else chest).std()), correlations


def _f_ratio(chest: Floats, blocks: Floats) -> float:
    """How much of a block's change the chest explains, over the noise that is new in each image."""
    gains = chest @ blocks / (chest @ chest)
    steps = np.square(np.diff(blocks - np.outer(chest, gains), axis=0)).mean(axis=0)
    noise = (steps + np.median(steps)) / 4 + 1e-20  # a few images give a block's own noise only roughly
    return float(np.sort(gains**2 * (chest @ chest) / noise)[-4])
