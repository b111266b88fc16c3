import re
from pathlib import Path

import numpy as np
import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.room import read_room

MATRIX = np.array([[-100, 0, -3000, 100000], [-50, -3000, 0, 50000], [-1, 0, 0, 1000]])
ROOM = f"""
[views.top]
source_mm = [0, 0, 1000]
panel_centre_mm = [0, 0, -500]
u_axis = [1, 0, 0]
v_axis = [0, -1, 0]
pixel_mm = 0.5
shape = [101, 201]

[views.side]
matrix = {MATRIX.tolist()}
shape = [101, 201]
"""
DOCUMENTED = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/geometry.md").read_text(), re.S)


@pytest.fixture
def room(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "room.toml").write_bytes(text.encode(encoding))
        return read_room(tmp_path / "room.toml")

    return read


def with_matrix(matrix):
    return ROOM.replace(str(MATRIX.tolist()), str(np.asarray(matrix).tolist()))


def test_vectors_and_a_matrix(room):
    top, side = room(ROOM).values()
    assert top.pixel_from_room([4, 10, 0]) == pytest.approx([100 + 12, 50 - 30])
    assert side.pixel_from_room([0, 10, 4]) == pytest.approx([100 - 12, 50 - 30])
    assert side.source_mm == pytest.approx([1000, 0, 0])
    assert (top.shape, top.scale, top.bright) == ((101, 201), "raw", "air")


@pytest.mark.parametrize("factor", [-1, 1e-6, 250])
def test_a_matrix_has_any_scale_and_sign(room, factor):
    assert room(with_matrix(factor * MATRIX))["side"].projection == pytest.approx(MATRIX)


def test_mirrored_rounded_and_logarithmic_views(room):
    text = ROOM.replace("u_axis = [1, 0, 0]", 'u_axis = [-0.995, 0, 0]\nscale = "log"\nbright = "dense"')
    top = room(text)["top"]
    assert top.pixel_from_room([4, 10, 0]) == pytest.approx([100 - 12, 50 - 30])
    assert (top.scale, top.bright) == ("log", "dense")


def test_as_windows_saves_it(room):
    assert room(ROOM.replace("\n", "\r\n").replace(" = ", "\xa0= "), "utf-8-sig") == room(ROOM)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        room(ROOM, "utf-16")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("pixel_mm", "Pixel_MM", r'\[views.top\], "Pixel_MM" is unknown. Is it pixel_mm'),
        ("pixel_mm = 0.5", "pixel_mm = 0.5\nsid = 1500", '"sid" is unknown. The keys are'),
        ("pixel_mm = 0.5", "", "pixel_mm is missing"),
        ("pixel_mm = 0.5", "pixel_mm = 0,5", "not valid TOML.*line 7"),
        ("pixel_mm = 0.5", "pixel_mm = 500", "pixel_mm is 500"),
        ("[0, 0, 1000]", "[0, 0, 1000,5]", r"source_mm is \[0, 0, 1000, 5\].*decimal points"),
        ("[0, 0, 1000]", "[0, nan, 1000]", "finite"),
        ("[0, 0, 1000]", "[0, 0, 100]", "source is 100 mm from the isocentre"),
        ("[0, 0, -500]", "[0, 0, 500]", "isocentre is not between"),
        ("[0, 0, -500]", "[0, 0, -0.5]", "isocentre is not between"),
        ("[0, 0, -500]", "[0, 40, -500]", "outside the image, at column 100, row 130"),
        ("[1, 0, 0]", "[1, 1, 0]", "u_axis has length 1.414"),
        ("[1, 0, 0]", "[0.8, 0.6, 0]", "53.1° apart"),
        ("[1, 0, 0]", "[0, 0, 1]", "edge-on"),
        ("[101, 201]", "[101, 5000]", "whole numbers from 16 to 4096"),
        ("[views.side]", "[views.side]\nsource_mm = [1000, 0, 0]", "Keep the matrix or the vectors"),
        ("[views.side]", "[views.side]\npixel_mm = 0.3", "panel in front of the isocentre"),
        ("[views.side]", '[views.side]\nscale = "linear"', '"raw" or "log"'),
        ("[views.side]", "[view.side]", '"view" is unknown'),
        ("[views.side]", "[views.TOP]", "differ only in letter case"),
        ("[views.side]", '[views."../side"]', "cannot name a view"),
        ("[views.top]", "[views]", "no names"),
        (ROOM[ROOM.index("[views.side]") :], "", "one fixed view gives no depth"),
        ("\n", "#" * 1_000_000, "over 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(room, old, new, cause):
    with pytest.raises(InputError, match=f"room.toml: .*{cause}"):
        room(ROOM.replace(old, new, 1))


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (MATRIX.T, "three rows of four"),
        (MATRIX.ravel(), "three rows of four"),
        (MATRIX * [[1], [1], [0]], "no source"),
        (MATRIX * [1, 1, 1, 0], "no source"),
        (MATRIX * [1000, 1000, 1000, 1], "source is 1 mm from"),
        (MATRIX * [[1], [0.5], [1]], "far from square"),
        (MATRIX * [[0.005], [0.005], [1]], "mm wide at the isocentre"),
        (MATRIX[[1, 0, 2]] * [[1.2], [1.2], [1]], "outside the image"),
        (MATRIX[:, [2, 1, 0, 3]] * [1, 1, -1, 1], "look along the same line"),
    ],
)
def test_an_impossible_matrix_is_named(room, matrix, cause):
    with pytest.raises(InputError, match=cause):
        room(with_matrix(matrix))


def test_a_gantry_turns_about_y_so_that_what_was_overhead_goes_to_plus_x(room):
    kv = room(DOCUMENTED[0])["kv"]
    assert kv.posed(Pose(90)).source_mm == pytest.approx([0, 0, 1000], abs=1e-6)
    assert kv.posed(Pose(-180)).source_mm == pytest.approx([1000, 0, 0], abs=1e-6)
    assert kv.posed(Pose(450)).pixel_from_room([4, 8, 0]) == pytest.approx([511.5 + 15, 383.5 - 30])
    assert kv.posed(Pose(90, (514, 382))).pixel_from_room([4, 8, 0]) == pytest.approx([514 + 15, 382 - 30])


def test_a_fixed_view_ignores_the_gantry(room):
    top = room(ROOM)["top"]
    assert top.posed(Pose(90)) == top


def test_on_gantry_must_be_true_or_false(room):
    with pytest.raises(InputError, match="true or false, with no quotes"):
        room(DOCUMENTED[0].replace("true", '"yes"'))


def test_the_documented_rooms_are_as_described(room):
    angles = []
    for text in DOCUMENTED:
        views = room(text).values()
        for view in views:
            centre = (np.array(view.shape[::-1]) - 1) / 2
            assert view.pixel_from_room([0, 0, 0]) == pytest.approx(centre, abs=0.01)
            u, v = view.pixel_from_room([0, 10, 0]) - centre
            assert (u, np.sign(v)) == pytest.approx((0, -1), abs=0.01)
            assert np.linalg.det(view.projection[:, :3]) > 0  # not mirrored, as seen from the source
        first, *others = (view.source_mm / np.linalg.norm(view.source_mm) for view in views)
        angles += [round(np.degrees(np.arccos(first @ other))) for other in others]
    assert angles == [90, 64, 90]
    assert room(DOCUMENTED[3])["vertical"].pixel_from_room([4, 10, 0]) == pytest.approx([527.5, 343.5])
