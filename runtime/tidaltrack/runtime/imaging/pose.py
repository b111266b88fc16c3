"""Find frames whose pose cannot be right, or in which the target cannot be seen."""

import math

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import MAX_FLEX_MM, Point, Pose, turn_deg
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.inputs.events import Frame

MAX_DEG_PER_S = 30.0  # a ring gantry images at 24° a second, and a C-arm turns at 6°
ANGLE_PLAY_DEG = 1.5  # a readout may be rounded, or updated less often than the frames come


class PoseCheck:
    def __init__(self, view: TrainedView, planned_mm: Point) -> None:
        self._view, self._planned_mm = view, planned_mm
        self._isocentre_px = view.geometry.pixel_from_room([0, 0, 0]).tolist()
        self._last: tuple[int, float] | None = None  # the time and the angle that were last sent

    def complaint(self, frame: Frame) -> Sighting | None:
        geometry, pose = self._view.geometry, frame.pose
        flex_mm = math.dist(pose.isocentre_px or self._isocentre_px, self._isocentre_px) * geometry.mm_per_px
        if not flex_mm <= MAX_FLEX_MM:
            hint = f"the frame puts the isocentre over {MAX_FLEX_MM:g} mm from its place: check the panel's offset"
            return Sighting(fault=Hold.PANEL_MOVED, hint=hint)
        if not geometry.on_gantry:
            return None
        if pose.gantry_deg is None:
            return Sighting(fault=Hold.WRONG_ANGLE, hint="the frame has no angle: send gantry_deg with every frame")
        (last_ns, last_deg), self._last = self._last or (0, pose.gantry_deg), (frame.time_ns, pose.gantry_deg)
        reach_deg = ANGLE_PLAY_DEG + MAX_DEG_PER_S * abs(frame.time_ns - last_ns) / 1e9
        if not abs(turn_deg(last_deg, pose.gantry_deg)) <= reach_deg:
            return Sighting(
                fault=Hold.WRONG_ANGLE, hint="the angle jumped faster than a gantry turns: check its source"
            )
        return Sighting(fault=fault) if (fault := unseen(self._view, pose, self._planned_mm)) else None


def unseen(view: TrainedView, pose: Pose, planned_mm: Point) -> Hold | None:
    """Why a view on the gantry cannot show the target from this angle, as was known before the session."""
    if not view.geometry.on_gantry:
        return None
    if (verdict := view.verdict_at(pose)) is None or not view.geometry.posed(pose).shows(planned_mm):
        return Hold.OUT_OF_VIEW
    return Hold.BLIND_SECTOR if verdict.blind else None
