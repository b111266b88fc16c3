"""Draw a gantry's verdict by sector, as the gantry is seen from the foot of the couch."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.protocol.verdict import Grade

STYLES = {
    Grade.TRACKABLE: ("#009e73", ""),
    Grade.WEAK: ("#e69f00", ""),
    Grade.BLIND: ("#d55e00", "xx"),
    Grade.OFF_PANEL: ("#bbbbbb", ".."),
}


def write_sector_plot(path: Path, name: str, view: TrainedView) -> None:
    figure = Figure(figsize=(6.4, 7.4))
    axes = figure.add_axes((0.1, 0.17, 0.8, 0.68), projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    width = 2 * np.pi / len(view.sectors)
    for number, verdict in enumerate(view.sectors):
        colour, hatch = STYLES[Grade.of(verdict)]
        axes.bar(number * width, 10, width, 104, align="edge", color=colour, hatch=hatch, edgecolor="white")
        share = verdict.within_1mm if verdict else 0
        axes.bar(number * width, 100 * share, width, align="edge", color=colour, alpha=0.45, edgecolor="white")
    axes.set(ylim=(0, 114), xticks=np.radians(range(0, 360, 30)), yticks=[50, 90], yticklabels=["50%", "90%"])
    figure.suptitle(
        f"View {name}, by the treatment gantry's angle (IEC 61217)\n"
        "Bars: the share of simulated images with the tumour found within 1 mm",
        fontsize=11,
    )
    keys = [Patch(facecolor=colour, hatch=hatch, edgecolor="white") for colour, hatch in STYLES.values()]
    figure.legend(keys, [grade.capitalize() for grade in STYLES], loc="lower center", frameon=False)
    figure.savefig(path, dpi=110)
