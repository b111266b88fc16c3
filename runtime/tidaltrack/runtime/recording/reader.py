"""Read a recording, streamed from disk."""

from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import Beam, Published
from tidaltrack.runtime.recording.container import DamageError, read_entries
from tidaltrack.runtime.recording.items import FORMAT_VERSION, TOPICS, Item, Opening, unpack


class _Versioned(msgspec.Struct):
    version: int


class RecordedSession:
    """A damaged recording gives everything before the damage, so whatever shows one must also show `loss()`."""

    def __init__(self, path: Path, opening: Opening) -> None:
        self.path, self.opening = path, opening
        self._loss: str | None = None

    def items(self, topics: Collection[str] = TOPICS) -> Iterator[Item]:
        """In the order in which they happened. Frames are search areas or whole, as the settings said."""
        first_ns, last_ns, closed, damage = 0, 0, False, None
        try:
            for entry in read_entries(self.path):
                first_ns, last_ns, closed = first_ns or entry.time_ns, entry.time_ns, entry.topic == "closing"
                if entry.topic in topics:
                    yield _unpack(self.path, entry.topic, entry.data)
        except DamageError as error:
            damage = error
        self._loss = "" if closed else _loss_in_words((last_ns - first_ns) / 1e9, damage)

    def loss(self) -> str:
        """What is missing from the end, in sentences for the user; empty if the session is whole.

        It is free once `items` has been read to its end. Before that, it reads the file.
        """
        if self._loss is None:
            list(self.items([]))
        return self._loss or ""

    def decisions(self) -> Iterator[Published]:
        return (item for item in self.items(["decision"]) if isinstance(item, Published))

    def beam(self) -> Iterator[Beam]:
        return (item for item in self.items(["beam"]) if isinstance(item, Beam))


def read_recording(path: Path) -> RecordedSession:
    first = None
    with closing(read_entries(path)) as entries, suppress(DamageError):
        first = next(entries, None)
    if first is None:
        raise InputError(f"The recording {path} is damaged or cut short at its start. If it is a copy, copy it again.")
    if first.topic != "opening":
        raise InputError(f"{path} holds no session. Name an .mcap file that `tidaltrack serve` wrote.")
    opening = _unpack(path, first.topic, first.data)
    assert isinstance(opening, Opening)
    return RecordedSession(path, opening)


def _loss_in_words(kept_s: float, damage: DamageError | None) -> str:
    if damage is None:
        return f"The recording has no ending: it was cut short after {kept_s:.1f} s, or the session is still running."
    lost_s = kept_s * damage.lost_bytes / damage.read_bytes
    return (
        f"The recording is damaged {kept_s:.1f} s after it began, and nothing later is known. Its last "
        f"{damage.lost_bytes / 1000:,.1f} kB are lost: about {lost_s:.1f} s at the rate of the rest, and more if it "
        "was also cut short. If it is a copy, copy it again."
    )


def _unpack(path: Path, topic: str, data: bytes) -> Item:
    try:
        if topic == "opening" and (version := msgspec.msgpack.decode(data, type=_Versioned).version) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, from a later tidaltrack. Upgrade.")
        return unpack(topic, data)
    except msgspec.DecodeError as error:
        raise InputError(f"The recording {path} is damaged: {topic}: {error}. Copy it again.") from error
