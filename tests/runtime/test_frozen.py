"""The core's decisions in made-up sessions stay as they are, unless a change means to alter them.

Then `python -m tests.runtime.test_frozen` stores the new ones, and the file's diff shows what has changed.
"""

import json
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.runtime.world import World
from tests.spot import GANTRY_ROOM
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.messages import Beam
from tidaltrack.runtime.inputs.events import ClockOff, CouchMoved, MarkerSample, Tick
from tidaltrack.runtime.settings import Limits, Settings

STORED = Path(__file__).with_name("frozen.json")
POINTS = ("position_mm", "predicted_mm", "couch_correction_mm")
NUMBERS = ("position_uncertainty_mm", "uncertainty_mm", "margin_mm")


def in_world(*arguments):
    return lambda: [decision for _, decision in World(*arguments).play()]


def marker_faults():
    def coughing(at_s):
        return s.depth(at_s) + (14.07 < at_s < 14.2)

    chest = s.markers(0, 15, coughing) + s.markers(16, 18) + s.markers(18, 19, lambda _: 0, noise=0)
    chest += [MarkerSample(s.ns(19.5), {"chest": np.nan}), *s.markers(19, 28, lambda at_s: s.depth(min(at_s, 22)))]
    return s.play(s.new_tracker(), s.frames(0, 28, s.breathing, rate_hz=8), chest)


def one_view():
    def other(at_s):
        return s.breathing(at_s) + np.array([0, 9, 0])

    a = s.frames(0, 16, s.breathing, "a", 8) + s.frames(16, 23, other, "a", 8) + s.frames(23, 27, s.breathing, "a", 8)
    b = s.frames(0, 8, s.breathing, "b", 8) + s.faulty(13, 14, Hold.LOW_CONFIDENCE, "b")
    tracker = s.new_tracker(Settings(limits=Limits(one_view_s=4)))
    return s.play(tracker, a, b, s.frames(24, 27, s.breathing, "b", 8), s.ticks(12, 18))


def clock_steps():
    tracker = s.new_tracker()
    before = s.play(tracker, s.frames(0, 9, rate_hz=8), s.markers(0, 9), s.ticks(5, 9), [ClockOff(s.ns(6.1))])
    stepped = s.feed(tracker, [*s.frames(8, 8.1), Tick(s.ns(4))])
    return before + stepped + s.play(tracker, s.frames(4.1, 10, rate_hz=8), s.markers(4.1, 10), s.ticks(4, 10))


def beam_delays(on_ms, off_ms):
    def session():
        tracker = s.new_tracker(Settings(beam_on_ms=on_ms, beam_off_ms=off_ms))
        frames = [replace(each, late_ns=30_000_000) for each in s.frames(0, 22, s.breathing, rate_hz=8)]
        return s.play(tracker, frames, s.ticks(14, 22), [Beam(time_ns=s.ns(19.9), on=True)])

    return session


def rehearsed_gantry_with_pauses():
    time_s = np.arange(0, 20, 0.2)
    rehearsal = np.column_stack([time_s, [s.breathing(at_s) for at_s in time_s]])
    tracker = s.new_tracker(Settings(limits=Limits(standing_s=5, one_view_s=5)), GANTRY_ROOM, rehearsal=rehearsal)
    arcs = s.arc(0, 16) + s.arc(23, 34, gantry_deg=lambda at_s: 6 * min(at_s, 25))
    return s.play(tracker, arcs, s.markers(0, 34), [CouchMoved(s.ns(33), moving=False)])


SESSIONS = {
    "stereo": in_world(1, "stereo", ["glitches", "couch moves", "blocked"]),
    "inhalation": in_world(2, "stereo", ["look-alike", "late"], "inhalation"),
    "views in turn": in_world(3, "turns", ["glitches", "wrong size"]),
    "sparse": in_world(4, "sparse", ["pause", "couch turned", "off plan"]),
    "gantry": in_world(5, "gantry", ["look-alike", "poor"]),
    "marker faults": marker_faults,
    "one view": one_view,
    "clock steps": clock_steps,
    "slow beam": beam_delays(1490, 340),
    "fast beam": beam_delays(85, 45),
    "rehearsed gantry with pauses": rehearsed_gantry_with_pauses,
}


def summary(decisions):
    """Each run of equal reasons, and for each quantity how often it was given and its mean."""
    runs = groupby(decisions, lambda each: " ".join(each.reasons) or "open")
    words = {
        "reasons": [f"{len(list(run))} {reasons}" for reasons, run in runs],
        "modes": dict(Counter(each.mode.value for each in decisions)),
        "sightings": dict(Counter(str(x.fault or "believed") for each in decisions for x in each.sightings.values())),
    }
    given = {name: [x for each in decisions if (x := getattr(each, name)) is not None] for name in POINTS + NUMBERS}
    means = {name: [len(values), *np.ravel(np.mean(values, axis=0))] for name, values in given.items() if values}
    return words, {name: " ".join(f"{value:.6g}" for value in values) for name, values in means.items()}


@pytest.mark.parametrize("name", SESSIONS)
def test_the_decisions_are_those_stored(name):
    (words, means), (stored_words, stored_means) = summary(SESSIONS[name]()), json.loads(STORED.read_text())[name]
    assert words == stored_words
    assert means.keys() == stored_means.keys()
    for key, values in means.items():
        assert np.array(values.split(), float) == pytest.approx(np.array(stored_means[key].split(), float), abs=1e-4)


if __name__ == "__main__":
    STORED.write_text(json.dumps({name: summary(play()) for name, play in SESSIONS.items()}, indent=1) + "\n")
