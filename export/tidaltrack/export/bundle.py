"""Write a BUNDLE from a MODEL, and keep it only if it still tracks."""

import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tidaltrack.export.check import Agreement, compare, faults_by_view, load_images
from tidaltrack.export.precision import convert
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import (
    ANATOMY,
    CALIBRATION_IMAGES,
    MOTION,
    SEGMENTER,
    BackendName,
    BundleManifest,
    ModelManifest,
    Precision,
    view_folder,
)
from tidaltrack.protocol.output import whole_folder
from tidaltrack.protocol.store import (
    MANIFEST,
    MANIFEST_SUM,
    Bundle,
    open_bundle,
    open_model,
    refuse_foreign_motion,
    seal,
)
from tidaltrack.runtime.backends import MODEL_PATH, assign_gpus, open_backend

_CURES = {
    "int8": "Export with --precision fp32 or fp16.",
    "fp16": "Export with --precision fp32.",
    "fp32": "The graph does not compute what was trained. Train again, or try another --backend.",
}


@dataclass(frozen=True)
class Build:
    precision: Precision = "fp32"
    backend: BackendName = "cpu"
    gpus: Mapping[str, int] = field(default_factory=dict)  # by view; the default is 0


def export_bundle(
    model: Path, out: Path, build: Build, *, replace: bool = False
) -> tuple[Bundle, dict[str, Agreement]]:
    manifest = open_model(model)
    _check_target(out, replace)
    with whole_folder(out, replace=replace) as draft:
        # The check runs the sealed files through the daemon's own backend, so what is checked is what is served.
        with closing(open_backend(write_bundle(model, manifest, draft, build), build.gpus)) as backend:
            agreements = compare(model, manifest.tracking, backend)
        if faults := faults_by_view(agreements):
            raise InputError(
                f"The {build.precision} export does not track like the trained model: {'; '.join(faults)}. "
                f"No bundle was written. {_CURES[build.precision]}"
            )
        if not any(agreement.shifts_mm.size for agreement in agreements.values()):
            raise InputError(
                f"{model} finds the tumour in none of its held-out images, in any view. No bundle was written. "
                "Look at its contact sheets, then train for longer or choose other imaging angles."
            )
    return open_bundle(out), agreements


def write_bundle(model: Path, manifest: ModelManifest, folder: Path, build: Build) -> Bundle:
    """Fill an empty folder and seal it, unchecked."""
    tracking, engines = manifest.tracking, {}
    for view, gpu in assign_gpus(build.backend, tracking.views, build.gpus).items():
        source, target = view_folder(model, view), view_folder(folder, view)
        target.mkdir(parents=True)
        shutil.copyfile(source / ANATOMY, target / ANATOMY)
        graph = convert(source / SEGMENTER, build.precision, build.backend, load_images(source / CALIBRATION_IMAGES))
        (target / SEGMENTER).write_bytes(graph)
        if build.backend == "tensorrt":
            from tidaltrack.export.engines import write_engine

            engines[view] = write_engine(target, gpu)
    if engines:
        (folder / MODEL_PATH).write_bytes(bytes(model.resolve()))
    refuse_foreign_motion(model, manifest)
    if (model / MOTION).is_dir():
        shutil.copytree(model / MOTION, folder / MOTION)
    seal(folder, BundleManifest(tracking=tracking, backend=build.backend, precision=build.precision, engines=engines))
    return open_bundle(folder)


def _check_target(out: Path, replace: bool) -> None:
    """Only a bundle is ever replaced. A damaged one counts: it is the one most in need of it."""
    is_bundle = (out / MANIFEST).is_file() and b'"tidaltrack-bundle"' in (out / MANIFEST).read_bytes()
    if is_bundle and not replace:
        raise InputError(f"{out} is already a bundle. Add --replace, or choose another name.")
    if replace and out.exists():
        if not is_bundle:
            raise InputError(f"{out} is not a bundle, and --replace replaces nothing else. Choose another name.")
        if others := sorted(
            path for path in out.iterdir() if path.name not in (MANIFEST, MANIFEST_SUM, MODEL_PATH, MOTION, "views")
        ):
            raise InputError(f"{others[0]} is not part of the bundle, and --replace would delete it. Move it first.")
