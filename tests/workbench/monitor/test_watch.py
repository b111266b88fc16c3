import numpy as np
import pytest

from tests.workbench.monitor.feed import TURNING, VIEW, preview, published, status
from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.manifest import Identity
from tidaltrack.workbench.monitor.banner import banner
from tidaltrack.workbench.monitor.history import History
from tidaltrack.workbench.monitor.pictures import guides
from tidaltrack.workbench.monitor.watch import Watch

MS = 1_000_000
SEEN = {"a": Sighting(pixel=(40.5, 90.5), confidence=0.99, outline_px=((30.5, 90.5), (50.5, 80.5)))}


@pytest.mark.parametrize(
    ("now_ms", "heard_ago_ms", "state", "good_for_ms", "words"),
    [
        (1040, 10, "open", 110, "may be on"),
        (1150, 120, "silent", 0, "has expired"),
        (1200, 10, "silent", 0, "arrive already expired"),
        (900, 10, "silent", 0, "clock is ahead"),
        (1000, 100, "open", 50, "may be on"),  # the wall clock was set back
        (1040, 2000, "silent", 0, "2.0 s ago"),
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
    shown = watch.news(0)["banner"]
    assert shown.state == "silent"
    assert "version 2" in shown.words


@pytest.mark.parametrize(("later_ms", "position", "outline"), [(1, (10, 30), [(5, 30), (15, 25)]), (67, None, [])])
def test_an_outline_is_drawn_only_on_the_image_that_it_was_found_in(later_ms, position, outline):
    watch = Watch("here")
    for message in published(exposure_ns=1000 * MS, sightings=SEEN), status(), preview((1000 + later_ms) * MS):
        watch.add(message)
    picture = watch.news(0)["pictures"]["a"]
    assert (picture.position, picture.outline, len(picture.grey)) == (position, outline, 60 * 80)


def test_a_lone_view_gets_its_outline_though_its_preview_comes_first():
    watch = Watch("here")
    for message in published(), status(), preview(1000 * MS):
        watch.add(message)
    shown = watch.news(0)
    watch.add(published(exposure_ns=1000 * MS, sightings=SEEN))
    assert watch.news(shown["serial"])["pictures"]["a"].position == (10, 30)


def test_nothing_of_one_session_is_shown_in_the_next():
    watch = Watch("here")
    for message in published(exposure_ns=MS, sightings=SEEN, reasons=(Hold.COUGH,)), status(), preview(MS):
        watch.add(message)
    for message in published("second", Identity("OTHER", "", "GTV")), status("first"), preview(MS, "first"):
        watch.add(message)
    assert "setup" not in watch.news(0)
    watch.add(status("second"))
    news = watch.news(0)
    assert (news["identity"].patient_id, news["pictures"], news["faults"], len(news["samples"])) == ("OTHER", {}, [], 1)


@pytest.mark.parametrize(("window_mm", "half_cells"), [(4.0, (5, 5)), ((2.0, 4.0, 1.0), (2.5, 5))])
def test_the_window_is_drawn_around_the_planned_position(window_mm, half_cells):
    drawn = guides(VIEW.geometry, VIEW.area, (8, 4, 0), window_mm)
    low, high = np.min(drawn.window, axis=0), np.max(drawn.window, axis=0)
    assert (low + high) / 2 == pytest.approx([45.5 + 10, 32.5 - 5], abs=0.03)
    assert (high - low) / 2 == pytest.approx(half_cells, abs=0.03)
    assert drawn.axes == {"x": (1, 0), "y": (0, -1)}


def test_a_turning_view_is_drawn_for_the_pose_and_the_area_of_each_image():
    watch = Watch("here")
    watch.add(published(exposure_ns=MS, sightings=SEEN))
    watch.add(status(view=TURNING, planned_mm=(0, 4, 8)))
    watch.add(preview(MS, left_px=30, gantry_deg=-270, isocentre_px=(113.5, 95.5)))
    news = watch.news(0)
    shown = news["pictures"]["a"]
    # At 90° the source is at +x and the columns run down the room. The area is 5 cells on, and the flex 1 back.
    assert np.mean(shown.guides.window, axis=0) == pytest.approx([45.5 - 10 - 5 + 1, 32.5 - 5], abs=0.03)
    assert shown.guides.axes == {"y": (0, -1), "z": (-1, 0)}
    assert (shown.gantry_deg, shown.position) == (90, (5, 30))
    assert news["setup"]["views"]["a"].sectors == ["trackable", "weak", "blind", "off_panel"]


@pytest.mark.parametrize(("gantry_deg", "sightings"), [(None, {}), (40, {"a": Sighting(fault=Hold.WRONG_ANGLE)})])
def test_no_window_is_drawn_for_an_angle_that_is_not_believed(gantry_deg, sightings):
    watch = Watch("here")
    watch.add(published(exposure_ns=MS, sightings=sightings))
    watch.add(status(view=TURNING))
    watch.add(preview(MS, gantry_deg=gantry_deg))
    assert watch.news(0)["pictures"]["a"].guides is None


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
    message, history = published(time_ns=0, reasons=reasons, sightings={"a": Sighting(fault=hold)}), History()
    history.add(1, message.decision)
    assert (banner(message, 0, 0).state, bool(history.faults)) == (state, state == "fault")


@pytest.mark.parametrize(("bound_mm", "in_doubt"), [(4.3, True), (1.2, False)])
def test_a_turning_views_position_is_in_doubt_until_depth_is_known(bound_mm, in_doubt):
    watch = Watch("here")
    watch.add(published(mode=Mode.GANTRY, position_mm=(0, 0, 0), position_uncertainty_mm=bound_mm))
    watch.add(published(mode=Mode.GANTRY))  # a tick
    watch.add(status(view=TURNING))
    news = watch.news(0)
    bound = next(each for each in news["readouts"] if each.label == "Position bound")
    assert (bound.value, bound.warn, news["samples"][0].in_3d) == (f"{bound_mm} mm", in_doubt, not in_doubt)


@pytest.mark.parametrize("mode", [Mode.STEREO, Mode.GANTRY])
def test_the_figures_cover_the_last_30_seconds_and_a_lasting_fault_is_one_line(mode):
    history = History()
    for step in range(401):  # the tumour climbs 1 mm a second; the forecast is 0.5 mm off, but far worse at first
        time_s, coughing = step / 10, 200 <= step < 216
        decision = Decision(
            time_ns=step * 100 * MS,
            sightings=SEEN,
            mode=mode,
            position_uncertainty_mm=1.0,
            position_mm=(0, time_s, 0),
            predicted_mm=(0.3 if step > 50 else 9, time_s + 0.4, -0.4),
            gate=step >= 325,
            reasons=(Hold.COUGH,) if coughing else (),
        )
        history.add(step, decision)
    assert history.forecast_error_mm(0.4) == pytest.approx(0.5)
    assert history.duty_cycle() == pytest.approx(0.25)
    assert [(fault.first_s, fault.last_s) for fault in history.faults] == [(20, 21.5)]
