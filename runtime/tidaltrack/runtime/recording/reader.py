"""Read a recording, streamed from disk."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import Beam, Published
from tidaltrack.runtime.recording.container import read_entries
from tidaltrack.runtime.recording.items import FORMAT_VERSION, TOPICS, Item, Opening, unpack


class _Versioned(msgspec.Struct):
    version: int


@dataclass(frozen=True)
class RecordedSession:
    path: Path
    opening: Opening

    def items(self, topics: Collection[str] = TOPICS) -> Iterator[Item]:
        """In the order in which they happened. Frames are search areas or whole, as the settings said."""
        for entry in read_entries(self.path):
            if entry.topic in topics:
                yield _unpack(self.path, entry.topic, entry.data)

    def decisions(self) -> Iterator[Published]:
        return (item for item in self.items(["decision"]) if isinstance(item, Published))

    def beam(self) -> Iterator[Beam]:
        return (item for item in self.items(["beam"]) if isinstance(item, Beam))


def read_recording(path: Path) -> RecordedSession:
    with closing(read_entries(path)) as entries:
        first = next(entries, None)
    if first is None or first.topic != "opening":
        raise InputError(f"{path} holds no session. Name an .mcap file that `tidaltrack serve` wrote.")
    opening = _unpack(path, first.topic, first.data)
    assert isinstance(opening, Opening)
    return RecordedSession(path, opening)


def _unpack(path: Path, topic: str, data: bytes) -> Item:
    try:
        if topic == "opening" and (version := msgspec.msgpack.decode(data, type=_Versioned).version) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, from a later tidaltrack. Upgrade.")
        return unpack(topic, data)
    except msgspec.DecodeError as error:
        raise InputError(f"The recording {path} is damaged: {topic}: {error}. Copy it again.") from error
