"""Time a training image against RTK's Joseph projector, on the same pixels and threads, and compare the two.

It needs the `bench` extra. Ours is the whole training image: bone, soft tissue, lung and tumour, each warped alone.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import itk
import numpy as np
import torch
from itk import RTK
from scipy.spatial.transform import Rotation

from tidaltrack.protocol.room import read_room
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.camera import Poses, cast_moved
from tidaltrack.trainer.drr.raycast import attenuation
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.load import load_patient
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.workbench.files.options import typed_point

IMAGES, ROUNDS = 32, 3
MIN_SPEED_UP, MAX_RMS = 30, 0.015
PANEL_MM = 4000.0  # from the source; any plane behind the patient gives the same rays


def rtk_projector(patient, mu, view, poses):
    """A function that renders all poses in one call, which is RTK's quickest way."""
    volume = itk.image_from_array(mu.values)
    volume.SetOrigin(mu.origin_mm.tolist())
    volume.SetSpacing(mu.spacing_mm.tolist())
    on_panel = np.linalg.solve(view.projection[:, :3], np.array([[0, 1, 0], [0, 0, 1], [1, 1, 1]]) * PANEL_MM).T
    corners = poses.planned_from_moved(view.source_mm + np.vstack([np.zeros(3), on_panel]))
    geometry = RTK.ThreeDCircularProjectionGeometry.New()
    for source, first, right, below in patient.patient_from_room(corners):
        pitch_mm = np.linalg.norm([right - first, below - first], axis=1)
        axes = [itk.Vector[itk.D, 3](axis.tolist()) for axis in ([right - first, below - first] / pitch_mm[:, None])]
        assert geometry.AddProjection(*(itk.Point[itk.D, 3](point.tolist()) for point in (source, first)), *axes)

    def render():
        panels = itk.image_from_array(np.zeros((IMAGES, *view.shape), np.float32))
        panels.SetSpacing([*pitch_mm, 1.0])
        projector = RTK.JosephForwardProjectionImageFilter[type(volume), type(volume)].New()
        projector.SetInput(0, panels)
        projector.SetInput(1, volume)
        projector.SetGeometry(geometry)
        projector.Update()
        return itk.array_from_image(projector.GetOutput())

    return render


def compare(patient, mu, scene, rng) -> bool:
    """Poses are at the corners of ±6 mm and ±2°, where the fast path is at its worst."""
    view, phase = scene.view, scene.phases[0]
    turns = Rotation.from_euler("xyz", rng.choice([-2, 2], (IMAGES, 3)), degrees=True).as_matrix()
    poses = Poses(phase.centroid_mm, rng.choice([-6.0, 6.0], (IMAGES, 3)), turns)

    def slabs():
        images = torch.zeros(IMAGES, *view.shape)
        for stack in (*phase.chest, phase.tumour):
            paint(images, view, np.zeros((IMAGES, 2)), stack, poses, np.ones(IMAGES))
        return images.numpy()

    renderers = {
        "RTK, Joseph": rtk_projector(patient, mu, view, poses),
        "Our ray caster": lambda: cast_moved(patient, mu, view, poses),
        "Slabs": slabs,
    }
    images = {name: render() for name, render in renderers.items()}
    times_ms = {name: [] for name in renderers}
    for name, render in [*renderers.items()] * ROUNDS:
        began = time.perf_counter()
        render()
        times_ms[name].append(1000 * (time.perf_counter() - began) / IMAGES)
    reference, reference_ms = images["RTK, Joseph"], np.median(times_ms["RTK, Joseph"])
    for name in renderers:
        ms = np.median(times_ms[name])
        rms = np.sqrt(((images[name] - reference) ** 2).mean(axis=(1, 2))).max() / reference.mean()
        print(f"  {name}: {ms:.2f} ms an image, {reference_ms / ms:.1f} times RTK's speed, worst RMS {rms:.2%}")
    return reference_ms / ms >= MIN_SPEED_UP and rms <= MAX_RMS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dicom", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--room", type=Path, required=True)
    parser.add_argument("--isocentre", type=lambda text: typed_point("--isocentre", text))
    options = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(threads)
    patient = load_patient(options.dicom, options.target, Choices(options.isocentre))
    planned = patient.phases[patient.planned_phase]
    mu = attenuation(body_only(planned.hu, planned.target.centroid_mm()))
    met = []
    for name, (scene, *_) in prepare(patient, read_room(options.room), torch.device("cpu"), until=0).scenes.items():
        print(f"View {name}: {scene.view.shape} cells, {threads} threads")
        met.append(compare(patient, mu, scene, np.random.default_rng(0)))
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
