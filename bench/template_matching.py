"""The classical baseline: normalised cross-correlation with a DRR of the planned phase, in our search areas.

Each view gets whichever of twelve templates does best against the truth, which flatters the baseline.
"""

import csv
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch

from tidaltrack.protocol.geometry import triangulate
from tidaltrack.protocol.room import read_room
from tidaltrack.runtime.imaging.prepare import attenuation_from_cells, cells_from_pixels, normalise
from tidaltrack.trainer.drr.camera import cast
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.load import load_patient
from tidaltrack.trainer.segmenter.scenes import prepare

LAYERS = (("bone", "soft", "lung", "tumour"), ("lung", "tumour"), ("tumour",))
RIMS_MM = (1, 6)


def match(image: np.ndarray, template: np.ndarray) -> np.ndarray:
    """The (u, v) of the template's corner, with a parabola through the best cell and its neighbours."""
    fit = np.pad(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED), 1, mode="reflect")
    v, u = np.add(np.unravel_index(fit[1:-1, 1:-1].argmax(), np.subtract(fit.shape, 2)), 1)
    steps = [(a - c) / (2 * (a - 2 * b + c)) for a, b, c in (fit[v, u - 1 : u + 2], fit[v - 1 : v + 2, u])]
    return np.array([u, v]) - 1 + steps


def fine_detail(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 1) - cv2.GaussianBlur(image, (0, 0), 3)


def candidates(patient, tissues, scene, attenuations):
    """The cells that each template finds."""
    centre = scene.view.pixel_from_room(scene.path.planned_mm)
    drrs = {layer: cast(patient, getattr(tissues, layer), scene.view)[0] for layer in LAYERS[0]}
    for filtered in (normalise, fine_detail):
        images = [filtered(attenuation) for attenuation in attenuations]
        for layers, rim_mm in product(LAYERS, RIMS_MM):
            reach = (scene.path.radius_mm + rim_mm) / scene.view.mm_per_px
            (left, top), (right, bottom) = np.maximum([centre - reach, centre + reach + 1], 0).astype(int)
            template = filtered(sum(drrs[layer] for layer in layers))[top:bottom, left:right]
            yield np.array([match(image, template) for image in images]) + centre - (left, top)


def write_template_track(case: Path, planning: Path, target: str, isocentre: str | None, track: Path) -> None:
    patient = load_patient(planning, target, Choices(isocentre and tuple(map(float, isocentre.split(",")))))
    room, truth = read_room(case / "room.toml"), np.genfromtxt(case / "truth.csv", delimiter=",", names=True)
    ready, pixels = prepare(patient, room, torch.device("cpu"), until=0), []
    for name, (scene,) in ready.scenes.items():
        area, true_px = ready.views[name].area, np.column_stack([truth[f"{name}_u_px"], truth[f"{name}_v_px"]])
        with tifffile.TiffFile(case / f"{name}.tif") as stack:
            cells = (cells_from_pixels(page.asarray()[area.window], area.binning) for page in stack.pages)
            attenuations = [attenuation_from_cells(each, room[name]) for each in cells]
        found = area.pixel_from_cell(list(candidates(patient, ready.planned, scene, attenuations)))
        pixels.append(found[np.median(np.linalg.norm(found - true_px, axis=2), axis=1).argmin()])
    track.parent.mkdir(parents=True, exist_ok=True)
    with track.open("w", newline="") as file:
        rows = csv.writer(file)
        space = [f"{prefix}{axis}_mm" for prefix in ("", "predicted_") for axis in "xyz"]
        rows.writerow(["time_s", "gate", *(f"{name}_{axis}_px" for name in room for axis in "uv"), *space])
        for time_s, *seen in zip(truth["time_s"], *pixels, strict=True):
            position_mm, _ = triangulate(zip(room.values(), seen, strict=True))
            rows.writerow([time_s, 0, *np.ravel(seen), *position_mm, "", "", ""])
