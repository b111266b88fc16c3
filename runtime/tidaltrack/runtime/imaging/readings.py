"""The ways in which an image may have been meant: as it was sent, or with one of the mistakes that rooms make."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import View, turn_deg
from tidaltrack.runtime.backends import Image

NEAR_DEG = 12  # a patient's roll is well under half of this

TURNS: dict[str, Callable[[Image], Image]] = {
    "": lambda image: image,
    "flipped left to right": np.fliplr,
    "flipped top to bottom": np.flipud,
    "turned by 180°": np.flip,
    "transposed": np.transpose,
    "turned by 90° anticlockwise": np.rot90,
    "turned by 90° clockwise": lambda image: np.rot90(image, -1),
    "transposed and turned by 180°": lambda image: np.flip(image).T,
}
_CURE = "Send the treatment gantry's angle by IEC 61217"


class Reading(NamedTuple):
    view: str
    turn: str = ""
    inverted: bool = False
    # The true gantry angle is `sign` times the one that was sent, plus `offset_deg`.
    sign: int = 1
    offset_deg: float = 0.0
    convention: str = ""

    @property
    def of_angle(self) -> bool:
        return (self.sign, self.offset_deg) != (1, 0)

    def true_deg(self, sent_deg: float) -> float:
        """A convention that comes near to the sent angle counts as agreeing, or a patient's roll could let it win."""
        true_deg = self.sign * sent_deg + self.offset_deg
        return sent_deg if self.convention and abs(turn_deg(sent_deg, true_deg)) < NEAR_DEG else true_deg

    def complaint(self, name: str) -> Sighting:
        """If an image that was sent as view `name` is best read in this way."""
        if self.convention:
            return Sighting(fault=Hold.WRONG_ANGLE, hint=f"the angle looks like {self.convention}. {_CURE}")
        if self.of_angle:
            causes = "check that the angle is not stuck, late or offset, and that the patient lies straight"
            return Sighting(fault=Hold.WRONG_ANGLE, hint=f"the anatomy is at another angle than was sent: {causes}")
        parts = [f"like view {self.view}" if self.view != name else "", self.turn, "inverted" if self.inverted else ""]
        hint = f"looks {', '.join(filter(None, parts))}: check the imager's output against room.toml"
        return Sighting(fault=Hold.WRONG_ANATOMY, hint=hint)


def misreadings_of_image(views: Iterable[str]) -> list[Reading]:
    """With the right one among them. Each is also tried inverted."""
    return [Reading(view, turn) for view in views for turn in TURNS]


def misreadings_of_angle(name: str, view: View) -> list[Reading]:
    if not view.on_gantry:
        return []
    source_deg = view.source_deg
    readings = [
        Reading(name, offset_deg=NEAR_DEG),
        Reading(name, offset_deg=-NEAR_DEG),
        Reading(name, sign=-1, convention="that of the opposite direction (for files, --angles reversed)"),
        Reading(name, sign=-1, offset_deg=180, convention="one on Varian's scale (for files, --angles varian)"),
    ]
    if abs(turn_deg(0, source_deg)) > NEAR_DEG:
        readings += [
            Reading(name, offset_deg=-source_deg, convention="the kV source's (for files, --angles source)"),
            Reading(
                name,
                sign=-1,
                offset_deg=180 - source_deg,
                convention="the kV source's, on Varian's scale (for files, --angles varian-source)",
            ),
        ]
    return readings
