"""A planning CT that needs no training: a dense bead in cloudy tissue, which the spot bundle's graph finds."""

from functools import cache

import numpy as np
from msgspec import structs
from scipy import ndimage

from tests.spot import IDENTITY, PLANNED_MM, ROOM, write_spot_bundle
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.manifest import ANATOMY, view_folder
from tidaltrack.protocol.store import open_bundle, seal
from tidaltrack.trainer.drr.camera import cast, regridded
from tidaltrack.trainer.drr.raycast import attenuation
from tidaltrack.trainer.planning.patient import Patient, Phase, Volume

BEAD_MM = PLANNED_MM  # in the room
PLANNED = structs.replace(IDENTITY, plan_uid="2.25.1", isocentre_mm=(0.0, 0.0, 0.0), couch_deg=0.0)
HEAD_FIRST_SUPINE = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@cache
def bead_patient():
    spacing_mm, origin_mm = np.full(3, 1.5), np.full(3, -60.0)
    voxels_mm = origin_mm + spacing_mm * np.moveaxis(np.indices((81, 81, 81))[::-1], 0, -1)
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((81, 81, 81)), 3.5)
    off_mm = np.linalg.norm(voxels_mm - BEAD_MM @ HEAD_FIRST_SUPINE, axis=-1)
    hu = np.clip(110 * clouds / clouds.std() - 150, -380, 90) + 6000 * np.exp(-0.5 * (off_mm / 1.6) ** 2)
    target = np.clip((6 - off_mm) / 3 + 0.5, 0, 1)
    phase = Phase(None, *(Volume(values.astype("f4"), origin_mm, spacing_mm) for values in (hu, target)))
    return Patient(PLANNED, [phase], 0, np.zeros(3), HEAD_FIRST_SUPINE)


def write_bead_bundle(folder, room=ROOM, **gantry):
    patient, manifest = (
        bead_patient(),
        open_bundle(write_spot_bundle(folder, room, identity=PLANNED, **gantry)).manifest,
    )
    mu = attenuation(patient.phases[0].hu)
    for name, view in room.items():
        if view.on_gantry:
            posed = (view.posed(Pose(gantry_deg)) for gantry_deg in range(0, 360, 3))
            anatomy = [cast(patient, mu, regridded(each, 0, 0, 4, (48, 56)))[0] for each in posed]
        else:
            anatomy = cast(patient, mu, view)[0]
        np.save(view_folder(folder, name) / ANATOMY, anatomy)
    seal(folder, manifest)
    return folder
