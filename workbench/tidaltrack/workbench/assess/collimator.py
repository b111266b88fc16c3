"""Steer a simulated collimator by the decisions, and judge its aperture by where the tumour really was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.aim import aim_at
from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.accuracy import Spread, share, spread
from tidaltrack.workbench.evaluate.beam import beam_of_spans
from tidaltrack.workbench.evaluate.spans import covers, runs

CYCLE_S = 0.01  # of its controller


@dataclass(frozen=True)
class Followed:
    """The distances are from the tumour to the point that the aperture is centred on, while the beam is on."""

    duty_cycle: float
    distance_mm: Spread
    unforecast_mm: Spread  # had it gone to the latest position instead
    within_bound: float


def follow(
    decisions: Sequence[Decision], true_mm: Callable[[Floats], Floats], span_s: tuple[float, float], settings: Settings
) -> Followed:
    """The leaves arrive one lead after an exposure, at any speed. A decision stands until the next arrives."""
    (on_s, off_s), lead_s, latency_s = settings.delays_s, settings.lead_ms / 1000, settings.latency_ms / 1000
    arrived_s = np.array([each.time_ns / 1e9 + latency_s for each in decisions])
    asked_s = np.arange(arrived_s[0] + CYCLE_S / 2, span_s[1] - lead_s + latency_s, CYCLE_S)
    in_place_s = asked_s + lead_s - latency_s

    sent: tuple[float, ...] = (np.nan,) * 7  # the aim, the latest position and the bound
    permitted, rows = [], []
    for latest, at_s in zip(np.searchsorted(arrived_s, asked_s) - 1, in_place_s.tolist(), strict=True):
        aim = aim_at(decisions[latest], round(1e9 * at_s))
        if aim.position_mm and aim.uncertainty_mm is not None:  # in a hold, the leaves stay where they are
            sent = (*aim.position_mm, *decisions[latest].curve[0].position_mm, aim.uncertainty_mm)
        permitted.append(aim.beam_on)
        rows.append(sent)

    edges_s = np.append(asked_s, np.inf) - CYCLE_S / 2 - latency_s
    # The machine waits for its leaves before it starts.
    on = covers(beam_of_spans(runs(edges_s, permitted), max(on_s, lead_s), off_s), in_place_s)
    judged = in_place_s >= span_s[0]
    leaves_mm, tumour_mm = np.array(rows)[on & judged], true_mm(in_place_s[on & judged])
    distance_mm, unforecast_mm = (np.linalg.norm(leaves_mm[:, at : at + 3] - tumour_mm, axis=1) for at in (0, 3))
    return Followed(
        share(on[judged]), spread(distance_mm), spread(unforecast_mm), share(distance_mm <= leaves_mm[:, 6])
    )
