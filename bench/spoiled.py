"""Spoil an exam case's frames in ways that the exam does not, and see what a trained bundle makes of each image."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile

from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import Frame

FRAMES = range(0, 120, 6)
NODULE_RADIUS_MM, NODULE_DISTANCE_MM, NODULE_PER_MM = 10, 20, 0.0165
SCATTERED = 0.3  # the share of the signal that a nodule does not shade


def with_nodule(frame, target_px, mm_per_px, rng):
    angle = rng.uniform(0, 2 * np.pi)
    centre_px = target_px + NODULE_DISTANCE_MM / mm_per_px * np.array([np.cos(angle), np.sin(angle)])
    off_mm = mm_per_px * np.hypot(*(np.indices(frame.shape)[::-1] - centre_px[:, None, None]))
    chord_mm = 2 * np.sqrt(np.maximum(NODULE_RADIUS_MM**2 - off_mm**2, 0))
    return frame * (SCATTERED + (1 - SCATTERED) * np.exp(-NODULE_PER_MM * chord_mm))


def collimated(frame, target_px, mm_per_px):
    u, v = (target_px - 30 / mm_per_px).astype(int)
    shaded = frame / 20
    shaded[v:, u:] = frame[v:, u:]
    return shaded


def spoilt(frame, other_view, elsewhere, target_px, mm_per_px, rng):
    return {
        "As it is": frame,
        "A second 20 mm nodule, 20 mm away": with_nodule(frame, target_px, mm_per_px, rng),
        "Collimator edges 30 mm from the target": collimated(frame, target_px, mm_per_px),
        "8 bits": frame / frame.max() * 255,
        "Flipped left to right": frame[:, ::-1],
        "Flipped top to bottom": frame[::-1],
        "Transposed": frame.T,
        "Inverted": 65535 - frame,
        "The other view": other_view,
        "Another case's image": elsewhere,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("case", type=Path, help="the bundle's own, with two square views")
    parser.add_argument("other", type=Path, help="a case with other anatomy in the same room")
    options = parser.parse_args()
    bundle, rng = open_bundle(options.bundle), np.random.default_rng(0)
    backend, views = open_backend(bundle, {}), bundle.manifest.tracking.views
    truth = np.genfromtxt(options.case / "truth.csv", delimiter=",", names=True)
    locators, errors_mm, faults = {}, {}, {}
    for (name, view), other_name in zip(views.items(), reversed(views), strict=True):
        paths = (options.case / f"{name}.tif", options.case / f"{other_name}.tif", options.other / f"{name}.tif")
        for index, *frames in zip(FRAMES, *(tifffile.imread(path, key=FRAMES) for path in paths), strict=True):
            true_px, mm_per_px = np.array([truth[f"{name}_{axis}_px"][index] for axis in "uv"]), view.geometry.mm_per_px
            for way, pixels in spoilt(*frames, true_px, mm_per_px, rng).items():
                if way not in locators:
                    locators[way], errors_mm[way], faults[way] = Locator(bundle, backend), [], Counter()
                sighting = locators[way].locate([Frame(0, name, pixels[view.area.window].astype(np.uint16))])[name]
                if sighting.pixel:
                    errors_mm[way].append(mm_per_px * np.linalg.norm(sighting.pixel - true_px))
                else:
                    faults[way][sighting.fault] += 1
    print("| Image | Positions | Worst error, mm | Refused as |\n|---|---|---|---|")
    for way, errors in errors_mm.items():
        refusals = ", ".join(f"`{fault}`: {count}" for fault, count in faults[way].items())
        print(f"| {way} | {len(errors)} | {f'{max(errors):.2f}' if errors else ''} | {refusals} |")


if __name__ == "__main__":
    main()
