"""An MCAP file that is complete after every write, so that a kill or a full disk leaves it readable.

The library's own writer completes a file only when it is closed, and keeps an index in memory until then.
"""

import itertools
import os
import struct
import zlib
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import zstandard
from mcap.data_stream import RecordBuilder
from mcap.exceptions import McapError
from mcap.records import Channel, Chunk, DataEnd, Footer, Header, McapRecord, Message
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC

from tidaltrack.protocol.errors import InputError

ENCODING = "msgpack"
MAX_RECORD_BYTES = 2**29


class Entry(NamedTuple):
    topic: str
    time_ns: int
    data: bytes


def _pack(records: Iterable[McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    packed: bytes = builder.end()  # type: ignore[no-untyped-call]
    return packed


_ENDING = _pack([DataEnd(0), Footer(0, 0, 0)]) + MCAP0_MAGIC


class GrowingFile:
    def __init__(self, path: Path, topics: Sequence[str], first: Entry) -> None:
        self._ids = {topic: number for number, topic in enumerate(topics, 1)}
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640)
        self._ending_at, self._numbers = 0, itertools.count()
        channels = [Channel(number, topic, ENCODING, {}, 0) for topic, number in self._ids.items()]
        try:
            self._write(MCAP0_MAGIC + _pack([Header("", "tidaltrack"), *channels, self._chunk([first])]))
        except OSError:
            os.close(self._file)
            path.unlink()
            raise

    def append(self, entries: Sequence[Entry]) -> None:
        """Write all of them. After an OSError the file holds none of them, and is still complete."""
        try:
            self._write(_pack([self._chunk(entries)]))
        except OSError:
            # The old ending's space is still the file's own, so this works on a full disk.
            os.ftruncate(self._file, self._ending_at + len(_ENDING))
            os.pwrite(self._file, _ENDING, self._ending_at)
            raise

    def close(self) -> None:
        try:
            os.fsync(self._file)
        finally:
            os.close(self._file)

    def _chunk(self, entries: Sequence[Entry]) -> Chunk:
        records = _pack(
            Message(self._ids[topic], time_ns, data, time_ns, next(self._numbers)) for topic, time_ns, data in entries
        )
        return Chunk(
            compression="zstd",
            data=self._compressor.compress(records),
            message_start_time=min(entry.time_ns for entry in entries),
            message_end_time=max(entry.time_ns for entry in entries),
            uncompressed_crc=zlib.crc32(records),
            uncompressed_size=len(records),
        )

    def _write(self, records: bytes) -> None:
        data, done = memoryview(records + _ENDING), 0
        while done < len(data):
            done += os.pwrite(self._file, data[done:], self._ending_at + done)
        self._ending_at += len(records)


def read_entries(path: Path) -> Generator[Entry, None, None]:
    """In the order written, up to the last chunk that was whole when the reading began."""
    topics: dict[int, str] = {}
    with path.open("rb") as file:
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise InputError(f"{path} is not a recording. Name an .mcap file that `tidaltrack serve` wrote.")
        ending_at = file.seek(max(0, file.seek(0, os.SEEK_END) - len(_ENDING)))
        complete = file.read() == _ENDING
        file.seek(0)
        numbers = itertools.count()
        try:
            for record in StreamReader(file, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES).records:
                if isinstance(record, Channel):
                    topics[record.id] = record.topic
                for message in breakup_chunk(record, validate_crc=True) if isinstance(record, Chunk) else []:
                    if not isinstance(message, Message) or message.sequence != next(numbers):
                        raise ValueError("a message is missing")
                    yield Entry(topics[message.channel_id], message.log_time, message.data)
                if complete and file.tell() == ending_at:
                    return
            raise ValueError("it is not laid out as a recording is")
        except (McapError, zstandard.ZstdError, ValueError, KeyError, struct.error, MemoryError) as error:
            if complete or file.tell() < ending_at:
                cure = "Copy it again as `tidaltrack serve` wrote it."
                raise InputError(f"The recording {path} is damaged before byte {file.tell()}. {cure}") from error
