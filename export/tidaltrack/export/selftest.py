"""Try a backend on this machine: export a MODEL in each precision, check it and time it."""

import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.export.bundle import Build, write_bundle
from tidaltrack.export.check import Agreement, compare, faults_by_view, load_images
from tidaltrack.export.refit import Refit
from tidaltrack.protocol.manifest import HELD_OUT_IMAGES, EngineBuild, view_folder
from tidaltrack.protocol.store import open_model
from tidaltrack.runtime.backends import Backend, Image, open_backend

EXPOSURES = 100


@dataclass(frozen=True)
class Trial:
    engines: dict[str, EngineBuild]
    agreements: dict[str, Agreement]
    median_ms: float  # for one exposure: all views at once
    worst_ms: float
    faults: list[str]


def run_trial(model: Path, build: Build) -> Trial:
    manifest = open_model(model)
    tracking = manifest.tracking
    images = {view: load_images(view_folder(model, view) / HELD_OUT_IMAGES) for view in tracking.views}
    with tempfile.TemporaryDirectory() as scratch:
        bundle = write_bundle(model, manifest, Path(scratch), build, Refit(tracking))
        with closing(open_backend(bundle, build.gpus)) as backend:
            agreements = compare(model, tracking, backend, {})
            times_ms, repeatable = _run_together(backend, images)
    faults = faults_by_view(agreements)
    if not any(agreement.shifts_mm.size for agreement in agreements.values()):
        faults.append("there was no position to compare, so try a model that finds its tumour")
    if not repeatable:
        faults.append("a view's scores change when the views run at once")
    return Trial(bundle.manifest.engines, agreements, float(np.median(times_ms)), max(times_ms), faults)


def _run_together(backend: Backend, images: Mapping[str, Image]) -> tuple[list[float], bool]:
    """Time whole exposures. A race between the views' threads would show as scores unlike those of a view alone."""
    times_ms, repeatable = [], True
    for number in range(EXPOSURES):
        exposure = {view: stack[number % len(stack)] for view, stack in images.items()}
        start_s = time.perf_counter()
        together = backend.run(exposure)
        times_ms.append(1000 * (time.perf_counter() - start_s))
        for view, image in exposure.items():
            repeatable &= np.array_equal(together[view], backend.run({view: image})[view])
    return times_ms, repeatable
