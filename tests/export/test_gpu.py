"""These need an NVIDIA GPU and the `gpu` extra, and skip without them."""

import pytest

from tidaltrack.export.bundle import Build
from tidaltrack.export.selftest import run_trial


@pytest.fixture(scope="module")
def gpu_count():
    pytest.importorskip("tensorrt", exc_type=ImportError)
    driver = pytest.importorskip("pycuda.driver", exc_type=ImportError)
    try:
        driver.init()
    except driver.Error as error:
        pytest.skip(f"needs a GPU: {error}")
    return driver.Device.count()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("second_gpu", [0, 1])
def test_real_engines_track_like_the_model(gpu_count, model, precision, second_gpu):
    if second_gpu >= gpu_count:
        pytest.skip("needs two GPUs")
    trial = run_trial(model, Build(precision, "tensorrt", {"b": second_gpu}))
    assert not trial.faults
    assert [each.shifts_mm.size for each in trial.agreements.values()] == [20, 20]
