"""Find the DICOM files in a folder by their content, and read them."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from tidaltrack.protocol.errors import InputError

MAX_FILES = 50_000
MAX_FILE_MB = 500
RT_CLASSES = {uid.RTStructureSetStorage: "RTSTRUCT", uid.RTPlanStorage: "RTPLAN", uid.RTIonPlanStorage: "RTPLAN"}
_UNDEFINED_LENGTH = 0xFFFFFFFF


def list_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}. Name the folder that holds the planning DICOM; unpack an archive first.")
    files: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        if len(files) + len(names) + len(visited) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files. Name a folder with one patient's planning set.")
        files += [path for name in sorted(names) if (path := Path(parent, name)).is_file()]
    return files


def _raise(error: OSError) -> None:
    raise error


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    # Older planning systems write no preamble, and begin with an element of group 2 or 8.
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the file for what goes wrong in the block. pydicom parses on first use, and raises all kinds of error."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about form, and quote the patient's details
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:160]
        raise InputError(f"{path} is damaged or incomplete ({cause}). Export it again.") from error


def tags(*keywords: str) -> list[int]:
    return [Tag(keyword) for keyword in keywords]


def read_header(path: Path, wanted: list[int]) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=wanted)


def read_whole(path: Path, wanted: list[int] | None = None) -> Dataset:
    if path.stat().st_size > MAX_FILE_MB * 1e6:
        raise InputError(f"{path} is over the limit of {MAX_FILE_MB} MB. Export it with fewer structures.")
    dataset = pydicom.dcmread(path, force=True, specific_tags=wanted)
    # pydicom accepts a file that stops early, which would lose contours or beams without a word.
    for element in dataset.values():
        sized = isinstance(element, RawDataElement) and element.length != _UNDEFINED_LENGTH
        if sized and len(element.value or b"") < element.length:  # type: ignore[union-attr]
            raise EOFError("it stops part of the way through")
    return dataset


def read_document(path: Path, kind: str, patient_id: str) -> Dataset:
    """One RTPLAN or RTSTRUCT that the user has named, for a model's patient. For use while `reading`."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Name the {kind} file.")
    dataset = read_whole(path) if is_dicom(path) else Dataset()
    found = RT_CLASSES.get(uid.UID(text(dataset, "SOPClassUID"))) or text(dataset, "Modality").upper()
    if found != kind:
        raise InputError(f"{path} is {found or 'not DICOM'}, and no {kind}. Name the {kind} file.")
    if (own_id := text(dataset, "PatientID")) != patient_id:
        raise InputError(f'{path} is of patient "{own_id}", but the model is of "{patient_id}". Name their {kind}.')
    return dataset


def require(dataset: Dataset, *keywords: str) -> None:
    """For use while `reading`."""
    if absent := [keyword for keyword in keywords if dataset.get(keyword) is None]:
        raise ValueError(f"it has no {absent[0]}")


def text(dataset: Dataset, keyword: str) -> str:
    """An element's value on one line, fit to print; empty where it is absent."""
    value = dataset.get(keyword)
    parts = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    joined = " ".join(str(part) for part in parts if part is not None)
    return (joined if joined.isprintable() else "".join(c if c.isprintable() else " " for c in joined)).strip()


def number(dataset: Dataset, keyword: str) -> float | None:
    value = dataset.get(keyword)
    return None if value in (None, "") else float(value)


def items(dataset: Dataset, *keywords: str) -> list[Dataset]:
    """Every item at the end of a path of nested sequences."""
    found = [dataset]
    for keyword in keywords:
        found = [item for parent in found for item in parent.get(keyword) or []]
    return found
