"""The `motion` folder of a MODEL or BUNDLE: the rehearsal, and the TCN if it was tuned to it."""

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.record import Record
from tidaltrack.runtime.forecast.tcn import SHAPES, Weights, load_weights, save_weights

_HEADER, _MARKERS, _POSITIONS, _TUNED = "motion.json", "markers.npy", "positions.npy", "tuned.npz"
CURE = "Run this version's `tidaltrack train-motion`, and export again."


class _Header(Record, frozen=True):
    version: Literal[1]
    channels: tuple[str, ...]
    lead_s: float


@dataclass(frozen=True)
class Recording:
    """Markers and tumour positions on one clock. Each table's first column is the time in seconds, rising."""

    channels: tuple[str, ...]
    markers: Floats  # [n, 1 + channels], NaN where a channel has no sample
    positions: Floats  # [n, 4]

    @classmethod
    def of(cls, channels: tuple[str, ...], markers_s: Floats, values: Floats, positions_s: Floats, mm: Floats) -> Self:
        return cls(channels, np.column_stack([markers_s, values]), np.column_stack([positions_s, mm]))

    def between(self, start_s: float, end_s: float) -> "Recording":
        tables = (self.markers, self.positions)
        markers, positions = (rows[slice(*rows[:, 0].searchsorted([start_s, end_s]))] for rows in tables)
        return Recording(self.channels, markers, positions)

    def events(self) -> list[tuple[float, dict[str, float] | Floats]]:
        """Marker samples and positions in time order, the markers first at equal times."""
        events: list[tuple[float, dict[str, float] | Floats]] = [
            (time_s, {name: value for name, value in zip(self.channels, values, strict=True) if math.isfinite(value)})
            for time_s, *values in self.markers.tolist()
        ]
        events += zip(self.positions[:, 0].tolist(), self.positions[:, 1:], strict=True)
        return sorted(events, key=lambda event: event[0])


@dataclass(frozen=True)
class Rehearsal:
    recording: Recording
    lead_s: float  # that `train-motion` compared the forecasts at
    tuned: Weights | None = None


def write_rehearsal(folder: Path, rehearsal: Rehearsal) -> None:
    folder.mkdir()
    header = _Header(version=1, channels=rehearsal.recording.channels, lead_s=rehearsal.lead_s)
    (folder / _HEADER).write_bytes(msgspec.json.format(msgspec.json.encode(header)))
    np.save(folder / _MARKERS, rehearsal.recording.markers)
    np.save(folder / _POSITIONS, rehearsal.recording.positions)
    if rehearsal.tuned:
        save_weights(folder / _TUNED, rehearsal.tuned)


def read_rehearsal(folder: Path) -> Rehearsal:
    try:
        header = msgspec.json.decode((folder / _HEADER).read_bytes(), type=_Header)
    except msgspec.DecodeError as error:
        raise InputError(f"Cannot read {folder / _HEADER}: {error}. {CURE}") from error
    recording = Recording(header.channels, np.load(folder / _MARKERS), np.load(folder / _POSITIONS))
    return Rehearsal(recording, header.lead_s, _read_tuned(folder / _TUNED) if (folder / _TUNED).exists() else None)


def _read_tuned(path: Path) -> Weights:
    try:
        weights = load_weights(path)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. {CURE}") from error
    if {name: each.shape for name, each in weights.items() if np.isfinite(each).all()} != SHAPES:
        raise InputError(f"{path} does not hold the weights of this version's TCN. {CURE}")
    return weights
