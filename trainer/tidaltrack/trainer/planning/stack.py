"""Check that a scan's slices make one upright stack with none missing."""

import numpy as np
from scipy import ndimage

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.scans import Scan

MAX_PIXELS = 2048  # a side
MAX_VOXELS = 512 * 512 * 1200  # in one phase
MAX_GAP_MM = 10.0
_STRAY_MM = 0.1  # how far a pixel may lie from its place in an upright stack


def check_stack(scan: Scan, phases: list[Scan]) -> None:
    """`phases` is the 4D set that the scan is one of."""
    rows, columns = scan.images[0].shape
    if max(rows, columns) > MAX_PIXELS or rows * columns * len(scan.slices) > MAX_VOXELS:
        raise InputError(
            f"There are {len(scan.slices)} slices of {rows} × {columns} pixels in {scan}. The limit is "
            f"{MAX_PIXELS} pixels a side, and as many voxels as 1200 slices of 512 × 512. Export only the chest."
        )
    if len(scan.slices) < 3:
        raise InputError(f"There are fewer than three slices in {scan}. Export the whole series.")
    _check_upright(scan)
    _check_complete(scan)
    ends_mm = np.array([phase.levels_mm[[0, -1]] for phase in phases])
    lowest_mm, highest_mm = ends_mm.min(), ends_mm.max()
    if max(scan.levels_mm[0] - lowest_mm, highest_mm - scan.levels_mm[-1]) > MAX_GAP_MM:
        raise InputError(
            f"Slices are missing from an end of {scan}: it covers z = {scan.levels_mm[0]:g} to {scan.levels_mm[-1]:g} "
            f"mm, and other phases reach {lowest_mm:g} and {highest_mm:g}. Export the whole series again."
        )


def _check_upright(scan: Scan) -> None:
    first = scan.images[0]
    steps_mm = np.array([image.steps_mm for image in scan.images])
    pitches_mm = np.linalg.norm(steps_mm, axis=2)
    lean_deg = np.degrees(np.arcsin(np.abs(steps_mm[..., 2] / pitches_mm).max()))
    tilt_deg = max(lean_deg, *(abs(image.tilt_deg) for image in scan.images))
    if tilt_deg > 0.02:
        raise InputError(
            f"The gantry was tilted by {tilt_deg:.2g}° in {scan}. "
            "Resample it to upright slices in the planning system, and contour on those."
        )
    turn_deg = np.degrees(np.arcsin(np.abs(steps_mm[..., :2] / pitches_mm[..., None]).min(axis=2).max()))
    if turn_deg > 0.02:
        raise InputError(
            f"The slices are rotated by {turn_deg:.2g}° about the long axis in {scan}. "
            "Export the CT as it was scanned, not as it was registered."
        )
    stretch_mm = np.abs(steps_mm - first.steps_mm).max() * max(first.shape)
    if stretch_mm > _STRAY_MM or any(image.shape != first.shape for image in scan.images):
        raise InputError(f"The slices differ in size or orientation in {scan}. Export a single reconstruction.")
    if (drift_mm := np.ptp([image.corner_mm[:2] for image in scan.images], axis=0).max()) > _STRAY_MM:
        raise InputError(
            f"The slices are shifted sideways by up to {drift_mm:.1f} mm in {scan}, as from a tilted gantry. "
            "Resample it to upright slices in the planning system, and contour on those."
        )


def _check_complete(scan: Scan) -> None:
    """A scan may change its spacing, but one or two wide gaps among narrow ones are slices that were lost."""
    gaps_mm = np.diff(scan.levels_mm)
    usual_mm = ndimage.median_filter(gaps_mm, 5, mode="constant", cval=np.quantile(gaps_mm, 0.5, method="lower"))
    thickness_mm = np.array([copies[0].thickness_mm for copies in scan.slices])
    beside_mm = np.maximum(thickness_mm[1:], thickness_mm[:-1])
    thicker = (beside_mm > 1.5 * thickness_mm.min()) & (gaps_mm < 1.25 * beside_mm)
    lost = (gaps_mm > MAX_GAP_MM + _STRAY_MM) | ((gaps_mm > 1.8 * usual_mm) & ~thicker)
    if lost.any():
        below_mm, above_mm = scan.levels_mm[lost.argmax() :][:2]
        raise InputError(
            f"A slice is missing from {scan}: there is none between z = {below_mm:g} and {above_mm:g} mm. "
            "Export the whole series again."
        )
