import csv
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from msgspec import structs

from tests.bead import bead_patient
from tests.live import tidaltrack
from tests.spot import ROOM
from tests.workbench.simulate.test_session import shadow_px
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.trainer.drr.raycast import attenuation, line_integrals
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench.simulate.breathing import still
from tidaltrack.workbench.simulate.conditions import Conditions, Posture
from tidaltrack.workbench.simulate.detector import Detector
from tidaltrack.workbench.simulate.faults import parse_fault
from tidaltrack.workbench.simulate.gantry import GantryPath
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import write_session

LINAC = {"kv": structs.replace(ROOM["b"], on_gantry=True)}  # the source is at +x when the gantry is at 0°


@pytest.fixture(scope="module")
def scene():
    return Scene(bead_patient(), LINAC, Posture())


def angles(path):
    with path.open() as file:
        return [float(row["gantry_deg"]) if row["gantry_deg"] else None for row in csv.DictReader(file)]


@pytest.mark.parametrize(("gantry_deg", "across_mm", "towards_source_mm"), [(0, -2, 6), (90, -6, -2), (270, 6, 2)])
def test_the_tumour_is_drawn_where_the_truth_says_at_each_angle(scene, gantry_deg, across_mm, towards_source_mm):
    # It is at (6, -7, 2), and 90° puts the source under the couch.
    expected = np.array([across_mm, 7]) * 2500 / (1000 - towards_source_mm) + (111.5, 95.5)
    assert shadow_px(scene, "kv", (1, -7, 2), (4, -2, 1), gantry_deg) == pytest.approx(expected, abs=0.15)


def test_the_anatomy_is_the_cts_halfway_between_two_casts():
    patient, view = bead_patient(), LINAC["kv"].posed(Pose(129.9))
    scene = Scene(patient, LINAC, Posture((0, 0, 0), (0, 0, 0)))
    as_cast, image = (scene.image("kv", np.zeros(3), gantry_deg=at) for at in (128, 129.9))
    rows, columns = (np.indices(image.shape) + 0.5) * np.divide(view.shape, image.shape)[:, None, None] - 0.5
    rays = view.ray_from_pixel(np.dstack([columns, rows])) @ patient.room_axes
    exact = line_integrals(attenuation(patient.phases[0].hu), patient.patient_from_room(view.source_mm), rays)
    assert np.std(image - exact) < 0.03 * np.std(exact) < np.std(as_cast - exact)


def test_memory_does_not_grow_with_the_angles(scene):
    tracemalloc.start()
    held = []
    for gantry_deg in range(0, 160, 8):
        scene.image("kv", np.zeros(3), gantry_deg=gantry_deg)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < 1.5 * held[1]


def test_an_offset_panel_loses_the_target_for_part_of_the_turn():
    offset = View.from_vectors([1000, 0, 0], [-500, 0, -60], [0, 0, -1], [0, -1, 0], 0.6, (192, 224))
    patient = replace(bead_patient(), isocentre_mm=np.array([-30.0, 0, 0]))  # the bead is at x = 31
    scene = Scene(patient, {"kv": structs.replace(offset, on_gantry=True)}, Posture())
    shadows = [
        np.ptp(scene.image("kv", np.zeros(3), gantry_deg=at) - scene.image("kv", np.zeros(3), (0, 0, 0), at, False))
        for at in (270, 90)
    ]
    assert shadows[0] > 0.3
    assert shadows[1] == 0
    with pytest.raises(InputError, match="outside the image of view kv"):
        Scene(replace(patient, isocentre_mm=np.array([0, 0, 60.0])), LINAC, Posture())


def test_a_fixed_view_beside_a_turning_one_stays_and_the_gantry_stops_where_asked(tmp_path):
    scene = Scene(bead_patient(), {"a": ROOM["a"], **LINAC}, Posture())
    path = GantryPath.parse("1:350, 2:380, 3:380, 4:355")
    files = write_session(tmp_path / "s", scene, still(6), Conditions(6, 1, dose=100, gantry=path))
    assert angles(files.frame_times) == [350, 350, 20, 20, 355, 355]
    for view, moves in {"a": [], "kv": [1, 3]}.items():
        frames = np.log(tifffile.imread(files.frames(view)).astype(float))
        assert np.flatnonzero(np.diff(frames, axis=0).std(axis=(1, 2)) > 0.01).tolist() == moves


def test_faults_change_the_reported_angle_and_not_the_images(scene, tmp_path):
    typed = "angle-missing:1-2 angle-stuck:3-5 angle-jump:5-6 angle-varian:6-7 angle-of-source:7-8 angle-reversed:8-9"
    sound = Conditions(10, 1, gantry=GantryPath((0, 10), (0, 50)))
    faulty = replace(sound, faults=tuple(map(parse_fault, typed.split())))
    first, second = (write_session(tmp_path / n, scene, still(10), c) for n, c in {"a": sound, "b": faulty}.items())
    assert angles(second.frame_times) == [0, None, 10, 10, 10, 55, 150, 125, 320, 45]
    assert first.frames("kv").read_bytes() == second.frames("kv").read_bytes()


def test_the_usual_path_is_a_set_up_arc_and_then_arcs_that_never_pass_180():
    path = GantryPath.usual(400)
    assert path.at([0, 10, 34, 35, 45, 115, 125, 305]).tolist() == [180, 240, 20, 20, 40, 180, 160, 200]


def test_the_treatment_beam_adds_a_glow_and_stripes_that_move(scene, tmp_path):
    conditions = Conditions(4, 1, dose=100, gantry=GantryPath((0,), (0,)), beam_from_s=2, beam_scatter=0.5)
    rows = tifffile.imread(write_session(tmp_path / "s", scene, still(4), conditions).frames("kv")).mean(axis=2)
    added = rows[1:] - rows[0]
    assert added.mean(axis=1) == pytest.approx([0, 3000, 3000], abs=300)
    assert np.std(added[0]) < 50 < 200 < np.std(added[2] - added[1])


def test_the_exposure_follows_a_patient_who_turns_thicker():
    thin, middle = np.ones((50, 60), "f4"), np.array([111.5, 95.5])
    detector = Detector(LINAC["kv"], thin, middle, 1, np.random.default_rng(0))
    levels = [detector.expose(3 * thin, follow_px=middle).mean() for _ in range(20)]
    assert levels[0] < 2000
    assert levels[-1] == pytest.approx(6000, rel=0.05)


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "SECONDS:DEGREES"), ("0,90", "SECONDS:DEGREES"), ("5:0,5:9", "must rise"), ("0:nan", "numbers")],
)
def test_a_path_that_cannot_be_read_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        GantryPath.parse(text)


def test_a_path_that_wraps_at_360_is_told_how_to_pass_zero():
    with pytest.raises(InputError, match=r"68° a second.*0:350,5:370"):
        GantryPath.parse("0:350,5:10")


@pytest.mark.parametrize("given", [{"gantry": GantryPath.usual(30)}, {"faults": (parse_fault("angle-stuck:1-2"),)}])
def test_a_fixed_room_has_no_angle(given):
    with pytest.raises(InputError, match="on_gantry"):
        Conditions(**given).check_views(ROOM)


def test_the_command_gives_a_gantry_its_arcs_by_default(tmp_path):
    write_planning_set(bead_patient(), tmp_path / "planning")
    view = LINAC["kv"]
    room = f"[views.kv]\non_gantry = true\nshape = {list(view.shape)}\nmatrix = {view.projection.tolist()}\n"
    (tmp_path / "room.toml").write_text(room)
    options = ["--target", "GTV", "--room", "room.toml", "--frame-rate", "0.5", "--out", "s"]
    done = tidaltrack("simulate", "planning", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert angles(tmp_path / "s" / "frame_times.csv")[::8] == [180, 276, 12, 46, 78]
    assert "--out s/track.csv" in done.stdout
