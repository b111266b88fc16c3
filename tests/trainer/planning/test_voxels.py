import gdcm
import numpy as np
import pytest
from pydicom import dcmread, uid

from tests.trainer.planning.clinic import CENTRE, HU, X, Y, Z, box, centroid, hu_at, set_pixels, volume_mm3
from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning import voxels


@pytest.mark.parametrize(
    ("along", "down"), [((-1, 0), (0, 1)), ((1, 0), (0, -1)), ((-1, 0), (0, -1)), ((0, 1), (-1, 0)), ((0, -1), (1, 0))]
)
def test_every_way_of_storing_a_slice_gives_one_grid(clinic, along, down):
    clinic.whole(clinic.ct(along=along, down=down, levels=Z[::-1]))
    hu = clinic.load().phases[0].hu
    assert np.array_equal(hu.values, HU)
    assert [*hu.origin_mm, *hu.spacing_mm] == pytest.approx([-8, 20, -50, 2, 1.5, 3])


def test_each_slice_has_its_own_rescale(clinic):
    images = clinic.whole()
    images[2].RescaleSlope, images[2].RescaleIntercept = 0.5, 100
    set_pixels(images[2], (2 * (HU[2] - 100)).astype("i2"))
    assert np.array_equal(clinic.load().phases[0].hu.values, HU)


@pytest.mark.parametrize("syntax", ["RLELossless", "JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"])
def test_compressed_pixels(clinic, syntax):
    x, y = -8 + 2.0 * np.arange(64), 20 + 1.5 * np.arange(48)  # the encoders need some size
    clinic.whole(clinic.ct(x=x, y=y))
    for path in clinic.save()[:6]:
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        assert dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(clinic.load().phases[0].hu.values[:, :8, :10], HU)


def test_deflated_files(clinic):
    clinic.whole()
    for dataset in clinic.unsaved:
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    patient = clinic.load()
    assert np.array_equal(patient.phases[0].hu.values, HU)
    assert centroid(patient) == pytest.approx(CENTRE)


@pytest.mark.parametrize(
    ("stored", "dtype", "declared"),
    [(-2000, "i2", None), (63536, "u2", None), (4095, "u2", ("US", 4095)), (1024, "i2", ("SS", 1024))],
)
def test_padding_is_air_but_the_same_value_in_the_body_is_not(clinic, stored, dtype, declared):
    images = clinic.whole()
    pixels = (HU[0] + 1024).astype(dtype)
    pixels[:2, :3] = pixels[-1, -1] = pixels[4, 5] = stored
    set_pixels(images[0], pixels)
    if declared:
        images[0].add_new("PixelPaddingValue", *declared)
    expected = HU[0].copy()
    expected[:2, :3] = expected[-1, -1] = -1000
    expected[4, 5] = max(stored - 1024, -1000)
    assert np.array_equal(clinic.load().phases[0].hu.values[0], expected)


def test_uneven_slices_are_resampled_and_weighted_by_their_thickness(clinic):
    levels = [-50, -46, -42, -38, -36, -34, -32]
    clinic.whole(clinic.ct(levels=levels), {"GTV": [box(-42), box(-38), box(-36)]})
    patient = clinic.load()
    hu = patient.phases[0].hu
    assert hu.spacing_mm[2] == 2
    assert hu.values[:, 0, 4] == pytest.approx(-800 + 200 * np.arange(10))
    assert volume_mm3(patient) == pytest.approx(18 * (4 + 3 + 2), rel=1e-4)
    assert centroid(patient)[2] == pytest.approx(-(42 * 4 + 38 * 3 + 36 * 2) / 9, abs=1e-3)


def test_positions_rounded_to_a_tenth_are_still_even(clinic):
    clinic.whole(clinic.ct(levels=np.round(-50 + 1.25 * np.arange(13), 1)), {"GTV": [box(-45)]})
    hu = clinic.load().phases[0].hu
    assert (len(hu.values), hu.spacing_mm[2]) == (13, 1.25)


@pytest.mark.parametrize(
    ("lost", "between"), [([1], "-50 and -44"), ([3], "-44 and -38"), ([6], "-35 and -29"), ([2, 4], "-47 and -41")]
)
def test_a_missing_slice_is_refused(clinic, lost, between):
    clinic.whole(clinic.ct(levels=np.delete(-50 + 3 * np.arange(8), lost), SliceThickness=6))
    with pytest.raises(InputError, match=f"slice is missing.*z = {between} mm"):
        clinic.load()


def test_a_phase_that_stops_early_is_refused(clinic):
    clinic.whole(clinic.ct("50%", levels=-50 + 3 * np.arange(10)))
    clinic.ct("0%", levels=Z[:4])
    with pytest.raises(InputError, match=r"missing from an end of the 0% phase"):
        clinic.load()


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.9962, -0.0872]}, "gantry was tilted by 5°"),
        ({"GantryDetectorTilt": -12}, "gantry was tilted by 12°"),
        ({"ImageOrientationPatient": [0.9994, 0.0349, 0, -0.0349, 0.9994, 0]}, "rotated by 2°"),
        ({"RescaleIntercept": None}, "no rescale"),
        ({"PixelSpacing": None}, "it has no PixelSpacing"),
        ({"PixelSpacing": [0, 1]}, "pixel spacing is impossible"),
    ],
)
def test_slices_that_cannot_be_placed_are_refused_by_name(clinic, tags, cause):
    clinic.whole(clinic.ct(**tags))
    with pytest.raises(InputError, match=cause):
        clinic.load()


@pytest.mark.parametrize(
    ("tags", "cause"),
    [({"ImagePositionPatient": [-8, 21, -35]}, "shifted sideways by up to 1.0 mm"), ({"Rows": 4}, "differ in size")],
)
def test_one_odd_slice_is_refused(clinic, tags, cause):
    clinic.whole()[-1].update(tags)
    with pytest.raises(InputError, match=cause):
        clinic.load()


def test_a_ct_past_the_limit_is_refused_from_its_headers(clinic):
    for image in clinic.whole():
        image.Rows = image.Columns = 4096
    with pytest.raises(InputError, match="limit is 2048 pixels a side"):
        clinic.load()


def test_a_set_too_large_for_memory_is_averaged_and_nothing_moves(clinic, monkeypatch):
    monkeypatch.setattr(voxels, "VOXEL_BUDGET", 500)
    clinic.whole()
    patient = clinic.load()
    hu = patient.phases[0].hu
    assert [*hu.origin_mm, *hu.spacing_mm] == pytest.approx([-7, 20.75, -48.5, 4, 3, 6])
    assert hu.values == pytest.approx(hu_at(X[::2] + 1, Y[::2, None] + 0.75, Z[::2, None, None] + 1.5))
    assert centroid(patient) == pytest.approx(CENTRE)
    assert "averaged to voxels of 4 × 3 × 6 mm" in " ".join(patient.notes)
