"""An MCAP file that is complete after every write, so that a kill or a full disk leaves it readable.

The library's own writer completes a file only when it is closed, and keeps an index in memory until then.
"""

import io
import itertools
import os
import struct
import zlib
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, DataEnd, Footer, Header, Message, Schema
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import PRIVATE
from tidaltrack.runtime.recording.index import Index, packed
from tidaltrack.runtime.recording.schemas import Topic

MAX_RECORD_BYTES = 2**29
_ENDING = packed([DataEnd(0), Footer(0, 0, 0)]) + MCAP0_MAGIC
_RECORD_START = struct.Struct("<BQ")  # its opcode and length


class Entry(NamedTuple):
    topic: str
    time_ns: int
    data: bytes


class DamageError(Exception):
    """Nothing can be read from this byte on."""

    def __init__(self, at_byte: int, size: int) -> None:
        self.read_bytes, self.lost_bytes = at_byte, size - at_byte


class GrowingFile:
    def __init__(self, path: Path, topics: Sequence[Topic], first: Entry) -> None:
        self._path, self._ids = path, {topic.name: number for number, topic in enumerate(topics, 1)}
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._ending_at, self._numbers, self._listed = 0, itertools.count(), False
        schemas = [Schema(self._ids[t.name], t.schema, "jsonschema", f"tidaltrack.{t.name}") for t in topics]
        channels = [Channel(self._ids[t.name], t.name, t.encoding, {}, self._ids[t.name]) for t in topics]
        with ExitStack() as undo:
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE)
            undo.callback(path.unlink)
            undo.callback(os.close, self._file)
            self._index = undo.enter_context(closing(Index(path.parent, schemas, channels)))
            start = MCAP0_MAGIC + packed([Header("", "tidaltrack"), *schemas, *channels])
            self._replace_ending([start, _ENDING])
            self._ending_at = len(start)
            self.append([first])
            undo.pop_all()

    def append(self, entries: Sequence[Entry]) -> None:
        """Write all of them. After an OSError the file holds none of them, and is still complete."""
        self._check_in_place()
        messages = [Message(self._ids[topic], ns, data, ns, next(self._numbers)) for topic, ns, data in entries]
        parts = [packed([message]) for message in messages]
        records = b"".join(parts)
        chunk = Chunk(
            compression="zstd",
            data=self._compressor.compress(records),
            message_start_time=min(entry.time_ns for entry in entries),
            message_end_time=max(entry.time_ns for entry in entries),
            uncompressed_crc=zlib.crc32(records),
            uncompressed_size=len(records),
        )
        with self._index.adding(chunk, self._ending_at, messages, map(len, parts)) as data:
            self._replace_ending([data + _ENDING])
        self._ending_at += len(data)

    def sync(self) -> None:
        """Make what is written outlast a power cut."""
        self._check_in_place()
        os.fsync(self._file)
        if not self._listed:
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
            self._listed = True

    def close(self) -> None:
        """Add the index."""
        with ExitStack() as stack:
            stack.callback(os.close, self._file)
            stack.callback(self._index.close)
            self.sync()
            data_end = packed([DataEnd(0)])
            summary = self._index.summary(self._ending_at + len(data_end))
            self._replace_ending(itertools.chain([data_end], summary, [MCAP0_MAGIC]))
            os.fsync(self._file)

    def _check_in_place(self) -> None:
        """Writing to a file that has lost its name succeeds, and keeps nothing."""
        own = os.fstat(self._file)
        named = self._path.exists() and os.path.samestat(own, self._path.stat())
        if not named or own.st_size != self._ending_at + len(_ENDING):
            raise OSError(0, f"{self._path} was deleted, moved or overwritten")

    def _replace_ending(self, parts: Iterable[bytes]) -> None:
        at = self._ending_at
        try:
            for data in parts:
                part = memoryview(data)
                while part:
                    done = os.pwrite(self._file, part, at)
                    part, at = part[done:], at + done
        except OSError:
            # The old ending's space is still the file's own, so this works on a full disk.
            os.ftruncate(self._file, self._ending_at + len(_ENDING))
            os.pwrite(self._file, _ENDING, self._ending_at)
            raise


def read_entries(path: Path) -> Generator[Entry, None, None]:
    """What was there when the reading began, in the order written. DamageError follows the last sound chunk."""
    topics: dict[int, str] = {}
    numbers = itertools.count()
    with path.open("rb") as file:
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise InputError(f"{path} is not a recording. Name an .mcap file that `tidaltrack serve` wrote.")
        size = os.fstat(file.fileno()).st_size
        while (at := file.tell()) < size - len(_ENDING):
            try:
                opcode, length = _RECORD_START.unpack(file.read(_RECORD_START.size))
                if length > min(MAX_RECORD_BYTES, size - file.tell()):
                    raise ValueError("a record is cut short")
                body, entries = ReadDataStream(io.BytesIO(file.read(length))), []
                if opcode == Opcode.DATA_END:
                    return
                if opcode == Opcode.CHANNEL:
                    channel = Channel.read(body)
                    topics[channel.id] = channel.topic
                elif opcode == Opcode.CHUNK:
                    for message in breakup_chunk(Chunk.read(body), validate_crc=True):
                        if not isinstance(message, Message) or message.sequence != next(numbers):
                            raise ValueError("a message is missing")
                        entries.append(Entry(topics[message.channel_id], message.log_time, message.data))
                elif opcode not in (Opcode.HEADER, Opcode.SCHEMA, Opcode.MESSAGE_INDEX):
                    raise ValueError("it is not laid out as a recording is")
            except (McapError, zstandard.ZstdError, ValueError, KeyError, struct.error, OverflowError) as error:
                raise DamageError(at, size) from error
            yield from entries
