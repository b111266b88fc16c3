"""Open one view's frames, whatever form they are in."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

from natsort import natsorted, ns

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.files import is_dicom
from tidaltrack.workbench.files.dicom_frames import open_dicom
from tidaltrack.workbench.files.frames import MAX_FRAMES, Frames, Stored, reading
from tidaltrack.workbench.files.stacks import open_array, open_picture, open_tiff

OPENERS: dict[str, Callable[[Path], Frames]] = {
    **dict.fromkeys([".tif", ".tiff", ".btf"], open_tiff),
    **dict.fromkeys([".npy", ".npz"], open_array),
    **dict.fromkeys([".png", ".pgm", ".bmp", ".jpg", ".jpeg"], open_picture),
}
FORMS = "a TIFF stack, a NumPy array, DICOM RT Image or XA, or a folder of numbered images"


def open_frames(path: Path) -> Frames:
    if path.suffix.lower() in OPENERS and not path.is_dir():
        return _open_file(path)
    files = _listing(path) if path.is_dir() else [path]
    images = [file for file in files if file.suffix.lower() in OPENERS]
    dicom = [file for file in files if file.suffix.lower() not in OPENERS and is_dicom(file)]
    if images and dicom:
        raise InputError(f"{path} has both DICOM and other images, such as {images[0].name}. Keep one kind in it.")
    if dicom:
        return open_dicom(path, dicom)
    if not images:
        raise InputError(f"{path} holds no frames that can be read. Give {FORMS}.")
    _check_numbering(path, images)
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


def _check_numbering(folder: Path, images: list[Path]) -> None:
    """A second series, or a stray picture, would put frames at the wrong times."""
    names = [str(image.relative_to(folder).with_suffix("")).lower() for image in images]
    if re.search(r"\d\.\d", " ".join(names)) and names != natsorted(names, alg=ns.FLOAT):
        raise InputError(f"The names in {folder} hold decimals, which could be in either order. Number them 1, 2, 3.")
    for (name, image), (next_name, next_image) in pairwise(zip(names, images, strict=True)):
        same_number = list(map(int, re.findall(r"\d+", name))) == list(map(int, re.findall(r"\d+", next_name)))
        if same_number or re.sub(r"\d+", "0", name) != re.sub(r"\d+", "0", next_name):
            raise InputError(
                f"{image} and {next_image} are not two frames of one numbered series. "
                "Keep each view in a folder of its own, with no other pictures."
            )


def _one_after_another(images: list[Path], single: bool) -> Iterator[Stored]:
    for image in images:
        frames = _open_file(image)
        if single and frames.count > 1:
            raise InputError(f"{image} is a stack among single images. Move it out of the folder.")
        yield from frames
