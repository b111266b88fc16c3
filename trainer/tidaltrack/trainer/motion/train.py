"""Add a rehearsal to a MODEL, with the TCN tuned to it if that is better."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import MOTION
from tidaltrack.protocol.output import whole_folder
from tidaltrack.protocol.store import open_model, seal
from tidaltrack.runtime.forecast.markers import MAX_REACH_MM
from tidaltrack.runtime.forecast.rehearsal import Recording, Rehearsal, write_rehearsal
from tidaltrack.trainer.motion.compare import TUNED, WARM_UP_S, Comparison, compare
from tidaltrack.trainer.motion.published.examples import pair_up
from tidaltrack.trainer.motion.published.fit import STEPS

MIN_S, MIN_POSITIONS = 45.0, 50
MAX_S = 900.0  # of a longer recording, the end is used
HELD_OUT_SHARE = 0.25


def train_motion(
    model: Path, recording: Recording, lead_s: float, on_stage: Callable[[str], None], steps: int = STEPS
) -> Comparison:
    open_model(model)  # refuse before the wait, not after it
    recording, paired_s = _shared_part(recording, lead_s)
    # Where the last positions come in a burst, a share of them would all fall within the warm-up.
    split_s = min(paired_s[int(len(paired_s) * (1 - HELD_OUT_SHARE))], paired_s[-1] - 2 * WARM_UP_S)
    # The networks are so small that more threads only wait for each other.
    with threadpool_limits(1):
        comparison = compare(recording, split_s, lead_s, on_stage, steps)
    manifest = open_model(model)
    with whole_folder(model, replace=True) as draft:
        shutil.copytree(model, draft, dirs_exist_ok=True)
        if (draft / MOTION).exists():
            shutil.rmtree(draft / MOTION)
        tuned = comparison.tuned if comparison.best == TUNED else None
        write_rehearsal(draft / MOTION, Rehearsal(recording, lead_s, tuned))
        seal(draft, manifest)
    return comparison


def _shared_part(recording: Recording, lead_s: float) -> tuple[Recording, list[float]]:
    """The part with both markers and positions, and the times in it at which a forecast can be checked."""
    markers_s, positions_s = recording.markers[:, 0], recording.positions[:, 0]
    end_s = min(markers_s[-1], positions_s[-1])
    shared = recording.between(max(markers_s[0], positions_s[0], end_s - MAX_S), np.nextafter(end_s, np.inf))
    paired_s = pair_up(shared, lead_s).time_s
    usable_s = np.minimum(np.diff(paired_s), 1.5).sum()
    if usable_s < MIN_S or len(paired_s) < MIN_POSITIONS:
        raise InputError(
            f"Only {len(paired_s)} positions, over {usable_s:.0f} s, have unbroken markers beside them. It takes "
            f"{MIN_POSITIONS} over {MIN_S:.0f} s, and three minutes are better. "
            f"The markers run from {markers_s[0]:.1f} to {markers_s[-1]:.1f} s, "
            f"and the positions from {positions_s[0]:.1f} to {positions_s[-1]:.1f} s. "
            "Give files from one recording, with markers at 3 Hz or more, and --marker-offset-s if their clocks differ."
        )
    reach_mm = np.abs(shared.positions[:, 1:] - np.median(shared.positions[:, 1:], axis=0)).max(axis=1)
    if reach_mm.max() > MAX_REACH_MM:
        raise InputError(
            f"The position at {shared.positions[reach_mm.argmax(), 0]:.2f} s is {reach_mm.max():.0f} mm from the usual "
            "one, further than a tumour moves. Check the units, and leave the cells empty where it was not found."
        )
    return shared, paired_s.tolist()
