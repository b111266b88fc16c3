"""Faulty sessions with known answers: each figure is right, or unknown with a reason."""

import csv
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.live import until
from tests.runtime import scene
from tests.workbench.evaluate.made import LEAD_S, Made
from tests.workbench.evaluate.test_report import report, save_track
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.dose import Basis, Dose
from tidaltrack.protocol.messages import Beam, Counters, Published
from tidaltrack.runtime.inputs.events import ClockOff
from tidaltrack.runtime.recording.items import Closing
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.workbench.evaluate.course import Session
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.files.track import Setup, read_track, write_track

DOSE = Dose(0.02, Basis.STATED)


def session(path, windows=False):
    return Session.of(read_history(path), windows)


def said(session):
    return {finding.kind: finding.text for finding in session.findings}


def both(made, folder):
    return session(made.track(folder / "track.csv")), session(made.recording(folder / "session.mcap"))


def every(seconds, lasting_s, hold=Hold.BLANK_IMAGE, first_s=5):
    return tuple((start_s, start_s + lasting_s, hold) for start_s in np.arange(first_s, 60, seconds))


@pytest.mark.parametrize("latency_s", [0.012, 0.1])
def test_a_clean_session_has_no_finding_and_its_track_and_recording_agree(tmp_path, latency_s):
    made = Made(latency_s=latency_s)
    farthest_mm = np.linalg.norm(made.offset_mm(made.gate_s()[:-1, 1] + LEAD_S), axis=1).max()
    for each in both(made, tmp_path):
        assert each.findings == []
        assert each.figures.delivery.distance_mm.worst == pytest.approx(farthest_mm, abs=0.03)
        assert each.figures.duty_cycle == pytest.approx(made.beam_s() / 60, abs=0.002)


def test_a_tumour_that_runs_on_between_two_good_decisions_is_named_but_is_no_breach(tmp_path):
    made = Made(rate_hz=4, breath_mm=40, period_s=3)
    found = session(save_track(tmp_path, (each for _, each in made.decisions() if each.exposure_ns)))
    assert found.figures.delivery.distance_mm.worst > 6  # 1.1 mm at the last open decision, and 6.3 mm at the next
    assert "overrun" in said(found)
    assert found.figures.delivery.far_outside_s == 0


def test_faults_are_at_a_glance_without_their_recovery(tmp_path):
    for each in both(Made(faults=((12, 18, Hold.FROZEN_IMAGE), (32, 39, Hold.BLANK_IMAGE))), tmp_path):
        assert said(each)["faults"] == (
            "Faults held the beam for 13.0 s, 21.7% of the session, in 2 events: blank image 7.0 s, frozen image 6.0 s."
        )
        assert "for 0.9 s with no known position" in said(each)["unknown_position"]  # the beam runs on for one lead


@pytest.mark.parametrize("period_s", [3.7, 4])
def test_breath_and_drift_are_right_with_images_blank_half_the_time(tmp_path, period_s):
    for each in both(Made(period_s=period_s, faults=every(10, 5), drift_mm_per_min=(0, 0, 1.5)), tmp_path):
        assert each.figures.motion.period_s == pytest.approx(period_s, abs=0.05)
        assert each.figures.motion.drift.slope_mm_per_min == pytest.approx((0, 0, 1.5), abs=0.1)


def test_gaps_that_hide_every_inhalation_leave_the_breath_unknown(tmp_path):
    lines, _ = report(Made(faults=every(4, 2, first_s=1)).track(tmp_path / "track.csv"))
    assert "Breath: – (too few whole breaths were seen between the gaps)" in lines
    assert "Baseline drift: – (too few whole breaths" in lines
    assert "The range of motion is not known" in (tmp_path / "track.html").read_text()


def test_the_machines_beam_is_judged_and_not_the_gate(tmp_path):
    lines, _ = report(Made(beam=((20, 40),)).recording(tmp_path / "session.mcap"))
    assert "Duty cycle: 33.3% (the machine's beam was on for 20.0 s of 60.0 s)" in lines
    # 10 sin⁴ is over 3 mm for 47.0% of a breath, and over 5 mm for 36.4%.
    assert "Machine's beam outside the window: 47.0% (at most 10.0 mm from the plan)" in lines
    assert "The beam was on for 7.3 s with the tumour more than 2 mm outside" in lines


@pytest.mark.parametrize(("on_ms", "off_ms"), [(1490, 340), (100, 700), (2000, 100)])
def test_the_beam_follows_the_gate_by_the_delays_that_were_set(tmp_path, on_ms, off_ms):
    made = Made(seconds=19, settings=Settings(beam_on_ms=on_ms, beam_off_ms=off_ms))
    for each in both(made, tmp_path):
        assert (each.figures.beam_on_ms, each.figures.beam_off_ms) == (on_ms, off_ms)
        assert each.figures.delivery.beam_s == pytest.approx(made.beam_s(), abs=0.1)
        assert each.figures.duty_cycle == pytest.approx(made.beam_s() / 19, abs=0.006)


def test_sparse_images_are_judged_from_a_recording_and_a_track_says_that_it_cannot(tmp_path):
    made = Made(rate_hz=1)
    track, recording = both(made, tmp_path)
    farthest_mm = np.linalg.norm(made.offset_mm(made.gate_s()[:-1, 1] + LEAD_S), axis=1).max()
    assert recording.figures.delivery.distance_mm.worst == pytest.approx(farthest_mm, abs=0.03)
    assert list(said(recording)) == ["from_markers"]
    assert {"duty_cycle", "outside"} <= track.unknown.keys()
    assert list(said(track)) == ["sparse_track"]


@pytest.mark.parametrize("forward_s", [3, 365 * 86400])
def test_a_clock_that_is_set_forward_changes_no_figure_and_is_named(tmp_path, forward_s):
    steady = Made(seconds=20, beam=tuple(Made(seconds=20).gate_s()[:-1] + LEAD_S))
    right = session(steady.recording(tmp_path / "steady.mcap")).figures
    found = session(replace(steady, set_back=(8.02, -forward_s)).recording(tmp_path / "stepped.mcap"))
    assert list(said(found)) == ["clock_step"]
    assert f"set forward by {forward_s:.1f} s at 8.1 s" in said(found)["clock_step"]
    assert found.figures.duty_cycle == pytest.approx(right.duty_cycle, abs=0.001)
    assert found.figures.delivery.distance_mm.mean == pytest.approx(right.delivery.distance_mm.mean, abs=0.01)


def test_a_daemon_that_stalls_is_no_step_of_the_clock_and_its_dose_is_not_whole(tmp_path):
    made = Made(seconds=10, dose=DOSE, dropped=((4, 7),))
    recorder = Recorder(tmp_path / "session.mcap", made.opening())
    for item in read_recording(made.recording(tmp_path / "awake.mcap")).items(["decision", "frame", "dropped_frame"]):
        if not (isinstance(item, Published) and made.ns(4) <= item.sent_ns < made.ns(7)):
            recorder.add(item)
    recorder.add(Closing(counters=Counters()))
    recorder.close()
    found = session(tmp_path / "session.mcap")
    assert found.figures.duration_s == pytest.approx(10, abs=0.01)
    assert {"silence", "dropped"} <= said(found).keys() - {"clock_step"}
    assert found.figures.imaging_dose.words == "at least 6.00 mGy"


def test_a_day_without_images_in_a_track_does_not_coarsen_the_beams_figures(tmp_path):
    made = [each for _, each in Made(seconds=10).decisions()]
    later = [each for _, each in Made(seconds=10, day=1).decisions()]
    once, twice = (session(save_track(tmp_path, each)).figures.delivery for each in (made, made + later))
    assert twice.beam_s == pytest.approx(2 * once.beam_s, abs=0.03)
    assert twice.distance_mm.mean == pytest.approx(once.distance_mm.mean, abs=0.01)


def test_dropped_exposures_are_named_and_are_no_faults_in_a_track_or_a_recording(tmp_path):
    dropped = tuple((start_s + 0.01, start_s + 0.14) for start_s in range(1, 19))  # two each
    made = Made(seconds=20, dose=DOSE, dropped=dropped, faults=((9.5, 11.5, Hold.BLANK_IMAGE),))
    track, recording = both(made, tmp_path)
    for each in (track, recording):
        assert each.figures.faults.count == 1
        assert (each.figures.exposures.count, each.figures.exposures.located) == (300, 300 - 36 - 26)
        assert said(each)["dropped"].startswith("The daemon dropped 36 of 300 exposures (12.0%), at 1.1 s, 2.1 s,")
        assert each.figures.imaging_dose.total_mgy == pytest.approx(600 * DOSE.mgy)
    assert track.figures.duty_cycle == pytest.approx(recording.figures.duty_cycle, abs=0.01)


def test_a_live_track_notes_a_decision_that_expired(tmp_path):
    with write_track(tmp_path / "track.csv", ["a", "b"], None, None) as track:
        for time_s, decision in Made(seconds=2, breath_mm=0).decisions():
            if not 1.05 < time_s < 1.25:
                track.add(decision, 1e-3 if decision.exposure_ns else None)
    closed_s = read_track(tmp_path / "track.csv").closed_after_s
    assert closed_s[np.isfinite(closed_s)] == pytest.approx([0.04 + 0.15])  # the last tick's lifetime


@pytest.mark.parametrize("fault_s", [(), ((8, 11, Hold.COUGH),)])
def test_a_beam_that_follows_is_judged_by_its_own_permit_and_not_by_the_window(tmp_path, fault_s):
    def switch(time_ns, on):
        return Beam(time_ns=time_ns, on=on, following=on)

    path = Made(seconds=20, beam=((5, 15),), faults=fault_s).recording(tmp_path / "session.mcap", switch)
    lines, rows = report(path)
    assert "Duty cycle: 50.0%" in lines
    assert "The beam followed the tumour for 10.0 s" in lines
    assert "outside the window" not in lines
    assert "May follow" in rows
    unpermitted_s = 3 + 0.5 - LEAD_S if fault_s else 0  # the cough and its recovery, less the time to go off
    assert session(path).figures.unpermitted_beam.total_s == pytest.approx(unpermitted_s, abs=0.05)


def tracked(folder, path, seconds, **settings):
    """By the real core."""
    settings = Settings(**settings)
    with write_track(
        folder / "track.csv", ["a", "b"], None, Setup.of(Made(settings=settings).opening().loaded())
    ) as track:
        for decision in scene.play(scene.new_tracker(settings), scene.frames(0, seconds, path, rate_hz=8)):
            track.add(decision)
    return folder / "track.csv"


def test_a_patient_who_moves_off_the_plan_and_comes_back_is_named(tmp_path):
    def away(time_s):
        return scene.breathing(time_s) + np.array([np.interp(time_s, [14, 16, 36, 38], [0, 5, 5, 0]), 0, 0])

    found = session(tracked(tmp_path, away, 60))
    assert math.hypot(*found.figures.motion.last_correction_mm) < 1
    assert re.match(
        r"The patient was [45]\.\d mm off the plan at [23]\d.* held as off the plan for", said(found)["off_plan"]
    )
    assert "moved by up to x +4." in said(found)["drift"]


@pytest.mark.parametrize(
    ("shift_mm", "delays"), [((4, -3, 2), {}), ((0, 0, 0), {"beam_on_ms": 550, "beam_off_ms": 350})]
)
def test_another_window_gives_about_what_a_real_run_with_it_does(tmp_path, shift_mm, delays):
    def duty_cycles(radius_mm):
        path = tracked(
            tmp_path, lambda at_s: scene.breathing(at_s) + shift_mm, 26, window=Window(radius_mm=radius_mm), **delays
        )
        return {each.window.radius_mm: each.duty_cycle for each in session(path, windows=True).figures.windows}

    narrow, wide = duty_cycles(3), duty_cycles(7)
    assert wide[7] > max(0.15, narrow[3] + 0.08)
    assert (narrow[7], wide[3]) == pytest.approx((wide[7], narrow[3]), abs=0.03)


def test_a_long_wait_after_the_gate_has_opened_is_a_finding(tmp_path):
    def waiting(time_s, decision):
        return structs.replace(decision, gate=False, reasons=(Hold.UNCONFIRMED,)) if time_s >= 15 else decision

    found = session(save_track(tmp_path, (waiting(*each) for each in Made(seconds=20).decisions())))
    assert said(found)["unconfirmed"].startswith("The beam was held for 5.0 s, 25.0% of the session. Waiting for")


def test_a_clock_that_is_set_back_loses_no_exposure_and_is_named(tmp_path):
    steady = Made(beam=tuple(Made().gate_s()[:-1] + LEAD_S))
    right = session(steady.recording(tmp_path / "steady.mcap")).figures
    for each in both(replace(steady, set_back=(30.02, 10)), tmp_path):
        assert list(said(each)) == ["clock_step"]
        assert "clock was set back by 10.0 s at 30.1 s" in said(each)["clock_step"]
        assert each.figures.exposures.count == 900
        assert each.figures.delivery.distance_mm.worst == pytest.approx(right.delivery.distance_mm.worst, abs=0.05)


@pytest.mark.parametrize(
    "switch",
    [
        lambda time_ns, on: Beam(time_ns=time_ns // 10**6, on=on),
        lambda time_ns, on: ClockOff(time_ns, "beam", on),
    ],
    ids=["recorded in milliseconds", "refused by the daemon"],
)
def test_a_beam_with_a_wrong_stamp_still_counts(tmp_path, switch):
    found = session(Made(beam=((30, 32.4),), faults=((28, 35, Hold.COUGH),)).recording(tmp_path / "s.mcap", switch))
    assert "reported on for 2.4 s with the gate closed" in said(found)["unpermitted_beam"]
    assert "wrong on 2 of the beam messages" in said(found)["beam_clock"]


@pytest.mark.parametrize(
    ("period_s", "on_ms", "off_ms", "named"),
    [(4, 1490, 340, ["on", "off"]), (4, 85, 45, ["on", "off"]), (4, 410, 395, []), (2, 700, 400, ["on"])],
)
def test_both_delays_are_measured(tmp_path, period_s, on_ms, off_ms, named):
    made = Made(period_s=period_s)
    beam = made.gate_s()[1:-1] + np.array([on_ms, off_ms]) / 1000
    beam += np.random.default_rng(0).normal(0, 0.005, beam.shape)
    beam[0, 0] += 0.4  # staff start the beam with the gate already open
    found = session(replace(made, beam=tuple(beam)).recording(tmp_path / "session.mcap"))
    delays = found.figures.beam_on_delay, found.figures.beam_off_delay
    assert [each.measured_ms.median for each in delays] == pytest.approx([on_ms, off_ms], abs=5)
    assert [name for name in ("on", "off") if f"beam_{name}_delay" in said(found)] == named
    assert "unpermitted_beam" not in said(found)


def test_a_beam_that_does_not_follow_the_gate_has_no_delay(tmp_path):
    beam = np.sort(np.random.default_rng(0).uniform(0, 60, 30)).reshape(-1, 2)
    figures = session(Made(beam=tuple(beam)).recording(tmp_path / "session.mcap")).figures
    assert math.isnan(figures.beam_on_delay.measured_ms.median)
    assert math.isnan(figures.beam_off_delay.measured_ms.median)


def test_a_damaged_recording_gives_what_came_before_and_says_what_is_lost(tmp_path):
    made = Made(seconds=10)
    recorder = Recorder(path := tmp_path / "session.mcap", made.opening())
    for step, (_, decision) in enumerate(made.decisions()):
        recorder.add(made.published(decision))
        if step == 150:
            until(lambda: sum(1 for _ in read_recording(path).decisions()) == 151)
            whole_bytes = path.stat().st_size
    recorder.close()
    path.write_bytes(path.read_bytes()[:whole_bytes].ljust(path.stat().st_size, b"\0"))
    found = session(path)
    assert found.figures.exposures.count == 76
    assert "The recording is damaged" in said(found)["note"]


def test_a_breath_that_is_not_the_planned_one_is_named_and_is_no_set_up_error(tmp_path):
    def held(time_s):
        return scene.breathing(min(time_s, 14))

    found = said(session(tracked(tmp_path, held, 40)))
    assert "not the planned one" in found["wrong_breath"]
    assert "off_plan" not in found


def test_a_beam_in_the_frames_files_is_judged_by_the_tumour_and_not_by_the_gate(tmp_path):
    with Made(seconds=20).track(path := tmp_path / "track.csv").open() as file:
        rows = list(csv.DictReader(file))
    with path.open("w") as file:
        writer = csv.DictWriter(file, [*dict.fromkeys([*rows[0], "beam_on"])])
        writer.writeheader()
        writer.writerows(row | {"beam_on": int(135 <= number < 165)} for number, row in enumerate(rows))
    found = session(path)
    assert found.figures.machine_beam.total_s == pytest.approx(2, abs=0.01)  # over an inhalation
    assert list(said(found)) == ["breach"]
    assert (found.figures.unpermitted_beam, found.figures.beam_on_delay) == (None, None)
    report(path)


def test_a_daemon_without_its_room_is_not_reported_to_have_allowed_a_beam(tmp_path):
    live, dry = both(Made(seconds=20, lacks=(Hold.NO_ROOM,)), tmp_path)
    assert dry.figures.duty_cycle == pytest.approx(live.figures.duty_cycle, abs=0.002)
    assert said(dry)["dry_run"].startswith("The daemon has no room file.")
    report(tmp_path / "session.mcap")
    assert "<h1>Session report: a dry run, with no beam" in (tmp_path / "session.html").read_text()


def test_a_replay_shows_what_the_gate_would_have_said_and_is_marked(tmp_path):
    live = session(Made().track(tmp_path / "live.csv")).figures
    for each in both(Made(replay=True), tmp_path):
        assert each.figures.duty_cycle == pytest.approx(live.duty_cycle, abs=0.002)
        assert list(said(each)) == ["replay"]
    assert read_track(tmp_path / "track.csv").setup.replay
    report(tmp_path / "track.csv")
    assert "<h1>Session report: a replay" in (tmp_path / "track.html").read_text()


@st.composite
def sessions(draw):
    between_s = draw(st.floats(3, 30))
    holds = st.sampled_from([Hold.BLANK_IMAGE, Hold.FROZEN_IMAGE, Hold.STALE_IMAGE])
    faults = every(between_s, between_s * draw(st.floats(0.2, 0.7)), draw(holds), draw(st.floats(2, 20)))
    return Made(
        seconds=50,
        rate_hz=draw(st.sampled_from([1, 5, 7, 15])),
        period_s=draw(st.floats(2.5, 6.5)),
        breath_mm=draw(st.floats(4, 20)),
        drift_mm_per_min=(draw(st.floats(-2, 2)), draw(st.floats(-1, 1)), 0),
        faults=tuple(each for each in faults if each[1] < 48) if draw(st.integers(0, 4)) else (),
        set_back=(draw(st.floats(3, 45)), draw(st.sampled_from([0, 2, 3600]))),
    )


@settings(max_examples=40, phases=[Phase.generate])
@given(sessions(), st.booleans())
def test_every_figure_is_right_or_unknown(tmp_path_factory, made, recorded):
    folder = tmp_path_factory.mktemp("made")
    found = session(made.recording(folder / "session.mcap") if recorded else made.track(folder / "track.csv"))
    figures, motion, delivery, step_s = found.figures, found.figures.motion, found.figures.delivery, 1 / made.rate_hz

    def right_or_unknown(name, value, true, within):
        assert (value != value) == (name in found.unknown)
        assert name in found.unknown or value == pytest.approx(true, abs=within), name

    assert figures.exposures.count == sum(each.exposure_ns is not None for _, each in made.decisions())
    right_or_unknown("period", motion.period_s, made.period_s, 0.05 * made.period_s)
    slope = motion.drift.slope_mm_per_min if motion.drift else math.nan
    right_or_unknown("drift", slope, made.drift_mm_per_min, 0.5)
    true_mm = np.percentile(made.offset_mm(np.arange(0, 50, 0.01)), [5, 95], axis=0)
    right_or_unknown("range", motion.range_mm, np.linalg.norm(np.diff(true_mm, axis=0)), 0.1 * made.breath_mm + 0.3)
    gate_s = made.gate_s()
    right_or_unknown("duty_cycle", figures.duty_cycle, made.beam_s() / 50, 0.02)
    if recorded or made.rate_hz > 1:
        assert figures.faults.count == len(made.faults)
        lost_s = sum(end_s - start_s for start_s, end_s, _ in made.faults)
        assert figures.faults.total_s == pytest.approx(lost_s, abs=len(made.faults) * step_s + 0.05)
    if "outside" not in found.unknown:
        time_s = np.concatenate([np.arange(*span, 0.002) for span in gate_s + LEAD_S])
        distance_mm = np.linalg.norm(made.offset_mm(time_s[time_s < 50 - step_s]), axis=1)
        outside_s, slack_s = 0.002 * (distance_mm > 3).sum(), 0.02 * len(gate_s)
        assert delivery.outside_s - slack_s <= outside_s <= delivery.outside_s + delivery.unknown_s + slack_s
        assert delivery.distance_mm.worst <= distance_mm.max() + 0.5
        assert delivery.unknown_s or delivery.distance_mm.worst >= distance_mm.max() - 0.5
    if not made.faults and (recorded or made.rate_hz > 1):
        assert not found.unknown.keys() & {"period", "drift", "range", "duty_cycle", "outside"}
