"""Find one view's frames in a folder, among whatever else a vendor exports with them."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pydicom
from natsort import natsorted, ns

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.files import is_dicom
from tidaltrack.workbench.files.dicom_machine import is_x_ray, why_no_kv_frame
from tidaltrack.workbench.files.frames import MAX_FRAMES

DICOM, PICTURE, PREVIEW = "DICOM", "image", "JPEG or BMP"
_CALIBRATION = re.compile(r"calib|bow.?tie|(?<![a-z])(air|dark|flood|gain|offset)(scans?|fields?|norm)?(?![a-z])", re.I)


@dataclass(frozen=True, eq=False)
class Series:
    """Files that could be the frames."""

    kind: str
    files: list[Path]
    depth: int  # of folders below the one that was named
    calibration: bool
    numbered: bool

    def __str__(self) -> str:
        return f"{len(self.files)} {self.kind} files such as {self.files[0]}"


def find_frames(folder: Path, kinds: Mapping[str, str]) -> tuple[Series | None, list[str]]:
    """With notes on what was left out. `kinds` gives each suffix's kind."""
    found = _sorted_into_series(folder, kinds)
    if len(found) < 2:
        return next(iter(found), None), []
    sizes = {each: _frame_count(each) for each in found}
    left = [each for each in found if sizes[each]] or found[:1]

    def most_from_a_machine() -> int:
        return max((sizes[each] for each in left if each.kind not in (PICTURE, PREVIEW)), default=0)

    preferences: list[Callable[[Series], bool]] = [
        lambda each: each.kind != PREVIEW,
        lambda each: not each.calibration,
        lambda each: each.kind != PICTURE or sizes[each] > most_from_a_machine(),  # or they are copies of those
        lambda each: sizes[each] > 1,
        lambda each: each.numbered,
        lambda each: each.depth == 0,
    ]
    for preferred in preferences:
        left = list(filter(preferred, left)) or left
    if len(left) > 1:
        raise InputError(f"{folder} holds {left[0]}, and {left[1]}. Name a folder with one series of frames.")
    others = [each for each in found if each is not left[0]]
    note = f"{folder}: read {left[0]}, and left out {sum(len(each.files) for each in others)} others"
    return left[0], [f"{note} such as {others[0].files[0]}."]


def _sorted_into_series(folder: Path, kinds: Mapping[str, str]) -> list[Series]:
    groups = defaultdict(list)
    for file in _listing(folder):
        if not (kind := kinds.get(file.suffix.lower()) or (DICOM if is_dicom(file) else "")):
            continue
        within = file.relative_to(folder)
        # A vendor keeps a scan in one folder. Other programs may spread a series over several.
        home = min(len(within.parts) - 1, 1) if kind in (DICOM, PICTURE, PREVIEW) else within.parent
        numbered = kind == DICOM or any(map(str.isdigit, str(within.with_suffix(""))))
        form = "" if kind == DICOM else file.suffix.lower()[:3]
        groups[kind, form, home, bool(_CALIBRATION.search(str(within))), numbered].append(file)
    return [
        Series(kind, files, len(files[0].relative_to(folder).parts) - 1, calibration, numbered)
        for (kind, _, _, calibration, numbered), files in groups.items()
    ]


def _listing(folder: Path) -> list[Path]:
    """Without the hidden files that file managers leave, and with 2 before 10."""
    entries = list(islice(folder.rglob("*"), MAX_FRAMES + 1))
    if len(entries) > MAX_FRAMES:
        raise InputError(f"{folder} has over {MAX_FRAMES:,} files. Name the folder of one view of one session.")
    files = [file for file in entries if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    return natsorted(filter(Path.is_file, files), key=str, alg=ns.IGNORECASE)


def _frame_count(series: Series) -> int:
    return sum(map(_kv_frames_in, series.files)) if series.kind == DICOM else len(series.files)


def _kv_frames_in(path: Path) -> int:
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
            return int(header.get("NumberOfFrames") or 1) if is_x_ray(header) and not why_no_kv_frame(header) else 0
    except Exception:  # a damaged registration is no reason to refuse the frames beside it
        return 0
