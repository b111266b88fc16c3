import cv2
import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM, spot_frame, write_spot_model
from tidaltrack.export.bundle import Build, export_bundle
from tidaltrack.export.refit import refit
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose, View, as_point, resized_from_pixel, turned_from_pixel
from tidaltrack.protocol.room import room_text
from tidaltrack.protocol.store import open_bundle, open_model, seal
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.forecast.rehearsal import Recording, Rehearsal, read_rehearsal, write_rehearsal
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.imaging.readings import TURNS
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.trainer.planning.patient import ROOM_AXES
from tidaltrack.trainer.segmenter.train import EXHALE_IN_PATIENT
from tidaltrack.workbench.cli import app

# In the spot model a pixel is 0.4 mm at the isocentre, a cell is 2 pixels, and the area is 160 of 192 × 224 pixels.
SPOT_MM = np.array([6.0, -4.0, 3.0])


def planned(manifest, **changes):
    identity = replace(manifest.tracking.identity, plan_uid="1.2.3")
    tracking = replace(manifest.tracking, identity=identity, path_mm=((1, 2, -1), (1, -8, 0)), **changes)
    return replace(manifest, tracking=tracking, training={"isocentre_mm": [10, 20, 30]})


@pytest.fixture
def model(model):
    seal(model, planned(open_model(model)))
    return model


@pytest.fixture(scope="module")
def gantry_model(tmp_path_factory):
    folder = write_spot_model(tmp_path_factory.mktemp("gantry"), GANTRY_ROOM)
    seal(folder, planned(open_model(folder)))
    return folder


def rebinned(view, shape):
    return view.with_matrix(resized_from_pixel(view.shape, shape) @ view.projection, shape)


def retaken(pixels, then, now, shift_mm=(0, 0, 0)):
    """The frame that `now` would have taken of a flat patient, who lies across the beam and has moved by `shift_mm`."""
    rays = now.ray_from_pixel(np.dstack(np.indices(now.shape)[::-1]))
    source_mm = now.source_mm - shift_mm
    points_mm = source_mm + rays * ((PLANNED_MM - source_mm) @ then.source_mm / (rays @ then.source_mm))[..., None]
    where = then.pixel_from_room(points_mm).astype("f4")
    return cv2.remap(pixels, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def miss_mm(bundle, name, pixels, point_mm, pose=AS_DESCRIBED):
    view = bundle.manifest.tracking.views[name]
    frame = Frame(1, name, pixels[view.area_at(pose).window], pose)
    sighting = Locator(bundle, open_backend(bundle, {})).locate([frame])[name]
    assert sighting.fault is None
    return (
        np.linalg.norm(sighting.pixel - view.geometry.posed(pose).pixel_from_room(point_mm)) * view.geometry.mm_per_px
    )


@pytest.mark.parametrize(("shape", "binning"), [((96, 112), 1), ((144, 168), 1.5), ((384, 448), 4)])
def test_a_binned_imager_is_tracked(model, tmp_path, shape, binning):
    now = rebinned(ROOM["a"], shape)
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build(room=ROOM | {"a": now}))
    views = bundle.manifest.tracking.views
    assert (views["a"].area.binning, views["b"]) == (binning, open_model(model).tracking.views["b"])
    pixels = retaken(spot_frame(ROOM["a"], SPOT_MM, np.random.default_rng(0)), ROOM["a"], now)
    assert miss_mm(bundle, "a", pixels, SPOT_MM) < 0.3


@pytest.mark.parametrize("turn", list(TURNS)[1:])
def test_a_flipped_or_turned_panel_is_tracked(model, tmp_path, turn):
    pixels, then = spot_frame(ROOM["a"], SPOT_MM, np.random.default_rng(0)), ROOM["a"]
    now = then.with_matrix(turned_from_pixel(then.shape, TURNS[turn]) @ then.projection, TURNS[turn](pixels).shape)
    bundle, agreements = export_bundle(model, tmp_path / "bundle", Build(room=ROOM | {"a": now}))
    assert refit(open_model(model), ROOM | {"a": now}, None).turns == {"a": turn}
    assert (agreements["a"].shifts_mm.size, agreements["a"].p99_mm) == pytest.approx((20, 0), abs=1e-3)
    assert miss_mm(bundle, "a", TURNS[turn](pixels), SPOT_MM) < 0.3


def test_a_recalibrated_imager_is_tracked(model, tmp_path):
    now = View.from_vectors([9, -6, 1005], [-9, 8, -510], [0.9997, 0.025, 0], [0.025, -0.9997, 0], 0.6, (192, 224))
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build(room=ROOM | {"a": now}))
    point_mm = np.array([6, -4, PLANNED_MM[2]])
    pixels = retaken(spot_frame(ROOM["a"], point_mm, np.random.default_rng(0)), ROOM["a"], now)
    assert miss_mm(bundle, "a", pixels, point_mm) < 0.3


def test_a_gantry_takes_its_flex_and_a_new_isocentre_together(gantry_model, tmp_path):
    then = GANTRY_ROOM["kv"]
    now = replace(then, flex_mm=((0, 0, 0), (90, 2, -1), (180, 0, 0), (270, -2, 1)))
    bundle, _ = export_bundle(gantry_model, tmp_path / "bundle", Build(room={"kv": now}, isocentre_mm=(13, 20, 28)))
    shift_mm = np.array([-3, 2, 0])
    for pose in (Pose(90), Pose(225)):
        pixels = spot_frame(then, PLANNED_MM, np.random.default_rng(0), pose)
        pixels = retaken(pixels, then.posed(pose), now.posed(pose), shift_mm)
        assert miss_mm(bundle, "kv", pixels, PLANNED_MM + shift_mm, pose) < 0.3


def test_a_gantry_gives_up_the_sectors_in_which_the_area_leaves_the_panel(gantry_model):
    """With the source to one side, 22 mm along x lies along the beam. With it overhead, there are 13 mm to spare."""
    sectors = refit(open_model(gantry_model), None, (-12, 20, 30)).tracking.views["kv"].sectors
    assert [bool(sectors[deg // 15]) for deg in (0, 90, 180, 270)] == [True, False, True, False]
    with pytest.raises(InputError, match=r"push the search area 1\d\.\d mm .* limit is 5 mm"):
        refit(open_model(gantry_model), None, (10, 20, 50))


def test_all_that_is_in_room_coordinates_follows_the_isocentre(model, tmp_path):
    """It moves 2 mm left, 3 mm to the front and 5 mm to the head, which is (2, 5, 3) in the room."""
    manifest = open_model(model)
    recording = Recording(("chest_mm",), np.array([[7.0, 4]]), np.array([[7.0, 1, 0, 2]]))
    write_rehearsal(model / "motion", Rehearsal(recording, 0.4))
    seal(model, manifest)
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build(isocentre_mm=(12, 17, 35)))
    assert read_rehearsal(bundle.folder / "motion").recording.positions.tolist() == [[7, -1, -5, -1]]
    tracking = bundle.manifest.tracking
    assert [tracking.planned_mm, *tracking.path_mm] == [(-1, -3, -4), (-1, -3, -4), (-1, -13, -3)]
    assert (tracking.identity.isocentre_mm, tracking.identity.plan, tracking.identity.plan_uid) == (
        (12, 17, 35),
        "",
        "",
    )
    pixels = spot_frame(ROOM["a"], PLANNED_MM, np.random.default_rng(0))
    assert miss_mm(bundle, "a", retaken(pixels, ROOM["a"], ROOM["a"], (-2, -5, -3)), (-1, -3, -4)) < 0.3


def test_the_trained_room_and_isocentre_change_nothing(model):
    manifest = open_model(model)
    same = refit(manifest, ROOM, (10.04, 20, 30)).tracking
    assert replace(same, identity=replace(same.identity, isocentre_mm=None)) == manifest.tracking


@pytest.mark.parametrize("position", ROOM_AXES)
@pytest.mark.parametrize("couch_deg", [0, 20, 270])
def test_the_isocentre_moves_as_the_patient_lies(clean_model, position, couch_deg):
    cos, sin = np.cos(np.radians(couch_deg)), np.sin(np.radians(couch_deg))
    axes = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ ROOM_AXES[position]
    manifest = planned(open_model(clean_model), exhale_direction=as_point(axes @ EXHALE_IN_PATIENT))
    assert refit(manifest, None, (12, 17, 35)).shift_mm == pytest.approx(-axes @ (2, -3, 5))


def overhead(source=(0, 0, 1000), centre=(0, 0, -500), u=(1, 0, 0), v=(0, -1, 0), shape=(192, 224)):
    return ROOM | {"a": View.from_vectors(source, centre, u, v, 0.6, shape)}


@pytest.mark.parametrize(
    ("room", "isocentre_mm", "words"),
    [
        (overhead(source=(70, 0, 1000), centre=(-35, 0, -500)), None, "turned by 4.0° .* limit is 3°"),
        (overhead(u=(0.9962, 0.0872, 0), v=(0.0872, -0.9962, 0)), None, "turned by 5.0°"),
        ({"a": ROOM["b"], "b": ROOM["a"]}, None, "turned by 90"),
        (ROOM | {"a": rebinned(ROOM["a"], (48, 56))}, None, "limit is 5%. Its pixels are coarser"),
        (overhead(u=(0.8, 0, 0.6)), None, "larger or smaller .* limit is 5%"),
        (overhead(shape=(150, 224)), None, "160 rows and 160 columns"),
        (overhead(centre=(0, 24, -500)), None, "push the search area 9.6 mm"),
        ({"a": ROOM["a"], "c": ROOM["b"]}, None, "views a, b, but the room has a, c"),
        (ROOM | {"b": replace(ROOM["b"], on_gantry=True)}, None, r"b \(on the gantry\)"),
        (None, (70, 20, 30), "turned by 3.4°"),
        (None, (100, 200, 300), "337 mm from the model's, 10,20,30"),
    ],
)
def test_too_large_a_change_is_refused_with_the_limit(model, tmp_path, room, isocentre_mm, words):
    with pytest.raises(InputError, match=words):
        export_bundle(model, tmp_path / "bundle", Build(room=room, isocentre_mm=isocentre_mm))
    assert not (tmp_path / "bundle").exists()


def test_a_fit_is_printed_and_is_not_lost_when_the_bundle_is_replaced(model, tmp_path):
    def export(*options):
        return CliRunner().invoke(app, ["export", str(model), "--out", str(tmp_path / "bundle"), *options])

    (tmp_path / "room.toml").write_text(room_text(ROOM | {"a": rebinned(ROOM["a"], (96, 112))}))
    printed = export("--room", str(tmp_path / "room.toml"), "--isocentre", "12,17,35").stdout
    assert "Pixels to a cell: 1, from 2." in printed
    assert "centred on x -1.0, y -3.0, z -4.0 mm" in printed
    first = open_bundle(tmp_path / "bundle")
    cure = str(export("--replace").exception).partition("To keep the fit, add ")[2].partition(". To drop")[0]
    assert export("--replace", *cure.split()).exit_code == 0
    assert open_bundle(tmp_path / "bundle") == first
