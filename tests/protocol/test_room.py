import re
from pathlib import Path

import numpy as np
import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.room import read_room, room_text
from tidaltrack.workbench.rooms import write_nominal_room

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
LINAC = """
[views.kv]
on_gantry = true
source_deg = -90
source_to_isocentre_mm = 1000
source_to_panel_mm = 1500
shape = [1536, 2048]
pixel_mm = 0.2
binning = 2
"""
FLEX = "flex_mm = [[0, 0, 0], [90, 0.8, -0.4], [180, 0, 0], [-90, -1.6, 0]]"
DOCUMENTED = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/geometry.md").read_text(), re.S)


@pytest.fixture
def room(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "room.toml").write_bytes(text.encode(encoding))
        return read_room(tmp_path / "room.toml")

    return read


def with_matrix(matrix):
    return ROOM.replace(str(MATRIX.tolist()), str(np.asarray(matrix).tolist()))


def test_a_room_may_name_its_machine(room):
    named = room(f'machine = " Sälen 2 "\n{ROOM}')
    assert (room(ROOM).machine, named.machine, room(room_text(named)).machine) == ("", "Sälen 2", "Sälen 2")
    with pytest.raises(InputError, match="its name in quotes"):
        room(f"machine = 2\n{ROOM}")
    with pytest.raises(InputError, match="Move it above the first heading"):
        room(f'{ROOM}\nmachine = "2"')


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
    kv = room(LINAC)["kv"]
    assert kv.posed(Pose(90)).source_mm == pytest.approx([0, 0, 1000], abs=1e-6)
    assert kv.posed(Pose(-180)).source_mm == pytest.approx([1000, 0, 0], abs=1e-6)
    assert kv.posed(Pose(450)).pixel_from_room([4, 8, 0]) == pytest.approx([511.5 + 15, 383.5 - 30])
    assert kv.posed(Pose(90, (514, 382))).pixel_from_room([4, 8, 0]) == pytest.approx([514 + 15, 382 - 30])


def test_a_fixed_view_ignores_the_gantry(room):
    top = room(ROOM)["top"]
    assert top.posed(Pose(90)) == top


def test_on_gantry_must_be_true_or_false(room):
    with pytest.raises(InputError, match="true or false, with no quotes"):
        room(LINAC.replace("true", '"yes"'))


@pytest.mark.parametrize(
    ("line", "from_centre_px"),
    [
        ("", (15, -30)),
        ("mirrored = true", (-15, -30)),
        ("panel_offset_mm = [40, −8]", (15 - 100, -30 - 20)),
        ("panel_turn_deg = 90", (30, 15)),
        ("panel_turn_deg = 90\nmirrored = true\npanel_offset_mm = [40, 0]", (-30, 15 - 100)),
    ],
)
def test_an_imager_as_its_vendor_describes_it(room, line, from_centre_px):
    """The source is at -x, so z is to its right. A binned pixel is 0.4 mm, which makes 3.75 pixels a millimetre."""
    kv = room(LINAC + line)["kv"]
    assert (kv.shape, kv.source_mm) == ((768, 1024), pytest.approx([-1000, 0, 0], abs=1e-6))
    assert kv.pixel_from_room([0, 8, 4]) - (511.5, 383.5) == pytest.approx(from_centre_px)


def test_a_tilted_source_is_towards_the_gantry(room):
    kv = room(LINAC + "source_tilt_deg = 30")["kv"]
    assert kv.source_mm == pytest.approx([-866.025, 500, 0], abs=1e-3)
    assert kv.pixel_from_room([4, 6.928, 0]) == pytest.approx([511.5, 383.5 - 30], abs=0.01)


def test_a_matrix_can_be_binned(room):
    side = room(with_matrix(MATRIX).replace("[101, 201]", "[102, 201]\nbinning = 3"))["side"]
    assert (side.shape, side.pixel_from_room([0, 10, 4])) == ((34, 67), pytest.approx([(88 - 1) / 3, (20 - 1) / 3]))


def test_flex_is_interpolated_round_the_turn_and_a_frames_own_offset_has_its_own_correction(room):
    kv, centre_px = room(LINAC + FLEX)["kv"], np.array([511.5, 383.5])
    for pose, off_px in [(Pose(45), (1.5, -0.75)), (Pose(-45), (-3, 0)), (Pose(90, (512.5, 383.5)), (1, 0))]:
        assert kv.posed(pose).pixel_from_room([0, 0, 0]) == pytest.approx(centre_px + off_px)
    kv = room(LINAC + FLEX.replace("flex", "offset_error"))["kv"]
    assert kv.posed(Pose(90, (512.5, 383.5))).pixel_from_room([0, 0, 0]) == pytest.approx(
        centre_px + np.array([4, -1.5])
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("source_deg = -90", "", "source_deg is missing"),
        ("= 1500", "= 500", "Give both in millimetres from the source"),
        ("1000\nsource_to_panel_mm = 1500", "100\nsource_to_panel_mm = 150", "source is 100 mm from"),
        ("binning = 2", "binning = 3", "does not divide shape"),
        ("binning = 2", 'binning = "2x2"', "one whole number"),
        ("binning = 2", "u_axis = [1, 0, 0]", "Keep the vectors or the distances and angles"),
        ("binning = 2", FLEX.replace("[180, 0, 0],", ""), "leaves out part of the turn"),
        ("binning = 2", FLEX.replace("[0, 0, 0],", "[0, 0, 0], [360, 1, 0],"), "two different rows"),
        ("binning = 2", FLEX.replace("-1.6", "-16"), "reaches 16.0, over 5"),
        ("on_gantry = true", FLEX, "is for a view with on_gantry"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_vendors_figures_is_named(room, old, new, cause):
    with pytest.raises(InputError, match=cause):
        room(LINAC.replace(old, new))


def test_a_room_is_read_as_it_was_written(room):
    views = room(f'{LINAC}{FLEX}\nscale = "log"')
    (name, view), (before,) = *room(room_text(views, ["Measured"])).items(), views.values()
    assert (name, view.flex_mm, view.scale, view.on_gantry) == ("kv", before.flex_mm, "log", True)
    assert view.projection == pytest.approx(before.projection)


@pytest.mark.parametrize(
    ("kind", "sources_mm", "shape", "mm_per_px"),
    [
        ("varian", [(-1000, 0, 0)], (768, 1024), 0.388 / 1.5),
        ("elekta", [(1000, 0, 0)], (512, 512), 0.8 / 1.536),
        ("oblique", [(-1149, 1166, -1470), (1149, 1166, -1470)], (768, 768), 0.4 * 22 / 35),
    ],
)
def test_the_nominal_rooms(tmp_path, kind, sources_mm, shape, mm_per_px):
    write_nominal_room(kind, tmp_path / "room.toml")
    assert (tmp_path / "room.toml").read_text().startswith("# NOMINAL")
    for view, source_mm in zip(read_room(tmp_path / "room.toml").values(), sources_mm, strict=True):
        assert view.source_mm == pytest.approx(source_mm, abs=1)
        assert (view.shape, view.mm_per_px) == (shape, pytest.approx(mm_per_px))
    with pytest.raises(InputError, match="already exists"):
        write_nominal_room(kind, tmp_path / "room.toml")


def test_the_documented_rooms_are_as_described(room):
    vertical, horizontal = room(next(text for text in DOCUMENTED if "views.vertical" in text)).values()
    assert vertical.pixel_from_room([4, 10, 0]) == pytest.approx([527.5, 343.5])
    assert horizontal.source_mm == pytest.approx([1000, 0, 0])
