import lzma
import shutil
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from tests.spot import write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_bundle
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.files.sources import open_frames

STACK = np.fromfunction(lambda n, r, c: 1000 * n + 10 * r + c, (3, 5, 8)).astype("u2")


def dataset(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def write(path, pixels, syntax=uid.ExplicitVRLittleEndian, bits=12, **attributes):
    """With `syntax` None, as old systems do: no preamble and no file meta."""
    image = dataset(SOPClassUID=uid.XRayAngiographicImageStorage, Modality="XA", PatientID="SPOT-1")
    image.set_pixel_data(pixels, "MONOCHROME2", bits)
    image.update(attributes)
    path.parent.mkdir(exist_ok=True)
    if syntax is None:
        del image.file_meta
        image.save_as(path, implicit_vr=True, little_endian=True)
        return path
    if syntax.is_compressed:
        image.compress(syntax)
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path, enforce_file_format=True)
    return path


def steps_ms(frames):
    return (np.diff(frames.times_ns) / 1e6).tolist()


@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, None],
)
def test_a_multi_frame_file_in_any_encoding(tmp_path, syntax):
    frames = open_frames(write(tmp_path / "IM0", STACK, syntax, FrameTime=66.7))
    np.testing.assert_array_equal(list(frames), STACK)
    assert steps_ms(frames) == [66.7, 66.7]


def test_a_frame_time_vector_holds_steps(tmp_path):
    assert steps_ms(open_frames(write(tmp_path / "a", STACK, FrameTimeVector=[0, 60, 75]))) == [60, 75]


@pytest.mark.parametrize("date", ["20260101", "00010101", "99991231"])
def test_an_anonymised_date_and_an_empty_vector_leave_the_times_of_day(tmp_path, date):
    for frame, time in zip(STACK, ["101500.00", "101500.06", "101500.14"], strict=True):
        write(tmp_path / "a" / time, frame, AcquisitionDate=date, AcquisitionTime=time, FrameTimeVector=None)
    frames = open_frames(tmp_path / "a")
    assert steps_ms(frames) == [60, 80]
    assert frames.times_ns[0] % (86400 * 10**9) == (10 * 3600 + 15 * 60) * 10**9


def test_an_enhanced_file_times_each_frame_and_states_its_polarity_in_a_group(tmp_path):
    stamps = ["20260101235959.95", "20260102000000.01", "20260102000000.09"]
    each = [dataset(FrameContentSequence=[dataset(FrameAcquisitionDateTime=stamp)]) for stamp in stamps]
    values = dataset(PixelIntensityRelationship="LOG", PixelIntensityRelationshipSign=-1)
    groups = [dataset(FramePixelDataPropertiesSequence=[values])]
    path = write(tmp_path / "a", STACK, PerFrameFunctionalGroupsSequence=each, SharedFunctionalGroupsSequence=groups)
    frames = open_frames(path)
    assert (steps_ms(frames), frames.scale, frames.bright) == ([60, 80], "log", "dense")


def test_single_frames_go_by_the_clock_that_tells_them_apart_and_a_copy_counts_once(tmp_path):
    for name, frame, time in zip("cab", STACK, ["101459.9", "101500", "101500.25"], strict=True):
        write(tmp_path / name, frame, Modality="RTIMAGE", AcquisitionTime="101459", ContentTime=time, InstanceNumber=1)
    shutil.copy(tmp_path / "a", tmp_path / "a copy")
    write(tmp_path / "slice", STACK[0].T, Modality="CT")
    (tmp_path / "README").write_text("not DICOM")
    frames = open_frames(tmp_path)
    np.testing.assert_array_equal(list(frames), STACK)
    assert steps_ms(frames) == [100, 250]


def test_without_fine_times_the_instance_numbers_order_them_and_times_are_asked_for(tmp_path):
    for name, frame, number in zip("cab", STACK, [2, 9, 10], strict=True):
        write(tmp_path / name, frame, ContentTime="101500", InstanceNumber=number)
    np.testing.assert_array_equal(list(open_frames(tmp_path)), STACK)
    with pytest.raises(InputError, match="--frame-times"):
        open_session([f"a={tmp_path}"])


def test_two_views_keep_their_offset_and_count_from_the_first_frame(tmp_path):
    a = write(tmp_path / "a", STACK, FrameTime=100, AcquisitionDateTime="20260101101500.03")
    b = write(tmp_path / "b", STACK, FrameTime=100, AcquisitionDate="20260101", AcquisitionTime="101500")
    exposures = open_session([f"a={a}", f"b={b}"]).exposures(0)
    assert [each.time_s for each in exposures] == ["0", "0.03", "0.1", "0.13", "0.2", "0.23"]


@pytest.mark.parametrize(
    ("stored", "slope", "intercept", "read", "note"),
    [
        (np.int16(-32000), 1, 32768, 768, "32768 + the stored"),
        (np.uint16(600), 2, -200, 500, "-100 + the stored"),
        (np.uint16(600), -1, 65535, 64935, "65535 - the stored"),
        (np.uint16(600), -0.5, 0, 64935, "65535 - the stored"),
        (np.uint16(600), 1, -32768, 600, "stored values are used"),
        (np.uint16(16200), 1, -16384, 16200, "stored values are used"),
        (np.uint16(600), 0.25, -1000, 600, "stored values are used"),
        (np.int16(600), 1, -4096, 600, "stored values are used"),
        (np.uint16(600), -1, 16383, 15783, "16383 - the stored"),
    ],
)
def test_a_rescale_sets_the_zero_and_the_direction(tmp_path, stored, slope, intercept, read, note):
    tags = {"RescaleSlope": slope, "RescaleIntercept": intercept, "PixelIntensityRelationshipSign": 1}
    frames = open_frames(write(tmp_path / "a", np.full((2, 2), stored), bits=16, **tags))
    assert next(iter(frames))[0, 0] == read
    assert frames.bright == ("air" if slope > 0 else "dense")
    assert note in frames.notes[0]


def test_monochrome1_is_told_and_changes_no_value(tmp_path):
    frames = open_frames(write(tmp_path / "a", STACK, PhotometricInterpretation="MONOCHROME1"))
    np.testing.assert_array_equal(list(frames), STACK)
    assert frames.bright is None
    assert "MONOCHROME1" in frames.notes[0]


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    return open_bundle(write_spot_bundle(tmp_path_factory.mktemp("bundle"))).manifest.tracking


def test_a_stated_polarity_is_turned_to_the_views_and_told(tmp_path, tracking):
    path = write(tmp_path / "a", np.full((192, 224), 95, "u2"), PixelIntensityRelationshipSign=-1)
    session = open_session([f"a={path}"], tracking=tracking)
    assert next(session.events(0)).pixels[0, 0] == 4095 - 95
    assert "dense is bright. It is inverted" in session.notes[0]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"PixelIntensityRelationship": "LOG"}, 'scale = "log"'), ({"PatientID": "OTHER"}, '"OTHER".*"SPOT-1"')],
)
def test_frames_that_contradict_the_bundle_are_refused(tmp_path, tracking, attributes, message):
    path = write(tmp_path / "a", np.ones((192, 224), "u2"), **attributes)
    with pytest.raises(InputError, match=message):
        open_session([f"a={path}"], tracking=tracking)


def test_two_patients_in_a_folder_are_refused(tmp_path):
    write(tmp_path / "1", STACK[0])
    write(tmp_path / "2", STACK[1], PatientID="OTHER")
    with pytest.raises(InputError, match="differ in patient id"):
        open_frames(tmp_path)


def test_a_file_cut_short_is_refused(tmp_path):
    path = write(tmp_path / "a", STACK)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="frame 3 of"):
        list(open_frames(path))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, None])
def test_a_long_file_is_streamed(tmp_path, syntax):
    path = write(tmp_path / "a", np.ones((40, 512, 512), "u2"), syntax)
    tracemalloc.start()
    assert sum(int(frame[0, 0]) for frame in open_frames(path)) == 40
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_the_real_rt_image_without_a_preamble(tmp_path, shared):
    (tmp_path / "leeds").write_bytes(lzma.decompress((shared / "data/rt-image/leeds.dcm.xz").read_bytes()))
    (frame,) = open_frames(tmp_path / "leeds")
    assert frame.shape == (768, 1024)
    assert (frame[96, 128], frame[192, 512]) == (63570, 65519)


@pytest.mark.parametrize(
    ("syntax", "encode", "error"),
    [
        (uid.JPEGExtended12Bit, lambda frame: imagecodecs.jpeg8_encode(frame, level=100, bitspersample=12), 2),
        (uid.JPEGLosslessSV1, lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=12), 0),
        (uid.HTJ2KLossless, lambda frame: imagecodecs.htj2k_encode(frame, reversible=True), 0),
    ],
)
def test_compressions_of_twelve_bits(tmp_path, syntax, encode, error):
    image = dcmread(write(tmp_path / "a", STACK))
    image.PixelData = encapsulate([bytes(encode(frame)) for frame in STACK])
    image["PixelData"].VR, image.file_meta.TransferSyntaxUID = "OB", syntax
    image.save_as(tmp_path / "a")
    np.testing.assert_allclose(np.array(list(open_frames(tmp_path / "a")), int), STACK, atol=error, rtol=0)


@pytest.mark.parametrize(
    "tags",
    [
        lambda time: {"AcquisitionTime": time},
        lambda time: {"ContentTime": time, "StudyDate": "20260101"},
        lambda time: {"AcquisitionTime": time, "AcquisitionDate": "20260101"},
        lambda time: {"AcquisitionDateTime": f"00010101{time}"},
    ],
)
def test_frames_and_views_go_on_over_midnight_though_their_date_does_not(tmp_path, tags):
    for frame, time in zip(STACK, ["235959.90", "235959.98", "000000.04"], strict=True):
        write(tmp_path / "a" / time, frame, **tags(time))
    write(tmp_path / "b", STACK, FrameTime=100, **tags("000000.01"))
    np.testing.assert_array_equal(list(open_frames(tmp_path / "a")), STACK)
    exposures = open_session([f"a={tmp_path / 'a'}", f"b={tmp_path / 'b'}"]).exposures(0)
    assert [each.time_s for each in exposures] == ["0", "0.08", "0.11", "0.14", "0.21", "0.31"]


@pytest.mark.parametrize(("clock", "first_ms"), [("AcquisitionTime", 1000), ("ContentTime", 1250)])
def test_a_frame_delay_counts_from_the_content_time_only(tmp_path, clock, first_ms):
    path = write(tmp_path / "a", STACK, FrameTime=100, FrameDelay=250, **{clock: "000001"})
    assert open_frames(path).times_ns[0] == first_ms * 10**6


@pytest.mark.parametrize(
    ("pointer", "vector", "steps"),
    [("FrameTime", [0, 60, 75], [100, 100]), ("FrameTimeVector", [0, 60, 75], [60, 75]), (None, [60, 75], [60, 75])],
)
def test_the_pointer_says_which_times_count(tmp_path, pointer, vector, steps):
    tags = {"FrameTime": 100, "FrameTimeVector": vector, "FrameIncrementPointer": pointer and Tag(pointer)}
    frames = open_frames(write(tmp_path / "a", STACK, **tags))
    assert (steps_ms(frames), bool(frames.notes)) == (steps, len(vector) == 2)


@pytest.mark.parametrize("vector", [[0, 60], [0, 60, 75, 80], None])
def test_a_vector_that_does_not_fit_never_gives_way_to_the_frame_time(tmp_path, vector):
    tags = {"FrameTime": 100, "FrameTimeVector": vector, "FrameIncrementPointer": Tag("FrameTimeVector")}
    with pytest.raises(InputError, match=r"3 frames, but \d values in its FrameTimeVector.*--frame-times"):
        open_session([f"a={write(tmp_path / 'a', STACK, **tags)}"])


@pytest.mark.parametrize(
    "other",
    [
        {"AcquisitionDateTime": "20260101091500.03+0000"},
        {"AcquisitionDateTime": "20260101054500.03-0330"},
        {"AcquisitionDate": "20251231", "AcquisitionTime": "231500.03", "TimezoneOffsetFromUTC": "-1000"},
        {"AcquisitionDateTime": "20260101101500.03"},
    ],
)
def test_views_in_two_time_zones_are_put_on_one_clock(tmp_path, other):
    a = write(tmp_path / "a", STACK[:2], FrameTime=100, AcquisitionDateTime="20260101101500+0100")
    b = write(tmp_path / "b", STACK[:2], FrameTime=100, **other)
    assert [each.time_s for each in open_session([f"a={a}", f"b={b}"]).exposures(0)] == ["0", "0.03", "0.1", "0.13"]


def test_frames_go_on_as_summer_time_ends(tmp_path):
    stamps = ["20261025025959.9+0200", "20261025020000.0+0100", "20261025020000.2+0100"]
    for frame, stamp in zip(STACK, stamps, strict=True):
        write(tmp_path / "files" / stamp, frame, AcquisitionDateTime=stamp)
    groups = [dataset(FrameContentSequence=[dataset(FrameAcquisitionDateTime=stamp)]) for stamp in stamps]
    for path in (tmp_path / "files", write(tmp_path / "enhanced", STACK, PerFrameFunctionalGroupsSequence=groups)):
        np.testing.assert_array_equal(list(frames := open_frames(path)), STACK)
        assert steps_ms(frames) == [100, 200]
