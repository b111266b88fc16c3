"""Find the target in the frames of one exposure, or say why an image is not believed.

A network runs without the interpreter's lock, but two threads that both need it only delay each other. So the caller
prepares every frame, and other threads get only work that can go on while a network runs.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.manifest import ANATOMY, Tracking, view_folder
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import Backend, Image
from tidaltrack.runtime.imaging.anatomy import AnatomyCheck
from tidaltrack.runtime.imaging.causes import explained
from tidaltrack.runtime.imaging.evidence import evidence_of
from tidaltrack.runtime.imaging.pose import PoseCheck
from tidaltrack.runtime.imaging.prepare import (
    attenuation_from_cells,
    cells_from_pixels,
    mark_angle,
    normalise,
    paper_grey,
)
from tidaltrack.runtime.imaging.quality import Repeats, clipped_at, exposure_fault
from tidaltrack.runtime.imaging.scores import outline_cells, read_scores
from tidaltrack.runtime.inputs.events import Frame


class Locator:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        tracking = bundle.manifest.tracking
        panels = {name: np.load(view_folder(bundle.folder, name) / ANATOMY) for name in tracking.views}
        self._views = {name: _ViewLocator(name, tracking, panels, backend) for name in tracking.views}
        self._pool = ThreadPoolExecutor(max(1, len(self._views) - 1), "locate")
        self._early: dict[str, _Prepared] = {}

    def locate(self, frames: Sequence[Frame], meanwhile: Callable[[], object] = lambda: None) -> dict[str, Sighting]:
        """All views at once, and `meanwhile` beside them. They share no state, so their order changes nothing."""
        views = [self._views[frame.view] for frame in frames]
        images, runs = [], []
        for frame in frames:
            images.append(self._prepared(frame))
            if frame is not frames[-1]:  # whose network runs here, so that no thread need be woken for it
                runs.append(self._pool.submit(self._views[frame.view].scores, images[-1]))
        complaints = [self._pool.submit(view.complaint, image) for view, image in zip(views, images, strict=True)]
        chore = self._pool.submit(meanwhile)
        last_scores = views[-1].scores(images[-1])
        if chore.cancel():  # the pool has not come to it yet
            meanwhile()
        else:
            chore.result()
        scores = [*(run.result() for run in runs), last_scores]
        return {
            image.frame.view: complaint.result() or view.sighting(image, its_scores)
            for view, image, complaint, its_scores in zip(views, images, complaints, scores, strict=True)
        }

    def prepare(self, frame: Frame) -> None:
        """Make a start on a frame while its partners arrive. It changes no sighting."""
        if frame.view not in self._early:
            self._early[frame.view] = self._views[frame.view].prepare(frame)

    def anticipate(self) -> None:
        """Get ready for the next exposure. It changes no sighting."""
        for view in self._views.values():
            view.anatomy.anticipate()

    def _prepared(self, frame: Frame) -> "_Prepared":
        early = self._early.pop(frame.view, None)
        return early if early and early.frame is frame else self._views[frame.view].prepare(frame)


class _Prepared(NamedTuple):
    frame: Frame
    cells: Image
    attenuation: Image
    normalised: Image


class _ViewLocator:
    def __init__(self, name: str, tracking: Tracking, panels: Mapping[str, Image], backend: Backend) -> None:
        self._name, self._view, self._recipe, self._backend = name, tracking.views[name], tracking.recipe, backend
        self._poses = PoseCheck(self._view, tracking.planned_mm)
        self._repeats = Repeats(area_moves=self._view.area_centre_mm is not None)
        self.anatomy = AnatomyCheck(name, tracking.views, panels)

    def prepare(self, frame: Frame) -> _Prepared:
        cells = cells_from_pixels(frame.pixels, self._view.area.binning)
        attenuation = attenuation_from_cells(cells, self._view.geometry)
        return _Prepared(frame, cells, attenuation, normalise(attenuation))

    def scores(self, prepared: _Prepared) -> Image:
        frame, _, attenuation, normalised = prepared
        gantry_deg = frame.pose.gantry_deg if self._view.geometry.on_gantry else None
        image = mark_angle(normalised.copy(), gantry_deg) if self._recipe == "default" else paper_grey(attenuation)
        return self._backend.run({self._name: image})[self._name]

    def complaint(self, prepared: _Prepared) -> Sighting | None:
        """Why the scores must not be read."""
        frame, cells, attenuation, normalised = prepared
        if complaint := self._poses.complaint(frame):
            return complaint
        if fault := exposure_fault(cells, attenuation, normalised):
            return explained(Sighting(fault=fault), attenuation)
        if self._repeats.seen_before(frame.pixels, self._view.area_at(frame.pose)):
            return Sighting(fault=Hold.FROZEN_IMAGE)
        complaint = self.anatomy.complaint(frame, attenuation, normalised)
        return complaint and explained(complaint, attenuation)

    def sighting(self, prepared: _Prepared, scores: Image) -> Sighting:
        reading = read_scores(scores, self._recipe)
        if reading.peaks and clipped_at(reading.peaks[0].cell, prepared.attenuation):
            return Sighting(fault=Hold.SATURATED_IMAGE)
        outline = outline_cells(scores, self._recipe, reading.peaks[0].cell).tolist() if reading.peaks else []
        return evidence_of(reading, self._view, prepared.frame.pose, outline, prepared.attenuation)
