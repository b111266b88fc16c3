"""Write a session to disk from a thread of its own, so that a slow or full disk never delays a decision."""

import logging
import threading
import time
from collections import deque
from contextlib import closing
from pathlib import Path

from tidaltrack.protocol.messages import Published
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.recording.container import Entry, GrowingFile
from tidaltrack.runtime.recording.items import Item, Opening, pack
from tidaltrack.runtime.recording.schemas import plotted, topics

WRITE_EVERY_S = 0.25  # at the latest, which bounds what a kill can lose
SYNC_EVERY_S = 1.0  # which bounds what a power cut can lose
MAX_WAITING_BYTES = 128 * 2**20
ITEM_BYTES = 2048  # a generous figure for an item without pixels
CHUNK_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


class Recorder:
    """Once anything is lost it stops for good: a recording with a gap would replay to other decisions."""

    def __init__(self, path: Path, opening: Opening) -> None:
        self.path = path
        self.failure = ""  # why it stopped
        self._waiting: deque[tuple[int, Item]] = deque()
        self._added_bytes = self._taken_bytes = 0  # one writer each, so neither needs a lock
        self._wake, self._closing = threading.Event(), False
        self._thread: threading.Thread | None = None
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = GrowingFile(path, topics(), _entries(time.time_ns(), opening)[0])
        except OSError as error:
            self._fail(f"{path.parent}: {error.strerror}")
            return
        self._thread = threading.Thread(target=self._write, args=[file], name="recorder", daemon=True)
        self._thread.start()

    def add(self, item: Item) -> None:
        """The item must not change afterwards."""
        if self.failure:
            return
        self._added_bytes += _size(item)
        if self._added_bytes - self._taken_bytes > MAX_WAITING_BYTES:
            self._fail("the disk cannot keep up")
        else:
            self._waiting.append((time.time_ns(), item))
        if isinstance(item, Published) and item.decision.exposure_ns is not None:
            self._wake.set()  # the next exposure is now furthest off, so the writer has the GIL to itself

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        if self._thread:
            self._thread.join()

    def _write(self, file: GrowingFile) -> None:
        try:
            with closing(file):
                last, synced_s = False, -SYNC_EVERY_S
                while not last:
                    self._wake.wait(WRITE_EVERY_S)
                    self._wake.clear()
                    last = self._closing or bool(self.failure)
                    while self._waiting:
                        file.append(self._take_chunk())
                    if (now_s := time.monotonic()) - synced_s >= SYNC_EVERY_S:
                        file.sync()
                        synced_s = now_s
        except Exception as error:  # whatever ends this thread must show in the decisions
            self._fail(getattr(error, "strerror", None) or repr(error))
            self._waiting.clear()

    def _take_chunk(self) -> list[Entry]:
        entries, limit = [], self._taken_bytes + CHUNK_BYTES
        while self._waiting and self._taken_bytes < limit:
            time_ns, item = self._waiting.popleft()
            entries += _entries(time_ns, item)
            self._taken_bytes += _size(item)
        return entries

    def _fail(self, why: str) -> None:
        self.failure = f"The recording has stopped: {why}. Tracking goes on."
        log.error(self.failure)


def _entries(time_ns: int, item: Item) -> list[Entry]:
    return [Entry(topic, time_ns, data) for topic, data in [pack(item), *plotted(item)]]


def _size(item: Item) -> int:
    return ITEM_BYTES + (item.pixels.nbytes if isinstance(item, Frame) else 0)
