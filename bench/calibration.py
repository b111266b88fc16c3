"""How well `calibrate` recovers a room that is 5 mm and 1° from its nominal file, from simulated images."""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.room import read_room
from tidaltrack.workbench.calibration.fit import AROUND_MM
from tidaltrack.workbench.calibration.phantom import Phantom
from tidaltrack.workbench.calibration.room import calibrate_room
from tidaltrack.workbench.calibration.simulate import spiral_phantom, write_ball_images
from tidaltrack.workbench.rooms import write_nominal_room

COUCH_MM = ((0, 0, 0), *product((-30, 25), (-25, 30), (-30, 30)))


def misplaced(view, rng):
    """The source and the panel each move 5 mm, and the panel turns 1°. A ripple in the flex cannot be fitted."""
    source_mm, panel_mm, axis = (each / np.linalg.norm(each) for each in rng.normal(size=(3, 3)))
    rays = np.linalg.inv(view.projection[:, :3]) * 1.5 * view.projection[2, 3]  # at a magnification of 1.5
    centre_px = (np.array(view.shape[::-1]) - 1) / 2
    centre_mm = view.source_mm + rays @ [*centre_px, 1] + 5 * panel_mm
    u, v = (cv2.Rodrigues(np.radians(axis))[0] @ rays[:, :2]).T
    pitch_mm = np.linalg.norm(u)
    moved = view.from_vectors(
        view.source_mm + 5 * source_mm, centre_mm, u / pitch_mm, v / pitch_mm, pitch_mm, view.shape
    )
    angles = np.arange(0.0, 360, 2)
    waves = [(1, 1.0), (2, 0.4), (3, 0.1), (7, 0.03)]
    flex = sum(mm * np.sin(order * np.radians(angles)[:, None] + rng.uniform(0, 7, 2)) for order, mm in waves)
    table = tuple(map(tuple, np.column_stack([angles, flex]).tolist())) if view.on_gantry else ()
    return replace(view, matrix=moved.matrix, flex_mm=table)


def worst_mm(room, true_room):
    """Of points 30 mm from the isocentre, in any view and at any angle, at the isocentre's scale."""
    return max(
        np.hypot(
            *(view.posed(pose).pixel_from_room(AROUND_MM) - room[name].posed(pose).pixel_from_room(AROUND_MM)).T
        ).max()
        * view.mm_per_px
        for name, view in true_room.items()
        for pose in map(Pose, range(0, 360, 7))
    )


def trial(folder, kind, by_couch, seed):
    rng = np.random.default_rng(seed)
    write_nominal_room(kind, folder / "nominal.toml")
    nominal = read_room(folder / "nominal.toml")
    true_room = {name: misplaced(view, rng) for name, view in nominal.items()}
    angles = list(range(0, 360, 20)) if kind != "oblique" else []
    told = true = Phantom(couch_mm=COUCH_MM) if by_couch else spiral_phantom()
    if by_couch:  # a couch goes to within about 0.05 mm of where it is sent
        true = Phantom(couch_mm=tuple(told.couch_mm + rng.normal(0, 0.05, (len(told.couch_mm), 3))))
    images = write_ball_images(folder, true_room, true, angles, seed)
    began = time.process_time()
    calibrate_room(folder / "nominal.toml", images, told, folder / "room.toml", np.array(angles) if angles else None)
    return (
        worst_mm(nominal, true_room),
        worst_mm(read_room(folder / "room.toml"), true_room),
        time.process_time() - began,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print("Room, method: worst error before and after in mm, CPU seconds")
    for kind, by_couch in [("oblique", False), ("oblique", True), ("varian", False), ("elekta", False)]:
        rows = []
        for seed in seeds:
            with tempfile.TemporaryDirectory() as scratch:
                rows.append(trial(Path(scratch), kind, by_couch, seed))
        before, after, seconds = np.max(rows, axis=0)
        print(f"{kind}, {'couch' if by_couch else 'phantom'}: {before:.2f}, {after:.3f}, {seconds:.1f}", flush=True)


if __name__ == "__main__":
    main()
