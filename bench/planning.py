"""Blow one real CT phase up to a clinic's 4D-CT, then measure train's memory and the time that loading takes.

The floor for loading is pydicom alone, reading each file and decoding its pixels once.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pydicom
from scipy import ndimage

from tidaltrack.protocol.manifest import Identity
from tidaltrack.trainer.planning.load import Choices, load_patient
from tidaltrack.trainer.planning.patient import Phase, Volume
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench.files.options import typed_point

LIMIT_GB = 6


def thinner(volume: Volume, times: int) -> Volume:
    """Each slice as several, in the same space."""
    values = ndimage.zoom(volume.values, (times, 1, 1), order=0, grid_mode=True, mode="nearest")
    spacing_mm = volume.spacing_mm / (1, 1, times)
    return Volume(values, volume.origin_mm - (volume.spacing_mm - spacing_mm) / 2, spacing_mm)


def write_clinic_set(arguments: argparse.Namespace, folder: Path) -> None:
    isocentre_mm = arguments.isocentre and typed_point("--isocentre", arguments.isocentre)
    patient = load_patient(arguments.dicom, arguments.target, Choices(isocentre_mm))
    planned = patient.phases[patient.planned_phase]
    times = max(1, round(arguments.slices / len(planned.hu.values)))
    hu, target = thinner(planned.hu, times), thinner(planned.target, times)
    phases = [Phase(10.0 * index, hu, target if index == 5 else None) for index in range(10)]
    identity = Identity(patient_id="bench", plan="bench", target="GTV")
    write_planning_set(replace(patient, identity=identity, phases=phases, planned_phase=5), folder)
    print("10 phases of {2} × {1} × {0}".format(*hu.values.shape), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dicom", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--room", required=True)
    parser.add_argument("--isocentre")
    parser.add_argument("--slices", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "planning")
        write_clinic_set(arguments, folder)

        # Few steps, since memory does not grow with them, and time enough to prepare every phase.
        train = [sys.executable, "-m", "tidaltrack.workbench", "train", folder, "--target", "GTV", "--steps", "10"]
        subprocess.run([*train, "--minutes", "120", "--room", arguments.room, "--out", f"{scratch}/model"], check=True)
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9

        began = time.process_time()
        for path in folder.glob("CT*"):
            _ = pydicom.dcmread(path).pixel_array
        between = time.process_time()
        load_patient(folder, "GTV")
        floor_s, load_s = between - began, time.process_time() - between
    print(f"Loading: {load_s:.1f} s of CPU, {load_s / floor_s:.1f} times pydicom alone ({floor_s:.1f} s)")
    print(f"Peak memory of train: {peak_gb:.2f} GB (limit {LIMIT_GB})")
    sys.exit(peak_gb > LIMIT_GB)


if __name__ == "__main__":
    main()
