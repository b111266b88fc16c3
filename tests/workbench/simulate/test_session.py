from dataclasses import replace

import numpy as np
import pytest
import tifffile
from msgspec import structs
from scipy import ndimage

from tests.bead import BEAD_MM, bead_patient
from tests.spot import ROOM
from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.drr.raycast import attenuation, line_integrals
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.traces import read_markers, read_positions
from tidaltrack.workbench.simulate.breathing import patient_like, still, usual_stroke
from tidaltrack.workbench.simulate.conditions import Conditions, Posture
from tidaltrack.workbench.simulate.detector import Detector
from tidaltrack.workbench.simulate.faults import parse_fault
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import write_session

FEET_FIRST_PRONE = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


@pytest.fixture(scope="module")
def scene():
    return Scene(bead_patient(), ROOM, Posture())


def shadow_px(scene, view, *place):
    shadow = scene.image(view, *place) - scene.image(view, *place, tumour=False)
    shadow = np.maximum(shadow - 0.1 * shadow.max(), 0)
    centre = [np.average(index, weights=shadow) for index in np.indices(shadow.shape)]
    return ((np.add(centre, 0.5) * scene.room[view].shape / shadow.shape) - 0.5)[::-1]


@pytest.mark.parametrize("feet_first", [False, True])
def test_the_tumour_is_drawn_where_the_truth_says(feet_first):
    patient = replace(bead_patient(), room_axes=FEET_FIRST_PRONE) if feet_first else bead_patient()
    scene = Scene(patient, ROOM, Posture((3, -2, 1), (4, -3, 5)))
    planned = (1, -2, 1) if feet_first else BEAD_MM
    assert scene.planned_mm == pytest.approx(planned, abs=0.01)
    x, y, z = np.add(planned, (5, -9, 3))
    # 1500 mm to a panel of 0.6 mm pixels, whose middle is at (111.5, 95.5).
    expected = {"a": np.array([x, -y]) * 2500 / (1000 - z), "b": np.array([-z, -y]) * 2500 / (1000 - x)}
    for view, from_middle in expected.items():
        assert shadow_px(scene, view, (1, -7, 2), (4, -2, 1)) - (111.5, 95.5) == pytest.approx(from_middle, abs=0.15)


def test_the_anatomy_is_the_cts_and_follows_the_couch():
    patient, view, couch_mm = bead_patient(), ROOM["b"], np.array([2.0, -6, 4])
    image = Scene(patient, ROOM, Posture((0, 0, 0), (0, 0, 0))).image("b", (0, 0, 0), couch_mm)
    rows, columns = (np.indices(image.shape) + 0.5) * np.divide(view.shape, image.shape)[:, None, None] - 0.5
    rays = view.ray_from_pixel(np.dstack([columns, rows])) @ patient.room_axes
    exact = line_integrals(
        attenuation(patient.phases[0].hu), patient.patient_from_room(view.source_mm - couch_mm), rays
    )
    assert np.std(image - exact) < 0.1 * np.std(exact)


def test_a_quarter_of_the_dose_doubles_the_noise_at_the_same_brightness():
    flat, middle = np.ones((50, 60), "f4"), np.array([111.5, 95.5])
    levels, noises = [], []
    for dose in (1, 0.25):
        frame = Detector(ROOM["a"], flat, middle, dose, np.random.default_rng(0)).expose(flat).astype(float)
        levels.append(frame.mean())
        noises.append(np.std(frame[2:] - frame[:-2]))
    assert levels[1] == pytest.approx(levels[0], rel=0.01)
    assert noises[1] == pytest.approx(2 * noises[0], rel=0.05)


@pytest.mark.parametrize("scale", ["raw", "log"])
@pytest.mark.parametrize("bright", ["air", "dense"])
def test_frames_have_the_views_own_scale_and_polarity(scale, bright):
    steps = np.repeat(np.array([1, 2], "f4"), 25)[:, None] * np.ones(60, "f4")
    view = structs.replace(ROOM["a"], scale=scale, bright=bright)
    frame = Detector(view, steps, np.array([111.5, 150]), 1, np.random.default_rng(0)).expose(steps)
    thin, thick = frame[:60].mean(), frame[-60:].mean()
    assert (thin > thick) == (bright == "air")
    assert (thick if bright == "air" else 65535 - thick) == pytest.approx(6000 if scale == "raw" else 51400, rel=0.08)


def test_a_session_reads_back_with_its_truth_and_rehearsal(scene, tmp_path):
    breathing = patient_like(usual_stroke(bead_patient()), 4, seed=3)
    files = write_session(tmp_path / "s", scene, breathing, Conditions(4, frame_rate=2, shift_mm=(3, -2, 1)))
    session = open_session(files.frame_options, [files.frame_times], [files.markers])
    assert (session.count, session.markers.channels, session.markers.step_s) == (8, ("chest_mm",), pytest.approx(0.04))
    truth, rehearsed = read_positions(files.truth), read_positions(files.rehearsal[1])
    assert truth.at([1.5])[0] == pytest.approx(breathing.offset_mm(1.5) + np.array([4, 0, 0]), abs=0.01)
    noise_mm = rehearsed.values - BEAD_MM - breathing.offset_mm(rehearsed.time_s)
    assert (rehearsed.time_s[0], noise_mm.mean(), noise_mm.std()) == pytest.approx((-180, 0, 0.3), abs=0.02)
    assert np.corrcoef(read_markers([files.rehearsal[0]]).values[:, 0], rehearsed.values[:, 1])[0, 1] < -0.9


def test_the_seed_decides_the_noise(scene, tmp_path):
    first, again, other = (
        write_session(tmp_path / name, scene, still(1), Conditions(1, 2, seed=seed)).frames("a").read_bytes()
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert first == again != other


def test_each_fault_happens_when_and_where_it_was_asked_for(scene, tmp_path):
    typed = "blocked:1-2:a Frozen:2-3 saturated:3-4:b no-images:4-5 no-tumour:5-6 markers-lost:1-2 markers-frozen:3-4"
    faults = tuple(map(parse_fault, [*typed.split(), "cough:6.5-7"]))
    files = write_session(tmp_path / "s", scene, still(8), Conditions(8, 2, faults=faults))
    times = np.loadtxt(files.frame_times, skiprows=1).tolist()
    a, b = (dict(zip(times, tifffile.imread(files.frames(view)), strict=True)) for view in "ab")
    assert sorted(set(np.arange(0, 8, 0.5)) - set(times)) == [4, 4.5]
    assert [time for time in times if a[time].mean() < 100] == [1, 1.5, 2, 2.5]
    assert [time for time in times if np.array_equal(b[time], b[1.5])] == [1.5, 2, 2.5]
    assert [time for time in times if b[time].min() == 65535] == [3, 3.5]
    bead = np.s_[89:93, 112:116]
    assert a[5][bead].mean() > 1.15 * a[0][bead].mean()

    markers, truth = read_markers([files.markers]), read_positions(files.truth)
    assert not np.any((markers.time_s >= 1) & (markers.time_s < 2))
    assert markers.time_s[1:][np.diff(markers.values[:, 0]) == 0][[0, -1]].tolist() == [3, 3.96]
    assert truth.time_s[truth.values[:, 1] > 2.1].tolist() == [6.6, 6.7, 6.8, 6.9]
    assert not files.rehearsal[0].exists()


@pytest.mark.parametrize("text", ["blocked", "melted:1-2", "blocked:4-2", "cough:1-2:a", "blocked:1,5-2"])
def test_a_fault_that_cannot_be_read_is_refused(text):
    with pytest.raises(InputError, match=text):
        parse_fault(text)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"seconds": float("nan")}, "--seconds"),
        ({"dose": 0}, "--dose"),
        ({"frame_rate": 1000}, "--frame-rate"),
        ({"faults": (parse_fault("blocked:31-35"),)}, "after the session ends"),
        ({"faults": (parse_fault("no-images:0-30"),)}, "fewer than two images"),
        ({"faults": (parse_fault("markers-lost:0-30"),)}, "no markers"),
        ({"faults": (parse_fault("blocked:1-2:c"),)}, 'no view "c"'),
    ],
)
def test_impossible_conditions_are_refused(given, words):
    with pytest.raises(InputError, match=words):
        Conditions(**given).check_views(ROOM)


def test_a_target_outside_the_image_is_refused():
    with pytest.raises(InputError, match="outside the image of view a"):
        Scene(replace(bead_patient(), isocentre_mm=np.array([90.0, 0, 0])), ROOM, Posture())


def test_a_smaller_tumour_keeps_its_place_and_its_density():
    def shadow(size_ratio):
        scene = Scene(bead_patient(), ROOM, Posture(size_ratio=size_ratio))
        return scene.image("a", (0, 0, 0)) - scene.image("a", (0, 0, 0), tumour=False)

    whole, shrunk = shadow(1), shadow(0.8)
    assert shrunk.sum() / whole.sum() == pytest.approx(0.8**3, rel=0.03)
    assert ndimage.center_of_mass(shrunk) == pytest.approx(ndimage.center_of_mass(whole), abs=0.1)
