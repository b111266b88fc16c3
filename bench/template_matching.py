"""The classical baseline: normalised cross-correlation with a DRR of the planned phase, in our search areas."""

import csv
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

RIM_MM = 5.0
TEMPLATES = {"whole": ("bone", "soft", "lung", "tumour"), "tumour": ("tumour",)}


def match(image: np.ndarray, template: np.ndarray) -> np.ndarray:
    """The (u, v) of the template's corner, with a parabola through the best cell and its neighbours."""
    fit = np.pad(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED), 1, mode="reflect")
    v, u = np.add(np.unravel_index(fit[1:-1, 1:-1].argmax(), np.subtract(fit.shape, 2)), 1)
    steps = [(a - c) / (2 * (a - 2 * b + c)) for a, b, c in (fit[v, u - 1 : u + 2], fit[v - 1 : v + 2, u])]
    return np.array([u, v]) - 1 + steps


def write_template_tracks(case: Path, planning: Path, target: str, isocentre: str | None, out: Path) -> list[Path]:
    """One track for each kind of template."""
    tracks = [out / f"template-{kind}.csv" for kind in TEMPLATES]
    if all(track.exists() for track in tracks):
        return tracks
    patient = load_patient(planning, target, Choices(isocentre and tuple(map(float, isocentre.split(",")))))
    room = read_room(case / "room.toml")
    ready = prepare(patient, room, torch.device("cpu"), until=0)
    pixels = {kind: {} for kind in TEMPLATES}
    for name, scene in ready.scenes.items():
        area, centre = ready.areas[name], scene.view.pixel_from_room(scene.path.planned_mm)
        reach = (scene.path.radius_mm + RIM_MM) / scene.view.mm_per_px
        (left, top), (right, bottom) = np.maximum([centre - reach, centre + reach + 1], 0).astype(int)
        with tifffile.TiffFile(case / f"{name}.tif") as stack:
            cells = (cells_from_pixels(page.asarray()[area.window], area.binning) for page in stack.pages)
            images = [normalise(attenuation_from_cells(each, room[name])) for each in cells]
        for kind, layers in TEMPLATES.items():
            drr = sum(cast(patient, getattr(ready.planned, layer), scene.view)[0] for layer in layers)
            template = (normalise(drr) if kind == "whole" else drr)[top:bottom, left:right]
            pixels[kind][name] = area.pixel_from_cell(
                [match(image, template) + centre - (left, top) for image in images]
            )
    out.mkdir(parents=True, exist_ok=True)
    times_s = np.loadtxt(case / "frame_times.csv", skiprows=1)
    for track, found in zip(tracks, pixels.values(), strict=True):
        with track.open("w", newline="") as file:
            rows = csv.writer(file)
            space = [f"{prefix}{axis}_mm" for prefix in ("", "predicted_") for axis in "xyz"]
            rows.writerow(["time_s", "gate", *(f"{name}_{axis}_px" for name in room for axis in "uv"), *space])
            for time_s, *seen in zip(times_s, *found.values(), strict=True):
                position_mm, _ = triangulate(zip(room.values(), seen, strict=True))
                rows.writerow([time_s, 0, *np.ravel(seen), *position_mm, "", "", ""])
    return tracks
