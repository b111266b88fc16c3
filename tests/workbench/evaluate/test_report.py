import html
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.spot import write_spot_bundle
from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.messages import Beam, Published, Recording
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.recording.items import Opening
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.report import headlines, make_report
from tidaltrack.workbench.files.track import Setup, write_track

MARKUP = "<script>document.title='run'</script><img src=x>"
PLANNED = np.array([1.0, 2.0, -1.0])
SETUP = Setup(Identity(MARKUP, "Plan 1", "GTV"), "bundle-1", tuple(PLANNED), 400.0, 3.0)
EPOCH_NS = 1_767_225_600 * 10**9  # 2026-01-01


def tumour(time_s):
    """It moves towards the head at 1 mm a second, and is 0.05 mm past the planned position at 5 s."""
    return PLANNED + np.array([0, time_s - 4.95, 0])


def decisions(start_ns=0):
    """Ten a second for 10 s. The gate is open from 2.6 s to 7.6 s, but for a cough from 4 s to 4.5 s.

    So the beam is on from 3 s to 8 s, and for the last 0.05 s of those 4.5 s the tumour is beyond 3 mm.
    """
    for step in range(100):
        reasons = (Hold.COUGH,) if 40 <= step < 45 else () if 26 <= step < 76 else (Hold.OUTSIDE_WINDOW,)
        yield Decision(
            time_ns=start_ns + step * 10**8,
            exposure_ns=start_ns + step * 10**8,
            sightings={"a": Sighting(pixel=(1, 2), confidence=0.9), "b": Sighting(fault=Hold.BLANK_IMAGE, hint=MARKUP)},
            mode=Mode.ONE_VIEW,
            position_mm=tuple(tumour(step / 10).tolist()),
            predicted_mm=tuple((tumour(step / 10 + 0.4) + np.array([0, 0, 0.1])).tolist()),
            uncertainty_mm=1.0,
            margin_mm=0.5,
            gate=not reasons,
            reasons=reasons,
        )


def save_track(folder, made, setup=SETUP):
    with write_track(folder / "track.csv", ["a", "b"], None, setup) as track:
        for decision in made:
            track.add(decision)
    return folder / "track.csv"


def save_truth(folder, shift_mm, start_s=0):
    time_s = np.arange(0, 11, 0.04)
    rows = [[start_s + each, *(tumour(each) + shift_mm)] for each in time_s]
    np.savetxt(folder / "truth.csv", rows, delimiter=",", header="time_s,x_mm,y_mm,z_mm")
    return folder / "truth.csv"


def report(source, truth=None, planned_mm=None):
    """The printed lines, and the first table row under each name."""
    lines = headlines(make_report([source], source.with_suffix(".html"), [truth] if truth else [], planned_mm))
    page = source.with_suffix(".html").read_text()
    assert not re.search(r"\b(nan|inf|None)\b", page)
    rows = [[html.unescape(cell) for cell in re.findall(r"<td.*?>(.*?)</td>", row)] for row in page.split("<tr")]
    return "\n".join(lines), {row[0].replace("\xa0", " "): row[1:] for row in rows if row}


def test_the_figures_of_a_session_worked_by_hand(tmp_path):
    lines, rows = report(save_track(tmp_path, decisions()))
    assert "Duty cycle: 45.0% (beam on for 4.5 s of 10.0 s)" in lines
    assert "outside the window: 1.1% (at most 3.0 mm" in lines
    assert "0.10 mm (0.25 of not predicting)" in lines
    assert rows["Cough"][1:] == ["0.5 s", "5.0%", "1", "0.5 s"]
    assert rows["Outside window"][1:] == ["5.0 s", "50.0%", "2", "2.6 s"]
    assert [rows["y"][-1], rows["3D"][-1]] == ["+3.05", "3.05"]
    assert rows["b"][:3] == ["blank image 100", "100", "0"]
    # It opens at -1.25 mm (margin and hysteresis), and closes one step before 1.5 mm: 27 less the cough.
    assert rows["Sphere of 2 mm radius"][:2] == ["22.0%", "0.0%"]


def test_the_truth_shows_a_confident_wrong_answer(tmp_path):
    lines, rows = report(save_track(tmp_path, decisions()), save_truth(tmp_path, [0, 3, 0]))
    assert "Within 1 mm of the truth: 0.0% (mean error 3.00 mm in 3D)" in lines
    assert rows["y, longitudinal"][:2] == ["−3.00", "0.00"]
    # The tumour is beyond 3 mm from 4.95 s, and beyond 5 mm from 6.95 s.
    assert f"outside the window: {3.05 / 4.5:.1%}" in lines
    assert re.search(r"allowed for 1.[01] s with the tumour more than 2 mm outside .* was at 8.0 s", lines)


def test_a_box_and_another_lead_come_from_the_track(tmp_path):
    lines, rows = report(save_track(tmp_path, decisions(), replace(SETUP, window_mm=(1.0, 2.0, 1.0), lead_ms=600.0)))
    assert f"outside the window: {1.25 / 4.5:.1%}" in lines  # from 6.95 s to 8.2 s
    assert rows["Box of ±1, ±2, ±1 mm in x, y, z (used)"][0] == "45.0%"


def test_a_recording_adds_latency_silences_and_the_real_beam(tmp_path):
    tracking = open_bundle(write_spot_bundle(tmp_path / "bundle")).manifest.tracking
    opening = Opening(tidaltrack="0", session="s", bundle="b", tracking=tracking, settings=Settings())
    recorder = Recorder(tmp_path / "session.mcap", opening)
    idle = Decision(time_ns=EPOCH_NS - 60 * 10**9, reasons=(Hold.STALE_IMAGE,))
    for step, decision in enumerate([idle, *decisions(EPOCH_NS)], -1):
        if not 50 < step < 60:
            stamps = {"sent_ns": decision.time_ns + 12 * 10**6, "expires_ns": decision.expires_ns}
            whose = {"session": "s", "identity": tracking.identity, "bundle": "b"}
            recorder.add(Published(sequence=step, recording=Recording.ON, decision=decision, **stamps, **whose))
    for time_s, on in [(7, True), (9, False)]:
        recorder.add(Beam(time_ns=EPOCH_NS + time_s * 10**9, on=on))
    recorder.close()
    lines, rows = report(tmp_path / "session.mcap", save_truth(tmp_path, [0, 0, 0]))
    assert "Latency, median: 12.0 ms" in lines
    assert "of 10.0 s" in lines
    assert float(rows["No decision"][2][:-1]) == pytest.approx(8.5)  # the decision at 5 s expired at 5.15 s
    assert "reported on for 1.0 s with the gate closed" in lines
    assert "Within 1 mm of the truth: 100.0%" in lines
    assert "cut short" in lines
    assert "2026-01-01 00:00:00 UTC" in (tmp_path / "session.html").read_text()


@pytest.mark.parametrize("count", [1, 2, 50])
def test_a_session_in_which_nothing_was_found_still_has_a_report(tmp_path, count):
    held = [Decision(time_ns=n * 10**8, exposure_ns=n * 10**8, reasons=(Hold.BLANK_IMAGE,)) for n in range(count)]
    lines, _ = report(save_track(tmp_path, held), save_truth(tmp_path, [0, 0, 0]))
    assert "The gate never opened. The main reason: the image is blank" in lines


def test_a_track_with_only_the_fixed_columns_asks_for_the_planned_position(tmp_path):
    path = save_track(tmp_path, decisions())
    path.write_text("".join(";".join(line.split(",")[:13]) + "\n" for line in path.read_text().splitlines()))
    assert "--planned" in report(path)[0]
    assert f"outside the window: {1.05 / 4.5:.1%}" in report(path, None, (1, 1, -1))[0]


def test_bad_input_writes_nothing(tmp_path):
    track = save_track(tmp_path, decisions())
    with pytest.raises(InputError, match="covers no exposure"):
        report(track, save_truth(tmp_path, [0, 0, 0], start_s=100))
    with pytest.raises(InputError, match="its own input"):
        make_report([track], track)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["track.csv", "truth.csv"]


def test_the_command_writes_a_page_that_loads_nothing_and_keeps_text_as_text(page, tmp_path):
    command = ["report", save_track(tmp_path, decisions()), "--out", tmp_path / "report.html"]
    subprocess.run([sys.executable, "-m", "tidaltrack.workbench", *command], check=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert requests == [page.url]
    assert page.locator("script, img").count() == 0
    assert page.locator("dd").first.inner_text() == MARKUP
    assert page.locator("figure > svg path.line").first.bounding_box()["width"] > 400
