"""Fit a MODEL to another room, isocentre, plan or window, with no training and no CT."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from tidaltrack.export.refit_view import Change, FittedView, fit_view
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, View, as_point
from tidaltrack.protocol.manifest import Identity, ModelManifest, Refitted, Tracking
from tidaltrack.protocol.room import Room, same_machine
from tidaltrack.protocol.window import Window
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.forecast.rehearsal import Rehearsal

SAME_ISOCENTRE_MM = 0.1  # `inspect` and a planning system round it
MAX_MOVE_MM = 150.0  # beyond any view's limits, and short of a source


@dataclass(frozen=True)
class Prescription:
    """What the bundle takes in place of the plan of the training and the window of the settings."""

    plan: Identity | None = None  # one that has been checked against the model
    machine: str = ""  # the plan's
    window: Window | None = None


@dataclass(frozen=True)
class Refit:
    """What a bundle holds in place of the MODEL's own. The defaults change nothing."""

    tracking: Tracking
    given: tuple[Refitted, ...] = ()
    views: Mapping[str, FittedView] = field(default_factory=dict)  # those that changed
    shift_mm: Point = (0, 0, 0)  # of the patient, in the room
    planned_machine: str = ""

    @property
    def turns(self) -> dict[str, str]:
        return {name: view.turn for name, view in self.views.items()}

    @property
    def notes(self) -> list[str]:
        notes = [view.note for view in self.views.values()] or ["The room and the isocentre are those of the training."]
        if not same_machine(self.planned_machine, machine := self.tracking.machine):
            notes = [view.note for view in self.views.values()]
            notes.append(
                f'The bundle is for the machine "{machine}", though its plan was for "{self.planned_machine}".'
            )
        if any(self.shift_mm):
            notes.append(
                f"The isocentre moved by {np.linalg.norm(self.shift_mm):.1f} mm. The gate is now centred on "
                "x {:z.1f}, y {:z.1f}, z {:z.1f} mm in the room.".format(*self.tracking.planned_mm)
            )
            notes += ["The bundle no longer names a plan. To name the new one, use --plan."] * (
                "plan" not in self.given
            )
        return notes

    def anatomy(self, view: str, panels: Image) -> Image:
        return self.views[view].change.anatomy(panels) if view in self.views else panels

    def rehearsal(self, rehearsal: Rehearsal) -> Rehearsal:
        positions = rehearsal.recording.positions.copy()
        positions[:, 1:4] += self.shift_mm
        return dataclasses.replace(rehearsal, recording=dataclasses.replace(rehearsal.recording, positions=positions))


def refit(
    model: ModelManifest,
    room: Mapping[str, View] | None,
    isocentre_mm: Point | None,
    prescription: Prescription | None = None,
) -> Refit:
    """`isocentre_mm` is in the DICOM patient coordinates of the CT that was trained on."""
    tracking, identity, shift_mm = model.tracking, model.tracking.identity, np.zeros(3)
    given: list[Refitted] = []
    prescription = prescription or Prescription()
    tracking = replace(tracking, machine=prescription.machine or tracking.machine, window=prescription.window)
    geometries = {name: view.geometry for name, view in tracking.views.items()}
    if room is not None:
        if _in_words({name: room[name] for name in geometries if name in room}) != _in_words(geometries):
            raise InputError(
                f"The model has the views {_in_words(geometries)}, but the room has {_in_words(room)}. "
                "Give them the same names, or train again for this room."
            )
        geometries, tracking = dict(room), replace(tracking, machine=Room.of(room).machine or tracking.machine)
        given.append("room")
    if prescription.plan:
        identity = prescription.plan
        shift_mm = _patient_shift_mm(model, as_point(identity.isocentre_mm or ()))
        given.append("plan")
    elif isocentre_mm is not None:
        shift_mm = _patient_shift_mm(model, isocentre_mm)
        identity = replace(identity, isocentre_mm=isocentre_mm)
        if shift_mm.any():  # the old plan's label or UID would say that this bundle still suits that plan
            identity = replace(identity, plan="", plan_uid="")
        given.append("isocentre")
    if prescription.window:
        given.append("window")
    views = {
        name: fit_view(name, Change(view, geometries[name], np.array(tracking.planned_mm), shift_mm))
        for name, view in tracking.views.items()
        if shift_mm.any() or geometries[name] != view.geometry
    }
    tracking = replace(
        tracking,
        identity=identity,
        planned_mm=as_point(tracking.planned_mm + shift_mm),
        path_mm=tuple(as_point(point_mm + shift_mm) for point_mm in tracking.path_mm),
        views=tracking.views | {name: each.view for name, each in views.items()},
    )
    return Refit(tracking, tuple(given), views, as_point(shift_mm), prescription.machine or model.tracking.machine)


def _in_words(room: Mapping[str, View]) -> str:
    return ", ".join(name + " (on the gantry)" * room[name].on_gantry for name in sorted(room))


def _patient_shift_mm(model: ModelManifest, isocentre_mm: Point) -> Floats:
    trained_mm = model.training.get("isocentre_mm")
    if trained_mm is None or not abs(model.tracking.exhale_direction[2]) > 0.1:
        raise InputError("The model does not record its isocentre and how the patient lies. Train again.")
    moved_mm = np.subtract(isocentre_mm, trained_mm)
    if not (distance_mm := np.linalg.norm(moved_mm)) <= MAX_MOVE_MM:
        raise InputError(
            f"This isocentre is {distance_mm:.0f} mm from the model's, {','.join(f'{mm:g}' for mm in trained_mm)}, and "
            f"the limit is {MAX_MOVE_MM:g} mm. Give it in the CT's DICOM millimetres, as `inspect` lists it."
        )
    shift_mm = -model.tracking.room_axes @ moved_mm
    return shift_mm if distance_mm > SAME_ISOCENTRE_MM else np.zeros(3)
