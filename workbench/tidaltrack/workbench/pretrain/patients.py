"""Made-up patients: the digital chest with vessels and a tumour of any kind, each seen from one direction."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.view_table import named_view
from tidaltrack.trainer.drr.body import SKIN_HU, cropped
from tidaltrack.trainer.drr.tissues import BONE_HU
from tidaltrack.trainer.planning.patient import Patient, Phase, Volume
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.workbench.simulate.phantom import SOFT, breathing_chest

VOXEL_MM = (1.4, 2.2)
VESSEL_MM = ((0.8, 2.0), (1.5, 3.5))  # the least radii of two sets, and the greatest
DIAMETER_MM = (13.0, 44.0)
PLAIN = 0.35  # the share of tumours that are smooth, even and exactly contoured
FAINT, FAINT_HU = 0.1, (-400.0, -100.0)  # the share that are of ground glass
CLEAR_MM = 11.0  # the least lung around a tumour's centre


def made_up_scenes(count: int, rng: np.random.Generator) -> list[Scene]:
    """Of one chest, each with another tumour."""
    chest = breathing_chest(int(rng.integers(2**31)), voxel_mm=rng.uniform(*VOXEL_MM), phases=1, tumour_mm=3)
    lungs = _lungs(hu := chest.phases[0].hu)
    hu = _with_texture(hu, lungs, rng)
    places = np.argwhere(ndimage.minimum_filter(lungs, 2 * round(CLEAR_MM / hu.spacing_mm[0]) + 1))
    patients = (_with_tumour(chest, hu, place, rng) for place in rng.choice(places, count))
    return [prepare(each, {"view": _view(rng)}, torch.device("cpu")).scenes["view"][0] for each in patients]


def _lungs(hu: Volume) -> NDArray[np.bool_]:
    body = ndimage.binary_fill_holes(hu.values > SKIN_HU, axes=(1, 2))
    return np.asarray(body & (hu.values < SKIN_HU))


def _smooth_noise(like: Volume, width_mm: float, rng: np.random.Generator) -> NDArray[np.float32]:
    noise = ndimage.gaussian_filter(rng.standard_normal(like.values.shape, np.float32), width_mm / like.spacing_mm[0])
    return np.asarray(noise / noise.std())


def _with_texture(hu: Volume, lungs: NDArray[np.bool_], rng: np.random.Generator) -> Volume:
    """A real chest has fainter ribs than the phantom, uneven fat and muscle, and far more vessels."""
    values = hu.values - rng.uniform(0.2, 0.7) * (hu.values - BONE_HU).clip(min=0)
    values += rng.uniform(20, 70) * _smooth_noise(hu, rng.uniform(2.5, 5), rng) * (values > SKIN_HU)
    for radius_mm in rng.uniform(*VESSEL_MM):
        # Two smooth fields are both near zero only along winding lines.
        off_line = np.hypot(*(_smooth_noise(hu, 6 * radius_mm, rng) for _ in range(2))) * 6
        values += np.exp(-(off_line**2)) * lungs * (SOFT - values)
    return replace(hu, values=values.astype(np.float32))


def _with_tumour(chest: Patient, hu: Volume, place: NDArray[np.intp], rng: np.random.Generator) -> Patient:
    radius_mm, voxel_mm = np.exp(rng.uniform(*np.log(DIAMETER_MM))) / 2, hu.spacing_mm[0]
    rough = 0.0 if rng.random() < PLAIN else rng.uniform(0.2, 1)
    reach = np.ceil((2 * radius_mm + 6) / voxel_mm).astype(int)
    first = np.maximum(place - reach, 0)
    window, values = tuple(map(slice, first, place + reach + 1)), hu.values.copy()
    part = Volume(values[window], hu.origin_mm + first[::-1] * hu.spacing_mm, hu.spacing_mm)
    offsets_mm = voxel_mm * (np.moveaxis(np.indices(part.values.shape), 0, -1) + first - place - rng.random(3))
    stretch = np.eye(3) + rng.uniform(0, 0.2) * rng.normal(size=(3, 3)).clip(-1.5, 1.5)
    lobes = 0.18 * radius_mm * _smooth_noise(part, radius_mm / 2.5, rng) + 0.6 * _smooth_noise(part, 1.5, rng)
    inside_mm = radius_mm - np.linalg.norm(offsets_mm @ stretch, axis=-1) + rough * lobes
    density = rng.uniform(*FAINT_HU) if rng.random() < FAINT else SOFT
    uneven = rough * rng.uniform(0, 250) * _smooth_noise(part, 2.5, rng).clip(max=0)
    filled = np.clip(inside_mm / (voxel_mm + rough * rng.uniform(0, 4)) + 0.5, 0, 1)
    part.values[:] += filled * np.maximum(density + uneven - part.values, 0)
    contour = np.clip((inside_mm + rough * rng.uniform(0, 1.5)) / voxel_mm + 0.5, 0, 1).astype(np.float32)
    target = cropped(replace(part, values=contour), contour > 0, margin_mm=3)
    phase = Phase(None, replace(hu, values=values), target)
    return replace(chest, phases=[phase], isocentre_mm=target.centroid_mm() + rng.normal(0, 3, 3))


def _view(rng: np.random.Generator) -> View:
    """A gantry's imager at any angle, or an oblique one."""
    distance_mm, tilt_deg = (1000.0, 0.0) if rng.random() < 0.5 else (2200.0, rng.uniform(-45, 45))
    keys = {"source_deg": rng.uniform(0, 360), "source_tilt_deg": tilt_deg, "pixel_mm": rng.uniform(0.3, 0.8)}
    distances = {"source_to_isocentre_mm": distance_mm, "source_to_panel_mm": 1.5 * distance_mm}
    return named_view("view", keys | distances | {"shape": [1024, 1024]})
