"""Frames in a TIFF file."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tifffile

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.frames import Frames, Stored, check_count, check_shape
from tidaltrack.workbench.files.stacks import mapped

_ALPHA = {tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA}
_AXES = {"T": "times", "C": "channels", "Z": "slices"}
_ONE_VIEW = "Save each view's frames as a stack of its own."


def open_tiff(path: Path) -> Frames:
    with tifffile.TiffFile(path) as tiff:
        check_count(path, len(tiff.pages))
        check_count(path, count := sum(1 for _ in _pictures(tiff)))
        page = next(_pictures(tiff))
        shape = (page.imagelength, page.imagewidth)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not tiff.is_imagej:
            raise InputError(f"{path} holds indices into a palette. Export the detector's grey values.")
        claimed = (tiff.imagej_metadata or {}).get("images", 0)
        if claimed * page.nbytes > path.stat().st_size and page.compression == tifffile.COMPRESSION.NONE:
            raise InputError(f"{path} is too short for its {claimed} frames. Copy it again.")
        _check_one_view(path, tiff, page)
        inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        notes = (f"{path} asks to be shown inverted (WhiteIsZero). Its stored values are used.",) if inverted else ()
        # A large ImageJ stack has a directory for its first frame only, and so do some stacks of a few frames.
        if count == 1 and not _has_alpha(page) and (series := tiff.series[0]).shape[:-2] and series.shape[-2:] == shape:
            count = math.prod(series.shape[:-2])
            if series.dataoffset is None:
                return Frames(path, count, shape, lambda: iter(tifffile.imread(path).reshape(-1, *shape)), notes=notes)
            dtype = series.dtype.newbyteorder(tiff.byteorder)
            read = partial(mapped, path, series.dataoffset, dtype, (count, *shape))
            return Frames(path, count, shape, read, notes=notes)
    return Frames(path, count, shape, partial(_pixels, path), notes=notes)


def _pictures(tiff: tifffile.TiffFile) -> Iterator[tifffile.TiffPage]:
    """The pages, less previews and transparency masks."""
    pages = (page.aspage() for page in tiff.pages)
    return (page for page in pages if not (page.is_reduced or page.is_mask))


def _has_alpha(page: tifffile.TiffPage) -> bool:
    return page.samplesperpixel == 2 and not _ALPHA.isdisjoint(page.extrasamples)


def _check_one_view(path: Path, tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> None:
    """A file's pages are one list, whatever they stand for. Only its description tells times from channels."""
    if page.samplesperpixel == 2 and not _has_alpha(page):
        raise InputError(f"{path} has 2 channels in each pixel. {_ONE_VIEW}")
    if tiff.is_ome and len(stacks := [each for each in tiff.series if len(each) > 1]) > 1:
        raise InputError(f"{path} holds {len(stacks)} stacks. {_ONE_VIEW}")
    if tiff.is_imagej or tiff.is_ome:
        sizes, axes = tiff.series[0].shape, tiff.series[0].axes
    elif page.description.startswith('{"shape"'):  # not by `series`, which would hold every page in memory
        described = json.loads(page.description)
        sizes, axes = described["shape"], described.get("axes", "")
    else:
        return
    sides = [(size, axis) for size, axis in zip(sizes, axes.ljust(len(sizes)), strict=False) if size > 1]
    stacked = sides[: -sum(side > 1 for side in page.shape)]
    # Writers call a plain stack's frames channels unless told otherwise, so only a pair of them is believed.
    if len(stacked) > 1 or stacked == [(2, "C")]:
        listed = " of ".join(f"{size} {_AXES.get(axis, 'frames or channels')}" for size, axis in stacked)
        raise InputError(f"{path} holds {listed}. {_ONE_VIEW}")


def _pixels(path: Path) -> Iterator[Stored]:
    with tifffile.TiffFile(path) as tiff:
        for page in _pictures(tiff):
            check_shape(path, page.shape)
            pixels = page.asarray(maxworkers=1)
            yield pixels.take(0, page.axes.index("S")) if _has_alpha(page) else pixels
