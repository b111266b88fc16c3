import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.linac_files import frames_xml, gantry_view, his, truebeam, xim
from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.arm import Angles, Declared, Offsets
from tidaltrack.workbench.files.poses import read_poses
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.sources import open_frames

IMAGE = np.random.default_rng(0).integers(0, 50_000, (5, 9)).astype("u2")
VIEW = gantry_view(IMAGE.shape)


def write_series(folder, *files):
    for number, data in enumerate(files):
        (folder / f"Proj_{number:05}.xim").write_bytes(data)
    return open_frames(folder)


def test_a_real_half_fan_frame_has_its_isocentre_under_the_thin_end_of_the_bow_tie(shared):
    frames = open_frames(shared / "data/linac/bowtie.xim")
    (pixels,) = frames
    (pose,), _ = read_poses(gantry_view((768, 1024), 0.388), frames, Declared())
    assert frames.times_ns.tolist() == [1571743398_918393100]
    assert pose.gantry_deg == pytest.approx(89.9967, abs=1e-4)
    assert pose.isocentre_px == pytest.approx([511.5 + 160 / 0.388, 383.5], abs=0.05)
    column = round(pose.isocentre_px[0])
    assert np.median(pixels[:, column]) > 6 * np.median(pixels[:, 1023 - column])


@pytest.mark.parametrize("compressed", [True, False])
def test_xim_frames_go_by_their_times_and_the_empty_last_one_is_left_out(tmp_path, compressed):
    later, earlier = truebeam(350, 5_090_000_000), truebeam(10, 5_000_000_000)
    files = xim(IMAGE + 1, compressed, **later), xim(IMAGE, compressed, **earlier), xim(np.empty((0, 0)))
    frames = write_series(tmp_path, *files)
    assert np.array_equal(list(frames), [IMAGE, IMAGE + 1])
    assert np.diff(frames.times_ns).tolist() == [90_000_000]
    assert [pose.gantry_deg for pose in read_poses(VIEW, frames, Declared())[0]] == [10, 350]


def test_values_beyond_16_bits_get_one_scale_for_the_series(tmp_path):
    frames = write_series(tmp_path, *(xim(np.full((5, 9), value)) for value in (5000, 290_000, 65_540)))
    assert [pixels[2, 3] for pixels in frames] == [1000, 58_000, 13_108]
    assert "divided by 5" in frames.notes[0]


def test_a_hot_pixel_is_clipped_and_costs_the_others_nothing(tmp_path):
    image = np.full((200, 200), 301)
    image[0, 0], image[1, 1] = 1_000_000, -7
    (pixels,) = write_series(tmp_path, xim(image))
    assert pixels.diagonal()[:3].tolist() == [65535, 0, 301]


@pytest.mark.parametrize(
    ("changes", "angle", "words"),
    [
        ({"KVSourceRtn": 0.0}, 30, "stuck at 0"),
        ({"KVSourceRtn": 243.0}, None, "disagree"),
        ({"GantryRtn": 0.0}, None, "disagree"),
        ({"GantryRtn": 3.4028234663852886e38}, 30, ""),
    ],
)
def test_the_two_angles_of_an_xim_check_each_other(tmp_path, changes, angle, words):
    frames = write_series(tmp_path, xim(IMAGE, **truebeam(30, **changes)))
    assert read_poses(VIEW, frames, Declared())[0][0].gantry_deg == angle
    assert words in " ".join(frames.notes)


@pytest.mark.parametrize(
    ("changes", "view", "declared", "message"),
    [
        ({}, gantry_view(IMAGE.shape, source_x=1000), Declared(), "source is at -90°"),
        ({"KVDetectorVrt": -70.0}, VIEW, Declared(), "pixels of 0.353 mm"),
        ({}, VIEW, Declared(Angles.IEC), "always on Varian's scale"),
        ({"KVDetectorLng": 0.12}, VIEW, Declared(), "KVDetectorLng.*--offsets"),
        ({"KVDetectorLat": 0.12, "ImageFlipped": 0}, VIEW, Declared(), "KVDetectorLat.*--offsets"),
        ({"ImageSourceId": "MVModule"}, VIEW, Declared(), "treatment beam"),
    ],
)
def test_an_xim_that_does_not_suit_the_room_or_leaves_doubt_is_refused(tmp_path, changes, view, declared, message):
    with pytest.raises(InputError, match=message):
        read_poses(view, write_series(tmp_path, xim(IMAGE, **truebeam(30, **changes))), declared)


@pytest.mark.parametrize(
    ("offsets", "pixel"), [("as-read", (5, 0)), ("reverse-v", (5, 4)), ("reverse-u", (3, 0)), ("ignore", None)]
)
def test_the_user_can_declare_the_direction_of_offsets(tmp_path, offsets, pixel):
    frames = write_series(tmp_path, xim(IMAGE, **truebeam(30, KVDetectorLat=-0.06, KVDetectorLng=0.12)))
    assert read_poses(VIEW, frames, Declared(offsets=Offsets(offsets)))[0][0].isocentre_px == pytest.approx(pixel)


@pytest.mark.parametrize(("suffix", "whole"), [("xim", xim(IMAGE, **truebeam(0))), ("his", his(IMAGE))], ids=len)
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix, whole):
    for size in range(len(whole)):
        (tmp_path / f"{size}.{suffix}").write_bytes(whole[:size])
        with pytest.raises(InputError, match="Copy it again"):
            open_frames(tmp_path / f"{size}.{suffix}")


def test_an_xim_that_ends_in_zeros_or_lies_about_its_size_is_refused(tmp_path):
    whole = xim(IMAGE, **truebeam(0))
    for size in range(20, len(whole) - 30, 7):
        with pytest.raises(InputError):
            write_series(tmp_path, whole[:size].ljust(len(whole), b"\0"))
    for side in (4096, 2**30, -9):
        with pytest.raises(InputError):
            write_series(tmp_path, whole[:12] + struct.pack("<2i", side, side) + whole[20:])


@settings(max_examples=150)
@given(st.sampled_from(["xim", "his"]), st.integers(0, 10**6), st.binary(min_size=1, max_size=4))
def test_any_damage_gives_frames_or_a_clear_error(tmp_path_factory, suffix, at, junk):
    data = bytearray(xim(IMAGE, **truebeam(0)) if suffix == "xim" else his(IMAGE))
    data[at % len(data) : at % len(data) + len(junk)] = junk
    (path := tmp_path_factory.mktemp("damaged") / f"1.{suffix}").write_bytes(data)
    try:
        frames = open_frames(path)
        read_poses(VIEW, frames, Declared())
    except InputError:
        return
    assert [pixels.shape for pixels in frames] == [IMAGE.shape]


def write_scan(folder, listed, count=3):
    for number in range(1, count + 1):
        (folder / f"{number:05}.1.3.46.423632.1354.7.his").write_bytes(his(IMAGE + number))
    (folder / "_Frames.xml").write_text(listed)
    return open_frames(folder)


def test_a_real_frame_list_gives_the_poses_that_rtk_makes_of_it(shared, tmp_path):
    frames = write_scan(tmp_path, (shared / "data/linac/elekta_Frames.xml").read_text())
    view = gantry_view(IMAGE.shape, 0.4, 1000, 536)
    with pytest.raises(InputError, match=r"--angles: iec .*varian .*source .*reversed"):
        read_poses(view, frames, Declared())
    own, _ = read_poses(view, frames, Declared(Angles.SOURCE))
    by_rtk, _ = read_poses(view, frames, Declared(), geometry=shared / "data/linac/elekta_Frames.rtk.xml")
    assert np.array_equal(list(frames), [IMAGE + 1, IMAGE + 2, IMAGE + 3])
    assert frames.times_ns.tolist() == [0, 182_000_000, 365_000_000]
    assert [own[0].gantry_deg, *own[0].isocentre_px] == pytest.approx([249.1999, 4 - 2.7071, 2 + 0.1357], abs=1e-3)
    for one, other in zip(own, by_rtk, strict=True):
        assert [one.gantry_deg, *one.isocentre_px] == pytest.approx([other.gantry_deg, *other.isocentre_px])


def listing(**second):
    frames = [{"Seq": n, "DeltaMs": 100 * n, "GantryAngle": 10 * n, "UCentre": 0, "VCentre": 0} for n in (1, 2, 3)]
    frames[1] |= second
    return frames_xml(frames, "P-7")


@pytest.mark.parametrize("second", [{"Exposed": "False", "MVOn": "True"}, {"Inactive": "true"}, {"xposed": "False"}])
@pytest.mark.parametrize("times", ["1\n2\n3", "1\n3"])
def test_frames_without_kv_are_left_out_and_a_table_may_have_their_rows_or_not(tmp_path, second, times):
    frames = write_scan(tmp_path, listing(**second))
    assert np.array_equal(list(frames), [IMAGE + 1, IMAGE + 3])
    assert (frames.arm.angle_deg.tolist(), frames.patient_id) == ([10, 30], "P-7")
    (tmp_path / "t.csv").write_text(f"time_s\n{times}")
    assert [each.time_s for each in open_session([f"a={tmp_path}"], [tmp_path / "t.csv"]).exposures(0)] == ["1", "3"]


def test_the_older_tag_for_the_angle_is_read(tmp_path):
    assert write_scan(tmp_path, listing().replace("GantryAngle", "Angle")).arm.angle_deg.tolist() == [10, 20, 30]


def test_a_lost_file_shifts_no_angle(tmp_path):
    write_scan(tmp_path, listing())
    next(tmp_path.glob("00002*")).unlink()
    assert open_frames(tmp_path).arm.angle_deg.tolist() == [10, 30]


def test_tags_that_an_anonymiser_damaged_are_read_unless_they_could_be_another(tmp_path):
    damaged = listing(UCentre=1.536).replace("GantryAngle", "antryAngle").replace("Centre", "entre")
    arm = write_scan(tmp_path, damaged).arm
    assert (arm.angle_deg.tolist(), arm.isocentre_mm[1].tolist()) == ([10, 20, 30], [1, 0])
    assert np.isnan(write_scan(tmp_path, listing().replace("UCentre", "Centre")).arm.isocentre_mm[:, 0]).all()


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (listing()[:-30], "damaged"),
        (listing(Seq=1), "frame 1 twice"),
        (listing(Seq=9), "does not list each frame"),
        (listing(GantryAngle="20,5"), "frame 2: GantryAngle is not a plain number"),
        (listing(Exposed="rue"), "True or False"),
        ("<Scan/>", "lists no frames"),
        (f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]><a>&e9;</a>', "declarations"),
        ("<a>" * 1_000_001, "over the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_damaged_frame_list_is_refused(tmp_path, listed, message):
    with pytest.raises(InputError, match=message):
        write_scan(tmp_path, listed)
