"""Find the target in the frames of one exposure, or say why an image is not believed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.manifest import ANATOMY, view_folder
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import Backend, Image
from tidaltrack.runtime.events import Frame
from tidaltrack.runtime.imaging.anatomy import AnatomyCheck
from tidaltrack.runtime.imaging.causes import explained
from tidaltrack.runtime.imaging.following import Following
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


class Locator:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._backend = backend
        self._views, self._recipe = bundle.manifest.tracking.views, bundle.manifest.tracking.recipe
        panels = {name: np.load(view_folder(bundle.folder, name) / ANATOMY) for name in self._views}
        self._anatomy = {name: AnatomyCheck(name, self._views, panels) for name in self._views}
        planned_mm = bundle.manifest.tracking.planned_mm
        self._poses = {name: PoseCheck(view, planned_mm) for name, view in self._views.items()}
        self._repeats = {name: Repeats() for name in self._views}
        self._following = {name: Following(view) for name, view in self._views.items()}
        self._pool = ThreadPoolExecutor(len(self._views), "locate")

    def locate(self, frames: Sequence[Frame]) -> dict[str, Sighting]:
        """All views at once. They share no state, so the order in which they finish changes nothing."""
        others = {frame.view: self._pool.submit(self._look, frame) for frame in frames[1:]}
        first = {frame.view: self._look(frame) for frame in frames[:1]}
        return first | {name: other.result() for name, other in others.items()}

    def _look(self, frame: Frame) -> Sighting:
        name, view = frame.view, self._views[frame.view]
        if complaint := self._poses[name].complaint(frame):
            return complaint
        cells = cells_from_pixels(frame.pixels, view.area.binning)
        attenuation = attenuation_from_cells(cells, view.geometry)
        normalised = normalise(attenuation)
        if fault := exposure_fault(cells, attenuation, normalised):
            return explained(Sighting(fault=fault), attenuation)
        if self._repeats[name].seen_before(frame.pixels, view.area_at(frame.pose)):
            return Sighting(fault=Hold.FROZEN_IMAGE)
        if complaint := self._anatomy[name].complaint(frame, attenuation, normalised):
            return explained(complaint, attenuation)
        gantry_deg = frame.pose.gantry_deg if view.geometry.on_gantry else None
        image = mark_angle(normalised, gantry_deg) if self._recipe == "default" else paper_grey(attenuation)
        return self._sighting(frame, self._backend.run({name: image})[name], attenuation)

    def _sighting(self, frame: Frame, scores: Image, attenuation: Image) -> Sighting:
        view, following = self._views[frame.view], self._following[frame.view]
        reading = following.add(frame.time_ns, read_scores(scores, self._recipe))
        if (fault := reading.fault(view)) or reading.cell is None:
            size_ratio = following.size_ratio if fault is Hold.TUMOUR_CHANGED else None
            return Sighting(confidence=reading.confidence, size_ratio=size_ratio, fault=fault)
        if clipped_at(reading.cell, attenuation):
            return Sighting(fault=Hold.SATURATED_IMAGE)
        cells = np.vstack([reading.cell, outline_cells(scores, self._recipe, reading.cell)])
        pixel, *outline = map(tuple, view.area_at(frame.pose).pixel_from_cell(cells).tolist())
        return Sighting(
            pixel=pixel,
            confidence=reading.confidence,
            error_mm=reading.error_mm(view),
            size_ratio=following.size_ratio,
            outline_px=tuple(outline),
        )
