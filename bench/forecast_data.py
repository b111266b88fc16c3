"""The recordings that the forecast benchmarks share, and their tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.workbench.files.traces import read_markers

PAIRED = ("mean-motion", "high-motion", "baseline-step", "irregular")
LEAD_S = 0.4
LEARN_S = 180.0
POSITION_NOISE_MM, MARKER_NOISE_MM = 0.3, 0.1


@dataclass(frozen=True)
class Case:
    name: str
    recording: Recording
    split_s: float
    true_mm: Callable[[Floats], Floats]


def paired_traces(folder: Path, rate_hz: float = 15, seed: int = 0) -> list[Case]:
    """Tumour and chest, recorded at 5 Hz: a spline through them is the truth, and is sampled with noise."""
    cases, rng = [], np.random.default_rng(seed)
    for name in PAIRED:
        trace = read_markers([folder / "traces" / f"{name}.csv"])
        tumour, chest = (CubicSpline(trace.time_s, values) for values in np.hsplit(trace.values, [3]))
        markers_s, positions_s = (np.arange(int((trace.time_s[-1] - 1) * hz)) / hz for hz in (25, rate_hz))
        values = rng.normal(chest(markers_s), MARKER_NOISE_MM)
        positions_mm = rng.normal(tumour(positions_s), POSITION_NOISE_MM)
        recording = Recording.of(trace.channels[3:], markers_s, values, positions_s, positions_mm)
        cases.append(Case(name, recording, LEARN_S, tumour))
    return cases


def marker_recordings(folder: Path, inputs: Sequence[str] = ("UAC", "UCC")) -> list[Case]:
    """Three markers on volunteers, at 10 Hz and as recorded. The LAC marker plays the tumour."""
    cases = []
    for path in sorted((folder / "markers").glob("*-LAC-*.csv")):
        target = read_markers([path])
        others = read_markers([f"{name}={path.with_name(path.name.replace('LAC', name))}" for name in inputs])
        recording = Recording.of(others.channels, others.time_s, others.values, target.time_s, target.values)
        cases.append(Case(path.name.partition("-")[0], recording, min(LEARN_S, 0.7 * target.time_s[-1]), target.at))
    return cases


def rmse_mm(errors_mm: Floats) -> float:
    return float(np.sqrt(np.mean(np.sum(errors_mm**2, axis=1))))


def print_row(label: str, cells: Iterable[str]) -> None:
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def print_header(label: str, columns: Sequence[str]) -> None:
    print()
    print_row(label, columns)
    print("|---" * (1 + len(columns)) + "|")
