"""Keep what arrives in a folder for each patient, under names that nothing in the files decides."""

import gzip
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import PRIVATE
from tidaltrack.trainer.planning.files import MAX_FILES, read_whole, reading, text

PRIVATE_FOLDER = 0o750
KEEP_FREE_BYTES = 10**9  # a daemon may record on the same disk
_DRAFT, _LOCK = ".incoming", ".lock"
_PATIENT_KEYS = ("PatientID", "PatientName", "StudyInstanceUID")  # the first that a file has


class FullError(InputError):
    """There is no room for a file."""


class _Identified(NamedTuple):
    path: Path
    patient: tuple[str, str]
    uid: str


@dataclass
class _Patient:
    folder: Path
    files: dict[str, Path] = field(default_factory=dict)  # by SOP Instance UID


class Store:
    """Any thread may add to it."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        self._folder, self._max_bytes, self._lock = folder, max_bytes, threading.Lock()
        self._used_bytes = self._measure()
        self._patients: dict[tuple[str, str], _Patient] = {}
        for each in sorted(folder.glob("patient-*")):
            if first := next(_stored(each), None):
                self._patients.setdefault(first.patient, _Patient(each))

    def add(self, data: bytes) -> tuple[Path, bool]:
        """Once it is safely on the disk: the patient's folder, and whether it replaced another version."""
        with self._lock:
            self._check_room(len(data))
            try:
                _write(draft := self._folder / _DRAFT, data)
                if not (file := _identify(draft)):
                    raise InputError("It is damaged or incomplete. Export it again.")
                patient, uid = self._patient_of(file.patient), file.uid
                known = patient.files.get(uid)
                old = known.read_bytes() if known and known.exists() else None
                if old == data:
                    return patient.folder, False
                if not known and len(patient.files) >= MAX_FILES:
                    raise FullError(f"{patient.folder} has {MAX_FILES:,} files already. Move it elsewhere.")
                if old:  # compressed, so that no command takes it for part of the set
                    _write(patient.folder / f"replaced-{_new_name(4)}.dcm.gz", gzip.compress(old, 1))
                patient.files[uid] = draft.replace(known or patient.folder / f"{_new_name(8)}.dcm")
                _sync(patient.folder)
                self._used_bytes += len(data)
                return patient.folder, bool(old)
            finally:
                draft.unlink(missing_ok=True)

    def _check_room(self, size: int) -> None:
        if self._used_bytes + size > self._max_bytes:
            self._used_bytes = self._measure()  # some may have been moved away
        if self._used_bytes + size > self._max_bytes:
            raise FullError(
                f"{self._folder} would hold over {self._max_bytes / 1e9:g} GB. Move patients out, or raise --max-gb."
            )
        if shutil.disk_usage(self._folder).free < size + KEEP_FREE_BYTES:
            raise FullError(f"The disk of {self._folder} has under {KEEP_FREE_BYTES / 1e9:g} GB free. Make room.")

    def _measure(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("patient-*/*"))

    def _patient_of(self, key: tuple[str, str]) -> _Patient:
        patient = self._patients.get(key)
        if patient is None or not patient.folder.is_dir():
            patient = self._patients[key] = _Patient(self._folder / f"patient-{_new_name(2)}")
            patient.folder.mkdir(PRIVATE_FOLDER)
            _sync(self._folder)
        if not patient.files:
            patient.files = {each.uid: each.path for each in _stored(patient.folder)}
        return patient


@contextmanager
def open_store(folder: Path, max_bytes: float) -> Iterator[Store]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to receive into.")
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another `tidaltrack receive` is using {folder}. Stop it, or name another folder.") from error
    with lock:
        (folder / _DRAFT).unlink(missing_ok=True)
        yield Store(folder, max_bytes)


def _identify(path: Path) -> _Identified | None:
    """None for a file that is damaged, stops early or has no UID."""
    with suppress(InputError), reading(path):
        dataset = read_whole(path)
        keys = [(keyword, value) for keyword in _PATIENT_KEYS if (value := text(dataset, keyword))]
        if uid := text(dataset, "SOPInstanceUID"):
            return _Identified(path, keys[0] if keys else ("", ""), uid)
    return None


def _stored(folder: Path) -> Iterator[_Identified]:
    return filter(None, map(_identify, folder.glob("*.dcm")))


def _new_name(random_bytes: int) -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(random_bytes)}"


def _write(path: Path, data: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, PRIVATE)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
