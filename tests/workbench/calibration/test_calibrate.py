"""Most tests give the fit the shadows' centres, with noise. The last ones render images and run the command."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.linac_files import gantry_view, truebeam, xim
from tests.spot import ROOM as SMALL_ROOM
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose, View, turned_from_pixel
from tidaltrack.protocol.room import Room, read_room, room_text
from tidaltrack.runtime.imaging.readings import TURNS
from tidaltrack.workbench.calibration.fit import AROUND_MM, Imager, Places, fit
from tidaltrack.workbench.calibration.match import Shadows
from tidaltrack.workbench.calibration.phantom import Phantom, read_phantom
from tidaltrack.workbench.calibration.room import calibrate_room
from tidaltrack.workbench.calibration.simulate import ball_frame, spiral_phantom, write_ball_images
from tidaltrack.workbench.calibration.view import calibrate_view
from tidaltrack.workbench.cli import app

SHAPE = (280, 280)
NOMINAL = {
    "a": View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.6, SHAPE),
    "b": View.from_vectors([1000, 0, 0], [-500, 0, 0], [0, 0, -1], [0, -1, 0], 0.6, SHAPE),
}
# Sources and panels are 5 mm from their places, and the panels are turned by 1°.
COS, SIN = np.cos(np.radians(1)), np.sin(np.radians(1))
TRUE = {
    "a": View.from_vectors([3, -4, 1000], [4, 0, -503], [COS, SIN, 0], [SIN, -COS, 0], 0.6, SHAPE),
    "b": View.from_vectors([1004, 0, 3], [-500, -5, 0], [SIN, 0, -COS], [0, -1, 0], 0.6, SHAPE),
}
LINAC = {"kv": gantry_view(SHAPE)}
FLEX = tuple((deg, np.sin(np.radians(deg + 30)), 0.5 * np.cos(np.radians(2 * deg))) for deg in range(0, 360, 5))
TRUE_KV = View.from_vectors([-1000, 3, 4], [503, 2, -3], [0, SIN, COS], [0, -COS, SIN], 0.6, SHAPE)
TRUE_KV = replace(TRUE_KV, on_gantry=True, flex_mm=FLEX)
SPIRAL_MM = np.array(spiral_phantom().balls_mm)
CORNERS_MM = np.array([(x, y, z) for x in (-30, 30) for y in (-30, 30) for z in (-30, 30)], float)
ANGLES = range(0, 360, 30)


def shadows(view, places, angles=None, noise_mm=0.03, told=lambda balls_mm: balls_mm):
    """An image for each of `places`, which lists its balls."""
    rng, images = np.random.default_rng(0), []
    for number, (balls_mm, angle) in enumerate(zip(places, angles or [None] * len(places), strict=True)):
        pixels = view.posed(Pose(angle)).pixel_from_room(balls_mm)
        pixels += rng.normal(0, noise_mm / view.mm_per_px, pixels.shape)
        images.append(Shadows(f"image {number}", Pose(angle), told(np.array(balls_mm)), rng.permutation(pixels), 3))
    return images


def worst_mm(view, true):
    poses = [Pose(angle) for angle in range(5, 360, 25)]
    misses_px = [
        view.posed(each).pixel_from_room(AROUND_MM) - true.posed(each).pixel_from_room(AROUND_MM) for each in poses
    ]
    return np.linalg.norm(misses_px, axis=-1).max() * true.mm_per_px


def turned(view, turn):
    return view.with_matrix(turned_from_pixel(SHAPE, TURNS[turn]) @ view.projection)


@pytest.mark.parametrize("places", [[SPIRAL_MM], CORNERS_MM[:, None]], ids=["phantom", "couch"])
def test_a_fixed_view_is_recovered(places):
    calibrated = calibrate_view("a", NOMINAL, shadows(TRUE["a"], places), False)
    assert calibrated.passed
    assert worst_mm(calibrated.view, TRUE["a"]) < 0.2 < 3 < worst_mm(NOMINAL["a"], TRUE["a"])


def test_the_bound_covers_the_worst_point():
    rng, true, shares = np.random.default_rng(0), TRUE["a"], []
    places = Places(CORNERS_MM, np.zeros(8), np.zeros((8, 2)))
    for _ in range(100):
        result = fit(
            Imager.unchanged(NOMINAL["a"]), places, true.pixel_from_room(CORNERS_MM + rng.normal(0, 0.1, (8, 3)))
        )
        misses_px = result.imager.view.pixel_from_room(AROUND_MM) - true.pixel_from_room(AROUND_MM)
        shares.append(np.hypot(*misses_px.T) * true.mm_per_px / result.bound95_mm)
    assert 0.7 < np.percentile(np.max(shares, axis=1), 95) < 1.1


def test_a_gantry_is_recovered_from_one_ball_with_an_arc_and_some_couch_positions():
    places = [[(0, 0, 0)]] * len(ANGLES) + list(CORNERS_MM[:, None])
    calibrated = calibrate_view("kv", LINAC, shadows(TRUE_KV, places, [*ANGLES, *[0] * 8]), False)
    assert calibrated.passed
    assert worst_mm(calibrated.view, TRUE_KV) < 0.2 < 0.8 < worst_mm(replace(calibrated.view, flex_mm=()), TRUE_KV)


@pytest.mark.parametrize("turn", ["", "transposed"])
@pytest.mark.parametrize("off_mm", [(2, 0, 0), (0, 0, -2), (-1, 3, 1.5)])
def test_a_phantom_that_is_set_up_off_the_gantrys_axis_is_not_taken_for_flex(off_mm, turn):
    true = replace(turned(TRUE_KV, turn), flex_mm=tuple((deg, v, v) for deg, _, v in FLEX))
    images = shadows(true, [SPIRAL_MM + off_mm] * 12, ANGLES, told=lambda balls_mm: balls_mm - off_mm)
    calibrated = calibrate_view("kv", LINAC, images, True)
    assert calibrated.off_axis_mm == pytest.approx(off_mm[::2], abs=0.1)
    (cure,) = (cure for check, cure in calibrated.checks if not check.passed)
    assert "x {:+z.1f}, z {:+z.1f} mm off the gantry's axis".format(*off_mm[::2]) in cure
    assert calibrate_view("kv", LINAC, images, True, accept_sag=True).passed


def test_a_missing_ball_and_a_stray_shadow_do_no_harm():
    (image,) = shadows(TRUE["a"], [SPIRAL_MM])
    image.found_px[0] = (140, 140)
    calibrated = calibrate_view("a", NOMINAL, [image], False)
    assert (calibrated.match.expected.sum() - calibrated.match.count, calibrated.passed) == (1, True)


@pytest.mark.parametrize(
    ("places", "angles"),
    [
        ([SPIRAL_MM * (1, 1, 0)], None),  # in one plane
        ([[(0, y, 0)] for y in range(-35, 36, 10)], None),  # on one line
        (CORNERS_MM[:, None] / 10, None),
        (CORNERS_MM[:4, None], None),
        ([[(0, 0, 0)]] * 12, ANGLES),
        ([[(30, 20, 0)]] * 12, ANGLES),
        ([SPIRAL_MM] * 4, range(0, 360, 90)),
        ([SPIRAL_MM] * 12, range(0, 180, 15)),
    ],
    ids=["plane", "line", "close", "few", "ball at isocentre", "ball beside it", "four angles", "half a turn"],
)
def test_a_fit_that_its_data_cannot_determine_fails(places, angles):
    name, room, true = ("kv", LINAC, TRUE_KV) if angles else ("a", NOMINAL, TRUE["a"])
    calibrated = calibrate_view(name, room, shadows(true, places, angles), False)
    assert {cure[:27] for check, cure in calibrated.checks if not check.passed} == {"The images do not determine"}


@pytest.mark.parametrize("turn", list(TURNS)[1:])
def test_a_flip_is_named_and_is_taken_only_when_it_is_accepted(turn):
    images = shadows(turned(TRUE["a"], turn), [SPIRAL_MM])
    with pytest.raises(InputError, match=f"view a are {turn}, compared with"):
        calibrate_view("a", NOMINAL, images, False)
    assert worst_mm(calibrate_view("a", NOMINAL, images, True).view, turned(TRUE["a"], turn)) < 0.2


def mistyped(balls_mm):
    return balls_mm + np.array([0, 10, 0]) * (balls_mm == CORNERS_MM[5]).all()


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (shadows(TRUE["b"], [SPIRAL_MM]), "view a are those of view b. Swap"),
        (shadows(turned(TRUE["b"], "transposed"), [SPIRAL_MM]), "those of view b and transposed"),
        (shadows(TRUE["a"], [[(x, y, x * y / 30) for x in (-30, -10, 10, 30) for y in (-30, 30)]]), "are symmetric"),
        (shadows(TRUE["a"], [SPIRAL_MM], told=lambda balls_mm: balls_mm / 10), "do not match the phantom"),
        (shadows(TRUE["a"], CORNERS_MM[:, None], told=mistyped), "In 1 of .* The first is image 5"),
    ],
)
def test_images_that_do_not_suit_the_room_or_the_phantom_are_refused(images, words):
    with pytest.raises(InputError, match=words):
        calibrate_view("a", NOMINAL, images, True)


def test_balls_that_are_not_quite_at_their_places_fail():
    calibrated = calibrate_view("a", NOMINAL, shadows(TRUE["a"], [SPIRAL_MM], noise_mm=0.4), False)
    assert next(cure for check, cure in calibrated.checks if not check.passed).startswith("One imager does not explain")


def test_angles_in_another_convention_are_refused():
    def sent_as(offset_deg):
        images = shadows(TRUE_KV, [SPIRAL_MM] * 12, ANGLES)
        images = [dataclasses.replace(each, pose=Pose(each.pose.gantry_deg + offset_deg)) for each in images]
        return calibrate_view("kv", LINAC, images, True)

    with pytest.raises(InputError, match=r"do not match.*--angles"):
        sent_as(-90)
    # From the far side, only perspective tells the balls from their mirror image.
    assert next(cure for check, cure in sent_as(180).checks if not check.passed).endswith("--angles")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "this has nothing"),
        ("ball_mm = [[1, 2, 3]]", "this has ball_mm"),
        ("balls_mm = [1, 2, 3]", "row 1 of balls_mm is 1"),
        ("couch_mm = [[0, 0, 0], [1, 2, 3,5]]", "row 2 of couch_mm .* decimal points"),
        ("couch_mm = [[0, 1400, 3]]", "not the couch's own readout"),
        ("couch_mm = [[0, nan, 3]]", "row 1"),
        ("couch_mm = []", "1 to 100 rows"),
    ],
)
def test_a_mistake_in_the_phantoms_file_is_named(tmp_path, text, words):
    (tmp_path / "phantom.toml").write_text(text)
    with pytest.raises(InputError, match=f"phantom.toml: .*{words}"):
        read_phantom(tmp_path / "phantom.toml")


def run(folder, room, images, phantom, *options):
    (folder / "start.toml").write_text(room_text(room))
    (folder / "phantom.toml").write_text(phantom)
    files = [folder / "start.toml", "--phantom", folder / "phantom.toml", "--out", folder / "room.toml"]
    return CliRunner().invoke(app, ["calibrate", *map(str, files), *(f"--image={each}" for each in images), *options])


def test_the_command_calibrates_from_images_and_overwrites_no_room(tmp_path):
    images, phantom = write_ball_images(tmp_path, TRUE, spiral_phantom()), f"balls_mm = {SPIRAL_MM.tolist()}"
    done = run(tmp_path, Room(NOMINAL, "Linac 2"), images, phantom)
    assert done.exit_code == 0, done.exception
    assert read_room(tmp_path / "room.toml").machine == "Linac 2"
    assert max(worst_mm(view, TRUE[name]) for name, view in read_room(tmp_path / "room.toml").items()) < 0.2
    assert "residual drawn 50 times" in (tmp_path / "room.calibration.html").read_text()
    assert "a new name" in str(run(tmp_path, NOMINAL, images, phantom).exception)


def test_a_refused_fit_leaves_its_report_and_no_room(tmp_path):
    couch_mm = [[0, y, 0] for y in range(-25, 26, 10)]
    images = write_ball_images(tmp_path, SMALL_ROOM, Phantom(couch_mm=couch_mm))
    assert "couch_mm has 5 rows" in str(run(tmp_path, SMALL_ROOM, images, f"couch_mm = {couch_mm[1:]}").exception)
    assert "do not determine" in str(run(tmp_path, SMALL_ROOM, images, f"couch_mm = {couch_mm}").exception)
    assert not (tmp_path / "room.toml").exists()
    assert "FAIL" in (tmp_path / "room.calibration.html").read_text()


def test_a_linacs_files_give_the_flex_and_what_their_own_offsets_leave(tmp_path):
    """The files report only a part of the flex. The room must be right for frames with and without their offsets."""
    (tmp_path / "arc").mkdir()
    (tmp_path / "start.toml").write_text(room_text(LINAC))
    rng, stated = np.random.default_rng(0), {}
    for angle in ANGLES:
        lateral_px = 2 * np.sin(np.radians(angle))
        stated[angle] = Pose(angle, (139.5 + lateral_px, 139.5))
        properties = truebeam(angle, (100 + angle) * 10**9, KVDetectorLat=-0.06 * lateral_px)
        pixels = ball_frame(TRUE_KV.posed(Pose(angle)), SPIRAL_MM, rng)
        (tmp_path / f"arc/{angle}.xim").write_bytes(xim(pixels, **properties))
    calibrate_room(tmp_path / "start.toml", [f"kv={tmp_path}/arc"], spiral_phantom(), tmp_path / "room.toml")
    kv = read_room(tmp_path / "room.toml")["kv"]
    assert worst_mm(kv, TRUE_KV) < 0.2
    assert kv.source_deg == -90  # or angles that are given as the source's would undo the fit
    assert max(worst_mm(kv.posed(pose), TRUE_KV.posed(Pose(angle))) for angle, pose in stated.items()) < 0.2
