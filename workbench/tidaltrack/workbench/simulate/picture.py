"""One picture of a tracked session: each view or a few gantry angles, and the motion, the forecast and the gate."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import tifffile
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patheffects import withStroke
from matplotlib.style import context

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.runtime.inputs.events import Pixels
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench.evaluate.accuracy import spread
from tidaltrack.workbench.evaluate.beam import real_beam
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.files.track import Track
from tidaltrack.workbench.simulate.conditions import turns
from tidaltrack.workbench.simulate.session import SessionFiles

_PAPER, _INK, _FAINT = "#0e141b", "#e6edf3", "#8493a3"
_MEASURED, _FORECAST, _BEAM, _BOUND = "#4cc9f0", "#ffb454", "#3fb950", "#d59bff"
_GANTRY_PICTURES = 3
_STYLE = {
    **dict.fromkeys(["figure.facecolor", "axes.facecolor"], _PAPER),
    **dict.fromkeys(["axes.labelcolor", "xtick.color", "ytick.color"], _FAINT),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "text.color": _INK,
    "axes.edgecolor": "#2d3845",
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
}


def draw_session(out: Path, files: SessionFiles, room: Mapping[str, View], history: History, recording: Path) -> None:
    track = history.track
    parts = _GANTRY_PICTURES if turns(room) else 1
    shown = [_exposure_to_show(track, rows, recording) for rows in _found_rows(track, parts)]
    panels = [(row, name, seen[name]) for row, seen in shown for name in room]
    with context(_STYLE):
        heights = [8.8 / len(panels), 1.8, 1.0]
        figure = Figure(figsize=(10, 1.4 + sum(heights)), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.1))
        places = figure.add_gridspec(3, len(panels), height_ratios=heights)
        for index, (row, name, sighting) in enumerate(panels):
            axes = figure.add_subplot(places[0, index])
            _draw_view(axes, tifffile.imread(files.frames(name), key=row), room[name], sighting)
            which = f"Gantry at {track.gantry_deg[row]:.0f}°" if room[name].on_gantry else f"View {name}"
            axes.set_title(f"{which}, simulated")
        motion = figure.add_subplot(places[1, :])
        true = history.tumour_at(track.time_s)
        _draw_motion(motion, track, true, real_beam(history).on, [row for row, _ in shown])
        _draw_error(figure.add_subplot(places[2, :], sharex=motion), track, true)
        figure.savefig(out, dpi=130)


def _found_rows(track: Track, parts: int) -> list[list[int]]:
    """The exposures that every view believed, in equal parts."""
    rows = np.flatnonzero(np.isfinite(np.hstack(list(track.pixels.values()))).all(axis=1))
    return [part.tolist() for part in np.array_split(rows, parts)]


def _exposure_to_show(track: Track, rows: list[int], recording: Path) -> tuple[int, dict[str, Sighting]]:
    """The last of these, with the beam on if it ever was. The outlines are in the recording."""
    for row in sorted(rows, key=lambda row: (track.gate[row], row))[-1:]:
        for published in read_recording(recording).decisions():
            seen = published.decision.sightings
            if len(seen) == len(track.pixels) and all(
                each.pixel and np.allclose(each.pixel, track.pixels[view][row], rtol=0, atol=1e-4)
                for view, each in seen.items()
            ):
                return row, seen
    raise InputError("The daemon never found the tumour in every view. Try again with more --minutes.")


def _draw_view(axes: Axes, frame: Pixels, view: View, sighting: Sighting) -> None:
    """With the edges enhanced, as a fluoroscopy console shows it."""
    attenuation = cv2.GaussianBlur(-np.log(frame.astype(np.float32)), (0, 0), 0.7)
    shown = attenuation - 0.6 * cv2.GaussianBlur(attenuation, (0, 0), 18 / view.mm_per_px)
    low, high = np.percentile(shown[attenuation > np.median(attenuation) - 1], [0.3, 99.7])
    axes.imshow(shown, cmap="bone", vmin=low - 0.15 * (high - low), vmax=high)
    outline = np.array([*sighting.outline_px, *sighting.outline_px[:1]]).reshape(-1, 2)
    axes.plot(*outline.T, color=_MEASURED, linewidth=1.4)
    axes.plot(*np.reshape(sighting.pixel or (), (2, -1)), "+", color=_MEASURED, markersize=9, markeredgewidth=1.4)
    rows, columns = view.shape
    bar_px = 12 + np.array([0, 20 / view.mm_per_px])
    edged = [withStroke(linewidth=3.5, foreground=_PAPER)]
    axes.plot(bar_px, [20, 20], color=_INK, linewidth=2, path_effects=edged)
    axes.text(bar_px.mean(), 26, "20 mm", ha="center", va="top", fontsize=9, path_effects=edged)
    axes.set(xlim=(0, columns - 1), ylim=(rows - 1, 0))
    axes.set_axis_off()


def _draw_motion(axes: Axes, track: Track, true_mm: Floats, beam_s: Floats, rows: list[int]) -> None:
    assert track.setup
    planned, lead_ms = track.setup.planned_mm[1], track.setup.lead_ms
    later_s = track.time_s + lead_ms / 1000
    bars, whole_height = [(on_s, off_s - on_s) for on_s, off_s in beam_s], axes.get_xaxis_transform()
    axes.broken_barh(bars, (0, 1), transform=whole_height, color=_BEAM, alpha=0.2, lw=0, label="Beam on")
    axes.plot(track.time_s, true_mm[:, 1] - planned, color=_INK, linewidth=0.8, alpha=0.6, label="Truth")
    axes.plot(track.time_s, track.position_mm[:, 1] - planned, ".", color=_MEASURED, markersize=3.5, label="Measured")
    forecast = f"Forecast {lead_ms:g} ms earlier"
    axes.plot(later_s, track.predicted_mm[:, 1] - planned, color=_FORECAST, linewidth=1, label=forecast)
    axes.plot(track.time_s[rows], track.position_mm[rows, 1] - planned, "o", color=_INK, fillstyle="none", markersize=9)
    axes.legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 0.97), markerscale=2)
    axes.set(title="Tumour motion", ylabel="Head to foot, mm", xlim=(track.time_s[0], track.time_s[-1]))
    axes.tick_params(labelbottom=False)


def _draw_error(axes: Axes, track: Track, true_mm: Floats) -> None:
    error_mm = np.linalg.norm(track.position_mm - true_mm, axis=1)
    axes.axhline(1, color=_FAINT, linewidth=0.6, linestyle="--")
    axes.plot(track.time_s, error_mm, ".", color=_MEASURED, markersize=2.5)
    axes.plot(track.time_s, track.position_uncertainty_mm, color=_BOUND, linewidth=1, label="95% bound")
    # While depth is learned, the bound comes down from far above the chart.
    usual_mm = spread(track.position_uncertainty_mm).median
    axes.set(xlabel="Time, s", ylabel="3D error, mm", ylim=(0, 1.15 * np.nanmax([*error_mm, 2 * usual_mm, 1])))
    axes.legend(loc="upper right")
