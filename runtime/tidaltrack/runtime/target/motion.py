"""How a tumour moves, as a linear model that a Kalman filter can follow.

Every gantry angle shows y, so y is the breath. Each of x and z is then

    baseline + slope × breath + loop × (breath − the breath a moment ago) + gain × chest signal + wander + drift

The last two are what the breath does not explain: a wander lasts a second or so, and a drift most of a minute.
Their sizes differ between patients, so there is one filter for each of several kinds of patient.
Arrays have those filters as their first axis.
"""

import math

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Tracking

BREATH, SPEED, LAGGED, CHEST = range(4)
BASELINE, DRIFT, WANDER, SLOPE, LOOP, GAIN = (slice(at, at + 2) for at in range(4, 16, 2))
SHAPE, SIZE = slice(SLOPE.start, LOOP.stop), 16
_BOTH = np.eye(2)
XZ = slice(0, 3, 2)  # of a point

SET_UP_MM = 12.0  # the standard deviation of where a patient may lie
WANDER_S, DRIFT_S = 1.0, 40.0  # how long each lasts
CREEP_MM2_PER_S = 0.001  # of the baseline itself, so that no depth is trusted for ever
RESHAPE_S = 120.0  # in this time the path's shape changes by as much as the wander's size
SLOPE_SD, PATH_SLOPE_SD, LOOP_SD, GAIN_SD_MM = 0.4, 0.25, 0.4, 0.7
SHAPE_CHANGE = 0.1  # of the slope and the loop, from a rehearsal to the day
USUAL_SPREAD_MM = 3.0

# The sizes of the wander and of the drift in mm. Five kinds are alike in every direction, from a phantom to beyond the
# most restless recorded patient. The others stray along one line: the breath's path, as recorded tumours mostly do,
# or one of six fixed directions. They have little noise across it, or a quieter filter would win when it became depth.
ISOTROPIC_MM = (0.15, 0.3), (0.22, 0.4), (0.4, 1.2), (0.4, 4.3), (2.0, 8.0)
ALONG_PATH_MM, ALONG_LINE_MM = (0.6, 1.8), (0.85, 2.4)
FLAT_SLOPE = 0.25  # a path that slopes less than this shows little direction in x and z
_ISOTROPIC_MM2 = np.multiply.outer(np.square(ISOTROPIC_MM), _BOTH)
_LINES = [(math.cos(turn), math.sin(turn)) for turn in np.arange(6) * math.pi / 6]
_LINES_MM2 = [_ISOTROPIC_MM2[1] + np.multiply.outer(np.square(ALONG_LINE_MM), np.outer(line, line)) for line in _LINES]
_SIZES_MM2 = np.stack([_ISOTROPIC_MM2[0], *_ISOTROPIC_MM2, *_LINES_MM2], axis=1)  # the first filter follows the path
FILTERS = _SIZES_MM2.shape[1]

# The breath is a damped oscillator about its mean, driven by white noise. LAGGED follows it 1.25 s behind.
_RATES = np.array([[0, 1, 0], [-2.0, -1.0, 0], [0.8, 0, -0.8]])
_PROCESS_NOISE = np.diag([0, 35.0, 0])  # mm²/s³, for quiet breathing, at a process noise scale of 1
_LYAPUNOV = np.kron(_RATES, np.eye(3)) + np.kron(np.eye(3), _RATES)
_STATIONARY = np.linalg.solve(_LYAPUNOV, -_PROCESS_NOISE.ravel()).reshape(3, 3)
_POLES, _MODES = np.linalg.eig(_RATES)
_FROM_MODES = np.linalg.inv(_MODES)


def _sizes_mm2(slope: Floats) -> Floats:
    """The covariances of the wander and of the drift, each [filter, 2, 2]."""
    sizes_mm2, path = _SIZES_MM2.copy(), slope[:, None] * slope / (slope @ slope + FLAT_SLOPE**2)
    sizes_mm2[:, 0] += np.multiply.outer(np.square(ALONG_PATH_MM), path)
    return sizes_mm2


def planned(tracking: Tracking) -> tuple[Floats, Floats, float]:
    """The state that the planning CT suggests, its covariance, and the breath's standard deviation."""
    path_mm = np.array(tracking.path_mm or [tracking.planned_mm])
    path_mm = path_mm - path_mm.mean(axis=0)
    spread_mm2 = float(np.mean(path_mm[:, 1] ** 2))
    weight = spread_mm2 / (spread_mm2 + 0.3)  # a path of a millimetre or two says little about its direction
    exhale = np.array(tracking.exhale_direction)
    usual = exhale[XZ] * exhale[1] / max(exhale[1] ** 2, 0.25)
    mean, sd = np.zeros(SIZE), np.zeros(SIZE)
    mean[SLOPE] = path_mm[:, 1] @ path_mm[:, XZ] / len(path_mm) / (spread_mm2 + 0.3) + (1 - weight) * usual
    sd[SLOPE] = np.hypot(weight * PATH_SLOPE_SD + (1 - weight) * SLOPE_SD, 0.3 * mean[SLOPE])
    sd[LOOP] = LOOP_SD
    return mean, np.diag(sd**2), math.sqrt(weight * spread_mm2 + (1 - weight) * USUAL_SPREAD_MM**2)


def unplaced(means: Floats, covariances: Floats, planned_mm: Floats) -> tuple[Floats, Floats]:
    """The same shape of path, for a patient who may now lie anywhere near the plan."""
    new_means, new = np.zeros_like(means), np.zeros_like(covariances)
    new_means[:, SHAPE], new_means[:, BASELINE] = means[:, SHAPE], planned_mm[XZ]
    new[:, SHAPE, SHAPE] = covariances[:, SHAPE, SHAPE] + SHAPE_CHANGE**2 * np.eye(4)
    new[:, :3, :3] = 4 * _STATIONARY + np.outer([1, 0, 1], [1, 0, 1]) * SET_UP_MM**2  # anywhere in a deep breath
    new[:, BASELINE, BASELINE] = SET_UP_MM**2 * np.eye(2)
    new[:, WANDER, WANDER], new[:, DRIFT, DRIFT] = _sizes_mm2(means[0, SLOPE])
    new[:, GAIN, GAIN] = GAIN_SD_MM**2 * np.eye(2)
    return new_means, new


def transition(step_s: float, spread_mm: float, process_noise_scale: float, slope: Floats) -> tuple[Floats, Floats]:
    """The matrix that carries a state on, and the covariance that this adds."""
    matrix, added = np.eye(SIZE), np.zeros((FILTERS, SIZE, SIZE))
    wanders_mm2, drifts_mm2 = _sizes_mm2(slope)
    oscillator = matrix[:3, :3] = ((_MODES * np.exp(_POLES * step_s)) @ _FROM_MODES).real
    added[:, :3, :3] = (_STATIONARY - oscillator @ _STATIONARY @ oscillator.T) * process_noise_scale
    for part, lasts_s, sizes_mm2 in ((WANDER, WANDER_S, wanders_mm2), (DRIFT, DRIFT_S, drifts_mm2)):
        kept = math.exp(-step_s / lasts_s)
        matrix[part, part] *= kept
        added[:, part, part] = sizes_mm2 * (1 - kept**2)
    matrix[CHEST, CHEST] = 0
    added[:, BASELINE, BASELINE] = CREEP_MM2_PER_S * step_s * _BOTH
    reshaped_mm2 = added[:, GAIN, GAIN] = wanders_mm2 * min(step_s / RESHAPE_S, 1)
    added[:, SLOPE, SLOPE] = added[:, LOOP, LOOP] = reshaped_mm2 / spread_mm**2
    return matrix, added


def _position_model() -> tuple[Floats, Floats]:
    """The first and second derivatives of the sum above, at a state of zeros: [3, SIZE] and [SIZE, 3 × SIZE]."""
    first, second = np.zeros((3, SIZE)), np.zeros((SIZE, 3, SIZE))
    first[1, BREATH] = 1
    for place, axis in enumerate((0, 2)):
        first[axis, [part.start + place for part in (BASELINE, DRIFT, WANDER)]] = 1
        for part, signal, sign in ((SLOPE, BREATH, 1), (LOOP, BREATH, 1), (LOOP, LAGGED, -1), (GAIN, CHEST, 1)):
            second[part.start + place, axis, signal] = second[signal, axis, part.start + place] = sign
    return first, second.reshape(SIZE, -1)


_FIRST, _SECOND = _position_model()


def positions(states: Floats, mean_y_mm: float) -> tuple[Floats, Floats]:
    """Where each state puts the tumour, and the derivatives of that: [filter, 3] and [filter, 3, SIZE]."""
    slopes = (states @ _SECOND).reshape(-1, 3, SIZE) + _FIRST
    points_mm = np.vecdot(slopes + _FIRST, states[:, None]) / 2  # exact, since the model is quadratic
    points_mm[:, 1] += mean_y_mm
    return points_mm, slopes
