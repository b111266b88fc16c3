"""The truths that studies have. Errors are put in by hand, so each figure is known."""

from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM
from tests.workbench.evaluate.made import Made
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.room import room_text
from tidaltrack.workbench.cli import app
from tidaltrack.workbench.evaluate.report import make_report
from tidaltrack.workbench.evaluate.truth import TruthOptions, compared
from tidaltrack.workbench.files.track import read_track
from tidaltrack.workbench.files.truth import Clicks

MADE = Made(seconds=12, rate_hz=10)  # both views see the tumour at pixel (1, 2), and a pixel is 0.4 mm
TIME_S = np.arange(120) / 10
TRUE_MM = MADE.offset_mm(TIME_S) + PLANNED_MM
MARKER_MM = (12, -7, 4)


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    return MADE.track(tmp_path_factory.mktemp("truth") / "track.csv")


def saved(folder, header, *columns):
    np.savetxt(folder / "truth.csv", np.column_stack([TIME_S, *columns]), "%.4f", ",", header=header, comments="")
    return folder / "truth.csv"


def judged(source, truth, **reading):
    session = make_report([source], truth.with_suffix(".html"), [truth], reading=TruthOptions(**reading)).sessions[0]
    return session.figures, " ".join(each.text for each in session.findings), {each.kind for each in session.findings}


def test_one_axis_gives_the_error_along_it_and_says_nothing_of_the_bound(track, tmp_path):
    figures, said, kinds = judged(track, saved(tmp_path, "time_s,Y (cm)", (TRUE_MM[:, 1] + 0.6) / 10))
    assert (figures.accuracy.axes, figures.accuracy.count) == ("y", 120)
    assert [each.mean for each in figures.accuracy.axes_mm] == pytest.approx([-0.6], abs=0.01)
    assert "known only along y" in said
    assert "breach" not in kinds
    assert np.isnan(figures.bound_held)
    assert "mean error 0.60 mm along y" in (tmp_path / "truth.html").read_text()


def test_one_axis_still_shows_a_breach_along_it(track, tmp_path):
    (tmp_path / "truth.csv").write_text("time_s,x_mm,y_mm,z_mm\n" + "".join(f"{at},,,9\n" for at in TIME_S))
    figures, _, kinds = judged(track, tmp_path / "truth.csv")
    assert figures.accuracy.axes == "z"
    assert "breach" in kinds


def test_a_marker_is_a_breach_until_its_offset_is_declared(track, tmp_path):
    truth = saved(tmp_path, "time_s,x_mm,y_mm,z_mm", TRUE_MM + MARKER_MM + [0.5, 0, 0])
    _, said, kinds = judged(track, truth)
    assert "breach" in kinds
    assert "give --truth-offset" in said
    for offset, error_mm in [(MARKER_MM, 0.5), ("mean", 0)]:
        figures, said, kinds = judged(track, truth, offset=offset)
        assert figures.accuracy.distance_mm.mean == pytest.approx(error_mm, abs=0.01)
        assert "breach" not in kinds
    assert "x +12.5, y -7.0, z +4.0 mm, is taken off" in said


@pytest.mark.parametrize(
    "text",
    [
        "time_s,a_u_px,a_v_px,b_u_px,b_v_px\n3.2,4,6,,\n7.01,,,1,3\n99,1,1,,\n",
        "Time (ms);View;Column (px);Row (px)\n7010;B;1;3\n3200;a;4;6\n",
    ],
)
def test_clicks_are_compared_with_the_sighting_in_their_image(track, tmp_path, text):
    (truth := tmp_path / "clicks.csv").write_text(text)
    for source, reading in [(track, {"room": ROOM}), (MADE.recording(tmp_path / "session.mcap"), {})]:
        found = judged(source, truth, **reading)[0].accuracy
        assert (found.axes, found.count, found.within_1mm) == ("uv", 2, 0.5)
        assert [each.worst for each in found.axes_mm] == pytest.approx([-1.2, -1.6])
        assert found.distance_mm.mean == pytest.approx(1.2)


@pytest.mark.parametrize("offset", [MARKER_MM, "mean"])
def test_clicks_on_a_marker_follow_its_offset_round_the_gantry(track, offset):
    angles_deg, track = 3 * np.arange(120.0), read_track(track)
    views = [GANTRY_ROOM["kv"].posed(Pose(angle)) for angle in angles_deg]
    seen, marker = (
        np.array([view.pixel_from_room(at) for view, at in zip(views, TRUE_MM + by, strict=True)])
        for by in (0, MARKER_MM)
    )
    track = replace(track, time_s=TIME_S, gantry_deg=angles_deg, pixels={"kv": seen})
    clicks = Clicks(TIME_S[::7], [""] * 18, marker[::7], ())
    truth = compared("clicks.csv", clicks, track, TruthOptions(offset, GANTRY_ROOM), 0)
    assert truth.error_mm == pytest.approx(np.zeros((18, 2)), abs=0.01)
    assert "x +12.0, y -7.0, z +4.0 mm" in truth.notes[-1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time_s,si_mm\n1,2\n2,3\n", "Give any of x_mm"),
        ("time_s,u_px,v_px\n1,2,3\n", "no named view.*a, b"),
        ("time_s,c_u_px,c_v_px\n1,2,3\n", 'view "c"'),
        ("time_s,a_u_px,a_v_px\n1.05,2,3\n", "nearest exposure"),
        ("time_s,a_u_px,a_v_px\n1,2,200\n", "outside view a"),
        ("time_s,a_u_px,a_v_px\n1,2,3\n2,,3\n", "one coordinate"),
        ("time_s,a_u_px,a_v_px\n50,2,3\n", "covers no exposure"),
    ],
)
def test_a_truth_that_cannot_be_placed_is_refused(track, tmp_path, text, words):
    (tmp_path / "truth.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        judged(track, tmp_path / "truth.csv", room=ROOM)


def test_the_command_takes_the_room_and_the_offset(track, tmp_path):
    (tmp_path / "clicks.csv").write_text("time_s,a_v_px\n3,12\n4,14\n")
    (tmp_path / "room.toml").write_text(room_text(ROOM))
    words = ["report", str(track), "--truth", str(tmp_path / "clicks.csv"), "--out", str(tmp_path / "report.html")]
    assert "Give --room" in str(CliRunner().invoke(app, words).exception)
    done = CliRunner().invoke(app, [*words, "--room", str(tmp_path / "room.toml"), "--truth-offset", "Mean"])
    assert "mean error 0.40 mm along v" in done.stdout
