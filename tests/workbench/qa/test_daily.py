import lzma
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from msgspec.structs import replace

from tests.linac_files import gantry_view, truebeam, xim
from tests.live import tidaltrack
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.workbench.files.arm import Angles, Declared, Offsets
from tidaltrack.workbench.files.sources import open_frames
from tidaltrack.workbench.qa.ball import attenuation_image, find_balls
from tidaltrack.workbench.qa.daily import daily_check

ROOM_TOML = """
[views.a]
source_mm = [0, 0, 1000]
panel_centre_mm = [0, 0, -500]
u_axis = [1, 0, 0]
v_axis = [0, -1, 0]
pixel_mm = 0.375
shape = [301, 401]

[views.b]
source_mm = [1000, 0, 0]
panel_centre_mm = [-500, 0, 0]
u_axis = [0, 0, -1]
v_axis = [0, -1, 0]
pixel_mm = 0.375
shape = [301, 401]
"""
ROOM = {
    "a": View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.375, (301, 401)),
    "b": View.from_vectors([1000, 0, 0], [-500, 0, 0], [0, 0, -1], [0, -1, 0], 0.375, (301, 401)),
}
CENTRE_PX = np.array([200.0, 150.0])


def radiograph(view, balls_mm, diameter_mm=5.0, per_mm=0.6, noise=0.02, rod=0.3):
    """Steel balls, on a rod and in a wedge of plastic, with scatter, noise and dead pixels."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices(view.shape)
    rays = view.ray_from_pixel(np.dstack([columns, rows]))
    integral = 0.5 + 0.002 * columns + 0.3 * (rows > 215)
    for centre_mm in balls_mm:
        off_mm = np.linalg.norm(np.cross(rays, centre_mm - view.source_mm), axis=-1)
        integral += per_mm * 2 * np.sqrt(np.maximum((diameter_mm / 2) ** 2 - off_mm**2, 0))
        u, v = view.pixel_from_room(centre_mm)
        integral += rod * (abs(columns - u) * view.mm_per_px < 0.2 * diameter_mm) * (rows > v)
    pixels = 3000 * (np.exp(-integral) + 0.03) * rng.normal(1, noise, view.shape)
    pixels[rng.random(view.shape) < 0.001] = 0
    return pixels.astype(np.uint16)


@pytest.fixture
def room(tmp_path):
    (tmp_path / "room.toml").write_text(ROOM_TOML)
    return tmp_path / "room.toml"


def save(folder, balls_mm, change=lambda pixels: pixels):
    for name, view in ROOM.items():
        tifffile.imwrite(folder / f"{name}.tif", change(radiograph(view, balls_mm)))
    return [f"{name}={folder / name}.tif" for name in ROOM]


def verdicts(room, images, at_mm=(0, 0, 0)):
    return [result.passed for result in daily_check(room, images, at_mm, None)[0]]


@pytest.mark.parametrize("diameter_mm", [1.5, 2, 3, 5, 8, 12])
@pytest.mark.parametrize(("per_mm", "noise", "rod"), [(0.6, 0.02, 0.3), (8, 0.01, 0), (0.4, 0.05, 0.1)])
def test_a_ball_is_found_to_a_tenth_of_a_millimetre(diameter_mm, per_mm, noise, rod):
    pixels = radiograph(ROOM["a"], [(3.1, -1.3, 0)], diameter_mm, per_mm, noise, rod)
    (ball,) = find_balls(attenuation_image(pixels, ROOM["a"]), CENTRE_PX, 0.25)
    assert ball.pixel == pytest.approx([200 + 12.4, 150 + 5.2], abs=0.4)
    assert ball.diameter_mm == pytest.approx(diameter_mm, rel=0.2)


@pytest.mark.parametrize("shape", ["nothing", "square", "cross", "noise", "flat"])
def test_what_is_not_a_ball_is_not_found(shape):
    pixels = radiograph(ROOM["a"], [], noise=0.25 if shape == "noise" else 0.02)
    if shape == "square":
        pixels[138:163, 188:213] //= 5
    if shape == "cross":
        pixels[147:154] //= 3
        pixels[:, 197:204] //= 3
    if shape == "flat":
        pixels[:] = 4095
    assert find_balls(attenuation_image(pixels, ROOM["a"]), CENTRE_PX, 0.25) == []


def test_a_real_image_of_a_test_object_shows_its_discs_and_not_its_bars(shared, tmp_path):
    (tmp_path / "leeds").write_bytes(lzma.decompress((shared / "data/rt-image/leeds.dcm.xz").read_bytes()))
    (pixels,) = open_frames(tmp_path / "leeds")
    attenuation = attenuation_image(pixels, replace(ROOM["a"], bright="dense"))
    assert find_balls(attenuation, np.array([512, 384]), 0.26) == []
    around = pixels[160:208, 597:645]
    rows, columns = np.nonzero(around > np.mean([around[24, 24], around[-1, 0]]))
    ball = find_balls(attenuation, np.array([600, 190]), 0.26)[0]
    assert ball.pixel == pytest.approx([597 + columns.mean(), 160 + rows.mean()], abs=0.4)


@pytest.mark.parametrize(
    ("ball_mm", "expected"),
    [
        ((0.5, -0.6, 0.3), [True, True, True]),
        ((1.2, 0, 0), [False, True, False]),
        ((0, 0, -1.2), [True, False, False]),
        ((0.8, 0, 0.8), [True, True, False]),  # each view passes, but the ball is 1.13 mm off
        ((0, 20, 0), [False, False, False]),
    ],
)
def test_the_ball_must_be_within_a_millimetre(room, ball_mm, expected):
    assert verdicts(room, save(room.parent, [ball_mm])) == expected


def test_a_mirrored_image_shows_only_with_the_ball_moved(room):
    assert daily_check(room, save(room.parent, [(0, 0, 0)], np.fliplr), (0, 0, 0), None)[1]
    assert verdicts(room, save(room.parent, [(8, -5, 6)]), (8, -5, 6)) == [True, True, True]
    assert verdicts(room, save(room.parent, [(8, -5, 6)], np.fliplr), (8, -5, 6)) == [False, False, False]


@pytest.mark.parametrize(
    ("balls_mm", "change", "words"),
    [
        ([], np.asarray, "none of"),
        ([(0, 0, 0), (12, 9, 12)], np.asarray, "2 within"),
        ([(0, 0, 0)], lambda pixels: 4095 - pixels, "polarity"),
    ],
)
def test_doubt_about_the_ball_fails_and_says_why(room, balls_mm, change, words):
    results, _ = daily_check(room, save(room.parent, balls_mm, change), (0, 0, 0), None)
    assert [(result.passed, words in result.method) for result in results] == [(False, True)] * 2


def test_images_that_cannot_be_checked_are_refused(room):
    images = save(room.parent, [(0, 0, 0)], np.transpose)
    with pytest.raises(InputError, match="401 rows and 301 columns"):
        verdicts(room, images)
    with pytest.raises(InputError, match="the room has a, b"):
        verdicts(room, images[:1])
    with pytest.raises(InputError, match="same file"):
        verdicts(room, [images[0], "b" + images[0][1:]])
    with pytest.raises(InputError, match=r"ends in \.html"):
        daily_check(room, save(room.parent, [(0, 0, 0)]), (0, 0, 0), room)
    assert room.read_text() == ROOM_TOML


@pytest.mark.parametrize(("ball_mm", "status", "word"), [((0.3, -0.4, 0.5), 0, "PASS"), ((0.3, -1.4, 0.5), 1, "FAIL")])
def test_the_command_needs_no_extra_and_its_status_matches_its_report(room, ball_mm, status, word):
    plain = "import sys; sys.modules.update(dict.fromkeys(cli.EXTRAS)); cli.main()"
    images = [word for image in save(room.parent, [ball_mm]) for word in ("--image", image)]
    command = [sys.executable, "-c", f"from tidaltrack.workbench import cli; {plain}", "daily-check", room, *images]
    done = subprocess.run([*command, "--out", room.parent / "daily.html"], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert f"\n{word}: " in done.stdout
    assert f">{word}: " in (room.parent / "daily.html").read_text()


GANTRY = gantry_view((161, 201))
GANTRY_TOML = """
[views.kv]
on_gantry = true
source_mm = [-1000, 0, 0]
panel_centre_mm = [500, 0, 0]
u_axis = [0, 0, 1]
v_axis = [0, -1, 0]
pixel_mm = 0.6
shape = [161, 201]
"""


@pytest.fixture
def linac(tmp_path):
    (tmp_path / "room.toml").write_text(GANTRY_TOML)
    return tmp_path / "room.toml"


def save_turn(folder, ball_mm, angles):
    for angle in angles:
        tifffile.imwrite(folder / f"{angle}.tif", radiograph(GANTRY.posed(Pose(angle)), [ball_mm], 8))
    return [f"kv={folder}/{angle}.tif" for angle in angles]


@pytest.mark.parametrize(
    ("ball_mm", "angles", "expected"),
    [
        ((0.4, -0.3, 0.5), [0, 90, 180, 270], [True, True]),
        ((1.5, 0, 0), [0, 90], [False, False]),
        ((1.5, 0, 0), [0, 180], [True]),  # along both beams, so the report must say that depth was not checked
    ],
)
def test_a_gantrys_images_are_judged_at_their_angles_and_together(linac, ball_mm, angles, expected):
    results, caveats = daily_check(linac, save_turn(linac.parent, ball_mm, angles), (0, 0, 0), None, np.array(angles))
    assert [result.passed for result in results] == expected
    assert ("depth was not checked" in caveats[-1]) == (len(expected) == 1)


def test_a_moved_ball_shows_a_wrong_convention(linac):
    images, angles = save_turn(linac.parent, (8, -5, 6), [30, 120]), np.array([330.0, 240])
    for convention, passed in [(Angles.IEC, False), (Angles.REVERSED, True)]:
        results, _ = daily_check(linac, images, (8, -5, 6), None, angles, Declared(convention))
        assert all(result.passed for result in results) == passed
    with pytest.raises(InputError, match="no gantry angle"):
        daily_check(linac, images, (8, -5, 6), None)


def test_an_arc_is_not_averaged_and_its_offsets_are_tested(linac):
    (linac.parent / "arc").mkdir()
    for number, angle in enumerate([0, 0, 45, 90]):
        pixels = radiograph(GANTRY.posed(Pose(angle, (100 + number // 2 * 3, 80))), [(8, -5, 6)], 8)
        properties = truebeam(angle, (100 + number) * 10**9, KVDetectorLat=number // 2 * -0.18)
        (linac.parent / f"arc/{number}.xim").write_bytes(xim(pixels, **properties))
    images = [f"kv={linac.parent}/arc"]
    by_angle, in_room = daily_check(linac, images, (8, -5, 6), None)[0]
    assert (by_angle.checks[0].value, by_angle.passed, in_room.passed) == ("3 of 3", True, True)
    assert not daily_check(linac, images, (8, -5, 6), None, declared=Declared(offsets=Offsets.REVERSE_U))[0][0].passed


def test_a_panel_that_is_not_where_the_room_has_it_fails_though_its_offset_is_right(linac):
    pixels = radiograph(GANTRY.posed(Pose(0, (150, 80))), [(0, 0, 0)], 8)
    (linac.parent / "1.xim").write_bytes(xim(pixels, **truebeam(0, KVDetectorLat=-3.0)))
    (result,), _ = daily_check(linac, [f"kv={linac.parent}/1.xim"], (0, 0, 0), None)
    assert [(check.value, check.passed) for check in result.checks if "Panel" in check.name] == [("20.00 mm", False)]
    assert sum(not check.passed for check in result.checks) == 1


def test_the_command_takes_a_gantrys_angles_and_fails_on_one_image_without_a_ball(linac):
    images = save_turn(linac.parent, (0, 0, 0), [0, 90]) + save_turn(linac.parent, (0, 99, 0), [200])
    options = [word for image in images for word in ("--image", image)]
    done = tidaltrack("daily-check", linac, *options, "--gantry-deg", "0, 90, −160", "--out", linac.parent / "d.html")
    assert (done.returncode, "2 of 3" in done.stdout) == (1, True), done.stderr
    assert "Balls at 200.0°: none of" in (linac.parent / "d.html").read_text()
