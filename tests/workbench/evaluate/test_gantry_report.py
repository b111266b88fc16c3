from msgspec.structs import replace

from tests.spot import write_spot_bundle
from tests.workbench.evaluate.test_report import EPOCH_NS, PLANNED, decisions, report, save_track
from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.messages import Beam, Published, Recording
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.recording.items import Opening
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings

HOLDS = {Hold.DEPTH_UNKNOWN: range(100), Hold.BLIND_SECTOR: range(150, 180), Hold.WRONG_ANGLE: range(250, 270)}


def arc(start_ns=0, holds=HOLDS, bound_mm=1.0):
    """Ten a second for 30 s, from -60° at 6° a second. The tumour rests on the plan.

    It is placed 8 mm off while its depth is unknown, and otherwise 0.5 mm off, but 1.5 mm from 60° to 66°.
    """
    for step in range(300):
        time_ns, reasons = start_ns + step * 10**8, tuple(hold for hold, steps in holds.items() if step in steps)
        decision = Decision(
            time_ns=time_ns, exposure_ns=time_ns, gantry_deg=0.6 * step - 59.9, gate=not reasons, reasons=reasons
        )
        if reasons and reasons != (Hold.DEPTH_UNKNOWN,):
            yield replace(decision, reasons=(Hold.STALE_IMAGE, *reasons), sightings={"a": Sighting(fault=reasons[-1])})
        else:
            off_mm = 8 if reasons else 1.5 if 200 <= step < 210 else 0.5
            position_mm = (1.0 + off_mm, 2.0, -1.0)
            yield replace(
                decision,
                sightings={"a": Sighting(pixel=(1, 2), confidence=0.9)},
                mode=Mode.GANTRY,
                position_mm=position_mm,
                predicted_mm=position_mm,
                position_uncertainty_mm=12 if reasons else bound_mm,
            )


def save_truth(folder):
    rows = "".join(f"{step / 2},{PLANNED[0]},{PLANNED[1]},{PLANNED[2]}\n" for step in range(63))
    (folder / "truth.csv").write_text("time_s,x_mm,y_mm,z_mm\n" + rows)
    return folder / "truth.csv"


def test_each_sector_says_what_was_seen_held_and_wrong(tmp_path):
    _, rows = report(save_track(tmp_path, arc()), save_truth(tmp_path))
    assert rows["300° to 330°"] == ["depth unknown 100.0%", "50", "100.0%", "0.0%", "–", "–", "–"]
    assert rows["30° to 60°"] == ["blind sector 60.0%", "50", "40.0%", "40.0%", "1.00", "0.50", "0.50"]
    assert rows["60° to 90°"] == ["–", "50", "100.0%", "100.0%", "1.00", "0.70", "1.50"]
    assert rows["Missing or wrong"][:3] == ["wrong angle 100.0%", "20", "0.0%"]
    assert rows["90° to 120°"][1] == "30"
    assert "120° to 150°" not in rows


def test_learning_depth_is_named_and_left_out_of_the_figures(tmp_path):
    lines, rows = report(save_track(tmp_path, arc()), save_truth(tmp_path))
    assert "Depth was learned in the first 10.0 s" in lines
    assert "Duty cycle: 72.5% (beam on for 14.5 s of 20.0 s)" in lines  # the last 0.5 s of the gate come too late
    assert "Within 1 mm of the truth: 70.0% (mean error 0.57 mm in 3D)" in lines
    assert "held for 3.0 s because the gantry was at angles where the tumour is hidden" in lines
    assert rows["Depth unknown"][1:3] == ["10.0 s", "33.3%"]
    assert "Stale image" not in rows  # the wrong angle and the blind sector are its causes
    page = (tmp_path / "track.html").read_text()
    assert f"Without them, {140 / 170:.1%} are within 1 mm" in page
    assert f"It held for {240 / 250:.1%} of all positions" in page
    assert "250 from one turning view" in page
    assert "bound held only" not in lines


def test_the_wait_for_depth_is_found_by_the_bound_whatever_holds_the_beam(tmp_path):
    set_up_badly = (replace(each, gate=False, reasons=(Hold.OUTSIDE_WINDOW,)) for each in arc())
    assert "Depth was learned in the first 10.0 s" in report(save_track(tmp_path, set_up_badly))[0]
    assert "Depth was learned in the first 10.0 s" in report(save_track(tmp_path, arc(bound_mm=2.5)))[0]


def test_a_bound_that_claims_too_much_is_a_finding(tmp_path):
    lines, _ = report(save_track(tmp_path, arc(bound_mm=0.4)), save_truth(tmp_path))
    assert "95% bound held only 40.0% of the time" in lines


def test_depth_that_is_never_learned_or_is_lost_later_stays_in_the_figures(tmp_path):
    lines, _ = report(save_track(tmp_path, arc(holds={Hold.DEPTH_UNKNOWN: range(300)})))
    assert "The gate never opened. The main reason: the tumour's depth" in lines
    assert "was learned" not in lines
    lines, _ = report(save_track(tmp_path, arc(holds={Hold.DEPTH_UNKNOWN: range(60, 300)})))
    assert "beam on for 6.0 s of 30.0 s" in lines
    assert "held for 24.0 s because the tumour's depth was not known" in lines


def test_a_wider_window_would_have_had_room_for_the_depth(tmp_path):
    held = {"gate": False, "reasons": (Hold.DEPTH_UNKNOWN,), "margin_mm": 3.8}
    made = [replace(each, **held) if each.time_ns >= 15 * 10**9 else each for each in arc(holds={})]
    _, rows = report(save_track(tmp_path, made))
    assert [rows[f"Sphere of {mm} mm radius"][0] for mm in (4, 5)] == [
        "50.0%",
        "95.0%",
    ]  # 1 s is too far off, 0.5 s too late


def test_a_recording_still_shows_a_beam_that_was_on_while_depth_was_learned(tmp_path):
    tracking = open_bundle(write_spot_bundle(tmp_path / "bundle")).manifest.tracking
    opening = Opening(tidaltrack="0", session="s", bundle="b", tracking=tracking, settings=Settings())
    recorder = Recorder(tmp_path / "session.mcap", opening)
    for step, decision in enumerate(arc(EPOCH_NS)):
        stamps = {"sent_ns": decision.time_ns, "expires_ns": decision.expires_ns}
        whose = {"session": "s", "identity": tracking.identity, "bundle": "b"}
        recorder.add(Published(sequence=step, recording=Recording.ON, decision=decision, **stamps, **whose))
    for time_s, on in [(3, True), (5, False)]:
        recorder.add(Beam(time_ns=EPOCH_NS + time_s * 10**9, on=on))
    recorder.close()
    lines, rows = report(tmp_path / "session.mcap")
    assert "reported on for 2.0 s with the gate closed" in lines
    assert rows["Gate open"][1] == "15.0 s"
    assert rows["30° to 60°"] == ["blind sector 60.0%", "50", "40.0%", "40.0%", "1.00"]


def test_a_session_without_angles_has_no_such_section(tmp_path):
    report(save_track(tmp_path, decisions()))
    assert "gantry" not in (tmp_path / "track.html").read_text().lower()
