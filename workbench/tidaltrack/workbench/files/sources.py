"""Open one view's frames, whatever form they are in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.files import is_dicom
from tidaltrack.workbench.files.dicom_frames import open_dicom
from tidaltrack.workbench.files.elekta import open_his
from tidaltrack.workbench.files.folders import DICOM, PICTURE, PREVIEW, find_frames
from tidaltrack.workbench.files.frames import Frames, Stored, reading
from tidaltrack.workbench.files.numbering import in_numbered_order
from tidaltrack.workbench.files.stacks import open_array, open_picture
from tidaltrack.workbench.files.tiff import open_tiff
from tidaltrack.workbench.files.varian import open_xim

OPENERS: dict[str, Callable[[Path], Frames]] = {
    **dict.fromkeys([".tif", ".tiff", ".btf"], open_tiff),
    **dict.fromkeys([".npy", ".npz"], open_array),
    **dict.fromkeys([".png", ".pgm", ".bmp", ".jpg", ".jpeg"], open_picture),
}
KINDS = {
    **dict.fromkeys(OPENERS, PICTURE),
    **dict.fromkeys([".bmp", ".jpg", ".jpeg"], PREVIEW),
    ".xim": "XIM",
    ".his": "HIS",
}
MACHINES: dict[str, Callable[[Path, Sequence[Path]], Frames]] = {"XIM": open_xim, "HIS": open_his, DICOM: open_dicom}
FORMS = "a TIFF stack, a NumPy array, DICOM RT Image or XA, XIM, HIS, or a folder of numbered images"


def open_frames(path: Path) -> Frames:
    if path.is_dir():
        series, notes = find_frames(path, KINDS)
        if series:
            frames = MACHINES.get(series.kind, _open_numbered)(path, series.files)
            return replace(frames, notes=(*frames.notes, *notes))
    elif path.suffix.lower() in OPENERS:
        return _open_file(path)
    elif kind := KINDS.get(path.suffix.lower()) or (is_dicom(path) and DICOM):
        return MACHINES[kind](path, [path])
    raise InputError(f"{path} holds no frames that can be read. Give {FORMS}.")


def _open_numbered(folder: Path, files: Sequence[Path]) -> Frames:
    images = in_numbered_order(folder, list(files))
    first = _open_file(images[0])
    count = len(images) if first.count == 1 else sum(_open_file(image).count for image in images)
    return replace(first, path=folder, count=count, stored=partial(_one_after_another, images, first.count == 1))


def _open_file(path: Path) -> Frames:
    with reading(path):
        return OPENERS[path.suffix.lower()](path)


def _one_after_another(images: list[Path], single: bool) -> Iterator[Stored]:
    for image in images:
        frames = _open_file(image)
        if single and frames.count > 1:
            raise InputError(f"{image} is a stack among single images. Move it out of the folder.")
        yield from frames
