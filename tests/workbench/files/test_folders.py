"""Vendors' export folders, as they come."""

import cv2
import numpy as np
import pytest
from pydicom import uid

from tests.linac_files import dataset, frames_xml, his, truebeam, write_rt_image, xim
from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.sources import open_frames

STACK = np.fromfunction(lambda n, r, c: 1000 * n + 10 * r + c, (3, 5, 8)).astype("u2")
OTHER = np.full((5, 8), 7, "u2")


def put(path, number=None, **attributes):
    """One of the frames, or without a number another image, in the form that its name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = OTHER if number is None else STACK[number]
    if path.suffix == ".xim":
        path.write_bytes(xim(pixels, **truebeam(0, 10**18 + (number or 0) * 10**8)))
    elif path.suffix == ".his":
        path.write_bytes(his(pixels))
        path.with_name("_Frames.xml").write_text(frames_xml([{"Seq": n} for n in (1, 2, 3)]))
    elif path.suffix == ".dcm":
        write_rt_image(path, pixels, **attributes)
    else:
        cv2.imwrite(str(path), pixels.astype("u1" if path.suffix == ".jpg" else "u2"))


def export(folder, name):
    for number in range(3):
        put(folder / name.format(number + 1), number)
    (folder / "Scan.xml").write_text("<Scan/>")


def registration(path):
    path.parent.mkdir()
    dataset(Modality="REG", SOPClassUID=uid.RawDataStorage).save_as(path, implicit_vr=True, little_endian=True)


def damaged(path):
    path.parent.mkdir()
    path.write_bytes(bytes(128) + b"DICM\x02\x00\x10\x00UI\xff\xff")


EXTRAS = {
    "a registration": lambda at: registration(at / "Reconstruction/1.2.RPS.dcm"),
    "a damaged file": lambda at: damaged(at / "Plan/RP.dcm"),
    "slices": lambda at: [put(at / f"Reconstructions/CT{n}.dcm", Modality="CT") for n in range(5)],
    "DRRs": lambda at: [put(at / f"RI{n}.dcm", ImageType=["DERIVED", "SECONDARY", "DRR"]) for n in range(5)],
    "a set-up image": lambda at: put(at / "Setup/RI1.dcm"),
    "calibrations": lambda at: [put(at / f"Calibrations/AIR-Full/Proj_{n}.xim") for n in range(5)],
    "flood fields": lambda at: [put(at / f"flood_{n}.png") for n in range(5)],
    "thumbnails": lambda at: [put(at / f"{n}.jpg") for n in range(5)],
    "a screenshot": lambda at: put(at / "screen 1.png"),
}


@pytest.mark.parametrize("name", ["Acquisitions/8881/Proj_{:05}.xim", "{:05}.1.3.46.his", "RI.{}.dcm", "kv_{}.tif"])
@pytest.mark.parametrize("extra", [*EXTRAS, "all"])
def test_the_frames_are_found_among_other_files(tmp_path, name, extra):
    export(tmp_path, name)
    for each in [extra] if extra in EXTRAS else EXTRAS:
        EXTRAS[each](tmp_path)
    np.testing.assert_array_equal(list(frames := open_frames(tmp_path)), STACK)
    assert "left out" in frames.notes[-1]


@pytest.mark.parametrize("stray", ["FilterBowtie.xim", "Blade.xim"])
def test_a_stray_file_of_the_same_form_is_left_out(tmp_path, stray):
    export(tmp_path, "Proj_{}.xim")
    put(tmp_path / stray)
    np.testing.assert_array_equal(list(open_frames(tmp_path)), STACK)


@pytest.mark.parametrize(
    "names", [("8881/{}.xim", "8882/{}.xim"), ("img_1/{}.his", "img_2/{}.his"), ("{}.xim", "{}.dcm")]
)
def test_two_scans_are_refused_by_name(tmp_path, names):
    for name in names:
        export(tmp_path, name)
    with pytest.raises(InputError, match=r"holds 3 .*, and 3 .* one series"):
        open_frames(tmp_path)
