import io
import zlib
from contextlib import suppress

import pytest
from mcap.reader import SeekingReader, make_reader
from mcap.records import Footer, MessageIndex
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.recording.container import DamageError, Entry, GrowingFile, read_entries
from tidaltrack.runtime.recording.schemas import Topic

ENDING_BYTES = 13 + 29 + 8  # DataEnd, Footer and the magic
TOPICS = [Topic("left", "json", b"{}"), Topic("right", "json", b"{}")]
ENTRIES = [Entry("left", 1, b"one"), Entry("right", 2, bytes(range(200))), Entry("left", 3, b"three")]


@pytest.fixture
def written(tmp_path):
    """A file of three chunks, and its size after each."""
    file = GrowingFile(path := tmp_path / "file.mcap", TOPICS, ENTRIES[0])
    sizes = [path.stat().st_size]
    for entry in ENTRIES[1:]:
        file.append([entry])
        sizes.append(path.stat().st_size)
    data = path.read_bytes()
    yield path, sizes
    path.write_bytes(data)
    file.close()


def test_any_mcap_reader_can_open_it_before_it_is_closed(written):
    with written[0].open("rb") as file:
        messages = make_reader(file, validate_crcs=True).iter_messages()
        assert [Entry(channel.topic, message.log_time, message.data) for _, channel, message in messages] == ENTRIES


def sound_entries(path):
    entries = []
    with suppress(DamageError):
        entries.extend(read_entries(path))
    return entries


def test_cut_or_zeroed_from_anywhere_it_gives_every_chunk_before(written):
    path, sizes = written
    data = path.read_bytes()
    for size in range(8, sizes[-1]):
        whole = sum(size >= each - ENDING_BYTES for each in sizes)
        for rest in (b"", bytes(len(data) - size)):
            path.write_bytes(data[:size] + rest)
            assert sound_entries(path) in (ENTRIES[:whole], ENTRIES[: whole + 1]), size


def test_damage_to_any_byte_ends_the_reading_there_or_changes_nothing(written):
    path, sizes = written
    data, counts = path.read_bytes(), set()
    for at in range(sizes[0] - ENDING_BYTES, sizes[-1] - ENDING_BYTES):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        entries = sound_entries(path)
        assert entries == ENTRIES[: len(entries)], at
        assert len(entries) >= sum(at >= each - ENDING_BYTES for each in sizes), at
        counts.add(len(entries))
    assert counts == {1, 2, 3}


def test_once_closed_it_has_an_index_by_which_the_library_seeks(tmp_path):
    file = GrowingFile(path := tmp_path / "file.mcap", TOPICS, ENTRIES[0])
    file.append(ENTRIES[1:])
    file.append([last := Entry("right", 4, b"four")])
    file.close()
    assert list(read_entries(path)) == [*ENTRIES, last]
    assert list(tmp_path.iterdir()) == [path]

    data = bytearray(path.read_bytes())
    footer = next(record for record in StreamReader(io.BytesIO(data)).records if isinstance(record, Footer))
    assert footer.summary_crc == zlib.crc32(data[footer.summary_start : -12])
    summary = SeekingReader(io.BytesIO(data)).get_summary()
    assert (summary.statistics.channel_message_counts, summary.statistics.message_end_time) == ({1: 2, 2: 2}, 4)
    first, second, _ = summary.chunk_indexes
    listed = next(StreamReader(io.BytesIO(data[second.message_index_offsets[1] :]), skip_magic=True).records)
    assert listed == MessageIndex(1, [(3, 31 + 200)])  # behind the other topic's message and its 31 bytes of header
    # Only a reader that seeks gets past this.
    data[first.chunk_start_offset : first.chunk_start_offset + first.chunk_length] = bytes(first.chunk_length)
    found = SeekingReader(io.BytesIO(data), validate_crcs=True).iter_messages(["right"])
    assert [(schema.data, message.data) for schema, _, message in found] == [(b"{}", ENTRIES[1].data), (b"{}", b"four")]


def test_it_can_be_read_while_it_grows(tmp_path):
    file = GrowingFile(tmp_path / "file.mcap", TOPICS, ENTRIES[0])
    reading = read_entries(tmp_path / "file.mcap")
    assert next(reading) == ENTRIES[0]
    file.append(ENTRIES[1:])
    file.close()
    assert list(reading) == []


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "track.csv").write_text("time_s")
    with pytest.raises(InputError, match="not a recording"):
        list(read_entries(tmp_path / "track.csv"))


def copied(path, chosen=lambda messages: messages, number=lambda message: message.sequence, **options):
    with path.open("rb") as source, (copy := path.with_name("copy.mcap")).open("wb") as file:
        writer, channels = Writer(file, **options), {}
        writer.start()
        writer.add_metadata("copied", {"by": "a tool"})
        writer.add_attachment(0, 0, "notes", "text/plain", b"none")
        for schema, channel, message in chosen(list(make_reader(source).iter_messages())):
            if channel.id not in channels:
                schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(channel.topic, channel.message_encoding, schema_id)
            writer.add_message(channels[channel.id], message.log_time, message.data, 0, number(message))
        writer.finish()
    return copy


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": CompressionType.LZ4, "chunk_size": 10},
        {"compression": CompressionType.NONE, "enable_crcs": False},
        {"use_chunking": False},
        {"number": lambda message: 0},
        {"number": lambda message: message.sequence + 1},
    ],
)
def test_another_tools_copy_reads_the_same(written, options):
    assert list(read_entries(copied(written[0], **options))) == ENTRIES


@pytest.mark.parametrize(
    ("order", "options"), [([0, 2], {}), ([0, 2, 1], {}), ([0, 2, 1], {"number": lambda message: 0})]
)
def test_a_copy_that_lacks_or_reorders_messages_is_refused_as_such(written, order, options):
    with pytest.raises(InputError, match="Another tool has rewritten"):
        list(read_entries(copied(written[0], lambda messages: [messages[at] for at in order], **options)))
