import os

import pytest
from mcap.reader import make_reader

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.recording.container import Entry, GrowingFile, read_entries

ENDING_BYTES = 13 + 29 + 8  # DataEnd, Footer and the magic
ENTRIES = [Entry("left", 1, b"one"), Entry("right", 2, bytes(range(200))), Entry("left", 3, b"three")]


@pytest.fixture
def written(tmp_path):
    """A file of three chunks, and its size after each."""
    file = GrowingFile(path := tmp_path / "file.mcap", ["left", "right"], ENTRIES[0])
    sizes = [path.stat().st_size]
    for entry in ENTRIES[1:]:
        file.append([entry])
        sizes.append(path.stat().st_size)
    yield path, sizes
    file.close()


def test_any_mcap_reader_can_open_it_before_it_is_closed(written):
    with written[0].open("rb") as file:
        messages = make_reader(file, validate_crcs=True).iter_messages()
        assert [Entry(channel.topic, message.log_time, message.data) for _, channel, message in messages] == ENTRIES


def test_cut_anywhere_it_gives_its_whole_chunks(written):
    path, sizes = written
    for size in reversed(range(8, sizes[-1])):
        os.truncate(path, size)
        assert list(read_entries(path)) == ENTRIES[: sum(size >= each - ENDING_BYTES for each in sizes)], size


def test_damage_to_any_byte_of_a_chunk_is_refused_or_changes_nothing(written):
    path, sizes = written
    data, outcomes = path.read_bytes(), set()
    for at in range(sizes[0] - ENDING_BYTES, sizes[-1] - ENDING_BYTES):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        try:
            outcomes.add("same" if list(read_entries(path)) == ENTRIES else f"misread at {at}")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"same", "refused"}


def test_it_can_be_read_while_it_grows(tmp_path):
    file = GrowingFile(tmp_path / "file.mcap", ["left", "right"], ENTRIES[0])
    reading = read_entries(tmp_path / "file.mcap")
    assert next(reading) == ENTRIES[0]
    file.append(ENTRIES[1:])
    file.close()
    assert list(reading) == []


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "track.csv").write_text("time_s")
    with pytest.raises(InputError, match="not a recording"):
        list(read_entries(tmp_path / "track.csv"))
