from dataclasses import replace

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM, spot_frame, write_spot_bundle
from tidaltrack.protocol.decision import Hold, Mode
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.store import open_bundle
from tidaltrack.protocol.verdict import SessionVerdict, Verdict
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.inputs.events import ClockOff, Frame, Tick
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.runtime.tracker import open_tracker


def test_a_real_bundle_gives_a_position_from_the_first_frame(tmp_path):
    bundle, rng = open_bundle(write_spot_bundle(tmp_path / "bundle")), np.random.default_rng(0)
    frames = [
        Frame(s.ns(0), name, spot_frame(view.geometry, [4, -7, 2], rng)[view.area.window])
        for name, view in bundle.manifest.tracking.views.items()
    ]
    with open_tracker(bundle, Settings()) as tracker:
        [decision] = s.feed(tracker, frames)
    assert decision.position_mm == pytest.approx((4, -7, 2), abs=0.4)
    assert (decision.exposure_ns, decision.mode, decision.gate) == (s.ns(0), Mode.STEREO, False)
    assert decision.reasons == (Hold.LEARNING,)


def test_the_wait_for_the_first_image_is_no_fault_to_recover_from():
    decisions = s.play(s.new_tracker(), s.ticks(0, 4), s.frames(2, 4))
    assert {decision.reasons for decision in s.between(decisions, 0, 2)} == {(Hold.STALE_IMAGE,)}
    assert {decision.reasons for decision in s.between(decisions, 2, 4)} == {(Hold.LEARNING,)}


def test_a_fault_before_the_first_image_still_needs_its_recovery():
    decisions = s.play(s.new_tracker(), s.ticks(0, 4), [ClockOff(s.ns(1))], s.frames(2, 4))
    assert s.held_for(Hold.RECOVERING, s.between(decisions, 2, 2.4))
    assert s.held_for(Hold.CLOCK_OFF, s.between(decisions, 2, 2.4))


@pytest.mark.parametrize("room", [ROOM, GANTRY_ROOM], ids=["fixed", "gantry"])
def test_spare_time_changes_no_decision(tmp_path, room):
    bundle, rng = open_bundle(write_spot_bundle(tmp_path / "bundle", room)), np.random.default_rng(0)
    events = s.markers(0, 10) + s.ticks(0, 10)
    for at_s in np.arange(0, 10, 0.1):
        for name, view in bundle.manifest.tracking.views.items():
            pose = Pose(15 * at_s)
            pixels = spot_frame(view.geometry, s.shallow(at_s), rng, pose)
            events.append(Frame(s.ns(at_s), name, pixels[view.area_at(pose).window], pose))
    events.sort(key=lambda event: event.time_ns)
    with open_tracker(bundle, Settings()) as busy, open_tracker(bundle, Settings()) as idle:
        expected, decisions = s.feed(busy, events), []
        for event in events:
            decisions += idle.handle(event)
            idle.use_spare_time()
    assert decisions == expected
    assert decisions[-1].predicted_mm


@pytest.mark.parametrize("lead_ms", [100, 400, 1000])
def test_the_gate_is_for_where_the_tumour_will_be(lead_ms):
    decisions = s.play(s.new_tracker(Settings(lead_ms=lead_ms)), s.frames(0, 24, s.breathing), s.markers(0, 24))
    decisions = s.between(decisions, 16, 24)
    off_plan_mm = np.array([np.linalg.norm(s.breathing(s.seconds(d) + lead_ms / 1000) - PLANNED_MM) for d in decisions])
    gate = np.array([decision.gate for decision in decisions])
    assert off_plan_mm[gate].max() < 3.3
    assert gate[off_plan_mm < 3].mean() > 0.8


@pytest.mark.parametrize(("half_widths_mm", "opens"), [((2, 8, 2), True), ((8, 2, 2), False)])
def test_a_box_window(half_widths_mm, opens):
    tracker = s.new_tracker(Settings(window=Window(half_widths_mm=half_widths_mm)))
    assert s.play(tracker, s.frames(0, 8, lambda at_s: s.shallow(at_s) - [0, 5, 0]))[-1].gate == opens


@pytest.mark.parametrize(
    ("p95_mm", "false_sightings", "within_2mm", "opens"),
    [
        (1.2, 0.1, 0.95, True),
        (2.5, 0, 0.95, False),
        (0.5, 0.3, 0.95, False),
        (1.2, 0.1, 0.5, True),
        (1.2, 0.1, 0.2, False),
        (1.2, 0.1, None, False),
    ],
)
def test_a_model_that_cannot_gate_tracks_and_holds_the_beam(p95_mm, false_sightings, within_2mm, opens):
    verdict = Verdict(False, 0.7, 0.4, p95_mm, false_sightings)
    sessions = within_2mm and SessionVerdict(within_2mm, 0, {})
    last = s.play(s.new_tracker(verdict=verdict, sessions=sessions), s.frames(0, s.WARM_S))[-1]
    assert last.position_mm
    assert last.reasons == (() if opens else (Hold.MISLEADING_VIEW,))


def test_with_no_input_it_holds():
    assert s.held_for(Hold.STALE_IMAGE, s.play(s.new_tracker(), s.ticks(0, 1)))


def test_when_images_stop_it_holds_however_good_the_markers():
    decisions = s.play(s.warm_tracker(with_markers=True), s.markers(12, 14), s.ticks(12, 14))
    assert s.all_open(s.between(decisions, 12, 12.2))
    assert s.held_for(Hold.STALE_IMAGE, s.between(decisions, 12.25, 14))


@pytest.mark.parametrize("ticks", [[], s.ticks(12, 45)], ids=["from files", "live"])
def test_after_a_pause_it_finds_the_tumour_again(ticks):
    decisions = s.between(s.play(s.warm_tracker(s.breathing), s.frames(38, 45, s.breathing), ticks), 38, 45)
    assert decisions[0].position_mm == pytest.approx(s.breathing(38), abs=0.4)
    assert s.held_for(Hold.STALE_IMAGE, s.between(decisions, 38, 38.5))
    assert s.all_open(s.between(decisions, 43.4, 44))


def arriving_late(delay_s, latency_ms=20):
    tracker = s.new_tracker(Settings(latency_ms=latency_ms))
    s.play(tracker, s.frames(0, 12, s.breathing))
    arrivals = [(frame.time_ns + delay_s * 1e9, frame) for frame in s.frames(12, 20, s.breathing)]
    arrivals += [(tick.time_ns, tick) for tick in s.ticks(12, 20)]
    return s.feed(tracker, [event for _, event in sorted(arrivals, key=lambda each: each[0])])


def test_frames_that_arrive_behind_the_ticks_give_the_same_gate_without_chatter():
    decisions = arriving_late(0.09, latency_ms=90)
    on_time = s.play(s.warm_tracker(s.breathing), s.frames(12, 20, s.breathing))
    answers = [decision for decision in decisions if decision.exposure_ns]
    assert [(d.position_mm, d.predicted_mm) for d in answers] == [(d.position_mm, d.predicted_mm) for d in on_time]
    assert np.count_nonzero(np.diff([decision.gate for decision in decisions])) == 4
    assert np.diff([decision.time_ns for decision in decisions]).min() >= 0


@pytest.mark.parametrize("late_s", [0.1, 0.2])
def test_frames_that_come_later_than_the_lead_allows_for_take_the_beam_no_further(late_s):
    frames = [replace(each, late_ns=round((0.02 + late_s) * 1e9)) for each in s.frames(12, 24, s.breathing)]
    acted_s = [s.seconds(each) + late_s + 0.4 for each in s.play(s.warm_tracker(s.breathing), frames) if each.gate]
    assert len(acted_s) > 50
    assert max(np.linalg.norm(s.breathing(at_s) - PLANNED_MM) for at_s in acted_s) < 3.3


def test_frames_that_arrive_too_late_hold():
    assert s.held_for(Hold.STALE_IMAGE, s.between(arriving_late(0.4), 12.3, 20))


@pytest.mark.parametrize("at_s", [11.0, 12 - 1 / 15], ids=["earlier", "repeated"])
def test_a_frame_from_the_past_holds_and_is_not_used(at_s):
    decisions = s.feed(s.warm_tracker(), s.frames(at_s, at_s + 0.01) + s.frames(12, 13))
    assert (decisions[0].exposure_ns, decisions[0].reasons) == (None, (Hold.TIME_BACKWARDS,))
    assert s.held_for(Hold.TIME_BACKWARDS, s.between(decisions, 12, 12.5))
    assert decisions[-1].gate


@pytest.mark.parametrize("step_s", [0.01, 3600])
def test_a_clock_that_is_set_back_holds_and_then_tracking_goes_on(step_s):
    tracker, at_s = s.warm_tracker(), 12 - step_s
    before, after = s.feed(tracker, [Tick(s.ns(12)), Tick(s.ns(at_s))])
    assert before.gate
    assert s.held_for(Hold.TIME_BACKWARDS, [after])
    assert after.time_ns == s.ns(at_s)
    assert s.play(tracker, s.frames(at_s + 0.1, at_s + 6))[-1].gate


def test_a_senders_wrong_clock_holds_at_once():
    assert [decision.reasons for decision in s.warm_tracker().handle(ClockOff(s.ns(12)))] == [(Hold.CLOCK_OFF,)]


def test_a_forecast_that_is_not_a_number_holds_and_is_not_published():
    class Broken(Forecaster):
        def forecast(self, time_s, ahead_s):
            return Forecast(np.array(PLANNED_MM), np.array(PLANNED_MM), np.nan, False)

    [decision] = s.play(s.new_tracker(forecaster=Broken(0.4)), s.frames(0, 0.01))
    assert (decision.reasons, decision.uncertainty_mm) == ((Hold.NOT_A_NUMBER,), None)


def test_cutting_the_inputs_short_changes_no_earlier_decision():
    streams = s.frames(12, 15, s.breathing, "a"), s.frames(12, 13, s.breathing, "b"), s.markers(12.005, 15)
    whole = s.play(s.warm_tracker(s.breathing, with_markers=True), *streams)
    for cut_s in (12.4, 13.6, 14.0):
        short = ([event for event in stream if event.time_ns <= s.ns(cut_s)] for stream in streams)
        assert s.play(s.warm_tracker(s.breathing, with_markers=True), *short) == s.between(whole, 12, cut_s + 0.001)


def test_a_late_partner_is_evidence_but_gets_no_second_answer():
    a, b = s.frames(0, 0.01)
    alone, _, joined = s.feed(s.new_tracker(), [a, Tick(s.ns(0.04)), b])
    assert (alone.exposure_ns, alone.position_mm) == (s.ns(0), None)
    assert (joined.exposure_ns, joined.mode) == (None, Mode.STEREO)
