import numpy as np
import pytest

from tests.runtime import scene as s
from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.inputs.events import MarkerSample
from tidaltrack.runtime.inputs.markers import MarkerCleaner

TIMES_S = np.arange(0, 16, 0.04).tolist()


def signals(spoil):
    """Of a chest beside a channel of noise. `spoil` gives the values that replace a sample's own, by its number."""
    cleaner, rng = MarkerCleaner(0.3), np.random.default_rng(0)
    samples = [{"noise": rng.normal(0, 0.1), "chest": rng.normal(40 + 6 * s.depth(at_s), 0.02)} for at_s in TIMES_S]
    return [cleaner.add(TIMES_S[at], values | spoil.get(at, {}))[0] for at, values in enumerate(samples)]


def follows_the_chest(signals):
    values = [each.chest_at(each.time_s) for each in signals]
    return None not in values and np.corrcoef(values, [s.depth(each.time_s) for each in signals])[0, 1] > 0.97


@pytest.mark.parametrize("channel", ["noise", "chest"])
@pytest.mark.parametrize("numbers", [[0], [1], [2, 3], [4], [5], [12], range(20, 28), [200]], ids=str)
def test_a_wild_value_reaches_nobody_and_does_not_make_noise_the_chest(channel, numbers):
    cleaned = signals({number: {channel: 9999.0} for number in numbers})
    assert max(value for each in cleaned for value in each.values.values()) < 47
    assert follows_the_chest(cleaned[125:])


def test_a_marker_that_is_hidden_for_a_second_is_the_chest_again_afterwards():
    assert follows_the_chest(signals({number: {"chest": 9999.0 + number} for number in range(20, 45)})[200:])


def test_every_value_of_quiet_breathing_is_believed_after_the_first_few():
    assert {len(each.values) for each in signals({})[4:]} == {2}


def test_a_coarse_channel_that_starts_still_is_soon_believed():
    cleaner = MarkerCleaner(0.3)
    believed = [cleaner.add(at_s, {"chest": round(6 * s.depth(at_s), 1)})[0].values for at_s in TIMES_S]
    assert all(believed[25:])


def test_a_wild_value_still_holds_the_beam():
    wild = MarkerSample(s.ns(12), {"chest": 9999.0})
    assert [each.reasons for each in s.warm_tracker(with_markers=True).handle(wild)] == [(Hold.COUGH,)]
