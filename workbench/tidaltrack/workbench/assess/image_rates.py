"""What a lower image rate saves in dose, and what it costs in beam time and residual motion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from tidaltrack.protocol.manifest import Tracking
from tidaltrack.workbench.assess.dry_runs import DryRun
from tidaltrack.workbench.assess.findings import MIN_DUTY_CYCLE
from tidaltrack.workbench.assess.treatment import PlannedBeam, gated_s


@dataclass(frozen=True)
class ImageRate:
    """With regular breathing, unless it is the worst of all kinds. A figure that is not known is NaN."""

    per_s: float
    mgy_per_min: float  # of all views
    fraction_mgy: float
    duty_cycle: float
    treatment_s: float
    residual_mm: float  # the 95th percentile, like the next
    worst_residual_mm: float
    far_outside_s: float  # in all runs, like the next
    overrun_s: float

    @property
    def go(self) -> bool:
        return self.duty_cycle >= MIN_DUTY_CYCLE and not self.far_outside_s

    @property
    def serves(self) -> bool:
        return self.go and not self.overrun_s


def image_rates(
    runs: Sequence[DryRun], tracking: Tracking, beams: list[PlannedBeam], before_beam_s: float
) -> list[ImageRate]:
    """From the highest. Images are taken from `before_beam_s` ahead of the first beam to the end of the last."""
    exposure_mgy = sum(view.geometry.dose_mgy_per_frame or math.nan for view in tracking.views.values())
    rates = []
    for per_s, regular in runs[0].by_rate.items():
        deliveries = [run.by_rate[per_s].delivery for run in runs]
        treatment_s = gated_s(beams, regular.duty_cycle)
        rates.append(
            ImageRate(
                per_s=per_s,
                mgy_per_min=60 * per_s * exposure_mgy,
                fraction_mgy=(before_beam_s + treatment_s) * per_s * exposure_mgy,
                duty_cycle=regular.duty_cycle,
                treatment_s=treatment_s,
                residual_mm=regular.delivery.distance_mm.p95,
                worst_residual_mm=float(np.fmax.reduce([each.distance_mm.p95 for each in deliveries])),
                far_outside_s=sum(each.far_outside_s for each in deliveries),
                overrun_s=sum(each.overrun_s for each in deliveries),
            )
        )
    return rates


def lowest_serving(rates: Sequence[ImageRate]) -> ImageRate | None:
    """The runs are short, so a rate that passes below one that fails may do so by chance."""
    return next(reversed(list(takewhile(lambda rate: rate.serves, rates))), None)
