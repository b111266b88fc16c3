"""Write labelled DRRs to disk, for uses other than our own training. docs/formats.md describes the folder."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import numpy as np
import tifffile
import torch

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.output import whole_folder
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.day import draw_days
from tidaltrack.trainer.segmenter.detector import expose
from tidaltrack.trainer.segmenter.hardships import ordinary
from tidaltrack.trainer.segmenter.radiographs import paint_chest, paint_contours, paint_tumours
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.scenes import prepare

FORMAT = {"format": "tidaltrack-drr-set", "version": 1}


def write_drr_set(
    patient: Patient, room: Mapping[str, View], out: Path, count: int, seed: int, on_progress: Callable[[float], None]
) -> None:
    if any(view.on_gantry for view in room.values()):
        raise InputError("A DRR set has one pose for each view. For labelled images along an arc, use `simulate`.")
    with whole_folder(out) as folder:
        scenes = prepare(patient, room, torch.device("cpu")).scenes
        for done, (name, (scene,)) in enumerate(scenes.items(), 1):
            _write_view(folder / name, scene, count, seed)
            on_progress(done / len(scenes))
        views = {name: scene.view for name, (scene,) in scenes.items()}
        about = FORMAT | {"identity": patient.identity, "seed": seed, "views": views}
        (folder / "set.json").write_bytes(msgspec.json.format(msgspec.json.encode(about)))


def _write_view(folder: Path, scene: Scene, count: int, seed: int) -> None:
    folder.mkdir()
    view, corners, shown = scene.view, np.zeros((1, 2)), np.ones(1, bool)
    with (
        tifffile.TiffWriter(folder / "images.tif", bigtiff=True) as images,
        tifffile.TiffWriter(folder / "masks.tif", bigtiff=True) as masks,
        (folder / "labels.csv").open("w", newline="") as file,
    ):
        labels = csv.writer(file)
        labels.writerow(["image", "u_px", "v_px", "x_mm", "y_mm", "z_mm"])
        for index in range(count):
            # The pose has a generator of its own, so that image n shows the same moment in every view.
            posing = np.random.default_rng([seed, index])
            phase = scene.phases[posing.integers(len(scene.phases))]
            day = draw_days(phase.centroid_mm, scene.path, ordinary(1), posing)
            integrals, contour = torch.zeros(2, 1, *view.shape)
            paint_chest(integrals, view, corners, phase, day, shown)
            paint_tumours(integrals, view, corners, phase, day.tumours, shown)
            paint_contours(contour, view, corners, phase, day.tumours, shown)
            noise = np.random.default_rng([seed, index, *folder.name.encode()])
            images.write(expose(integrals, None, view.mm_per_px, ordinary(1), noise)[0].numpy(), contiguous=True)
            masks.write((contour[0] > 1).byte().numpy(), contiguous=True)
            centroid_mm = day.tumours.centroids_mm[0]
            labels.writerow([index, *np.round([*view.pixel_from_room(centroid_mm), *centroid_mm], 3)])
