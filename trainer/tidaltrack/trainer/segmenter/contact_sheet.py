"""Draw what a view's segmenter made of some held-out images."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tidaltrack.trainer.segmenter.hardships import HARDSHIPS
from tidaltrack.trainer.segmenter.held_out import Examples
from tidaltrack.trainer.segmenter.verdict import Answers

COLUMNS = 4


def write_contact_sheet(path: Path, examples: Examples, answers: Answers, cell_mm: float) -> None:
    errors_mm = cell_mm * np.linalg.norm(answers.cells - examples.cells, axis=1)
    present = np.isfinite(examples.cells[:, 0])
    worst_first = np.argsort(-np.nan_to_num(errors_mm, nan=np.inf))
    usual = present & examples.ordinary
    false_first = np.argsort(np.isnan(answers.cells[:, 0]), kind="stable")
    rows = {
        "Ordinary days": np.flatnonzero(usual)[:: max(1, usual.sum() // COLUMNS)],
        "The worst of them": worst_first[usual[worst_first]],
        "The worst believed on hard days": worst_first[(np.isfinite(errors_mm) & ~examples.ordinary)[worst_first]],
        "Tumour left out": false_first[~present[false_first]],
    }
    figure = Figure(figsize=(2.6 * COLUMNS, 2.9 * len(rows)))
    figure.subplots_adjust(0.04, 0.01, 0.99, 0.94, wspace=0.04, hspace=0.2)
    figure.suptitle("Simulated images. Green: the true centroid. Orange: what the segmenter found.", fontsize=10)
    for (title, indices), row in zip(rows.items(), figure.subplots(len(rows), COLUMNS), strict=True):
        row[0].set_ylabel(title)
        for axes, index in zip(row, indices, strict=False):
            axes.imshow(examples.images[index].astype(float), cmap="gray")
            axes.set(xticks=[], yticks=[])
            if not examples.ordinary[index]:
                axes.set_xlabel(HARDSHIPS[examples.hardships[index]].words, fontsize=8, labelpad=1)
            axes.plot(*examples.cells[index], "+", color="lime", markersize=9)
            u, v = answers.cells[index]
            if np.isnan(u):
                axes.set_title("not found" if present[index] else "rightly not found", fontsize=9)
                continue
            axes.fill(*answers.outlines[index].T, fill=False, edgecolor="orange", linewidth=0.8)
            axes.plot(u, v, "x", color="orange", markersize=5)
            axes.set_title(f"{errors_mm[index]:.2f} mm off" if present[index] else "wrongly found", fontsize=9)
    figure.savefig(path, dpi=110)
