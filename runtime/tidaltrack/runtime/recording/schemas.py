"""Describe a recording's topics to other MCAP tools, and repeat its main figures in a form that they can plot."""

from functools import cache
from typing import Any, NamedTuple

import msgspec

from tidaltrack.protocol.messages import Beam, Published
from tidaltrack.runtime.inputs.events import MarkerSample
from tidaltrack.runtime.recording.items import TOPICS, Item


class Topic(NamedTuple):
    name: str
    encoding: str
    schema: bytes  # JSON Schema


_NUMBER, _TEXT = {"type": "number"}, {"type": "string"}
_POINT = {"type": "object", "properties": dict.fromkeys("xyz", _NUMBER)}
_PIXELS = {"type": "object", "properties": {"rows": _NUMBER, "columns": _NUMBER, "data": {"title": "Bytes of uint16"}}}
_POINTS = ("position_mm", "predicted_mm", "velocity_mm_per_s", "couch_correction_mm")
_NUMBERS = ("position_uncertainty_mm", "uncertainty_mm", "gantry_deg")
_FLAGS = ("gate", "may_follow")
# Viewers read JSON rather than MessagePack, and only plain schemas: no references, alternatives or open maps.
_PLOTS: dict[str, dict[str, Any]] = {
    "plot/decision": dict.fromkeys(_POINTS, _POINT) | dict.fromkeys(_NUMBERS + _FLAGS, _NUMBER) | {"reasons": _TEXT},
    "plot/markers": {"names": {"type": "array", "items": _TEXT}, "values": {"type": "array", "items": _NUMBER}},
    "plot/beam": {"on": _NUMBER},
}


@cache
def topics() -> list[Topic]:
    encode = msgspec.json.encode
    return [
        *(
            Topic(name, "msgpack", encode(msgspec.json.schema(kind, schema_hook=lambda _: _PIXELS)))
            for name, kind in TOPICS.items()
        ),
        *(Topic(name, "json", encode({"type": "object", "properties": fields})) for name, fields in _PLOTS.items()),
    ]


def plotted(item: Item) -> list[tuple[str, bytes]]:
    """The topic and the data that repeat an item, if any do. What is unknown is left out."""
    fields: dict[str, Any]
    if isinstance(item, Published):
        topic, decision = "plot/decision", item.decision
        fields = {name: int(getattr(decision, name)) for name in _FLAGS} | {"reasons": " ".join(decision.reasons)}
        fields |= {name: dict(zip("xyz", mm, strict=True)) for name in _POINTS if (mm := getattr(decision, name))}
        fields |= {name: value for name in _NUMBERS if (value := getattr(decision, name)) is not None}
    elif isinstance(item, MarkerSample):
        topic, fields = "plot/markers", {"names": list(item.values), "values": list(item.values.values())}
    elif isinstance(item, Beam):
        topic, fields = "plot/beam", {"on": int(item.on)}
    else:
        return []
    return [(topic, msgspec.json.encode(fields))]
