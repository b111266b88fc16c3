"""Write a file or a folder whole, or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidaltrack.protocol.errors import InputError


def refuse_existing(path: Path) -> None:
    """An empty folder may be filled; anything else that is there would be lost."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another name, or remove it first.")


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A scratch folder on the same file system, so that a rename can finish the job."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        yield Path(scratch)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` if the block ends without an error."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}. Name a file to write.")
    target = path.resolve()  # a rename would replace a link, and not the file that it names
    with _beside(target) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(target)


@contextmanager
def whole_folder(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield an empty folder to fill. It becomes `path` if the block ends without an error."""
    path = path.resolve()
    if not replace:
        refuse_existing(path)
    with _beside(path) as scratch:
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        if replace and path.exists():
            path.rename(scratch / "old")
        draft.rename(path)
