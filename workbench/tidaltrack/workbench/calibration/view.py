"""Calibrate one view, and refuse images that can be read in another way than the room file says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MAX_FLEX_MM, ByAngle, Floats, Pose, View, as_point
from tidaltrack.workbench.calibration.fit import REACH_MM, Fit
from tidaltrack.workbench.calibration.match import Match, Shadows, matches, stated_px
from tidaltrack.workbench.qa.ball import DIAMETERS_MM, SEARCH_MM
from tidaltrack.workbench.qa.checks import Check, at_most

MAX_BOUND_MM = 0.2
MAX_RMS_MM, MAX_RESIDUAL_MM = 0.25, 0.5  # room for a couch that is right to 0.1 mm on each axis
MAX_OFF_AXIS_MM = 1.25  # an arm's sideways sag looks the same, so a millimetre of that must pass
MIN_BALLS = 6
RIVAL_SHARE = 0.9  # of the balls that the best reading explains
TABLE_DEG = np.arange(0.0, 360, 10)

_MORE = (
    f"The images do not determine the view. Spread the balls, or the couch's positions, by {REACH_MM:g} mm or more "
    "each way on all three axes, and use more of them"
)
_MISFIT = "One imager does not explain the balls. Check that nothing moved, and the places in the phantom's file"
_ANGLES = ", the gantry angles and --angles"


@dataclass(frozen=True)
class Calibrated:
    match: Match
    fit: Fit
    accept_sag: bool = False

    @cached_property
    def off_axis_mm(self) -> Floats:
        """The phantom's x and z from the axis that the gantry turns about, as the flex that is fitted would have it."""
        imager = self.fit.imager
        views = [imager.view.posed(Pose(angle_deg)) for angle_deg in TABLE_DEG]
        shifts_px = [each.pixel_from_room([[1, 0, 0], [0, 0, 1]]) - each.pixel_from_room([0, 0, 0]) for each in views]
        slopes = np.hstack(shifts_px).T * imager.view.mm_per_px
        return np.linalg.lstsq(slopes, imager.flex_mm(TABLE_DEG).ravel())[0].astype(float)

    @cached_property
    def view(self) -> View:
        view, images = self.fit.imager.view, self.match.images
        if not view.on_gantry:
            return view
        waves_mm, angles_deg = self.fit.imager.flex_mm(TABLE_DEG), [image.pose.gantry_deg or 0 for image in images]
        # The waves are what the files' own offsets leave. A frame that comes without an offset needs both.
        stated_mm = (stated_px(images) - view.pixel_from_room([0, 0, 0])) * view.mm_per_px
        moves_mm = [np.interp(TABLE_DEG, angles_deg, each - each.mean(), period=360) for each in stated_mm.T]
        errors_mm = _table(waves_mm - stated_mm.mean(axis=0)) if images[0].pose.isocentre_px else ()
        flex_mm, source_deg = _table(waves_mm + np.transpose(moves_mm)), round(self.fit.imager.start.source_deg, 6)
        return msgspec.structs.replace(view, flex_mm=flex_mm, offset_error_mm=errors_mm, nominal_source_deg=source_deg)

    @cached_property
    def checks(self) -> list[tuple[Check, str]]:
        """Each with its cure."""
        count, fit = self.match.count, self.fit
        more = _MORE + ", with an image at least every 30° of a whole turn" * self.view.on_gantry
        misfit = _MISFIT + _ANGLES * self.view.on_gantry
        checks = [
            (
                Check("Balls used", f"{count} of {self.match.expected.sum()}", f"≥ {MIN_BALLS}", count >= MIN_BALLS),
                more,
            ),
            (at_most("Residual, root mean square", fit.rms_mm, MAX_RMS_MM, "mm"), misfit),
            (at_most("Largest residual", np.hypot(*fit.residuals_mm.T).max(), MAX_RESIDUAL_MM, "mm"), misfit),
            (at_most(f"95% bound within {REACH_MM:g} mm of the isocentre", fit.bound95_mm, MAX_BOUND_MM, "mm"), more),
        ]
        if self.view.on_gantry and fit.bound95_mm <= MAX_BOUND_MM and not self.accept_sag:
            cure = (
                "The phantom seems to be set up x {:+z.1f}, z {:+z.1f} mm off the gantry's axis, which would pass for "
                "flex. Set it up again, or add --accept-sag if the treatment beam shows that it is at the isocentre"
            ).format(*self.off_axis_mm)
            off_mm = float(np.hypot(*self.off_axis_mm))
            checks.append((at_most("Phantom's distance from the gantry's axis", off_mm, MAX_OFF_AXIS_MM, "mm"), cure))
        for name, table, cure in (
            ("Largest flex", self.view.flex_mm, "Check that the phantom is at the isocentre"),
            ("Largest error of the files' offsets", self.view.offset_error_mm, "Check --offsets"),
        ):
            if table:
                checks.append((at_most(name, max(np.hypot(u, v) for _, u, v in table), MAX_FLEX_MM, "mm"), cure))
        return checks

    @property
    def passed(self) -> bool:
        return all(check.passed for check, _ in self.checks)


def calibrate_view(
    name: str, room: Mapping[str, View], images: Sequence[Shadows], accept_flips: bool, accept_sag: bool = False
) -> Calibrated:
    """A fit that fails its checks is returned, so that its residuals can be shown."""
    if len({image.pose.isocentre_px is None for image in images}) > 1:
        raise InputError(f"Only some images of view {name} give the panel's offset. Add --offsets ignore.")
    if not any(len(image.found_px) for image in images):
        raise InputError(
            "No ball of {:g} to {:g} mm is in any image of view ".format(*DIAMETERS_MM)
            + f"{name}. Check the images, and `bright` in the room file."
        )
    readings = matches(name, room, images)
    best = max(readings, key=lambda each: (_explains(each), each.count))
    if best.fit is None or 2 * best.count <= best.expected.sum():
        raise InputError(
            f"The shadows in view {name} do not match the phantom, however the images are flipped. Check that the "
            f"room file is within {SEARCH_MM:g} mm and about 3°, and the units, signs and order of the phantom's "
            f"places{_ANGLES * room[name].on_gantry}."
        )
    if missed := best.unexplained:
        raise InputError(
            f"In {len(missed)} of view {name}'s {len(images)} images, the balls are not where the others put them. "
            f"The first is {missed[0].label}. Check its couch position and its angle, or take it again."
        )
    calibrated = Calibrated(best, best.fit, accept_sag)
    if calibrated.passed:
        _check_reading(name, calibrated, readings, accept_flips)
    return calibrated


def _explains(match: Match) -> bool:
    return match.fit is not None and not match.unexplained and match.fit.rms_mm <= MAX_RMS_MM


def _check_reading(name: str, calibrated: Calibrated, readings: Sequence[Match], accept_flips: bool) -> None:
    def words(match: Match) -> str:
        return " and ".join(filter(None, [f"those of view {match.name}" * (match.name != name), match.turn]))

    best = calibrated.match
    rivals = [each for each in readings if _explains(each) and each.count >= RIVAL_SHARE * best.count]
    if len(rivals) > 1:
        raise InputError(
            f"The images of view {name} fit just as well if they are {next(filter(None, map(words, rivals)))}, "
            "because the balls are symmetric. Add an image with the couch moved by a different amount on each axis."
        )
    if best.name != name:
        raise InputError(f"The images of view {name} are {words(best)}. Swap the files, or the views' names.")
    if best.turn and not accept_flips:
        # The images cannot tell these apart, and the second would mirror every position that is ever tracked.
        raise InputError(
            f"The images of view {name} are {best.turn}, compared with the room file. Other mistakes can look the "
            f"same, so first check the signs in the phantom's file{_ANGLES * calibrated.view.on_gantry}. "
            "If the imager does send them so, add --accept-flips."
        )


def _table(values_mm: Floats) -> ByAngle:
    return tuple(map(as_point, np.column_stack([TABLE_DEG, values_mm]).round(3)))
