"""Pass an imager's stamped frames and markers on to the daemon."""

import math
from collections.abc import Callable
from contextlib import suppress

from tidaltrack.protocol.connection import Sender
from tidaltrack.protocol.messages import MAX_CHANNELS
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.bridges.igtl import codec
from tidaltrack.workbench.bridges.igtl.codec import BadMessageError, Message

GANTRY, COUCH = "gantry_deg", "couch_deg"


class Forwarder:
    """For one connection. It never stamps a message itself: the time of arrival would hide the imager's delay."""

    def __init__(self, sender: Sender, view_named: Callable[[str], str]) -> None:
        self._sender, self._view_named = sender, view_named
        self._angles: dict[str, tuple[int, float]] = {}

    def forward(self, message: Message) -> None:
        is_angle = message.device in (GANTRY, COUCH) and message.kind in ("STRING", "SENSOR")
        if not (is_angle or message.kind in ("IMAGE", "SENSOR")):
            return
        if not message.time_ns:
            raise BadMessageError("It has no timestamp. Stamp a frame with the middle of its exposure.")
        if is_angle:
            text = codec.text_of(message) if message.kind == "STRING" else " ".join(map(str, codec.values_of(message)))
            self._angles[message.device] = message.time_ns, _degrees(message.device, text)
        elif not (self._send_frame if message.kind == "IMAGE" else self._send_markers)(message):
            raise BadMessageError("The daemon is not taking it. Check that `serve` runs, and give the `client` keys.")

    def _send_frame(self, message: Message) -> bool:
        view, pixels = self._view_named(message.device), codec.pixels_of(message)
        gantry_deg, couch_deg = self._angle(GANTRY, message), self._angle(COUCH, message)
        return self._sender.send_frame(view, pixels, message.time_ns, gantry_deg, couch_deg=couch_deg)

    def _send_markers(self, message: Message) -> bool:
        if not 0 < len(values := codec.values_of(message)) <= MAX_CHANNELS:
            raise BadMessageError(f"A SENSOR of markers has from 1 to {MAX_CHANNELS} values.")
        names = [f"{message.device}_{place}" for place in range(1, len(values) + 1)]
        channels = zip(names if len(values) > 1 else [message.device], values, strict=True)
        return self._sender.send_markers(dict(channels), message.time_ns)

    def _angle(self, name: str, frame: Message) -> float | None:
        """A gantry turns, so its angle counts only for the exposure that it is stamped with."""
        if name in frame.metadata:
            return _degrees(name, frame.metadata[name])
        time_ns, angle_deg = self._angles.get(name, (0, None))
        return angle_deg if name == COUCH or abs(time_ns - frame.time_ns) <= SAME_EXPOSURE_NS else None


def _degrees(name: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(angle_deg := float(text)):
            return angle_deg
    raise BadMessageError(f"Give {name} as one number of degrees, such as 181.5.")
