import io
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from itertools import count

import numpy as np
import pytest
import tifffile
from msgspec.structs import replace

from tests.linac_files import gantry_view, his, truebeam, write_rt_image, xim
from tests.live import TIDALTRACK, next_published, until
from tests.spot import GANTRY_ROOM, ROOM, spot_frame, write_spot_bundle
from tidaltrack.protocol.connection import Feed
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.runtime.inputs.events import CouchMoved
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench import live
from tidaltrack.workbench.files.arm import Angles, Declared
from tidaltrack.workbench.watch import folder as folder_module
from tidaltrack.workbench.watch import grabbed
from tidaltrack.workbench.watch.disk import born_ns, check_local
from tidaltrack.workbench.watch.feed import Log, feed
from tidaltrack.workbench.watch.grabbed import Grabber

_rng = np.random.default_rng(0)
FAR_EAST = timezone(timedelta(hours=12.75))
APART_S = 0.03  # more than makes a burst


def image():
    return spot_frame(ROOM["a"], (3, 1, -2), _rng)


def tiff(pixels):
    tifffile.imwrite(file := io.BytesIO(), pixels)
    return file.getvalue()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with live.running_daemon(write_spot_bundle(tmp_path_factory.mktemp("watch") / "bundle")) as daemon:
        yield daemon


@pytest.fixture
def watching(daemon, tmp_path, monkeypatch):
    """Starts a watch, and gives a function that runs it for a moment and returns what it sent and said."""
    monkeypatch.setattr(grabbed, "MAX_AGE_NS", 60 * 10**9)  # so that a busy machine makes no file old
    monkeypatch.setattr(folder_module, "GIVE_UP_NS", 0)
    (tmp_path / "Smith").mkdir()
    monkeypatch.chdir(tmp_path / "Smith")

    @contextmanager
    def start(on_gantry=False, **options):
        loaded, said = live.await_loaded(daemon), []
        if on_gantry:
            loaded = replace(loaded, views={"a": replace(loaded.views["a"], geometry=gantry_view(ROOM["a"].shape))})
        rounds = feed({"a": tmp_path / "Smith"}, Grabber(50, **options), daemon, loaded, Log(said.append))

        def step():
            said.clear()
            sent = next(rounds) + next(rounds)
            time.sleep(APART_S)
            assert "Smith" not in " ".join(said)
            return sent, " ".join(said)

        step()
        yield step
        rounds.close()

    return start


def now(form, zone=None):
    return datetime.now(zone).strftime(form)


def write(name, data, mode="wb"):
    with open(name, mode) as file:  # noqa: PTH123
        file.write(data)


def test_a_slow_file_is_sent_whole_and_stamped_from_its_creation(watching, tmp_path):
    pixels = image()
    data = tiff(pixels)
    with watching() as step:
        with (tmp_path / "Smith/1.tif").open("wb", buffering=0) as file:
            created_ns = time.time_ns()
            file.write(data[:-1])
            assert not step()[0]
            file.write(data[-1:])
            assert not step()[0]
        (frame,), _ = step()
    assert np.array_equal(frame.pixels, pixels)
    assert frame.time_ns == born_ns(tmp_path / "Smith/1.tif") - 50_000_000 <= created_ns - 50_000_000


@pytest.mark.parametrize("how", ["in pieces", "zeros first", "hole first"])
@pytest.mark.parametrize(("name", "encode"), [("1.tif", tiff), ("1.his", his), ("1.xim", xim)])
def test_a_writer_that_closes_a_file_before_it_is_whole_is_waited_for(watching, name, encode, how):
    pixels = image()
    data = encode(pixels)
    with watching() as step:
        write(name, data[:20_000].ljust(len(data) if how == "zeros first" else 0, b"\0"))
        if how == "hole first":
            os.truncate(name, len(data) - 100)
            write(name, data[-100:], "ab")
        assert not step()[0]
        write(name, data, "r+b")
        (frame,), _ = step()
    assert np.array_equal(frame.pixels, pixels)


def test_a_file_renamed_into_place_is_sent_once_its_writer_is_done(watching, tmp_path):
    with watching() as step:
        for _ in range(2):
            with (tmp_path / "Smith/part").open("wb", buffering=0) as file:
                file.write(tiff(image()))
                shutil.move("part", "latest.tif")
                assert not step()[0]
            assert len(step()[0]) == 1
        write("../staged", tiff(image()))
        shutil.move("../staged", "latest.tif")
        assert len(step()[0]) == 1


def staged(data):
    write(name := f"../{time.time_ns()}.part", data)
    return name


def unnamed_until_whole(data):
    descriptor, folder = os.open(".", os.O_TMPFILE | os.O_WRONLY), os.open(".", os.O_RDONLY)
    os.write(descriptor, data)
    os.link(f"/proc/self/fd/{descriptor}", "1.tif", dst_dir_fd=folder)
    os.close(descriptor)
    os.close(folder)


@pytest.mark.parametrize(
    "put",
    [
        lambda data: (write("1.part", data), os.link("1.part", "1.tif"), os.unlink("1.part")),  # noqa: PTH108
        lambda data: (os.link(staged(data), ".1"), shutil.move(".1", "1.tif")),
        lambda data: os.symlink(staged(data), "1.tif"),  # noqa: PTH211
        lambda data: (os.utime(name := staged(data), (int(time.time()),) * 2), shutil.move(name, "1.tif")),
        lambda data: write("0.tif", data),
        lambda data: write("0.tif", data, "r+b"),
        unnamed_until_whole,
    ],
    ids=["linked", "linked and renamed", "symlinked", "timed in seconds", "written again", "overwritten", "unnamed"],
)
def test_a_new_frame_is_sent_however_it_is_put_in_place(watching, put):
    with watching() as step:
        write("0.tif", tiff(image()))
        assert len(step()[0]) == 1
        data, began_ns = tiff(pixels := image()), time.time_ns()
        put(data)
        done_ns = time.time_ns()
        (frame,), said = step()
    assert np.array_equal(frame.pixels, pixels)
    assert began_ns - 10**7 <= frame.time_ns + 50_000_000 <= done_ns
    assert "passed over" not in said


@pytest.mark.parametrize(
    ("put", "sent"),
    [
        (lambda: write("1.tif", tiff(image())), 0),
        (lambda: write_rt_image("1.dcm", image(), ContentDate=now("%Y%m%d"), ContentTime=now("%H%M%S.%f")), 0),
        (lambda: write_rt_image("1.dcm", image(), AcquisitionDateTime=now("%Y%m%d%H%M%S.%f")), 1),
        (lambda: write_rt_image("1.dcm", image(), AcquisitionTime=now("%H%M%S.%f")), 1),
        (lambda: write_rt_image("1.dcm", image(), AcquisitionDateTime=now("%Y%m%d%H%M%S.%f%z", FAR_EAST)), 1),
        (lambda: write("1.xim", xim(image(), **truebeam(0, time.time_ns()))), 1),
    ],
)
def test_a_file_off_the_imagers_pace_needs_the_time_of_its_exposure(watching, put, sent):
    with watching(frame_rate=10) as step:
        put()
        frames, said = step()
    assert (len(frames), "backlog" in said) == (sent, not sent)


def test_the_couch_and_the_beam_in_the_files_reach_the_daemon(watching, daemon):
    session = daemon.restart().loaded.session
    states = [{"MVBeamOn": 1}, {"CouchLng": 15.6}, {"CouchRtn": 170.0}, {}]
    with watching(following=True) as step:
        for number, state in enumerate(states):
            data = xim(image(), **truebeam(0, time.time_ns(), **{"CouchLng": 15.5, "CouchRtn": 180.0} | state))
            write(f"{number}.xim", data)
            assert len(step()[0]) == 1
    daemon.restart()
    recording = until(lambda: not (each := read_recording(daemon.recordings / f"{session}.mcap")).loss() and each)
    items = list(recording.items(["couch_moved", "beam", "clock_off"]))
    assert [item.couch_deg for item in items if isinstance(item, CouchMoved)] == [0, 10, 0]
    # A busy machine can make a message late, and the daemon then records it as such.
    switches = [getattr(item, "on", getattr(item, "beam_on", None)) for item in items]
    assert [on for on in switches if on is not None] == [True, False]
    assert all(getattr(item, "following", True) for item in items)


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: None, ""),
        (lambda: shutil.move("../old.tif", "2.tif"), "not a new file"),
        (lambda: (os.utime("../old.tif"), shutil.move("../old.tif", "2.tif")), "not a new file"),
        (lambda: shutil.copy2("../old.tif", "2.tif"), "s old"),
        (lambda: os.link("../old.tif", "2.tif"), "not a new file"),
        (lambda: os.symlink("../old.tif", "2.tif"), "not a new file"),  # noqa: PTH211
        (lambda: (os.utime("0.tif"), write("0.tif", b"", "ab")), "not a new file"),
        (lambda: os.symlink("../absent.tif", "2.tif"), "links to no file"),  # noqa: PTH211
        (lambda: write("Smith.hnd", b"frame"), "not of a kind that is read"),
        (lambda: os.mkdir("Smith"), "It is a folder"),  # noqa: PTH102
        (lambda: write("2.xim", xim(image(), KVKiloVolts=6000.0)), "taken at 6000 kV"),
        (lambda: write("2.xim", xim(image(), **truebeam(0, time.time_ns(), PixelWidth=0.03))), "pixels of 0.200"),
        (lambda: write("1.tif", b"", "ab"), "not a new file"),
        (lambda: shutil.copy("1.tif", "2.tif"), "repeats a frame"),
        (lambda: write("2.xim", xim(image(), **truebeam(0))), "By the time inside it"),
        (lambda: write("2.xim", xim(image(), **truebeam(0, time.time_ns() + 3600 * 10**9))), "after its file"),
        (lambda: write_rt_image("2.dcm", image(), ContentDate="20200102", ContentTime="1200"), "By the time inside"),
        (lambda: write_rt_image("2.dcm", image(), PatientID="Smith-9"), "another patient"),
        (lambda: write("Smith.tif", tiff(image())[:900]), "damaged"),
        (lambda: write("Smith.xim", xim(image())[:900]), "The file is cut short"),
        (lambda: write("2.tif", tiff(np.array([image(), image()]))), "2 frames"),
    ],
)
def test_what_is_not_a_fresh_frame_is_passed_over_and_the_next_one_is_sent(watching, act, words):
    for name in ("../old.tif", "0.tif"):
        write(name, tiff(image()))
        os.utime(name, (1e9, 1e9))
        time.sleep(APART_S)
    with watching() as step:
        write("1.tif", tiff(image()))
        assert len(step()[0]) == 1
        act()
        sent, said = step()
        assert not sent
        assert words in said
        write("3.tif", tiff(image()))
        assert len(step()[0]) == 1


def test_a_frame_of_another_size_is_sent_so_that_the_daemon_holds_by_name(watching, daemon):
    before = daemon.status().counters
    with watching() as step:
        write("Smith.tif", tiff(image().T))
        sent, said = step()
    assert (len(sent), "224 rows" in said) == (1, True)
    refused = before.unexpected + before.mistimed  # the second if this machine is very busy
    until(lambda: (now := daemon.status().counters).unexpected + now.mistimed > refused)


def test_a_watch_after_a_replay_feeds_a_live_session(watching, daemon):
    daemon.restart()
    live.fresh_session(daemon)
    with watching() as step:
        write("1.tif", tiff(image()))
        assert len(step()[0]) == 1
    assert not daemon.status().loaded.replay


def test_after_a_stall_only_the_newest_is_sent_and_a_burst_is_not_sent_at_all(watching, tmp_path):
    images = [image() for _ in range(3)]
    with watching() as step:
        for number, pixels in enumerate(images):
            write(f"{number}.tif", tiff(pixels))
            time.sleep(APART_S)
        (frame,), said = step()
        assert np.array_equal(frame.pixels, images[-1])
        assert "overtaken" in said

        def burst(numbers=count(10)):  # noqa: B008
            files = {tmp_path / f"Smith/{next(numbers)}.tif": tiff(image()) for _ in range(2)}
            for path, data in files.items():
                path.write_bytes(data)
            result = step()
            return np.ptp([born_ns(path) for path in files]) < folder_module.BURST_NS and result

        sent, said = until(burst)
        assert not sent
        assert "a copy or a backlog" in said


def test_a_files_own_earlier_time_and_its_angle_are_sent(watching, monkeypatch):
    monkeypatch.setenv("TZ", "AEST-10")
    time.tzset()
    try:
        with watching(on_gantry=True, declared=Declared(Angles.VARIAN)) as step:
            exposed_ns = time.time_ns() // 1000 * 1000 - 300_000_000
            write("1.xim", xim(image(), **truebeam(30, exposed_ns, KVDetectorLat=0.06)))
            (frame,), _ = step()
            assert (frame.time_ns, frame.pose.gantry_deg) == (exposed_ns, 30)
            assert frame.pose.isocentre_px == pytest.approx((110.5, 95.5))
            local = datetime.fromtimestamp(exposed_ns / 1e9 + 0.1).strftime("%Y%m%d%H%M%S.%f")
            write_rt_image("2.dcm", image(), AcquisitionDateTime=local, GantryAngle=100, PatientID="spot-1")
            (frame,), _ = step()
            assert (frame.time_ns - exposed_ns, frame.pose) == (pytest.approx(1e8, abs=2000), Pose(80))
    finally:
        monkeypatch.undo()
        time.tzset()


def test_an_angle_in_the_name_needs_its_convention(watching):
    with pytest.raises(InputError, match="--angles"), watching(on_gantry=True, angle_in_name=3):
        pass
    with watching(on_gantry=True, angle_in_name=3, declared=Declared(Angles.SOURCE), pattern="Ch0*") as step:
        for name, expected in [("Ch0_1_7_-79.5_0", [Pose(10.5)]), ("Ch1_1_8_-79_0", []), ("Ch0_1_9", [Pose()])]:
            write(f"{name}.tif", tiff(image()))
            assert [frame.pose for frame in step()[0]] == expected


def test_a_folder_that_goes_away_or_is_on_a_share_is_an_error(watching, tmp_path):
    with watching() as step:
        shutil.move(tmp_path / "Smith", tmp_path / "gone")
        with pytest.raises(InputError, match="removed or moved"):
            step()
    device = tmp_path.stat().st_dev
    (tmp_path / "mounts").write_text(f"9 1 {os.major(device)}:{os.minor(device)} / /mnt rw shared:1 - cifs //g/kv rw")
    with pytest.raises(InputError, match="network share"):
        check_local(tmp_path, tmp_path / "mounts")


@pytest.mark.parametrize("lose", [lambda top: top.rename(top.with_name("other")), shutil.rmtree])
def test_a_folder_is_lost_with_the_one_above_it_even_while_it_is_in_use(tmp_path, monkeypatch, lose):
    (path := tmp_path / "top/kv").mkdir(parents=True)
    monkeypatch.chdir(path)
    folder = folder_module.Folder(path, "*", print)
    lose(path.parent)
    path.mkdir(parents=True)
    with folder.events, pytest.raises(InputError, match="removed or moved"):
        folder.next_file()


def test_the_command_feeds_a_daemon_until_its_session_ends(daemon, tmp_path, request):
    view, pose = GANTRY_ROOM["kv"], Pose(70)
    request.addfinalizer(lambda: daemon.load(write_spot_bundle(tmp_path / "fixed")))
    daemon.load(write_spot_bundle(tmp_path / "bundle", GANTRY_ROOM))
    command = [*TIDALTRACK, "watch", "--frames", f"kv={tmp_path}", "--delay-ms", "20", "--address", daemon.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Watching" in process.stdout.readline()
            numbers = count()

            def grab():
                data = xim(spot_frame(view, (3, 1, -2), _rng, pose), **truebeam(70, time.time_ns()))
                (tmp_path / f"{next(numbers)}.xim").write_bytes(data)
                return next_published(decisions, lambda each: each.decision.sightings, within_s=1)

            with Feed(daemon) as decisions:
                decision = until(grab).decision
            assert decision.gantry_deg == 70
            assert decision.sightings["kv"].pixel == pytest.approx(view.posed(pose).pixel_from_room((3, 1, -2)), abs=1)
            daemon.restart()
            out, error = process.communicate(timeout=90)
        finally:
            process.send_signal(signal.SIGKILL)
    assert (process.returncode, "ended while it was fed" in error, "View kv: sent" in out) == (1, True, True)
