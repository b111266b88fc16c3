"""The `export` command that makes a bundle again, for a refusal to give as its cure."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from tidaltrack.protocol.manifest import BundleManifest, Refitted
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import MODEL_PATH


def export_command(bundle: Bundle, gpus: Mapping[str, int], room: Path | None = None) -> str:
    """With every choice that the bundle was made with, but for a `room` that is given."""
    manifest, folder = bundle.manifest, bundle.folder.resolve()
    model = os.fsdecode((folder / MODEL_PATH).read_bytes()) if (folder / MODEL_PATH).is_file() else "MODEL"
    options = ["--out", str(folder), "--replace", "--backend", manifest.backend, "--precision", manifest.precision]
    for view, number in gpus.items() if manifest.engines else ():
        options += ["--gpu", f"{view}={number}"]
    if room or "room" in manifest.refitted:
        options += ["--room", str(room.absolute() if room else folder)]
    options += refit_options(folder, manifest, [each for each in manifest.refitted if each != "room"])
    if manifest.tracking.why_it_cannot_gate:
        options.append("--allow-untrackable")
    return shlex.join(["tidaltrack", "export", model, *options])


def refit_options(folder: Path, manifest: BundleManifest, kept: Iterable[Refitted]) -> list[str]:
    """The options that take these over from a bundle."""
    isocentre = ",".join(map(str, manifest.tracking.identity.isocentre_mm or ()))
    return [f"--{each}={isocentre if each == 'isocentre' else folder}" for each in kept]
