import numpy as np

from bench.forecast_data import LEAD_S, paired_traces, rmse_mm
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.trainer.motion.compare import WARM_UP_S, forecasts_at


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
