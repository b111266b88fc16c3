import json
import os
import resource
import shutil
import threading
import time

import numpy as np
import pytest
from mcap.reader import make_reader
from msgspec.structs import replace

from tests.live import answer, connected, next_published, ready_settings, tidaltrack, until
from tests.spot import write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.recording.container import GrowingFile
from tidaltrack.runtime.recording.items import Opening
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.workbench.files.track import read_track
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.offline import track_recording


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return open_bundle(write_spot_bundle(tmp_path_factory.mktemp("bundle")))


def only_recording(folder):
    (path,) = folder.glob("*.mcap")
    return read_recording(path)


def rerun(bundle, recording, tmp_path):
    return track_recording(bundle, recording.opening.settings, recording, tmp_path / "track.csv", lambda _: None)


def breathe(sender, feed):
    y_mm = -6 * np.sin(time.monotonic()) ** 4
    sender.send_markers({"chest": y_mm + 1e-3 * np.sin(1e3 * time.monotonic())}, time.time_ns())
    return answer(sender, feed, (1, 2 + y_mm, -1))


@pytest.fixture(scope="module")
def session(bundle, tmp_path_factory):
    """A recording with every kind of event in it, and the decisions that a client heard."""
    folder, heard = tmp_path_factory.mktemp("session"), []
    ready_settings(
        folder, top="lead_ms = 200\nbeam_on_ms = 300\nbeam_off_ms = 250\n[window]\nhalf_widths_mm = [2, 4, 3]"
    )
    with running_daemon(bundle.folder, folder / "settings.toml", folder) as daemon, connected(daemon) as (sender, feed):
        until(lambda: heard.append(breathe(sender, feed)) or heard[-1].decision.predicted_mm, pause_s=0.05)
        sender.send_beam(True, time.time_ns())
        sender.send_markers({"chest": np.nan}, time.time_ns())
        sender.send_markers({"chest": 0}, 0)
        sender.send_couch_moved(time.time_ns())
        heard.append(breathe(sender, feed))
    return only_recording(folder), heard


def test_it_holds_the_settings_the_decisions_the_beam_and_only_the_search_areas(session):
    recording, heard = session
    assert recording.opening.settings.window == Window(half_widths_mm=(2, 4, 3))
    assert (recording.opening.loaded().beam_on_ms, recording.opening.loaded().beam_off_ms) == (300, 250)
    recorded = {published.sequence: published for published in recording.decisions()}
    assert [recorded[published.sequence] for published in heard] == heard
    assert [beam.on for beam in recording.beam()] == [True]
    assert {frame.pixels.shape for frame in recording.items(["frame"])} == {(160, 160)}


def test_track_replays_it_to_the_same_decisions(session, bundle, tmp_path):
    recording, heard = session
    result = tidaltrack("track", bundle.folder, "--recording", recording.path, "--out", tmp_path / "track.csv")
    assert f"All {len(list(recording.decisions()))} recorded decisions came out the same" in result.stdout
    assert "no ending" not in result.stdout
    forecasts = read_track(tmp_path / "track.csv").predicted_mm
    assert np.nanmin(np.abs(forecasts - heard[-2].decision.predicted_mm).max(axis=1)) < 1e-4


def test_other_settings_show_as_different_decisions(session, bundle, tmp_path):
    assert track_recording(bundle, Settings(), session[0], tmp_path / "track.csv", lambda _: None).different


def test_another_patients_bundle_is_refused(session, tmp_path):
    other = open_bundle(write_spot_bundle(tmp_path / "other", identity=Identity("SPOT-2", "Plan 1", "GTV")))
    with pytest.raises(InputError, match="another patient"):
        rerun(other, session[0], tmp_path)
    assert not (tmp_path / "track.csv").exists()


def test_whole_frames_reach_the_disk_unasked_and_survive_a_kill(bundle, tmp_path):
    ready_settings(tmp_path, 'record = "whole-frames"')
    with running_daemon(bundle.folder, tmp_path / "settings.toml", tmp_path) as daemon, connected(daemon) as ends:
        for _ in range(5):
            breathe(*ends)
        between = next_published(ends[1])
        until(lambda: between in only_recording(tmp_path).decisions())
        breathe(*ends)
        daemon.process.kill()
    recording = only_recording(tmp_path)
    assert {frame.pixels.shape for frame in recording.items(["frame"])} == {(192, 224)}
    result = rerun(bundle, recording, tmp_path)
    assert (result.different, result.complete) == (0, False)
    assert result.recorded > 5
    assert "no ending" in read_recording(recording.path).loss()


def test_a_full_disk_stops_the_recording_leaves_it_readable_and_shows_in_every_decision(bundle, tmp_path):
    with running_daemon(bundle.folder, ready_settings(tmp_path), tmp_path) as daemon, connected(daemon) as ends:
        breathe(*ends)
        until(lambda: list(only_recording(tmp_path).items(["frame"])))
        limit = only_recording(tmp_path).path.stat().st_size + 300_000
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        until(lambda: breathe(*ends).recording == "failed")
        later = [breathe(*ends), next_published(ends[1])]
        assert later[0].decision.position_mm
        assert {published.recording for published in later} == {"failed"}
        assert "The recording has stopped" in daemon.log.read_text()
    recording = only_recording(tmp_path)
    with recording.path.open("rb") as file:
        assert len(list(make_reader(file, validate_crcs=True).iter_messages(["frame"]))) >= 1
    result = rerun(bundle, recording, tmp_path)
    assert (result.different, result.complete) == (0, False)


@pytest.fixture
def opening(bundle):
    return Opening(tidaltrack="0", session="s", bundle="b", tracking=bundle.manifest.tracking, settings=Settings())


def test_a_disk_that_hangs_stops_the_recording_without_blocking_or_hoarding(opening, tmp_path, monkeypatch):
    disk_answers = threading.Event()
    recorder = Recorder(tmp_path / "s.mcap", opening)
    monkeypatch.setattr(GrowingFile, "append", lambda *_: disk_answers.wait())
    for _ in range(150):
        recorder.add(Frame(1, "a", np.zeros((1024, 512), np.uint16)))
    disk_answers.set()
    recorder.close()
    assert "cannot keep up" in recorder.failure


@pytest.mark.parametrize(
    "mishap",
    [
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.parent.rename(path.parent.with_name("trash")),
        lambda path: path.write_bytes(b""),
    ],
    ids=["deleted", "moved", "emptied"],
)
def test_a_recording_that_is_taken_away_fails_by_itself(opening, tmp_path, mishap):
    recorder = Recorder(path := tmp_path / "recordings/s.mcap", opening)
    mishap(path)
    until(lambda: recorder.failure)
    recorder.close()
    assert "deleted, moved or overwritten" in recorder.failure


def test_it_is_synced_while_the_session_runs_by_another_thread(opening, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((threading.current_thread(), os.fstat(file).st_size)))
    recorder = Recorder(path := tmp_path / "s.mcap", opening)
    until(lambda: synced)
    recorder.add(Frame(1, "a", np.random.default_rng(0).integers(0, 2**16, (200, 200), np.uint16)))
    until(lambda: synced[-1][1] == path.stat().st_size > 80_000)
    recorder.close()
    assert threading.current_thread() not in {thread for thread, _ in synced}


@pytest.mark.parametrize("zeros", [slice(-60_000, None), slice(-60_000, -56_000)], ids=["power cut", "bad block"])
def test_damage_leaves_all_before_it_and_says_what_is_lost(session, tmp_path, zeros):
    whole, data = session[0], np.fromfile(session[0].path, np.uint8)
    data[zeros] = 0
    data.tofile(tmp_path / "s.mcap")
    damaged = read_recording(tmp_path / "s.mcap")
    kept, everything = list(damaged.decisions()), list(whole.decisions())
    assert len(everything) / 2 < len(kept) < len(everything)
    assert kept == everything[: len(kept)]
    assert ("kB are lost: about" in damaged.loss(), whole.loss()) == (True, "")


def test_other_tools_find_a_schema_for_each_topic_and_figures_to_plot(session):
    recording, heard = session
    with recording.path.open("rb") as file:
        reader = make_reader(file)
        summary = reader.get_summary()
        assert all(json.loads(summary.schemas[channel.schema_id].data) for channel in summary.channels.values())
        plotted = [json.loads(message.data) for *_, message in reader.iter_messages(["plot/decision"])]
        assert [json.loads(message.data) for *_, message in reader.iter_messages(["plot/beam"])] == [{"on": 1}]
    assert len(plotted) == len(list(recording.decisions()))
    assert dict(zip("xyz", heard[-2].decision.position_mm, strict=True)) in [row.get("position_mm") for row in plotted]


def test_a_folder_that_cannot_be_made_is_a_failed_recording(opening, tmp_path):
    (tmp_path / "file").touch()
    recorder = Recorder(tmp_path / "file/recordings/s.mcap", opening)
    recorder.close()
    assert "Not a directory" in recorder.failure


def test_a_session_from_gpus_runs_again_on_a_cpu_bundle(opening, bundle, tmp_path):
    Recorder(tmp_path / "s.mcap", replace(opening, settings=Settings(lead_ms=250, gpus={"b": 1}))).close()
    result = tidaltrack("track", bundle.folder, "--recording", tmp_path / "s.mcap", "--out", tmp_path / "track.csv")
    assert result.returncode == 0, result.stderr
    assert "The lead is 250 ms" in result.stdout


def test_a_later_format_is_refused(opening, tmp_path):
    Recorder(tmp_path / "s.mcap", replace(opening, version=4)).close()
    with pytest.raises(InputError, match="Upgrade"):
        read_recording(tmp_path / "s.mcap")
