import copy
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.breaths import EXHALE_MM, inhaled, record, tumour_mm
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.trial import forecasts_at


@cache
def _rehearsed():
    return Forecaster(0.4, record(-90, 0))


def rehearsed(lead_s=0.4):
    forecaster = copy.deepcopy(_rehearsed())
    forecaster.lead_s = lead_s
    return forecaster


def times(start_s, end_s, rate_hz=15):
    return np.arange(start_s * rate_hz, end_s * rate_hz) / rate_hz


def without_markers(session):
    return replace(session, markers=session.markers[:0])


def ratio(forecaster, session, time_s):
    """RMSE as a share of not predicting. Every forecast must be there."""
    later_mm = tumour_mm(time_s + forecaster.lead_s)
    predicted_mm = np.array([each.predicted_mm for each in forecasts_at(time_s, forecaster, session)])
    return np.linalg.norm(predicted_mm - later_mm) / np.linalg.norm(tumour_mm(time_s) - later_mm)


@pytest.mark.parametrize(("lead_s", "limit"), [(0.1, 0.35), (0.4, 0.2), (1.0, 0.25), (2.5, 0.35)])
def test_one_rehearsal_serves_any_lead(lead_s, limit):
    assert ratio(rehearsed(lead_s), record(0, 20), times(11 if lead_s > 1 else 4 + lead_s, 20)) < limit


@pytest.mark.parametrize("rate_hz", [5, 15, 60])
def test_it_forecasts_at_and_between_exposures_at_any_rate(rate_hz):
    assert ratio(rehearsed(), record(0, 20, rate_hz), times(5, 20, 23)) < 0.3


def test_without_rehearsal_or_markers_it_waits_and_then_learns():
    forecaster, session = Forecaster(0.4), without_markers(record(0, 30))
    early = forecasts_at(np.array([1.0, 3.0, 4.0]), forecaster, session)
    assert [each is not None for each in early] == [False, False, True]
    assert ratio(forecaster, session.between(4.01, 30), times(15, 30)) < 0.3


def test_the_third_breath_is_forecast_with_a_bound_that_leaves_room_for_a_beam():
    time_s, session = times(8, 12), without_markers(record(0, 12))
    assert ratio(Forecaster(0.4), session, time_s) < 0.3
    assert np.median([each.bound95_mm for each in forecasts_at(time_s, Forecaster(0.4), session)]) < 3


def test_a_horizon_gives_what_that_lead_would():
    forecaster, other = Forecaster(0.4), Forecaster(1.49)
    for each in (forecaster, other):
        each.add_recording(record(0, 12))
    asked, expected = forecaster.forecast(12, 1.49), other.forecast(12)
    assert (*asked.predicted_mm, asked.bound95_mm) == (*expected.predicted_mm, expected.bound95_mm)
    assert forecaster.forecast(12, 0).predicted_mm == pytest.approx(tumour_mm(12), abs=1)


def test_a_far_horizon_waits_for_some_breaths_and_one_out_of_range_gives_no_forecast():
    forecaster = rehearsed()
    forecaster.add_recording(record(0, 8))
    assert [forecaster.forecast(8, ahead_s) is not None for ahead_s in (0.4, 2.5)] == [True, False]
    forecaster.add_recording(record(8, 11))
    assert forecaster.forecast(11, 2.5)
    assert [forecaster.forecast(11, ahead_s) for ahead_s in (-0.1, 2.6, np.nan)] == [None] * 3


def test_the_bound_widens_as_soon_as_a_breath_is_irregular():
    def stumbling(time_s):
        return inhaled(time_s) + 0.7 * np.exp(-np.square((time_s - 19.3) / 0.25))

    usual, irregular = (
        np.mean(
            [each.bound95_mm for each in forecasts_at(times(19.2, 19.8), Forecaster(0.4), without_markers(session))]
        )
        for session in (record(0, 20), record(0, 20, breath=stumbling))
    )
    assert irregular > 1.5 * usual


def test_a_position_that_is_stated_to_be_noisier_gets_a_wider_bound():
    bounds_mm = []
    for error_mm in (0.15, 1.0):
        forecaster = Forecaster(0.4)
        for time_s, *position_mm in record(0, 6).positions:
            forecaster.add_position(time_s, np.array(position_mm), error_mm=error_mm)
        bounds_mm.append(forecaster.forecast(time_s, 0.1).bound95_mm)
    assert bounds_mm[1] > 1.1 * bounds_mm[0]


def test_the_markers_offset_gain_sign_and_letter_case_change_nothing():
    time_s = times(6, 12)
    plain = forecasts_at(time_s, rehearsed(), record(0, 12))
    moved = forecasts_at(time_s, rehearsed(), record(0, 12, gain=-2.5, offset=300, channel="Chest_MM"))
    assert all(each.uses_markers for each in moved)
    assert np.array([each.predicted_mm for each in moved]) == pytest.approx(
        np.array([each.predicted_mm for each in plain])
    )


def test_markers_are_not_trusted_before_they_are_relearned():
    [forecast] = forecasts_at(np.array([4.0]), rehearsed(), replace(record(0, 5), markers=record(2, 5).markers))
    assert not forecast.uses_markers


def test_a_channel_that_the_rehearsal_lacks_is_left_out():
    session, time_s = record(0, 12, rate_hz=1), np.array([11.5])
    late = 5 * inhaled(session.markers[:, 0] - 0.4)
    wider = replace(session, channels=("belt", "chest_mm"), markers=np.insert(session.markers, 1, late, axis=1))
    [plain], [with_belt] = (forecasts_at(time_s, rehearsed(), each) for each in (session, wider))
    assert with_belt.predicted_mm == pytest.approx(plain.predicted_mm)


@pytest.mark.parametrize("junk", [np.zeros, np.random.default_rng(0).standard_normal])
def test_markers_that_say_nothing_are_left_out(junk):
    session = record(0, 15)
    session.markers[:, 1] = junk(len(session.markers))
    [forecast] = forecasts_at(np.array([14.0]), rehearsed(), session)
    assert not forecast.uses_markers
    assert forecast.predicted_mm == pytest.approx(tumour_mm(14.4), abs=1)


def test_jitter_and_lost_samples_cost_little():
    rng, session = np.random.default_rng(0), record(0, 25)
    time_s = times(0, 25) + rng.uniform(-0.02, 0.02, 375)
    positions = np.column_stack([time_s, rng.normal(tumour_mm(time_s), 0.15)])[rng.random(375) > 0.15]
    session = replace(session, markers=session.markers[rng.random(625) > 0.15], positions=positions)
    assert ratio(rehearsed(), session, positions[positions[:, 0] > 5, 0]) < 0.25


def test_markers_fill_the_gaps_between_one_image_a_second():
    time_s = times(8, 25)
    forecasts = forecasts_at(time_s, rehearsed(), record(0, 25, rate_hz=1, gain=1.3, offset=30))
    assert all(each.uses_markers for each in forecasts)
    assert np.array([each.position_mm for each in forecasts]) == pytest.approx(tumour_mm(time_s), abs=2.5)
    assert ratio(rehearsed(), record(0, 25, rate_hz=1), time_s) < 0.4


def test_one_image_a_second_needs_no_rehearsal_but_does_need_markers():
    session = record(0, 60, rate_hz=1)
    assert ratio(Forecaster(0.4), session, times(30, 60, 5)) < 0.5
    assert forecasts_at(times(0, 20, 5), rehearsed(), without_markers(session)) == [None] * 100


@pytest.mark.parametrize(("keep_markers", "limit_s"), [(True, 2.5), (False, 0.25)])
def test_an_old_position_gives_no_forecast(keep_markers, limit_s):
    session = replace(record(0, 15), positions=record(0, 10.01).positions)
    session = session if keep_markers else without_markers(session)
    in_time, too_late = forecasts_at(10 + limit_s + np.array([-0.02, 0.02]), rehearsed(), session)
    assert in_time is not None
    assert too_late is None


def test_it_forecasts_again_within_a_second_of_a_pause_in_imaging():
    forecaster = rehearsed()
    forecaster.add_recording(without_markers(record(0, 10)))
    assert ratio(forecaster, without_markers(record(15, 20)), times(16, 20)) < 0.35


def test_a_held_breath_is_forecast_to_stay_with_a_small_bound():
    deepest_s = times(10, 14, 100)[inhaled(times(10, 14, 100)).argmax()]

    def held(time_s):
        return inhaled(np.minimum(time_s, deepest_s))

    forecaster, time_s = rehearsed(), deepest_s + times(4, 25, 5)
    forecasts = forecasts_at(time_s, forecaster, record(0, 40, breath=held))
    assert np.array([each.predicted_mm for each in forecasts]) == pytest.approx(tumour_mm(time_s, held), abs=1.5)
    assert max(each.bound95_mm for each in forecasts) < 2.5
    assert not forecaster.markers_disagree


def test_a_restart_forgets_where_the_tumour_was_but_not_how_it_moves():
    forecaster, moved, couch_mm = rehearsed(), record(10, 20, offset=12), np.array([8, -7, 9])
    moved.positions[:, 1:] += couch_mm
    forecaster.add_recording(record(0, 10))
    forecaster.restart()
    assert forecaster.forecast(10) is None
    predicted_mm = np.array([each.predicted_mm for each in forecasts_at(times(15, 20), forecaster, moved)])
    assert predicted_mm == pytest.approx(tumour_mm(times(15, 20) + 0.4) + couch_mm, abs=1.5)
    assert not forecaster.markers_disagree


def disagreement(session, time_s):
    forecaster, flags = rehearsed(), []
    for start_s, end_s in zip([0, *time_s], time_s, strict=False):
        forecaster.add_recording(session.between(start_s, end_s))
        flags.append(forecaster.markers_disagree)
    return flags


def test_markers_that_come_loose_disagree_for_as_long_as_they_are_loose():
    session = record(0, 70)
    loose = (session.markers[:, 0] > 15) & (session.markers[:, 0] < 45)
    session.markers[loose, 1] = np.random.default_rng(0).normal(0, 0.05, loose.sum())
    assert disagreement(session, [15, *range(19, 45), 70]) == [False, *[True] * 26, False]


def test_markers_that_turn_round_disagree_until_they_are_relearned():
    session = record(0, 40)
    session.markers[session.markers[:, 0] > 15, 1] *= -1
    assert disagreement(session, [15, 18, 40]) == [False, True, False]


def test_markers_that_lag_more_today_than_in_the_rehearsal_do_not_disagree():
    session = record(0, 30)
    session.markers[:, 1] = 8 * inhaled(session.markers[:, 0] - 0.35)
    assert not any(disagreement(session, range(1, 30)))


def test_a_wild_reading_from_a_hidden_marker_leaves_no_trace():
    session = record(0, 20)
    session.markers[250:253, 1] = -3.697e28
    assert ratio(rehearsed(), session, times(9, 20)) < 0.2
    assert not any(disagreement(session, range(1, 20)))


@pytest.mark.parametrize(("rate_hz", "lead_s"), [(15, 0.4), (15, 2.0), (1, 1.5)])
def test_the_bound_holds_and_is_not_far_wider_than_it_need_be(rate_hz, lead_s):
    time_s = times(12, 60, 5)
    forecasts = forecasts_at(time_s, rehearsed(lead_s), record(0, 60, rate_hz))
    errors_mm = np.linalg.norm([each.predicted_mm for each in forecasts] - tumour_mm(time_s + lead_s), axis=1)
    assert 0.5 < np.quantile(errors_mm / [each.bound95_mm for each in forecasts], 0.9) <= 1


def test_asking_for_forecasts_and_markers_that_come_early_change_nothing():
    session, asked, unasked = record(0, 10.01), rehearsed(), rehearsed()
    expected = forecasts_at(times(0, 10.01), asked, session)[-1]
    unasked.add_recording(session.between(0, 10))
    unasked.add_recording(
        replace(record(10, 11), markers=np.vstack([session.markers[-1], [10.04, 99]]), positions=session.positions[:0])
    )
    unasked.add_position(10.0, session.positions[-1, 1:])
    assert unasked.forecast(10.0).predicted_mm == pytest.approx(expected.predicted_mm, abs=1e-4)


def test_a_tumour_that_does_not_move_at_all_is_forecast_to_stay():
    forecaster = Forecaster(0.4)
    for time_s in times(0, 12):
        forecaster.add_markers(time_s, {"chest_mm": 4.0})
        forecaster.add_position(time_s, EXHALE_MM)
    assert forecaster.forecast(time_s).predicted_mm == pytest.approx(EXHALE_MM)


def test_its_memory_does_not_grow():
    forecaster = rehearsed()
    forecaster.add_recording(record(0, 10))
    early = len(pickle.dumps(forecaster))
    forecaster.add_recording(record(10, 100))
    assert len(pickle.dumps(forecaster)) < 1.1 * early
