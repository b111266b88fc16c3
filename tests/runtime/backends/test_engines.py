import re
import shlex
import sys
import threading
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from tests import fake_gpu
from tests.spot import write_spot_model
from tidaltrack.export.bundle import Build, export_bundle
from tidaltrack.export.check import load_images
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import HELD_OUT_IMAGES, EngineBuild, view_folder
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.backends.cpu import CpuBackend
from tidaltrack.workbench.cli import app


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_spot_model(tmp_path_factory.mktemp("a patient's model"))


@pytest.fixture
def bundle(model, tmp_path):
    with fake_gpu.installed():
        return export_bundle(model, tmp_path / "bundle", Build("fp32", "tensorrt"))[0]


@pytest.fixture
def machine(bundle):
    with fake_gpu.installed() as machine:
        yield machine


def exposure(model, number):
    return {view: load_images(view_folder(model, view) / HELD_OUT_IMAGES)[number] for view in "ab"}


def test_gpus_are_numbered_by_pci_bus_and_each_is_named(model, machine, tmp_path, caplog):
    machine.gpus = [("Tesla T4", (7, 5)), ("RTX 6000 Ada", (8, 9))]
    options = ["--out", str(tmp_path / "two"), "--backend", "tensorrt", "--gpu", "a=0", "--gpu", "b=1"]
    said = CliRunner().invoke(app, ["export", str(model), *options]).output
    assert "View a: engine for GPU 0, Tesla T4," in said
    assert "View b: engine for GPU 1, RTX 6000 Ada," in said
    with caplog.at_level("INFO"):
        open_backend(open_bundle(tmp_path / "two"), {"b": 1}).close()
    assert caplog.messages == ["View a runs on GPU 0, Tesla T4.", "View b runs on GPU 1, RTX 6000 Ada."]


def test_one_primary_context_serves_every_view_export_and_session(model, machine, tmp_path):
    bundle, _ = export_bundle(model, tmp_path / "two", Build("fp32", "tensorrt"))
    for _ in range(2):
        open_backend(bundle, {}).close()
    assert machine.retained == {0: 1}


@pytest.mark.parametrize("building", [True, False])
def test_a_driver_too_old_for_tensorrts_cuda_is_named_with_an_extra_that_suits_it(
    model, bundle, machine, tmp_path, building
):
    def start():
        if building:
            export_bundle(model, tmp_path / "two", Build("fp32", "tensorrt"))
        else:
            open_backend(bundle, {}).close()

    machine.driver_cuda = 12040
    with pytest.raises(InputError, match=r"runs CUDA up to 12\.4.*driver 580") as refusal:
        start()
    extra = re.search(r'"\.\[export,(.*)\]"', str(refusal.value))[1]
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert any(each.startswith("tensorrt-cu12") for each in project["optional-dependencies"][extra])
    machine.tensorrt_cuda = 12000
    start()


def test_export_records_each_views_gpu_and_the_version(model, machine, tmp_path):
    machine.gpus[1] = ("Tesla T4", (7, 5))
    bundle, _ = export_bundle(model, tmp_path / "two", Build("fp32", "tensorrt", {"a": 1}))
    assert bundle.manifest.engines == {
        "a": EngineBuild(gpu="Tesla T4", compute_capability="7.5", tensorrt="11.4.0"),
        "b": EngineBuild(gpu="RTX A4000", compute_capability="8.6", tensorrt="11.4.0"),
    }


@pytest.mark.parametrize(("gpus", "used"), [({}, [0, 0]), ({"a": 1}, [1, 0])])
def test_each_view_has_its_gpu_thread_and_stream_and_all_run_at_once(model, bundle, machine, gpus, used):
    both = threading.Barrier(2, timeout=60)
    machine.on_execute = lambda scores: both.wait()
    with closing(open_backend(bundle, gpus)) as backend:
        backend.run(exposure(model, 0))
    numbers, threads, streams = zip(*sorted(machine.executions, key=lambda each: each[1].name), strict=True)
    assert list(numbers) == used
    assert len(set(threads)) == len(set(streams)) == 2
    assert not any(thread.is_alive() for thread in threads)


def test_scores_are_the_cpus_and_outlive_the_buffers_which_are_allocated_once(model, bundle, machine):
    with closing(open_backend(bundle, {"b": 1})) as backend:
        scores = [backend.run(exposure(model, number)) for number in range(3)]
        assert backend.run({}) == {}
    assert len(machine.pinned) == len(machine.memory) == 4
    for number, found in enumerate(scores):
        np.testing.assert_equal(found, CpuBackend(model, "ab").run(exposure(model, number)))


def test_a_failed_run_never_returns_the_previous_scores(model, bundle, machine):
    with closing(open_backend(bundle, {})) as backend:
        machine.failing.add("execute_async_v3")
        with pytest.raises(RuntimeError, match="refused to run"):
            backend.run(exposure(model, 0))


@pytest.mark.parametrize("change", ["Tesla T4", "11.5.0"])
def test_an_engine_for_another_gpu_or_version_is_refused_with_a_command_that_mends_it(bundle, machine, change):
    if change == "Tesla T4":
        machine.gpus[1] = (change, (7, 5))
    else:
        sys.modules["tensorrt"].__version__ = change
    with pytest.raises(InputError, match=f"built for RTX A4000.*11.4.0, but GPU .*{change}") as refusal:
        open_backend(bundle, {"b": 1})
    arguments = shlex.split(str(refusal.value).partition(": tidaltrack ")[2])
    assert CliRunner().invoke(app, arguments).exit_code == 0
    open_backend(open_bundle(bundle.folder), {"b": 1}).close()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("retain_primary_context", "full or reserved"),
        ("start_tensorrt", "cannot start.*its log"),
        ("deserialize_cuda_engine", "does not load.*tidaltrack export"),
        ("create_execution_context", "does not fit on GPU 0"),
        ("set_tensor_address", "does not take an image"),
    ],
)
def test_a_failure_to_load_is_named_and_leaves_no_thread(bundle, machine, call, message):
    machine.failing.add(call)
    with pytest.raises(InputError, match=message):
        open_backend(bundle, {})
    assert not any(thread.name.startswith("view-") for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("installed", "asked", "message"),
    [
        ([], {}, "CUDA cannot start.*--backend cpu"),
        ([("RTX A4000", (8, 6))], {"b": 1}, "no GPU 1.*0 is RTX A4000"),
        ([("RTX A4000", (8, 6))], {"B": 0}, '"B", which is not a view'),
        ([("Quadro M6000", (5, 2))], {}, "Quadro M6000, is too old"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_and_nothing_stands_in(bundle, machine, installed, asked, message):
    machine.gpus = installed
    with pytest.raises(InputError, match=message):
        open_backend(bundle, asked)


def test_a_build_that_fails_writes_nothing(model, machine, tmp_path):
    machine.failing.add("build_serialized_network")
    with pytest.raises(InputError, match="cannot build"):
        export_bundle(model, tmp_path / "out" / "bundle", Build("fp16", "tensorrt"))
    assert not list((tmp_path / "out").iterdir())
