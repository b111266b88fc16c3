"""Sweep the tumour's size and contrast, the dose and the scatter to far past what a bundle was trained for.

Each image is ray cast from the bundle's own planning CT, on another day, and goes through all of the runtime's checks.
It stands alone: no earlier image helps it, and no second view checks it.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from bench.accuracy import planning_of
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.load import load_patient
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.day import draw_days
from tidaltrack.trainer.segmenter.radiographs import radiographs
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.verdict import CIRCLE_95, WRONG_MM

SWEEPS = {
    "Diameter, over the plan's": (hardships.SWOLLEN, [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 1, 1.3, 1.5, 1.7, 2, 2.5, 3, 4]),
    "Contrast, over the plan's": (hardships.FADED, [0.03, 0.06, 0.12, 0.25, 0.35, 0.5, 0.7, 1, 1.5, 2, 3, 5]),
    "Photons through each mm²": (hardships.STARVED, [1, 3, 10, 30, 100, 300, 1000, 3000]),
    "Beam's scatter, over the signal": (hardships.BEAM_SCATTER, [0.1, 0.3, 1, 2.5, 5, 10, 30, 100]),
}
TRAINED = {
    hardships.SWOLLEN: (hardships.SHRUNK.limits[0], hardships.SWOLLEN.limits[1]),
    hardships.FADED: (hardships.FADED.limits[0], 1),
    hardships.STARVED: (hardships.STARVED.limits[0], 3000),
    hardships.BEAM_SCATTER: (0.1, hardships.BEAM_SCATTER.limits[1]),
}
OUTCOMES = {"Right: within 1 mm": "#2a8a5a", "1 to 2 mm off": "#c9b458", "Held": "#a9b2bc", "Wrong": "#c0262d"}
RIGHT, NEAR, HELD, WRONG = OUTCOMES


def sweep(bundle, patient, days, rng):
    """The outcomes at each step of each sweep, and each believed position's miss over its foreseen error."""
    views = bundle.manifest.tracking.views
    ready = prepare(patient, {name: view.geometry for name, view in views.items()}, torch.device("cpu"))
    path = ready.path
    steps = [(hardship, amount) for hardship, amounts in SWEEPS.values() for amount in amounts]
    amounts = hardships.ordinary(len(steps))
    for image, (hardship, amount) in enumerate(steps):
        amounts[hardship][image] = amount ** (1 / path.give) if hardship is hardships.SWOLLEN else amount
    locator, outcomes, reasons, misses = (
        Locator(bundle, open_backend(bundle, {})),
        defaultdict(Counter),
        defaultdict(Counter),
        [],
    )
    for name, view in views.items():
        (scene,), block = ready.scenes[name], np.ones((view.area.binning,) * 2)
        for _ in range(days):
            drawn = draw_days(path.planned_mm, path, amounts, rng)
            images = radiographs(scene, drawn, amounts, np.ones(len(steps), bool), rng).numpy()
            for step, attenuation, true_mm in zip(steps, images, drawn.tumours.centroids_mm, strict=True):
                pixels = np.kron(60_000 * np.exp(attenuation.min() - attenuation), block).astype(np.uint16)
                sighting = locator.locate([Frame(0, name, pixels)])[name]
                if not sighting.pixel:
                    outcomes[step][HELD] += 1
                    reasons[step][sighting.fault.value] += 1
                    continue
                miss_mm = view.geometry.mm_per_px * np.linalg.norm(
                    sighting.pixel - view.geometry.pixel_from_room(true_mm)
                )
                outcomes[step][RIGHT if miss_mm < 1 else NEAR if miss_mm <= WRONG_MM else WRONG] += 1
                misses.append((miss_mm, sighting.error_mm or np.nan))
    return outcomes, reasons, np.array(misses)


def plot(outcomes, out):
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    for axes, (title, (hardship, amounts)) in zip(figure.subplots(2, 2).flat, SWEEPS.items(), strict=True):
        counts = np.array([[outcomes[hardship, amount][outcome] for amount in amounts] for outcome in OUTCOMES])
        axes.stackplot(amounts, 100 * counts / counts.sum(axis=0), colors=OUTCOMES.values(), labels=OUTCOMES)
        axes.vlines(TRAINED[hardship], 0, 100, "black", "dashed", linewidth=1, label="Limits of training")
        axes.set(xscale="log", xlabel=title, ylabel="% of images", xlim=(amounts[0], amounts[-1]), ylim=(0, 100))
        axes.set_xticks(amounts, [f"{amount:g}" for amount in amounts], fontsize=8)
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(out, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of fixed views")
    parser.add_argument("case", type=Path, help="the exam case whose planning set it was trained on")
    parser.add_argument("--out", type=Path, required=True, help="the picture to write")
    parser.add_argument("--days", type=int, default=60)
    options = parser.parse_args()
    target, isocentre = planning_of(options.case)
    choices = Choices(isocentre_mm=isocentre and tuple(map(float, isocentre.split(","))))
    patient = load_patient(options.case / "planning", target, choices)
    outcomes, reasons, misses = sweep(open_bundle(options.bundle), patient, options.days, np.random.default_rng(1))
    plot(outcomes, options.out)
    print(f"| Sweep | Amount | {' | '.join(OUTCOMES)} | Held as |\n" + "|---" * 7 + "|")
    for title, (hardship, amounts) in SWEEPS.items():
        for amount in amounts:
            counts = " | ".join(str(outcomes[hardship, amount][each]) for each in OUTCOMES)
            held = ", ".join(f"`{reason}`: {count}" for reason, count in reasons[hardship, amount].most_common())
            print(f"| {title} | {amount:g} | {counts} | {held} |")
    covered = np.mean(misses[:, 0] <= CIRCLE_95 * misses[:, 1])
    print(f"Of {len(misses)} positions, {covered:.1%} lie in their 95% circle. The worst: {misses[:, 0].max():.1f} mm.")


if __name__ == "__main__":
    main()
