import re

import cv2
import msgspec
import numpy as np
import pytest

from tests.spot import ROOM, spot_frame, write_spot_bundle
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import Frame

POINT_MM = (4.0, -6.0, 2.0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def looker(folder, room=ROOM):
    bundle = open_bundle(write_spot_bundle(folder / "bundle", room))
    locator = Locator(bundle, open_backend(bundle, {}))
    window = bundle.manifest.tracking.views["a"].area.window
    return lambda frame: locator.locate([Frame(0, "a", frame[window])])["a"]


@pytest.fixture
def look(tmp_path):
    return looker(tmp_path)


@pytest.fixture
def frame(rng):
    return spot_frame(ROOM["a"], POINT_MM, rng)


def assert_found(sighting):
    # 4 mm and -6 mm, magnified 1500 / 998, on 0.6 mm pixels, from the middle of 224 columns and 192 rows.
    assert sighting.pixel == pytest.approx((111.5 + 10.02, 95.5 + 15.03), abs=0.8)


def test_the_spot_is_found_and_outlined(look, frame):
    sighting = look(frame)
    assert_found(sighting)
    assert sighting.confidence > 0.9
    assert (np.min(sighting.outline_px, axis=0) < sighting.pixel).all()
    assert (np.max(sighting.outline_px, axis=0) > sighting.pixel).all()


def test_an_absent_tumour_is_not_found(look, rng):
    sighting = look(spot_frame(ROOM["a"], None, rng))
    assert (sighting.pixel, sighting.fault) == (None, Hold.LOW_CONFIDENCE)


@pytest.mark.parametrize(
    ("scale", "bright", "convert"),
    [
        ("raw", "air", lambda frame: frame // 32),
        ("raw", "air", lambda frame: frame * 8),
        ("raw", "dense", lambda frame: 65535 - frame),
        ("raw", "dense", lambda frame: 255 - frame // 32),
        ("log", "air", lambda frame: 400 * np.log(frame)),
        ("log", "dense", lambda frame: 4095 - 400 * np.log(frame)),
    ],
)
def test_depth_scale_and_polarity_do_not_move_the_position(tmp_path, frame, scale, bright, convert):
    room = {name: msgspec.structs.replace(view, scale=scale, bright=bright) for name, view in ROOM.items()}
    assert_found(looker(tmp_path, room)(convert(frame).astype("u2")))


def test_dead_pixels_and_a_dead_line_do_not_move_the_position(look, frame, rng):
    frame[rng.random(frame.shape) < 0.005] = 0
    frame[rng.random(frame.shape) < 0.005] = 65535
    frame[:, 123] = 0
    assert_found(look(frame))


def test_a_collimator_edge_does_not_move_the_position(look, frame):
    frame[:40, :44] //= 20
    assert_found(look(frame))


def test_a_collimated_image_is_still_this_patient(look, frame):
    shaded = frame // 20
    shaded[45:150, 60:165] = frame[45:150, 60:165]
    assert look(shaded).fault != Hold.WRONG_ANATOMY


@pytest.mark.parametrize("turn_deg", [0, 30])
@pytest.mark.parametrize("shadow_counts", [4, 150])
def test_a_collimator_that_is_closed_too_far_is_named(look, frame, rng, turn_deg, shadow_counts):
    field = cv2.boxPoints(((115, 100), (56, 48), turn_deg)).astype(int)
    shaded = np.where(
        cv2.fillConvexPoly(np.zeros(frame.shape), field, 1), frame, rng.poisson(shadow_counts, frame.shape)
    )
    sighting = look(shaded.astype("u2"))
    assert (sighting.pixel, sighting.fault) == (None, Hold.FIELD_TOO_SMALL)
    # 56 × 48 pixels of the 160 × 160 that are searched.
    assert int(re.search(r"hides (\d+)%", sighting.hint)[1]) == pytest.approx(89.5, abs=2)


@pytest.mark.parametrize("lines", [np.s_[::9], np.s_[:, ::14]], ids=["rows", "columns"])
def test_stripes_that_drown_the_anatomy_are_named(look, frame, rng, lines):
    glow = np.full(frame.shape, 30_000)
    for first in range(3):
        glow[first:, first:][lines] = 55_000
    sighting = look(rng.poisson(frame // 800 + glow).astype("u2"))
    assert (sighting.pixel, sighting.fault) == (None, Hold.POOR_IMAGE)
    assert "stripes" in sighting.hint


@pytest.mark.parametrize("lines", [np.s_[::9], np.s_[:, ::14]], ids=["rows", "columns"])
def test_anatomy_is_recognised_under_stripes(look, frame, lines):
    gains = np.full(frame.shape, 0.4)
    for first in range(3):
        gains[first:, first:][lines] = 1
    assert look((frame * gains).astype("u2")).fault in (None, Hold.LOW_CONFIDENCE)


def test_a_flipped_image_is_named_so_even_when_it_is_striped(look, frame):
    striped = frame.astype(float)
    striped[::9] *= 1.5
    sighting = look(np.fliplr(striped).astype("u2"))
    assert sighting.fault == Hold.WRONG_ANATOMY
    assert "flipped left to right" in sighting.hint


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda frame, rng: 0 * frame, Hold.BLANK_IMAGE),
        (lambda frame, rng: rng.poisson(30, frame.shape), Hold.BLANK_IMAGE),
        (lambda frame, rng: 0 * frame + 4095, Hold.SATURATED_IMAGE),
        (lambda frame, rng: np.minimum(frame, np.percentile(frame, 30)), Hold.SATURATED_IMAGE),
    ],
)
def test_a_blank_or_saturated_image_is_no_evidence(look, frame, rng, spoil, fault):
    sighting = look(spoil(frame, rng).astype("u2"))
    assert (sighting.pixel, sighting.fault) == (None, fault)


def test_a_repeated_image_is_frozen_but_a_still_patient_is_not(look, frame, rng):
    look(frame)
    assert_found(look(spot_frame(ROOM["a"], POINT_MM, rng)))
    assert look(frame).fault == Hold.FROZEN_IMAGE


@pytest.mark.parametrize(
    ("spoil", "hint"),
    [
        (np.fliplr, "flipped left to right"),
        (np.flipud, "flipped top to bottom"),
        (np.flip, "turned by 180°"),
        (np.transpose, "transposed"),
        (lambda frame: 8191 - frame, "inverted"),
    ],
)
def test_a_flipped_or_inverted_image_gets_a_hint_and_no_position(tmp_path, rng, spoil, hint):
    square = View.from_vectors([0, 0, 1000], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.6, (192, 192))
    look = looker(tmp_path, ROOM | {"a": square})
    assert look(spot_frame(square, POINT_MM, rng)).pixel
    sighting = look(spoil(spot_frame(square, POINT_MM, rng)))
    assert (sighting.pixel, sighting.fault) == (None, Hold.WRONG_ANATOMY)
    assert f"looks {hint}:" in sighting.hint


def test_swapped_views_get_a_hint_and_no_position(look, rng):
    sighting = look(spot_frame(ROOM["b"], POINT_MM, rng))
    assert (sighting.pixel, sighting.fault) == (None, Hold.WRONG_ANATOMY)
    assert "like view b" in sighting.hint


def test_another_patient_with_a_like_tumour_gets_no_position(look, rng):
    # The spot's background follows from the source's position, so this one has other anatomy.
    stranger = View.from_vectors([0, 0, 1007], [0, 0, -500], [1, 0, 0], [0, -1, 0], 0.6, (192, 224))
    sightings = [look(spot_frame(stranger, POINT_MM, rng)) for _ in range(10)]
    assert {(sighting.pixel, sighting.fault) for sighting in sightings} == {(None, Hold.WRONG_ANATOMY)}


def test_anatomy_that_fades_into_its_mirror_is_refused_however_slowly(look, rng):
    def blend(share):
        frame = spot_frame(ROOM["a"], (0, 0, 0), rng)
        return ((1 - share) * frame + share * np.fliplr(frame)).astype("u2")

    faults = [look(blend(share)).fault for share in np.linspace(0, 1, 60)]
    assert (set(faults[:15]), set(faults[36:])) == ({None}, {Hold.WRONG_ANATOMY})


def test_a_frame_that_was_prepared_and_never_located_is_not_taken_for_the_next(tmp_path, frame, rng):
    bundle = open_bundle(write_spot_bundle(tmp_path / "bundle"))
    locator, window = Locator(bundle, open_backend(bundle, {})), bundle.manifest.tracking.views["a"].area.window
    locator.prepare(Frame(0, "a", spot_frame(ROOM["a"], (-5, 5, 0), rng)[window]))
    assert_found(locator.locate([Frame(0, "a", frame[window])])["a"])
