"""Find the target in the frames of one exposure, or say why an image is not believed."""

from collections.abc import Sequence

import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.manifest import ANATOMY, view_folder
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import Backend, Image
from tidaltrack.runtime.events import Frame
from tidaltrack.runtime.imaging.anatomy import AnatomyCheck
from tidaltrack.runtime.imaging.prepare import attenuation_from_cells, cells_from_pixels, normalise, paper_grey
from tidaltrack.runtime.imaging.quality import Repeats, clipped_at, exposure_fault
from tidaltrack.runtime.imaging.scores import outline_cells, read_scores


class Locator:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._backend = backend
        self._views, self._recipe = bundle.manifest.tracking.views, bundle.manifest.tracking.recipe
        panels = {name: np.load(view_folder(bundle.folder, name) / ANATOMY) for name in self._views}
        self._anatomy = {name: AnatomyCheck(name, view, panels) for name, view in self._views.items()}
        self._repeats = {name: Repeats() for name in self._views}

    def locate(self, frames: Sequence[Frame]) -> dict[str, Sighting]:
        sightings, attenuations, images = {}, {}, {}
        for frame in frames:
            view = self._views[frame.view]
            cells = cells_from_pixels(frame.pixels, view.area.binning)
            attenuation = attenuations[frame.view] = attenuation_from_cells(cells, view.geometry)
            normalised = normalise(attenuation)
            if fault := exposure_fault(cells, attenuation, normalised):
                sightings[frame.view] = Sighting(fault=fault)
            elif self._repeats[frame.view].seen_before(cells):
                sightings[frame.view] = Sighting(fault=Hold.FROZEN_IMAGE)
            elif hint := self._anatomy[frame.view].complaint(normalised):
                sightings[frame.view] = Sighting(fault=Hold.WRONG_ANATOMY, hint=hint)
            else:
                images[frame.view] = normalised if self._recipe == "default" else paper_grey(attenuation)
        for name, scores in self._backend.run(images).items():
            sightings[name] = self._sighting(name, scores, attenuations[name])
        return sightings

    def _sighting(self, name: str, scores: Image, attenuation: Image) -> Sighting:
        reading = read_scores(scores, self._recipe)
        if reading.cell is None:
            return Sighting(confidence=reading.confidence, fault=Hold.LOW_CONFIDENCE)
        if clipped_at(reading.cell, attenuation):
            return Sighting(fault=Hold.SATURATED_IMAGE)
        cells = np.vstack([reading.cell, outline_cells(scores, self._recipe, reading.cell)])
        pixel, *outline = map(tuple, self._views[name].area.pixel_from_cell(cells).tolist())
        return Sighting(pixel=pixel, confidence=reading.confidence, outline_px=tuple(outline))
