import shutil

import msgspec
import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from tests import fake_gpu
from tests.breaths import record
from tests.spot import GANTRY_ROOM, GOOD
from tidaltrack.export.bundle import Build, export_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import HELD_OUT_IMAGES, HELD_OUT_PIXELS, MOTION, view_folder
from tidaltrack.protocol.store import open_bundle, open_model, seal
from tidaltrack.protocol.verdict import Verdict
from tidaltrack.runtime.forecast.rehearsal import Rehearsal, read_rehearsal, write_rehearsal
from tidaltrack.workbench.cli import app

# In the spot model a pixel is 0.4 mm at the isocentre. The first 20 of its 24 held-out images have a spot.
WEAK = Verdict(False, 0.7, 0.6, 1.5, 0.0)


def rewrite(model, name, change, views="b"):
    manifest = open_model(model)
    for view in views:
        values = np.load(view_folder(model, view) / name)
        change(values)
        np.save(view_folder(model, view) / name, values)
    seal(model, manifest)


def shift(model, images, by_px):
    rewrite(model, HELD_OUT_PIXELS, lambda pixels: np.add(pixels[images], by_px, out=pixels[images]))


def take_out_the_spot(model, images, views="b"):
    rewrite(model, HELD_OUT_IMAGES, lambda stack: np.copyto(stack[images], stack[-1]), views)


def run(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments])


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_bundle_holds_all_that_the_daemon_needs_and_no_training_images(model, tmp_path, precision):
    bundle, agreements = export_bundle(model, tmp_path / "bundle", Build(precision))
    assert (bundle.manifest.precision, bundle.manifest.tracking) == (precision, open_model(model).tracking)
    of_views = {f"views/{v}/{f}" for v in "ab" for f in ("anatomy.npy", "segmenter.onnx")}
    assert set(bundle.manifest.sha256) == of_views | {"model_path.txt"}
    assert [(each.shifts_mm.size, each.changed) for each in agreements.values()] == [(20, 0), (20, 0)]
    assert (agreements["a"].mean_mm > 1e-6) == (precision != "fp32")


def test_the_rehearsal_travels_under_the_seal_without_an_old_tcn_and_one_copied_in_is_refused(model, tmp_path):
    manifest = open_model(model)
    write_rehearsal(model / MOTION, Rehearsal(record(0, 2), 0.4))
    (model / MOTION / "tcn.onnx").write_bytes(b"for study")
    with pytest.raises(InputError, match="not made for this model"):
        export_bundle(model, tmp_path / "bundle", Build())
    seal(model, manifest)
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build())
    sealed = {name.removeprefix("motion/") for name in bundle.manifest.sha256 if name.startswith("motion/")}
    assert sealed == {"motion.json", "markers.npy", "positions.npy"}
    np.testing.assert_equal(read_rehearsal(bundle.folder / MOTION).recording.markers, record(0, 2).markers)


def test_a_motion_model_copied_into_a_bundle_is_refused(model, tmp_path):
    bundle, _ = export_bundle(model, tmp_path / "bundle", Build())
    (bundle.folder / MOTION).mkdir()
    with pytest.raises(InputError, match="may be another patient's"):
        open_bundle(bundle.folder)


def test_shifts_are_millimetres_at_the_isocentre(model, tmp_path):
    shift(model, slice(None), (0.12, -0.16))
    _, agreements = export_bundle(model, tmp_path / "bundle", Build())
    assert [each.mean_mm for each in agreements.values()] == pytest.approx([0, 0.08], abs=1e-4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: shift(model, slice(None), (0, 0.3)), r"view b, positions move by 0.120 mm on average"),
        (lambda model: shift(model, slice(2), (1, 0)), r"view b, positions move by 0.400 mm at the 99th"),
        (lambda model: shift(model, slice(1), np.nan), r"view b, it is sure of a tumour in 1 images"),
        (lambda model: take_out_the_spot(model, slice(2)), r"view b, only one of them finds the tumour in 2 of 24"),
    ],
)
def test_an_export_that_tracks_differently_is_refused_and_the_old_bundle_stays(model, tmp_path, spoil, message):
    old, _ = export_bundle(model, tmp_path / "out" / "bundle", Build())
    spoil(model)
    with pytest.raises(InputError, match=message):
        export_bundle(model, old.folder, Build("fp16"), replace=True)
    assert list((tmp_path / "out").iterdir()) == [old.folder]
    assert open_bundle(old.folder) == old


def test_one_sighting_lost_is_reported_and_is_no_refusal(model, tmp_path):
    take_out_the_spot(model, slice(1))
    result = run("export", model, "--out", tmp_path / "bundle")
    assert result.exit_code == 0
    assert "both find the tumour in 19, and only one does in 1" in result.stdout


def test_a_blind_view_is_named_and_a_wholly_blind_model_is_refused(model, tmp_path):
    def blind(view):
        take_out_the_spot(model, slice(None), view)
        rewrite(model, HELD_OUT_PIXELS, lambda pixels: pixels.fill(np.nan), view)

    blind("b")
    assert "View b finds the tumour in no held-out image" in run("export", model, "--out", tmp_path / "one").stderr
    blind("a")
    with pytest.raises(InputError, match="finds the tumour in none"):
        export_bundle(model, tmp_path / "none", Build())


def test_the_defaults_are_printed_and_a_model_that_cannot_gate_must_be_asked_for(model, tmp_path):
    result = run("export", model, "--out", tmp_path / "good")
    assert "in fp32 for the cpu backend" in result.stdout
    assert not result.stderr
    manifest = open_model(model)
    views = manifest.tracking.views
    views["b"] = msgspec.structs.replace(views["b"], verdict=Verdict(False, 0.41, 1.2, 3.0, 0.07))
    seal(model, manifest)
    assert "view b gives wrong positions" in str(run("export", model, "--out", tmp_path / "poor").exception)
    assert not (tmp_path / "poor").exists()
    warnings = run("export", model, "--out", tmp_path / "poor", "--allow-untrackable").stderr
    assert "view b NOT TRACKABLE" in warnings
    assert "within 1 mm in 41%" in warnings
    assert "Do not gate a beam" in warnings


@pytest.mark.parametrize(
    ("fixed", "gantry", "reason"),
    [
        ([GOOD, GOOD, WEAK], [], ""),
        ([WEAK], [GOOD], ""),
        ([GOOD, WEAK], [], "did not find view 1 trackable"),
        ([GOOD], [WEAK], "did not find view 1 trackable"),
        ([GOOD, GOOD, Verdict(False, 0.9, 0.3, 0.8, 0.5)], [], "view 2 gives wrong positions"),
    ],
)
def test_gating_takes_depth_and_no_misleading_view(clean_model, fixed, gantry, reason):
    tracking, replace = open_model(clean_model).tracking, msgspec.structs.replace
    views = [replace(tracking.views["a"], verdict=verdict) for verdict in fixed]
    views += [replace(tracking.views["a"], verdict=verdict, geometry=GANTRY_ROOM["kv"]) for verdict in gantry]
    found = replace(tracking, views={str(number): view for number, view in enumerate(views)}).why_it_cannot_gate
    assert (bool(found), found.endswith(reason)) == (bool(reason), True)


def test_a_graph_that_is_not_valid_is_refused(model, tmp_path):
    manifest, graph = open_model(model), onnx.load(model / "views/b/segmenter.onnx")
    graph.graph.node.reverse()
    onnx.save(graph, model / "views/b/segmenter.onnx")
    seal(model, manifest)
    with pytest.raises(InputError, match=r"onnx is not valid ONNX: .*sorted"):
        export_bundle(model, tmp_path / "bundle", Build())


def test_nothing_but_a_bundle_is_replaced(model, tmp_path):
    with pytest.raises(InputError, match="not a bundle"):
        export_bundle(model, model, Build(), replace=True)
    export_bundle(model, tmp_path / "bundle", Build())
    with pytest.raises(InputError, match=r"already a bundle.*--replace"):
        export_bundle(model, tmp_path / "bundle", Build())
    kept = shutil.copytree(model, tmp_path / "bundle" / "kept here")
    with pytest.raises(InputError, match=r"kept here.*not part of the bundle"):
        export_bundle(kept, tmp_path / "bundle", Build(), replace=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--gpu", "a=0"], "cpu backend uses none"),
        (["--backend", "tensorrt", "--gpu", "1"], "--gpu a=0"),
        (["--backend", "tensorrt", "--gpu", "a=0", "--gpu", "a=1"], "each view once"),
    ],
)
def test_a_gpu_option_that_would_be_ignored_is_refused(model, tmp_path, options, message):
    assert message in str(run("export", model, "--out", tmp_path / "bundle", *options).exception)
    assert not (tmp_path / "bundle").exists()


def test_the_selftest_tries_every_precision(model):
    with fake_gpu.installed() as machine:
        result = run("selftest", model, "--gpu", "b=1")
    assert (result.exit_code, result.stdout.count("PASS")) == (0, 3)
    assert {gpu for gpu, _, _ in machine.executions} == {0, 1}


def test_the_selftest_fails_on_a_gpu_whose_answers_vary(model):
    rng = np.random.default_rng(0)
    with fake_gpu.installed() as machine:
        machine.on_execute = lambda scores: np.add(scores, rng.uniform(0, 0.01), out=scores)
        result = run("selftest", model, "--precision", "fp32")
    assert "FAIL: a view's scores change when the views run at once" in result.stdout
    assert "failed in fp32" in str(result.exception)
