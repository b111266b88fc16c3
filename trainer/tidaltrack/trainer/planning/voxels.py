"""Read a scan's pixels as Hounsfield units on an even grid along the patient axes."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.utils import pixel_array
from scipy import ndimage

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.planning.codecs import add_codecs
from tidaltrack.trainer.planning.files import number, read_whole, reading, require, tags
from tidaltrack.trainer.planning.patient import AIR_HU, Volume
from tidaltrack.trainer.planning.scans import SAME_PLANE_MM, Image, Scan

Pixels = NDArray[np.float32]

VOXEL_BUDGET = 550_000_000  # of all phases together: 2.2 GB, which holds ten of 512 × 512 × 200
_FEWEST_SHARES = 7  # no phase gets more than a seventh of that, since training makes working copies of one
_METAL_HU = 3000
_PIXEL_TAGS = tags(
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
    "PixelPaddingValue",
    "PixelPaddingRangeLimit",
    "RescaleIntercept",
    "RescaleSlope",
    "PixelData",
)


def binning_for(scans: list[Scan]) -> tuple[int, int]:
    """How many pixels a side, and how many slices, to average so that these scans fit the memory budget."""
    sizes = [np.prod(scan.images[0].shape) * len(_even_levels_mm(scan)) for scan in scans]
    voxels = max(sum(sizes), _FEWEST_SHARES * max(sizes))
    pixel_mm, slice_mm = np.abs(scans[0].images[0].steps_mm).max(), np.diff(_even_levels_mm(scans[0]))[0]
    across, along = 1, 1
    while voxels / (across**2 * along) > VOXEL_BUDGET:
        if (across + 1) * pixel_mm < (along + 1) * slice_mm * 0.9:
            across += 1
        else:
            along += 1
    return across, along


def read_volume(scan: Scan, binning: tuple[int, int]) -> Volume:
    """The scan must have passed `check_stack`."""
    first, (across, along) = scan.images[0], binning
    slices = [_binned(_along_patient_axes(_one_of(copies, scan), first), across) for copies in scan.slices]
    levels_mm = _even_levels_mm(scan)
    places = np.interp(levels_mm, scan.levels_mm, np.arange(len(slices)))
    hu = np.zeros((len(places) // along, *slices[0].shape), np.float32)
    for index, place in enumerate(places[: len(hu) * along].round(2)):
        below, share = int(place), np.float32(place % 1)
        hu[index // along] += slices[below] + share * (slices[below + 1] - slices[below]) if share else slices[below]
    if along > 1:
        hu /= along

    reach_mm = first.steps_mm * (np.array(first.shape[::-1])[:, None] - 1)
    origin_mm = np.append((first.corner_mm + np.minimum(reach_mm, 0).sum(axis=0))[:2], levels_mm[0])
    spacing_mm = np.append(np.abs(first.steps_mm[:, :2]).max(axis=0), levels_mm[1] - levels_mm[0])
    factors = np.array([across, across, along])
    return Volume(hu, origin_mm + spacing_mm * (factors - 1) / 2, spacing_mm * factors)


def _even_levels_mm(scan: Scan) -> Floats:
    """The scan's own levels if they are even, and otherwise as fine as its finest part, down to 1 mm."""
    levels_mm = scan.levels_mm
    even_mm = np.linspace(levels_mm[0], levels_mm[-1], len(levels_mm))
    if np.abs(even_mm - levels_mm).max() <= SAME_PLANE_MM * 1.01:
        return even_mm
    count = round(np.ptp(levels_mm) / max(np.diff(levels_mm).min(), 1.0)) + 1
    return np.linspace(levels_mm[0], levels_mm[-1], max(count, len(levels_mm)))


def _one_of(copies: list[Image], scan: Scan) -> Pixels:
    hu = _read_slice(copies[0])
    for other in copies[1:]:
        if not np.array_equal(hu, _read_slice(other)):
            raise InputError(
                f"Two different images lie at z = {other.corner_mm[2]:g} mm in {scan}: {copies[0].path} and "
                f"{other.path}. If they are phases, no tag or description says which is which. "
                "Export each phase as its own series, with its percentage in the description."
            )
    return hu


def _along_patient_axes(hu: Pixels, image: Image) -> Pixels:
    steps_mm = image.steps_mm
    if abs(steps_mm[0, 1]) > abs(steps_mm[0, 0]):
        hu, steps_mm = hu.T, steps_mm[::-1]
    return hu[:: int(np.sign(steps_mm[1, 1])), :: int(np.sign(steps_mm[0, 0]))]


def _binned(hu: Pixels, side: int) -> Pixels:
    if side == 1:
        return hu
    rows, columns = hu.shape[0] // side, hu.shape[1] // side
    parts = [hu[row::side, column::side][:rows, :columns] for row, column in np.ndindex(side, side)]
    return np.asarray(np.mean(parts, axis=0), np.float32)


def _read_slice(image: Image) -> Pixels:
    with reading(image.path):
        dataset = read_whole(image.path, _PIXEL_TAGS)
        require(dataset, "PixelData")
        slope, intercept = number(dataset, "RescaleSlope"), number(dataset, "RescaleIntercept")
        if not slope or intercept is None or not np.isfinite([slope, intercept]).all():
            raise InputError(f"{image.path} has no rescale slope and intercept to give HU. Export the CT again.")
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit = dataset.original_encoding[0]
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        add_codecs()
        stored = pixel_array(dataset).reshape(image.shape)
        hu: Pixels = stored.astype(np.float32)
        hu *= slope
        hu += intercept
        _clear_padding(hu, stored, dataset)
    return np.maximum(hu, AIR_HU, out=hu)


def _clear_padding(hu: Pixels, stored: NDArray[np.integer], dataset: Dataset) -> None:
    """Padding reaches a corner of the image. The same value within the body is tissue or metal, and stays."""
    corners = np.ix_([0, -1], [0, -1])
    if hu[corners].max() <= AIR_HU:
        return
    declared = [number(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers mix up signed and unsigned here, so the value is wrapped into the pixels' own type.
    ends = np.array([int(value) for value in declared if value is not None], int).astype(stored.dtype)
    suspect = hu > _METAL_HU
    if ends.size:
        suspect |= (stored >= ends.min()) & (stored <= ends.max())
    if suspect[corners].any():
        regions, _ = ndimage.label(suspect)
        hu[suspect & np.isin(regions, regions[corners])] = AIR_HU
