"""No sequence of inputs opens the gate without fresh evidence.

The forecaster here always promises the centre of the window, so that only the core stands between the inputs and
the beam. What counts as evidence is worked out from the inputs alone.
"""

import math
from itertools import pairwise

import numpy as np
from hypothesis import find, given, settings
from hypothesis import strategies as st

from tests.runtime.scene import SPARSE, feed, frames, markers, new_tracker, ns, shallow, sighted, warm_tracker
from tests.spot import PLANNED_MM
from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.runtime.forecast.forecaster import Forecast
from tidaltrack.runtime.inputs.events import ClockOff, CouchMoved, Frame, MarkerSample, Tick, Unusable
from tidaltrack.runtime.settings import Limits

LIMITS = Limits()
IMAGE_FAULTS = [Hold.FROZEN_IMAGE, Hold.BLANK_IMAGE, Hold.SATURATED_IMAGE, Hold.WRONG_ANATOMY, Hold.LOW_CONFIDENCE]


class Optimist:
    markers_disagree = False

    def add_markers(self, time_s, values):
        assert all(map(math.isfinite, values.values()))

    def add_position(self, time_s, position_mm, lasting95_mm, error_mm):
        assert np.isfinite(position_mm).all()

    def forecast(self, time_s, ahead_s):
        return Forecast(np.array(PLANNED_MM), np.array(PLANNED_MM), 0.1, True)

    def catch_up(self):
        pass

    def restart(self):
        pass


def pair(at_s):
    return [sighted(at_s, name, PLANNED_MM) for name in "ab"]


def tick(at_s):
    return [Tick(ns(at_s))]


def tick_with_markers(at_s):
    return markers(at_s, at_s + 0.01) + tick(at_s)


def second_of_sparse_imaging(at_s):
    return [event for ago_s in (0.8, 0.6, 0.4, 0.2, 0) for event in tick_with_markers(at_s - ago_s)] + pair(at_s)


# Each makes the events of one moment, from its time.
no_evidence = st.sampled_from(
    [
        tick,
        tick_with_markers,
        lambda at_s: [MarkerSample(ns(at_s), {"chest": math.nan})],
        lambda at_s: [CouchMoved(ns(at_s), moving=False)],
        lambda at_s: [Unusable(ns(at_s), Hold.BAD_MESSAGE)],
        lambda at_s: [ClockOff(ns(at_s))],
        lambda at_s: [Frame(ns(at_s), name, Sighting(pixel=(math.nan, 90.0))) for name in "ab"],
        lambda at_s: [sighted(at_s, "a", PLANNED_MM), sighted(at_s, "b", np.add(PLANNED_MM, [0, 30, 0]))],
        *(lambda at_s, f=f: [Frame(ns(at_s), name, Sighting(fault=f)) for name in "ab"] for f in IMAGE_FAULTS),
    ]
)
some_evidence = st.sampled_from(
    [
        pair,
        lambda at_s: pair(at_s)[:1],
        lambda at_s: pair(at_s)[1:],
        lambda at_s: [Frame(ns(at_s), "b", Sighting(fault=Hold.BLANK_IMAGE)), *pair(at_s)[:1]],
    ]
)
forward_s = st.sampled_from([1 / 15, 0.001, 0.02, 0.04, 0.25, 1.0, 3.0])
any_way_s = forward_s | st.sampled_from([0.0, -0.05, -2.0])
good_run = st.tuples(st.just(pair), st.just(1 / 15), st.integers(1, 14))
lull = st.tuples(st.sampled_from([tick, tick_with_markers]), forward_s, st.integers(1, 12))
sparse_run = st.tuples(st.just(second_of_sparse_imaging), st.just(1.0), st.integers(1, 5))
mishap = st.tuples(no_evidence | some_evidence, any_way_s, st.integers(1, 4))
anything = st.lists(good_run | lull | sparse_run | mishap, max_size=12)


def events_of(script, at_s=0.0):
    events = []
    for moment, step_s, repeats in script:
        for _ in range(repeats):
            at_s += step_s
            events += moment(at_s)
    return events


def decisions_of(script):
    return feed(new_tracker(SPARSE, forecaster=Optimist()), events_of(script))


def seen_in(decision):
    return sum(sighting.pixel is not None for sighting in decision.sightings.values())


def test_the_generated_sequences_do_open_the_gate_again_after_a_fault():
    def reopens(script):
        decisions = decisions_of(script)
        return any(Hold.RECOVERING in a.reasons and b.gate for a, b in pairwise(decisions))

    assert reopens(find(anything, reopens, settings=settings(phases=["generate"])))


@settings(max_examples=120)
@given(anything)
def test_an_open_gate_always_rests_on_a_recent_good_image(script):
    tracker, good_ns, marker_ns = new_tracker(SPARSE, forecaster=Optimist()), [], []
    for event in events_of(script):
        if isinstance(event, Frame) and event.pixels.pixel and math.isfinite(event.pixels.pixel[0]):
            good_ns.append(event.time_ns)
        if isinstance(event, MarkerSample) and math.isfinite(event.values["chest"]):
            marker_ns.append(event.time_ns)
        for decision in tracker.handle(event):
            assert decision.gate == (not decision.reasons)
            if decision.gate:
                image_age_s, marker_age_s = (
                    min(((decision.time_ns - at) / 1e9 for at in times if at <= decision.time_ns), default=math.inf)
                    for times in (good_ns, marker_ns)
                )
                bridged = image_age_s <= LIMITS.between_images_s and marker_age_s <= LIMITS.marker_age_s + 1e-6
                assert image_age_s <= LIMITS.image_age_s + 1e-6 or bridged
                assert np.isfinite([*decision.position_mm, *decision.predicted_mm, decision.margin_mm]).all()


@settings(max_examples=120)
@given(anything)
def test_after_a_fault_it_opens_only_once_two_later_exposures_were_believed(script):
    believed, was_open = math.inf, False
    for decision in decisions_of(script):
        believed += seen_in(decision) > 0
        if Hold.RECOVERING not in decision.reasons and set(decision.reasons) - {Hold.LEARNING, Hold.OUTSIDE_WINDOW}:
            believed = 0
        if decision.gate and not was_open:
            assert believed >= 2
        was_open = decision.gate


@given(anything, st.lists(st.tuples(no_evidence, any_way_s, st.integers(1, 8)), max_size=12))
def test_nothing_but_a_good_image_ends_a_fault(script, afterwards):
    tracker, events = new_tracker(SPARSE, forecaster=Optimist()), events_of(script)
    at_s = max(((event.time_ns - ns(0)) / 1e9 for event in events), default=0.0) + 0.1
    feed(tracker, [*events, ClockOff(ns(at_s))])
    assert not any(decision.gate for decision in feed(tracker, events_of(afterwards, at_s)))


@given(anything, st.data())
def test_later_events_change_no_earlier_decision_and_no_exposure_is_answered_twice(script, data):
    events = sorted(events_of(script), key=lambda event: event.time_ns)
    whole = feed(new_tracker(SPARSE, forecaster=Optimist()), events)
    answered = [decision.exposure_ns for decision in whole if decision.exposure_ns]
    assert len(set(answered)) == len(answered)
    cut_ns = data.draw(st.sampled_from(answered or [0]))
    short = feed(
        new_tracker(SPARSE, forecaster=Optimist()), [event for event in events if event.time_ns <= cut_ns + 2e6]
    )
    assert short == whole[: len(short)]


@settings(max_examples=15)
@given(anything)
def test_the_real_forecaster_survives_anything_and_the_gate_opens_again(script):
    tracker, events = warm_tracker(), events_of(script, 12.0)
    at_s = max(((event.time_ns - ns(0)) / 1e9 for event in events), default=12.0) + 0.1
    # Markers are left out: once they have appeared, the gate rightly waits for them.
    feed(tracker, [event for event in events if not isinstance(event, MarkerSample)])
    assert any(decision.gate for decision in feed(tracker, frames(at_s, at_s + 8, shallow)))
