"""A recording as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.inputs.events import Frame, MarkerSample, Pixels
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench.evaluate.recorded import Recorded
from tidaltrack.workbench.files.track import Track


@dataclass(frozen=True)
class RecordingArrays:
    """Times are Unix seconds. Markers and frames keep their own stamps: see the track's `clock_added_s`."""

    path: Path
    track: Track
    markers: dict[str, Floats]  # "time_s" and each channel, with NaN where a sample lacks it
    beam_on_s: Floats | None  # rows of (start, end), if the machine reported its beam
    loss: str  # what is missing from a damaged or unfinished recording; empty if it is whole

    def frames(self, view: str) -> tuple[Floats, Pixels]:
        """Times, and [frames, rows, columns] in memory. They are search areas, unless whole frames were recorded."""
        frames = list(self._frames(view))
        return np.array([each.time_ns / 1e9 for each in frames]), np.stack([each.pixels for each in frames])

    def corners_px(self, view: str) -> Floats:
        """For each of `frames`, the (u, v) of its first pixel on the panel. On a gantry it moves."""
        return self._places(view)[:, 1:]

    def sightings_px(self, view: str) -> Floats:
        """For each of `frames`, the track's (u, v) in that frame's own pixels; NaN where the tumour was not seen."""
        places, stamps_s = self._places(view), self.track.time_s - np.nan_to_num(self.track.clock_added_s)
        order = np.argsort(stamps_s)
        rows = order[np.searchsorted((stamps_s[order][1:] + stamps_s[order][:-1]) / 2, places[:, 0])]
        same = abs(stamps_s[rows] - places[:, 0]) <= SAME_EXPOSURE_NS / 1e9 + 1e-6
        return np.where(same[:, None], self.track.pixels[view][rows] - places[:, 1:], np.nan)

    def _places(self, view: str) -> Floats:
        """Rows of a frame's time and its corner."""
        opening, places = read_recording(self.path).opening, []
        cropped = opening.settings.daemon.record != "whole-frames"
        for frame in self._frames(view):
            area = opening.tracking.views[view].area_at(frame.pose)
            places.append([frame.time_ns / 1e9, area.left_px * cropped, area.top_px * cropped])
        return np.array(places)

    def _frames(self, view: str) -> Iterator[Frame]:
        items = read_recording(self.path).items(["frame"])
        frames = (each for each in items if isinstance(each, Frame) and each.view == view)
        if (first := next(frames, None)) is None:
            raise InputError(f'{self.path} has no frames of view "{view}". Its views: {", ".join(self.track.pixels)}.')
        return chain([first], frames)


def read_arrays(path: Path) -> RecordingArrays:
    recorded = Recorded(path)
    samples = [each for each in read_recording(path).items(["markers"]) if isinstance(each, MarkerSample)]
    markers = {"time_s": np.array([each.time_ns / 1e9 for each in samples])}
    for channel in dict.fromkeys(name for each in samples for name in each.values):
        markers.setdefault(channel, np.array([each.values.get(channel, np.nan) for each in samples]))
    return RecordingArrays(path, recorded.track, markers, recorded.beam_spans, recorded.loss)
