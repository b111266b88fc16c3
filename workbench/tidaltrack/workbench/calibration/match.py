"""Tell which shadow is of which ball, in a view that starts a little off, and may be flipped or another view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats, Pose, View, turned_from_pixel
from tidaltrack.runtime.imaging.readings import TURNS
from tidaltrack.workbench.calibration.fit import Fit, Imager, Places, fit
from tidaltrack.workbench.qa.ball import SEARCH_MM, find_balls
from tidaltrack.workbench.qa.ball_shots import Shot

REACHES_MM = (3.0, 3.0, 1.5)  # a shadow is a ball's if it is this near, in each round of matching and fitting
MAX_SHIFTS = 500  # that are tried for the first round

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Shadows:
    """The round shadows in one image, and where the balls were."""

    label: str
    pose: Pose
    balls_mm: Floats
    found_px: Floats
    diameter_mm: float

    @classmethod
    def in_shot(cls, label: str, shot: Shot, balls_mm: Floats) -> Self:
        half_px, mm_per_px = np.array(shot.view.shape[::-1]) / 2, shot.view.mm_per_px
        balls = find_balls(shot.attenuation, half_px, mm_per_px, float(np.hypot(*half_px)) * mm_per_px)
        diameter_mm = float(np.median([ball.diameter_mm for ball in balls] or 0))
        return cls(label, shot.pose, balls_mm, np.reshape([ball.pixel for ball in balls], (-1, 2)), diameter_mm)


@dataclass(frozen=True)
class Match:
    """The images of one view, read as those of view `name` after `turn`."""

    name: str
    turn: str
    images: Sequence[Shadows]
    expected: Rows  # for each image, how many balls should have a shadow of their own on the panel
    image_rows: Rows  # for each ball that was found, its image
    found_px: Floats
    fit: Fit | None  # None if no imager near the start explains them

    @property
    def count(self) -> int:
        return len(self.found_px) if self.fit else 0

    @property
    def unexplained(self) -> list[Shadows]:
        """The images in which under half of the balls were found. Leaving one out could hide a fault of the room."""
        found = np.bincount(self.image_rows, minlength=len(self.images))
        return [image for image, few in zip(self.images, 2 * found < self.expected, strict=True) if few]


def matches(name: str, room: Mapping[str, View], images: Sequence[Shadows]) -> list[Match]:
    """One for each way to read the images, starting with the way that `room` says."""
    own, found = room[name], []
    for other in sorted(room, key=lambda each: each != name):
        view = msgspec.structs.replace(room[other], scale=own.scale, bright=own.bright, flex_mm=(), offset_error_mm=())
        for turn, function in TURNS.items():
            shape = function(np.empty(view.shape, np.float32)).shape
            if (shape, view.on_gantry) == (own.shape, own.on_gantry):
                start = view.with_matrix(turned_from_pixel(view.shape, function) @ view.projection, own.shape)
                found.append(_match(other, turn, start, images))
    return found


def stated_px(images: Sequence[Shadows]) -> Floats:
    """Where each image's file puts the isocentre; zeros if they do not say."""
    return np.array([image.pose.isocentre_px or (0, 0) for image in images], float)


def _match(name: str, turn: str, start: View, images: Sequence[Shadows]) -> Match:
    places, imager = _places(start, images), Imager.unchanged(start)
    pixels = imager.pixels(places)
    pixels += _common_shift_px(pixels, images, start.mm_per_px)
    for reach_mm in REACHES_MM:
        expected, rows, found_px = _pairs(pixels, images, start, reach_mm)
        match = Match(name, turn, images, expected, rows // len(images[0].balls_mm), found_px, None)
        if not len(rows) or not (result := fit(imager, places[rows], found_px)).imager.plausible:
            return match
        imager, pixels = result.imager, result.imager.pixels(places)
    return replace(match, fit=result)


def _places(start: View, images: Sequence[Shadows]) -> Places:
    turned = (start.posed(Pose(image.pose.gantry_deg)).projection[:, :3] for image in images)
    turns = [np.linalg.solve(start.projection[:, :3], each) for each in turned]
    count, offsets_px = len(images[0].balls_mm), stated_px(images)
    return Places(
        np.vstack([image.balls_mm @ turn.T for image, turn in zip(images, turns, strict=True)]),
        np.repeat([image.pose.gantry_deg or 0.0 for image in images], count),
        np.repeat(offsets_px - offsets_px.mean(axis=0), count, axis=0),
    )


def _common_shift_px(pixels: Floats, images: Sequence[Shadows], mm_per_px: float) -> Floats:
    """The shift that puts the most balls near a shadow."""
    by_image = zip(images, np.split(pixels, len(images)), strict=True)
    shifts_px = np.vstack([(image.found_px - own[:, None]).reshape(-1, 2) for image, own in by_image])
    shifts_px = shifts_px[np.hypot(*shifts_px.T) * mm_per_px <= SEARCH_MM]
    if not len(shifts_px):
        return np.zeros(2)
    tried_px = np.random.default_rng(0).permutation(shifts_px)[:MAX_SHIFTS]
    agreeing = (shifts_px[np.hypot(*(shifts_px - each).T) * mm_per_px <= REACHES_MM[0]] for each in tried_px)
    return np.asarray(np.median(max(agreeing, key=len), axis=0))


def _pairs(pixels: Floats, images: Sequence[Shadows], view: View, reach_mm: float) -> tuple[Rows, Rows, Floats]:
    """How many balls each image should show, the rows of those with a shadow within reach, and the shadows."""
    expected, rows, found_px = [], [], []
    for number, (image, own) in enumerate(zip(images, np.split(pixels, len(images)), strict=True)):
        # A neighbour or the panel's edge would pull a shadow's centre.
        clear_px = (image.diameter_mm + REACHES_MM[0]) / view.mm_per_px
        alone = (np.linalg.norm(own - own[:, None], axis=2) < clear_px).sum(axis=1) == 1
        clear = np.flatnonzero(alone & ((own > clear_px) & (own < np.array(view.shape[::-1]) - clear_px)).all(axis=1))
        expected.append(len(clear))
        for ball in clear:
            near = image.found_px[np.hypot(*(image.found_px - own[ball]).T) * view.mm_per_px <= reach_mm]
            if len(near) == 1:
                rows.append(number * len(own) + ball)
                found_px.append(near[0])
    return np.array(expected, np.intp), np.array(rows, np.intp), np.reshape(found_px, (-1, 2))
