"""Train a segmenter for each view, and write the MODEL."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from tidaltrack.protocol import manifest as files
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View, as_point
from tidaltrack.protocol.manifest import ModelManifest, Tracking, TrainedView
from tidaltrack.protocol.output import whole_folder
from tidaltrack.protocol.room import Room
from tidaltrack.protocol.store import seal
from tidaltrack.trainer.device import chosen_device, device_name, refusing_a_full_gpu
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.cautions import cautions
from tidaltrack.trainer.segmenter.contact_sheet import write_contact_sheet
from tidaltrack.trainer.segmenter.finder import Finder, write_onnx
from tidaltrack.trainer.segmenter.fit import draw_all_round, moved
from tidaltrack.trainer.segmenter.held_out import Examples, held_out
from tidaltrack.trainer.segmenter.learn import RECIPES, Learned, learn_in_rounds
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.scenes import prepare, whole_panels
from tidaltrack.trainer.segmenter.sector_plot import write_sector_plot
from tidaltrack.trainer.segmenter.sessions import session_verdict
from tidaltrack.trainer.segmenter.settings import Training, default_minutes
from tidaltrack.trainer.segmenter.verdict import Answers, answer, judged
from tidaltrack.trainer.threads import without_library_pools

PREPARING = 0.25  # the share of the time after which no further phase is prepared
# Judging and writing take this long for each view, and so many times as long as the held-out images took to render.
FINISHING_S, FINISHING_TIMES = 3.0, 8.0
LEAST_LEARNING = 0.2  # a training that could give learning less of its time than this is refused
# The share of a view's ordinary images within 1 mm, and their mean error. A long round can take a quarter off it.
LEARNED_SHARE, LEARNED_MM = 0.85, 0.35
ENDS_AT = 0.97
CALIBRATION_DRAWS, CALIBRATION_IMAGES = 16, 64
KEPT_IMAGES = 240  # of those held out, for the check on an export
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
    training.check_minutes(room.values())
    machine = patient.machine_in(Room.of(room))
    device, rng = chosen_device(training.device), np.random.default_rng(training.seed)
    with without_library_pools(), refusing_a_full_gpu(), whole_folder(out) as folder:
        on_progress("Preparing the CT", 0)
        ready = prepare(patient, room, device, began + PREPARING * allowed_s, partial(on_progress, "Preparing the CT"))
        warnings = cautions(patient, ready.planned, ready.views)
        for name, view in ready.views.items():
            (place := files.view_folder(folder, name)).mkdir(parents=True)
            np.save(place / files.ANATOMY, whole_panels(patient, ready.planned, view))
            recipe, count = RECIPES[training.recipe], CALIBRATION_IMAGES // CALIBRATION_DRAWS
            drawn = draw_all_round(recipe, ready.scenes[name], CALIBRATION_DRAWS, count, view.area.shape, rng)
            np.save(place / files.CALIBRATION_IMAGES, drawn.images.cpu().half().numpy())
        rendering = time.monotonic()  # after the first images, which may have had to compile the renderer
        examples = {name: held_out(scenes, training.recipe, rng) for name, scenes in ready.scenes.items()}
        finishing_s = FINISHING_S * len(room) + FINISHING_TIMES * (time.monotonic() - rendering)

        unjudged = Tracking(
            patient.identity,
            as_point(ready.path.planned_mm),
            training.recipe,
            ready.views,
            as_point(patient.room_axes @ EXHALE_IN_PATIENT),
            tuple(map(as_point, ready.path.phases_mm)),
            patient.planned_breath,
            machine=machine,
            ct_uids=patient.ct_uids,
        )
        left_s = _learning_s(training, time.monotonic() - began + finishing_s)
        for learned in learn_in_rounds(ready.scenes, training, left_s, rng, on_progress):
            on_progress("Judging", 0)
            tracking, answers = _judged(unjudged, ready.scenes, examples, learned, rng)
            if _is_learned(tracking):
                break

        for name, view in tracking.views.items():
            _write_view(files.view_folder(folder, name), learned[name].network, examples[name], answers[name], view)
        record = asdict(training) | {
            "device": device_name(device),
            "steps": training.planned_steps,
            "phases_used": len(ready.phases),
            "phases_in_ct": len(patient.phases),
            "isocentre_mm": as_point(patient.isocentre_mm),
            "warnings": warnings,
            "effort": {name: asdict(learned[name].effort) for name in room},
            "versions": {"tidaltrack": version("tidaltrack"), "torch": str(torch.__version__)},
        }
        on_progress("Judging", 1)
        manifest = ModelManifest(tracking=tracking, training=record)
        seal(folder, manifest)
    return manifest


def _learning_s(training: Training, other_s: float) -> float:
    """What is left of the minutes, if preparing and judging take `other_s`."""
    if (needed := other_s / 60 / (ENDS_AT - LEAST_LEARNING)) > training.minutes:
        raise InputError(
            f"--minutes {training.minutes:g} leaves too little time to learn on this computer, as busy as it is now. "
            f"Give at least {math.ceil(needed)}."
        )
    return 60 * ENDS_AT * training.minutes - other_s


def _judged(
    tracking: Tracking,
    scenes: Mapping[str, Sequence[Scene]],
    examples: Mapping[str, Examples],
    learned: Mapping[str, Learned],
    rng: np.random.Generator,
) -> tuple[Tracking, dict[str, Answers]]:
    """With its verdicts, and each view's answers to its examples."""
    usual_steps = Training(default_minutes(view.geometry for view in tracking.views.values())).planned_steps
    short = any(each.effort.steps < usual_steps / 2 for each in learned.values())  # so a failure means little
    networks, views, answers = {name: each.network for name, each in learned.items()}, {}, {}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # an export is held to these answers
        for name, view in tracking.views.items():
            answers[name] = answer(networks[name], examples[name].images, view, tracking.recipe)
            views[name] = judged(view, examples[name], answers[name], short)
        tracking = replace(tracking, views=views)
        return replace(tracking, sessions=session_verdict(tracking, scenes, networks, short, rng)), answers


def _is_learned(tracking: Tracking) -> bool:
    """Whether more steps would gain little."""
    return not tracking.why_no_go and all(
        view.verdict.trackable
        and view.verdict.within_1mm >= LEARNED_SHARE
        and (view.verdict.mean_error_mm or 0) <= LEARNED_MM
        and not any(sector and sector.blind for sector in view.sectors)
        for view in tracking.views.values()
    )


def _write_view(place: Path, network: Finder, examples: Examples, answers: Answers, view: TrainedView) -> None:
    area = view.area
    kept = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(examples.ordinary))[:KEPT_IMAGES])
    np.save(place / files.HELD_OUT_IMAGES, examples.images[kept])
    np.save(place / files.HELD_OUT_PIXELS, area.pixel_from_cell(answers.peaks[kept]))
    write_contact_sheet(place / files.CONTACT_SHEET, examples, answers, view.geometry.mm_per_px * area.binning)
    if view.sectors:
        write_sector_plot(place / files.SECTOR_PLOT, place.name, view)
    write_onnx(moved(network, torch.device("cpu"), torch.contiguous_format), area.shape, place / files.SEGMENTER)
