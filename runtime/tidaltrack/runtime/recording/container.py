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
from mcap.records import Channel, Chunk, DataEnd, Footer, Header, McapRecord, Message, Schema
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import PRIVATE
from tidaltrack.runtime.recording.index import Index, packed
from tidaltrack.runtime.recording.schemas import Topic

MAX_RECORD_BYTES = 2**29
_ENDING = packed([DataEnd(0), Footer(0, 0, 0)]) + MCAP0_MAGIC
_RECORD_START = struct.Struct("<BQ")  # its opcode and length
_LIBRARY = "tidaltrack"
_PASSED_OVER = (Opcode.SCHEMA, Opcode.MESSAGE_INDEX, Opcode.ATTACHMENT, Opcode.METADATA)
_FIRST_PRIVATE_OPCODE = 0x80
_DAMAGE = (McapError, zstandard.ZstdError, RuntimeError, ValueError, KeyError, struct.error, OverflowError)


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
            start = MCAP0_MAGIC + packed([Header("", _LIBRARY), *schemas, *channels])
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
    contents = _Contents(path)
    with path.open("rb") as file:
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise InputError(f"{path} is not a recording. Name an .mcap file that `tidaltrack serve` wrote.")
        size = os.fstat(file.fileno()).st_size
        while (at := file.tell()) < size - len(_ENDING):
            try:
                opcode, length = _RECORD_START.unpack(file.read(_RECORD_START.size))
                if length > min(MAX_RECORD_BYTES, size - file.tell()):
                    raise ValueError("a record is cut short")
                if opcode == Opcode.DATA_END:
                    return
                entries = contents.entries(_records(opcode, file.read(length)))
            except InputError:
                raise
            except _DAMAGE as error:
                raise DamageError(at, size) from error
            yield from entries


def _records(opcode: int, data: bytes) -> Sequence[McapRecord]:
    """Those that matter here. Other tools may leave messages out of chunks, and add records of their own."""
    body = ReadDataStream(io.BytesIO(data))
    match opcode:
        case Opcode.HEADER:
            return [Header.read(body)]
        case Opcode.CHANNEL:
            return [Channel.read(body)]
        case Opcode.MESSAGE:
            return [Message.read(body, len(data))]
        case Opcode.CHUNK:
            return breakup_chunk(Chunk.read(body), validate_crc=True)
    if opcode not in _PASSED_OVER and opcode < _FIRST_PRIVATE_OPCODE:
        raise ValueError("it is not laid out as a recording is")
    return []


class _Contents:
    """Names each message's topic, and checks that none is missing or out of order."""

    def __init__(self, path: Path) -> None:
        self._path, self._topics = path, dict[int, str]()
        self._copied, self._numbered = False, True
        self._count = self._last_ns = 0

    def entries(self, records: Sequence[McapRecord]) -> list[Entry]:
        entries = []
        for record in records:
            if isinstance(record, Header):
                self._copied = record.library != _LIBRARY
            elif isinstance(record, Channel):
                self._topics[record.id] = record.topic
            elif isinstance(record, Message):
                self._check(record)
                entries.append(Entry(self._topics[record.channel_id], record.log_time, record.data))
        return entries

    def _check(self, message: Message) -> None:
        # A copy need not keep the messages' numbers, which its first two show. Then only their times tell the order.
        if self._count < 2 and bool(message.sequence) != bool(self._count):
            self._copied, self._numbered = True, False
        in_order = message.sequence == self._count if self._numbered else message.log_time >= self._last_ns
        if not in_order and self._copied:
            raise InputError(
                f"Another tool has rewritten {self._path}, and left out or reordered some of its messages. "
                "Give the original recording, or a whole copy in the same order."
            )
        if not in_order:
            raise ValueError("a message is missing")
        self._count, self._last_ns = self._count + 1, message.log_time
