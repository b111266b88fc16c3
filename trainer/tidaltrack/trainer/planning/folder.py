"""Take stock of a folder: one patient's scans, structures and plans, with no pixels read."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset, uid

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.choices import same_name
from tidaltrack.trainer.planning.files import (
    RT_CLASSES,
    is_dicom,
    list_files,
    number,
    read_header,
    read_whole,
    reading,
    tags,
    text,
)
from tidaltrack.trainer.planning.patient import AIR_HU
from tidaltrack.trainer.planning.plans import Plan, read_plan
from tidaltrack.trainer.planning.scans import IMAGE_TAGS, Image, Scan, read_image, sort_into_scans
from tidaltrack.trainer.planning.structures import Structure, read_structures

_HEADER_TAGS = IMAGE_TAGS + tags(
    "PatientID", "Modality", "SOPClassUID", "RescaleType", "RescaleIntercept", "PixelRepresentation"
)
_SPECTRAL_MAP = re.compile(r"EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)")


@dataclass(frozen=True)
class Contents:
    patient_id: str
    scans: list[Scan]
    structures: list[Structure]
    plans: list[Plan]
    passed_over: dict[str, int]  # how many files of each other kind


@dataclass
class _Files:
    images: list[Image] = field(default_factory=list)
    documents: list[tuple[str, Path]] = field(default_factory=list)


def read_folder(folder: Path, patient: str | None) -> Contents:
    by_patient: dict[str, _Files] = defaultdict(_Files)
    passed_over: Counter[str] = Counter()
    for path in list_files(folder):
        if kind := _sort_file(path, by_patient):
            passed_over[kind] += 1
    if not by_patient:
        raise InputError(
            f"{folder} has no CT slices, structure set or plan. Its files are: {counted(passed_over) or 'none'}. "
            "Export the planning CT as one DICOM file a slice, with its RTSTRUCT, and unpack any archive."
        )
    patient_id = _choose_patient(sorted(by_patient), patient, folder)
    structures: dict[object, Structure] = {}
    plans: list[Plan] = []
    for kind, path in by_patient[patient_id].documents:
        with reading(path):
            if kind == "RTPLAN":
                plans.append(read_plan(path.relative_to(folder), read_whole(path)))
                continue
            for each in read_structures(path.relative_to(folder), read_whole(path)):
                structures.setdefault((each.document.uid, each.name, each.digest, each.image_uids), each)
    scans = sort_into_scans(by_patient[patient_id].images)
    return Contents(patient_id, scans, list(structures.values()), list(dict.fromkeys(plans)), dict(passed_over))


def counted(kinds: dict[str, int]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in kinds.items())


def _sort_file(path: Path, by_patient: dict[str, _Files]) -> str | None:
    """File it under its patient, or return the kind of file that it is."""
    if not is_dicom(path):
        return "not DICOM"
    try:
        with reading(path):
            header = read_header(path, _HEADER_TAGS)
            kind = _kind(header)
    except InputError:
        return _damaged(path)
    with reading(path):
        if kind in RT_CLASSES.values():
            by_patient[text(header, "PatientID")].documents.append((kind, path))
        elif kind != "CT":
            return kind
        elif (image := read_image(path, header)).is_transverse:
            by_patient[text(header, "PatientID")].images.append(image)
        else:
            return "coronal or sagittal CT"
    return None


def _kind(header: Dataset) -> str:
    sop_class = uid.UID(text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID"))
    modality = RT_CLASSES.get(sop_class) or text(header, "Modality").upper()
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR"
    if modality != "CT" and sop_class != uid.CTImageStorage:
        return modality or "damaged DICOM"
    if any(word in text(header, "ImageType").upper() for word in ("LOCALIZER", "SCOUT")):
        return "scout"
    if sop_class in (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage):
        return "multi-frame (enhanced) CT"
    if sop_class not in (uid.CTImageStorage, ""):
        return "screen capture or report"
    if unit := _other_unit(header):
        return f"CT in {unit} rather than HU"
    return "CT" if header.get("ImagePositionPatient") else "CT with no position"


def _other_unit(header: Dataset) -> str:
    """A dual-energy scanner stores its maps of atomic number, density or iodine as CT images."""
    unit, image_type = text(header, "RescaleType").upper(), text(header, "ImageType").upper()
    if spectral := _SPECTRAL_MAP.search(image_type):
        return spectral[0]
    # Some converters call any CT's unit unspecified. It is believed to be HU if its values can reach down to air.
    if unit == "US" and (header.get("PixelRepresentation") or (number(header, "RescaleIntercept") or 0) <= AIR_HU):
        return ""
    return "" if unit in ("", "HU") or unit.startswith("HOUN") else unit


def _damaged(path: Path) -> str:
    """Damage to a file that says it is a plan or a structure set is refused: it may be the one that was meant."""
    with path.open("rb") as file:
        start = file.read(512)
    if any(sop_class.encode() in start for sop_class in RT_CLASSES):
        raise InputError(f"{path} is damaged or incomplete. Export it again.")
    return "damaged DICOM"


def _choose_patient(ids: list[str], wanted: str | None, folder: Path) -> str:
    chosen = [each for each in ids if each == wanted] or [
        each for each in ids if wanted is None or same_name(each, wanted)
    ]
    if len(chosen) == 1:
        return chosen[0]
    cause = f"holds {len(ids)} patients" if chosen else f'has no patient "{wanted}"'
    listed = ", ".join(f'"{each}"' for each in ids)
    raise InputError(f"{folder} {cause}. The patient IDs in it are {listed}. Choose one with --patient.")
