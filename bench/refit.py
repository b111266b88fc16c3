"""How a trained model does after `export --room` and `export --isocentre`, with no new training.

First a case's frames are binned or flipped, and tracked. Then images are cast from its CT at the limits of a fit.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch

from tidaltrack.export.bundle import Build, export_bundle
from tidaltrack.export.refit import refit
from tidaltrack.protocol.geometry import AS_DESCRIBED, as_point, resized_from_pixel, turned_from_pixel
from tidaltrack.protocol.store import open_model
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.runtime.settings import Settings
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.tissues import split
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.load import load_patient
from tidaltrack.trainer.segmenter.area import breathing_path, cell_view
from tidaltrack.trainer.segmenter.held_out import held_out
from tidaltrack.trainer.segmenter.layers import cast_layers, sharpening
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.verdict import NOWHERE, judge
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.track import read_track
from tidaltrack.workbench.offline import track_files

CHANGES = {"binned 2 × 2": (2, np.asarray), "binned 3 × 3 and turned by 90°": (3, np.rot90)}


def tracked(model, case, folder, binning, turn):
    room = {}
    for name, trained in open_model(model).tracking.views.items():
        view = trained.geometry
        shape = (view.shape[0] // binning, view.shape[1] // binning)
        with tifffile.TiffFile(case / f"{name}.tif") as stack:
            frames = [
                turn(cv2.resize(page.asarray(), shape[::-1], interpolation=cv2.INTER_AREA)) for page in stack.pages
            ]
        np.save(folder / f"{name}.npy", frames)
        pixel_map = turned_from_pixel(shape, turn) @ resized_from_pixel(view.shape, shape)
        room[name] = view.with_matrix(pixel_map @ view.projection, frames[0].shape)
    began = time.process_time()
    bundle, _ = export_bundle(model, folder / "bundle", Build(room=room))
    export_s, frames = time.process_time() - began, [f"{name}={folder / name}.npy" for name in room]
    files = frames, [str(case / "frame_times.csv")], [str(case / "markers.csv")]
    session = open_session(*files, tracking=bundle.manifest.tracking)
    track_files(bundle, Settings(), session, folder / "track.csv", lambda decision: None)
    truth_mm = np.loadtxt(case / "truth.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    errors_mm = np.linalg.norm(read_track(folder / "track.csv").position_mm - truth_mm, axis=1)
    return (
        f"{(errors_mm < 1).sum()} of {len(errors_mm)} within 1 mm, {np.isnan(errors_mm).sum()} without a position, "
        f"mean {np.nanmean(errors_mm):.2f} mm, worst {np.nanmax(errors_mm):.2f} mm; export took {export_s:.1f} CPU s"
    )


def at_the_limits(model, case, folder):
    """Training's own verdict, on the first view."""
    manifest = open_model(model)
    tracking, isocentre_mm = manifest.tracking, np.array(manifest.training["isocentre_mm"])
    patient = load_patient(case / "planning", tracking.identity.target, Choices(as_point(isocentre_mm)))
    phase, room = patient.phases[patient.planned_phase], {name: each.geometry for name, each in tracking.views.items()}
    tissues, (name, view) = (
        split(body_only(phase.hu, phase.target.centroid_mm()), phase.target),
        next(iter(room.items())),
    )

    def turned(axis):
        rotation = cv2.Rodrigues(np.radians(2.95) * axis / np.linalg.norm(axis))[0]
        matrix = np.column_stack([view.projection[:, :3] @ rotation, view.projection[:, 3]])
        return Build(room=room | {name: view.with_matrix(matrix)})

    builds = {
        "as trained": Build(),
        "turned 3° about the beam": turned(view.source_mm),
        "turned 3° across the beam": turned(np.cross(view.source_mm, [1, 0, 0])),
        "isocentre moved 26 mm": Build(isocentre_mm=as_point(isocentre_mm + np.array([15, 15, 15]))),
    }
    for number, (label, build) in enumerate(builds.items()):
        bundle, _ = export_bundle(model, folder / str(number), build)
        moved = dataclasses.replace(patient, isocentre_mm=np.array(build.isocentre_mm or isocentre_mm))
        fitted, backend = bundle.manifest.tracking.views[name], open_backend(bundle, {})
        path = breathing_path(moved, {patient.planned_phase: phase.target})
        grid, sharp = cell_view(fitted, AS_DESCRIBED), sharpening(phase.target, tissues.tumour)
        scene = Scene(grid, path, [cast_layers(moved, tissues, sharp, grid, torch.device("cpu"))])
        examples = held_out([scene], tracking.recipe, np.random.default_rng(0))
        scores = (backend.run({name: image.astype(np.float32)})[name] for image in examples.images[examples.ordinary])
        readings = [read_scores(each, tracking.recipe) for each in scores]
        cells = np.array([NOWHERE if each.fault(fitted) else each.cell for each in readings])
        errors_mm = np.array([each.peaks[0].error_mm(fitted) if each.peaks else np.nan for each in readings])
        verdict = judge(
            examples.cells[examples.ordinary], cells, errors_mm, fitted.geometry.mm_per_px * fitted.area.binning
        )
        print(f"{label}: {verdict.within_1mm:.1%} within 1 mm, mean {verdict.mean_error_mm:.2f} mm.", flush=True)
        print("   ", refit(manifest, build.room, build.isocentre_mm).notes[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("case", type=Path, help="A case of the exam with fixed views, such as sphere-20.")
    options = parser.parse_args()
    for label, change in CHANGES.items():
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{label}: {tracked(options.model, options.case, Path(scratch), *change)}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        at_the_limits(options.model, options.case, Path(scratch))


if __name__ == "__main__":
    main()
