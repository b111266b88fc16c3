import numpy as np
import pytest

from tests.trainer.planning.clinic import box, centroid
from tidaltrack.protocol.errors import InputError

LEVELS = -50 + 3.0 * np.arange(24)


def block(x=0, z=-44, half_mm=4, slices=3):
    return [box(z + 3 * step, (x - half_mm, x + half_mm), (25 - half_mm, 25 + half_mm)) for step in range(slices)]


def drawn(clinic, rings):
    clinic.whole(clinic.ct(levels=LEVELS, x=-20 + 2.0 * np.arange(40), y=10 + 2.0 * np.arange(16)), {"GTV": rings})
    return clinic


@pytest.mark.parametrize(
    ("rings", "words"),
    [
        (block() + block(x=45), "2 separate parts.*45 mm apart"),
        (block() + block(z=1), "2 separate parts.*45 mm apart"),
        (block() + block(x=45) + [box(-41, (0, 45), (24.5, 25.5))], "2 separate parts.*45 mm apart"),
        (block(half_mm=10) + block(x=45, half_mm=2), "45 mm apart, at 0,25,-41 and 45,25,-41"),
        (block(x=20, half_mm=6) + block(x=-5) + block(x=45), "3 separate parts"),
    ],
    ids=["side by side", "one above the other", "joined by a thread", "a small second", "centred on the largest"],
)
def test_separate_nodules_in_one_structure_are_refused_unless_asked_for(clinic, rings, words):
    with pytest.raises(InputError, match=f"{words}.*--allow-separate-nodules"):
        drawn(clinic, rings).load()
    assert clinic.load(allow_separate_nodules=True).identity.target == "GTV"


@pytest.mark.parametrize(
    ("rings", "x_mm"),
    [
        (block() + block(z=-32), 0),
        (block() + block(x=10), 5),
        (block(half_mm=10) + block(x=20, half_mm=1.5, slices=1), 0.15),
        (block(half_mm=0.8), 0),
    ],
    ids=["a skipped slice", "two lobes", "a speck", "tiny"],
)
def test_one_nodule_may_be_drawn_in_pieces(clinic, rings, x_mm):
    assert centroid(drawn(clinic, rings).load())[0] == pytest.approx(x_mm, abs=0.02)
