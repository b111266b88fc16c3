"""Write a file or a folder whole, or not at all, and never in place of something else."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from tidaltrack.protocol.errors import InputError

PRIVATE = 0o640  # at most, for what names a patient: the owner and the group
_CURE = "Choose another name, or remove it first."
_KIND_BYTES = 8192
TRACK, PAGE, COHORT = "a track", 'a page titled "{}"', "a cohort's table"
# All that may be replaced, as its first bytes show. Pages are told apart by the first words of their titles.
_KINDS = {
    TRACK: rb"\A\W*time_s\b.*\bpredicted_x_mm\b.*\bgate\W+reasons\b",
    COHORT: rb"\A\W*level\W+study_name\W+fraction\b",
    PAGE: rb"(?is)\A\s*<!doctype html>.*?<title>([a-z]+(?:[ -][a-z]+)*)",
}


def refuse_existing(path: Path) -> None:
    """An empty folder may be filled; anything else that is there would be lost."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists. {_CURE}")
    if _lock_file(path).exists():
        with _claimed(path):
            pass


def _lock_file(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.lock")


@contextmanager
def _claimed(path: Path) -> Iterator[None]:
    """The lock ends with its process, so one that was killed blocks nobody."""
    try:
        held = filelock.FileLock(_lock_file(path), blocking=False).acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another command is writing {path}. Choose another name, or wait for it to end.") from error
    with held:
        try:
            yield
        finally:
            _lock_file(path).unlink(missing_ok=True)


def check_output(path: Path, kind: str) -> None:
    """Before the work: refuse what `whole_file` would refuse after it, for a file of this one of `_KINDS`."""
    _refuse_other(path, kind)
    with _beside(path.resolve()):
        pass


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A scratch folder on the same file system, so that a rename can finish the job."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        yield Path(scratch)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` if the block ends without an error, and other users cannot read it.

    A file that is there is replaced only if it is empty, or of the same one of `_KINDS` as the new file.
    """
    target = path.resolve()  # a rename would replace a link, and not the file that it names
    _replaceable_kind(path)  # most slips can be refused before the work begins
    with _beside(target) as scratch:
        yield (draft := scratch / path.name)
        _refuse_other(path, _kind(draft))
        draft.chmod(draft.stat().st_mode & PRIVATE & (target.stat().st_mode if target.exists() else PRIVATE))
        draft.replace(target)


def _refuse_other(path: Path, kind: str | None) -> None:
    if (there := _replaceable_kind(path)) and there != kind:
        raise InputError(f"{path} is {there}, and this command writes another kind of file. {_CURE}")


def _replaceable_kind(path: Path) -> str | None:
    """None if nothing would be lost."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}. Name a file to write.")
    if not (path.exists() and path.stat().st_size):
        return None
    if kind := _kind(path):
        return kind
    raise InputError(f"{path} already exists, and is another kind of file than this command writes. {_CURE}")


def _kind(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(_KIND_BYTES)
    for words, pattern in _KINDS.items():
        if found := re.search(pattern, start):
            return words.format(*map(bytes.decode, found.groups()))
    return None


@contextmanager
def whole_folder(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield an empty folder to fill. It becomes `path` if the block ends without an error."""
    path = path.resolve()
    if not replace:
        refuse_existing(path)
    with _beside(path) as scratch, _claimed(path):
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        if replace and path.exists():
            path.rename(scratch / "old")
        draft.rename(path)
