import shutil
import time

import pytest
from msgspec.structs import replace

from tests.live import answer, connected, next_published, send_exposure, tidaltrack, until
from tests.spot import write_spot_bundle
from tidaltrack.protocol.client import Client
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.store import open_bundle, seal
from tidaltrack.protocol.verdict import Verdict
from tidaltrack.runtime.daemon.health import Health
from tidaltrack.workbench.live import running_daemon


def test_load_and_end_from_the_command_line(started, bundle):
    loading = tidaltrack("load", bundle.name, "--address", started.address, cwd=bundle.parent)
    assert "Patient SPOT-1, target GTV, plan Plan 1" in loading.stdout
    assert "x 1.0, y 2.0, z -1.0 mm. The window is a sphere of 3 mm radius (the default)." in loading.stdout
    assert tidaltrack("end", "--address", started.address).returncode == 0
    with connected(started) as (sender, feed):
        send_exposure(sender)
        until(lambda: started.status().counters.unexpected == 2)
        published = next_published(feed)
    assert (published.identity, published.decision.gate, published.decision.reasons) == (None, False, (Hold.NO_BUNDLE,))
    assert "SPOT-1" not in started.log.read_text()


def test_load_warns_of_a_view_that_failed_in_training(started, bundle, tmp_path):
    folder, manifest = shutil.copytree(bundle, tmp_path / "poor"), open_bundle(bundle).manifest
    views = manifest.tracking.views
    views["a"] = replace(views["a"], verdict=Verdict(False, 0.5, 0.3, 0.6, 0.0))
    views["b"] = replace(views["b"], verdict=Verdict(False, 0.5, 2.0, 6.0, 0.0))
    seal(folder, manifest)
    printed = tidaltrack("load", folder, "--address", started.address).stdout
    assert "view a not trackable" in printed
    assert "view b gave wrong positions" in printed


def test_a_load_that_fails_does_not_leave_the_last_patient(daemon, bundle, tmp_path):
    damaged = shutil.copytree(bundle, tmp_path / "damaged")
    (damaged / "views/a/segmenter.onnx").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"damaged.*No bundle is loaded now"):
        daemon.load(damaged)
    assert daemon.status().loaded is None
    with pytest.raises(InputError, match="tidaltrack load"):
        daemon.restart()


def test_a_restart_refuses_a_folder_that_now_holds_another_patient(started, bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "today")
    started.load(folder)
    shutil.rmtree(folder)
    write_spot_bundle(folder, identity=Identity("OTHER", "", "GTV"))
    with pytest.raises(InputError, match="has changed"):
        started.restart()


def test_the_gate_opens_only_for_its_patient_and_a_new_session_has_forgotten_everything(daemon, bundle):
    with Client("SPOT-1", "GTV", daemon.address) as client, Client("SPOT-2", "GTV", daemon.address) as other:
        until(lambda: send_exposure(client) and client.permit(0.05), pause_s=0.05)
        until(lambda: other.permit(0.05).reasons == ("wrong_patient",))
    daemon.end()
    daemon.load(bundle)
    with connected(daemon) as (sender, feed):
        decision = answer(sender, feed).decision
    assert (decision.gate, decision.predicted_mm) == (False, None)


def test_a_session_without_frames_ends_by_itself(bundle, tmp_path):
    (tmp_path / "settings.toml").write_text('[daemon]\nidle_minutes = 0.005\nrecord = "nothing"')
    with running_daemon(bundle, tmp_path / "settings.toml") as daemon:
        until(lambda: daemon.status().loaded is None)
        assert "No frame has come" in daemon.log.read_text()
        assert not daemon.recordings.exists()


def test_a_night_in_suspend_counts_as_idle(monkeypatch):
    health, read = Health(), time.clock_gettime
    monkeypatch.setattr(time, "clock_gettime", lambda clock: read(clock) + 36_000 * (clock == time.CLOCK_BOOTTIME))
    assert health.idle_s >= 36_000
