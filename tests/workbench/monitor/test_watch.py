import time

import numpy as np
import pytest
from msgspec.structs import replace

from tests.workbench.monitor.feed import TURNING, VIEW, preview, published, status
from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.holds import DRY_RUN, Kind
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.window import Window
from tidaltrack.workbench.monitor.banner import banner
from tidaltrack.workbench.monitor.couch import correction
from tidaltrack.workbench.monitor.faults import FaultLog
from tidaltrack.workbench.monitor.history import History
from tidaltrack.workbench.monitor.pictures import guides
from tidaltrack.workbench.monitor.watch import Watch

MS = 1_000_000
SEEN = {"a": Sighting(pixel=(40.5, 90.5), confidence=0.99, outline_px=((30.5, 90.5), (50.5, 80.5)))}


@pytest.mark.parametrize(
    ("now_ms", "heard_ago_ms", "state", "good_for_ms", "words"),
    [
        (1040, 10, "open", 110, "may be on"),
        (1150, 120, "open", 0, "may be on"),  # which the page shows as not confirmed
        (1200, 10, "open", -50, "may be on"),
        (2200, 10, "silent", 0, "arrive already expired"),
        (900, 10, "silent", 0, "clock is ahead"),
        (1000, 100, "open", 50, "may be on"),  # the wall clock was set back
        (1040, 2000, "silent", 0, "2 s ago"),
    ],
)
def test_an_open_gate_is_shown_only_for_the_rest_of_its_life(now_ms, heard_ago_ms, state, good_for_ms, words):
    shown = banner(published(time_ns=1000 * MS, gate=True), now_ms * MS, heard_ago_ms * MS)
    assert (shown.state, shown.good_for_ms) == (state, good_for_ms)
    assert words in shown.words


def test_a_fault_comes_before_a_routine_hold_and_any_reason_beats_the_gate():
    shown = banner(published(time_ns=0, reasons=(Hold.OUTSIDE_WINDOW, Hold.COUGH)), 0, 0)
    assert (shown.state, shown.words) == ("fault", f"{Hold.COUGH.words}. {Hold.OUTSIDE_WINDOW.words}.")
    assert banner(published(time_ns=0, gate=True, reasons=(Hold.LEARNING,)), 0, 0).state == "held"


def test_an_unreadable_message_cancels_the_decision_before_it():
    watch = Watch("here")
    watch.add(published(gate=True))
    watch.add_unreadable("it is of protocol version 2")
    shown = watch.banner()["banner"]
    assert shown.state == "silent"
    assert "version 2" in shown.words


@pytest.mark.parametrize(("later_ms", "position", "outline"), [(1, (10, 30), [(5, 30), (15, 25)]), (67, None, [])])
def test_an_outline_is_drawn_only_on_the_image_that_it_was_found_in(later_ms, position, outline):
    watch = Watch("here")
    for message in published(exposure_ns=1000 * MS, sightings=SEEN), status(), preview((1000 + later_ms) * MS):
        watch.add(message)
    picture = watch.update(0)["pictures"]["a"]
    assert (picture.position, picture.outline, len(picture.grey)) == (position, outline, 60 * 80)


def test_a_lone_view_gets_its_outline_though_its_preview_comes_first():
    watch = Watch("here")
    for message in published(), status(), preview(1000 * MS):
        watch.add(message)
    shown = watch.update(0)
    watch.add(published(exposure_ns=1000 * MS, sightings=SEEN))
    assert watch.update(shown["serial"])["pictures"]["a"].position == (10, 30)


def test_an_image_that_waits_for_its_result_leaves_the_last_one_up_but_not_for_long():
    watch = Watch("here")
    for message in published(exposure_ns=1000 * MS, sightings=SEEN), status(), preview(1000 * MS), preview(1100 * MS):
        watch.add(message)
    assert watch.update(0)["pictures"]["a"].time_s == 1
    watch.add(preview(1200 * MS))
    assert watch.update(0)["pictures"]["a"].time_s == 1.2


def test_nothing_of_one_session_is_shown_in_the_next():
    watch = Watch("here")
    for message in published(exposure_ns=MS, sightings=SEEN, reasons=(Hold.COUGH,)), status(), preview(MS):
        watch.add(message)
    for message in published("second", Identity("OTHER", "", "GTV")), status("first"), preview(MS, "first"):
        watch.add(message)
    assert "setup" not in watch.update(0)
    watch.add(status("second"))
    update = watch.update(0)
    assert (update["identity"].patient_id, update["pictures"], update["faults"], len(update["samples"])) == (
        "OTHER",
        {},
        [],
        1,
    )


@pytest.mark.parametrize(("window_mm", "half_cells"), [(4.0, (5, 5)), ((2.0, 4.0, 1.0), (2.5, 5))])
def test_the_window_is_drawn_at_its_offset_from_the_planned_position(window_mm, half_cells):
    drawn = guides(VIEW.geometry, VIEW.area, (8, 6, 0), Window.of(window_mm, (0, -2, 0)))
    low, high = np.min(drawn.window, axis=0), np.max(drawn.window, axis=0)
    assert (low + high) / 2 == pytest.approx([45.5 + 10, 32.5 - 5], abs=0.03)
    assert (high - low) / 2 == pytest.approx(half_cells, abs=0.03)
    assert drawn.axes == {"x": (1, 0), "y": (0, -1)}


def test_a_turning_view_is_drawn_for_the_pose_and_the_area_of_each_image():
    watch = Watch("here")
    watch.add(published(exposure_ns=MS, sightings=SEEN))
    watch.add(status(view=TURNING, planned_mm=(0, 4, 8)))
    watch.add(preview(MS, left_px=30, gantry_deg=-270, isocentre_px=(113.5, 95.5)))
    update = watch.update(0)
    shown = update["pictures"]["a"]
    # At 90° the source is at +x and the columns run down the room. The area is 5 cells on, and the flex 1 back.
    assert np.mean(shown.guides.window, axis=0) == pytest.approx([45.5 - 10 - 5 + 1, 32.5 - 5], abs=0.03)
    assert shown.guides.axes == {"y": (0, -1), "z": (-1, 0)}
    assert (shown.gantry_deg, shown.position) == (90, (5, 30))
    assert update["setup"]["views"]["a"].sectors == ["trackable", "weak", "blind", "off_panel"]


@pytest.mark.parametrize(("gantry_deg", "sightings"), [(None, {}), (40, {"a": Sighting(fault=Hold.WRONG_ANGLE)})])
def test_no_window_is_drawn_for_an_angle_that_is_not_believed(gantry_deg, sightings):
    watch = Watch("here")
    watch.add(published(exposure_ns=MS, sightings=sightings))
    watch.add(status(view=TURNING))
    watch.add(preview(MS, gantry_deg=gantry_deg))
    assert watch.update(0)["pictures"]["a"].guides is None


@pytest.mark.parametrize(
    ("hold", "state"),
    [
        (Hold.DEPTH_UNKNOWN, "held"),
        (Hold.BLIND_SECTOR, "held"),
        (Hold.OUT_OF_VIEW, "held"),
        (Hold.WRONG_ANGLE, "fault"),
    ],
)
def test_what_a_sound_arc_brings_is_no_fault(hold, state):
    reasons = (hold,) if hold is Hold.DEPTH_UNKNOWN else (Hold.STALE_IMAGE, hold)  # as the tracker gives them
    message, log = published(time_ns=0, reasons=reasons, sightings={"a": Sighting(fault=hold)}), FaultLog()
    log.add(message, True, 0.3)
    assert (banner(message, 0, 0).state, bool(log.entries(0))) == (state, state == "fault")


@pytest.mark.parametrize(("bound_mm", "in_doubt"), [(4.3, True), (1.2, False)])
def test_a_turning_views_position_is_in_doubt_until_depth_is_known(bound_mm, in_doubt):
    watch = Watch("here")
    watch.add(published(mode=Mode.GANTRY, position_mm=(0, 0, 0), position_uncertainty_mm=bound_mm))
    watch.add(published(mode=Mode.GANTRY))  # a tick
    watch.add(status(view=TURNING))
    update = watch.update(0)
    bound = next(each for each in update["readouts"] if each.label == "Position bound")
    assert (bound.value, bound.warn, update["samples"][0].in_3d) == (f"{bound_mm} mm", in_doubt, not in_doubt)


@pytest.mark.parametrize("mode", [Mode.STEREO, Mode.GANTRY])
def test_the_figures_cover_the_last_30_seconds(mode):
    history = History()
    for step in range(401):  # the tumour climbs 1 mm a second; the forecast is 0.5 mm off, but far worse at first
        time_s = step / 10
        decision = Decision(
            time_ns=step * 100 * MS,
            sightings=SEEN,
            mode=mode,
            position_uncertainty_mm=1.0,
            position_mm=(0, time_s, 0),
            predicted_mm=(0.3 if step > 50 else 9, time_s + 0.4, -0.4),
            gate=step >= 325,
        )
        history.add(step, decision)
    assert history.forecast_error_mm(0.4) == pytest.approx(0.5)
    assert history.duty_cycle(0.4, 0.4) == pytest.approx(0.25)


@pytest.mark.parametrize(("ratio", "value", "warn"), [(0.9, "90%", False), (0.8, "80%", True), (None, "–", False)])
def test_a_lasting_change_of_size_is_a_warning(ratio, value, warn):
    watch = Watch("here")
    for step in range(60):
        watch.add(published(time_ns=step * 100 * MS, sightings={"a": Sighting(pixel=(1, 2), size_ratio=ratio)}))
    watch.add(status())
    size = next(each for each in watch.update(0)["readouts"] if each.label == "Tumour size")
    assert (size.value, size.warn) == (value, warn)


@pytest.mark.parametrize(
    ("exhale_direction", "moves"),
    [
        ((0, 1, -0.3), ["2.0 mm to their left", "5.0 mm towards the head"]),  # head first, supine
        ((0, 1, 0.3), ["2.0 mm to their right", "5.0 mm towards the head"]),  # head first, prone
        ((0, -1, -0.3), ["2.0 mm to their right", "5.0 mm towards the feet"]),  # feet first, supine
        ((0, -1, 0.3), ["2.0 mm to their left", "5.0 mm towards the feet"]),  # feet first, prone
        ((-1, 0, -0.3), ["5.0 mm to their left", "2.0 mm towards the feet"]),  # the first, with the couch at 90°
    ],
)
def test_the_couch_correction_is_in_words_for_how_the_patient_lies(exhale_direction, moves):
    shown = correction((2, 5, -3), replace(status().loaded, exhale_direction=exhale_direction))
    assert (shown.moves, shown.warn) == ([*moves, "3.0 mm down"], True)


@pytest.mark.parametrize(
    ("off_mm", "hold", "state", "warn"),
    [
        (0.2, Hold.OUTSIDE_WINDOW, "held", False),
        (3.5, Hold.OUTSIDE_WINDOW, "held", True),
        (6, Hold.OFF_PLAN, "off-plan", True),
    ],
)
def test_a_patient_who_is_off_the_plan_gets_more_than_the_routine_hold(off_mm, hold, state, warn):
    watch, held = Watch("here"), {"reasons": (hold,), "couch_correction_mm": (0, -off_mm, 0)}
    for message in published(**held), status(), published(**held):
        watch.add(message)
    shown = watch.banner()["banner"]
    assert (shown.state, watch.update(0)["couch"].warn) == (state, warn)
    assert ("6 mm off" in shown.words) == (state == "off-plan")


def test_a_breath_that_is_not_the_planned_one_is_why_there_is_no_couch_correction():
    watch = Watch("here")
    for message in published(), status(), published(reasons=(Hold.WRONG_BREATH,)):
        watch.add(message)
    shown = watch.update(0)["couch"]
    assert (shown.moves, shown.note) == ([], "No advice. The breath is held, and is not the planned one.")


def test_a_daemon_that_permits_no_beam_shows_what_the_gate_would_say_and_what_it_lacks():
    shown = banner(published(time_ns=0, reasons=(Hold.NO_DELAYS,)), 0, 0)
    assert (shown.state, shown.dry_run) == ("open", "NO BEAM")
    assert shown.words.startswith("The settings do not give the beam's delays. The beam would be allowed.")


def test_a_replay_shows_what_the_gate_would_have_said():
    shown = [banner(published(time_ns=0, reasons=(Hold.REPLAY, *why)), 0, 0) for why in ([], [Hold.LEARNING])]
    assert [(each.state, each.dry_run) for each in shown] == [("open", "REPLAY"), ("held", "REPLAY")]
    assert "may be on" not in shown[0].words
    assert "do not move" in correction((0, 0, 6), replace(status().loaded, replay=True)).note
    assert [each.title for each in shown] == ["REPLAY: WOULD OPEN", "REPLAY: WOULD HOLD"]


@pytest.mark.parametrize(
    ("following", "fields", "state", "title"),
    [
        (False, {"reasons": (Hold.OUTSIDE_WINDOW,), "may_follow": True}, "held", "GATE CLOSED"),
        (False, {"reasons": (Hold.OFF_PLAN,), "may_follow": True}, "off-plan", "GATE CLOSED"),
        (True, {"reasons": (Hold.OUTSIDE_WINDOW,), "may_follow": True}, "open", "MAY FOLLOW"),
        (True, {"gate": True, "may_follow": True}, "open", "MAY FOLLOW"),
        (True, {"reasons": (Hold.COUGH,)}, "fault", "BEAM HELD"),
    ],
)
def test_a_beam_that_may_follow_the_tumour_is_never_called_held(following, fields, state, title):
    watch = Watch("here")
    for message in published(), status(following=following), published(**fields):
        watch.add(message)
    shown = watch.banner()["banner"]
    assert (shown.state, shown.title) == (state, title)
    assert ("follows the tumour may be on" in shown.words) == (title != "BEAM HELD")
    assert bool(watch.update(0)["timeline"]["beam"]) == (state == "open")


@pytest.mark.parametrize("hold", [each for each in Hold if each not in DRY_RUN])
def test_the_table_of_holds_alone_says_what_is_a_fault(hold):
    watch, now_ns = Watch("here"), time.time_ns()
    seen = {"exposure_ns": now_ns, "sightings": {"a": Sighting(fault=hold)}}
    for message in published(), status(), published(reasons=(hold,), **seen), preview(now_ns):
        watch.add(message)
    update = watch.update(0)
    called = watch.banner()["banner"].state == "fault", update["faults"], update["timeline"]["fault"]
    assert {*map(bool, called), update["pictures"]["a"].fault} == {hold.rule.kind is Kind.FAULT}


def test_the_duty_cycle_is_the_beams_from_the_first_image_to_the_last():
    """Images come from 10 s to 20 s. The gate is open for 3 s, and the beam is 0.2 s slower to start than to stop."""
    history = History()
    for step in range(280):
        sightings = SEEN if 100 <= step <= 200 else {}
        history.add(step, Decision(time_ns=step * 100 * MS, sightings=sightings, gate=130 <= step < 160))
    assert history.duty_cycle(0.55, 0.35) == pytest.approx(0.28)
