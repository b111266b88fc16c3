"""Write a BUNDLE from a MODEL, and keep it only if it still tracks."""

import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from tidaltrack.export.check import Agreement, compare, faults_by_view, load_images
from tidaltrack.export.motion_check import check_motion
from tidaltrack.export.precision import convert
from tidaltrack.export.refit import Prescription, Refit, refit
from tidaltrack.export.turning import turned_graph
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point, View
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
from tidaltrack.runtime.export_command import refit_options
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal, write_rehearsal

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
    room: Mapping[str, View] | None = None  # in place of the one that was trained for
    isocentre_mm: Point | None = None  # likewise, in DICOM patient coordinates
    allow_untrackable: bool = False
    prescription: Prescription | None = None


def export_bundle(
    model: Path, out: Path, build: Build, *, replace: bool = False
) -> tuple[Bundle, dict[str, Agreement]]:
    manifest = open_model(model)
    _check_target(out, replace)
    if (reason := manifest.tracking.why_it_cannot_gate) and not build.allow_untrackable:
        advice = manifest.tracking.advice or ["Train for longer, or choose other imaging angles."]
        raise InputError(
            f"{model} cannot gate a beam: {reason}. No bundle was written. {' '.join(advice)} "
            "To study it all the same, look at its contact sheets and add --allow-untrackable."
        )
    fitted = refit(manifest, build.room, build.isocentre_mm, build.prescription)
    _keep_refit(out, fitted)
    with whole_folder(out, replace=replace) as draft:
        # The check runs the sealed files through the daemon's own backend, so what is checked is what is served.
        with closing(open_backend(write_bundle(model, manifest, draft, build, fitted), build.gpus)) as backend:
            agreements = compare(model, manifest.tracking, backend, fitted.turns)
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
        if (draft / MOTION).is_dir():
            check_motion(draft / MOTION)
    return open_bundle(out), agreements


def write_bundle(model: Path, manifest: ModelManifest, folder: Path, build: Build, fitted: Refit) -> Bundle:
    """Fill an empty folder and seal it, unchecked."""
    tracking, engines = fitted.tracking, {}
    for view, gpu in assign_gpus(build.backend, tracking.views, build.gpus).items():
        source, target = view_folder(model, view), view_folder(folder, view)
        target.mkdir(parents=True)
        np.save(target / ANATOMY, fitted.anatomy(view, np.load(source / ANATOMY)))
        graph = convert(source / SEGMENTER, build.precision, build.backend, load_images(source / CALIBRATION_IMAGES))
        (target / SEGMENTER).write_bytes(turned_graph(graph, fitted.turns.get(view, "")))
        _check_graph(target / SEGMENTER, _CURES[build.precision])
        if build.backend == "tensorrt":
            from tidaltrack.export.engines import write_engine

            engines[view] = write_engine(target, gpu)
    (folder / MODEL_PATH).write_bytes(bytes(model.resolve()))
    refuse_foreign_motion(model, manifest)
    if (model / MOTION).is_dir():
        write_rehearsal(folder / MOTION, fitted.rehearsal(read_rehearsal(model / MOTION)))
    seal(
        folder,
        BundleManifest(
            tracking=tracking, backend=build.backend, precision=build.precision, engines=engines, refitted=fitted.given
        ),
    )
    return open_bundle(folder)


def _check_graph(graph: Path, cure: str) -> None:
    try:
        onnx.checker.check_model(graph.read_bytes(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        name, cause = f"{graph.parent.name}/{graph.name}", " ".join(str(error).split())
        raise InputError(f"{name} is not valid ONNX: {cause} No bundle was written. {cure}") from error


def _keep_refit(out: Path, fitted: Refit) -> None:
    """A forgotten option would quietly bring back the room or the plan of the training, or drop the window."""
    try:
        old = open_bundle(out).manifest
    except InputError:
        return
    same_patient = old.tracking.identity.patient_id == fitted.tracking.identity.patient_id
    given = {*fitted.given, *(["isocentre"] if "plan" in fitted.given else [])}
    if same_patient and (forgotten := [each for each in old.refitted if each not in given]):
        options = shlex.join(refit_options(out, old, forgotten))
        raise InputError(
            f"{out} was fitted to another {' and '.join(forgotten)} than it was trained for, and replacing it would "
            f"undo that. To keep the fit, add {options}. To drop it, remove the bundle first."
        )


def is_bundle(folder: Path) -> bool:
    """Even a damaged one."""
    return (folder / MANIFEST).is_file() and b'"tidaltrack-bundle"' in (folder / MANIFEST).read_bytes()


def _check_target(out: Path, replace: bool) -> None:
    """Only a bundle is ever replaced. A damaged one counts: it is the one most in need of it."""
    if is_bundle(out) and not replace:
        raise InputError(f"{out} is already a bundle. Add --replace, or choose another name.")
    if replace and out.exists():
        if not is_bundle(out):
            raise InputError(f"{out} is not a bundle, and --replace replaces nothing else. Choose another name.")
        if others := sorted(
            path for path in out.iterdir() if path.name not in (MANIFEST, MANIFEST_SUM, MODEL_PATH, MOTION, "views")
        ):
            raise InputError(f"{others[0]} is not part of the bundle, and --replace would delete it. Move it first.")
