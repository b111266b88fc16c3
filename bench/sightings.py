"""Score each image's own figures on exam cases: whether its 95% circle holds the truth, and the tumour's size."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile

from bench.accuracy import CASES
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.trainer.segmenter.verdict import CIRCLE_95

EVERY = 2  # frames


def sightings(bundle, case):
    """Rows of each believed sighting's miss, error and size, and the reasons for the others."""
    locator, rows, refused = Locator(bundle, open_backend(bundle, {})), [], Counter()
    truth, times = (np.genfromtxt(case / name, delimiter=",", names=True) for name in ("truth.csv", "frame_times.csv"))
    for name, view in bundle.manifest.tracking.views.items():
        with tifffile.TiffFile(case / f"{name}.tif") as stack:
            for index in range(0, len(truth), EVERY):
                pose = Pose(float(times["gantry_deg"][index]) if view.geometry.on_gantry else None)
                pixels = stack.pages[index].asarray()[view.area_at(pose).window]
                seen = locator.locate([Frame(round(1e9 * times["time_s"][index]), name, pixels, pose)])[name]
                if seen.pixel:
                    miss_px = np.linalg.norm(np.subtract(seen.pixel, [truth[f"{name}_{a}_px"][index] for a in "uv"]))
                    rows.append((miss_px * view.geometry.mm_per_px, seen.error_mm, seen.size_ratio))
                else:
                    refused[seen.fault] += 1
    return np.array(rows, float).reshape(-1, 3), refused


def row(name, rows, refused):
    misses_mm, errors_mm, sizes = rows.T
    held = ", ".join(f"`{fault}`: {count}" for fault, count in refused.items())
    figures = f"{misses_mm.mean():.2f} | {np.median(errors_mm):.2f} | {np.mean(misses_mm <= CIRCLE_95 * errors_mm):.1%}"
    return f"| {name} | {len(rows)} | {figures} | {np.nanmedian(sizes):.2f} | {held} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("--work", type=Path, required=True, help="where bench.accuracy left its bundles")
    parser.add_argument("--only", nargs="+", required=True, choices=CASES, help="cases without failures")
    options = parser.parse_args()
    print("| Case | Positions | Mean miss, mm | Median error, mm | In the circle | Size | Held |\n" + "|---" * 7 + "|")
    found = []
    for name in options.only:
        bundle = open_bundle(options.work / CASES[name] / "default.bundle")
        found.append(sightings(bundle, options.cases / name))
        print(row(f"`{name}`", *found[-1]), flush=True)
    print(row("All", np.concatenate([rows for rows, _ in found]), {}))


if __name__ == "__main__":
    main()
