import numpy as np
import pytest

from tests.spot import write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_bundle
from tidaltrack.workbench.files.session import WholeFrame, open_session

FRAMES = ["a=a.npy", "b=b.npy"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.arange(1, 4).reshape(3, 1, 1))
    np.save("b.npy", np.arange(11, 14).reshape(3, 1, 1))
    (tmp_path / "t.csv").write_text("time_s\n20.0000\n20.0667\n20.1333\n")
    return tmp_path


def test_frames_and_markers_come_in_time_order_from_the_start(folder):
    (folder / "m.csv").write_text("time_s,chest\n1,9\n19.96,1\n20,2\n20.12,3\n20.16,9\n")
    events = open_session(FRAMES, ["t.csv"], ["m.csv"]).events(start_ns=5_000_000)
    seen = [(e.time_ns / 1e6, (e.view, e.pixels[0, 0]) if isinstance(e, WholeFrame) else e.values) for e in events]
    assert seen == [
        (5, {"chest": 1}),
        (45, {"chest": 2}),
        (45, ("a", 1)),
        (45, ("b", 11)),
        (111.7, ("a", 2)),
        (111.7, ("b", 12)),
        (165, {"chest": 3}),
        (178.3, ("a", 3)),
        (178.3, ("b", 13)),
    ]


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("time_s\n-0.10\n0\n0.06666666666666667\n", ["-0.10", "0", "0.06666666666666667"]),
        ("Time_S\r\n0,00\r\n0,10\r\n0,20\r\n", ["0.00", "0.10", "0.20"]),
        ("frame;time (ms)\n1;1000\n2;1066,7\n3;1e+04\n", ["1.000", "1.0667", "10"]),
        ("time_s\n1798700000.000000001\n1798700000.1\n1798700001\n", None),
    ],
)
def test_exposure_times_keep_their_digits(folder, text, times):
    (folder / "t.csv").write_text(text)
    assert [each.time_s for each in open_session(FRAMES, ["t.csv"]).exposures(0)] == (times or text.split()[1:])


def test_frames_within_two_milliseconds_are_one_exposure(folder):
    (folder / "u.csv").write_text("time_s\n19.999\n20.0687\n20.1354\n")
    session = open_session(FRAMES, ["a=t.csv", "b=u.csv"])
    assert [each.time_s for each in session.exposures(0)] == ["19.999", "20.0667", "20.1333", "20.1354"]
    assert session.count == 4


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("0\n0.1", "3 frames, but t.csv has 2 times"),
        ("0\n0.1\n0.1", "line 4.*not later"),
        ("0\nnan\n0.2", "line 3.*no time"),
        ("0\n66.7\n133.3", "time_ms"),
        ("0\n0.001\n0.1", "0.001 s apart"),
        ("0\n0.1\n90000", "12 hours"),
        ("0\n0.1\n1e300", "beyond"),
    ],
)
def test_times_that_cannot_be_right_are_refused(folder, times, message):
    (folder / "t.csv").write_text(f"time_s\n{times}\n")
    with pytest.raises(InputError, match=message):
        open_session(FRAMES, ["t.csv"])


@pytest.mark.parametrize(
    ("frames", "times", "message"),
    [
        (["a.npy"], ["t.csv"], "VIEW=FILE"),
        (["a=a.npy", "a=b.npy"], ["t.csv"], "once for each view"),
        (["a=a.npy", "b=./a.npy"], ["t.csv"], "same file"),
        (FRAMES, ["a=t.csv"], "names a, but --frames names a, b"),
        (FRAMES, [], "--frame-times"),
    ],
)
def test_slips_in_the_options_are_named(frames, times, message):
    with pytest.raises(InputError, match=message):
        open_session(frames, times)


def test_markers_on_another_clock_are_refused_with_the_offset_that_works(folder):
    (folder / "m.csv").write_text("time_s,chest\n185,1\n185.04,2\n")
    with pytest.raises(InputError, match=r"--marker-offset-s -165\.000"):
        open_session(FRAMES, ["t.csv"], ["m.csv"])
    assert open_session(FRAMES, ["t.csv"], ["m.csv"], marker_offset_s=-165).markers.time_s[0] == 20


def test_a_view_or_a_size_that_the_bundle_lacks_is_refused(folder):
    tracking = open_bundle(write_spot_bundle(folder / "bundle")).manifest.tracking
    np.save("a.npy", np.zeros((3, 224, 192), "u2"))
    with pytest.raises(InputError, match=r"224 rows and 192 columns.*transposed"):
        open_session(FRAMES[:1], ["t.csv"], tracking=tracking)
    with pytest.raises(InputError, match=r'no view "c". It has: a, b'):
        open_session(["c=a.npy"], ["t.csv"], tracking=tracking)


@pytest.mark.parametrize("heading", ["gantry_deg", "Gantry angle (°)", "GantryAngle"])
def test_each_frame_carries_its_angle_and_an_empty_cell_is_none(folder, heading):
    (folder / "t.csv").write_text(f"time_s,{heading}\n0,-179.5\n0.1,\n0.2,0\n")
    events = open_session(["a=a.npy"], ["t.csv"]).events(0)
    assert [event.pose.gantry_deg for event in events] == [-179.5, None, 0]


def test_the_channels_that_are_used_are_told(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 4, 4), "u2"))
    (table := tmp_path / "table.csv").write_text("time_s,chest_mm,beam_on,belt\n0,1,0,5\n0.1,2,1,6\n")
    for markers, told in (table, "chest_mm, belt"), (f"{table}:belt", "belt"):
        assert f"Marker channels: {told}." in open_session([f"a={tmp_path / 'a.npy'}"], [table], [markers]).notes
