"""Open one view's frames, whatever form they are in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from natsort import natsorted, ns

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.files import is_dicom
from tidaltrack.workbench.files.dicom_frames import open_dicom
from tidaltrack.workbench.files.elekta import open_his
from tidaltrack.workbench.files.frames import MAX_FRAMES, Frames, Stored, check_numbering, reading
from tidaltrack.workbench.files.stacks import open_array, open_picture
from tidaltrack.workbench.files.tiff import open_tiff
from tidaltrack.workbench.files.varian import open_xim

OPENERS: dict[str, Callable[[Path], Frames]] = {
    **dict.fromkeys([".tif", ".tiff", ".btf"], open_tiff),
    **dict.fromkeys([".npy", ".npz"], open_array),
    **dict.fromkeys([".png", ".pgm", ".bmp", ".jpg", ".jpeg"], open_picture),
}
VENDORS: dict[str, Callable[[Path, Sequence[Path]], Frames]] = {".xim": open_xim, ".his": open_his}
FORMS = "a TIFF stack, a NumPy array, DICOM RT Image or XA, XIM, HIS, or a folder of numbered images"


def open_frames(path: Path) -> Frames:
    if path.suffix.lower() in OPENERS and not path.is_dir():
        return _open_file(path)
    files = _listing(path) if path.is_dir() else [path]
    images = [file for file in files if file.suffix.lower() in OPENERS]
    dicom = [file for file in files if file.suffix.lower() not in OPENERS | VENDORS and is_dicom(file)]
    if images and dicom:
        raise InputError(f"{path} has both DICOM and other images, such as {images[0].name}. Keep one kind in it.")
    if dicom:
        return open_dicom(path, dicom)
    if not images and len(kinds := VENDORS.keys() & {file.suffix.lower() for file in files}) == 1:
        (kind,) = kinds
        return VENDORS[kind](path, [file for file in files if file.suffix.lower() == kind])
    if not images:
        raise InputError(f"{path} holds no frames that can be read. Give {FORMS}.")
    check_numbering(path, images)
    first = _open_file(images[0])
    count = len(images) if first.count == 1 else sum(_open_file(image).count for image in images)
    return replace(first, path=path, count=count, stored=partial(_one_after_another, images, first.count == 1))


def _open_file(path: Path) -> Frames:
    with reading(path):
        return OPENERS[path.suffix.lower()](path)


def _listing(folder: Path) -> list[Path]:
    """Without the hidden files that file managers leave, and with 2 before 10."""
    entries = list(islice(folder.rglob("*"), MAX_FRAMES + 1))
    if len(entries) > MAX_FRAMES:
        raise InputError(f"{folder} has over {MAX_FRAMES:,} files. Name the folder of one view of one session.")
    files = [file for file in entries if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    return natsorted(filter(Path.is_file, files), key=str, alg=ns.IGNORECASE)


def _one_after_another(images: list[Path], single: bool) -> Iterator[Stored]:
    for image in images:
        frames = _open_file(image)
        if single and frames.count > 1:
            raise InputError(f"{image} is a stack among single images. Move it out of the folder.")
        yield from frames
