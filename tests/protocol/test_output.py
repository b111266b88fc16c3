import os

import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import whole_file


def test_a_pipe_is_refused_and_left_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="device or a pipe"), whole_file(tmp_path / "pipe") as draft:
        draft.write_text("rows")
    assert (tmp_path / "pipe").is_fifo()


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "latest.csv").symlink_to("track.csv")
    with whole_file(tmp_path / "latest.csv") as draft:
        draft.write_text("rows")
    assert (tmp_path / "track.csv").read_text() == "rows"
