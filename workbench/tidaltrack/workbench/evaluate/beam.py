"""When the beam was on: as the machine reported it, or as it follows from a gate."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.evaluate.accuracy import Spread, spread
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.spans import joined, lengths_s, without

DELAY_TOLERANCE_S = 0.05  # in which a tumour moves about 1 mm
MAX_DELAY_S = 2.5
SAME_DELAY_S = 0.25  # a linac's own delays scatter by 0.1 s or so
MIN_SWITCHES = 3
ROW_STANDS_S = 0.04  # in a sparse track: until the daemon would decide again


@dataclass(frozen=True)
class BeamTime:
    on: Floats
    span_s: tuple[float, float]  # the part of the session that it covers
    unlisted: Floats  # where a track lacks the decisions behind it
    decided_s: Floats | None = None  # the moments that its open decisions were for, if it is a gate's


@dataclass(frozen=True)
class Delay:
    """From a decision that opens or closes the gate to the beam's response."""

    set_ms: float
    switches: int  # of the beam, in this direction
    followed: int  # how many of them followed the gate
    measured_ms: Spread  # NaN unless most did

    @property
    def differs(self) -> bool:
        return abs(self.measured_ms.median - self.set_ms) > 1000 * DELAY_TOLERANCE_S


def beam_of_spans(opened_s: Floats, on_s: Floats | float, off_s: Floats | float) -> Floats:
    """A gate that closes before its beam has started, less the time that stopping takes, gives none."""
    return joined(np.column_stack([opened_s[:, 0] + on_s, opened_s[:, 1] + off_s]))


def beam_of_gate(history: History, gate: NDArray[np.bool_]) -> BeamTime:
    """The one step from a gate to the beam that it gives. The last exposure ends the session."""
    timeline, (on_s, off_s), end_s = history.timeline, history.settings.delays_s, history.track.time_s[-1]
    on = joined(np.minimum(beam_of_spans(timeline.spans(gate), on_s, off_s), end_s))
    start_s = timeline.start_s[timeline.sparse]
    unseen = np.column_stack([start_s + ROW_STANDS_S, start_s + timeline.duration_s[timeline.sparse]])
    unlisted = joined(unseen + np.array(sorted([on_s, off_s])))
    decided_s = np.sort(np.concatenate([on[:, 0], timeline.start_s[gate] + off_s]))
    return BeamTime(on, (min(timeline.span_s[0] + on_s, end_s), end_s), unlisted, decided_s)


def real_beam(history: History) -> BeamTime:
    """The machine's if it reported its beam, whatever the gate said."""
    if (on := history.beam_spans) is None:
        return beam_of_gate(history, history.timeline.gate)
    first_s, last_s = history.timeline.span_s
    return BeamTime(on, (on.min(initial=first_s), on.max(initial=last_s)), np.empty((0, 2)))


def gated_beam(history: History) -> BeamTime:
    """Less any beam that followed the tumour, to which the window does not apply."""
    beam = real_beam(history)
    return replace(beam, on=without(beam.on, history.following_spans)) if len(history.following_spans) else beam


def judged_s(history: History) -> float:
    """The time of which a duty cycle is a share: the session, and any beam that the machine reported outside it."""
    return history.timeline.total_s if history.beam_spans is None else float(np.ptp(real_beam(history).span_s))


def unpermitted(history: History) -> Floats:
    """When the machine reported its beam on without a permit, for longer than the beam takes to go off."""
    if history.beam_spans is None:
        return np.empty((0, 2))
    off_s, none = history.settings.delays_s[1], np.empty((0, 2))
    excess = np.concatenate(
        [
            without(on, none if history.dry_run else beam_of_spans(permit, 0, off_s))
            for on, permit in _by_permit(history)
        ]
    )
    excess = joined(excess[np.argsort(excess[:, 0])])
    return excess[lengths_s(excess) > DELAY_TOLERANCE_S]


def measured_delays(history: History) -> tuple[Delay, Delay] | None:
    """To beam on and to beam off. A track's beam followed another gate, and so did that of a live dry run."""
    if history.beam_spans is None or not history.session or history.lacked:
        return None
    beam, permit = max(_by_permit(history), key=lambda pair: len(pair[0]))
    on, off = (_delay(permit[:, edge], beam[:, edge], history.settings.delays_s[edge]) for edge in (0, 1))
    return on, off


def _by_permit(history: History) -> list[tuple[Floats, Floats]]:
    """The gated beam with the gate's open times, and the beam that followed with those of `may_follow`."""
    return [(gated_beam(history).on, history.gate_spans), (history.following_spans, history.may_follow_spans)]


def _delay(gate_s: Floats, beam_s: Floats, set_s: float) -> Delay:
    """The gate may switch again before a slow beam follows, and staff switch the beam too.

    So the nearest switch of the gate need not be the cause. The delay is the one that explains most of them.
    """

    def misses_s(delay_s: float) -> Floats:
        """From each switch of the beam to the nearest that this delay predicts."""
        predicted_s = np.concatenate([[-np.inf], gate_s + delay_s, [np.inf]])
        after = np.searchsorted(predicted_s, beam_s)
        late_s, early_s = beam_s - predicted_s[after - 1], beam_s - predicted_s[after]
        return np.asarray(np.where(late_s < -early_s, late_s, early_s))

    # Of two delays that are a whole breath apart and fit alike, the shorter.
    tried_s = np.arange(0, MAX_DELAY_S, 0.01)
    costs = [(np.minimum(abs(misses_s(each)), SAME_DELAY_S) + 0.005 * each).sum() for each in tried_s]
    best_s = tried_s[np.argmin(costs)]
    found_s = best_s + (missed_s := misses_s(best_s))[abs(missed_s) < SAME_DELAY_S]
    enough = len(found_s) >= MIN_SWITCHES and len(found_s) > len(beam_s) / 2
    return Delay(1000 * set_s, len(beam_s), len(found_s), spread(1000 * found_s if enough else []))
