import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.sources import open_frames

# Frame n, row r, column c holds 1000 n + 10 r + c, so that any turn or reordering shows.
STACK = np.fromfunction(lambda n, r, c: 1000 * n + 10 * r + c, (12, 5, 7)).astype("u2")


def pages(path, stack, **options):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for frame in stack:
            tiff.write(frame, **options)


def numbered(pattern, write):
    def save(folder, stack):
        folder.mkdir()
        for stray in ("Thumbs.db", "notes.txt", "._1.png"):
            (folder / stray).write_text("not a frame")
        for number, frame in enumerate(stack, 1):
            write(str(folder / pattern.format(number)), frame)

    return save


FORMS = {
    "pages.tif": pages,
    "shaped.TIFF": tifffile.imwrite,
    "lzw.tif": lambda path, stack: pages(path, stack, compression="lzw", predictor=True),
    "big-endian.tif": lambda path, stack: tifffile.imwrite(path, stack, byteorder=">"),
    "imagej.tif": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, truncate=True, byteorder=">"),
    "array.npy": np.save,
    "by-column.npy": lambda path, stack: np.save(path, np.asfortranarray(stack)),
    "signed.npy": lambda path, stack: np.save(path, stack.astype(">i4")),
    "floats.npy": lambda path, stack: np.save(path, stack[..., None] + 0.25),
    "packed.npz": np.savez_compressed,
    "pngs": numbered("frame {}.PNG", cv2.imwrite),
    "tiffs": numbered("{}.tif", tifffile.imwrite),
    "arrays": numbered("a_{}.npy", np.save),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_frames(tmp_path, name):
    FORMS[name](tmp_path / name, STACK)
    frames = open_frames(tmp_path / name)
    read = list(frames)
    assert (frames.count, frames.shape, read[0].dtype) == (12, (5, 7), np.uint16)
    assert read[9][2, 6] == 9026
    np.testing.assert_array_equal(read, STACK)


@pytest.mark.parametrize("name", ["pages.tif", "imagej.tif", "array.npy", "packed.npz", "tiffs"])
def test_a_session_ten_times_as_long_takes_no_more_memory(tmp_path, name):
    peaks = []
    for count in (4, 40):
        FORMS[name](tmp_path / f"{count}{name}", np.ones((count, 512, 512), "u2"))
        tracemalloc.start()
        assert sum(int(frame[0, 0]) for frame in open_frames(tmp_path / f"{count}{name}")) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2 * 512 * 512 * 2


def test_eight_bits_keep_their_values_even_saved_as_colour(tmp_path):
    cv2.imwrite(str(tmp_path / "grey.png"), np.repeat(STACK[0, ..., None], 3, axis=2).astype("u1"))
    np.testing.assert_array_equal(list(open_frames(tmp_path / "grey.png")), STACK[:1])


def test_three_frames_stored_as_planes_are_three_frames(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:3], photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(list(open_frames(tmp_path / "a.tif")), STACK[:3])


def test_a_wish_to_be_shown_inverted_is_told_and_changes_no_value(tmp_path):
    pages(tmp_path / "a.tif", STACK, photometric="miniswhite")
    frames = open_frames(tmp_path / "a.tif")
    assert "WhiteIsZero" in frames.notes[0]
    np.testing.assert_array_equal(list(frames), STACK)


def test_noise_below_zero_does_not_wrap_round(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[-3, 900]], "i2"))
    assert next(iter(open_frames(tmp_path / "a.npy"))).tolist() == [[0, 900]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (STACK / STACK.max(), "Scale the frames"),
        (STACK * np.nan, "from nan"),
        (STACK.astype("u4") * 7, "Frame 11 .* to 70322"),
        (STACK.astype("i2") - 2000, "from -2000"),
        (np.zeros((2, 3, 4, 5)), "frames, rows, columns"),
        (np.array([[None]]), "object"),
        (np.zeros((0, 4, 5)), "0 frames"),
        (np.zeros((1, 2, 4097), "u1"), "limit is 4096"),
        (np.zeros((500_001, 1, 1), "u1"), "500,000"),
    ],
)
def test_values_that_would_be_misread_are_refused(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        list(open_frames(tmp_path / "a.npy"))


@pytest.mark.parametrize("name", ["imagej.tif", "array.npy", "packed.npz"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_file_cut_short_is_refused(tmp_path, name, kept):
    FORMS[name](path := tmp_path / name, STACK)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="again"):
        list(open_frames(path))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a_1.png", "a_2.png", "b_1.png"], "one numbered series"),
        (["1.png", "1 (1).png"], "one numbered series"),
        (["1.png", "01.png"], "one numbered series"),
        (["0.1.png", "0.15.png", "0.2.png"], "either order"),
        (["a_-0.5.png", "a_0.5.png"], "either order"),
        (["a_359.png", "a_0.png", "a_1.png"], "either order"),
        ([], "no frames"),
    ],
)
def test_a_folder_whose_order_is_in_doubt_is_refused(tmp_path, names, message):
    for name in names:
        cv2.imwrite(str(tmp_path / name), STACK[0])
    with pytest.raises(InputError, match=message):
        open_frames(tmp_path)


@pytest.mark.parametrize("name", ["Ch0_1_{n}_{angle}", "g{angle}deg-{n:04}"])
@pytest.mark.parametrize("angles", ["-0.5 0 0.25", "1 0 -1", "359.9 0.15 0.2", "359 0 1", "2,5 2,25 2"])
def test_an_angle_in_the_names_does_not_change_their_order(tmp_path, name, angles):
    for n, angle in enumerate(angles.split()):
        cv2.imwrite(str(tmp_path / f"{name.format(n=n + 9, angle=angle)}.png"), STACK[n])
    np.testing.assert_array_equal(list(open_frames(tmp_path)), STACK[:3])


@pytest.mark.parametrize(("odd", "message"), [(STACK[0].T, "shape"), (STACK[:3].transpose(1, 2, 0), "colour")])
def test_an_odd_frame_is_named(tmp_path, odd, message):
    numbered("{}.png", cv2.imwrite)(tmp_path / "a", [STACK[0], np.ascontiguousarray(odd)])
    with pytest.raises(InputError, match=message):
        list(open_frames(tmp_path / "a"))


PAIRS = STACK.reshape(6, 2, 5, 7)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (PAIRS, {"imagej": True, "metadata": {"axes": "TCYX"}}, "6 times of 2 channels"),
        (PAIRS, {"imagej": True, "metadata": {"axes": "TZYX"}, "truncate": True}, "6 times of 2 slices"),
        (PAIRS, {"ome": True, "metadata": {"axes": "CTYX"}}, "6 channels of 2 times"),
        (PAIRS, {}, "6 frames or channels of 2"),
        (PAIRS[0], {"imagej": True, "metadata": {"axes": "CYX"}}, "2 channels"),
        (np.moveaxis(PAIRS, 1, 3), {"planarconfig": "contig"}, "2 channels in each pixel"),
    ],
)
def test_a_tiff_of_two_views_is_refused(tmp_path, array, options, message):
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="minisblack", **options)
    with pytest.raises(InputError, match=message):
        open_frames(tmp_path / "a.tif")


def with_alpha(path, frame, planarconfig):
    both = np.stack([frame, np.full_like(frame, 65535)], axis=0 if planarconfig == "separate" else -1)
    tifffile.imwrite(path, both, photometric="minisblack", planarconfig=planarconfig, extrasamples=["unassalpha"])


def with_preview(path, frame, first):
    with tifffile.TiffWriter(path) as tiff:
        for pixels, kind in [(frame, 0), (frame[::2, ::2], 1)][:: -1 if first else 1]:
            tiff.write(pixels, subfiletype=kind)


@pytest.mark.parametrize(
    ("write", "form"), [(with_alpha, "contig"), (with_alpha, "separate"), (with_preview, True), (with_preview, False)]
)
def test_an_alpha_channel_or_a_preview_is_no_frame(tmp_path, write, form):
    numbered("{}.tif", lambda path, frame: write(path, frame, form))(tmp_path / "a", STACK[:3])
    np.testing.assert_array_equal(list(open_frames(tmp_path / "a")), STACK[:3])
