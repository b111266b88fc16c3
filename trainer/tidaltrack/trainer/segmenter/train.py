"""Train a segmenter for each view, and write the MODEL."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from threading import Event

import numpy as np
import torch

from tidaltrack.protocol import manifest as files
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View, as_point
from tidaltrack.protocol.manifest import ModelManifest, SearchArea, Tracking, TrainedView, Verdict
from tidaltrack.protocol.output import whole_folder
from tidaltrack.protocol.store import seal
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter import default_recipe, paper_recipe
from tidaltrack.trainer.segmenter.contact_sheet import write_contact_sheet
from tidaltrack.trainer.segmenter.fit import Effort, fit
from tidaltrack.trainer.segmenter.network import Segmenter, write_onnx
from tidaltrack.trainer.segmenter.recipe import Recipe, Scene
from tidaltrack.trainer.segmenter.scenes import prepare, whole_panel
from tidaltrack.trainer.segmenter.settings import Device, Training
from tidaltrack.trainer.segmenter.verdict import Examples, answer, held_out, judge

RECIPES: dict[str, Recipe] = {"default": default_recipe, "paper": paper_recipe}
PREPARING = 0.25  # the share of the time after which no further phase is prepared
FINISHING_S = 6.0  # for each view
MIN_LEARNING_S = 5.0
CALIBRATION_IMAGES = 64
EXHALE_IN_PATIENT = (0.0, 0.3, 1.0)  # towards the head, and a little towards the back

OnProgress = Callable[[str, float], None]


def train_model(
    patient: Patient,
    room: Mapping[str, View],
    out: Path,
    training: Training,
    on_progress: OnProgress = lambda stage, share: None,
    spent_s: float = 0.0,
) -> ModelManifest:
    """`spent_s` of the training's minutes have already gone, such as on reading the CT."""
    began, allowed_s = time.monotonic() - spent_s, 60 * training.minutes
    device, rng = chosen_device(training.device), np.random.default_rng(training.seed)
    with whole_folder(out) as folder:
        on_progress("Preparing the CT", 0)
        ready = prepare(patient, room, device, began + PREPARING * allowed_s, partial(on_progress, "Preparing the CT"))
        examples = {}
        for name, scene in ready.scenes.items():
            examples[name] = held_out(patient, ready.planned, scene, training.recipe, rng)
            files.view_folder(folder, name).mkdir(parents=True)
            anatomy = whole_panel(patient, ready.planned, room[name], ready.areas[name].binning)
            np.save(files.view_folder(folder, name) / files.ANATOMY, anatomy)

        left_s = began + 0.97 * allowed_s - time.monotonic() - FINISHING_S * len(room)
        networks, efforts = _learn(ready.scenes, training, max(left_s, MIN_LEARNING_S), rng, on_progress)

        views: dict[str, TrainedView] = {}
        for name, scene in ready.scenes.items():
            place, area = files.view_folder(folder, name), ready.areas[name]
            calibration = RECIPES[training.recipe].draw(scene, CALIBRATION_IMAGES, area.shape, rng).images
            np.save(place / files.CALIBRATION_IMAGES, calibration.cpu().half().numpy())
            verdict = _write_view(place, networks[name], examples[name], area, scene.view.mm_per_px, training)
            views[name] = TrainedView(room[name], area, verdict)
            on_progress("Checking on held-out images", len(views) / len(room))

        planned_mm, exhale = as_point(scene.path.planned_mm), as_point(patient.room_axes @ EXHALE_IN_PATIENT)
        record = asdict(training) | {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "steps": training.planned_steps,
            "phases_used": len(ready.phases),
            "phases_in_ct": len(patient.phases),
            "isocentre_mm": as_point(patient.isocentre_mm),
            "effort": {name: asdict(effort) for name, effort in efforts.items()},
            "versions": {"tidaltrack": version("tidaltrack"), "torch": str(torch.__version__)},
        }
        manifest = ModelManifest(
            tracking=Tracking(patient.identity, planned_mm, training.recipe, views, exhale), training=record
        )
        seal(folder, manifest)
    return manifest


def chosen_device(asked: Device) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but torch finds no GPU. Leave it out to train on the CPU.")
    return torch.device("cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu")


def _learn(
    scenes: Mapping[str, Scene], training: Training, seconds: float, rng: np.random.Generator, on_progress: OnProgress
) -> tuple[dict[str, Segmenter], dict[str, Effort]]:
    """All views at once, each on its share of the cores: so small a network gains little from more threads."""
    recipe, stop = RECIPES[training.recipe], Event()
    torch.manual_seed(training.seed)
    networks = {name: Segmenter(recipe.PRIOR_LOGITS) for name in scenes}
    threads = torch.get_num_threads()

    def learn(name: str, own_rng: np.random.Generator) -> Effort:
        def report(share: float) -> None:
            if stop.is_set():
                raise InterruptedError
            on_progress(f"Learning view {name}", share)

        torch.set_num_threads(max(1, min(threads, len(os.sched_getaffinity(0))) // len(scenes)))
        return fit(networks[name], recipe, scenes[name], training.planned_steps, seconds, own_rng, report)

    with ThreadPoolExecutor(len(scenes)) as pool:
        try:
            return networks, dict(zip(scenes, pool.map(learn, scenes, rng.spawn(len(scenes))), strict=True))
        finally:
            stop.set()  # or Ctrl-C would wait for the views to finish
            torch.set_num_threads(threads)


def _write_view(
    place: Path, network: Segmenter, examples: Examples, area: SearchArea, cell_mm: float, training: Training
) -> Verdict:
    answers = answer(network, examples.images, training.recipe)
    write_onnx(network, area.shape, place / files.SEGMENTER)
    np.save(place / files.HELD_OUT_IMAGES, examples.images)
    np.save(place / files.HELD_OUT_PIXELS, area.pixel_from_cell(answers.cells))
    write_contact_sheet(place / files.CONTACT_SHEET, examples, answers, training.recipe, cell_mm)
    return judge(examples.cells, answers.cells, cell_mm)
