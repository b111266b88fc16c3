"""Find the tumour on one phase, from a contour that covers its path over the whole breath."""

import numpy as np
from scipy import ndimage

from tidaltrack.trainer.planning.patient import Volume

_REACH_MM = 15.0  # how far beyond the contour a tumour may lie at the end of its path
_MIN_CONTRAST_HU = 150.0
_FITS_MM = 1.0


def tumour_within(contour: Volume, hu: Volume) -> Volume | None:
    """The dense body that fills most of the contour; the contour itself if that has the same centre.

    None if nothing stands out from the lung. The contour lies on a part of the CT's grid.
    """
    start = np.round((contour.origin_mm - hu.origin_mm) / hu.spacing_mm).astype(int)[::-1]
    stop, spacing_mm = start + contour.values.shape, hu.spacing_mm[::-1]
    margin = np.ceil(_REACH_MM / spacing_mm).astype(int)
    first, last = np.maximum(start - margin, 0), np.minimum(stop + margin, hu.values.shape)
    share = np.pad(contour.values, np.column_stack([start - first, last - stop]))
    # The blur thins vessels to below the threshold.
    smooth = ndimage.gaussian_filter(hu.values[tuple(map(slice, first, last))], 1.0 / spacing_mm)
    lung_hu, tumour_hu = np.percentile(smooth, 10), min(smooth[share >= share.max() / 2].max(), 50)
    if not tumour_hu - lung_hu >= _MIN_CONTRAST_HU:
        return None
    bodies, count = ndimage.label(smooth > (lung_hu + tumour_hu) / 2)
    body = bodies == 1 + np.argmax(ndimage.sum_labels(share, bodies, np.arange(1, count + 1)))
    # One that runs on into the chest wall or the mediastinum has only the contour for a border.
    stands_free = body[1:-1, 1:-1, 1:-1].sum() == body.sum()
    values = (body if stands_free else body * share).astype(np.float32)
    tumour = Volume(values, hu.origin_mm + first[::-1] * hu.spacing_mm, hu.spacing_mm)
    return contour if np.linalg.norm(tumour.centroid_mm() - contour.centroid_mm()) <= _FITS_MM else tumour
