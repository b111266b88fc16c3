"""What a calibration found, as a physicist reads it."""

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.calibration.fit import AROUND_MM, REACH_MM
from tidaltrack.workbench.calibration.view import MAX_RESIDUAL_MM, Calibrated
from tidaltrack.workbench.pages.charts import Chart, Series, line_chart, plane_chart
from tidaltrack.workbench.pages.page import Part, SideBySide, Table, Text, figure
from tidaltrack.workbench.qa.checks import Result

TITLE, SUBTITLE = "Calibration", "The room's geometry, from balls at known places"
PLACED = (
    "The phantom's origin is taken to be the isocentre, so an error in setting it up becomes an error of the room. "
    "A gantry shows such an error only across its axis, and fixed views not at all. "
    "Run the daily check with the new room, on a ball that is set up afresh."
)
_STRETCH = 50  # of the residuals that are drawn over the image
_CAPTION = (
    f"On the left, each ball that was found, with its residual drawn {_STRETCH} times as long. "
    "On the right, all the residuals, and their limit. Lengths are at the isocentre's scale."
)


def result(name: str, calibrated: Calibrated) -> Result:
    match, fit, view = calibrated.match, calibrated.fit, calibrated.view
    moved_px = view.pixel_from_room(AROUND_MM) - fit.imager.start.pixel_from_room(AROUND_MM)
    moved_mm = np.hypot(*moved_px.T).max() * view.mm_per_px
    method = (
        f"In view {name}, a pixel is {view.mm_per_px:.4f} mm at the isocentre, and points within {REACH_MM:g} mm of it "
        f"fall up to {moved_mm:.2f} mm from where the starting file has them."
    )
    if match.turn:
        method += f" That is with its images taken as {match.turn}."
    if view.on_gantry:
        x, z = (figure(mm, digits=1, signed=True) for mm in calibrated.off_axis_mm)
        method += f" The phantom's set-up, or the arm's sag, puts it x {x}, z {z} mm off the gantry's axis."
    cures = dict.fromkeys(cure for check, cure in calibrated.checks if not check.passed)
    details: list[Part] = [*(Text(f"{cure}.", "bad") for cure in cures), Text(_CAPTION), _picture(calibrated)]
    if view.on_gantry:
        details.append(_flex(calibrated))
    details.append(_by_image(calibrated))
    return Result(f"View {name}", method, [check for check, _ in calibrated.checks], details)


def _picture(calibrated: Calibrated) -> SideBySide:
    view, up = calibrated.view, np.array([1, -1])
    found_mm = (calibrated.match.found_px - view.pixel_from_room([0, 0, 0])) * view.mm_per_px * up
    residuals_mm = calibrated.fit.residuals_mm * up
    # Each stroke is followed by a point with no height, which breaks the line.
    strokes = np.hstack([found_mm, found_mm + _STRETCH * residuals_mm, found_mm * (1, np.nan)]).reshape(-1, 2)
    reach_mm, circle = 1.1 * max(np.nanmax(abs(strokes)), REACH_MM), np.exp(1j * np.linspace(0, 2 * np.pi, 60))
    image = [
        Series("Balls", found_mm[:, 0], found_mm[:, 1], "blue", "dots"),
        Series("Residuals", strokes[:, 0], strokes[:, 1], "red"),
    ]
    target = [
        Series("Limit", MAX_RESIDUAL_MM * circle.real, MAX_RESIDUAL_MM * circle.imag, "grey", "dashed"),
        Series("Residuals", residuals_mm[:, 0], residuals_mm[:, 1], "red", "dots"),
    ]
    return SideBySide(
        [
            plane_chart(image, "Across the image, mm", "Up, mm", reach_mm, legend=False),
            plane_chart(
                target, "Across, mm", "Up, mm", 1.2 * max(MAX_RESIDUAL_MM, abs(residuals_mm).max()), legend=False
            ),
        ]
    )


def _flex(calibrated: Calibrated) -> Chart:
    """The dots are each image's own answer: the fitted flex, and the mean of its residuals."""
    view, match = calibrated.view, calibrated.match
    table, seen = np.array([*view.flex_mm, (360, *view.flex_mm[0][1:])]), np.unique(match.image_rows)
    poses = [match.images[number].pose for number in seen]
    fitted_px = np.array([view.posed(pose).pixel_from_room([0, 0, 0]) for pose in poses])
    found_mm = (fitted_px - view.pixel_from_room([0, 0, 0])) * view.mm_per_px
    found_mm += [_residuals_mm(calibrated, number).mean(axis=0) for number in seen]
    angles_deg = [(pose.gantry_deg or 0) % 360 for pose in poses]
    series = [
        Series("Across, fitted", table[:, 0], table[:, 1], "orange"),
        Series("Across, in each image", angles_deg, found_mm[:, 0], "orange", "dots"),
        Series("Down, fitted", table[:, 0], table[:, 2], "green"),
        Series("Down, in each image", angles_deg, found_mm[:, 1], "green", "dots"),
    ]
    return line_chart(series, "Gantry angle, °", "Flex, mm", x_range=(-5, 365), height=200)


def _by_image(calibrated: Calibrated) -> Table:
    rows, largest_mm = [], []
    for number, (image, expected) in enumerate(zip(calibrated.match.images, calibrated.match.expected, strict=True)):
        misses_mm = np.hypot(*_residuals_mm(calibrated, number).T)
        largest_mm.append(misses_mm.max() if misses_mm.size else np.nan)
        rows.append([image.label, f"{misses_mm.size} of {expected}", figure(largest_mm[-1])])
    header = ["Image", "Balls used", "Largest residual, mm"]
    return Table(header, rows, ["bad" if mm > MAX_RESIDUAL_MM else "plain" for mm in largest_mm])


def _residuals_mm(calibrated: Calibrated, image: int) -> Floats:
    return np.asarray(calibrated.fit.residuals_mm[calibrated.match.image_rows == image])
