"""Lay out charts as plain shapes, which the page draws as inline SVG. A long session is thinned to the chart's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.geometry import Floats

Colour = Literal["blue", "orange", "green", "red", "purple", "pale", "grey", "black"]
Style = Literal["line", "dashed", "dots", "points", "area", "bar"]
Range = tuple[float, float]

WIDTH, LEFT, RIGHT, TOP = 860, 56, 12, 8
BELOW, BELOW_WITH_LABEL = 22, 38
LANE = 20


@dataclass(frozen=True)
class Series:
    """NaN breaks a line."""

    label: str
    x: ArrayLike
    y: ArrayLike
    colour: Colour = "blue"
    style: Style = "line"


@dataclass(frozen=True)
class Spans:
    """Stretches of the x axis, as rows of (start, end)."""

    label: str
    spans: ArrayLike
    colour: Colour = "green"


@dataclass(frozen=True)
class Mark:
    label: str
    path: str
    colour: Colour
    style: Style


@dataclass
class Chart:
    x_label: str
    y_label: str
    x_range: Range
    y_range: Range
    width: int = WIDTH
    plot_height: int = 160
    left: int = LEFT
    top: int = TOP
    marks: list[Mark] = field(default_factory=list)
    lanes: list[str] = field(default_factory=list)  # names in place of the y axis's numbers
    legend: bool = True
    x_step: float = 0  # between ticks; 0 chooses one
    y_step: float = 0

    def __post_init__(self) -> None:
        if not self.x_range[1] > self.x_range[0]:
            self.x_range = (self.x_range[0] - 1, self.x_range[0] + 1)

    @property
    def right(self) -> int:
        return self.width - RIGHT

    @property
    def bottom(self) -> int:
        return self.top + self.plot_height

    @property
    def height(self) -> int:
        return self.bottom + (BELOW_WITH_LABEL if self.x_label else BELOW)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        ticks = _ticks(self.x_range, (self.right - self.left) / 55, self.x_step)
        return [(float(self.across(at)), _label(at)) for at in ticks]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        if self.lanes:
            return [(self.top + LANE * (index + 0.5), name) for index, name in enumerate(self.lanes)]
        return [(float(self.down(at)), _label(at)) for at in _ticks(self.y_range, self.plot_height / 14, self.y_step)]

    def across(self, x: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(x, float), self.x_range, (self.left, self.right)).round(1))

    def down(self, y: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(y, float), self.y_range, (self.bottom, self.top)).round(1))

    def draw(self, series: Series, *, thin: bool = True) -> None:
        x, y = np.asarray(series.x, float), np.asarray(series.y, float)
        shown = (x >= self.x_range[0]) & (x <= self.x_range[1])
        dotted = series.style in ("dots", "points")
        if dotted:
            shown &= (y >= self.y_range[0]) & (y <= self.y_range[1])
        points = np.column_stack([self.across(x[shown]), self.down(y[shown])])
        if not np.isfinite(points).all(axis=1).any():
            return
        if dotted:
            spots = np.unique(points[np.isfinite(points).all(axis=1)].round(), axis=0)
            path = "".join(f"M{x:g} {y:g}h0" for x, y in spots)
        else:
            path = _polyline(_extremes(points) if thin else points)
        self.marks.append(Mark(series.label, path, series.colour, series.style))

    def shade(self, spans: Spans, top: float, height: float, style: Style) -> None:
        edges = np.asarray(spans.spans, float).reshape(-1, 2)
        edges = edges[(edges[:, 1] > self.x_range[0]) & (edges[:, 0] < self.x_range[1])]
        # Even the shortest stretch stays visible.
        boxes = dict.fromkeys(f"M{a:g} {top:g}h{max(b - a, 0.6):.1f}v{height:g}H{a:g}z" for a, b in self.across(edges))
        if boxes:
            self.marks.append(Mark(spans.label, "".join(boxes), spans.colour, style))


def line_chart(
    series: Sequence[Series],
    x_label: str,
    y_label: str,
    *,
    shaded: Spans | None = None,
    x_range: Range | None = None,
    y_range: Range | None = None,
    width: int = WIDTH,
    height: int = 160,
    legend: bool = True,
    x_step: float = 0,
) -> Chart:
    """Lines whose x rises, or dots."""
    x_range = x_range or extent([each.x for each in series], 0)
    y_range = y_range or extent([each.y for each in series])
    chart = Chart(x_label, y_label, x_range, y_range, width, height, legend=legend, x_step=x_step)
    if shaded:
        chart.shade(shaded, chart.top, height, "area")
    for each in series:
        chart.draw(each)
    return chart


def plane_chart(series: Sequence[Series], x_label: str, y_label: str, reach: float, *, legend: bool = True) -> Chart:
    """A square from -reach to +reach on both axes, a third of the page wide."""
    width = WIDTH // 3
    chart = Chart(x_label, y_label, (-reach, reach), (-reach, reach), width, width - LEFT - RIGHT, legend=legend)
    for each in series:
        chart.draw(each, thin=False)
    return chart


def lane_chart(lanes: Sequence[Spans], x_label: str, x_range: Range) -> Chart:
    names = [lane.label for lane in lanes]
    chart = Chart(x_label, "", x_range, (0, 1), plot_height=LANE * len(lanes), left=130, lanes=names, legend=False)
    for index, lane in enumerate(lanes):
        chart.shade(lane, chart.top + LANE * index + 3, LANE - 6, "bar")
    return chart


def broken(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The same points, with a break wherever they pause, so that no line is drawn through what was not measured."""
    steps = np.diff(x)
    after = np.flatnonzero(steps > max(1.5, 3 * np.median(steps))) + 1 if len(steps) else np.array([], int)
    return np.insert(x, after, (x[after - 1] + x[after]) / 2), np.insert(y, after, np.nan)


def extent(arrays: Sequence[ArrayLike], padding: float = 0.08) -> Range:
    """A range that holds every known value, and is never empty."""
    values = np.concatenate([np.ravel(np.asarray(each, float)) for each in arrays])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    room = padding * (high - low) if high - low > 1e-6 * max(1, abs(high)) else max(1, abs(high) / 10)
    return low - room, high + room


def _ticks(limits: Range, most: float, step: float) -> Floats:
    rough = (limits[1] - limits[0]) / most
    decade = 10 ** math.floor(math.log10(rough))
    step = step or next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    return np.asarray(np.arange(math.ceil(limits[0] / step), math.floor(limits[1] / step) + 1) * step, float)


def _label(value: float) -> str:
    return f"{value:zg}".replace("-", "−")


def _extremes(points: Floats) -> Floats:
    """The lowest and highest point in each column of the chart, so that no peak is lost, and any break."""
    starts = np.diff(np.floor(points[:, 0]), prepend=np.nan) != 0
    column, y = np.cumsum(starts), points[:, 1]
    firsts = [np.lexsort((order, column))[starts] for order in (y, -y)]
    breaks = np.flatnonzero(~np.isfinite(y))
    firsts.append(breaks[np.diff(column[breaks], prepend=0) != 0])
    return np.asarray(points[np.unique(np.concatenate(firsts))])


def _polyline(points: Floats) -> str:
    steps, pen_down = [], False
    for x, y in points.tolist():
        if known := math.isfinite(y):
            steps.append(f"L{x:g} {y:g}" if pen_down else f"M{x:g} {y:g}h0")
        pen_down = known
    return "".join(steps)
