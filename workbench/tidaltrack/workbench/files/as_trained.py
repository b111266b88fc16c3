"""Check that frames are those that a bundle was trained for."""

from dataclasses import replace

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.messages import Loaded
from tidaltrack.workbench.files.frames import Frames


def of_another_patient(source: Frames, tracking: Tracking | Loaded) -> bool:
    return source.patient_id.casefold() not in ("", tracking.identity.patient_id.strip().casefold())


def as_trained(view: str, source: Frames, tracking: Tracking | Loaded) -> Frames:
    geometry = tracking.views[view].geometry
    if source.shape != geometry.shape:
        turned = " They look transposed or turned." if source.shape[::-1] == geometry.shape else ""
        raise InputError(
            f"{source.path} has frames of {source.shape[0]} rows and {source.shape[1]} columns, but view {view} has "
            f"{geometry.shape[0]} and {geometry.shape[1]}.{turned} "
            "Give that view's frames, or train with the right room.toml."
        )
    if of_another_patient(source, tracking):
        raise InputError(
            f'{source.path} is of patient "{source.patient_id}", but the bundle is of '
            f'"{tracking.identity.patient_id}". Give the bundle and the frames of one patient.'
        )
    if source.scale not in (None, geometry.scale):
        raise InputError(
            f"{source.path} says that its values are {source.scale}, but view {view} is {geometry.scale}. "
            f'Export {geometry.scale} frames, or set scale = "{source.scale}" in room.toml and train again.'
        )
    if source.bright in (None, geometry.bright):
        return source
    note = f"{source.path} says that {source.bright} is bright. It is inverted to suit view {view}."
    return replace(
        source,
        stored=lambda: (np.maximum(source.full_scale - frame.astype(np.int32), 0) for frame in source),
        bright=geometry.bright,
        notes=(*source.notes, note),
    )
