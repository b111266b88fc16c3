"""A new plan and the patient's own window, from `export` to the gate."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.live import answer, connected, ready_settings
from tests.runtime import scene
from tests.spot import PLANNED_MM, ROOM, write_spot_model
from tests.trainer.planning.clinic import CENTRE, FRAME, ISOCENTRE, Clinic, beam, box, gtv, item
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.holds import Hold
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.room import Room
from tidaltrack.protocol.store import open_bundle, open_model, seal
from tidaltrack.protocol.window import Window
from tidaltrack.runtime.export_command import export_command
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.runtime.settings import Settings, read_settings
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.ptv import window_in_ptv
from tidaltrack.workbench import api
from tidaltrack.workbench.cli import app
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.simulate.as_planned import check_same_plan, load_as_planned

MOVED = [0, 27.5, -44.5]  # 1 mm to the left of the old isocentre, and 3 mm towards the head


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """As if trained on the clinic's usual set."""
    identity = Identity("P1", "Plan", "GTV", "1.7", tuple(ISOCENTRE), 0.0)
    folder = write_spot_model(tmp_path_factory.mktemp("model"), identity=identity, planned_mm=(2, 5, 3))
    manifest = open_model(folder)
    tracking = replace(manifest.tracking, ct_uids=(FRAME, "1.5"), machine="Linac1")
    seal(folder, replace(manifest, tracking=tracking, training={"isocentre_mm": ISOCENTRE}))
    return folder


@pytest.fixture
def clinic(tmp_path):
    (tmp_path / "dicom").mkdir()
    return Clinic(tmp_path / "dicom")


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def on_machine(name):
    planned = beam()
    planned.TreatmentMachineName = name
    return planned


def test_a_new_plan_gives_its_identity_and_isocentre_and_is_then_the_one_that_is_assessed(model, clinic, tmp_path):
    clinic.whole()
    assert clinic.load().ct_uids[0] == FRAME
    clinic.plan(beam(MOVED), beam(MOVED, PatientSupportAngle=20), label="Replan", SOPInstanceUID="1.8")
    clinic.plan(beam(MOVED), label="Draft")
    done = api.export(model, tmp_path / "bundle", plan=clinic.save()[0])
    tracking = done.bundle.manifest.tracking
    assert tracking.identity == Identity("P1", "Replan", "GTV", "1.8", tuple(MOVED), 0.0)
    assert tracking.planned_mm == (1, 2, 3)
    assert "not for 1 of its beams" in " ".join(done.notes)
    check_same_plan(done.bundle.folder, tracking, load_as_planned(clinic.folder, tracking, Choices(couch_deg=0)))


@pytest.mark.parametrize(
    ("beams", "tags", "isocentre_mm", "words"),
    [
        ([], {"PatientID": "P2"}, None, 'of patient "P2"'),
        ([], {"FrameOfReferenceUID": "1.9"}, None, "not on the CT"),
        ([], {"FrameOfReferenceUID": ""}, None, "not on the CT"),
        ([], {"ApprovalStatus": "REJECTED"}, None, "was rejected"),
        ([], {"label": "Lung DIBH"}, None, "for a breath-hold"),
        ([], {"PatientSetupSequence": [item(PatientPosition="FFS")]}, None, "patient FFS"),
        ([beam(PatientSupportAngle=10)], {}, None, "couch at the model's 0°"),
        ([beam(TableTopPitchAngle=2)], {}, None, "pitch"),
        ([on_machine("Linac2")], {}, None, 'machine "Linac2"'),
        ([], {}, MOVED, "--isocentre=-1,27.5,-47.5"),
        ([beam([25, 24, -42]), beam(MOVED)], {}, None, "--isocentre=0,27.5,-44.5"),
        ([beam([25, 24, -42]), beam(MOVED)], {}, (25, 24, -42), "--isocentre=0,27.5,-44.5"),
    ],
)
def test_a_plan_that_the_model_does_not_suit_is_refused(model, clinic, tmp_path, beams, tags, isocentre_mm, words):
    clinic.plan(*beams, **tags)
    with pytest.raises(InputError, match=words):
        api.export(model, tmp_path / "bundle", plan=clinic.save()[0], isocentre_mm=isocentre_mm)
    assert not (tmp_path / "bundle").exists()


def test_only_a_whole_plan_file_is_taken(model, clinic, tmp_path):
    clinic.whole()
    *_, structures, plan = clinic.save()
    plan.write_bytes(plan.read_bytes()[:-9])
    cases = {structures: "RTSTRUCT, and no RTPLAN", plan: "damaged", clinic.folder: "not a file"}
    for path, words in (cases | {model / "manifest.json": "not DICOM"}).items():
        with pytest.raises(InputError, match=words):
            api.export(model, tmp_path / "bundle", plan=path)


def test_a_plan_for_another_machine_is_taken_with_its_room(model, clinic, tmp_path):
    clinic.plan(on_machine("LINAC2"))
    done = api.export(model, tmp_path / "bundle", plan=clinic.save()[0], room=Room(ROOM, "Linac2"))
    assert done.bundle.manifest.tracking.machine == "Linac2"
    with pytest.raises(InputError, match="Add --room"):
        api.export(model, tmp_path / "again", plan=done.bundle.folder)


def test_a_plan_is_read_without_the_training_libraries():
    code = "import sys, tidaltrack.workbench.prescription; print({'scipy', 'shapely', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_replacing_a_bundle_loses_neither_its_plan_nor_its_window(model, clinic, tmp_path):
    clinic.plan(beam(MOVED), label="Replan")
    export = "export", model, "--out", tmp_path / "bundle", "--replace"
    printed = run(*export, "--plan", clinic.save()[0], "--window", "2, 4.5, 3 mm", "--window-offset=0,-1.5,0").stdout
    assert "a box of ±2, ±4.5, ±3 mm in x, y, z, offset by 0, -1.5, 0 mm (from the bundle)" in printed
    first = open_bundle(tmp_path / "bundle")
    assert "another plan and window" in str(run(*export).exception)
    assert run(*shlex.split(export_command(first, {}))[1:]).exit_code == 0
    assert open_bundle(tmp_path / "bundle") == first


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *((["--window", typed], "Cannot use --window") for typed in ("0.3", "2,5", "nan", "31", "-3", "", "2,4,50")),
        (["--window", "2", "--window-offset", "0,2.5,0"], "planned position lies outside"),
        (["--ptv", "PTV"], "go together"),
        (["--ptv", "PTV", "--structures", ".", "--window", "3"], "not both"),
    ],
)
def test_a_bad_window_is_refused(model, tmp_path, options, words):
    assert words in str(run("export", model, "--out", tmp_path / "bundle", *options).exception)


def grown(left, right, front, back, slices_down, slices_up):
    """The usual GTV with these margins."""
    levels = range(-44 - 3 * slices_down, -40 + 3 * slices_up, 3)
    return [box(z, x=(-2 - right, 4 + left), y=(23 - front, 26 + back)) for z in levels]


def ptv_window(model, clinic, rois, name="ptv", offset_mm=None):
    clinic.structures(clinic.ct(), rois)
    return window_in_ptv(name, clinic.save()[-1:], open_model(model), offset_mm)


def test_a_window_keeps_the_target_2_mm_inside_its_ptv(model, clinic):
    """In the room, the target may go from -3 to 5 mm in x, from -10 to 4 in y, and from -2 to 4 in z."""
    rois = {"GTV": gtv(), "PTV": grown(7, 5, 6, 4, 4, 2)}
    assert ptv_window(model, clinic, rois) == Window.of((4, 7, 3), (1, -3, 1), "bundle, fitted to PTV")
    assert ptv_window(model, clinic, rois, offset_mm=(0, -1, 0)).size_mm == (3, 5, 2)


def test_a_round_margin_on_thick_slices_gives_a_sphere(model, clinic):
    """The rim of the target's last slice is 10.3 mm from its centre, which leaves 2.7 mm of the PTV's 15."""
    turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)

    def ball(radius_mm):
        heights = np.arange(1.5 - 3 * round(radius_mm / 3), radius_mm, 3)
        rings = [(np.sqrt(radius_mm**2 - z**2), z) for z in heights]
        return [CENTRE + np.c_[r * np.cos(turn), r * np.sin(turn), z + 0 * turn] for r, z in rings]

    window = ptv_window(model, clinic, {"GTV": ball(9), "PTV": ball(15)})
    assert (window.radius_mm, window.offset_mm) == (2.5, (0, 0, 0))


@pytest.mark.parametrize(
    ("rois", "name", "words"),
    [
        ({"GTV": gtv(), "PTV": grown(7, 2, 7, 7, 2, 2)}, "PTV", "leaves no window"),
        ({"GTV": gtv(), "PTV": gtv(40)}, "PTV", "leaves no window"),
        ({"GTV": gtv(), "Lung": grown(9, 9, 9, 9, 3, 3)}, "Lung", "no PTV"),
        ({"GTV": gtv(), "PTV_1": gtv()}, "PTV", "There are: GTV, PTV_1"),
        ({"GTV": gtv(3), "PTV": grown(9, 9, 9, 9, 3, 3)}, "PTV", "the model has the target at 1,24.5,-42.5"),
    ],
)
def test_a_structure_that_gives_no_sound_window_is_refused(model, clinic, rois, name, words):
    with pytest.raises(InputError, match=words):
        ptv_window(model, clinic, rois, name)


@pytest.mark.parametrize(
    ("settings", "own", "allowed"),
    [
        (Window(), Window.of(8), True),
        (Window.of(3), Window.of(8), False),
        (Window.of(3), Window.of(2, (0, -1, 0)), True),
        (Window.of(3), Window.of(2, (0, -1.1, 0)), False),
        (Window.of(3), Window.of((2, 2, 1)), True),
        (Window.of(3), Window.of((2, 2, 2)), False),
        (Window.of((2, 5, 2)), Window.of(2, (0, 3, 0)), True),
        (Window.of((2, 5, 2)), Window.of((2, 2, 2), (1, 0, 0)), False),
    ],
)
def test_a_bundles_window_is_in_force_unless_it_reaches_outside_that_of_the_settings(model, settings, own, allowed):
    tracking = replace(open_model(model).tracking, window=own)
    if allowed:
        assert Settings(window=settings).for_patient(tracking).window == own
    else:
        with pytest.raises(InputError, match=r"reaches outside.*Remove \[window\]"):
            Settings(window=settings).for_patient(tracking)


def test_the_settings_file_cannot_offset_every_patients_window(tmp_path):
    (tmp_path / "settings.toml").write_text("[window]\noffset_mm = [0, -2, 0]")
    with pytest.raises(InputError, match="belongs to one patient"):
        read_settings(tmp_path / "settings.toml")


@pytest.mark.parametrize(("off_mm", "reasons"), [(-5, ()), (2.9, (Hold.OFF_PLAN,))])
def test_the_gate_and_the_set_up_go_by_the_windows_centre(off_mm, reasons):
    tracker = scene.new_tracker(Settings(window=Window.of(4, (0, -3, 0))))
    frames = scene.frames(0, 9, lambda time_s: scene.shallow(time_s) + np.array([0, off_mm, 0]))
    assert scene.play(tracker, frames)[-1].reasons == reasons


def test_the_daemon_its_recording_and_a_rerun_have_the_bundles_window(model, tmp_path):
    bundle = api.export(model, tmp_path / "bundle", window=Window(radius_mm=5), window_offset_mm=(0, -2, 0)).bundle
    words = "a sphere of 5 mm radius, offset by 0, -2, 0 mm (from the bundle)"
    with running_daemon(None, ready_settings(tmp_path), tmp_path / "recordings") as daemon:
        assert words in run("load", bundle.folder, "--address", daemon.address).stdout
        with connected(daemon) as (sender, feed):
            for _ in range(3):
                answer(sender, feed, PLANNED_MM)
        daemon.end()
    (recording,) = (tmp_path / "recordings").iterdir()
    assert read_recording(recording).opening.settings.window == bundle.manifest.tracking.window
    printed = run("track", bundle.folder, "--recording", recording, "--out", tmp_path / "track.csv").stdout
    assert words in printed
    assert "came out the same" in printed
    assert api.read_track(tmp_path / "track.csv").setup.window == bundle.manifest.tracking.window
    run("report", tmp_path / "track.csv", "--out", tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text()
