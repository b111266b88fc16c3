import numpy as np

from bench.forecast_data import LEAD_S, paired_traces, rmse_mm
from bench.forecast_start import IMAGES_S, sessions
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.trial import forecasts_at
from tidaltrack.trainer.motion.compare import WARM_UP_S


def test_the_forecast_and_its_bound_meet_their_targets_on_patients_traces(shared):
    ratios = []
    for case in paired_traces(shared / "data"):
        session = case.recording.between(case.split_s, np.inf)
        time_s = session.between(case.split_s + WARM_UP_S, np.inf).positions[:, 0]
        forecasts = forecasts_at(time_s, Forecaster(LEAD_S, case.recording.between(0, case.split_s)), session)
        later_mm = case.true_mm(time_s + LEAD_S)
        errors_mm = [each.predicted_mm for each in forecasts] - later_mm
        ratios.append(rmse_mm(errors_mm) / rmse_mm(case.true_mm(time_s) - later_mm))
        assert 0.9 <= np.mean(np.linalg.norm(errors_mm, axis=1) <= [each.bound95_mm for each in forecasts]) <= 0.99
    assert np.mean(ratios) <= 0.45
    assert max(ratios) <= 0.70


def test_a_session_without_a_rehearsal_uses_most_of_its_time_within_its_bound(shared):
    played = np.stack([each.play() for each in sessions(shared / "data", every_s=300)], axis=1)
    error_mm, _, off_plan_mm, bound_mm, gate = played[..., IMAGES_S >= WARM_UP_S]
    assert gate[off_plan_mm < 3].mean() >= 0.75
    assert off_plan_mm[gate == 1].max() <= 5
    assert 0.9 <= np.mean(error_mm <= bound_mm) <= 0.99
