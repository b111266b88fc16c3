"""What a recording holds, and under which topic."""

from typing import Any

import msgspec
import numpy as np

from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.messages import Beam, Counters, Loaded, Published
from tidaltrack.runtime.inputs.events import (
    Arrival,
    ClockOff,
    CouchMoved,
    DroppedFrame,
    Frame,
    MarkerSample,
    Tick,
    Unusable,
)
from tidaltrack.runtime.inputs.imagers import image_life_s
from tidaltrack.runtime.settings import Settings

FORMAT_VERSION = 3


class Opening(msgspec.Struct, frozen=True, kw_only=True):
    """The first item: all that it takes, with the bundle, to run the session again."""

    version: int = FORMAT_VERSION
    tidaltrack: str  # the release that recorded it
    session: str
    bundle: str
    tracking: Tracking
    settings: Settings  # with the window that was in force
    replay: bool = False

    def loaded(self) -> Loaded:
        return Loaded(
            session=self.session,
            identity=self.tracking.identity,
            bundle=self.bundle,
            planned_mm=self.tracking.planned_mm,
            window_mm=self.settings.window.size_mm,
            window_offset_mm=self.settings.window.offset_mm,
            window_source=self.settings.window.source,
            lead_ms=self.settings.lead_ms,
            beam_on_ms=self.settings.delays_ms[0],
            beam_off_ms=self.settings.delays_ms[1],
            views=self.tracking.views,
            exhale_direction=self.tracking.exhale_direction,
            planned_breath=self.tracking.planned_breath,
            replay=self.replay,
            image_life_s=image_life_s(self.settings, self.settings.image_interval_s or 0.0),
        )


class Closing(msgspec.Struct, frozen=True, kw_only=True):
    """The last item. A recording without one was cut short."""

    counters: Counters


Item = Opening | Arrival | Published | Closing

TOPICS: dict[str, type] = {
    "opening": Opening,
    "frame": Frame,
    "markers": MarkerSample,
    "tick": Tick,
    "couch_moved": CouchMoved,
    "clock_off": ClockOff,
    "unusable": Unusable,
    "beam": Beam,
    "decision": Published,
    "closing": Closing,
    "dropped_frame": DroppedFrame,
}
_TOPIC_OF = {kind: topic for topic, kind in TOPICS.items()}


def pack(item: Item) -> tuple[str, bytes]:
    return _TOPIC_OF[type(item)], msgspec.msgpack.encode(item, enc_hook=_pack_pixels)


def unpack(topic: str, data: bytes) -> Item:
    item: Item = msgspec.msgpack.decode(data, type=TOPICS[topic], dec_hook=_unpack_pixels)
    return item


def _pack_pixels(pixels: np.ndarray) -> dict[str, Any]:
    return {"rows": pixels.shape[0], "columns": pixels.shape[1], "data": np.ascontiguousarray(pixels, "<u2").data}


def _unpack_pixels(_: type, packed: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(packed["data"], "<u2").reshape(packed["rows"], packed["columns"])
