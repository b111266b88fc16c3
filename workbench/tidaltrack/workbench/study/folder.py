"""A study's folder: the patients' names in it, and which of their steps are done."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import refuse_existing
from tidaltrack.workbench.study.table import Patient

PAGE_FILE, CSV_FILE, PATIENTS = "cohort.html", "cohort.csv", "patients"
LABEL, ERRORS, LOCK = "patient.txt", "errors.txt", ".lock"


@contextmanager
def study_folder(out: Path) -> Iterator[None]:
    """A new one, or one to go on with. No other study may use it meanwhile."""
    if not (marker := out / PATIENTS / ".study").exists():
        refuse_existing(out)
        marker.parent.mkdir(0o750, parents=True)
        marker.touch()
    try:
        lock = FileLock(out / PATIENTS / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another study is running in {out}. Wait for it, or choose another folder.") from None
    with lock:
        yield


def patient_folder(out: Path, name: str) -> Path:
    return out / PATIENTS / re.sub(r"[^\w-]", lambda sign: f"%{ord(sign[0]):02X}", name)


def study_names(out: Path, patients: Sequence[Patient]) -> list[str]:
    """Those without one get P01, P02 and so on, and keep them when the table is changed."""
    had = {file.parent.name: file.read_text("utf-8").strip().casefold() for file in out.glob(f"{PATIENTS}/*/{LABEL}")}
    given = {each.study_name.casefold() for each in patients}
    kept = {label: name for name, label in had.items() if re.fullmatch(r"P\d\d+", name) and name.lower() not in given}
    free = (name for number in count(1) if (name := f"P{number:02d}") not in had and name.lower() not in given)
    names = [each.study_name or kept.get(each.label.casefold()) or next(free) for each in patients]
    for name, patient in zip(names, patients, strict=True):
        (folder := patient_folder(out, name)).mkdir(exist_ok=True)
        (folder / LABEL).write_text(f"{patient.label}\n", "utf-8")
    return names


def once(output: Path, files: Sequence[Path], options: object, make: Callable[[], object]) -> None:
    """Call `make`, which writes `output` whole or not at all, unless it has done so from these files and options."""
    inputs, stamp = [version("tidaltrack"), options, *map(_listing, files)], output.parent / f".{output.name}-inputs"

    def digest() -> str:
        """Of the output too, in case a run was killed between replacing it and stamping it."""
        return hashlib.sha256(ascii([inputs, _listing(output)]).encode()).hexdigest()

    if output.exists() and stamp.exists() and stamp.read_text() == digest():
        return
    for draft in output.parent.glob(f".{output.name}.*/"):  # of a run that was killed
        shutil.rmtree(draft)
    make()
    stamp.write_text(digest())


def _listing(path: Path) -> list[tuple[str, int, int]]:
    """Names, sizes and times stand for the contents, which may be many gigabytes."""
    files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    stats = [(file.name, file.stat()) for file in files if file == path or file.is_file()]
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
