"""Simulated images of a phantom with steel balls, as a room whose true geometry is known would take them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tifffile

from tidaltrack.protocol.geometry import Floats, Pose, View, as_point
from tidaltrack.runtime.inputs.events import Pixels
from tidaltrack.workbench.calibration.phantom import Phantom
from tidaltrack.workbench.simulate.detector import Detector

DIAMETER_MM, STEEL_PER_MM = 4.0, 0.5
HOLDER_MM, PLASTIC_PER_MM = 70.0, 0.02  # the radius of the ball of plastic that they sit in


def spiral_phantom(count: int = 12, radius_mm: float = 35.0) -> Phantom:
    """Its uneven steps leave it no symmetry."""
    along = np.linspace(0, 1, count)
    angles = 9 * along + 4 * along**2
    balls_mm = radius_mm * np.column_stack([np.cos(angles), 2 * along - 1, np.sin(angles)])
    return Phantom(tuple(map(as_point, balls_mm.round(2))))


def ball_frame(view: View, balls_mm: Floats, rng: np.random.Generator, dose: float = 1.0) -> Pixels:
    """`view` is posed. The frame has the scatter, the noise and the blur of a simulated session."""
    rays = view.ray_from_pixel(np.indices(view.shape)[::-1].transpose(1, 2, 0))

    def chords_mm(centre_mm: Floats, radius_mm: float) -> Floats:
        to_centre = centre_mm - view.source_mm
        return np.asarray(2 * np.sqrt(np.maximum(radius_mm**2 - to_centre @ to_centre + (rays @ to_centre) ** 2, 0)))

    integrals = PLASTIC_PER_MM * (50 + chords_mm(balls_mm.mean(axis=0), HOLDER_MM))
    integrals += STEEL_PER_MM * sum(chords_mm(ball_mm, DIAMETER_MM / 2) for ball_mm in balls_mm)
    image = integrals.astype(np.float32)
    return Detector(view, image, view.pixel_from_room([0, 0, 0]), dose, rng).expose(image)


def write_ball_images(
    folder: Path, room: Mapping[str, View], phantom: Phantom, gantry_deg: Sequence[float] = (), seed: int = 0
) -> list[str]:
    """A stack for each view, as VIEW=FILE: a frame for each couch position, and on a gantry an angle for each."""
    rng, images = np.random.default_rng(seed), []
    for name, view in room.items():
        poses = [Pose(angle) for angle in gantry_deg] if view.on_gantry else [Pose()] * (len(phantom.couch_mm) or 1)
        places = zip(poses, phantom.couch_mm or [(0, 0, 0)] * len(poses), strict=True)
        frames = [ball_frame(view.posed(pose), np.add(phantom.balls_mm, couch_mm), rng) for pose, couch_mm in places]
        tifffile.imwrite(folder / f"{name}.tif", np.array(frames), photometric="minisblack")
        images.append(f"{name}={folder / name}.tif")
    return images
