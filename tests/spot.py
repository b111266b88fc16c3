"""A real MODEL and BUNDLE without training: a hand-built graph finds a dark spot on a cloudy background."""

from functools import cache

import cv2
import numpy as np
import onnx
from msgspec.structs import replace
from onnx import TensorProto, helper, numpy_helper

from tidaltrack.protocol import manifest as m
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose, View
from tidaltrack.protocol.store import seal
from tidaltrack.runtime.backends.cpu import cpu_session
from tidaltrack.runtime.imaging.prepare import attenuation_from_cells, cells_from_pixels, normalise
from tidaltrack.runtime.imaging.scores import read_scores

ROOM = {
    "a": View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.6, (192, 224)),
    "b": View.from_vectors([1000, 0, 0], [-500, 0, 0], [0, 0, -1], [0, -1, 0], 0.6, (192, 224)),
}
GANTRY_ROOM = {
    "kv": replace(View.from_vectors([-1000, 0, 0], [500, 0, 0], [0, 0, 1], [0, -1, 0], 0.6, (192, 224)), on_gantry=True)
}
IDENTITY = m.Identity("SPOT-1", "Plan 1", "GTV")
PLANNED_MM = (1.0, 2.0, -1.0)
CELL_MM = 0.8
AREA_CELLS = 80
GOOD = m.Verdict(True, 1.0, 0.1, 0.2, 0.0)


def spot_frame(view, point_mm, rng, pose=AS_DESCRIBED):
    """A whole raw frame. With `point_mm` None there is no spot."""
    attenuation, view = _background(view, pose), view.posed(pose)
    if point_mm is not None:
        u, v = view.pixel_from_room(point_mm)
        across, down = (np.arange(size) - at for size, at in zip(view.shape[::-1], (u, v), strict=True))
        width_px = 2 * CELL_MM / view.mm_per_px
        spot = np.outer(np.exp(-0.5 * (down / width_px) ** 2), np.exp(-0.5 * (across / width_px) ** 2))
        attenuation = attenuation + 0.3 * spot.astype("f4")
    return (4000 * np.exp(-attenuation) + 30 * rng.standard_normal(view.shape, "f4")).astype("u2")


def write_spot_bundle(folder, room=None, identity=IDENTITY, planned_mm=PLANNED_MM, **gantry):
    tracking = _write_views(folder, room or ROOM, identity, planned_mm, **gantry)
    seal(folder, m.BundleManifest(tracking=tracking, backend="cpu", precision="fp32"))
    return folder


def write_spot_model(folder, room=None, identity=IDENTITY, planned_mm=PLANNED_MM):
    tracking, rng = _write_views(folder, room or ROOM, identity, planned_mm), np.random.default_rng(0)
    for name, view in tracking.views.items():
        files = m.view_folder(folder, name)
        points = [*rng.uniform(-12, 12, (36, 3)), None, None, None, None]
        images = np.array([_prepared(view, point, rng) for point in points], "f2")
        session = cpu_session(files / m.SEGMENTER)
        scores = [session.run(None, {"image": image[None, None].astype("f4")})[0][0] for image in images[16:]]
        cells = [read_scores(score, "default").cell or (np.nan, np.nan) for score in scores]
        np.save(files / m.CALIBRATION_IMAGES, images[:16])
        np.save(files / m.HELD_OUT_IMAGES, images[16:])
        np.save(files / m.HELD_OUT_PIXELS, view.area.pixel_from_cell(cells))
    seal(folder, m.ModelManifest(tracking=tracking, training={}))
    return folder


def _prepared(view, point_mm, rng):
    cells = cells_from_pixels(spot_frame(view.geometry, point_mm, rng)[view.area.window], view.area.binning)
    return normalise(attenuation_from_cells(cells, view.geometry))


@cache
def _clouds(seed, shape, width_px):
    noise = np.random.default_rng(seed).standard_normal(shape, "f4")
    clouds = cv2.GaussianBlur(noise, (0, 0), width_px)
    return 0.12 * clouds / clouds.std()


def _background(view, pose):
    """On a gantry, it turns into other clouds every 15°."""
    seed, width_px = tuple(np.abs(view.source_mm).round().astype(int)), 7 * CELL_MM / view.mm_per_px
    if not view.on_gantry:
        return _clouds(seed, view.shape, width_px)
    step, share = divmod((pose.gantry_deg or 0) / 15, 1)
    before, after = (_clouds((*seed, int(each) % 24), view.shape, width_px) for each in (step, step + 1))
    return (np.cos(share * np.pi / 2) * before + np.sin(share * np.pi / 2) * after).astype("f4")


def _write_views(folder, room, identity, planned_mm, sectors=(GOOD,) * 24):
    views = {}
    for name, view in room.items():
        binning = max(1, round(CELL_MM / view.mm_per_px))
        top, left = ((size - AREA_CELLS * binning) // 2 for size in view.shape)
        area = m.SearchArea(left, top, binning, (AREA_CELLS, AREA_CELLS))
        views[name], panels = m.TrainedView(view, area, GOOD), _background(view, AS_DESCRIBED)
        if view.on_gantry:
            views[name] = m.TrainedView(view, area.centred_on(planned_mm, view), GOOD, tuple(planned_mm), sectors)
            panels = np.array([_background(view, Pose(deg))[::2, ::2] for deg in range(0, 360, 3)], "f2")
        files = m.view_folder(folder, name)
        files.mkdir(parents=True)
        np.save(files / m.ANATOMY, panels)
        onnx.save(_spot_finder(), files / m.SEGMENTER)
    return m.Tracking(identity, tuple(planned_mm), "default", views)


def _spot_finder():
    squared = np.add.outer(np.arange(-6, 7) ** 2, np.arange(-6, 7) ** 2)
    narrow, wide = (np.exp(-squared / (2 * width**2)) for width in (1.5, 2.5))
    blob = narrow / narrow.sum() - wide / wide.sum()
    weights = numpy_helper.from_array(np.stack([60 * blob, 60 * blob])[:, None].astype("f4"), "weights")
    bias = numpy_helper.from_array(np.array([-16, -8], "f4"), "bias")
    size = [AREA_CELLS, AREA_CELLS]
    nodes = [
        helper.make_node("Conv", ["image", "weights", "bias"], ["inner"], name="blob"),
        helper.make_node("Pad", ["inner", "pads", "nothing"], ["scores"]),
    ]
    pads = numpy_helper.from_array(np.array([0, 0, 6, 6, 0, 0, 6, 6]), "pads")
    nothing = numpy_helper.from_array(np.array(-16, "f4"), "nothing")
    graph = helper.make_graph(
        nodes,
        "spot",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, *size])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 2, *size])],
        [weights, bias, pads, nothing],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
