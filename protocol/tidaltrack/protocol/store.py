"""Seal a MODEL or BUNDLE folder with checksums, and open it only if it is intact."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import FORMAT_VERSION, MOTION, BundleManifest, ModelManifest

MANIFEST = "manifest.json"
MANIFEST_SUM = "manifest.sha256"  # the manifest holds the planned position and the geometry, so it is checked too

Manifest = TypeVar("Manifest", ModelManifest, BundleManifest)


class _Header(msgspec.Struct):
    format: str
    version: int


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: BundleManifest
    id: str  # from the manifest's checksum, so it changes with any file in the bundle


def seal(folder: Path, manifest: ModelManifest | BundleManifest) -> None:
    """Write the manifest, with a checksum for each file that is in the folder now."""
    own = (folder / MANIFEST, folder / MANIFEST_SUM)
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path not in own)
    sealed = msgspec.structs.replace(manifest, sha256={str(path.relative_to(folder)): _sha256(path) for path in files})
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(sealed)))
    (folder / MANIFEST_SUM).write_bytes(_manifest_sum(folder))


def open_model(folder: Path) -> ModelManifest:
    return _open(folder, ModelManifest, "model", "tidaltrack train")


def open_bundle(folder: Path) -> Bundle:
    manifest = _open(folder, BundleManifest, "bundle", "tidaltrack export")
    refuse_foreign_motion(folder, manifest)
    return Bundle(folder, manifest, _sha256(folder / MANIFEST)[:16])


def refuse_foreign_motion(folder: Path, manifest: ModelManifest | BundleManifest) -> None:
    """The motion model is optional, so no checksum would miss one that was copied in."""
    if (folder / MOTION).is_dir() and not any(Path(name).is_relative_to(MOTION) for name in manifest.sha256):
        raise InputError(
            f"{folder / MOTION} was not made for this model, and may be another patient's. "
            "Remove it, or run `tidaltrack train-motion` on the MODEL and export that."
        )


def _open(folder: Path, kind: type[Manifest], noun: str, maker: str) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a {noun}: it has no {MANIFEST}. Name a folder that `{maker}` wrote.")
    text, cure = (folder / MANIFEST).read_bytes(), f"Copy it again, or make it again with `{maker}`."
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != f"tidaltrack-{noun}":
            raise InputError(f"{folder} is a {header.format}, not a {noun}. Name a folder that `{maker}` wrote.")
        if header.version > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {header.version}, from a later tidaltrack. Upgrade.")
        manifest = msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The {noun} {folder} is damaged: {MANIFEST}: {error}. {cure}") from error
    if not (folder / MANIFEST_SUM).is_file() or (folder / MANIFEST_SUM).read_bytes() != _manifest_sum(folder):
        raise InputError(f"The {noun} {folder} is damaged: {MANIFEST} does not match {MANIFEST_SUM}. {cure}")
    for name, checksum in manifest.sha256.items():
        if not (folder / name).is_file() or _sha256(folder / name) != checksum:
            raise InputError(f"The {noun} {folder} is damaged: {name} is missing or has changed. {cure}")
    return manifest


def _manifest_sum(folder: Path) -> bytes:
    return f"{_sha256(folder / MANIFEST)}  {MANIFEST}\n".encode()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
