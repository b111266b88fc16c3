"""Carry the target's contour to the phases where nobody drew it."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage, signal

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.drr.tissues import BONE_HU, around, resampled
from tidaltrack.trainer.planning.patient import Patient, Volume

RIM_MM = 4.0  # the tumour is matched with this much of its surroundings
REACH_MM = np.array([12.0, 16.0, 36.0])  # how far breathing can take it: sideways, front to back, head to foot
MIN_CORRELATION = 0.7
_MIN_VOXELS = 4  # a side, for ITK's smoothing; one contour on a thick slice, or on the CT's last, has fewer


def targets_by_phase(patient: Patient) -> dict[int, Volume]:
    """The target on each phase where it is drawn or can be found. A phase where the match is poor is left out."""
    planned = patient.phases[patient.planned_phase]
    assert planned.target is not None
    targets = {}
    for index, phase in enumerate(patient.phases):
        if phase.target is not None:
            targets[index] = phase.target
        elif (shift_mm := tumour_shift_mm(planned.hu, planned.target, phase.hu)) is not None:
            targets[index] = replace(planned.target, origin_mm=planned.target.origin_mm + shift_mm)
    return targets


def tumour_shift_mm(drawn_on: Volume, target: Volume, other: Volume) -> Floats | None:
    """How far the tumour has moved in the other CT."""
    fixed = _without_bone(around(drawn_on, target, RIM_MM + 2))
    if min(fixed.values.shape) < _MIN_VOXELS:
        return None
    share = resampled(target, fixed)
    near = ndimage.distance_transform_edt(share < 0.5 * share.max(), fixed.spacing_mm[::-1]) <= RIM_MM
    reach = np.ceil(REACH_MM / fixed.spacing_mm).astype(int)
    wider = np.empty(np.add(fixed.values.shape, 2 * reach[::-1]), np.float32)
    grid = Volume(wider, fixed.origin_mm - reach * fixed.spacing_mm, fixed.spacing_mm)
    moving = _without_bone(replace(grid, values=resampled(other, grid)))

    # The squared difference at every whole-voxel shift, so that the fine search starts on the right nodule.
    squares = signal.correlate(moving.values.astype(float) ** 2, near.astype(float), "valid")
    misfit = squares - 2 * signal.correlate(moving.values.astype(float), fixed.values * near, "valid")
    best = np.array(np.unravel_index(misfit.argmin(), misfit.shape))[::-1]
    shift_mm = _refined_mm(fixed, near, moving, (best - reach) * fixed.spacing_mm)

    found = resampled(replace(moving, origin_mm=moving.origin_mm - shift_mm), fixed)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(found[near], fixed.values[near])[0, 1]
    return shift_mm if correlation >= MIN_CORRELATION else None


def _without_bone(hu: Volume) -> Volume:
    """Ribs stay while the tumour slides past them, and their contrast would hold it back."""
    return replace(hu, values=np.minimum(hu.values, BONE_HU))


def _refined_mm(fixed: Volume, near: NDArray[np.bool_], moving: Volume, start_mm: Floats) -> Floats:
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetMetricFixedMask(sitk.Cast(_itk(replace(fixed, values=near.astype(np.float32))), sitk.sitkUInt8))
    method.SetInterpolator(sitk.sitkLinear)
    # Smoothing keeps the interpolation from favouring whole-voxel shifts.
    method.SetSmoothingSigmasPerLevel([0.6 * float(fixed.spacing_mm.max())])
    method.SetOptimizerAsRegularStepGradientDescent(learningRate=0.5, minStep=0.01, numberOfIterations=50)
    method.SetInitialTransform(sitk.TranslationTransform(3, start_mm.tolist()))
    method.SetNumberOfWorkUnits(1)  # the sums then come out the same on every machine
    return np.array(method.Execute(_itk(fixed), _itk(moving)).GetParameters())


def _itk(volume: Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.values)
    image.SetOrigin(volume.origin_mm.tolist())
    image.SetSpacing(volume.spacing_mm.tolist())
    return image
