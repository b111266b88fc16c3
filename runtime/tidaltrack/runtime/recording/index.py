"""The index by which MCAP tools seek in a closed recording."""

import itertools
import struct
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.records import (
    Channel,
    Chunk,
    ChunkIndex,
    Footer,
    McapRecord,
    Message,
    MessageIndex,
    Schema,
    Statistics,
    SummaryOffset,
)

_CRC = struct.Struct("<I")


def packed(records: Iterable[McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())


class Index:
    """It waits in a nameless file, so that a long session takes no more memory than a short one."""

    def __init__(self, folder: Path, schemas: Sequence[Schema], channels: Sequence[Channel]) -> None:
        self._schemas, self._channels = schemas, channels
        self._waiting = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._counts, self._chunks = Counter[int](), 0
        self._first_ns, self._last_ns = 2**63, 0

    @contextmanager
    def adding(self, chunk: Chunk, at: int, messages: Sequence[Message], sizes: Iterable[int]) -> Iterator[bytes]:
        """Yield the bytes to write at `at`: the chunk, and where its messages lie. It counts if the block succeeds."""
        places = defaultdict(list)
        for message, offset in zip(messages, itertools.accumulate(sizes, initial=0), strict=False):
            places[message.channel_id].append((message.log_time, offset))
        data = packed([chunk])
        lists = [packed([MessageIndex(channel, own)]) for channel, own in places.items()]
        yield b"".join([data, *lists])
        starts = itertools.accumulate(map(len, lists), initial=at + len(data))
        entry = ChunkIndex(
            chunk_length=len(data),
            chunk_start_offset=at,
            compression=chunk.compression,
            compressed_size=len(chunk.data),
            message_start_time=chunk.message_start_time,
            message_end_time=chunk.message_end_time,
            message_index_length=sum(map(len, lists)),
            message_index_offsets=dict(zip(places, starts, strict=False)),
            uncompressed_size=chunk.uncompressed_size,
        )
        self._waiting.write(packed([entry]))
        self._counts.update(message.channel_id for message in messages)
        self._chunks += 1
        self._first_ns = min(self._first_ns, chunk.message_start_time)
        self._last_ns = max(self._last_ns, chunk.message_end_time)

    def summary(self, start: int) -> Iterator[bytes]:
        """The summary and the footer, in parts, to be written from byte `start` on."""
        statistics = Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=self._chunks,
            message_count=self._counts.total(),
            message_start_time=self._first_ns,
            message_end_time=self._last_ns,
            metadata_count=0,
            schema_count=len(self._schemas),
        )
        self._waiting.seek(0)
        groups: dict[Opcode, Iterable[bytes]] = {
            Opcode.SCHEMA: [packed(self._schemas)],
            Opcode.CHANNEL: [packed(self._channels)],
            Opcode.STATISTICS: [packed([statistics])],
            Opcode.CHUNK_INDEX: iter(partial(self._waiting.read, 2**20), b""),
        }
        at, crc, offsets = start, 0, []
        for opcode, parts in groups.items():
            group_start = at
            for part in parts:
                at, crc = at + len(part), zlib.crc32(part, crc)
                yield part
            offsets.append(SummaryOffset(opcode, group_start, at - group_start))
        last = packed([*offsets, Footer(start, at, 0)])[: -_CRC.size]
        yield last + _CRC.pack(zlib.crc32(last, crc))

    def close(self) -> None:
        self._waiting.close()
