"""A recording as arrays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.inputs.events import Frame, MarkerSample, Pixels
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
        items = read_recording(self.path).items(["frame"])
        frames = [each for each in items if isinstance(each, Frame) and each.view == view]
        if not frames:
            raise InputError(f'{self.path} has no frames of view "{view}". Its views: {", ".join(self.track.pixels)}.')
        return np.array([each.time_ns / 1e9 for each in frames]), np.stack([each.pixels for each in frames])


def read_arrays(path: Path) -> RecordingArrays:
    recorded = Recorded(path)
    samples = [each for each in read_recording(path).items(["markers"]) if isinstance(each, MarkerSample)]
    markers = {"time_s": np.array([each.time_ns / 1e9 for each in samples])}
    for channel in dict.fromkeys(name for each in samples for name in each.values):
        markers.setdefault(channel, np.array([each.values.get(channel, np.nan) for each in samples]))
    return RecordingArrays(path, recorded.track, markers, recorded.beam_spans, recorded.loss)
